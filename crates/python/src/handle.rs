//! A ring that reopens in a forked child, and its kernel provider.
//!
//! The lock here is held only with the GIL, and never while Python code runs. So it is never
//! waited for, and never held across a fork.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use ringtap_writer::kernel::Figure;
use ringtap_writer::{Category, Error, Event, KernelProvider, Name, Options, RingBuilder, Writers};

use crate::arguments::{Nanoseconds, Text};
use crate::{failed, invalid};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pyclass(frozen, subclass, module = "ringtap._native")]
pub struct Handle {
    /// How the ring was created, so that a forked child can create one like it.
    recipe: Mutex<(RingBuilder, Options)>,
    writers: Mutex<Writers>,
}

fn event(category: &Bound<PyAny>, name: &str, value: u64) -> PyResult<Event> {
    let category = match category.cast::<PyString>() {
        Ok(text) => text.to_str()?.parse().map_err(invalid)?,
        Err(_) => Category::from_number(category.extract()?),
    };
    Ok(Event::new(category, Name::new(name).map_err(invalid)?, value))
}

impl Handle {
    /// `work` must run no Python code.
    pub(crate) fn with<T>(&self, py: Python, work: impl FnOnce(&Writers) -> T) -> PyResult<T> {
        let writers = lock(&self.writers);
        if !writers.events.is_inherited() {
            return Ok(work(&writers));
        }
        drop(writers);
        self.reopen(py)?;
        Ok(work(&lock(&self.writers)))
    }

    /// Telemetry must never make a workload fail, so an error here is only a warning.
    #[cold]
    fn reopen(&self, py: Python) -> PyResult<()> {
        let (builder, options) = lock(&self.recipe).clone();
        let opened = builder.create_for_this_process(&options);
        let problem = opened.as_ref().err().map(Error::to_string);
        *lock(&self.writers) = opened.unwrap_or(Writers::disabled());
        py.import("ringtap._process")?.call_method1("note_opening", (problem,)).map(drop)
    }
}

#[pymethods]
impl Handle {
    #[new]
    #[pyo3(signature = (*_args, **_options))]
    fn new(_args: &Bound<PyAny>, _options: Option<&Bound<PyAny>>) -> Self {
        Self { recipe: Mutex::default(), writers: Mutex::new(Writers::disabled()) }
    }

    /// `adds_pid` says when the name gets `-PID`: "never", "if taken" or "always".
    fn _open(
        &self,
        contents: &str,
        settings: Vec<(String, OsString)>,
        labels: Vec<(String, String)>,
        adds_pid: &str,
    ) -> PyResult<()> {
        let builder = RingBuilder::new().kernels(contents == "kernels").spans(contents == "spans");
        let open = || {
            let options = settings
                .iter()
                .try_fold(Options::from_env()?, |options, (key, value)| options.set(key, value))?;
            let options =
                labels.into_iter().fold(options, |options, (key, value)| options.label(key, value));
            let under_own_name = (adds_pid != "always").then(|| builder.create(&options));
            *lock(&self.writers) = match under_own_name {
                Some(opened) if adds_pid == "never" => opened,
                None | Some(Err(Error::InUse { .. })) => builder.create_for_this_process(&options),
                Some(opened) => opened,
            }?;
            *lock(&self.recipe) = (builder, options);
            Ok(())
        };
        open().map_err(|error| {
            if matches!(error, Error::Setting { .. }) { invalid(error) } else { failed(error) }
        })
    }

    /// Writes to `other`'s ring, which stays open until both are closed.
    fn _share(&self, py: Python, other: &Self) -> PyResult<()> {
        let writers = other.with(py, Writers::clone)?;
        let recipe = lock(&other.recipe).clone();
        *lock(&self.writers) = writers;
        *lock(&self.recipe) = recipe;
        Ok(())
    }

    /// Writes one event, and returns whether it is in the ring.
    fn emit(&self, py: Python, category: &Bound<PyAny>, name: &str, value: u64) -> PyResult<bool> {
        let Event { category, name, value, .. } = event(category, name, value)?;
        self.with(py, |it| it.events.emit(category, name, value).is_written())
    }

