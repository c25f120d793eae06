//! How much a client or a server may ask of the proxy. docs/proxy.md lists these.

/// A Redis key. memcached's own limit is lower.
pub const KEY: usize = 64 << 10;
/// A request, a transaction, or one value in a reply. This is Redis's limit too.
pub const VALUE: usize = 512 << 20;
/// A command's arguments, or a retrieval's keys.
pub const ARGUMENTS: usize = 1 << 20;
/// Any request of a client that has yet to log in.
pub const BEFORE_LOGIN: usize = 16 << 10;

/// A client's further requests wait while it has this many unanswered, or this many bytes of
/// requests, of replies that it has not read, or of replies that are expected.
pub const PIPELINE: usize = 1024;
pub const PIPELINE_BYTES: usize = 4 << 20;
/// How far the requests of a client that reads no replies are read ahead. Many libraries send a
/// whole pipeline before they read, and would otherwise wait for the proxy while it waits for them.
pub const READ_AHEAD: usize = 64 << 20;
/// A client that lets this much pile up is disconnected.
pub const UNREAD: usize = 1 << 30;

/// A server that has stalled with this much waiting for it is given no more.
pub const BACKLOG: usize = 1 << 20;
pub const BACKLOG_BYTES: usize = 64 << 20;

/// For one pool, unless its `client_connections` says otherwise.
pub const CLIENTS: usize = 100_000;
