//! The critical path with several roots, asynchronous children and open spans.

mod support;

use ringtap_model::spans::SpanKind;
use ringtap_trace::{ProblemKind, Trace, analyze};
use support::{advice, in_service, of, open, path, span};

#[test]
fn roots_that_run_in_turn_are_all_on_the_path_with_the_gap_between_them() {
    for (first_parent, second_parent) in [(9, 9), (8, 9), (0, 0)] {
        for service in ["prefill", "decode"] {
            let found = of([
                in_service("prefill", span(2, first_parent, "request", 0, 40)),
                in_service(service, span(3, second_parent, "request", 45, 145)),
            ]);
            assert_eq!(path(&found), [("request", 40), ("(gap)", 5), ("request", 100)]);
            assert_eq!(found.root_ns, 145);
            assert!(found.critical_path[1].is_gap);
            assert_eq!(advice(&found), [("slow_stage", "request")]);
        }
    }
}

#[test]
fn roots_that_overlap_leave_no_gap() {
    let found = of([
        span(2, 9, "prefill", 0, 50),
        span(3, 9, "decode", 45, 145),
        span(4, 9, "log", 60, 70),
    ]);
    assert_eq!(path(&found), [("prefill", 45), ("decode", 100)]);
}

#[test]
fn the_path_of_a_trace_that_mixes_runs_stays_in_one_run() {
    let mut trace = Trace::new(
        Default::default(),
        vec![span(1, 0, "step", 0, 40), span(2, 0, "step", 900, 950)],
    );
    trace.mixes_runs = true;
    let found = analyze(&trace);
    assert_eq!(path(&found), [("step", 50)]);
    assert_eq!(found.problems[0].kind, ProblemKind::MixesRuns);
}

#[test]
fn a_parent_does_not_wait_for_an_asynchronous_consumer() {
    let with = |parent_kind, consumer_end| {
        let mut parent = span(1, 0, "enqueue", 0, 30);
        parent.kind = parent_kind;
        let mut consumer = span(2, 1, "consume", 5, consumer_end);
        consumer.kind = SpanKind::Consumer;
        of([parent, consumer])
    };
    for (kind, end) in
        [(SpanKind::Producer, 300), (SpanKind::Producer, 28), (SpanKind::Server, 300)]
    {
        let found = with(kind, end);
        assert_eq!((path(&found), advice(&found)), (vec![("enqueue", 30)], vec![]));
    }
    assert_eq!(path(&with(SpanKind::Internal, 28)), [("enqueue", 7), ("consume", 23)]);
}

#[test]
fn an_open_span_with_no_known_duration_is_on_the_path() {
    let found = of([
        open(span(1, 0, "step", 0, 100)),
        span(2, 1, "forward", 10, 100),
        open(span(3, 1, "backward", 100, 100)),
        open(span(4, 3, "kernel", 100, 100)),
    ]);
    assert_eq!(path(&found), [("step", 10), ("forward", 90), ("backward", 0), ("kernel", 0)]);
    assert_eq!(path(&of([open(span(1, 0, "alone", 5, 5))])), [("alone", 0)]);
}

#[test]
fn an_open_span_ends_after_a_finished_one_that_seems_to_end_with_it() {
    let found = of([
        open(span(1, 0, "step", 0, 100)),
        span(2, 1, "log", 0, 100),
        open(span(3, 1, "hung", 5, 100)),
    ]);
    assert_eq!(path(&found), [("step", 5), ("hung", 95)]);
}

#[test]
fn open_spans_are_on_the_path_whichever_process_was_last_seen_alive() {
    let callee_later = of([open(span(1, 0, "call", 0, 1)), open(span(2, 1, "generate", 2, 50))]);
    assert_eq!(path(&callee_later), [("call", 2), ("generate", 48)]);

    let caller_later = of([
        open(span(1, 0, "call", 0, 100)),
        span(2, 1, "poll", 0, 100),
        open(span(3, 1, "generate", 2, 2)),
    ]);
    assert_eq!(path(&caller_later), [("call", 0), ("poll", 100), ("generate", 0)]);
}

#[test]
fn time_is_not_called_untraced_if_its_spans_may_be_lost() {
    let mut trace = Trace::new(
        Default::default(),
        vec![span(1, 0, "root", 0, 100), span(2, 1, "last", 90, 100)],
    );
    assert_eq!(advice(&analyze(&trace)), [("untraced_time", "root")]);
    trace.may_have_lost_spans = true;
    assert_eq!(advice(&analyze(&trace)), []);
}

#[test]
fn a_root_that_ends_before_it_starts_is_still_within_the_traces_time() {
    let found = of([span(1, 0, "first", 0, 40), span(2, 0, "backwards", 900, 50)]);
    assert_eq!((found.root_ns, found.total_ns), (900, 900));
}

#[test]
fn two_steps_that_call_for_the_same_advice_get_it_once() {
    let steps = [span(2, 1, "step", 0, 50), span(3, 1, "step", 50, 100)];
    let children = [span(4, 2, "copy", 0, 1), span(5, 3, "copy", 50, 51)];
    let found = of([span(1, 0, "root", 0, 100)].into_iter().chain(steps).chain(children));
    assert_eq!(advice(&found), [("untraced_time", "step")]);
}