    /// Writes (category, name, value) events that arrive together or not at all.
    fn emit_batch(&self, py: Python, events: &Bound<PyAny>) -> PyResult<bool> {
        let convert = |item: PyResult<Bound<PyAny>>| {
            let (category, name, value): (Bound<PyAny>, String, u64) = item?.extract()?;
            event(&category, &name, value)
        };
        let events = events.try_iter()?.map(convert).collect::<PyResult<Vec<_>>>()?;
        self.with(py, |it| it.events.emit_batch(&events).is_written())
    }

    /// The path of the ring, or None if the writer is disabled or closed.
    #[getter]
    fn path(&self, py: Python) -> PyResult<Option<PathBuf>> {
        self.with(py, |it| it.events.path().map(PathBuf::from))
    }

    /// How many events have been dropped.
    #[getter]
    fn dropped(&self, py: Python) -> PyResult<u64> {
        self.with(py, |it| it.events.dropped())
    }

    /// Finishes what is open and ends the ring. Later calls do nothing.
    fn close(&self) {
        *lock(&self.writers) = Writers::disabled();
    }

    fn _execution_start(
        &self,
        py: Python,
        kernel_id: Text,
        timestamp: Nanoseconds,
    ) -> PyResult<()> {
        self.with(py, |it| it.kernels.record_execution_start(&kernel_id, timestamp.0))
    }

    fn _execution_end(
        &self,
        py: Python,
        kernel_id: Text,
        timestamp: Nanoseconds,
        success: bool,
    ) -> PyResult<()> {
        self.with(py, |it| it.kernels.record_execution_end(&kernel_id, timestamp.0, success))
    }

    fn _execution(
        &self,
        py: Python,
        kernel_id: Text,
        duration_ns: Nanoseconds,
        success: bool,
    ) -> PyResult<()> {
        self.with(py, |it| it.kernels.kernel(&kernel_id).record(duration_ns.into(), success))
    }

    fn _allocation(&self, py: Python, kernel_id: Text, bytes: u64) -> PyResult<()> {
        self.with(py, |it| it.kernels.record_memory_allocation(&kernel_id, bytes))
    }

    fn _deallocation(&self, py: Python, kernel_id: Text, bytes: u64) -> PyResult<()> {
        self.with(py, |it| it.kernels.record_memory_deallocation(&kernel_id, bytes))
    }

    fn _message(&self, py: Python, kernel_id: Text, bytes: u64) -> PyResult<()> {
        self.with(py, |it| it.kernels.record_message_processed(&kernel_id, bytes))
    }

    fn _metrics<'py>(
        &self,
        py: Python<'py>,
        kernel_id: Option<Text>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let metrics = self.with(py, |it| {
            kernel_id.map_or_else(|| it.kernels.aggregated_metrics(), |id| it.kernels.metrics(&id))
        })?;
        let figures = PyDict::new(py);
        for (name, figure) in metrics.figures() {
            match figure {
                Figure::Whole(whole) => figures.set_item(name, whole)?,
                Figure::Real(real) => figures.set_item(name, real)?,
            }
        }
        Ok(figures)
    }

    fn _reset(&self, py: Python, kernel_id: Option<Text>) -> PyResult<()> {
        self.with(py, |it| {
            kernel_id
                .map_or_else(|| it.kernels.reset_all_metrics(), |id| it.kernels.reset_metrics(&id))
        })
    }

    fn _start(&self, py: Python, kernel_id: Text) -> PyResult<Execution> {
        self.with(py, |it| {
            Execution(Mutex::new(Some(it.kernels.kernel(&kernel_id).start().into_owned())))
        })
    }
}

#[pyclass(frozen, module = "ringtap._native")]
pub struct Execution(Mutex<Option<ringtap_writer::kernel::Execution<'static>>>);

#[pymethods]
impl Execution {
    fn finish(&self, success: bool) {
        if let Some(execution) = lock(&self.0).take() {
            execution.finish(success);
        }
    }

    fn abandon(&self) {
        if let Some(execution) = lock(&self.0).take() {
            execution.abandon();
        }
    }
}

/// An execution that is garbage-collected before it is finished counts as a failure.
impl Drop for Execution {
    fn drop(&mut self) {
        self.abandon();
    }
}
