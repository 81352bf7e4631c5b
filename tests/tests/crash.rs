//! What is left when a writer dies.

use std::path::Path;
use std::time::Duration;

use ringtap_reader::{Access, Batch, Event, Gap, ReadOptions, Reader, WriterState};
use ringtap_tests::checked::{Checker, batch};
use ringtap_tests::{
    Running, Scratch, cannot_run, crash, csv, dump, in_namespaces, info, open, ring_with, ringtap,
    run, stored, wait_until, workload,
};
use rustix::process::Signal;
use serde_json::json;

/// Consumes until a poll finds nothing, and gives the events and the loss.
fn drain(reader: &mut Reader, mut take: impl FnMut(u64, &[Event])) {
    let mut batch = Batch::new();
    for _ in 0..100_000 {
        reader.poll(7, &mut batch).unwrap();
        if batch.is_empty() {
            return;
        }
        take(if let Some(Gap::Lost(count)) = batch.gap() { count } else { 0 }, batch.events());
        reader.commit(usize::MAX);
    }
    panic!("the stream does not end");
}

fn consumer(path: &Path) -> Reader {
    Reader::open(path, &ReadOptions::new(), Access::Consume).unwrap()
}

fn kill_at(kind: &str, mode: &str, step: &str) {
    let scratch = Scratch::new();
    let (ring, before) = (scratch.path("ring"), if mode == "drop" { 4 } else { 40 });
    let mut command = workload("stop-at", &ring);
    command.args([kind, step, &before.to_string()]);
    let writer = Running::start(command.env("RINGTAP_MODE", mode).env("RINGTAP_CAPACITY", "16"));
    writer.wait_for_stdout("stopped\n");
    let mut reader = consumer(&ring);
    writer.kill();

    // An SPSC writer evicts before it claims, so at that step its batch was never attempted.
    let claimed = if (kind, step) == ("spsc", "Evicted") { 0 } else { 3 };
    let committed = !["Claimed", "WroteLaterSlots", "Filled"].contains(&step);
    let mut slots: Vec<_> = (0..before).map(|sequence| Some(batch(0, sequence, 1)[0])).collect();
    slots.extend(batch(0, before, claimed).into_iter().map(|event| committed.then_some(event)));
    slots.extend(batch(1, 0, if kind == "mpsc" { 2 } else { 0 }).into_iter().map(Some));
    let expected: Vec<Event> =
        slots[slots.len().saturating_sub(15)..].iter().flatten().copied().collect();
    let lost = (slots.len() - expected.len()) as u64;

    let (case, status) = (format!("{kind}, {mode}, {step}"), open(&ring).status().unwrap());
    assert_eq!((status.writer, status.lost), (WriterState::Crashed, Some(lost)), "{case}");
    assert_eq!(stored(&open(&ring)), expected, "{case}");
    let mut streamed = (0, Vec::new());
    drain(&mut reader, |lost, events| {
        streamed.0 += lost;
        streamed.1.extend_from_slice(events);
    });
    assert_eq!(streamed, (lost, expected), "{case}");
}

#[test]
fn a_kill_at_each_step_loses_only_the_unfinished_batch() {
    if !cfg!(debug_assertions) {
        return cannot_run("a release build has no step hooks");
    }
    for mode in ["drop", "overwrite"] {
        for step in ["Claimed", "WroteLaterSlots", "Filled", "Committed", "StoredWritePos"] {
            kill_at("spsc", mode, step);
            kill_at("mpsc", mode, step);
        }
        kill_at("mpsc", mode, "TookBusyBit");
        kill_at("mpsc", mode, "Published");
    }
    kill_at("spsc", "overwrite", "Evicted");
    kill_at("mpsc", "overwrite", "Evicted");
}

