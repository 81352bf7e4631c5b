//! What the server has to tell a person.

use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use ringtap_export::Error;
use ringtap_reader::Notice;

/// One line for the server's log.
#[derive(Debug)]
#[non_exhaustive]
pub enum Message {
    /// Something about a ring or a directory.
    Notice(Notice),
    /// The server stopped with this many spans still waiting.
    UnsentSpans(usize),
    /// Anything else.
    Text(String),
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Notice(notice) => notice.fmt(f),
            Self::UnsentSpans(count) => {
                write!(f, "{count} spans were not forwarded, and are left to the next server")
            }
            Self::Text(text) => f.write_str(text),
        }
    }
}

/// Passes messages from any thread to the caller's function.
#[derive(Clone)]
pub(crate) struct Log(pub(crate) Arc<dyn Fn(Message) + Send + Sync>);

impl Log {
    pub(crate) fn send(&self, message: Message) {
        (self.0)(message);
    }

    pub(crate) fn notice(&self, notice: Notice) {
        self.send(Message::Notice(notice));
    }

    pub(crate) fn text(&self, text: impl ToString) {
        self.send(Message::Text(text.to_string()));
    }
}

/// Logs that a repeated request fails only when the failure starts, changes its kind, or ends.
pub(crate) struct OutageLog {
    log: Log,
    activity: &'static str,
    last_failure: Option<Discriminant<Error>>,
}

impl OutageLog {
    pub(crate) fn new(log: Log, activity: &'static str) -> Self {
        Self { log, activity, last_failure: None }
    }

    pub(crate) fn record(&mut self, outcome: &Result<(), Error>) {
        let failure = outcome.as_ref().err().map(discriminant);
        if failure == self.last_failure {
            return;
        }
        self.last_failure = failure;
        let activity = self.activity;
        match outcome {
            Err(Error::Cancelled) => {}
            Err(error) => self.log.text(format_args!("{activity} fails: {error}")),
            Ok(()) => self.log.text(format_args!("{activity} works again")),
        }
    }
}
