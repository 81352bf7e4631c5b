//! A ring that reopens in a forked child, and its kernel provider.
//!
//! The locks here and in timers and spans are held only with the GIL, and never while Python code
//! runs. So they are never waited for, and never held across a fork. They are spin locks only because
//! releasing one is a plain store.

use std::any::Any;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use ringtap_writer::kernel::Figure;
use ringtap_writer::{
    Category, Error, Event, KernelProvider, Kernels, MpscWriter, Name, Options, Outcome,
    RingBuilder, Writers, global,
};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::arguments::{Nanoseconds, Text};
use crate::threads::{self, RingId};
use crate::{failed, invalid, unless_interrupted};

#[pyclass(frozen, subclass, module = "ringtap._native")]
pub struct Handle(SpinMutex<Ring>);

#[derive(Clone)]
struct Ring {
    writers: Writers,
    id: RingId,
    origin: Origin,
    /// A group or a device keeps its ring open, so Python's objects refer to these only weakly.
    kept: Vec<Arc<dyn Any + Send + Sync>>,
}

#[derive(Clone)]
enum Origin {
    /// The handle is closed, or could not create its ring.
    None,
    /// How the ring was created, so that a forked child can create one like it.
    Recipe(Box<(RingBuilder, Options)>),
    /// The process-wide ring as of the handle's last use, or `None` before its first.
    ProcessWide(Option<&'static Writers>),
}

impl Ring {
    fn new(writers: Writers, origin: Origin) -> Self {
        Self { writers, id: RingId::new(), origin, kept: Vec::new() }
    }

    fn disabled() -> Self {
        Self::new(Writers::disabled(), Origin::None)
    }

    #[inline]
    fn needs_opening(&self) -> bool {
        match self.origin {
            Origin::ProcessWide(known) => known.is_none_or(|it| !std::ptr::eq(it, global::ring())),
            _ => self.writers.events.is_inherited(),
        }
    }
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
    #[inline]
    pub(crate) fn with<T>(&self, py: Python, work: impl FnOnce(&Writers) -> T) -> PyResult<T> {
        Ok(work(&self.ring(py, |_| false)?.writers))
    }

    /// Like [`with`](Self::with), for work that takes a lane. It names a new thread first.
    #[inline]
    pub(crate) fn record<T>(&self, py: Python, work: impl FnOnce(&Writers) -> T) -> PyResult<T> {
        Ok(work(&self.ring(py, |_| true)?.writers))
    }

    /// Keeps the group or the device that `add` returns, for as long as the handle has this ring.
    pub(crate) fn keep<T: Any + Send + Sync>(
        &self,
        py: Python,
        add: impl FnOnce(&Kernels) -> T,
    ) -> PyResult<Weak<T>> {
        let mut ring = self.ring(py, |_| false)?;
        let added = Arc::new(add(&ring.writers.kernels));
        let weak = Arc::downgrade(&added);
        ring.kept.retain(|it| Arc::weak_count(it) > 0);
        ring.kept.push(added);
        Ok(weak)
    }

    /// Returns whether the handle still has the ring of the process that this one was forked from.
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.lock().writers.events.is_inherited()
    }

    #[inline]
    fn write_rows(&self, py: Python, work: impl FnOnce(&MpscWriter) -> Outcome) -> PyResult<bool> {
        Ok(work(&self.ring(py, MpscWriter::has_row_lanes)?.writers.events).is_written())
    }

    /// Locks the ring, once it is this process's own and knows the calling thread's name.
    #[inline]
    fn ring(
        &self,
        py: Python,
        takes_lane: impl FnOnce(&MpscWriter) -> bool,
    ) -> PyResult<SpinMutexGuard<'_, Ring>> {
        let mut ring = self.0.lock();
        if ring.needs_opening() {
            drop(ring);
            self.reopen(py)?;
            ring = self.0.lock();
        }
        if takes_lane(&ring.writers.events) && ring.id.note_thread() {
            drop(ring);
            self.name_thread(py)?;
            ring = self.0.lock();
        }
        Ok(ring)
    }

    /// Telemetry must never make a workload fail, so an error here is only a warning.
    #[cold]
    fn reopen(&self, py: Python) -> PyResult<()> {
        let note_opening = |problem: Option<String>| {
            py.import("ringtap._process")?.call_method1("note_opening", (problem,)).map(drop)
        };
        let origin = self.0.lock().origin.clone();
        match &origin {
            Origin::None => Ok(()),
            Origin::Recipe(recipe) => {
                let (builder, options) = &**recipe;
                let opened = builder.create_for_this_process(options);
                let problem = opened.as_ref().err().map(Error::to_string);
                *self.0.lock() = Ring::new(opened.unwrap_or(Writers::disabled()), origin);
                note_opening(problem)
            }
            Origin::ProcessWide(_) => {
                // The writer crate warns if it can't create this ring.
                let writers = global::ring();
                *self.0.lock() = Ring::new(writers.clone(), Origin::ProcessWide(Some(writers)));
                if !writers.events.is_enabled() {
                    return Ok(());
                }
                unless_interrupted(py, note_opening(None))
            }
        }
    }

    #[cold]
    fn name_thread(&self, py: Python) -> PyResult<()> {
        if let Some(name) = threads::current_name(py)? {
            self.0.lock().writers.events.set_thread_name(&name);
        }
        Ok(())
    }
}

