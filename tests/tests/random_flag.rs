//! The `random` flag of a `traceparent` header passes from a parent to every descendant.

use std::sync::Mutex;

use ringtap_tests::Scratch;
use ringtap_writer::trace::{SpanContext, SpanId, SpanKind, TraceId};
use ringtap_writer::{Options, Tracer};

/// One test floods the process's table of flagged traces, which all the tests share.
static TABLE: Mutex<()> = Mutex::new(());

fn header(trace: u128, flags: &str) -> Option<SpanContext> {
    SpanContext::from_traceparent(&format!("00-{trace:032x}-00000000000000a1-{flags}"))
}

fn flags(context: SpanContext) -> String {
    context.traceparent()[53..].into()
}

fn tracer(scratch: &Scratch) -> Tracer {
    Tracer::create(&Options::new().path(scratch.path("ring"))).unwrap()
}

fn see_other_traces(count: u128) {
    for other in 0..count {
        header(TraceId::of_correlation(&format!("{other} of {count}")).0, "03").unwrap();
    }
}

#[test]
fn every_descendant_has_the_flags_of_the_incoming_header() {
    let _table = TABLE.lock();
    let scratch = Scratch::new();
    for tracer in [tracer(&scratch), Tracer::disabled()] {
        for (given, passed) in
            [("03", "03"), ("01", "01"), ("02", "02"), ("00", "00"), ("ff", "03")]
        {
            let request = tracer.span("request", "", header(7, given));
            let child = request.child("child", "");
            let kernel = tracer.kernel_span("kernel", "", Some(child.context()));
            let copy = SpanContext { span_id: SpanId(9), ..kernel.context() };
            let elsewhere = std::thread::scope(|scope| {
                let start = || tracer.correlated_span(Some(copy), "id", "far", "").context();
                scope.spawn(start).join().unwrap()
            });
            let root = tracer.start_trace("request", Some(given), header(7, given), &[]).root;
            let step = tracer.start_span(given, "step", "", SpanKind::Internal, &[]);
            let part =
                step.and_then(|it| tracer.start_child_span(it, "", "", SpanKind::Client, &[]));
            assert_eq!(part.is_some(), tracer.kernels().writer().is_enabled());
            let contexts = [request.context(), child.context(), kernel.context(), elsewhere, root];
            for context in contexts.into_iter().chain(step).chain(part) {
                assert_eq!(flags(context), passed);
            }
        }
    }
}

#[test]
fn a_trace_that_starts_here_does_not_have_the_flag() {
    let _table = TABLE.lock();
    let scratch = Scratch::new();
    let tracer = tracer(&scratch);
    header(7, "03").unwrap();
    assert_eq!(flags(tracer.span("new", "", None).context()), "01");
    assert_eq!(flags(tracer.span_for("step-1", "new", "").context()), "01");
    assert_eq!(flags(Tracer::disabled().span("new", "", None).context()), "00");
}

#[test]
fn a_context_keeps_the_flag_for_a_while_and_an_open_span_keeps_it_for_good() {
    let _table = TABLE.lock();
    let scratch = Scratch::new();
    let tracer = tracer(&scratch);
    let disabled = Tracer::disabled();
    let bare = header(1, "03").unwrap();
    let spans = [
        tracer.span("sampled", "", header(2, "03")),
        tracer.span("unsampled", "", header(3, "02")),
        disabled.span("disabled", "", header(4, "03")),
    ];
    tracer.start_trace("unsampled", Some("id"), header(5, "02"), &[]);
    see_other_traces(1000);
    assert_eq!(flags(bare), "03");
    see_other_traces(80_000);
    assert_eq!(flags(bare), "01");
    assert_eq!(spans.map(|span| flags(span.child("late", "").context())), ["03", "02", "03"]);
    assert_eq!(flags(tracer.start_span("id", "late", "", SpanKind::Internal, &[]).unwrap()), "02");
}
