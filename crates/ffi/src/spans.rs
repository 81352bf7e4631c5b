//! Records spans. On a ring that was opened without RINGTAP_SPANS, a span is not recorded, and only
//! passes on its parent's context.

use std::borrow::Cow;
use std::ffi::c_char;
use std::time::Duration;

use ::ringtap_writer::Tracer;
use ::ringtap_writer::trace::Span;
use ::ringtap_writer::trace::{
    Attribute, KernelPerformance, SpanContext, SpanId, SpanKind, SpanStatus, TraceId, Value,
};

use crate::boundary::*;
use crate::events::ringtap_writer;
use crate::kernels::ringtap_kernel;

/// The kinds of span, for ringtap_span_set_kind, ringtap_start_span and ringtap_start_child_span.
pub const RINGTAP_KIND_INTERNAL: u32 = 0;
pub const RINGTAP_KIND_SERVER: u32 = 1;
pub const RINGTAP_KIND_CLIENT: u32 = 2;
pub const RINGTAP_KIND_PRODUCER: u32 = 3;
pub const RINGTAP_KIND_CONSUMER: u32 = 4;

/// The statuses of a finished span, for ringtap_span_finish, ringtap_finish_span and
/// ringtap_finish_trace. A partial failure means that only a part of the work succeeded.
pub const RINGTAP_SPAN_OK: u32 = 0;
pub const RINGTAP_SPAN_ERROR: u32 = 1;
pub const RINGTAP_SPAN_TIMEOUT: u32 = 2;
pub const RINGTAP_SPAN_CANCELLED: u32 = 3;
pub const RINGTAP_SPAN_PARTIAL_FAILURE: u32 = 4;

/// The types of an attribute's value, for the `type` field of ringtap_attribute.
pub const RINGTAP_TYPE_TEXT: u32 = 0;
pub const RINGTAP_TYPE_INTEGER: u32 = 1;
pub const RINGTAP_TYPE_FLOAT: u32 = 2;
pub const RINGTAP_TYPE_BOOL: u32 = 3;

/// A W3C traceparent header, as a NUL-terminated string.
#[repr(C)]
pub struct ringtap_traceparent {
    text: [c_char; 56],
}

/// An open span.
pub struct ringtap_span(Span<'static>);

/// The ids and the sampling decision that a child span needs from its parent. All zeroes means that
/// there is no context.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ringtap_context {
    trace_id_high: u64,
    trace_id_low: u64,
    span_id: u64,
    sampled: bool,
}

impl ringtap_context {
    pub(crate) fn of(context: Option<SpanContext>) -> Self {
        let Some(SpanContext { trace_id: TraceId(trace), span_id, sampled }) = context else {
            return Self::default();
        };
        Self {
            trace_id_high: (trace >> 64) as u64,
            trace_id_low: trace as u64,
            span_id: span_id.0,
            sampled,
        }
    }

    pub(crate) fn get(self) -> Option<SpanContext> {
        let trace = u128::from(self.trace_id_high) << 64 | u128::from(self.trace_id_low);
        let context = SpanContext {
            trace_id: TraceId(trace),
            span_id: SpanId(self.span_id),
            sampled: self.sampled,
        };
        context.is_valid().then_some(context)
    }
}

/// A key and a typed value. `type` is a RINGTAP_TYPE_* constant, and says which field holds the
/// value. A bool is stored in `integer`.
#[repr(C)]
pub struct ringtap_attribute {
    key: ringtap_text,
    r#type: u32,
    text: ringtap_text,
    integer: i64,
    real: f64,
}

impl ringtap_attribute {
    fn get(&self) -> (Cow<'_, str>, Value<'_>) {
        let value = match self.r#type {
            RINGTAP_TYPE_INTEGER => self.integer.into(),
            RINGTAP_TYPE_FLOAT => self.real.into(),
            RINGTAP_TYPE_BOOL => (self.integer != 0).into(),
            _ => Value::Text(self.text.get()),
        };
        (self.key.get(), value)
    }
}