/// `KILLS=1000 cargo test -p ringtap-tests --test crash` is the long run.
#[test]
fn a_kill_at_a_random_moment_loses_no_committed_event() {
    let kills: u64 = std::env::var("KILLS").map_or(90, |kills| kills.parse().unwrap());
    for round in 0..kills {
        let scratch = Scratch::new();
        let (ring, tally) = (scratch.path("ring"), scratch.path("tally"));
        std::fs::write(&tally, [0; 64]).unwrap();
        let (kind, mode) = (
            ["spsc", "mpsc", "lanes"][round as usize % 3],
            ["drop", "overwrite"][round as usize % 2],
        );
        let mut command = workload("until-killed", &ring);
        command.arg(kind).arg(&tally).env("RINGTAP_MODE", mode).env("RINGTAP_CAPACITY", "4096");
        // With two lanes, the third thread uses the version 2 slots.
        let has_shared_rows = kind == "mpsc" || (kind == "lanes" && round % 12 < 6);
        if kind == "lanes" {
            let max_lanes = if has_shared_rows { "2" } else { "3" };
            command.env("RINGTAP_LANES", "on").env("RINGTAP_MAX_LANES", max_lanes);
        }
        let writer = Running::start(&mut command);
        writer.wait_for_stdout("running\n");
        let (mut reader, mut checker) = (consumer(&ring), Checker::default());
        let killer = std::thread::spawn(move || {
            std::thread::sleep(Duration::from_micros(round * 7919 % 5000));
            writer.kill()
        });
        let mut take = |lost, events: &[Event]| {
            if lost > 0 {
                checker.gap(lost);
            }
            checker.events(events);
        };
        while !killer.is_finished() {
            drain(&mut reader, &mut take);
        }
        let last = stored(&open(&ring));
        drain(&mut reader, &mut take);

        let status = open(&ring).status().unwrap();
        assert_eq!((status.writer, status.unread), (WriterState::Crashed, 0));
        assert_eq!(status.attempted, Some(checker.delivered + checker.lost), "{kind}, {mode}");
        assert!(checker.ends_with_a_whole_batch());
        let tally = std::fs::read(&tally).unwrap();
        let acknowledged = tally.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let seen = |thread| checker.latest.get(&thread).map_or(0, |latest| latest + 1);
        if mode == "drop" || !has_shared_rows {
            assert!((0..).zip(acknowledged).all(|(thread, count)| seen(thread) >= count));
        }
        match mode {
            "drop" => assert_eq!(checker.delivered, (0..3).map(seen).sum::<u64>(), "a gap"),
            _ => assert_unbroken(&last),
        }
    }
}

/// What an overwritten ring still holds of each thread is a run with no gap.
fn assert_unbroken(events: &[Event]) {
    for thread in 0..3 {
        let marks = events.iter().map(ringtap_tests::checked::Mark::of);
        let run: Vec<_> = marks.filter(|mark| mark.thread == thread).collect();
        assert!(run.windows(2).all(|pair| pair[1].sequence == pair[0].sequence + 1));
    }
}

#[test]
fn a_writer_in_a_static_ends_cleanly_unless_the_process_aborts() {
    for (ending, state) in [("return", "exited"), ("exit", "exited"), ("abort", "crashed")] {
        let scratch = Scratch::new();
        run(workload("static", &scratch.path("ring")).arg(ending).current_dir(scratch.dir()));
        assert_eq!(info(&scratch.path("ring"))["writer"], state);
        assert_eq!(dump(&scratch.path("ring"), &[]), csv([7]));
    }
}

#[test]
fn a_stopped_writer_is_alive_and_a_copy_of_a_crash_is_unknown() {
    let scratch = Scratch::new();
    let (ring, copy) = (scratch.path("ring"), scratch.path("copy"));
    let writer = Running::start(ringtap().arg("emit").arg(&ring));
    wait_until("the ring exists", || ring.exists());
    writer.signal(Signal::STOP);
    assert_eq!(info(&ring)["writer"], "alive");
    writer.kill();
    std::fs::copy(&ring, &copy).unwrap();
    assert_eq!([&info(&ring)["writer"], &info(&copy)["writer"]], ["crashed", "unknown"]);
}

#[test]
fn the_state_of_pid_1_in_another_namespace_is_right() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let flags = ["--pid", "--fork", "--kill-child", "--mount-proc"];
    let Some(mut command) = in_namespaces(&flags, ringtap().arg("emit").arg(&ring)) else { return };
    let writer = Running::start(&mut command);
    wait_until("the ring exists", || ring.exists());
    assert_eq!((&info(&ring)["pid"], &info(&ring)["writer"]), (&1.into(), &"alive".into()));
    writer.kill();
    wait_until("the crash shows", || info(&ring)["writer"] == "crashed");
}

#[test]
fn a_restart_keeps_unread_events_and_drops_a_spent_ring() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    drop(ring_with(&ring, 16, []));
    drop(ring_with(&ring, 16, [1]));
    assert_eq!(scratch.names(), ["ring"]);
    drop(ring_with(&ring, 16, [2]));
    assert_eq!([dump(&scratch.path("ring.prev"), &[]), dump(&ring, &[])], [csv([1]), csv([2])]);
}

#[test]
fn a_crash_loop_keeps_the_first_crash_and_the_latest() {
    let scratch = Scratch::new();
    (1..=5).for_each(|run| crash(&scratch.path("ring"), run));
    let _running = ring_with(&scratch.path("ring"), 16, [6]);
    let kept: Vec<_> = scratch.names().iter().map(|name| dump(&scratch.path(name), &[])).collect();
    assert_eq!(scratch.names(), ["ring", "ring.first", "ring.prev"]);
    assert_eq!(kept, [csv([6]), csv([1]), csv([5])]);
    let info = info(&scratch.path("ring"));
    assert_eq!(info["crashes_before"], 5);
    let evicted = json!({"rings": 3, "failures": 3, "rows": 3, "dropped_rows": 0, "spans": 0,
        "rows_left_to_consumer": 0});
    assert_eq!(info["evicted_from_directory"], evicted);
}
