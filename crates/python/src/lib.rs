//! `ringtap._native`. It converts arguments; `python/ringtap` gives it its public shape.
#![cfg(feature = "extension")]

mod arguments;
mod columns;
mod handle;
mod sources;
mod tail;
mod traces;
mod tracing;

use std::cell::Cell;
use std::ffi::OsString;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    ringtap,
    Error,
    PyException,
    "A ring could not be made or read, or an export failed."
);

fn failed(error: impl ToString) -> PyErr {
    Error::new_err(error.to_string())
}

fn invalid(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// Passes a notice to the `ringtap` logger.
fn log(py: Python, level: &str, notice: &ringtap_reader::Notice) -> PyResult<()> {
    let logger = py.import("logging")?.call_method1("getLogger", ("ringtap",))?;
    logger.call_method1(level, ("%s", notice.to_string())).map(drop)
}

/// Runs the `ringtap` command. `python` can start it again.
#[pyfunction]
fn run_command(py: Python, python: OsString, args: Vec<OsString>) -> u8 {
    ringtap_cli::set_launcher(python, vec!["-m".into(), "ringtap".into()]);
    py.detach(|| ringtap_cli::run(args))
}

#[pyfunction]
fn mark_exit(code: i32) {
    ringtap_writer::mark_exit(code);
}

#[pyfunction]
fn record_exception(text: &str) {
    ringtap_writer::record_exception(text);
}

thread_local! {
    static IS_COLLECTING: Cell<bool> = const { Cell::new(false) };
}

/// For `gc.callbacks`. It is native, because a Python callback could swallow a Ctrl-C.
#[pyfunction]
fn note_collection(phase: &str, _info: &Bound<PyAny>) {
    IS_COLLECTING.set(phase == "start");
}

/// Whether this thread is running the cycle collector.
#[pyfunction]
fn is_collecting() -> bool {
    IS_COLLECTING.get()
}

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::columns::read_columns;
    #[pymodule_export]
    use super::handle::{Execution, Handle};
    #[pymodule_export]
    use super::sources::{Sources, is_alive};
    #[pymodule_export]
    use super::tail::Tail;
    #[pymodule_export]
    use super::traces::{Export, Trace};
    #[pymodule_export]
    use super::tracing::{Span, Tracing};
    #[pymodule_export]
    use super::{Error, is_collecting, mark_exit, note_collection, record_exception, run_command};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const INVALID_TRACEPARENT: &str = super::tracing::INVALID_TRACEPARENT;
}