/// Runs `work` with the attributes in the form that the tracer takes.
pub(crate) fn with_attributes<T>(
    attributes: &[ringtap_attribute],
    work: impl FnOnce(&[Attribute]) -> T,
) -> T {
    let (keys, values): (Vec<_>, Vec<_>) = attributes.iter().map(ringtap_attribute::get).unzip();
    work(&Vec::from_iter(keys.iter().map(|key| &**key).zip(values)))
}

/// A profiler's measurements of one kernel execution. Leave a field at 0 if it is unknown.
#[repr(C)]
pub struct ringtap_performance {
    operations_per_second: f64,
    /// From 0 to 1.
    occupancy: f64,
    /// From 0 to 1.
    cache_hit_rate: f64,
    /// Instructions per second.
    instruction_throughput: f64,
    /// Bytes per second.
    memory_bandwidth: f64,
}

pub(crate) fn to_performance(performance: Option<&ringtap_performance>) -> KernelPerformance {
    let known = |figure: fn(&ringtap_performance) -> f64| {
        performance.map(figure).filter(|&value| value != 0.0)
    };
    KernelPerformance {
        operations_per_second: known(|figures| figures.operations_per_second),
        occupancy: known(|figures| figures.occupancy),
        cache_hit_rate: known(|figures| figures.cache_hit_rate),
        instruction_throughput: known(|figures| figures.instruction_throughput),
        memory_bandwidth: known(|figures| figures.memory_bandwidth),
    }
}

pub(crate) fn to_kind(kind: u32) -> SpanKind {
    SpanKind::from_number(kind.into()).unwrap_or_default()
}

pub(crate) fn to_status(status: u32) -> SpanStatus {
    SpanStatus::from_number(status.into()).unwrap_or(SpanStatus::Error)
}

/// Runs `work` with the writer's tracer, or with a disabled one if the writer is null.
pub(crate) fn with_tracer<T: Default>(
    writer: Option<&ringtap_writer>,
    work: impl FnOnce(&Tracer) -> T,
) -> T {
    guarded(|| work(writer.map_or(&Tracer::disabled(), |writer| &writer.0.tracer)))
}

fn into_handle(span: Span) -> Option<Box<ringtap_span>> {
    Some(Box::new(ringtap_span(span.into_owned())))
}

/// Runs `work` with the span, unless the handle is null.
fn with_span(span: Option<&mut ringtap_span>, work: impl FnOnce(&mut Span)) {
    guarded(|| {
        if let Some(span) = span {
            work(&mut span.0);
        }
    });
}

/// Parses a W3C traceparent header. If the header is invalid, returns an all-zero context. A span
/// with that context as its parent starts a new trace.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_context_from_traceparent(header: ringtap_text) -> ringtap_context {
    guarded(|| ringtap_context::of(SpanContext::from_traceparent(&header.get())))
}

/// Returns a context's W3C traceparent header, or "" if the context is all zeroes or invalid. It has
/// the `random` flag if the header with which the trace came into this process had it.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_context_to_traceparent(context: ringtap_context) -> ringtap_traceparent {
    let text = guarded(|| context.get().map(|context| context.traceparent()).unwrap_or_default());
    ringtap_traceparent { text: padded(text.as_bytes()) }
}

/// Starts a span under `parent`. If `parent` is null or all zeroes, the span starts a new trace.
/// `device_id` is "" for work that is not on a device. ringtap_span_finish ends the span and frees
/// it.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_start(
    writer: Option<&ringtap_writer>,
    name: ringtap_text,
    device_id: ringtap_text,
    parent: Option<&ringtap_context>,
) -> Option<Box<ringtap_span>> {
    with_tracer(writer, |tracer| {
        let parent = parent.and_then(|parent| parent.get());
        into_handle(tracer.span(&name.get(), &device_id.get(), parent))
    })
}

