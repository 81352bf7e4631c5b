//! Whatever is read from a ring under hot writers is whole: live, in a snapshot, and after a kill.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use ringtap_model::spans::{SpanStatus, Value};
use ringtap_reader::{Access, ActivityKind, ReadOptions, Reader, SpanFeed, SpanRecord};
use ringtap_tests::checked::{Checker, Mark};
use ringtap_tests::{
    Running, Scratch, kernel, lifetime_count, open, stored, timeline, wait_until, workload,
};

const THREADS: u64 = 3;

/// Starts the workload, with logs so small that it keeps lapping them.
fn start_hot_writer(ring: &Path, mode: &str) -> Running {
    let writer = Running::start(workload("hot", ring).env("RINGTAP_MODE", mode).envs([
        ("RINGTAP_LANES", "on"),
        ("RINGTAP_LANE_ROWS", "100"),
        ("RINGTAP_CAPACITY", "16"),
        ("RINGTAP_KERNEL_ROWS", "off"),
        ("RINGTAP_TIMELINE_RECORDS", "64"),
        ("RINGTAP_SPAN_LOG", "64K"),
        ("RINGTAP_MAX_OPEN_SPANS", "16"),
    ]));
    writer.wait_for_stdout("running\n");
    writer
}

#[track_caller]
fn assert_consecutive(numbers: &[u64]) {
    assert!(numbers.windows(2).all(|pair| pair[1] == pair[0] + 1), "{numbers:?}");
}

/// Returns a finished span's round, which its name and its attribute must agree on.
fn round_of(span: &SpanRecord) -> u64 {
    let round: u64 = span.name.parse().unwrap();
    let padding = Value::from("x".repeat(round as usize % 50));
    assert_eq!(span.attributes, [("padding".into(), padding)], "{span:?}");
    round
}

fn assert_rows_are_whole(path: &Path, mode: &str) {
    let ring = open(path);
    let rows = stored(&ring);
    let mut checker = Checker::default();
    checker.events(&rows);
    assert!(checker.ends_with_a_whole_batch());
    for thread in (0..THREADS as u8).filter(|_| mode == "overwrite") {
        let own = rows.iter().map(Mark::of).filter(|mark| mark.thread == thread);
        assert_consecutive(&Vec::from_iter(own.map(|mark| mark.sequence)));
    }
    let status = ring.status().unwrap();
    assert_eq!(status.unread, rows.len() as u64);
    assert_eq!(status.attempted, status.lost.map(|lost| lost + status.unread));
}

/// Returns how many records the timeline has, and how many finished spans.
fn assert_timeline_is_whole(path: &Path) -> (usize, usize) {
    let mut records = 0;
    for thread in timeline(path).threads {
        let logged =
            Vec::from_iter(thread.finished.iter().filter(|it| it.kind != ActivityKind::Span));
        let values = logged.iter().filter_map(|activity| activity.value);
        let mut rounds = Vec::from_iter(values.map(|value| value as u64));
        // The clock can step back a little, and the timeline is in its order.
        rounds.sort_unstable();
        assert_consecutive(&rounds);
        let executions = logged.iter().filter(|it| &*it.name == "timed").count();
        assert!(
            executions + rounds.len() == logged.len() && executions.abs_diff(rounds.len()) <= 1
        );
        assert!(thread.open.iter().filter(|it| it.kind == ActivityKind::Execution).count() <= 1);
        records += logged.len();
    }
    let mut rounds = HashMap::<_, Vec<_>>::new();
    let spans = open(path).spans().unwrap().unwrap().spans;
    for span in spans.iter().filter(|span| span.status != SpanStatus::Open) {
        rounds.entry(span.thread_id.unwrap()).or_default().push(round_of(span));
    }
    rounds.values().for_each(|rounds| assert_consecutive(rounds));
    (records, rounds.values().map(Vec::len).sum())
}

