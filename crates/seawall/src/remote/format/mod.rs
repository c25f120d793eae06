//! The bytes that instances share. These are stored formats, pinned by golden tests;
//! docs/formats.md describes them.

pub mod journal;
pub mod key_text;
pub mod names;
pub mod notice;
pub(super) mod part;
pub mod payload;
pub(crate) mod readings;
pub mod record;
