//! Several instances that share a remote tier.
//!
//! A test named in `everywhere!` runs on each backend: on stores in memory by a paused clock, and
//! on real servers. The others need the paused clock, or one kind of server.

#[macro_use]
mod fleet;
#[allow(dead_code, unused_imports)]
#[path = "../cache/world.rs"]
mod world;

mod admin;
mod attributes;
mod coherence;
mod formats;
mod freshness;
mod invalidation;
mod keys;
mod limits;
mod loading;
mod loads;
mod outages;
mod pools;
mod round_trips;
mod routing;
mod servers;
mod tags;
mod values;
mod writes;
