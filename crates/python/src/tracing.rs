//! The tracer. In Python a span's context is its `traceparent` header.

use std::time::Duration;

use pyo3::prelude::*;
use ringtap_export::ExportTraces;
use ringtap_writer::trace::{KernelPerformance, SpanContext, SpanKind, SpanStatus};
use ringtap_writer::{Tracer, Writers};

use crate::arguments::{Attributes, Nanoseconds, Text};
use crate::handle::Handle;
use crate::invalid;
use crate::traces::{Cancellation, Export, Trace, export_failed};

/// The header of [`SpanContext::INVALID`], which a disabled tracer hands out.
pub(crate) const INVALID_TRACEPARENT: &str =
    "00-00000000000000000000000000000000-0000000000000000-00";

fn context(span: &str) -> PyResult<SpanContext> {
    let invalid_context = (span == INVALID_TRACEPARENT).then_some(SpanContext::INVALID);
    SpanContext::from_traceparent(span)
        .or(invalid_context)
        .ok_or_else(|| invalid(format!("{span:?} is not a span")))
}

#[inline]
pub(crate) fn kind(name: &str) -> PyResult<SpanKind> {
    SpanKind::from_name(name).ok_or_else(|| {
        invalid(format!(
            "kind {name:?} is not one of internal, server, client, producer or consumer"
        ))
    })
}

pub(crate) fn status(name: &str) -> PyResult<SpanStatus> {
    let known = SpanStatus::from_name(name).filter(|status| *status != SpanStatus::Open);
    known.ok_or_else(|| {
        invalid(format!(
            "status {name:?} is not one of ok, error, timeout, cancelled or partial_failure"
        ))
    })
}

pub(crate) fn performance(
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
    /// `records` is false for a call that only reads, so that its thread takes no lane.
    #[new]
    #[pyo3(signature = (handle, *, records = true))]
    fn new(py: Python, handle: &Handle, records: bool) -> PyResult<Self> {
        let of = |writers: &Writers| Self(writers.tracer.clone());
        if records { handle.record(py, of) } else { handle.with(py, of) }
    }

    fn now_unix_ns(&self) -> u64 {
        self.0.now_unix_ns()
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
        let kind = kind(kind_name)?;
        let attributes = attributes.borrowed();
        let started = match parent {
            Some(parent) => {
                self.0.start_child_span(context(&parent)?, &name, &device_id, kind, &attributes)
            }
            None => self.0.start_span(&correlation_id, &name, &device_id, kind, &attributes),
        };
        Ok(started.map(|span| span.traceparent()))
    }

    fn record_event(&self, span: &str, name: Text, attributes: Attributes) -> PyResult<()> {
        self.0.record_event(context(span)?, &name, &attributes.borrowed());
        Ok(())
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
        let span = context(span)?;
        self.0.record_kernel_execution(
            span,
            &kernel_id,
            duration,
            memory_bytes,
            &performance(figures),
        );
        Ok(())
    }

    fn set_span_times(
        &self,
        span: &str,
        start_unix_ns: Nanoseconds,
        end_unix_ns: Nanoseconds,
    ) -> PyResult<()> {
        self.0.set_span_times(context(span)?, start_unix_ns.0, end_unix_ns.0);
        Ok(())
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
        cancellation: &Cancellation,
    ) -> PyResult<Export> {
        let ids =
            correlation_ids.as_ref().map(|ids| Vec::from_iter(ids.iter().map(String::as_str)));
        self.0
            .export_traces(format.parse().map_err(invalid)?, ids.as_deref(), &cancellation.0)
            .map(Export)
            .map_err(export_failed)
    }
}
