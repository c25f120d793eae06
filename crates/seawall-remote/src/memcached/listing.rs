//! Reads the crawler's dump of a server's items.

use std::io::{self, BufRead, BufReader, Seek, Write};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tempfile::SpooledTempFile;

use super::Node;
use super::wire::{self, Answer, Exchange, PAGE};
use crate::fault::Fault;
use crate::key::Key;

/// A server has one crawler, which also has work of its own.
const CRAWLER_WAIT: Duration = Duration::from_millis(50);
/// More keys than fit in this many bytes wait in a temporary file.
const IN_MEMORY: usize = 8 << 20;

type Pages<'n, T> = BoxStream<'n, Result<Vec<T>, Fault>>;

/// Keys are kept a line each.
enum Spool<'n> {
    Filling(Pages<'n, (Key, u32)>, SpooledTempFile),
    Emptying(BufReader<SpooledTempFile>),
}

impl Node {
    /// Each key with its item's size. Take the pages without pause: up to 1.6.18, the crawler holds
    /// a lock while it waits to write, and clients that need the lock wait too.
    pub(super) fn items(&self) -> Pages<'_, (Key, u32)> {
        Box::pin(stream::try_unfold(Some(true), move |is_first| async move {
            let answer = match is_first {
                Some(true) => self.first_page().await?,
                Some(false) => self.pipeline.ask(Exchange::list_more).await?,
                None => return Ok(None),
            };
            let Answer::Page { items, more } = answer else {
                return Err(Fault::refused(format!(
                    "{} will not list its keys ({}): connect to each memcached directly, and \
                     start it without -X or no_lru_crawler",
                    self.server.address,
                    answer.cause()
                )));
            };
            Ok(Some((items, more.then_some(false))))
        }))
    }

    async fn first_page(&self) -> Result<Answer, Fault> {
        loop {
            match self.ask_bluntly(Exchange::list).await? {
                Answer::Busy => tokio::time::sleep(CRAWLER_WAIT).await,
                answer => return Ok(answer),
            }
        }
    }

    /// The pages are empty until the whole dump has been read, so that no caller can hold it up.
    pub(super) fn spooled_keys<'n>(&'n self, prefix: &'n [u8]) -> Pages<'n, Key> {
        let spool = Spool::Filling(self.items(), SpooledTempFile::new(IN_MEMORY));
        stream::try_unfold(spool, move |spool| async move {
            Ok(match spool {
                Spool::Filling(mut items, mut file) => match items.try_next().await? {
                    Some(page) => {
                        let mut lines = Vec::new();
                        for (key, _) in page
                            .iter()
                            .filter(|(key, _)| key.starts_with(prefix) && wire::is_valid(key))
                        {
                            lines.extend(key.iter().chain(b"\n"));
                        }
                        file.write_all(&lines).map_err(no_room)?;
                        Some((Vec::new(), Spool::Filling(items, file)))
                    }
                    None => {
                        file.rewind().map_err(no_room)?;
                        Some((Vec::new(), Spool::Emptying(BufReader::new(file))))
                    }
                },
                Spool::Emptying(mut file) => {
                    let lines =
                        (&mut file).split(b'\n').take(PAGE).map(|line| Ok(Key::from(&line?[..])));
                    let keys: Vec<_> = lines.collect::<io::Result<_>>().map_err(no_room)?;
                    (!keys.is_empty()).then_some((keys, Spool::Emptying(file)))
                }
            })
        })
        .boxed()
    }
}

fn no_room(cause: io::Error) -> Fault {
    Fault::refused(format!(
        "the keys cannot be kept in a temporary file ({cause}): set TMPDIR to a folder with room"
    ))
}
