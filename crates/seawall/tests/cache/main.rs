//! One instance through its public interface. Time is Tokio's paused clock, which moves only when
//! every task is waiting, so each test's schedule is forced.

mod attributes;
mod batches;
mod file;
mod freshness;
mod histories;
mod loaders;
mod nesting;
mod origin;
mod races;
mod settings;
mod surface;
mod tags;
mod world;
