//! Redis's protocol, RESP2 and RESP3.

use std::ops::Range;

use super::{Malformed, Parsed};
use crate::limits;

const LONGEST_INLINE: usize = 64 << 10;

/// Reads requests. It keeps its place, so a large one that comes in pieces is read once.
#[derive(Debug, Default)]
pub struct Requests {
    words: Vec<Range<usize>>,
    /// How many words the request has, and where the next starts, if it has been begun.
    progress: Option<(usize, usize)>,
}

/// A request's words. The first is the command's name.
#[derive(Clone, Copy, Debug)]
pub struct Request<'r> {
    bytes: &'r [u8],
    words: &'r [Range<usize>],
}

/// Finds where replies end, and keeps its place likewise. It counts what is left instead of
/// keeping a stack, so nesting costs nothing.
#[derive(Debug, Default)]
pub struct Replies {
    at: usize,
    left: u64,
    /// How much of the line at `at` is known not to end.
    searched: usize,
}

impl<'r> Request<'r> {
    /// As it was sent.
    pub fn bytes(&self) -> &'r [u8] {
        self.bytes
    }

    /// Whether it was typed as a line, rather than sent as an array.
    pub fn is_inline(&self) -> bool {
        self.bytes[0] != b'*'
    }

    /// Zero for an empty request, which gets no reply.
    pub fn count(&self) -> usize {
        self.words.len()
    }

    /// One of its words.
    #[inline]
    pub fn word(&self, at: usize) -> Option<&'r [u8]> {
        self.words.get(at).map(|word| &self.bytes[word.clone()])
    }

    /// All of them.
    pub fn words(&self) -> impl ExactSizeIterator<Item = &'r [u8]> + Clone + use<'r> {
        let bytes = self.bytes;
        self.words.iter().map(move |word| &bytes[word.clone()])
    }
}

impl Requests {
    /// Looks at the start of `input`. Until it has given a request, each call must be given at
    /// least what the last was.
    #[inline]
    pub fn next<'r>(&'r mut self, input: &'r [u8]) -> Result<Parsed<Request<'r>>, Malformed> {
        let (count, mut at) = match self.progress.take() {
            Some(progress) => progress,
            None => {
                self.words.clear();
                self.words.shrink_to(1024);
                match input.first() {
                    None => return Ok(Parsed::Needs(1)),
                    Some(b'*') => {}
                    Some(_) => return self.inline(input),
                }
                match header(input, 0).map_err(|()| "invalid multibulk length")? {
                    None => return Ok(Parsed::Needs(1)),
                    Some((Some(count), _)) if count > limits::ARGUMENTS => {
                        return Err("a command has over 1,048,576 arguments");
                    }
                    Some((count, at)) => (count.unwrap_or(0), at),
                }
            }
        };
        while self.words.len() < count {
            if input.get(at).is_some_and(|kind| *kind != b'$') {
                return Err("expected '$'; a command is one flat array of strings");
            }
            let needs = match header(input, at) {
                Ok(None) => 1,
                Err(()) | Ok(Some((None, _))) => return Err("invalid bulk length"),
                Ok(Some((Some(size), start))) if start + size > limits::VALUE => {
                    return Err("a command is over 512 MiB");
                }
                Ok(Some((Some(size), start))) => match after_value(input, start + size)? {
                    Parsed::Needs(bytes) => bytes,
                    Parsed::Whole((), next) => {
                        self.words.push(start..start + size);
                        at = next;
                        continue;
                    }
                },
            };
            self.progress = Some((count, at));
            return Ok(Parsed::Needs(needs));
        }
        Ok(Parsed::Whole(Request { bytes: &input[..at], words: &self.words }, at))
    }

    #[cold]
    fn inline<'r>(&'r mut self, input: &'r [u8]) -> Result<Parsed<Request<'r>>, Malformed> {
        let end = match memchr::memchr(b'\n', &input[..input.len().min(LONGEST_INLINE)]) {
            Some(last) => last + 1,
            None if input.len() < LONGEST_INLINE => return Ok(Parsed::Needs(1)),
            None => return Err("an inline command is over 64 KiB"),
        };
        if input[..end].iter().any(|byte| matches!(byte, b'"' | b'\'')) {
            return Err("an inline command cannot have quotes; send it as an array");
        }
        let mut start = 0;
        for word in input[..end].split(u8::is_ascii_whitespace) {
            self.words.extend(Some(start..start + word.len()).filter(|word| !word.is_empty()));
            start += word.len() + 1;
        }
        Ok(Parsed::Whole(Request { bytes: &input[..end], words: &self.words }, end))
    }
}

