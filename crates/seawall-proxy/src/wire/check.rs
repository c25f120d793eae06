//! What must hold of the parsers for any bytes. The fuzzers and the tests both run these.

use seawall_remote::memcached_frame::{self as frame, Framed};

use super::commands::Command;
use super::memcached::{Quiet, Request};
use super::{Malformed, Parsed, memcached, resp};

/// The lengths of the messages in `bytes`, when those come `step` at a time, and how it ended.
fn lengths(
    bytes: &[u8],
    step: usize,
    mut next: impl FnMut(&[u8]) -> Result<Parsed<()>, Malformed>,
) -> (Vec<usize>, Option<Malformed>) {
    let (mut lengths, mut start, mut end) = (Vec::new(), 0, 0);
    loop {
        match next(&bytes[start..end]) {
            Ok(Parsed::Whole((), length)) => {
                assert!((1..=end - start).contains(&length));
                lengths.push(length);
                start += length;
            }
            Ok(Parsed::Needs(0)) => panic!("it needs nothing, and gives nothing"),
            Ok(Parsed::Needs(_)) if end == bytes.len() => return (lengths, None),
            Ok(Parsed::Needs(_)) => end = bytes.len().min(end + step),
            Err(cause) => return (lengths, Some(cause)),
        }
    }
}

fn alike_however_cut<P: Default>(
    bytes: &[u8],
    step: usize,
    next: impl Fn(&mut P, &[u8]) -> Result<Parsed<()>, Malformed>,
) {
    let [whole, cut] = [bytes.len(), step].map(|step| {
        let mut parser = P::default();
        lengths(bytes, step, |input| next(&mut parser, input))
    });
    assert_eq!(whole, cut);
}

impl<T> Parsed<T> {
    fn inspect(self, look: impl FnOnce(T)) -> Parsed<()> {
        match self {
            Self::Whole(message, length) => {
                look(message);
                Parsed::Whole((), length)
            }
            Self::Needs(bytes) => Parsed::Needs(bytes),
        }
    }
}

/// Reads `bytes` as requests and as replies. An array must be the only way to write its words.
pub fn resp(bytes: &[u8], step: usize) {
    alike_however_cut(bytes, step, |replies: &mut resp::Replies, input| replies.next(input));
    alike_however_cut(bytes, step, |requests: &mut resp::Requests, input| {
        Ok(requests.next(input)?.inspect(|request| {
            let words = Vec::from_iter(request.words());
            assert!(
                request.is_inline() || words.is_empty() || resp::command(&words) == request.bytes()
            );
            if let Some((_, keys)) =
                request.word(0).and_then(Command::named).and_then(|command| command.whole(&request))
            {
                assert!(keys.of(&request).len() < words.len());
            }
        }))
    });
}

/// The same. What would be passed on must read as the same command, and as one that is answered.
pub fn memcached(bytes: &[u8], step: usize) {
    alike_however_cut(bytes, step, |(): &mut (), input| {
        Ok(match frame::next(input, 1 << 20)? {
            Framed::Whole(frame) => Parsed::Whole((), frame.length),
            Framed::Needs(bytes) => Parsed::Needs(bytes),
        })
    });
    alike_however_cut(bytes, step, |requests: &mut memcached::Requests, input| {
        Ok(requests.next(input)?.inspect(|request| match request {
            Request::Retrieve { keys, .. } | Request::Touch { keys, .. } => {
                let is_key = |key: &[u8]| {
                    key.len() <= frame::LONGEST_KEY && !key.contains(&b'\n') && !key.contains(&0)
                };
                assert!(memcached::words(keys).all(is_key));
            }
            Request::Keyed(keyed) => {
                let sent = keyed.pieces.concat();
                let Ok(Parsed::Whole(Request::Keyed(again), length)) =
                    memcached::Requests::default().next(&sent)
                else {
                    panic!("{:?} is no command", sent.escape_ascii().to_string());
                };
                assert_eq!(
                    (length, again.key, again.effect, again.quiet),
                    (sent.len(), keyed.key, keyed.effect, Quiet::No)
                );
            }
            _ => {}
        }))
    });
}
