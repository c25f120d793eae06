//! A news service behind Seawall. `service.rs` is the part to copy.

#![allow(missing_docs)]

pub mod database;
pub mod reply;
pub mod service;

pub const SETTINGS: &str = include_str!("../seawall.toml");
