//! The one place that decides the exit status.

use crate::advice;
use crate::output::{ClosedPipe, notice};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const REFUSED: u8 = 3;

/// Arguments that parse, but make no sense.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Failures that were told as they happened, so that a command could go on with its other paths.
#[derive(Debug, Default, thiserror::Error)]
#[error("already reported")]
pub struct Failures(u8);

impl Failures {
    pub fn report(&mut self, error: impl Into<anyhow::Error>) {
        self.0 = self.0.max(status(Err(error.into())));
    }

    pub fn is_failure(&self) -> bool {
        self.0 != 0
    }

    pub fn into_result(self) -> anyhow::Result<()> {
        if self.is_failure() { Err(self.into()) } else { Ok(()) }
    }
}

/// Tells of any error, and gives the status for it.
pub fn status(result: anyhow::Result<()>) -> u8 {
    let Err(error) = result else { return 0 };
    if error.is::<ClosedPipe>() {
        return 0;
    }
    if let Some(Failures(status)) = error.downcast_ref() {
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
