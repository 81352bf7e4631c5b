//! The tracer. In Python a span's context is its `traceparent` header.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use ringtap_export::otlp::{Settings, Signal};
use ringtap_export::{Cancellation, ExportTraces};
use ringtap_writer::Tracer;
use ringtap_writer::trace::{
    self, KernelPerformance, SpanContext, SpanKind, SpanRecord, SpanStatus, Value,
};

use crate::arguments::{Attributes, Nanoseconds, Text, to_key, to_value};
use crate::handle::{Handle, lock};
use crate::{failed, invalid};

const SIGNAL_CHECKS: Duration = Duration::from_millis(20);

/// The header of [`SpanContext::INVALID`], which a disabled tracer hands out.
pub(crate) const INVALID_TRACEPARENT: &str =
    "00-00000000000000000000000000000000-0000000000000000-00";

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

fn context(span: &str) -> PyResult<SpanContext> {
    let invalid_context = (span == INVALID_TRACEPARENT).then_some(SpanContext::INVALID);
    SpanContext::from_traceparent(span)
        .or(invalid_context)
        .ok_or_else(|| invalid(format!("{span:?} is not a span")))
}

fn kind(name: &str) -> PyResult<SpanKind> {
    SpanKind::from_name(name).ok_or_else(|| {
        invalid(format!("kind {name:?} is none of internal, server, client, producer and consumer"))
    })
}

fn status(name: &str) -> PyResult<SpanStatus> {
    let known = SpanStatus::from_name(name).filter(|status| *status != SpanStatus::Open);
    known.ok_or_else(|| {
        invalid(format!(
            "status {name:?} is none of ok, error, timeout, cancelled and partial_failure"
        ))
    })
}

fn performance(
    [operations_per_second, occupancy, cache_hit_rate, instruction_throughput, memory_bandwidth]: [Option<f64>; 5],
) -> KernelPerformance {
    KernelPerformance {
        operations_per_second,
        occupancy,
        cache_hit_rate,
        instruction_throughput,
        memory_bandwidth,
    }
}

/// The tracer of a handle, for one call.
#[pyclass(frozen, module = "ringtap._native")]
pub struct Tracing(Tracer);

#[pymethods]
impl Tracing {
    #[new]
    fn new(py: Python, handle: &Handle) -> PyResult<Self> {
        handle.with(py, |writers| Self(writers.tracer.clone()))
    }

    fn now_unix_ns(&self) -> u64 {
        self.0.now_unix_ns()
    }

    fn span(
        &self,
        name: Text,
        device_id: Text,
        parent: Option<Text>,
        correlation_id: Option<Text>,
        kind_name: &str,
        attributes: Attributes,
    ) -> PyResult<Span> {
        let kind = kind(kind_name)?;
        let parent = parent.as_deref().and_then(SpanContext::from_traceparent);
        let mut span = match correlation_id {
            Some(id) => self.0.correlated_span(parent, &id, &name, &device_id),
            None => self.0.span(&name, &device_id, parent),
        };
        span.set_kind(kind);
        attributes.0.into_iter().for_each(|(key, value)| span.set_attribute(&key, value));
        Ok(Span {
            traceparent: span.context().traceparent(),
            open: Mutex::new(Some((span.into_owned(), self.0.clone()))),
        })
    }

    fn start_trace(
        &self,
        operation: Text,
        correlation_id: Option<Text>,
        parent: Option<Text>,
        tags: Attributes,
    ) -> (String, String) {
        let parent = parent.as_deref().and_then(SpanContext::from_traceparent);
        let started =
            self.0.start_trace(&operation, correlation_id.as_deref(), parent, &tags.borrowed());
        (started.correlation_id, started.root.traceparent())
    }

    fn start_span(
        &self,
        correlation_id: Text,
        name: Text,
        device_id: Text,
        kind_name: &str,
        attributes: Attributes,
        parent: Option<Text>,
    ) -> PyResult<Option<String>> {
        let (kind, attributes) = (kind(kind_name)?, attributes.borrowed());
        let started = match parent {
            Some(parent) => {
                self.0.start_child_span(context(&parent)?, &name, &device_id, kind, &attributes)
            }
            None => self.0.start_span(&correlation_id, &name, &device_id, kind, &attributes),
        };
        Ok(started.map(|span| span.traceparent()))
    }

    fn record_event(&self, span: &str, name: Text, attributes: Attributes) -> PyResult<()> {
        context(span).map(|span| self.0.record_event(span, &name, &attributes.borrowed()))
    }

    fn record_kernel_execution(
        &self,
        span: &str,
        kernel_id: Text,
        duration_ns: Nanoseconds,
        memory_bytes: u64,
        figures: [Option<f64>; 5],
    ) -> PyResult<()> {
        let duration = Duration::from(duration_ns);
        context(span).map(|span| {
            self.0.record_kernel_execution(
                span,
                &kernel_id,
                duration,
                memory_bytes,
                &performance(figures),
            )
        })
    }

    fn set_span_times(
        &self,
        span: &str,
        start_unix_ns: Nanoseconds,
        end_unix_ns: Nanoseconds,
    ) -> PyResult<()> {
        context(span).map(|span| self.0.set_span_times(span, start_unix_ns.0, end_unix_ns.0))
    }

    fn finish_span(&self, span: &str, status_name: &str, message: Option<Text>) -> PyResult<()> {
        self.0.finish_span(context(span)?, status(status_name)?, message.as_deref());
        Ok(())
    }

    fn finish_trace(&self, correlation_id: Text, status_name: &str) -> PyResult<Option<Trace>> {
        Ok(self.0.finish_trace(&correlation_id, status(status_name)?).map(Trace))
    }

