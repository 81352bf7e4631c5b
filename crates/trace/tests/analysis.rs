//! The analysis on cases worked out by hand, and by its properties.

mod support;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringtap_model::spans::{SpanEvent, keys};
use ringtap_trace::{ProblemKind, SpanRecord, SpanStatus, Trace, analyze};
use support::{advice, of, path, span};

#[test]
fn the_path_is_what_was_waited_for_and_not_the_longest_spans() {
    let found = of([
        span(1, 0, "root", 0, 1000),
        span(2, 1, "long but hidden", 50, 800),
        span(3, 1, "load", 100, 400),
        span(4, 1, "compute", 450, 950),
        span(5, 4, "kernel", 500, 900),
        span(6, 4, "beside it", 520, 600),
    ]);
    assert_eq!(path(&found), [("root", 200), ("load", 300), ("compute", 100), ("kernel", 400)]);
    assert_eq!((&*found.bottlenecks[0].name, found.bottlenecks[0].share), ("kernel", 0.4));
}

#[test]
fn a_child_is_clipped_to_its_parent() {
    let found = of([
        span(1, 0, "root", 100, 200),
        span(2, 1, "early", 0, 120),
        span(3, 1, "late", 180, 900),
        span(4, 1, "outside", 300, 400),
    ]);
    assert_eq!(path(&found), [("root", 60), ("early", 20), ("late", 20)]);
    assert_eq!((found.root_ns, found.total_ns), (100, 900));
}

#[test]
fn an_overrun_of_less_than_one_percent_is_skew() {
    let with_overrun = |ns: u64| {
        of([
            span(1, 0, "root", 0, 1000),
            span(2, 1, "first", 0, 500 + ns),
            span(3, 1, "second", 500, 1000),
            span(4, 1, "short", 400, 450),
        ])
    };
    assert_eq!(path(&with_overrun(9)), [("root", 0), ("first", 500), ("second", 500)]);
    assert_eq!(path(&with_overrun(10)), [("root", 450), ("short", 50), ("second", 500)]);
}

#[test]
fn a_devices_busy_time_is_a_union() {
    let found = of([
        span(1, 0, "root", 0, 100),
        span(2, 1, "a@gpu0", 10, 40),
        span(3, 1, "b@gpu0", 30, 50),
        span(4, 1, "c@gpu0", 70, 80),
        span(5, 1, "d@gpu1", 20, 50),
    ]);
    let gaps: Vec<_> =
        found.devices[0].idle_gaps.iter().map(|gap| (gap.offset_ns, gap.duration_ns)).collect();
    assert_eq!((found.devices[0].utilization, gaps), (0.5, vec![(0, 10), (50, 20), (80, 20)]));
    assert_eq!(
        (found.device_count, found.parallel_efficiency, found.device_efficiency),
        (2, Some(0.8), Some(0.4))
    );
}

#[test]
fn only_what_is_out_of_balance_gets_advice() {
    let side_by_side = |last| {
        let ends = [990, 1000, 980, last];
        let ranks = (0..4)
            .map(|rank| span(2 + rank, 1, &format!("matmul@gpu{rank}"), 0, ends[rank as usize]));
        of(ranks.chain([span(1, 0, "step", 0, last.max(1000)), span(9, 1, "tiny", 0, 5)]))
    };
    let in_turn = |middle: u64| {
        of([
            span(1, 0, "request", 0, 200 + middle),
            span(2, 1, "a@0", 0, 100),
            span(3, 1, "b@1", 100, 100 + middle),
            span(4, 1, "c@2", 100 + middle, 200 + middle),
        ])
    };
    for balanced in [side_by_side(1000), in_turn(110), of([span(1, 0, "alone@gpu0", 0, 9)]), of([])]
    {
        assert_eq!(advice(&balanced), []);
    }
    assert_eq!(advice(&side_by_side(1600)), [("straggler", "matmul")]);
    assert_eq!(advice(&in_turn(800)), [("slow_stage", "b"), ("uneven_devices", "1")]);
    assert!(
        in_turn(800).recommendations[0]
            .message
            .starts_with("b on 1 takes 80% of the critical path, and 8.0 times")
    );
    assert_eq!(
        advice(&of([span(1, 0, "root", 0, 100), span(2, 1, "a", 0, 20)])),
        [("untraced_time", "root")]
    );
}

