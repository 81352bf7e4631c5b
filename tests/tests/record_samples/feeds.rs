//! The reader's feeds by themselves, which can poll far more often than a recorder does.

use proptest::prelude::*;
use ringtap_reader::{
    ActivityKind, Ended, Ring, SlotPosition, SpanPosition, SpanRecord, SpanWatcher, TimelineFeed,
    TimelineLosses, TimelinePosition, WriterState,
};
use ringtap_tests::{Scratch, on_thread, open};

use crate::load::{Load, assert_distinct, cramped, create};

/// What polls have found, and the highest losses that they have reported.
#[derive(Default)]
struct Found {
    ended: Ended,
    spans: Vec<SpanRecord>,
    losses: TimelineLosses,
    lost_spans: u64,
}

/// Polls until `work` has returned, and once more. It restarts from its positions now and then.
fn follow(ring: &Ring, work: impl FnOnce() + Send) -> Found {
    let mut found = Found::default();
    let mut feed = TimelineFeed::new(&TimelinePosition::default());
    let mut watcher = SpanWatcher::open(ring, &SpanPosition::default()).unwrap().unwrap();
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        for turn in 1u64.. {
            let is_last = worker.is_finished();
            if turn.is_multiple_of(7) || is_last {
                feed = TimelineFeed::new(&feed.position());
                watcher = SpanWatcher::open(ring, &watcher.position()).unwrap().unwrap();
            }
            feed.poll(ring, WriterState::Alive, &mut found.ended).unwrap();
            watcher.poll(ring, usize::MAX, &mut found.spans).unwrap();
            let losses = feed.losses(ring, WriterState::Alive).unwrap();
            found.losses.activities = found.losses.activities.max(losses.activities);
            found.losses.collectives = found.losses.collectives.max(losses.collectives);
            found.losses.launches = found.losses.launches.max(losses.launches);
            found.lost_spans = found.lost_spans.max(watcher.lost(ring).unwrap());
            if is_last {
                break;
            }
        }
    });
    found
}

#[test]
fn racing_polls_return_everything_once_or_count_it() {
    for has_small_logs in [true, false] {
        let scratch = Scratch::new();
        let path = scratch.path("ring");
        let load = Load::new(create(&path, |it| if has_small_logs { cramped(it) } else { it }));
        let found = follow(&open(&path), || (0..20).for_each(|turn| load.burst(1 + turn * turn)));
        let Found { ended: Ended { activities, on_devices, .. }, spans, losses, lost_spans } =
            found;
        let rounds = load.rounds();
        let collectives = Vec::from_iter(activities.iter().filter_map(|it| it.collective.as_ref()));
        assert_eq!(activities.len() as u64 + losses.activities, Load::ACTIVITIES * rounds);
        assert_eq!(collectives.len() as u64 + losses.collectives, rounds);
        assert_eq!(on_devices.len() as u64 + losses.launches, rounds);
        assert_eq!(spans.len() as u64 + lost_spans, rounds);
        assert_distinct(collectives.iter().map(|it| it.bytes));
        assert_distinct(activities.iter().filter_map(|it| Some(it.value? as u64)));
        assert_distinct(on_devices.iter().map(|(_, it)| it.bytes));
        assert_distinct(spans.iter().map(|it| it.span_id.0));
        let executions = activities.iter().filter(|it| it.kind == ActivityKind::Execution);
        assert!(
            executions.filter(|it| &*it.name == "all_reduce").count() as u64 <= losses.collectives
        );
    }
}

#[test]
fn a_collective_that_is_returned_is_no_loss_although_its_thread_has_no_lane() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    let ring = create(&path, |it| it.max_lanes(1));
    ring.kernels.mark("this thread has the only lane");
    let group = ring.kernels.group("world", 0, &[0]);
    let work = || (0..2000).for_each(|_| group.collective("barrier", 0).finish(true));
    let found = follow(&open(&path), || on_thread("other", work));
    assert_eq!((found.ended.activities.len(), found.losses), (2001, TimelineLosses::default()));
}