/// Starts a span like ringtap_span_start, and times it as an execution of the kernel with the same
/// name. The kernel's totals count the execution even if the span is not sampled. The execution
/// succeeds if the span ends with RINGTAP_SPAN_OK.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_span_start(
    writer: Option<&ringtap_writer>,
    name: ringtap_text,
    device_id: ringtap_text,
    parent: Option<&ringtap_context>,
) -> Option<Box<ringtap_span>> {
    with_tracer(writer, |tracer| {
        let parent = parent.and_then(|parent| parent.get());
        into_handle(tracer.kernel_span(&name.get(), &device_id.get(), parent))
    })
}

/// Starts a span in the trace that a correlation id, such as a request id, identifies. All
/// processes that use the same correlation id record into the same trace.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_start_for(
    writer: Option<&ringtap_writer>,
    correlation_id: ringtap_text,
    name: ringtap_text,
    device_id: ringtap_text,
) -> Option<Box<ringtap_span>> {
    with_tracer(writer, |tracer| {
        into_handle(tracer.span_for(&correlation_id.get(), &name.get(), &device_id.get()))
    })
}

/// Returns the current Unix time in nanoseconds, by the clock that spans use. The times that you
/// pass to ringtap_span_set_times should be on this clock.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_now_unix_ns(writer: Option<&ringtap_writer>) -> u64 {
    with_tracer(writer, Tracer::now_unix_ns)
}

/// Returns a span's context, which is needed to start its children. On a disabled writer, a span
/// with no parent has an all-zero context, whose traceparent is "".
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_context(span: Option<&ringtap_span>) -> ringtap_context {
    ringtap_context::of(span.map(|span| span.0.context()))
}

/// Sets a span's kind to a RINGTAP_KIND_* constant. The default is RINGTAP_KIND_INTERNAL.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_set_kind(span: Option<&mut ringtap_span>, kind: u32) {
    with_span(span, |span| span.set_kind(to_kind(kind)));
}

/// Sets an attribute of a span, or replaces its value. The key and the text are copied.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_set_attribute(
    span: Option<&mut ringtap_span>,
    attribute: ringtap_attribute,
) {
    with_span(span, |span| {
        let (key, value) = attribute.get();
        span.set_attribute(&key, value);
    });
}

/// Replaces a span's start and end with your own times, such as those from a device's timer.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_set_times(
    span: Option<&mut ringtap_span>,
    start_unix_ns: u64,
    end_unix_ns: u64,
) {
    with_span(span, |span| span.set_times(start_unix_ns, end_unix_ns));
}

/// Adds an event to a span, with the current time and `count` attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_span_record_event(
    span: Option<&mut ringtap_span>,
    name: ringtap_text,
    attributes: *const ringtap_attribute,
    count: usize,
) {
    // SAFETY: the caller promises `count` attributes.
    let attributes = unsafe { array(attributes, count) };
    with_span(span, |span| {
        with_attributes(attributes, |attributes| span.record_event(&name.get(), attributes));
    });
}

/// Records a kernel's execution as an event of the span, and adds it to that kernel's totals.
/// `performance` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_record_kernel_execution(
    span: Option<&mut ringtap_span>,
    kernel: Option<&ringtap_kernel>,
    duration_ns: u64,
    memory_bytes: u64,
    performance: Option<&ringtap_performance>,
) {
    if let Some(kernel) = kernel {
        with_span(span, |span| {
            span.record_kernel_execution(
                &kernel.0,
                Duration::from_nanos(duration_ns),
                memory_bytes,
                &to_performance(performance),
            )
        });
    }
}

/// Ends a span and frees it. `status` is a RINGTAP_SPAN_* constant, and `message` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_finish(
    span: Option<Box<ringtap_span>>,
    status: u32,
    message: ringtap_text,
) {
    guarded(|| {
        if let Some(span) = span {
            span.0.finish(to_status(status), message.get_unless_null().as_deref());
        }
    });
}
