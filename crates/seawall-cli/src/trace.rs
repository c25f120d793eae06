//! Reading an access log: one key a line, in bounded memory.

use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use memchr::{memchr, memchr_iter, memchr2, memrchr2};

/// The longest line, in bytes. The log is read in blocks of this size.
const LONGEST_LINE: usize = 1 << 16;

pub struct Trace {
    name: String,
    text: Box<dyn Read>,
    block: Vec<u8>,
    /// How much of the block was handed out: up to its last line end.
    used: usize,
    lines_before: usize,
}

impl Trace {
    /// `-` is standard input. Shows progress if standard error is a terminal.
    pub fn open(path: &Path) -> Result<Self> {
        let piped = path == Path::new("-");
        let name = if piped { "standard input".into() } else { path.display().to_string() };
        let bytes = if piped { Ok(standard_input()) } else { file(path) };
        let text = bytes.and_then(decode).with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, text, block: Vec::new(), used: 0, lines_before: 0 })
    }

    /// The keys on the next lines, without the white space around them. Blank lines have none.
    pub fn next_keys(&mut self) -> Result<Option<impl Iterator<Item = &[u8]> + Clone>> {
        self.refill().with_context(|| format!("cannot read {}", self.name))?;
        let lines = self.block[..self.used].split(|&byte| byte == b'\n' || byte == b'\r');
        let keys = lines.map(<[u8]>::trim_ascii).filter(|key| !key.is_empty());
        Ok((!self.block.is_empty()).then_some(keys))
    }

    fn refill(&mut self) -> Result<()> {
        self.lines_before = self.line_at(self.used) - 1;
        self.block.drain(..self.used);
        let read = self.text.by_ref().take(LONGEST_LINE as u64).read_to_end(&mut self.block)?;

        if let Some(at) = memchr(0, &self.block) {
            let line = self.line_at(at);
            bail!("line {line} holds a NUL byte; expected text, plain or in gzip or zstd");
        }
        // Only the first line can have begun in an earlier block.
        if memchr2(b'\n', b'\r', &self.block).unwrap_or(self.block.len()) > LONGEST_LINE {
            let line = self.line_at(0);
            bail!("line {line} is over {LONGEST_LINE} bytes long; expected one key a line");
        }
        self.used = match read {
            0 => self.block.len(),
            _ => memrchr2(b'\n', b'\r', &self.block).map_or(0, |end| end + 1),
        };
        Ok(())
    }

    fn line_at(&self, offset: usize) -> usize {
        self.lines_before + memchr_iter(b'\n', &self.block[..offset]).count() + 1
    }
}

fn standard_input() -> Box<dyn Read> {
    if io::stdin().is_terminal() {
        return Box::new(io::stdin());
    }
    with_progress(io::stdin(), 0)
}

fn file(path: &Path) -> io::Result<Box<dyn Read>> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    Ok(with_progress(file, size))
}

/// A `size` of zero is unknown.
fn with_progress(bytes: impl Read + 'static, size: u64) -> Box<dyn Read> {
    let template =
        if size == 0 { "{spinner} {bytes} read" } else { "{wide_bar} {percent}%, {eta} left" };
    let style = ProgressStyle::with_template(template).expect("a valid template");
    let bar = ProgressBar::new(size).with_style(style).with_finish(ProgressFinish::AndClear);
    Box::new(bar.wrap_read(bytes))
}

/// Goes by the first bytes, since a pipe has no file name.
fn decode(mut bytes: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let mut magic = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(bytes);
    let plain: Box<dyn Read> = match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(whole)),
        // A frame of data, or the skippable kind that `pzstd` starts with.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::new(whole)?)
        }
        _ => Box::new(whole),
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain)))
}
