//! `seawall proxy`, in front of real servers and beside the real twemproxy.

mod access;
mod clients;
mod ejection;
mod files;
mod hot_keys;
mod lifecycle;
mod limits;
mod pairs;
mod placement;
mod protocol;
mod streams;
mod support;
