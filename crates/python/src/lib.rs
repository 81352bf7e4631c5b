//! `ringtap._native`. It converts arguments; `python/ringtap` gives it its public shape.
#![cfg(feature = "extension")]

mod arguments;
mod blocks;
mod collectives;
mod columns;
mod devices;
mod frame;
mod handle;
mod interpreter;
mod mirror;
mod outcome;
mod sources;
mod span;
mod tables;
mod tail;
mod threads;
mod timer;
mod traces;
mod tracing;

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

/// Drops an error from work that a record can do without. Only a Ctrl-C or an exit is passed on.
fn unless_interrupted<T: Default>(py: Python, outcome: PyResult<T>) -> PyResult<T> {
    match outcome {
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(T::default()),
        outcome => outcome,
    }
}

/// Passes a notice to the `ringtap` logger.
fn log(py: Python, level: &str, notice: &impl ToString) -> PyResult<()> {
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

#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::collectives::{Collective, Group};
    #[pymodule_export]
    use super::columns::read_columns;
    #[pymodule_export]
    use super::devices::{Device, Launch};
    #[pymodule_export]
    use super::handle::Handle;
    #[pymodule_export]
    use super::interpreter::note_collection;
    #[pymodule_export]
    use super::mirror::MirroredSpan;
    #[pymodule_export]
    use super::sources::{Sources, is_alive};
    #[pymodule_export]
    use super::span::Span;
    #[pymodule_export]
    use super::tables::{RecordedTable, recorded_table, recording_hosts, table_names};
    #[pymodule_export]
    use super::tail::Tail;
    #[pymodule_export]
    use super::timer::{Timer, new_timer};
    #[pymodule_export]
    use super::traces::{Cancellation, Cancelled, Export, Trace};
    #[pymodule_export]
    use super::tracing::Tracing;
    #[pymodule_export]
    use super::{Error, mark_exit, record_exception, run_command};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const INVALID_TRACEPARENT: &str = super::tracing::INVALID_TRACEPARENT;

    #[pymodule_init]
    fn prepare(module: &Bound<PyModule>) -> PyResult<()> {
        super::interpreter::prepare(module.py())
    }
}