#[test]
fn a_snapshot_under_hot_writers_is_whole_and_lies_between_two_readings() {
    for mode in ["drop", "overwrite"] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let copy = scratch.path("copy");
        let _writer = start_hot_writer(&ring, mode);
        let totals = |path| {
            let recorded = kernel(path, "recorded");
            let attempted = open(path).status().unwrap().attempted.unwrap();
            let timed = lifetime_count(&kernel(path, "timed"));
            [lifetime_count(&recorded), recorded.lifetime.total_ns, timed, attempted]
        };
        let mut found = Vec::new();
        for _ in 0..25 {
            let before = totals(&ring);
            open(&ring).snapshot(&File::create(&copy).unwrap()).unwrap();
            let after = totals(&ring);
            let copied = totals(&copy);
            let is_between = |index: usize| (before[index]..=after[index]).contains(&copied[index]);
            assert!((0..4).all(is_between), "{before:?} {copied:?} {after:?}");
            assert!(copied[1] >= 1000 * copied[0], "an execution is counted without its time");
            assert_rows_are_whole(&copy, mode);
            found.push(assert_timeline_is_whole(&copy));
        }
        // A copy that the writer keeps lapping may be empty, but they can't all be.
        assert!(found.iter().any(|&(records, spans)| records > 0 && spans > 0), "{found:?}");
    }
}

#[test]
fn a_live_status_accounts_for_every_row_while_the_lanes_are_being_lapped() {
    let scratch = Scratch::new();
    let _writer = start_hot_writer(&scratch.path("ring"), "overwrite");
    let ring = open(&scratch.path("ring"));
    for _ in 0..30_000 {
        let status = ring.status().unwrap();
        assert_eq!(status.attempted, status.lost.map(|lost| lost + status.unread));
    }
}

#[test]
fn a_live_feed_delivers_or_counts_every_span_once() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let writer = start_hot_writer(&ring, "overwrite");
    let reader = Reader::open(&ring, &ReadOptions::new(), Access::Consume).unwrap();
    let mut latest = HashMap::new();
    let mut accounted = 0;
    let mut poll = || {
        // Each poll has a new feed, which goes on from the cursors in the file.
        let mut feed = SpanFeed::open(reader.ring()).unwrap().unwrap();
        let mut spans = Vec::new();
        accounted += feed.poll(&reader, 300, &mut spans).unwrap() + spans.len() as u64;
        for span in &spans {
            let round = round_of(span);
            assert!(latest.insert(span.thread_id, round) < Some(round), "{span:?}");
        }
        spans.len()
    };
    let mut delivered = 0;
    wait_until("many spans are delivered", || {
        delivered += poll();
        delivered > 10_000
    });
    writer.finish().success();
    while poll() > 0 {}
    assert_eq!(accounted, lifetime_count(&kernel(&ring, "timed")));
}

/// `KILLS=1000 cargo test -p ringtap-tests --test lane_copies` is the long run.
#[test]
fn a_kill_at_a_random_moment_leaves_the_logs_and_the_totals_in_step() {
    let kills: u64 = std::env::var("KILLS").map_or(30, |kills| kills.parse().unwrap());
    for round in 0..kills {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let mode = ["drop", "overwrite"][round as usize % 2];
        let writer = start_hot_writer(&ring, mode);
        let has_come = || lifetime_count(&kernel(&ring, "timed")) > round * 7919 % 3000;
        wait_until("the threads have recorded enough", has_come);
        writer.kill();

        assert_rows_are_whole(&ring, mode);
        let (records, finished_spans) = assert_timeline_is_whole(&ring);
        let rounds = lifetime_count(&kernel(&ring, "timed"));
        // Each thread may be in the middle of one more round, and may have half ended its last guard.
        let assert_per_round = |what: &str, found: u64, each: u64| {
            let range = each * rounds - THREADS..=each * (rounds + THREADS);
            assert!(range.contains(&found), "{found} {what} in {rounds} rounds");
        };
        assert_per_round("records", records as u64 + timeline(&ring).overwritten, 2);
        let lost_spans = open(&ring).spans().unwrap().unwrap().lost;
        assert_per_round("spans", finished_spans as u64 + lost_spans, 1);
        assert_per_round("rows", open(&ring).status().unwrap().attempted.unwrap(), 3);
        for id in ["recorded", "by id"] {
            assert_per_round(id, lifetime_count(&kernel(&ring, id)), 1);
            assert_per_round("microseconds", kernel(&ring, id).lifetime.total_ns / 1000, 1);
        }
    }
}
