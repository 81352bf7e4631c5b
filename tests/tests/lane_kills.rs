//! What a reader finds after a `kill -9` at each step of the lanes' protocols.

use std::path::Path;

use ringtap_model::spans::SpanStatus;
use ringtap_reader::{Access, ActivityKind, ReadOptions, Reader, SpanFeed, WriterState};
use ringtap_tests::checked::Mark;
use ringtap_tests::{
    Running, Scratch, cannot_run, kernel, lane_usage, lifetime_count, open, stored, timeline,
    wait_until, workload,
};

/// All that a ring shows, apart from the times on the clock.
#[derive(Debug, Clone, PartialEq)]
struct State {
    lanes: u64,
    kernels: Vec<String>,
    /// The count and the total time of the kernel `recorded`.
    since_reset: (u64, u128),
    lifetime: (u64, u64),
    resets: u64,
    started_by_id: u64,
    /// The executions of the kernel `stuck`, which guards time.
    guards_ended: u64,
    guards_in_flight: u64,
    /// Each activity but the spans, as `thread: name`.
    open: Vec<String>,
    finished: Vec<String>,
    overwritten: u64,
    values: Vec<f64>,
    spans: Vec<(String, SpanStatus)>,
    lost_spans: u64,
    /// The sequence number of each row.
    rows: Vec<u64>,
    lost_rows: u64,
}

impl State {
    /// The state before the work that is cut short. The timeline and the lane's rows are full.
    fn after_the_history() -> Self {
        Self {
            lanes: 1,
            kernels: vec!["recorded".into(), "stuck".into()],
            since_reset: (1, 1000),
            lifetime: (3, 1400),
            resets: 1,
            started_by_id: 0,
            guards_ended: 0,
            guards_in_flight: 1,
            open: vec!["first: stuck".into()],
            finished: (5..20).map(|number| format!("first: mark {number}")).collect(),
            overwritten: 5,
            values: Vec::new(),
            spans: vec![("earlier".into(), SpanStatus::Ok)],
            lost_spans: 0,
            rows: (2..10).collect(),
            lost_rows: 2,
        }
    }

    fn of(path: &Path) -> Self {
        let ring = open(path);
        let recorded = kernel(path, "recorded");
        let stuck = kernel(path, "stuck");
        let timeline = timeline(path);
        let activities = |is_open| {
            let all = timeline.threads.iter().flat_map(|it| it.open.iter().chain(&it.finished));
            all.filter(|it| it.is_open == is_open && it.kind != ActivityKind::Span)
                .map(|it| format!("{}: {}", it.thread.name, it.name))
                .collect()
        };
        let spans = ring.spans().unwrap().unwrap();
        let status = ring.status().unwrap();
        let rows = Vec::from_iter(stored(&ring).iter().map(|event| Mark::of(event).sequence));
        assert_eq!(status.unread, rows.len() as u64);
        assert_eq!(status.attempted, status.lost.map(|lost| lost + status.unread));
        Self {
            lanes: lane_usage(path).lanes,
            kernels: ring.kernels().unwrap().unwrap().kernels.into_iter().map(|it| it.id).collect(),
            since_reset: (recorded.metrics.executions, recorded.metrics.latency.sum()),
            lifetime: (lifetime_count(&recorded), recorded.lifetime.total_ns),
            resets: recorded.metrics.resets,
            started_by_id: recorded.metrics.in_flight,
            guards_ended: stuck.metrics.executions,
            guards_in_flight: stuck.metrics.in_flight,
            open: activities(true),
            finished: activities(false),
            overwritten: timeline.overwritten,
            values: ring.values().unwrap().iter().map(|reading| reading.value).collect(),
            spans: spans.spans.into_iter().map(|span| (span.name, span.status)).collect(),
            lost_spans: spans.lost,
            rows,
            lost_rows: status.lost.unwrap(),
        }
    }

    /// An execution's time is stored before its count.
    fn add_time(&mut self) {
        self.since_reset.1 += 50_000;
        self.lifetime.1 += 50_000;
    }

    fn add_execution(&mut self) {
        self.add_time();
        self.since_reset.0 += 1;
        self.lifetime.0 += 1;
    }

    fn reset(&mut self) {
        self.since_reset = (0, 0);
        self.resets += 1;
    }

    fn open_guards(&mut self, count: u64) {
        self.guards_in_flight += count;
        self.open.extend((0..count).map(|_| "first: stuck".into()));
    }

    fn overwrite_records(&mut self, count: usize) {
        self.finished.drain(..count);
        self.overwritten += count as u64;
    }

