//! Finds where each of memcached's answers ends, and writes its times.

use std::time::SystemTime;

/// In bytes.
pub const LONGEST_KEY: usize = 250;
/// A listing's lines are the longest, with three bytes for each of a key's.
const LONGEST_LINE: usize = 4096;

/// What a buffer starts with.
#[derive(Debug, PartialEq, Eq)]
pub enum Framed<'b> {
    /// An answer, or one item of a retrieval's.
    Whole(Frame<'b>),
    /// At least this many more bytes must arrive.
    Needs(usize),
}

/// A line, and the value that follows it if it announces one.
#[derive(Debug, PartialEq, Eq)]
pub struct Frame<'b> {
    /// Without its ending.
    pub line: &'b [u8],
    /// The key of a `VALUE` line, and the CAS number if it has one.
    pub item: Option<(&'b [u8], Option<u64>)>,
    /// Where the value is, after a `VALUE` or `VA` line.
    pub value: Option<std::ops::Range<usize>>,
    /// The bytes of the whole.
    pub length: usize,
}

/// Looks at the start of `buffer`.
///
/// # Errors
/// What the server has sent instead, after which nothing on the connection can be trusted.
#[inline]
pub fn next(buffer: &[u8], longest_value: usize) -> Result<Framed<'_>, &'static str> {
    let Some(end) = memchr::memchr(b'\n', &buffer[..buffer.len().min(LONGEST_LINE)]) else {
        return match buffer.len() {
            ..LONGEST_LINE => Ok(Framed::Needs(1)),
            _ => Err("a line that is too long"),
        };
    };
    let line = buffer[..end].strip_suffix(b"\r").unwrap_or(&buffer[..end]);
    let header = match line {
        [b'V', b'A', b'L', b'U', b'E', b' ', rest @ ..] => item_header(rest),
        [b'V', b'A', b' ', rest @ ..] => {
            rest.split(|byte| *byte == b' ').next().and_then(number).map(|length| (None, length))
        }
        _ => return Ok(Framed::Whole(Frame { line, item: None, value: None, length: end + 1 })),
    };
    let (item, size) =
        header.filter(|(_, size)| *size <= longest_value as u64).ok_or("a bad header")?;
    let value = end + 1..end + 1 + size as usize;
    match buffer.get(value.end..value.end + 2) {
        None => Ok(Framed::Needs(value.end + 2 - buffer.len())),
        Some(b"\r\n") => {
            Ok(Framed::Whole(Frame { line, item, length: value.end + 2, value: Some(value) }))
        }
        Some(_) => Err("a value of the wrong length"),
    }
}

type Item<'b> = Option<(&'b [u8], Option<u64>)>;

/// Reads `key flags length [cas]`.
#[inline]
fn item_header(header: &[u8]) -> Option<(Item<'_>, u64)> {
    let (key, rest) = header.split_at(memchr::memchr(b' ', header)?);
    let mut numbers = rest[1..].split(|&byte| byte == b' ').map(number);
    let length = numbers.nth(1)??;
    let cas = numbers.next().map_or(Some(None), |cas| cas.map(Some))?;
    numbers.next().is_none().then_some((Some((key, cas)), length))
}

/// What a command gives for an item that is to last so many seconds, or for good.
pub fn expiry(seconds: Option<u64>) -> u64 {
    // A larger one is read as a Unix time, in 31 bits.
    const LONGEST: u64 = 30 * 24 * 60 * 60;
    match seconds {
        None => 0,
        Some(seconds @ ..=LONGEST) => seconds.max(1),
        Some(seconds) => {
            let end = SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs()
                .saturating_add(seconds);
            if i32::try_from(end).is_ok() { end } else { 0 }
        }
    }
}

/// Decimal digits, and nothing else.
#[inline]
pub fn number(digits: &[u8]) -> Option<u64> {
    let start = (!digits.is_empty()).then_some(0_u64);
    digits.iter().try_fold(start?, |number, digit| {
        number.checked_mul(10)?.checked_add(digit.is_ascii_digit().then(|| digit - b'0')?.into())
    })
}
