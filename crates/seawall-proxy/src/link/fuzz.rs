//! What `fuzz/` does to the reading of a server's replies.

use seawall_remote::Protocol;

use super::Sink;
use super::queue::Queue;
use super::reader::Reader;
use crate::wire::Message;
use crate::wire::dialect::Dialect;

/// Any bytes in answer to some requests give the same replies, whole or `step` at a time.
pub fn replies(bytes: &[u8], step: usize) {
    for dialect in [Protocol::Redis, Protocol::Memcached].map(Dialect) {
        let read = |size: usize| {
            let (mut queue, mut reader, mut replies) =
                (Queue::new(dialect), Reader::new(dialect), Vec::new());
            let items = [b"a", b"k", b"a"].map(|key| Message::Item(b"get", key));
            let commands = [1, 3].map(|replies| Message::Commands(&[], replies));
            for message in items.into_iter().take(step % 4).chain(commands) {
                queue.push(0, message, Sink::then(drop));
            }
            for piece in bytes.chunks(size) {
                reader.input.extend_from_slice(piece);
                while let Some((_, reply)) = reader.next(&mut queue).ok()? {
                    replies.push((dialect.is_blank(&reply), reply));
                }
            }
            Some(replies)
        };
        assert_eq!(read(usize::MAX), read(step));
    }
}