#[pymethods]
impl Handle {
    #[new]
    #[pyo3(signature = (*_args, **_options))]
    fn new(_args: &Bound<PyAny>, _options: Option<&Bound<PyAny>>) -> Self {
        Self(SpinMutex::new(Ring::disabled()))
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
            let writers = match under_own_name {
                Some(opened) if adds_pid == "never" => opened,
                None | Some(Err(Error::InUse { .. })) => builder.create_for_this_process(&options),
                Some(opened) => opened,
            }?;
            *self.0.lock() = Ring::new(writers, Origin::Recipe(Box::new((builder, options))));
            Ok(())
        };
        open().map_err(|error| {
            if matches!(error, Error::Setting { .. }) { invalid(error) } else { failed(error) }
        })
    }

    /// Writes to `other`'s ring, which stays open until both are closed.
    fn _share(&self, py: Python, other: &Self) -> PyResult<()> {
        let ring = other.ring(py, |_| false)?.clone();
        *self.0.lock() = ring;
        Ok(())
    }

    /// Writes to the process-wide ring, which is created at the handle's first use.
    fn _use_process_wide_ring(&self) {
        *self.0.lock() = Ring::new(Writers::disabled(), Origin::ProcessWide(None));
    }

    /// Writes one event, and returns whether it is in the ring.
    fn emit(&self, py: Python, category: &Bound<PyAny>, name: &str, value: u64) -> PyResult<bool> {
        let Event { category, name, value, .. } = event(category, name, value)?;
        self.write_rows(py, |it| it.emit(category, name, value))
    }

    /// Writes (category, name, value) events that arrive together or not at all.
    fn emit_batch(&self, py: Python, events: &Bound<PyAny>) -> PyResult<bool> {
        let convert = |item: PyResult<Bound<PyAny>>| {
            let (category, name, value): (Bound<PyAny>, String, u64) = item?.extract()?;
            event(&category, &name, value)
        };
        let events = events.try_iter()?.map(convert).collect::<PyResult<Vec<_>>>()?;
        self.write_rows(py, |it| it.emit_batch(&events))
    }

    /// Does now the set-up that the calling thread's first record would do, and shows the thread
    /// under its present name. Returns whether the thread has a lane.
    fn prepare_thread(&self, py: Python) -> PyResult<bool> {
        self.ring(py, |_| false)?.id.note_thread();
        self.name_thread(py)?;
        self.with(py, |it| it.events.prepare_thread())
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
        *self.0.lock() = Ring::disabled();
    }

    fn _execution_start(
        &self,
        py: Python,
        kernel_id: Text,
        timestamp: Nanoseconds,
    ) -> PyResult<()> {
        self.record(py, |it| it.kernels.record_execution_start(&kernel_id, timestamp.0))
    }

    fn _execution_end(
        &self,
        py: Python,
        kernel_id: Text,
        timestamp: Nanoseconds,
        success: bool,
    ) -> PyResult<()> {
        self.record(py, |it| it.kernels.record_execution_end(&kernel_id, timestamp.0, success))
    }

    fn _execution(
        &self,
        py: Python,
        kernel_id: Text,
        duration_ns: Nanoseconds,
        success: bool,
    ) -> PyResult<()> {
        self.record(py, |it| it.kernels.kernel(&kernel_id).record(duration_ns.into(), success))
    }

    fn _allocation(&self, py: Python, kernel_id: Text, bytes: u64) -> PyResult<()> {
        self.record(py, |it| it.kernels.record_memory_allocation(&kernel_id, bytes))
    }

    fn _deallocation(&self, py: Python, kernel_id: Text, bytes: u64) -> PyResult<()> {
        self.record(py, |it| it.kernels.record_memory_deallocation(&kernel_id, bytes))
    }

    fn _message(&self, py: Python, kernel_id: Text, bytes: u64) -> PyResult<()> {
        self.record(py, |it| it.kernels.record_message_processed(&kernel_id, bytes))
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

    fn _mark(&self, py: Python, name: Text) -> PyResult<()> {
        self.record(py, |it| it.kernels.mark(&name))
    }

    fn _value(&self, py: Python, name: Text, value: f64) -> PyResult<()> {
        self.record(py, |it| it.kernels.record_value(&name, value))
    }
}
