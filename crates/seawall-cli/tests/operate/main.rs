//! The operator's commands, the metrics and the dashboard, against real servers.

mod bench;
mod conventions;
mod counters;
mod dashboard;
mod doctor;
mod inspect;
mod slabs;
mod support;
mod takedown;
mod telemetry;
