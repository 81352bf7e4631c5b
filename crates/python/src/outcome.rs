//! How a timed block or a span ended, judged by the exception that left it.

use pyo3::exceptions::{PyException, PyGeneratorExit, PySystemExit};
use pyo3::prelude::*;

use crate::arguments::Text;
use crate::interpreter;

/// `inspect.CO_COROUTINE`.
const COROUTINE_FLAG: u32 = 0x80;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Ok,
    Failed,
    Cancelled,
    /// Its generator was closed before the end.
    Closed,
    /// It was garbage-collected, or the interpreter is exiting.
    Unfinished,
}

impl Outcome {
    #[cold]
    pub(crate) fn of(error: &Bound<PyAny>) -> Self {
        if error.is_instance_of::<PySystemExit>() {
            let is_zero = error.getattr("code").and_then(|code| Ok(code.is_none() || code.eq(0)?));
            if is_zero.unwrap_or(false) { Self::Ok } else { Self::Failed }
        } else if error.is_instance_of::<PyGeneratorExit>() {
            if was_collected(error) { Self::Unfinished } else { Self::Closed }
        } else if error.is_instance_of::<PyException>() {
            Self::Failed
        } else {
            Self::Cancelled
        }
    }
}

/// A consumer may close a generator or let go of it, but nobody does that to a coroutine.
fn was_collected(error: &Bound<PyAny>) -> bool {
    let flags = || {
        let frame = error.getattr("__traceback__")?.getattr("tb_frame")?;
        frame.getattr("f_code")?.getattr("co_flags")?.extract::<u32>()
    };
    flags().is_ok_and(|flags| flags & COROUTINE_FLAG != 0)
        || interpreter::is_collecting()
        || interpreter::is_finalizing(error.py())
}

/// Returns its `repr`. An error in that must not replace the program's own exception.
#[cold]
pub(crate) fn message_of(error: &Bound<PyAny>) -> PyResult<String> {
    let text = match error.repr() {
        Err(problem) if problem.is_instance_of::<PyException>(error.py()) => {
            error.get_type().name()?
        }
        text => text?,
    };
    Ok(text.extract::<Text>()?.to_string())
}
