//! Requests in memcached's text protocol. `seawall-remote` frames the answers.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use seawall_remote::memcached_frame::{LONGEST_KEY, number};
use smallvec::{SmallVec, smallvec};

use super::{Effect, Malformed, Parsed};
use crate::limits;

/// A server hangs up on a line of twice this, unless it is a `get`.
const LONGEST_LINE: usize = 1024;
const LONGEST_RETRIEVAL: usize = 64 << 20;
/// With more, a server takes a value for the next command.
const MOST_WORDS: usize = 19;

const UNKNOWN: &str = "ERROR\r\n";
const BAD_LINE: &str = "CLIENT_ERROR bad command line format\r\n";
const BAD_EXPIRY: &str = "CLIENT_ERROR invalid exptime argument\r\n";

/// Reads requests. It keeps its place in a long line.
#[derive(Debug, Default)]
pub struct Requests {
    searched: usize,
}

/// One request.
#[derive(Debug, PartialEq, Eq)]
pub enum Request<'r> {
    /// `get`, or `gets`.
    Retrieve {
        /// Whether it is `gets`.
        with_cas: bool,
        /// Valid keys between spaces.
        keys: &'r [u8],
    },
    /// `gat`, or `gats`.
    Touch {
        /// The line up to its keys.
        start: &'r [u8],
        /// Valid keys between spaces.
        keys: &'r [u8],
    },
    /// Any other command with a key.
    Keyed(Keyed<'r>),
    /// `flush_all`, up to its `noreply`.
    Flush(&'r [u8], Quiet),
    /// `stats`.
    Stats,
    /// `quit`.
    Quit,
    /// One whose reply is this, whatever the servers hold. It is an error, or it is empty.
    Answered(&'static str),
}

/// A command with one key.
#[derive(Debug, PartialEq, Eq)]
pub struct Keyed<'r> {
    /// As the server keeps it, so not in base64.
    pub key: Cow<'r, [u8]>,
    /// What it does.
    pub effect: Effect,
    /// What to send. It always gets a reply.
    pub pieces: SmallVec<[&'r [u8]; 4]>,
    /// The value, for a `set`, which is also how a client logs in.
    pub set: Option<&'r [u8]>,
    /// The replies that its client does not want.
    pub quiet: Quiet,
}

/// Which replies are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quiet {
    /// None.
    No,
    /// All, for `noreply`.
    Wholly,
    /// Those that start with one of these, for a meta command's `q`.
    About(&'static [&'static [u8]]),
}

/// The words of a line.
#[inline]
pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    line.split(|byte| *byte == b' ').filter(|word| !word.is_empty())
}

/// A line that is not a retrieval.
struct Line<'r> {
    /// What it is the start of.
    input: &'r [u8],
    text: &'r [u8],
    words: SmallVec<[&'r [u8]; 8]>,
    is_quiet: bool,
}

impl Requests {
    /// Looks at the start of `input`. Until it has given a request, each call must be given at
    /// least what the last was.
    #[inline]
    pub fn next<'r>(&mut self, input: &'r [u8]) -> Result<Parsed<Request<'r>>, Malformed> {
        if input.first() == Some(&0x80) {
            return Err("the binary protocol is not supported; use the text protocol");
        }
        let searched = std::mem::take(&mut self.searched);
        let end = memchr::memchr(b'\n', &input[searched..]).map(|end| searched + end);
        let length = end.unwrap_or(input.len());
        let retrieves = |verb: &&str| input.starts_with(verb.as_bytes());
        if length > LONGEST_LINE
            && (length > LONGEST_RETRIEVAL
                || !["get ", "gets ", "gat ", "gats "].iter().any(retrieves))
        {
            return Err("the line is too long");
        }
        let Some(end) = end else {
            self.searched = input.len();
            return Ok(Parsed::Needs(1));
        };

        let text = input[..end].strip_suffix(b"\r").unwrap_or(&input[..end]);
        let verb = words(text).next().unwrap_or_default();
        let request = match verb {
            // A server would take it for the end of the line.
            _ if memchr::memchr(0, text).is_some() => return Err("a command has a zero byte"),
            b"get" | b"gets" | b"gat" | b"gats" => retrieval(text, verb),
            _ => {
                let words = SmallVec::<[_; 8]>::from_iter(words(text));
                let is_quiet = words.len() > 1 && words.last() == Some(&&b"noreply"[..]);
                let line = Line { input, text, words, is_quiet };
                let Some(size) = line.value_size()? else {
                    return Ok(Parsed::Whole(line.request(&[]), end + 1));
                };
                let whole = end + 1 + size + 2;
                return Ok(match input.get(end + 1..whole) {
                    None => Parsed::Needs(whole - input.len()),
                    Some(block) if block.ends_with(b"\r\n") => {
                        Parsed::Whole(line.request(block), whole)
                    }
                    Some(_) => Parsed::Whole(line.refuse("CLIENT_ERROR bad data chunk\r\n"), whole),
                });
            }
        };
        Ok(Parsed::Whole(request, end + 1))
    }
}

