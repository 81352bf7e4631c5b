//! A ring that reopens in a forked child, and its kernel provider.
//!
//! The lock here is held only with the GIL, and never while Python code runs. So it is never
//! waited for, and never held across a fork.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use ringtap_writer::kernel::Figure;
use ringtap_writer::{
    Category, Error, Event, KernelProvider, Kernels, MpscWriter, Name, Options, Tracer,
};

use crate::{failed, invalid};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Parts {
    writer: MpscWriter,
    kernels: Kernels,
    pub(crate) tracer: Tracer,
}

impl Parts {
    const DISABLED: Self = Self {
        writer: MpscWriter::disabled(),
        kernels: Kernels::disabled(),
        tracer: Tracer::disabled(),
    };

    fn open(options: &Options, contents: &str) -> Result<Self, Error> {
        let tracer =
            if contents == "spans" { Tracer::create(options)? } else { Tracer::disabled() };
        let kernels = if contents == "kernels" {
            Kernels::create(options)?
        } else {
            tracer.kernels().clone()
        };
        let writer = if contents == "events" {
            MpscWriter::create(options)?
        } else {
            kernels.writer().clone()
        };
        Ok(Self { writer, kernels, tracer })
    }
}

#[pyclass(frozen, subclass, module = "ringtap._native")]
pub struct Handle {
    /// The options and the contents.
    recipe: Mutex<(Options, String)>,
    parts: Mutex<Parts>,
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
    pub(crate) fn with<T>(&self, py: Python, work: impl FnOnce(&Parts) -> T) -> PyResult<T> {
        let parts = lock(&self.parts);
        if !parts.writer.is_inherited() {
            return Ok(work(&parts));
        }
        drop(parts);
        self.reopen(py)?;
        Ok(work(&lock(&self.parts)))
    }

    /// A workload must not fail for want of telemetry, so a failure here is a warning.
    #[cold]
    fn reopen(&self, py: Python) -> PyResult<()> {
        let (options, contents) = lock(&self.recipe).clone();
        let opened = Parts::open(&options.for_this_process(), &contents);
        let problem = opened.as_ref().err().map(Error::to_string);
        *lock(&self.parts) = opened.unwrap_or(Parts::DISABLED);
        py.import("ringtap._process")?.call_method1("note_opening", (problem,)).map(drop)
    }
}

#[pymethods]
impl Handle {
    #[new]
    #[pyo3(signature = (*_args, **_options))]
    fn new(_args: &Bound<PyAny>, _options: Option<&Bound<PyAny>>) -> Self {
        Self { recipe: Mutex::default(), parts: Mutex::new(Parts::DISABLED) }
    }

    fn _open(
        &self,
        contents: String,
        settings: Vec<(String, OsString)>,
        labels: Vec<(String, String)>,
        is_child: bool,
    ) -> PyResult<()> {
        let open = || {
            let options = settings
                .iter()
                .try_fold(Options::from_env()?, |options, (key, value)| options.set(key, value))?;
            let options =
                labels.into_iter().fold(options, |options, (key, value)| options.label(key, value));
            *lock(&self.parts) = match Parts::open(&options, &contents) {
                Err(Error::InUse { .. }) if is_child => {
                    Parts::open(&options.clone().for_this_process(), &contents)
                }
                opened => opened,
            }?;
            *lock(&self.recipe) = (options, contents);
            Ok(())
        };
        open().map_err(|error| {
            if matches!(error, Error::Setting { .. }) { invalid(error) } else { failed(error) }
        })
    }

    /// Writes one event, and tells whether it is in the ring.
    fn emit(&self, py: Python, category: &Bound<PyAny>, name: &str, value: u64) -> PyResult<bool> {
        let Event { category, name, value, .. } = event(category, name, value)?;
        self.with(py, |it| it.writer.emit(category, name, value).is_written())
    }

    /// Writes (category, name, value) events that arrive together or not at all.
    fn emit_batch(&self, py: Python, events: &Bound<PyAny>) -> PyResult<bool> {
        let convert = |item: PyResult<Bound<PyAny>>| {
            let (category, name, value): (Bound<PyAny>, String, u64) = item?.extract()?;
            event(&category, &name, value)
        };
        let events = events.try_iter()?.map(convert).collect::<PyResult<Vec<_>>>()?;
        self.with(py, |it| it.writer.emit_batch(&events).is_written())
    }

    /// Where its ring is, or None if it is disabled or closed.
    #[getter]
    fn path(&self, py: Python) -> PyResult<Option<PathBuf>> {
        self.with(py, |it| it.writer.path().map(PathBuf::from))
    }

    /// How many events have been dropped.
    #[getter]
    fn dropped(&self, py: Python) -> PyResult<u64> {
        self.with(py, |it| it.writer.dropped())
    }

    /// Finishes what is open and ends the ring. Later calls do nothing.
    fn close(&self) {
        *lock(&self.parts) = Parts::DISABLED;
    }

    fn _execution_start(&self, py: Python, kernel_id: &str, timestamp: u64) -> PyResult<()> {
        self.with(py, |it| it.kernels.record_execution_start(kernel_id, timestamp))
    }

    fn _execution_end(
        &self,
        py: Python,
        kernel_id: &str,
        timestamp: u64,
        success: bool,
    ) -> PyResult<()> {
        self.with(py, |it| it.kernels.record_execution_end(kernel_id, timestamp, success))
    }

    fn _execution(
        &self,
        py: Python,
        kernel_id: &str,
        duration_ns: u64,
        success: bool,
    ) -> PyResult<()> {
        self.with(py, |it| {
            it.kernels.kernel(kernel_id).record(Duration::from_nanos(duration_ns), success)
        })
    }

    fn _allocation(&self, py: Python, kernel_id: &str, bytes: u64) -> PyResult<()> {
        self.with(py, |it| it.kernels.record_memory_allocation(kernel_id, bytes))
    }

    fn _deallocation(&self, py: Python, kernel_id: &str, bytes: u64) -> PyResult<()> {
        self.with(py, |it| it.kernels.record_memory_deallocation(kernel_id, bytes))
    }

    fn _message(&self, py: Python, kernel_id: &str, bytes: u64) -> PyResult<()> {
        self.with(py, |it| it.kernels.record_message_processed(kernel_id, bytes))
    }

    fn _metrics<'py>(
        &self,
        py: Python<'py>,
        kernel_id: Option<&str>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let metrics = self.with(py, |it| {
            kernel_id.map_or_else(|| it.kernels.aggregated_metrics(), |id| it.kernels.metrics(id))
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

    fn _reset(&self, py: Python, kernel_id: Option<&str>) -> PyResult<()> {
        self.with(py, |it| {
            kernel_id
                .map_or_else(|| it.kernels.reset_all_metrics(), |id| it.kernels.reset_metrics(id))
        })
    }

    fn _start(&self, py: Python, kernel_id: &str) -> PyResult<Execution> {
        self.with(py, |it| {
            Execution(Mutex::new(Some(it.kernels.kernel(kernel_id).start().into_owned())))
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
}