    fn export_traces(
        &self,
        format: &str,
        correlation_ids: Option<Vec<String>>,
    ) -> PyResult<Export> {
        let ids =
            correlation_ids.as_ref().map(|ids| Vec::from_iter(ids.iter().map(String::as_str)));
        self.0
            .export_traces(format.parse().map_err(invalid)?, ids.as_deref(), &Cancellation::new())
            .map(Export)
            .map_err(failed)
    }
}

#[pyclass(frozen, module = "ringtap._native")]
pub struct Span {
    #[pyo3(get)]
    traceparent: String,
    open: Mutex<Option<(ringtap_writer::trace::Span<'static>, Tracer)>>,
}

impl Span {
    fn change(&self, change: impl FnOnce(&mut ringtap_writer::trace::Span, &Tracer)) {
        if let Some((span, tracer)) = &mut *lock(&self.open) {
            change(span, tracer);
        }
    }
}

#[pymethods]
impl Span {
    fn set_attribute(&self, key: &Bound<PyAny>, value: &Bound<PyAny>) -> PyResult<()> {
        let key = to_key(key)?;
        to_value(value).map(|value| self.change(|span, _| span.set_attribute(&key, value)))
    }

    fn record_event(&self, name: Text, attributes: Attributes) {
        self.change(|span, _| span.record_event(&name, &attributes.borrowed()));
    }

    fn record_kernel_execution(
        &self,
        kernel_id: Text,
        duration_ns: Nanoseconds,
        memory_bytes: u64,
        figures: [Option<f64>; 5],
    ) {
        let (duration, performance) = (Duration::from(duration_ns), performance(figures));
        self.change(|span, tracer| {
            span.record_kernel_execution(
                &tracer.kernels().kernel(&kernel_id),
                duration,
                memory_bytes,
                &performance,
            )
        });
    }

    fn set_times(&self, start_unix_ns: Nanoseconds, end_unix_ns: Nanoseconds) {
        self.change(|span, _| span.set_times(start_unix_ns.0, end_unix_ns.0));
    }

    fn finish(&self, status_name: &str, message: Option<Text>) -> PyResult<()> {
        let status = status(status_name)?;
        if let Some((span, _)) = lock(&self.open).take() {
            span.finish(status, message.as_deref());
        }
        Ok(())
    }

    fn abandon(&self) {
        if let Some((span, _)) = lock(&self.open).take() {
            span.abandon();
        }
    }
}

/// Being garbage-collected is no success.
impl Drop for Span {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// A completed trace.
#[pyclass(frozen, module = "ringtap")]
pub struct Trace(Arc<trace::Trace>);

#[pymethods]
impl Trace {
    /// Its 32 hex digits.
    #[getter]
    fn trace_id(&self) -> String {
        self.0.trace_id.to_string()
    }

    /// A dictionary for each span, by their start.
    #[getter]
    fn spans<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        self.0.spans.iter().map(|span| describe(py, span)).collect()
    }

    fn _analysis_json(&self, py: Python) -> PyResult<String> {
        py.detach(|| serde_json::to_string(&ringtap_trace::analyze(&self.0))).map_err(failed)
    }
}

fn describe<'py>(py: Python<'py>, span: &SpanRecord) -> PyResult<Bound<'py, PyDict>> {
    let (dict, events) = (PyDict::new(py), PyList::empty(py));
    for (key, text) in [
        ("name", &*span.name),
        ("device_id", &span.device_id),
        ("kind", span.kind.name()),
        ("status", span.status.name()),
        ("message", &span.message),
    ] {
        dict.set_item(key, text)?;
    }
    dict.set_item("span_id", span.span_id.to_string())?;
    dict.set_item("parent_id", span.parent_id.map(|id| id.to_string()))?;
    dict.set_item("start_unix_ns", span.start_unix_ns)?;
    dict.set_item("end_unix_ns", span.end_unix_ns)?;
    dict.set_item("attributes", to_dict(py, &span.attributes)?)?;
    for event in &span.events {
        events.append((&event.name, event.unix_ns, to_dict(py, &event.attributes)?))?;
    }
    dict.set_item("events", events)?;
    Ok(dict)
}

/// Traces that are ready to be written or sent. If that fails, it can be done again.
#[pyclass(frozen, module = "ringtap")]
pub struct Export(ringtap_export::Export);

#[pymethods]
impl Export {
    /// One document with all of them.
    fn to_bytes(&self, py: Python) -> Vec<u8> {
        py.detach(|| self.0.to_bytes())
    }

    /// Writes that document to a file.
    fn write(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.write(path)).map_err(failed)
    }

    /// Posts them to this very URL, with the OTEL_EXPORTER_OTLP_* settings. Ctrl-C cancels it.
    fn send(&self, py: Python, url: &str) -> PyResult<()> {
        let endpoint = Settings::from_env().endpoint(Signal::Traces, url).map_err(invalid)?;
        let (export, cancellation, (done, outcome)) =
            (self.0.clone(), Cancellation::new(), mpsc::channel());
        let (theirs, outcome) = (cancellation.clone(), Mutex::new(outcome));
        std::thread::Builder::new().spawn(move || done.send(export.send(&endpoint, &theirs)))?;
        loop {
            match py.detach(|| lock(&outcome).recv_timeout(SIGNAL_CHECKS)) {
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    py.check_signals().inspect_err(|_| cancellation.cancel())?
                }
                ended => return ended.map_err(failed)?.map_err(failed),
            }
        }
    }
}