/// `text` split after `word`, which is a part of it.
fn split_after<'r>(text: &'r [u8], word: &[u8]) -> (&'r [u8], &'r [u8]) {
    text.split_at(word.as_ptr_range().end.addr() - text.as_ptr().addr())
}

fn is_expiry(word: &[u8]) -> bool {
    number(word.strip_prefix(b"-").unwrap_or(word)).is_some_and(|size| i64::try_from(size).is_ok())
}

#[inline]
fn retrieval<'r>(text: &'r [u8], verb: &'r [u8]) -> Request<'r> {
    let touches = verb[1] == b'a';
    let Some(second) = words(text).nth(1) else { return Request::Answered(UNKNOWN) };
    let (start, keys) = split_after(text, if touches { second } else { verb });
    let is_long = keys.len() > LONGEST_KEY;
    match touches {
        true if !is_expiry(second) => Request::Answered(BAD_EXPIRY),
        _ if is_long && words(keys).any(|key| key.len() > LONGEST_KEY) => {
            Request::Answered(BAD_LINE)
        }
        _ if is_long && words(keys).count() > limits::ARGUMENTS => {
            Request::Answered("CLIENT_ERROR a retrieval has over 1,048,576 keys\r\n")
        }
        true if start.len() > LONGEST_KEY => Request::Answered(BAD_LINE),
        true => Request::Touch { start, keys },
        false => Request::Retrieve { with_cas: verb.len() == 4, keys },
    }
}

impl<'r> Line<'r> {
    /// The size of the value that follows, if one does. Even after a wrong line it is skipped,
    /// since a value must never be run as commands.
    fn value_size(&self) -> Result<Option<usize>, Malformed> {
        let size = match self.words[..] {
            [b"set" | b"add" | b"replace" | b"append" | b"prepend" | b"cas", _, _, _, size, ..]
            | [b"ms", _, size, ..] => number(size),
            _ => None,
        };
        match size {
            Some(size) if size > limits::VALUE as u64 => Err("a value is over 512 MiB"),
            size => Ok(size.map(|size| size as usize)),
        }
    }

