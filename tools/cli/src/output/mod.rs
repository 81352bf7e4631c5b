//! Data goes to standard output, and notices to standard error.

pub(crate) mod cell;
mod console;
mod decimal;
pub(crate) mod devices;
mod rows;
pub(crate) mod shell;
pub(crate) mod table;
pub(crate) mod units;

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
pub(crate) use console::Console;
use ringtap_model::text::printable;
use ringtap_reader::Notice;
pub use rows::{Columns, Format, RowFormatter};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use unicode_width::UnicodeWidthStr;

use crate::advice;

/// The reader of standard output has closed it. The command then ends quietly, with status 0.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct ClosedPipe;

/// Prints one line on standard error, with any control characters escaped.
pub(crate) fn notice(message: impl Display) {
    let line = format!("ringtap: {}\n", printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Prints one of the reader's notices, with advice on what to try.
pub(crate) fn report(message: Notice) {
    notice(advice::describe(&message));
}

/// Writes to standard output with no buffer. When this returns, all the bytes have been written.
pub(crate) fn write(bytes: impl AsRef<[u8]>) -> Result<()> {
    let stdout = io::stdout();
    let mut bytes = bytes.as_ref();
    while !bytes.is_empty() {
        match rustix::io::write(&stdout, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            // Another program may have left the descriptor non-blocking.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None)),
            Err(Errno::PIPE | Errno::CONNRESET) => return Err(ClosedPipe.into()),
            Err(error) => {
                return Err(io::Error::from(error)).context("can't write to standard output");
            }
        }
    }
    Ok(())
}

/// Lets `fill` write to standard output, as [`write`] does.
pub(crate) fn stream(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    /// Keeps the outcome, because only its type shows that the pipe was closed.
    struct Stdout(Result<()>);

    impl Write for Stdout {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if self.0.is_ok() {
                self.0 = write(bytes);
            }
            self.0.as_ref().map(|()| bytes.len()).map_err(|_| io::ErrorKind::Other.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut stdout = Stdout(Ok(()));
    let outcome = fill(&mut stdout);
    stdout.0.and(outcome.map_err(Into::into))
}

/// Writes blocks of text with an empty line between them.
#[derive(Default)]
pub(crate) struct Paragraphs {
    has_written: bool,
}

impl Paragraphs {
    pub(crate) fn write(&mut self, paragraph: &str) -> Result<()> {
        let separator = if self.has_written { "\n" } else { "" };
        self.has_written = true;
        write(format!("{separator}{paragraph}"))
    }
}

/// Writes one JSON object on a line of its own.
pub(crate) fn write_json(value: &impl serde::Serialize) -> Result<()> {
    write(cell::inert_json(&serde_json::to_string(value)?) + "\n")
}

/// Writes a document that is already JSON, on one line.
pub(crate) fn write_json_document(json: &[u8]) -> Result<()> {
    write(cell::inert_json(String::from_utf8_lossy(json).trim_end()) + "\n")
}

/// Sleeps for `duration`. Returns [`ClosedPipe`] as soon as standard output is closed, so that a
/// command exits even when it has nothing to print.
pub(crate) fn pause(duration: Duration) -> Result<()> {
    if duration.is_zero() {
        return Ok(());
    }
    let stdout = io::stdout();
    let timeout = Timespec::try_from(duration)?;
    match poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&timeout)) {
        Ok(1..) => Err(ClosedPipe.into()),
        _ => Ok(()),
    }
}

/// Breaks `text` at its spaces into lines of at most `width` columns. A longer word gets its own line.
pub(crate) fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.width() + 1 + word.width() <= width => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines
}