#[test]
fn memory_and_bandwidth_are_summed_by_kernel_and_by_device() {
    let execution = |kernel: &str, bytes: i64, more: Option<(&str, f64)>| {
        let mut event = SpanEvent::default();
        event.name = keys::KERNEL_EXECUTION.into();
        let known = [
            (keys::KERNEL_ID, kernel.to_owned().into()),
            (keys::DURATION_NS, 1000.into()),
            (keys::MEMORY_BYTES, bytes.into()),
        ];
        let attributes = known.into_iter().chain(more.map(|(key, real)| (key, real.into())));
        event.attributes = attributes.map(|(key, value)| (key.into(), value)).collect();
        event
    };
    let mut root = span(1, 0, "root@gpu0", 0, 3000);
    root.events = vec![
        execution("copy", 1000, None),
        execution("copy", 10, Some((keys::MEMORY_BANDWIDTH, 3e9))),
        execution("scan", 2000, Some((keys::OCCUPANCY, 0.1))),
    ];
    let found = of([root]);
    let (copy, device) = (&found.memory_by_kernel[0], &found.memory_by_device[0]);
    assert_eq!(
        (copy.executions, copy.memory_bytes, copy.peak_bytes, copy.bytes_per_second),
        (2, 1010, 1000, 2e9)
    );
    assert_eq!((&*device.id, device.memory_bytes, device.bytes_per_second), ("gpu0", 3010, 2e9));
    assert_eq!(advice(&found), [("low_occupancy", "scan")]);
}

#[test]
fn broken_spans_are_reported() {
    let mut open = span(8, 1, "open", 5, 6);
    open.status = SpanStatus::Open;
    let found = of([
        span(1, 0, "root", 0, 100),
        span(2, 0, "another root", 0, 50),
        span(3, 99, "orphan", 0, 500),
        span(4, 5, "cycle", 0, 1),
        span(5, 4, "cycle", 1, 2),
        span(6, 6, "its own parent", 0, 1),
        span(7, 1, "backwards", 9, 3),
        span(1, 0, "repeat", 0, 7),
        open,
    ]);
    use ProblemKind::*;
    let problems: Vec<_> =
        found.problems.iter().map(|it| (it.kind, it.count, it.span_id.0)).collect();
    assert_eq!(
        problems,
        [
            (RepeatedId, 1, 1),
            (Orphan, 1, 3),
            (Cycle, 2, 4),
            (SeveralRoots, 2, 1),
            (Unfinished, 1, 8),
            (EndsBeforeStart, 1, 7)
        ]
    );
    assert_eq!(path(&found), [("root", 99), ("open", 1)]);
}

#[test]
fn a_hundred_thousand_spans_may_be_wide_nested_or_one_cycle() {
    const N: u64 = 100_000;
    let wide =
        (2..=N).map(|id| span(id, 1, "part", id, id + 1)).chain([span(1, 0, "root", 0, 2 * N)]);
    let chain = |top| {
        (1..=N).map(move |id| {
            span(id, if id == 1 { top } else { id - 1 }, "level", id, 2 * N + 2 - id)
        })
    };
    for found in [of(wide), of(chain(0)), of(chain(N))] {
        assert_eq!((found.critical_path.len() as u64, found.root_ns), (N, 2 * N));
    }
}

fn any_spans() -> impl Strategy<Value = Vec<SpanRecord>> {
    let time = || prop_oneof![20 => 0..400u64, 1 => Just(u64::MAX)];
    let one = (1..14u64, 0..15u64, prop::sample::select(&["a", "b@0", "c@1"][..]), time(), time());
    prop::collection::vec(
        one.prop_map(|(id, parent, name, start, end)| span(id, parent, name, start, end)),
        0..20,
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::with_cases(3000)
    })]

    #[test]
    fn the_steps_add_up_and_order_does_not_matter(
        (spans, shuffled) in any_spans().prop_flat_map(|spans| (Just(spans.clone()), Just(spans).prop_shuffle()))
    ) {
        let trace = Trace::new(Default::default(), spans);
        let (found, tree) = (analyze(&trace), ringtap_trace::Tree::of(&trace));
        let steps: u64 = found.critical_path.iter().map(|step| step.exclusive_ns).sum();
        let roots = Vec::from_iter(tree.walk().filter(|(_, depth)| *depth == 0).map(|(root, _)| root));
        let has_true_root = roots.iter().any(|root| root.parent_id.is_none());
        let on_path = roots.into_iter().filter(|root| !has_true_root || root.parent_id.is_none());
        let start = on_path.clone().map(|root| root.start_unix_ns).min().unwrap_or(0);
        let end = on_path.map(|root| root.start_unix_ns + root.duration_ns()).max().unwrap_or(0);
        prop_assert_eq!(steps, end - start);
        prop_assert_eq!(tree.walk().count(), found.span_count);
        prop_assert!(found.device_efficiency <= found.parallel_efficiency && found.parallel_efficiency <= Some(1.0));
        prop_assert_eq!(found, of(shuffled));
    }
}
