//! The stores, against real servers.

mod conformance;
