//! The one place that decides the exit status.

use crate::advice;
use crate::output::{ClosedPipe, notice};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const REFUSED: u8 = 3;

/// A usage error that the argument parser can't detect. Its exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// A status that is not ringtap's own, but that of the command which `run` started.
#[derive(Debug, thiserror::Error)]
#[error("the command's status is {0}")]
pub struct ExitWith(pub u8);

/// The highest exit status of the errors that a command has already printed.
///
/// It lets a command continue with its other paths after one has failed.
#[derive(Debug, Default, thiserror::Error)]
#[error("already reported")]
pub struct Failures(u8);

impl Failures {
    /// Prints `error` now, and remembers its exit status.
    pub fn report(&mut self, error: impl Into<anyhow::Error>) {
        self.0 = self.0.max(report_outcome(Err(error.into())));
    }

    pub fn is_failure(&self) -> bool {
        self.0 != 0
    }

    pub fn into_result(self) -> anyhow::Result<()> {
        if self.is_failure() { Err(self.into()) } else { Ok(()) }
    }
}

/// Prints the error, if there is one that has not been printed yet, and returns the exit status.
pub fn report_outcome(result: anyhow::Result<()>) -> u8 {
    let Err(error) = result else { return 0 };
    if error.is::<ClosedPipe>() {
        return 0;
    }
    if let Some(Failures(status)) = error.downcast_ref() {
        return *status;
    }
    if let Some(ExitWith(status)) = error.downcast_ref() {
        return *status;
    }
    let read_error = error.downcast_ref::<ringtap_reader::Error>();
    let advice = read_error.map_or("", |error| advice::for_cause(error.cause()));
    notice(format_args!("{error:#}{advice}"));
    if read_error.is_some_and(ringtap_reader::Error::is_refusal) {
        REFUSED
    } else if error.is::<Usage>()
        || matches!(error.downcast_ref(), Some(ringtap_writer::Error::Setting { .. }))
        || matches!(error.downcast_ref(), Some(ringtap_export::Error::Setting { .. }))
    {
        WRONG_USAGE
    } else {
        FAILED
    }
}
