//! The stores, against real servers.

mod access;
mod conformance;
mod memcached;
mod redis;
mod restarts;
mod suite;
mod support;
mod topology;
mod urls;
