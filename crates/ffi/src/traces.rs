//! Records traces by correlation id. The writer holds the open spans, so there is no handle to free.

use std::ffi::c_char;
use std::time::Duration;

use ::ringtap_writer::trace::SpanContext;

use crate::boundary::*;
use crate::events::ringtap_writer;
use crate::spans::*;

/// A trace that ringtap_start_trace has started. There is nothing to free.
#[repr(C)]
pub struct ringtap_trace {
    /// The context of the trace's root span.
    root: ringtap_context,
    /// The correlation id that was generated, as a NUL-terminated string. It is "" if you gave one.
    generated_id: [c_char; 56],
}

impl Default for ringtap_trace {
    fn default() -> Self {
        Self { root: ringtap_context::default(), generated_id: padded(&[]) }
    }
}

fn to_span(context: ringtap_context) -> SpanContext {
    context.get().unwrap_or(SpanContext::INVALID)
}

/// Starts a trace whose root span has `count` attributes, or continues the trace of `parent`, which
/// may be null. If `correlation_id` is null or "", one is generated. If a live trace already has the
/// id, that trace is returned. Closing the writer finishes the traces that are still live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_start_trace(
    writer: Option<&ringtap_writer>,
    operation: ringtap_text,
    correlation_id: ringtap_text,
    parent: Option<&ringtap_context>,
    attributes: *const ringtap_attribute,
    count: usize,
) -> ringtap_trace {
    // SAFETY: the caller promises `count` attributes.
    let attributes = unsafe { array(attributes, count) };
    with_tracer(writer, |tracer| {
        let given_id = Some(correlation_id.get()).filter(|id| !id.is_empty());
        let parent = parent.and_then(|parent| parent.get());
        let started = with_attributes(attributes, |attributes| {
            tracer.start_trace(&operation.get(), given_id.as_deref(), parent, attributes)
        });
        let generated_id = if given_id.is_none() { &started.correlation_id } else { "" };
        ringtap_trace {
            root: ringtap_context::of(Some(started.root)),
            generated_id: padded(generated_id.as_bytes()),
        }
    })
}

/// Starts a span with `count` attributes under a live trace's root. `kind` is a RINGTAP_KIND_*
/// constant. Returns all zeroes if the trace is unknown. ringtap_finish_span ends the span.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_start_span(
    writer: Option<&ringtap_writer>,
    correlation_id: ringtap_text,
    name: ringtap_text,
    device_id: ringtap_text,
    kind: u32,
    attributes: *const ringtap_attribute,
    count: usize,
) -> ringtap_context {
    // SAFETY: the caller promises `count` attributes.
    let attributes = unsafe { array(attributes, count) };
    with_tracer(writer, |tracer| {
        ringtap_context::of(with_attributes(attributes, |attributes| {
            let trace = correlation_id.get();
            tracer.start_span(&trace, &name.get(), &device_id.get(), to_kind(kind), attributes)
        }))
    })
}

/// Starts a span like ringtap_start_span, but under `parent`. Returns all zeroes unless `parent` is
/// an open span that this function, ringtap_start_span or ringtap_start_trace returned. A parent
/// that is not sampled is returned as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_start_child_span(
    writer: Option<&ringtap_writer>,
    parent: ringtap_context,
    name: ringtap_text,
    device_id: ringtap_text,
    kind: u32,
    attributes: *const ringtap_attribute,
    count: usize,
) -> ringtap_context {
    // SAFETY: the caller promises `count` attributes.
    let attributes = unsafe { array(attributes, count) };
    let parent = to_span(parent);
    with_tracer(writer, |tracer| {
        ringtap_context::of(with_attributes(attributes, |attributes| {
            let kind = to_kind(kind);
            tracer.start_child_span(parent, &name.get(), &device_id.get(), kind, attributes)
        }))
    })
}

/// Adds an event to an open span of a live trace, with the current time and `count` attributes. It
/// does nothing if the span is unknown or has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_record_event(
    writer: Option<&ringtap_writer>,
    span: ringtap_context,
    name: ringtap_text,
    attributes: *const ringtap_attribute,
    count: usize,
) {
    // SAFETY: the caller promises `count` attributes.
    let attributes = unsafe { array(attributes, count) };
    with_tracer(writer, |tracer| {
        with_attributes(attributes, |attributes| {
            tracer.record_event(to_span(span), &name.get(), attributes);
        });
    });
}

/// Records a kernel's execution as an event of an open span of a live trace. The kernel's totals
/// count the execution even if the span is unknown or not sampled. `performance` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_kernel_execution(
    writer: Option<&ringtap_writer>,
    span: ringtap_context,
    kernel_id: ringtap_text,
    duration_ns: u64,
    memory_bytes: u64,
    performance: Option<&ringtap_performance>,
) {
    with_tracer(writer, |tracer| {
        tracer.record_kernel_execution(
            to_span(span),
            &kernel_id.get(),
            Duration::from_nanos(duration_ns),
            memory_bytes,
            &to_performance(performance),
        );
    });
}

/// Replaces the start and end of an open span of a live trace, as ringtap_span_set_times does. It
/// does nothing if the span is unknown or has ended.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_set_span_times(
    writer: Option<&ringtap_writer>,
    span: ringtap_context,
    start_unix_ns: u64,
    end_unix_ns: u64,
) {
    with_tracer(writer, |tracer| tracer.set_span_times(to_span(span), start_unix_ns, end_unix_ns));
}

/// Ends an open span of a live trace. `status` is a RINGTAP_SPAN_* constant, and `message` may be
/// null. It does nothing if the span is unknown or has ended.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_finish_span(
    writer: Option<&ringtap_writer>,
    span: ringtap_context,
    status: u32,
    message: ringtap_text,
) {
    with_tracer(writer, |tracer| {
        tracer.finish_span(to_span(span), to_status(status), message.get_unless_null().as_deref());
    });
}

/// Ends a live trace. Its root gets `status`, which is a RINGTAP_SPAN_* constant, and its other open
/// spans end as unfinished. Returns false if the trace is unknown.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_finish_trace(
    writer: Option<&ringtap_writer>,
    correlation_id: ringtap_text,
    status: u32,
) -> bool {
    with_tracer(writer, |tracer| {
        tracer.finish_trace(&correlation_id.get(), to_status(status)).is_some()
    })
}
