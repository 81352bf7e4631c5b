//! Completed traces, from a tracer or from files, and their export.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use ringtap_export::otlp::{Settings, Signal};
use ringtap_writer::trace::{self, SpanRecord, Value};

use crate::{Error, failed, invalid, log};

/// How often a thread that waits for an export checks for Ctrl-C and for cancellation.
const SIGNAL_CHECKS: Duration = Duration::from_millis(20);

pyo3::create_exception!(ringtap, Cancelled, Error, "An export was cancelled.");

/// Lets another thread stop an export.
#[pyclass(frozen, module = "ringtap")]
#[derive(Default)]
pub struct Cancellation(pub(crate) ringtap_export::Cancellation);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Cancels every export that uses this cancellation. This can't be undone.
    fn cancel(&self) {
        self.0.cancel();
    }

    /// Whether `cancel` has been called.
    #[getter]
    fn cancelled(&self) -> bool {
        self.0.check().is_err()
    }
}

pub(crate) fn export_failed(error: ringtap_export::Error) -> PyErr {
    match error {
        ringtap_export::Error::Cancelled => Cancelled::new_err(error.to_string()),
        _ => failed(error),
    }
}

/// The spans that share a trace id.
#[pyclass(frozen, module = "ringtap")]
pub struct Trace(pub(crate) Arc<trace::Trace>);

#[pymethods]
impl Trace {
    /// The trace id, as 32 hex digits.
    #[getter]
    fn trace_id(&self) -> String {
        self.0.trace_id.to_string()
    }

    /// The first correlation id that any of its spans has, or None.
    #[getter]
    fn correlation_id(&self) -> Option<&str> {
        self.0.correlation_id()
    }

    /// Whether spans that could belong to this trace were overwritten, or not read from a recording.
    #[getter]
    fn may_have_lost_spans(&self) -> bool {
        self.0.may_have_lost_spans
    }

    /// Whether separate runs used its correlation id, so that it mixes their spans.
    #[getter]
    fn mixes_runs(&self) -> bool {
        self.0.mixes_runs
    }

    /// A dictionary for each span, in the order of their starts.
    #[getter]
    fn spans<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        self.0.spans.iter().map(|span| describe(py, span)).collect()
    }

    fn _analysis_json(&self, py: Python) -> PyResult<String> {
        py.detach(|| serde_json::to_string(&ringtap_trace::analyze(&self.0))).map_err(failed)
    }

    #[staticmethod]
    fn _summary_json(py: Python, traces: Vec<PyRef<Trace>>) -> PyResult<String> {
        let traces = Vec::from_iter(traces.iter().map(|trace| trace.0.clone()));
        let summarize = || ringtap_trace::summarize_traces(traces.iter().map(Arc::as_ref));
        py.detach(|| serde_json::to_string(&summarize())).map_err(failed)
    }
}

fn describe<'py>(py: Python<'py>, span: &SpanRecord) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    let events = PyList::empty(py);
    for (key, text) in [
        ("name", &*span.name),
        ("device_id", &span.device_id),
        ("kind", span.kind.name()),
        ("status", span.status.name()),
        ("message", &span.message),
        ("correlation_id", &span.correlation_id),
        ("service", &span.resource.service),
    ] {
        dict.set_item(key, text)?;
    }
    dict.set_item("span_id", span.span_id.to_string())?;
    dict.set_item("parent_id", span.parent_id.map(|id| id.to_string()))?;
    dict.set_item("thread_id", span.thread_id)?;
    dict.set_item("start_unix_ns", span.start_unix_ns)?;
    dict.set_item("end_unix_ns", span.end_unix_ns)?;
    dict.set_item("attributes", to_dict(py, &span.attributes)?)?;
    for event in &span.events {
        events.append((&event.name, event.unix_ns, to_dict(py, &event.attributes)?))?;
    }
    dict.set_item("events", events)?;
    dict.set_item("dropped_attributes", span.dropped_attributes)?;
    dict.set_item("dropped_events", span.dropped_events)?;
    dict.set_item("resource", to_dict(py, &span.resource.attributes)?)?;
    Ok(dict)
}

/// Traces that are ready to be written or sent. If that fails, it can be tried again.
#[pyclass(frozen, module = "ringtap")]
pub struct Export(pub(crate) ringtap_export::Export);

#[pymethods]
impl Export {
    /// `format` is otlp, otlp-json, zipkin, jaeger or perfetto.
    #[new]
    fn new(format: &str, traces: Vec<PyRef<Trace>>) -> PyResult<Self> {
        let traces = traces.iter().map(|trace| trace.0.clone()).collect();
        Ok(Self(ringtap_export::Export::new(format.parse().map_err(invalid)?, traces)))
    }

    /// Returns one document with all of the traces.
    fn to_bytes(&self, py: Python) -> Vec<u8> {
        py.detach(|| self.0.to_bytes())
    }

    /// Writes that document to a file.
    fn write(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.write(path)).map_err(failed)
    }

    /// Posts the traces to exactly this URL, with the OTEL_* settings. Ctrl-C stops it, and so does
    /// `cancellation`.
    #[pyo3(signature = (url, *, cancellation = None))]
    fn send(&self, py: Python, url: &str, cancellation: Option<&Cancellation>) -> PyResult<()> {
        let may_go_on = || {
            py.check_signals()?;
            cancellation.map_or(Ok(()), |given| given.0.check()).map_err(export_failed)
        };
        may_go_on()?;
        let settings = Settings::from_env().lenient();
        let endpoint = Arc::new(settings.endpoint(Signal::Traces, url).map_err(invalid)?);
        for warning in settings.warnings() {
            log(py, "warning", &warning)?;
        }
        // The sender has a cancellation of its own, so that Ctrl-C doesn't cancel the caller's.
        let stop = ringtap_export::Cancellation::new();
        let (done, outcome) = mpsc::channel();
        std::thread::Builder::new().spawn({
            let export = self.0.clone();
            let endpoint = endpoint.clone();
            let stop = stop.clone();
            move || done.send(export.send(&endpoint, &stop))
        })?;
        // The mutex lets the receiver be used while the GIL is released.
        let outcome = Mutex::new(outcome);
        let wait =
            || outcome.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(SIGNAL_CHECKS);
        loop {
            match py.detach(wait) {
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    if let Err(interruption) = may_go_on() {
                        stop.cancel();
                        endpoint.close();
                        return Err(interruption);
                    }
                }
                ended => return ended.map_err(failed)?.map_err(failed),
            }
        }
    }
}

fn to_dict<'py>(py: Python<'py>, attributes: &[(String, Value)]) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (key, value) in attributes {
        match value {
            Value::Integer(integer) => dict.set_item(key, integer)?,
            Value::Float(float) => dict.set_item(key, float)?,
            Value::Bool(bool) => dict.set_item(key, bool)?,
            text => dict.set_item(key, text.to_string())?,
        }
    }
    Ok(dict)
}