#[test]
fn the_fill_is_the_unread_share_and_a_position_stays_small() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    let load = Load::new(create(&path, |it| it.timeline_records(64)));
    let device = load.ring.kernels.device("npu:0");
    let stuck = Vec::from_iter((0..1000).map(|_| device.launch(0, "stuck")));
    let (ring, mut feed) = (open(&path), TimelineFeed::new(&TimelinePosition::default()));
    let mut poll = |rounds: u64| {
        (0..rounds).for_each(|_| load.round());
        let mut ended = Ended::default();
        feed.poll(&ring, WriterState::Alive, &mut ended).unwrap();
        (ended.fill, ended.on_devices.len() as u64)
    };
    poll(0);
    assert_eq!([0, 4, 32].map(&mut poll), [(0.0, 0), (0.25, 4), (2.0, 32)]);
    // These polls follow the writer past the open launches.
    assert!((0..100).all(|_| poll(100).1 == 100));
    assert_eq!(feed.position().launches.pending, [(0, stuck.len() as u64)]);
}

#[test]
fn a_long_backlog_comes_in_pieces_and_its_collectives_are_still_not_executions() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    let kernels = create(&path, |it| it.timeline_records(1 << 18)).kernels;
    let group = kernels.group("world", 0, &[0]);
    for _ in 0..1400 {
        group.collective("barrier", 0).finish(true);
        (0..99).for_each(|_| kernels.mark("step"));
    }
    let ring = open(&path);
    let mut position = TimelinePosition::default();
    let pieces = [(); 2].map(|()| {
        let mut feed = TimelineFeed::new(&position);
        let mut ended = Ended::default();
        feed.poll(&ring, WriterState::Alive, &mut ended).unwrap();
        assert_eq!(feed.losses(&ring, WriterState::Alive).unwrap(), TimelineLosses::default());
        assert!(ended.activities.iter().all(|it| it.kind != ActivityKind::Execution));
        position = feed.position();
        (ended.activities.len(), ended.has_more)
    });
    let first = (1 << 17) - 1311;
    assert_eq!(pieces, [(first, true), (140_000 - first, false)]);
}

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![0..200u64, any::<u64>(), (0..3u64).prop_map(|it| u64::MAX - it)]
}

fn pairs() -> impl Strategy<Value = Vec<(u64, u64)>> {
    prop::collection::vec((number(), number()), 0..4)
}

#[test]
fn any_saved_position_is_safe() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    let load = Load::new(create(&path, cramped));
    load.burst(30);
    let ring = open(&path);
    let slots = || (number(), pairs()).prop_map(|(next, pending)| SlotPosition { next, pending });
    let inputs = (pairs(), pairs(), slots(), slots(), number(), number());
    proptest!(ProptestConfig::with_cases(64), |((lanes, ahead, collectives, launches, first, second) in inputs)| {
        let mut feed = TimelineFeed::new(&TimelinePosition {
            lanes: lanes.iter().map(|it| it.0).collect(),
            collectives,
            collectives_ahead: ahead.iter().map(|it| it.0).collect(),
            launches,
            activities_returned: first,
            collectives_returned: second,
            launches_returned: first,
        });
        let position = SpanPosition { shared: (first, second), lanes, returned: second };
        let mut watcher = SpanWatcher::open(&ring, &position).unwrap().unwrap();
        let mut found = Found::default();
        for _ in 0..2 {
            feed.poll(&ring, WriterState::Alive, &mut found.ended).unwrap();
            watcher.poll(&ring, usize::MAX, &mut found.spans).unwrap();
        }
        prop_assert!(feed.losses(&ring, WriterState::Alive).is_ok() && watcher.lost(&ring).is_ok());
        assert_distinct(found.spans.iter().map(|it| it.span_id.0));
        assert_distinct(found.ended.on_devices.iter().map(|(_, it)| it.bytes));
    });
}
