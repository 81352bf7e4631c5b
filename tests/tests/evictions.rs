//! An eviction is never silent, and no row is both delivered and counted as lost.

use std::path::Path;

use ringtap_reader::directory::evictions;
use ringtap_reader::{Access, Follower, ReadOptions, Reader, Update};
use ringtap_tests::{
    Scratch, Serve, emit, info, ring_with, ringtap, run, tail, wait_until, workload,
};
use ringtap_writer::{Options, SpscWriter};
use rustix::process::Signal;
use serde_json::json;

/// The rows that `tail` has printed, and those that its gaps stand for.
fn delivered_and_lost(output: &str) -> (u64, u64) {
    let gaps = output.lines().filter_map(|row| row.strip_prefix("SYSTEM,ringtap.lost,"));
    let lost = gaps.map(|rest| rest.split(',').next().unwrap().parse::<u64>().unwrap()).sum();
    (output.matches("agent_rx_bytes").count() as u64, lost)
}

fn restart(ring: &Path, runs: u64) {
    (0..runs).for_each(|run| drop(ring_with(ring, 16, [run])));
}

#[test]
fn info_tail_and_serve_report_what_went() {
    let scratch = Scratch::new();
    let job = |name, ending| {
        let mut command = workload("job", &scratch.path(name));
        run(command.args(["10", ending]).env("RINGTAP_BUDGET", "3776K"));
    };
    job("a", "fail");
    job("b", "ok");
    let counts = json!({"rings": 1, "failures": 1, "rows": 10, "dropped_rows": 0, "spans": 1,
        "rows_left_to_consumer": 0});
    assert_eq!(info(&scratch.path("b"))["evicted_from_directory"], counts);
    let words = "1 ring (1 failed) with 10 unread rows and 1 span";
    assert!(run(ringtap().arg("info").arg(scratch.dir())).success().contains(words));
    let watched = run(ringtap().args(["tail", "--peek", "--idle-exit=0s"]).arg(scratch.dir()));
    assert!(watched.stderr.contains(words) && !watched.stderr.contains("skipping"), "{watched:?}");
    assert_eq!(delivered_and_lost(&watched.stdout), (10, 0), "it is no gap in this stream");

    let serve = Serve::start(scratch.dir(), &[]);
    serve.process.wait_for_stderr(words);
    wait_until("it has consumed the rows", || info(&scratch.path("b"))["unread"] == 0);
    job("c", "ok");
    serve.process.wait_for_stderr("1 ring (0 failed) with 0 unread rows");
    let page = serve.page();
    let totals = ["rings", "failures", "rows", "spans"]
        .map(|what| page.at(&format!("ringtap_evicted_{what}_total")));
    assert_eq!(totals, [2.0, 1.0, 10.0, 2.0]);
}

#[test]
fn rows_that_a_ring_had_dropped_are_counted_when_it_goes() {
    let scratch = Scratch::new();
    drop(ring_with(&scratch.path("ring"), 16, 0..20));
    restart(&scratch.path("ring"), 2);
    let evicted = evictions(scratch.dir()).unwrap().unwrap();
    assert_eq!((evicted.rows, evicted.dropped_rows), (15, 5));
}

#[test]
fn runs_that_a_stopped_reader_never_saw_are_a_gap() {
    for (follows_name, flags) in [(false, &[][..]), (true, &[]), (false, &["--peek"])] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        restart(&ring, 1);
        let reader = tail(if follows_name { &ring } else { scratch.dir() }, flags);
        reader.wait_for_stderr("every event is read");
        reader.signal(Signal::STOP);
        let is_stopped = || {
            std::fs::read_to_string(format!("/proc/{}/stat", reader.id())).unwrap().contains(") T ")
        };
        wait_until("it has stopped", is_stopped);
        restart(&ring, 10);
        if follows_name {
            restart(&scratch.path("another name"), 5);
        }
        reader.signal(Signal::CONT);
        reader.wait_for_stderr("later runs have just evicted");
        wait_until("it has read the rest", || delivered_and_lost(&reader.stdout()).0 == 3);
        assert_eq!(delivered_and_lost(&reader.terminate().success()), (3, 8));
    }
}

#[test]
fn beside_fast_restarts_each_row_is_delivered_or_counted_once() {
    for follows_name in [false, true] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let path = if follows_name { &ring } else { scratch.dir() };
        let mut follower = Follower::new([path.into()], &ReadOptions::new(), Access::Consume);
        let mut account = (0, 0);
        let mut round = |follower: &mut Follower| {
            follower.look_again();
            loop {
                match follower.poll().unwrap() {
                    Update::Rows(delivery) => {
                        account.0 += delivery.batch().events().len() as u64;
                        delivery.commit_all();
                    }
                    Update::Notice(notice) => {
                        account.1 += notice.gap().map_or(0, |(_, gap)| gap.to_event().value);
                    }
                    Update::RoundEnded(_) => return,
                    _ => {}
                }
            }
        };
        round(&mut follower);
        std::thread::scope(|scope| {
            let restarts = scope.spawn(|| restart(&ring, 2000));
            while !restarts.is_finished() {
                round(&mut follower);
            }
        });
        (0..3).for_each(|_| round(&mut follower));
        let recorded = evictions(scratch.dir()).unwrap().map_or(0, |evicted| evicted.rows);
        assert_eq!((account.0 + account.1, recorded), (2000, account.1), "{account:?}");
    }
}

#[test]
fn rows_that_are_left_to_a_consumer_are_counted_apart() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    drop(ring_with(&ring, 16, 0..5));
    let _stalled = Reader::open(&ring, &ReadOptions::new(), Access::Consume).unwrap();
    restart(&ring, 2);
    let evicted = evictions(scratch.dir()).unwrap().unwrap();
    assert_eq!((evicted.rows, evicted.rows_left_to_consumer), (0, 5));
}

#[test]
fn a_watcher_has_no_gap_for_hundreds_of_rings_that_it_has_read() {
    let scratch = Scratch::new();
    (0..300).for_each(|number| restart(&scratch.path(number.to_string()), 1));
    let watcher = tail(scratch.dir(), &["--peek"]);
    wait_until("it has read them", || delivered_and_lost(&watcher.stdout()).0 == 300);
    let large = Options::new().path(scratch.path("large")).budget(1548 << 10);
    let mut large = SpscWriter::create(&large).unwrap();
    assert_eq!(evictions(scratch.dir()).unwrap().unwrap().rows, 300);
    emit(&mut large, [1]);
    wait_until("it has read the last", || delivered_and_lost(&watcher.stdout()).0 == 301);
    assert_eq!(delivered_and_lost(&watcher.terminate().success()), (301, 0));
}
