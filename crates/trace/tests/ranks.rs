//! Across ranks, the analysis blames the late rank's work, and not the others' waits.

mod support;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringtap_model::spans::SpanKind;
use ringtap_trace::{Analysis, SpanRecord, SpanStatus, Trace, Tree};
use support::{advice, in_rank, of, open, path, span};

/// A step in four ranks, in which rank `slow` computes until 9,950 and the others until 1,000. Rank 0
/// leaves the collective last. `parent` is the parent of the ranks' steps.
fn step(parent: u64, slow: u64, collective: &str) -> Vec<SpanRecord> {
    let spans = (0..4).flat_map(|rank| {
        let id = 10 * (rank + 1);
        let arrival = if rank == slow { 9950 } else { 1000 + rank };
        let spans = [
            span(id, parent, "step", 0, 10_000 - rank),
            span(id + 1, id, "compute", 0, arrival),
            span(id + 2, id, collective, arrival, 10_000 - rank),
        ];
        spans.map(|span| in_rank(rank, span))
    });
    spans.collect()
}

fn worst(found: &Analysis) -> (&str, Option<u32>, u64) {
    let worst = &found.bottlenecks[0];
    (&worst.name, worst.rank, worst.exclusive_ns)
}

#[test]
fn the_late_ranks_work_is_blamed_however_the_ranks_are_joined() {
    for slow in 0..4 {
        for collective in ["all_reduce", "ncclAllReduce@gpu0", "sync gradients"] {
            let mut under_one_parent = step(1, slow, collective);
            under_one_parent.push(span(1, 0, "job", 0, 10_000));
            let mut flat = under_one_parent.clone();
            flat.retain(|span| span.name != "step");
            for span in flat.iter_mut().filter(|span| span.name != "job") {
                span.parent_id = Some(ringtap_trace::SpanId(1));
            }
            for spans in
                [step(0, slow, collective), step(99, slow, collective), under_one_parent, flat]
            {
                let found = of(spans);
                let rank = format!("rank {slow}");
                assert_eq!(
                    (worst(&found), found.root_ns),
                    (("compute", Some(slow as u32), 9950), 10_000)
                );
                assert_eq!(advice(&found), [("late_rank", &*rank), ("straggler", "compute")]);
                assert!(found.recommendations.iter().all(|it| it.message.contains(&rank)));
                assert!(found.recommendations[0].message.ends_with("look at its compute"));
            }
        }
    }
}

#[test]
fn the_path_changes_rank_at_each_collective() {
    let spans = [(0, 900, 1100), (1, 100, 1600)].into_iter().flat_map(|(rank, first, second)| {
        let id = 10 * (rank + 1);
        let spans = [
            span(id, 0, "step", 0, 1610),
            span(id + 1, id, "forward", 0, first),
            span(id + 2, id, "all_reduce", first, 910),
            span(id + 3, id, "backward", 910, second),
            span(id + 4, id, "all_reduce", second, 1610),
        ];
        spans.map(|span| in_rank(rank, span))
    });
    let found = of(spans);
    let worst = found.bottlenecks.iter().map(|it| (&*it.name, it.rank.unwrap(), it.exclusive_ns));
    assert_eq!(
        Vec::from_iter(worst),
        [("forward", 0, 900), ("backward", 1, 690), ("all_reduce", 0, 10), ("all_reduce", 1, 10)]
    );
    assert_eq!(advice(&found)[..2], [("late_rank", "rank 0"), ("late_rank", "rank 1")]);
}

#[test]
fn a_rank_that_begins_late_is_named_for_the_gap() {
    let found = of([
        in_rank(0, span(1, 0, "step", 0, 1001)),
        in_rank(0, span(2, 1, "barrier", 10, 1001)),
        in_rank(1, span(3, 0, "step", 980, 1000)),
        in_rank(1, span(4, 3, "barrier", 990, 1000)),
    ]);
    assert_eq!(
        (worst(&found), advice(&found)),
        (("(gap)", Some(1), 980), vec![("late_rank", "rank 1")])
    );
}

#[test]
fn a_receive_waits_for_its_send_and_devices_wait_for_each_other() {
    let pipeline = of([
        in_rank(0, span(1, 0, "stage", 0, 910)),
        in_rank(0, span(2, 1, "layers", 0, 900)),
        in_rank(0, span(3, 1, "send", 900, 910)),
        in_rank(1, span(4, 0, "stage", 0, 1000)),
        in_rank(1, span(5, 4, "recv", 0, 920)),
    ]);
    assert_eq!(worst(&pipeline), ("layers", Some(0), 900));
    let devices = of([
        span(1, 0, "step", 0, 1000),
        span(2, 1, "all_reduce@gpu0", 10, 1000),
        span(3, 1, "matmul@gpu1", 0, 995),
        span(4, 1, "all_reduce@gpu1", 995, 1000),
    ]);
    assert_eq!(
        (worst(&devices), advice(&devices)[0]),
        (("matmul", None, 995), ("late_rank", "gpu1"))
    );
}