    fn overwrite_rows(&mut self, count: usize) {
        self.rows.drain(..count);
        self.lost_rows += count as u64;
    }
}

/// Where the workload stops: in this work, at this step, once it has passed the step this many times.
#[derive(Debug, Clone, Copy)]
struct Stop(&'static str, &'static str, u32);

/// Returns the ring's state, which must be the same before and after the kill, and in a snapshot.
/// Returns `None` if the build can't stop at a step.
fn kill_at(stop: Stop, ring: &Path, variables: &[(&str, &str)]) -> Option<State> {
    if !cfg!(debug_assertions) {
        cannot_run("a release build has no step hooks");
        return None;
    }
    let Stop(work, step, skipped) = stop;
    let mut command = workload("lane-stop-at", ring);
    command.args([work, step, &skipped.to_string()]).envs([
        ("RINGTAP_MODE", "overwrite"),
        ("RINGTAP_LANES", "on"),
        ("RINGTAP_LANE_ROWS", "8"),
        ("RINGTAP_MAX_LANES", if work == "take-over" { "1" } else { "2" }),
        ("RINGTAP_TIMELINE_RECORDS", "16"),
        ("RINGTAP_KERNEL_ROWS", "off"),
        ("RINGTAP_SPAN_LOG", "64K"),
    ]);
    let writer = Running::start(command.envs(variables.iter().copied()));
    wait_until("the workload reports", || !writer.stdout().is_empty());
    assert_eq!(writer.stdout(), "stopped\n", "{stop:?}");
    let live = State::of(ring);
    let copy = ring.with_extension("copy");
    open(ring).snapshot(&std::fs::File::create(&copy).unwrap()).unwrap();
    writer.kill();
    assert_eq!(open(ring).writer_state().unwrap(), WriterState::Crashed);
    assert_eq!(State::of(ring), live, "after the kill at {stop:?}");
    assert_eq!(State::of(&copy), live, "in a snapshot at {stop:?}");
    Some(live)
}

#[track_caller]
fn check(stop: Stop, change: impl FnOnce(&mut State)) {
    check_with(stop, &[], change);
}

#[track_caller]
fn check_with(stop: Stop, variables: &[(&str, &str)], change: impl FnOnce(&mut State)) {
    let scratch = Scratch::new();
    let mut expected = State::after_the_history();
    change(&mut expected);
    if let Some(found) = kill_at(stop, &scratch.path("ring"), variables) {
        assert_eq!(found, expected, "{stop:?}");
    }
}

fn unchanged(_: &mut State) {}

#[test]
fn a_new_lane_shows_only_once_it_is_whole() {
    check(Stop("new-lane", "OwnedLane", 0), unchanged);
    check(Stop("new-lane", "BuiltLane", 0), unchanged);
    check(Stop("new-lane", "ClearedOwner", 0), |state| state.lanes = 2);
    check(Stop("new-lane", "FilledShare", 0), |state| state.lanes = 2);
    check(Stop("new-lane", "CountedExecution", 0), |state| {
        state.lanes = 2;
        state.add_execution();
    });
}

#[test]
fn a_lane_that_changes_hands_keeps_its_records_and_their_threads_name() {
    check(Stop("take-over", "OwnedLane", 0), unchanged);
    check(Stop("take-over", "LoggedRecord", 0), |state| state.overwrite_records(1));
    check(Stop("take-over", "LoggedRecord", 1), |state| state.overwrite_records(2));
    check(Stop("take-over", "ClearedOwner", 0), |state| state.overwrite_records(2));
    check(Stop("take-over", "CountedExecution", 0), |state| {
        state.overwrite_records(2);
        state.add_execution();
    });
    for half in 0..2 {
        check(Stop("take-over", "StoredHalfRecord", half), |state| {
            state.overwrite_records(half as usize);
            // The name's record is counted before it is logged, so it passes for an overwritten one.
            state.overwritten -= 1;
        });
    }
}

#[test]
fn a_name_that_is_half_made_does_not_show() {
    check(Stop("new-kernel", "TookName", 0), unchanged);
    check(Stop("value", "TookName", 0), unchanged);
    check(Stop("rename", "ClearedOwner", 0), |state| {
        for activity in state.open.iter_mut().chain(&mut state.finished) {
            *activity = activity.replace("first", "");
        }
    });
}

#[test]
fn an_execution_counts_only_once_its_time_does() {
    // An execution by id stays in flight until after it has been counted.
    for (work, started_by_id) in [("record", 0), ("by-id", 1)] {
        check(Stop(work, "AddedTime", 0), |state| {
            state.started_by_id += started_by_id;
            state.add_time();
        });
        check(Stop(work, "CountedExecution", 0), |state| {
            state.started_by_id += started_by_id;
            state.add_execution();
        });
    }
}

