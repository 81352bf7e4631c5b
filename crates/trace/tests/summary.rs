//! The summary across traces, on cases worked out by hand.

mod support;

use ringtap_trace::{SpanStatus, Trace, TraceId, summarize_traces};
use support::{in_rank, open, span};

fn request(id: u128, queue_ns: u64, decode_ns: u64) -> Trace {
    let end = queue_ns + decode_ns;
    let spans = vec![
        span(1, 0, "request", 0, end),
        span(2, 1, "queue", 0, queue_ns),
        span(3, 1, "decode", queue_ns, end),
    ];
    Trace::new(TraceId(id), spans)
}

#[test]
fn the_stage_that_grows_in_the_slowest_traces_comes_first() {
    let mut traces = Vec::from_iter(
        (1..=100).map(|id| request(id.into(), if id > 95 { 600 } else { 10 }, 900 + id)),
    );
    traces[0].spans[1].status = SpanStatus::Error;
    traces.push(Trace::new(TraceId(200), vec![span(1, 0, "health", 0, 7)]));
    let [requests, health] = &summarize_traces(&traces)[..] else { panic!("two operations") };

    let times = requests.durations.unwrap();
    assert_eq!(
        [times.min_ns, times.p50_ns, times.p90_ns, times.p95_ns, times.p99_ns, times.max_ns],
        [911, 960, 1000, 1005, 1599, 1600]
    );
    assert_eq!((requests.traces, requests.failed), (100, 1));
    assert_eq!((requests.typical_traces, requests.slowest_traces), (50, 5));
    let stages = requests.stages.iter().map(|it| (&*it.name, it.typical_ns, it.slowest_ns));
    assert_eq!(Vec::from_iter(stages), [("queue", 10, 600), ("decode", 950, 998)]);
    assert_eq!(requests.stages[0].slowest_share, 600.0 / 1598.0);
    assert_eq!(requests.slowest_trace_ids, [100, 99, 98].map(|id| TraceId(id).to_string()));
    assert_eq!((health.stages[0].typical_ns, health.stages[0].slowest_ns), (7, 7));
}

#[test]
fn traces_whose_times_would_be_wrong_are_only_counted() {
    let mut traces = [1, 2, 3].map(|id| request(id, 1, 1));
    traces[0].may_have_lost_spans = true;
    traces[1].mixes_runs = true;
    traces[2].spans[0] = open(traces[2].spans[0].clone());
    let summary = summarize_traces(&traces).remove(0);
    let left_out = summary.left_out;
    assert_eq!([left_out.may_have_lost_spans, left_out.mixes_runs, left_out.open], [1; 3]);
    assert_eq!((summary.traces, summary.durations, summary.stages), (0, None, vec![]));
}

#[test]
fn a_rank_is_counted_for_each_trace_in_which_it_is_late() {
    let step = |late: u64| {
        let spans = (0..2).flat_map(|rank| {
            let root = 10 * (rank + 1);
            let arrival = if rank == late { 90 } else { 10 };
            [span(root, 0, "step", 0, 100), span(root + 1, root, "barrier", arrival, 100)]
                .map(|span| in_rank(rank, span))
        });
        Trace::new(TraceId(1), spans.collect())
    };
    let summary = summarize_traces(&[1, 0, 1].map(step)).remove(0);
    assert_eq!(
        Vec::from_iter(summary.late_ranks.iter().map(|it| (it.rank, it.traces))),
        [(1, 2), (0, 1)]
    );
}