#[test]
fn ranks_that_hang_or_fail_in_a_collective_wait_for_the_one_that_never_came() {
    for status in [SpanStatus::Open, SpanStatus::Timeout] {
        let mut spans = vec![span(1, 0, "step", 0, 5), span(2, 1, "load", 5, 5)];
        spans = spans.into_iter().map(|span| in_rank(2, open(span))).collect();
        for rank in 0..2 {
            let id = 10 * (rank + 1);
            for mut span in [span(id, 0, "step", 0, 1000), span(id + 1, id, "all_reduce", 10, 1000)]
            {
                span.status = status;
                spans.push(in_rank(rank, span));
            }
        }
        let found = of(spans);
        assert_eq!(path(&found), [("step", 5), ("load", 995)]);
        assert_eq!(advice(&found), [("late_rank", "rank 2")]);
        assert!(found.recommendations[0].message.starts_with("rank 2 has not reached all_reduce"));
    }
}

#[test]
fn no_rank_is_blamed_without_evidence() {
    let ranks = |times: &[(u64, u64)], name| {
        of(times
            .iter()
            .zip(0..)
            .map(|(&(start, end), rank)| in_rank(rank, span(rank + 1, 0, name, start, end))))
    };
    assert_eq!(
        advice(&ranks(&[(0, 1000), (2, 999)], "all_reduce")),
        [("slow_collective", "all_reduce")]
    );
    assert_eq!(advice(&ranks(&[(0, 1000)], "all_reduce")), [("unmatched_wait", "all_reduce")]);
    // The third rank belongs to another group, whose collective ends much earlier.
    let groups = ranks(&[(0, 1000), (2, 999), (500, 520)], "all_reduce");
    assert_eq!(advice(&groups), [("slow_collective", "all_reduce")]);
    assert_eq!(advice(&ranks(&[(0, 1000), (200, 960)], "compute")), []);
}

#[test]
fn a_thousand_ranks_may_have_fifty_collectives_each() {
    let spans = (0..1000).flat_map(|rank| {
        let root = 1000 * (rank + 1);
        let rounds = (0..50).flat_map(move |round| {
            let start = 100 * round;
            let arrival = start + if rank == round { 90 } else { 10 };
            [
                span(root + 2 * round + 1, root, "compute", start, arrival),
                span(root + 2 * round + 2, root, "all_reduce", arrival, start + 100),
            ]
        });
        rounds.chain([span(root, 0, "step", 0, 5000)]).map(move |span| in_rank(rank, span))
    });
    let found = of(spans);
    let computing = found.critical_path.iter().filter(|step| step.name == "compute");
    assert!(
        computing
            .map(|step| (step.rank, step.exclusive_ns))
            .eq((0..50).map(|rank| (Some(rank), 90)))
    );
}

fn any_span() -> impl Strategy<Value = SpanRecord> {
    let name = prop::sample::select(&["work", "all_reduce", "send", "recv"][..]);
    let time = || prop_oneof![30 => 0..30u64, 1 => Just(u64::MAX)];
    let status = prop::sample::select(
        &[SpanStatus::Ok, SpanStatus::Ok, SpanStatus::Open, SpanStatus::Error][..],
    );
    let kind =
        prop::sample::select(&[SpanKind::Internal, SpanKind::Internal, SpanKind::Consumer][..]);
    (0..12u64, name, time(), time(), 0..3u64, status, kind).prop_map(
        |(parent, name, start, end, rank, status, kind)| {
            let mut span = in_rank(rank, span(0, parent, name, start.min(end), start.max(end)));
            span.status = status;
            span.kind = kind;
            span
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::with_cases(5000)
    })]

    #[test]
    fn any_ranks_path_covers_the_main_root_and_fits_in_the_trace(mut spans in prop::collection::vec(any_span(), 0..16)) {
        for (span, id) in spans.iter_mut().zip(1..) {
            span.span_id.0 = id;
        }
        let found = of(spans.clone());
        let trace = Trace::new(Default::default(), spans.clone());
        let main_ns = Tree::of(&trace).main_root().map_or(0, SpanRecord::duration_ns);
        prop_assert!((main_ns..=found.total_ns).contains(&found.root_ns));
        prop_assert_eq!(found, of(spans.into_iter().rev()));
    }
}