impl Replies {
    /// Looks at the start of `input`, on the same terms as [`Requests::next`].
    #[inline]
    pub fn next(&mut self, input: &[u8]) -> Result<Parsed<()>, Malformed> {
        self.left = self.left.max(1);
        while self.left > 0 {
            let Some(kind) = input.get(self.at) else { return Ok(Parsed::Needs(1)) };
            let (next, more) = match kind {
                b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(' => {
                    let from = self.at + std::mem::take(&mut self.searched);
                    let Some(end) = memchr::memchr(b'\n', &input[from..]) else {
                        self.searched = input.len() - self.at;
                        let is_short = self.searched <= limits::VALUE;
                        return is_short
                            .then_some(Parsed::Needs(1))
                            .ok_or("a line of over 512 MiB");
                    };
                    (from + end + 1, 0)
                }
                b'$' | b'=' | b'!' | b'*' | b'~' | b'%' | b'|' => {
                    match (kind, header(input, self.at).map_err(|()| "a bad length")?) {
                        (_, None) => return Ok(Parsed::Needs(1)),
                        (_, Some((None, end))) => (end, 0),
                        (b'*' | b'~', Some((Some(count), end))) => (end, count as u64),
                        (b'%', Some((Some(count), end))) => (end, 2 * count as u64),
                        // Attributes come before the value that they describe.
                        (b'|', Some((Some(count), end))) => (end, 2 * count as u64 + 1),
                        (_, Some((Some(size @ ..=limits::VALUE), start))) => {
                            match after_value(input, start + size)? {
                                Parsed::Whole((), end) => (end, 0),
                                needs => return Ok(needs),
                            }
                        }
                        _ => return Err("a string of over 512 MiB"),
                    }
                }
                _ => return Err("something that is not RESP"),
            };
            (self.at, self.left) = (next, (self.left - 1).saturating_add(more));
        }
        Ok(Parsed::Whole((), std::mem::take(&mut self.at)))
    }
}

/// The number after the type byte at `at`, which is `None` for -1, and where the next line starts.
/// Like Redis, it takes no other sign and no leading zero.
#[inline]
pub(crate) fn header(input: &[u8], at: usize) -> Result<Option<(Option<usize>, usize)>, ()> {
    let (mut number, first) = (0_u32, at + 1);
    for (place, byte) in input.iter().enumerate().skip(first) {
        match byte {
            b'0'..=b'9' if number != 0 || place == first => {
                number = number
                    .checked_mul(10)
                    .and_then(|tens| tens.checked_add((byte - b'0').into()))
                    .ok_or(())?;
            }
            _ => {
                let (number, ending) = match place == first {
                    true => (None, &b"-1\r\n"[..]),
                    false => (Some(number as usize), &b"\r\n"[..]),
                };
                let rest = &input[place..];
                return match rest.starts_with(ending) {
                    true => Ok(Some((number, place + ending.len()))),
                    false => ending.starts_with(rest).then_some(None).ok_or(()),
                };
            }
        }
    }
    Ok(None)
}

#[inline]
fn after_value(input: &[u8], end: usize) -> Result<Parsed<()>, Malformed> {
    match input.get(end..end + 2) {
        None => Ok(Parsed::Needs(end + 2 - input.len())),
        Some(b"\r\n") => Ok(Parsed::Whole((), end + 2)),
        Some(_) => Err("a string of the wrong length"),
    }
}

/// The bytes of a reply that is a string.
pub(crate) fn string(reply: &[u8]) -> Option<&[u8]> {
    let (size, start) = header(reply, 0).ok()??;
    reply.get(start..start + size?).filter(|_| reply[0] == b'$')
}

/// The number of a reply that is one.
pub(crate) fn integer(reply: &[u8]) -> Option<i64> {
    str::from_utf8(reply.strip_prefix(b":")?).ok()?.trim_end().parse().ok()
}

/// Writes a type byte and a number.
#[inline]
pub(crate) fn write_header(kind: u8, number: usize, mut write: impl FnMut(&[u8])) {
    write(&[kind]);
    write(itoa::Buffer::new().format(number).as_bytes());
    write(b"\r\n");
}

#[inline]
pub(crate) fn write_string(bytes: &[u8], to: &mut Vec<u8>) {
    write_header(b'$', bytes.len(), |piece| to.extend_from_slice(piece));
    to.extend_from_slice(bytes);
    to.extend_from_slice(b"\r\n");
}

/// The request of these words.
pub fn command(words: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(words.iter().map(|word| word.len() + 16).sum());
    write_header(b'*', words.len(), |piece| bytes.extend_from_slice(piece));
    words.iter().for_each(|word| write_string(word, &mut bytes));
    bytes
}
