//! What `fuzz/` does to the reading of memcached's answers.

use bytes::BytesMut;

use super::wire::{Exchange, Progress};

/// Any bytes in answer to some commands give the same, whether they come whole or `step` at a time.
pub fn memcached(bytes: &[u8], step: usize) {
    let read = |size: usize| {
        let (mut exchange, mut buffer) = (Exchange::default(), BytesMut::new());
        match step % 4 {
            0 => exchange.get([&b"a"[..], b"b", b"a"]),
            1 => exchange.cas(b"a", b"", None, 1),
            2 => exchange.list(),
            _ => exchange.stats(""),
        }
        exchange.gets(b"k");
        for piece in bytes.chunks(size) {
            buffer.extend_from_slice(piece);
            if exchange.read(&mut buffer)? == Progress::Complete {
                break;
            }
        }
        Ok::<_, &str>(exchange.into_answers())
    };
    assert_eq!(read(usize::MAX), read(step));
}
