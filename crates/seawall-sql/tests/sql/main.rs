//! Query caching and following, against real servers.

mod broadly;
mod dialects;
mod file;
mod following;
mod keys;
mod queries;
mod recovery;
mod settings;
mod support;
mod visibility;
