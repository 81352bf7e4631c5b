//! The copy of a span that the OpenTelemetry SDK owns. `ringtap.otel` makes one for each span.

use pyo3::prelude::*;
use ringtap_writer::trace::{self, SpanEvent, SpanId, SpanRecord, TraceId};
use spin::mutex::SpinMutex;

use crate::arguments::{Attributes, Nanoseconds, to_key};
use crate::handle::Handle;
use crate::tracing::{kind, status};

/// A span that is garbage-collected while it is open ends as unfinished.
#[pyclass(frozen, module = "ringtap._native")]
pub struct MirroredSpan(SpinMutex<Option<Open>>);

struct Open {
    span: trace::MirroredSpan,
    /// What the span began with. Its end replaces all but the ids, the kind and the start time.
    record: SpanRecord,
}

#[pymethods]
impl MirroredSpan {
    /// `ids` are those of the trace, the span and its parent, which is 0 for a root.
    #[new]
    fn new(
        handle: &Bound<Handle>,
        ids: (u128, u64, u64),
        name: &Bound<PyAny>,
        kind_name: &str,
        start_unix_ns: Nanoseconds,
        attributes: Attributes,
    ) -> PyResult<Self> {
        let (trace_id, span_id, parent_id) = ids;
        let mut record = SpanRecord::default();
        record.trace_id = TraceId(trace_id);
        record.span_id = SpanId(span_id);
        record.parent_id = (parent_id != 0).then_some(SpanId(parent_id));
        record.name = to_key(name)?;
        record.kind = kind(kind_name)?;
        record.start_unix_ns = start_unix_ns.0;
        record.attributes = attributes.0;
        let span = handle.get().record(handle.py(), |it| it.tracer.mirror_span(&record))?;
        Ok(Self(SpinMutex::new(Some(Open { span, record }))))
    }

    /// `outcome` is a status and its message. `dropped` counts attributes, and then events.
    fn finish(
        &self,
        name: &Bound<PyAny>,
        end_unix_ns: Nanoseconds,
        outcome: (String, Bound<PyAny>),
        attributes: Attributes,
        events: Vec<(Bound<PyAny>, Nanoseconds, Attributes)>,
        dropped: (u32, u32),
    ) -> PyResult<()> {
        let Some(Open { span, mut record }) = self.0.lock().take() else { return Ok(()) };
        record.name = to_key(name)?;
        record.end_unix_ns = end_unix_ns.0;
        record.status = status(&outcome.0)?;
        record.message = to_key(&outcome.1)?;
        record.attributes = attributes.0;
        record.dropped_attributes = dropped.0;
        record.dropped_events = dropped.1;
        for (name, unix_ns, attributes) in events {
            let mut event = SpanEvent::default();
            event.name = to_key(&name)?;
            event.unix_ns = unix_ns.0;
            event.attributes = attributes.0;
            record.events.push(event);
        }
        span.finish(&record);
        Ok(())
    }
}
