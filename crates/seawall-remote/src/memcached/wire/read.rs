//! Reads answers, and checks each against its command.

use std::borrow::Cow;
use std::mem;
use std::ops::Range;

use bytes::{Buf, BytesMut};
use percent_encoding::percent_decode;

use super::frame::{self, Frame, Framed};
use super::{Answer, Command, Exchange, Item, LONGEST_VALUE};
use crate::key::Key;

pub(crate) const PAGE: usize = 1000;
const MOST_STATS: usize = 100_000;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Complete,
    /// At least this many more bytes must arrive.
    Needs(usize),
}

/// What does not fit the command, after which no answer on the connection can be trusted.
pub(crate) type Surprise = &'static str;

impl Exchange {
    /// Takes what it can of its answers from `buffer`. Values are slices of it, not copies.
    pub fn read(&mut self, buffer: &mut BytesMut) -> Result<Progress, Surprise> {
        while let Some(command) = self.commands.get(self.answers.len()) {
            let Frame { line, item, value, length } = match frame::next(buffer, LONGEST_VALUE)? {
                Framed::Whole(frame) => frame,
                Framed::Needs(bytes) => return Ok(Progress::Needs(bytes)),
            };
            if let (Command::Retrieve { keys, with_cas }, Some((key, cas)), Some(value)) =
                (command, item, value)
            {
                let cas =
                    (*with_cas == cas.is_some()).then(|| cas.unwrap_or(0)).ok_or("a bad header")?;
                let place = self.place(keys.clone(), key).ok_or("a key that was not asked for")?;
                buffer.advance(value.start);
                self.items[place] =
                    Some(Item { value: buffer.split_to(value.len()).freeze(), cas });
                buffer.advance(2);
            } else {
                let answer = self.read_line(line)?;
                self.answers.extend(answer);
                buffer.advance(length);
            }
        }
        Ok(Progress::Complete)
    }

    /// Where in `items` the value of `key` goes. A server answers in the order asked, so the search
    /// starts after the last place. twemproxy does not once there is a miss, so it wraps round.
    fn place(&mut self, keys: Range<usize>, key: &[u8]) -> Option<usize> {
        let keys = &self.keys[keys];
        self.items.resize(keys.len(), None);
        let place = (self.cursor..keys.len())
            .chain(0..self.cursor)
            .find(|&at| self.items[at].is_none() && self.bytes[keys[at].clone()] == *key)?;
        self.cursor = place + 1;
        Some(place)
    }

    /// The answer that `line` completes, if any.
    fn read_line(&mut self, line: &[u8]) -> Result<Option<Answer>, Surprise> {
        let failed = || Answer::Failed(String::from_utf8_lossy(line).into_owned());
        let answer = match (&self.commands[self.answers.len()], line) {
            (Command::Retrieve { keys, .. }, b"END") => {
                self.items.resize(keys.len(), None);
                Answer::Items(mem::take(&mut self.items))
            }
            (Command::Set | Command::Add | Command::Cas, b"STORED") => Answer::Stored,
            (Command::Set | Command::Add, b"NOT_STORED") => Answer::NotStored,
            (Command::Cas, b"EXISTS") => Answer::Exists,
            (Command::Cas | Command::Delete, b"NOT_FOUND") => Answer::NotFound,
            (Command::Delete, b"DELETED") => Answer::Deleted,
            (Command::List, b"END") => {
                Answer::Page { items: mem::take(&mut self.page), more: false }
            }
            (Command::List, [b'k', b'e', b'y', b'=', rest @ ..]) => {
                let mut words = rest.split(|&byte| byte == b' ');
                let key = Cow::from(percent_decode(words.next().unwrap_or(rest)));
                let size = words.rev().find_map(|word| frame::number(word.strip_prefix(b"size=")?));
                self.page.push((Key::from(&*key), size.unwrap_or(0) as u32));
                if self.page.len() < PAGE {
                    return Ok(None);
                }
                Answer::Page { items: mem::take(&mut self.page), more: true }
            }
            (Command::Stats, b"END") => Answer::Stats(mem::take(&mut self.stats)),
            (Command::Stats, [b'S', b'T', b'A', b'T', b' ', rest @ ..])
                if self.stats.len() < MOST_STATS =>
            {
                let rest = String::from_utf8_lossy(rest);
                self.stats
                    .extend(rest.split_once(' ').map(|(name, value)| (name.into(), value.into())));
                return Ok(None);
            }
            (Command::List, _) if starts(line, &["BUSY", "ERROR locked"]) => Answer::Busy,
            (Command::List | Command::Stats, _) if starts(line, &["ERROR", "CLIENT_ERROR"]) => {
                failed()
            }
            (_, b"CLIENT_ERROR unauthenticated" | b"CLIENT_ERROR authentication failure") => {
                Answer::Denied
            }
            // With this one, the server throws away the earlier answers that it has not yet sent.
            (_, b"SERVER_ERROR out of memory writing get response") => {
                return Err("that it has no memory for answers");
            }
            _ if starts(line, &["SERVER_ERROR"]) => failed(),
            _ => return Err("an answer that does not fit its command"),
        };
        self.items.clear();
        self.cursor = 0;
        Ok(Some(answer))
    }
}

fn starts(line: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| line.starts_with(word.as_bytes()))
}
