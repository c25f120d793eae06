//! Printing for people and for programs.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::Duration;

use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// One result: `value` as a line of JSON, or else `text` and a line end.
    pub fn write(
        self,
        out: &mut impl Write,
        value: impl Serialize,
        text: impl FnOnce() -> String,
    ) -> io::Result<()> {
        writeln!(out, "{}", if self.json { serde_json::to_string(&value)? } else { text() })
    }

    /// A reader that has left does not stop the work, or change how it ends.
    pub fn print(self, value: impl Serialize, text: impl FnOnce() -> String) -> io::Result<()> {
        match self.write(&mut io::stdout(), value, text) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }

    /// Something that is not the result, and so goes to standard error.
    pub fn remark(self, remark: &str) {
        let text = || format!("seawall: {}", plain(remark));
        let _nobody_may_be_reading =
            self.write(&mut io::stderr(), serde_json::json!({ "note": remark }), text);
    }
}

/// Text from a server, with nothing in it that a terminal would obey or that would turn it round.
pub fn plain(text: &str) -> Cow<'_, str> {
    let is_unsafe = |letter: char| {
        letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let shown = |letter: char| {
        if is_unsafe(letter) { letter.escape_default().to_string() } else { letter.into() }
    };
    text.chars().map(shown).collect::<String>().into()
}

/// With no space in it, so that it stays one column.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 if time < Duration::from_micros(1) => format!("{time:.0?}"),
        0..60 => format!("{time:.1?}"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn bytes(count: u64) -> String {
    ByteSize(count).to_string()
}

/// Such as `1 key` or `2,000 keys`.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", indicatif::HumanCount(count), if count == 1 { one } else { many })
}

/// It shows only if standard error is a terminal, and is gone when it is dropped.
pub fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("a valid template");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
