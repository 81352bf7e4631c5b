//! Recording spans. On a ring opened without RINGTAP_SPANS they only hand their context on.

use std::borrow::Cow;
use std::ffi::c_char;
use std::time::Duration;

use ::ringtap_writer::Tracer;
use ::ringtap_writer::trace::Span;
use ::ringtap_writer::trace::{
    KernelPerformance, SpanContext, SpanId, SpanKind, SpanStatus, TraceId, Value,
};

use crate::boundary::*;
use crate::events::ringtap_writer;
use crate::kernels::ringtap_kernel;

/// A span's kinds.
pub const RINGTAP_KIND_INTERNAL: u32 = 0;
pub const RINGTAP_KIND_SERVER: u32 = 1;
pub const RINGTAP_KIND_CLIENT: u32 = 2;
pub const RINGTAP_KIND_PRODUCER: u32 = 3;
pub const RINGTAP_KIND_CONSUMER: u32 = 4;

/// How a span may end.
pub const RINGTAP_SPAN_OK: u32 = 0;
pub const RINGTAP_SPAN_ERROR: u32 = 1;
pub const RINGTAP_SPAN_TIMEOUT: u32 = 2;
pub const RINGTAP_SPAN_CANCELLED: u32 = 3;

/// An attribute's types.
pub const RINGTAP_TYPE_TEXT: u32 = 0;
pub const RINGTAP_TYPE_INTEGER: u32 = 1;
pub const RINGTAP_TYPE_FLOAT: u32 = 2;
pub const RINGTAP_TYPE_BOOL: u32 = 3;

/// A W3C traceparent header, with its NUL.
#[repr(C)]
pub struct ringtap_traceparent {
    text: [c_char; 56],
}

/// An open span.
pub struct ringtap_span(Span<'static>);

/// What a child needs of its parent. All zeroes is none.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ringtap_context {
    trace_id_high: u64,
    trace_id_low: u64,
    span_id: u64,
    sampled: bool,
}

impl ringtap_context {
    fn of(context: Option<SpanContext>) -> Self {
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

    fn get(self) -> Option<SpanContext> {
        let trace = u128::from(self.trace_id_high) << 64 | u128::from(self.trace_id_low);
        let context = SpanContext {
            trace_id: TraceId(trace),
            span_id: SpanId(self.span_id),
            sampled: self.sampled,
        };
        context.is_valid().then_some(context)
    }
}

/// `type` says which field has the value. A bool is in `integer`.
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

/// What a profiler knows of one execution. Leave at 0 what it doesn't.
#[repr(C)]
pub struct ringtap_performance {
    operations_per_second: f64,
    /// From 0 to 1.
    occupancy: f64,
    /// From 0 to 1.
    cache_hit_rate: f64,
    /// Instructions a second.
    instruction_throughput: f64,
    /// Bytes a second.
    memory_bandwidth: f64,
}

fn trace<T: Default>(writer: Option<&ringtap_writer>, work: impl FnOnce(&Tracer) -> T) -> T {
    guarded(|| work(writer.map_or(&Tracer::disabled(), |it| &it.0.tracer)))
}

fn boxed(span: Span) -> Option<Box<ringtap_span>> {
    Some(Box::new(ringtap_span(span.into_owned())))
}

fn change(span: Option<&mut ringtap_span>, work: impl FnOnce(&mut Span)) {
    guarded(|| span.map(|it| work(&mut it.0)));
}

/// Reads a W3C traceparent header. An invalid one gives no context, and so starts a new trace.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_context_from_traceparent(header: ringtap_text) -> ringtap_context {
    guarded(|| ringtap_context::of(SpanContext::from_traceparent(&header.get())))
}

/// Its traceparent header, or "" for no context.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_context_to_traceparent(context: ringtap_context) -> ringtap_traceparent {
    let text = guarded(|| context.get().map(|it| it.traceparent()).unwrap_or_default());
    ringtap_traceparent { text: padded(text.as_bytes()) }
}