    fn refuse(&self, error: &'static str) -> Request<'r> {
        Request::Answered(if self.is_quiet { "" } else { error })
    }

    fn quiet(&self) -> Quiet {
        if self.is_quiet { Quiet::Wholly } else { Quiet::No }
    }

    /// `block` is its value and the two bytes after that.
    fn request(&self, block: &'r [u8]) -> Request<'r> {
        use Effect::{Change, Opaque, Overwrite};
        let is_storable = |flags, expiry| {
            number(flags).is_some_and(|flags| u32::try_from(flags).is_ok())
                && is_expiry(expiry)
                && !block.is_empty()
        };
        // Only the words that count are sent, lest the last be taken for a `noreply`.
        let (effect, needed, error) = match self.words[..] {
            [
                verb @ (b"set" | b"add" | b"replace" | b"append" | b"prepend"),
                _,
                flags,
                expiry,
                _,
            ]
            | [
                verb @ (b"set" | b"add" | b"replace" | b"append" | b"prepend"),
                _,
                flags,
                expiry,
                _,
                _,
            ] => {
                let error = (!is_storable(flags, expiry)).then_some(BAD_LINE);
                (if verb == b"set" { Overwrite } else { Change }, 5, error)
            }
            [b"cas", _, flags, expiry, _, cas] | [b"cas", _, flags, expiry, _, cas, _] => (
                Opaque,
                6,
                (!is_storable(flags, expiry) || number(cas).is_none()).then_some(BAD_LINE),
            ),
            [b"delete", key] => return self.keyed(key, Overwrite, key, block, Quiet::No),
            [b"delete", _, b"0" | b"noreply"] | [b"delete", _, b"0", b"noreply"] => {
                (Overwrite, 2, None)
            }
            [b"delete", _, _] | [b"delete", _, _, _] => (Overwrite, 2, Some(BAD_LINE)),
            [b"incr" | b"decr", _, step] | [b"incr" | b"decr", _, step, _] => {
                let error = "CLIENT_ERROR invalid numeric delta argument\r\n";
                (Change, 3, number(step).is_none().then_some(error))
            }
            [b"touch", _, expiry] | [b"touch", _, expiry, _] => {
                (Change, 3, (!is_expiry(expiry)).then_some(BAD_EXPIRY))
            }
            [verb @ (b"mg" | b"ms" | b"md" | b"ma" | b"me"), key, ..] => {
                return self.meta(verb, key, block);
            }
            _ => return self.keyless(),
        };
        match error {
            Some(error) => self.refuse(error),
            None => self.keyed(self.words[1], effect, self.words[needed - 1], block, self.quiet()),
        }
    }

    fn keyed(
        &self,
        key: &'r [u8],
        effect: Effect,
        last: &[u8],
        block: &'r [u8],
        quiet: Quiet,
    ) -> Request<'r> {
        if key.len() > LONGEST_KEY {
            return self.refuse(BAD_LINE);
        }
        let (line, rest) = split_after(self.input, last);
        let pieces = match rest.starts_with(b"\r\n") {
            true => smallvec![&self.input[..line.len() + 2 + block.len()]],
            false => smallvec![line, &b"\r\n"[..], block],
        };
        let set = block.strip_suffix(b"\r\n").filter(|_| self.words[0] == b"set");
        Request::Keyed(Keyed { key: key.into(), effect, pieces, set, quiet })
    }

    fn meta(&self, verb: &'r [u8], key: &'r [u8], block: &'r [u8]) -> Request<'r> {
        if key.len() > LONGEST_KEY || verb == b"ms" && block.is_empty() {
            return Request::Answered(BAD_LINE);
        } else if self.words.len() > MOST_WORDS {
            return Request::Answered("CLIENT_ERROR options flags too long\r\n");
        }
        let (start, flags) = self.words.split_at(if verb == b"ms" { 3 } else { 2 });
        let has = |letters: &[u8]| flags.iter().any(|flag| letters.contains(&flag[0]));
        let key = match has(b"b").then(|| BASE64.decode(key)) {
            None => Cow::Borrowed(key),
            Some(Ok(decoded)) => Cow::Owned(decoded),
            Some(Err(_)) => return Request::Answered("CLIENT_ERROR error decoding key\r\n"),
        };
        // A server may echo such a key as it is, and one reply would then be taken for two.
        if key.contains(&b'\n') && (verb == b"me" || has(b"k")) {
            return Request::Answered(
                "CLIENT_ERROR a key with a line feed cannot be returned; use the flag O\r\n",
            );
        }
        let (effect, usual): (_, &'static [&'static [u8]]) = match verb {
            b"mg" if has(b"NR") => (Effect::Opaque, &[b"EN"]),
            b"mg" => (if has(b"T") { Effect::Change } else { Effect::Read }, &[b"EN"]),
            b"me" => (Effect::Read, &[]),
            b"ma" => {
                let effect = if has(b"C") { Effect::Opaque } else { Effect::Change };
                (effect, if has(b"N") { &[b"HD"] } else { &[b"HD", b"VA"] })
            }
            _ if has(b"CI") => (Effect::Opaque, &[b"HD"]),
            _ => (if has(b"Mx") { Effect::Change } else { Effect::Overwrite }, &[b"HD"]),
        };
        let mut pieces = smallvec![split_after(self.text, start[start.len() - 1]).0];
        for flag in flags.iter().filter(|flag| flag[0] != b'q') {
            SmallVec::extend(&mut pieces, [&b" "[..], flag]);
        }
        pieces.extend([&b"\r\n"[..], block]);
        let quiet = if has(b"q") { Quiet::About(usual) } else { Quiet::No };
        Request::Keyed(Keyed { key, effect, pieces, set: None, quiet })
    }

    fn keyless(&self) -> Request<'r> {
        match self.words[..self.words.len() - usize::from(self.is_quiet)] {
            [last @ b"flush_all"] => Request::Flush(split_after(self.text, last).0, self.quiet()),
            [b"flush_all", delay] if is_expiry(delay) => {
                Request::Flush(split_after(self.text, delay).0, self.quiet())
            }
            [b"flush_all", _] => self.refuse(BAD_EXPIRY),
            [b"verbosity", level] if number(level).is_some() => self.refuse("OK\r\n"),
            [b"verbosity"] if self.is_quiet => Request::Answered(""),
            [b"stats"] if !self.is_quiet => Request::Stats,
            // Clients go by this to choose their commands.
            [b"version", ..] => Request::Answered("VERSION 1.6.0-seawall\r\n"),
            [b"mn", ..] => Request::Answered("MN\r\n"),
            [b"quit", ..] => Request::Quit,
            _ => Request::Answered(UNKNOWN),
        }
    }
}

/// How a meta command names `key`, which may be one that only base64 can carry.
pub(crate) fn meta_key(key: &[u8]) -> (Cow<'_, [u8]>, &'static [u8]) {
    match key.iter().any(|byte| matches!(byte, 0 | b' ' | b'\r' | b'\n')) {
        true => (BASE64.encode(key).into_bytes().into(), b" b"),
        false => (key.into(), b""),
    }
}