#[test]
fn a_reset_loses_and_repeats_nothing() {
    for step in ["ResetSharedTotals", "FilledBank", "SwitchedBank", "ClearedBuckets"] {
        check(Stop("reset", step, 0), State::reset);
    }
    check(Stop("reset", "CountedExecution", 0), |state| {
        state.reset();
        state.add_execution();
    });
}

#[test]
fn a_guard_is_always_open_or_finished_in_the_timeline() {
    check(Stop("guard", "StoredStart", 0), unchanged);
    check(Stop("guard", "ShowedOpen", 0), |state| state.open_guards(1));
    // The lane's first segment has 30 slots, so this guard is the first in a new segment.
    check(Stop("many-guards", "StoredStart", 29), |state| state.open_guards(29));
    check(Stop("many-guards", "ShowedOpen", 29), |state| state.open_guards(30));
    for (work, lanes) in [("guard", 1), ("guard-elsewhere", 2)] {
        check(Stop(work, "AddedTime", 0), |state| {
            state.lanes = lanes;
            state.open_guards(1);
        });
        for step in ["CountedExecution", "StoredHalfRecord"] {
            check(Stop(work, step, 0), |state| {
                state.lanes = lanes;
                state.open_guards(1);
                state.guards_ended = 1;
            });
        }
        // The totals count the execution as in flight until its slot is freed.
        check(Stop(work, "LoggedRecord", 0), |state| {
            state.lanes = lanes;
            state.guards_in_flight += 1;
            state.guards_ended = 1;
            state.overwrite_records(usize::from(lanes == 1));
            state.finished.push("first: stuck".into());
        });
    }
}

#[test]
fn a_half_written_record_never_shows() {
    check(Stop("value", "StoredHalfRecord", 0), |state| state.values = vec![0.5]);
    check(Stop("value", "LoggedRecord", 0), |state| {
        state.values = vec![0.5];
        state.overwrite_records(1);
        state.finished.push("first: loss".into());
    });
}

#[test]
fn a_span_is_open_until_its_entry_is_whole() {
    check(Stop("span", "FilledSpanSlot", 0), unchanged);
    for (step, status) in [
        ("ClaimedSpanEntry", SpanStatus::Open),
        ("StoredSpanEntry", SpanStatus::Open),
        ("LoggedSpan", SpanStatus::Ok),
    ] {
        check(Stop("span", step, 0), |state| state.spans.push(("later".into(), status)));
    }
}

#[test]
fn a_full_span_log_keeps_its_newest_spans_and_counts_the_rest() {
    const FINISHED: u32 = 2000;
    for (step, last) in [
        ("ClaimedSpanEntry", SpanStatus::Open),
        ("StoredSpanEntry", SpanStatus::Open),
        ("LoggedSpan", SpanStatus::Ok),
    ] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let Some(found) = kill_at(Stop("many-spans", step, FINISHED), &ring, &[]) else { return };
        // The history's one span is among the lost.
        let kept = found.lost_spans as u32 - 1..FINISHED;
        let mut expected = Vec::from_iter(kept.map(|it| (it.to_string(), SpanStatus::Ok)));
        expected.push((FINISHED.to_string(), last));
        assert!(expected.len() > 500 && found.spans == expected, "{step}: {found:?}");

        let reader = Reader::open(&ring, &ReadOptions::new(), Access::Consume).unwrap();
        let mut feed = SpanFeed::open(reader.ring()).unwrap().unwrap();
        let mut spans = Vec::new();
        let lost = feed.poll(&reader, 9999, &mut spans).unwrap();
        expected.retain(|(_, status)| *status == SpanStatus::Ok);
        assert_eq!((spans.len(), lost), (expected.len(), found.lost_spans), "{step}");
    }
}

#[test]
fn an_unfinished_batch_shows_no_row_and_counts_those_that_it_overwrote() {
    check(Stop("row", "StoredRows", 0), unchanged);
    for step in ["ClaimedRows", "StoredRows"] {
        // The lane's spare slot takes the first of the three rows.
        check(Stop("batch", step, 0), |state| state.overwrite_rows(2));
    }
    let drop_mode = [("RINGTAP_MODE", "drop"), ("RINGTAP_LANE_ROWS", "13")];
    for (work, step) in [("row", "StoredRows"), ("batch", "ClaimedRows"), ("batch", "StoredRows")] {
        check_with(Stop(work, step, 0), &drop_mode, |state| {
            state.rows = (0..10).collect();
            state.lost_rows = 0;
        });
    }
}