/// Starts a span under `parent`, or with a null or empty one a new trace. Finishing it frees it.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_start(
    writer: Option<&ringtap_writer>,
    name: ringtap_text,
    device_id: ringtap_text,
    parent: Option<&ringtap_context>,
) -> Option<Box<ringtap_span>> {
    trace(writer, |it| {
        boxed(it.span(&name.get(), &device_id.get(), parent.and_then(|it| it.get())))
    })
}

/// Starts a span in the trace of every process that has this correlation id.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_start_for(
    writer: Option<&ringtap_writer>,
    correlation_id: ringtap_text,
    name: ringtap_text,
    device_id: ringtap_text,
) -> Option<Box<ringtap_span>> {
    trace(writer, |it| boxed(it.span_for(&correlation_id.get(), &name.get(), &device_id.get())))
}

/// The clock of ringtap_span_set_times.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_now_unix_ns(writer: Option<&ringtap_writer>) -> u64 {
    trace(writer, Tracer::now_unix_ns)
}

/// A span with no parent on a disabled writer has no context, so its traceparent is "".
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_context(span: Option<&ringtap_span>) -> ringtap_context {
    ringtap_context::of(span.map(|it| it.0.context()))
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_set_kind(span: Option<&mut ringtap_span>, kind: u32) {
    change(span, |it| it.set_kind(SpanKind::from_number(kind.into()).unwrap_or_default()));
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_set_attribute(
    span: Option<&mut ringtap_span>,
    attribute: ringtap_attribute,
) {
    change(span, |it| {
        let (key, value) = attribute.get();
        it.set_attribute(&key, value);
    });
}

/// Replaces both its times, as with a device timer's.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_set_times(
    span: Option<&mut ringtap_span>,
    start_unix_ns: u64,
    end_unix_ns: u64,
) {
    change(span, |it| it.set_times(start_unix_ns, end_unix_ns));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_span_record_event(
    span: Option<&mut ringtap_span>,
    name: ringtap_text,
    attributes: *const ringtap_attribute,
    count: usize,
) {
    // SAFETY: the caller promises `count` attributes.
    let attributes = unsafe { array(attributes, count) };
    change(span, |it| {
        let (keys, values): (Vec<_>, Vec<_>) =
            attributes.iter().map(ringtap_attribute::get).unzip();
        it.record_event(&name.get(), &Vec::from_iter(keys.iter().map(|key| &**key).zip(values)));
    });
}

/// Records a kernel's execution as an event, and in that kernel's totals. `performance` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_record_kernel_execution(
    span: Option<&mut ringtap_span>,
    kernel: Option<&ringtap_kernel>,
    duration_ns: u64,
    memory_bytes: u64,
    performance: Option<&ringtap_performance>,
) {
    let known =
        |figure: fn(&ringtap_performance) -> f64| performance.map(figure).filter(|&it| it != 0.0);
    let performance = KernelPerformance {
        operations_per_second: known(|it| it.operations_per_second),
        occupancy: known(|it| it.occupancy),
        cache_hit_rate: known(|it| it.cache_hit_rate),
        instruction_throughput: known(|it| it.instruction_throughput),
        memory_bandwidth: known(|it| it.memory_bandwidth),
    };
    if let Some(kernel) = kernel {
        change(span, |it| {
            it.record_kernel_execution(
                &kernel.0,
                Duration::from_nanos(duration_ns),
                memory_bytes,
                &performance,
            )
        });
    }
}

/// Ends it and frees it. `message` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_span_finish(
    span: Option<Box<ringtap_span>>,
    status: u32,
    message: ringtap_text,
) {
    let status = SpanStatus::from_number(status.into()).unwrap_or(SpanStatus::Error);
    guarded(|| {
        span.map(|it| it.0.finish(status, message.bytes().map(|_| message.get()).as_deref()))
    });
}
