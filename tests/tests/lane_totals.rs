//! Kernel totals stay exact, whichever threads record them and however those threads end.

use std::cell::RefCell;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Barrier, mpsc};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringtap_reader::{KernelEntry, Ring, WriterState};
use ringtap_tests::tally::{Count, Tally};
use ringtap_tests::{
    Running, Scratch, kernel, lane_usage, lifetime_count, on_thread, open, timeline, used_bytes,
    wait_until, workload,
};
use ringtap_writer::kernel::Kernel;
use ringtap_writer::{KernelProvider, Kernels, Options};

const TROUBLES: [&str; 3] = ["signals", "handovers", "resets"];
const MICROSECOND: Duration = Duration::from_micros(1);

fn start_churn(scratch: &Scratch, threads: u64, max_lanes: u32, troubles: &[&str]) -> Running {
    let mut command = workload("churn", &scratch.path("ring"));
    command.arg(scratch.path("tally")).arg(threads.to_string()).args(troubles);
    command.env("RINGTAP_MAX_LANES", max_lanes.to_string()).env("RINGTAP_TIMELINE_RECORDS", "256");
    command.env("RINGTAP_CAPACITY", "1024").env("RINGTAP_LANE_ROWS", "64");
    let writer = Running::start(command.env("RINGTAP_LANES", "on"));
    writer.wait_for_stdout("running\n");
    writer
}

/// Reads the lifetime counters until `is_done`, and asserts that none of them ever goes down.
fn watch_lifetimes(ring: &Ring, mut is_done: impl FnMut() -> bool) {
    let counters = |kernel: KernelEntry| {
        let lifetime = kernel.lifetime;
        lifetime.latency.into_iter().chain([lifetime.total_ns, lifetime.failed])
    };
    let read =
        || Vec::from_iter(ring.kernels().unwrap().unwrap().kernels.into_iter().flat_map(counters));
    let mut earlier = read();
    while !is_done() {
        let later = read();
        assert!(earlier.iter().zip(&later).all(|(old, new)| old <= new), "{earlier:?} {later:?}");
        earlier = later;
    }
}

/// Asserts that the ring has all the work that the tally calls finished, and none that was not begun.
fn assert_matches_tally(ring: &Path, tally: &Tally, case: &str) {
    let recorded = kernel(ring, "recorded");
    let timed = kernel(ring, "timed");
    let resets = tally.range(Count::Resets);
    for (count, found) in [
        (Count::Executions, lifetime_count(&recorded)),
        (Count::TotalNs, recorded.lifetime.total_ns),
        (Count::Failures, recorded.lifetime.failed),
        (Count::GuardsEnded, lifetime_count(&timed)),
        (Count::Resets, recorded.metrics.resets),
    ] {
        let range = tally.range(count);
        // A kill within a reset can lose the one shared total that the reset was moving.
        let is_excused = resets.start() != resets.end() && found < *range.start();
        let is_excused = is_excused && was_moving_shared_totals(ring);
        assert!(range.contains(&found) || is_excused, "{case}: {count:?} {found}, not {range:?}");
    }
    let started = tally.range(Count::GuardsStarted);
    let ended = tally.range(Count::GuardsEnded);
    let in_flight = started.start().saturating_sub(*ended.end())..=started.end() - ended.start();
    assert!(in_flight.contains(&timed.metrics.in_flight), "{case}: {timed:?}, not {in_flight:?}");
    if *resets.end() == 0 {
        assert_eq!(recorded.metrics.executions, lifetime_count(&recorded), "{case}");
    }

    let timeline = timeline(ring);
    let kept: usize = timeline.threads.iter().map(|thread| thread.finished.len()).sum();
    let accounted = kept as u64 + timeline.overwritten + timeline.missed;
    // A thread that is killed while its first record takes over a lane can hide one overwritten record.
    let records = tally.range(Count::Executions);
    let expected = ended.start().saturating_sub(records.end() - records.start())..=*ended.end();
    assert!(expected.contains(&accounted), "{case}: {accounted} in the timeline, not {expected:?}");
}

fn was_moving_shared_totals(ring: &Path) -> bool {
    use ringtap_core::heap::names::NameWord;
    use ringtap_core::heap::{Heap, copy_reserved, follow};
    use ringtap_core::kernels::{EntryWord, Totals};

    let file = std::fs::File::open(ring).unwrap();
    let extension = ringtap_core::dead_ring::recognize(&file).unwrap().unwrap();
    let section = extension.section(ringtap_core::extension::Section::HEAP).unwrap();
    let copy = copy_reserved(&file, section).unwrap();
    let heap = Heap::open(copy.words()).unwrap();
    heap.names().unwrap().iter().any(|name| {
        let totals = Totals::at(heap, follow(&name[NameWord::Totals])).unwrap();
        follow(&totals.entry[EntryWord::ResetSequence]) % 2 == 1
    })
}

fn churn_to_the_end(max_lanes: u32, troubles: &[&str]) {
    const THREADS: u64 = 320;
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let writer = start_churn(&scratch, THREADS, max_lanes, troubles);
    let writer = std::thread::spawn(|| writer.finish().success());
    watch_lifetimes(&open(&ring), || writer.is_finished());
    writer.join().unwrap();

    let case = format!("{max_lanes} lanes, {troubles:?}");
    let tally = Tally::open(&scratch.path("tally"));
    assert_matches_tally(&ring, &tally, &case);
    let interruptions = *tally.range(Count::Interruptions).end();
    assert_eq!(interruptions >= THREADS / 2, troubles.contains(&"signals"), "{case}");
    assert_eq!(*tally.range(Count::GuardsEnded).end(), 60 * THREADS + interruptions, "{case}");
    let usage = lane_usage(&ring);
    assert_eq!(usage.threads_without_lane > 0, max_lanes < 64, "{case}: {usage:?}");
    assert_eq!(open(&ring).open_executions().unwrap(), [], "{case}");
}

#[test]
fn totals_are_exact_from_64_threads_that_come_and_go() {
    for max_lanes in [256, 16, 0] {
        churn_to_the_end(max_lanes, &[]);
    }
}

#[test]
fn totals_are_exact_with_each_trouble_by_itself() {
    for trouble in TROUBLES {
        churn_to_the_end(256, &[trouble]);
    }
}

#[test]
fn totals_are_exact_with_all_troubles_and_too_few_lanes() {
    churn_to_the_end(16, &TROUBLES);
}

/// `KILLS=1000 cargo test -p ringtap-tests --test lane_totals` is the long run.
#[test]
fn a_kill_at_a_random_moment_loses_no_finished_record() {
    let kills: u64 = std::env::var("KILLS").map_or(40, |kills| kills.parse().unwrap());
    for round in 0..kills {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let troubles = if round % 4 == 0 { &[][..] } else { &TROUBLES };
        let writer = start_churn(&scratch, u64::MAX, 16, troubles);
        let tally = Tally::open(&scratch.path("tally"));
        let moment = round * 7919 % 12_000;
        let has_come = || *tally.range(Count::Executions).start() > moment;
        std::thread::scope(|scope| {
            let killer = scope.spawn(|| {
                wait_until("the threads have recorded enough", has_come);
                writer.kill()
            });
            watch_lifetimes(&open(&ring), || killer.is_finished());
        });
        assert_eq!(open(&ring).writer_state().unwrap(), WriterState::Crashed);
        assert_matches_tally(&ring, &tally, &format!("round {round}"));
    }
}

fn create(ring: &Path) -> Kernels {
    Kernels::create(&Options::new().path(ring).capacity(16)).unwrap()
}

#[test]
fn thousands_of_threads_in_sequence_share_one_lane() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = create(&ring);
    let run_thread = || {
        on_thread("short", || {
            kernels.kernel("k").record(MICROSECOND, true);
            drop(kernels.time("timed"));
            kernels.reset_metrics("timed");
        })
    };
    run_thread();
    let used = used_bytes(&ring);
    (1..2000).for_each(|_| run_thread());
    let usage = lane_usage(&ring);
    assert_eq!((usage.lanes, usage.threads_without_lane, usage.shared_executions), (1, 0, 0));
    assert_eq!(used_bytes(&ring), used);
    assert_eq!(kernel(&ring, "k").metrics.latency.sum(), 2000 * 1000);
    assert_eq!(lifetime_count(&kernel(&ring, "timed")), 2000);
}

#[test]
fn a_thread_local_destructor_records_in_its_threads_lane() {
    struct RecordsWhenDropped(Kernel);
    impl Drop for RecordsWhenDropped {
        fn drop(&mut self) {
            drop(self.0.start());
        }
    }
    thread_local!(static LAST_WORDS: RefCell<Option<RecordsWhenDropped>> = const { RefCell::new(None) });

    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = create(&ring);
    let handle = kernels.kernel("k");
    // Destructors run in an order that depends on whether the thread recorded before or after.
    for (name, before, after) in [("never", 0, 0), ("before", 1, 0), ("after", 0, 1)] {
        on_thread(name, || {
            (0..before).for_each(|_| drop(handle.start()));
            LAST_WORDS.set(Some(RecordsWhenDropped(handle.clone())));
            (0..after).for_each(|_| drop(handle.start()));
        });
    }
    let threads = timeline(&ring).threads;
    let mut found = Vec::from_iter(threads.iter().map(|it| (&*it.thread.name, it.finished.len())));
    found.sort();
    assert_eq!(found, [("after", 2), ("before", 2), ("never", 1)]);
    assert_eq!((kernels.metrics("k").executions, lane_usage(&ring).shared_executions), (5, 0));
}

#[test]
fn one_thread_keeps_one_lane_in_each_of_many_rings() {
    let scratch = Scratch::new();
    let paths = Vec::from_iter((0..12).map(|number| scratch.path(number.to_string())));
    let rings = Vec::from_iter(paths.iter().map(|path| create(path)));
    for _ in 0..100 {
        // Each guard ends after the thread has used all the other rings.
        let _guards = Vec::from_iter(rings.iter().map(|ring| ring.time("timed")));
        for (ns, ring) in (0..).zip(&rings) {
            ring.kernel("k").record(Duration::from_nanos(ns), true);
        }
    }
    for (ns, path) in (0..).zip(&paths) {
        let metrics = kernel(path, "k").metrics;
        assert_eq!((metrics.executions, metrics.latency.sum()), (100, 100 * ns));
        assert_eq!((lane_usage(path).lanes, lane_usage(path).shared_executions), (1, 0));
        assert_eq!(timeline(path).threads[0].finished.len(), 100);
    }
}

#[test]
fn a_new_ring_never_gets_a_closed_rings_lane() {
    let scratch = Scratch::new();
    // The allocator and `mmap` soon give a ring the addresses of the one that was just closed.
    for round in 0..30 {
        let ring = scratch.path(round.to_string());
        let kernels = create(&ring);
        drop(kernels.time("k"));
        drop(kernels);
        let usage = lane_usage(&ring);
        assert_eq!((usage.lanes, usage.shared_executions), (1, 0));
        assert_eq!(timeline(&ring).threads[0].finished.len(), 1);
    }
}

#[test]
fn racing_starts_and_ends_by_id_are_exact() {
    const THREADS: u64 = 4;
    const ROUNDS: u64 = 300;
    let scratch = Scratch::new();
    let kernels = &create(&scratch.path("ring"));
    // Each kernel begins with no lock, and needs one from when an execution crosses threads.
    let ids = &Vec::from_iter((0..40).map(|number| number.to_string()));
    let together = &Barrier::new(THREADS as usize);
    let (to_ender, handed_over) = mpsc::channel::<(&str, u64)>();
    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            let to_ender = to_ender.clone();
            scope.spawn(move || {
                for id in ids {
                    together.wait();
                    for round in 0..ROUNDS {
                        let start = 100 * round + 7 * thread;
                        kernels.record_execution_start(id, start);
                        if round % 100 == 50 + thread {
                            to_ender.send((id, start + 20)).unwrap();
                        } else {
                            kernels.record_execution_end(id, start + 20, true);
                        }
                    }
                }
            });
        }
        drop(to_ender);
        for (id, end) in handed_over {
            kernels.record_execution_end(id, end, true);
        }
    });
    for id in ids {
        let found = kernels.metrics(id);
        assert_eq!((found.executions, found.in_flight, found.anomalies), (THREADS * ROUNDS, 0, 0));
        assert_eq!(found.latency.sum(), u128::from(20 * THREADS * ROUNDS));
    }
}

/// A start or an end that one of three threads reports.
#[derive(Debug, Clone, Copy)]
struct Report {
    thread: usize,
    is_end: bool,
    at: u64,
}

/// Makes each report on its own thread, one after another. Returns the count, the total time and
/// the number of anomalies.
fn report_in_turn(reports: &[Report]) -> (u64, u128, u64) {
    let scratch = Scratch::new();
    let options = Options::new().path(scratch.path("ring")).capacity(4).max_kernels(1);
    let kernels = &Kernels::create(&options.timeline_records(16)).unwrap();
    let (done, wait_for_done) = mpsc::channel();
    std::thread::scope(|scope| {
        let threads = [(); 3].map(|()| {
            let (sender, receiver) = mpsc::channel::<Report>();
            let done = done.clone();
            scope.spawn(move || {
                for report in receiver {
                    if report.is_end {
                        kernels.record_execution_end("k", report.at, true);
                    } else {
                        kernels.record_execution_start("k", report.at);
                    }
                    done.send(()).unwrap();
                }
            });
            sender
        });
        for report in reports {
            threads[report.thread].send(*report).unwrap();
            wait_for_done.recv().unwrap();
        }
    });
    let found = kernels.metrics("k");
    (found.executions, found.latency.sum(), found.anomalies)
}

#[test]
fn a_late_end_is_counted_though_its_start_was_paired_long_ago() {
    let start = |thread, at| Report { thread, is_end: false, at };
    let end = |thread, at| Report { thread, is_end: true, at };
    // The executions are from 0 to 10, from 50 to 100, and from 200 to 210.
    let reports = [start(0, 0), start(1, 50), end(0, 100), start(0, 200), end(0, 210), end(2, 10)];
    assert_eq!(report_in_turn(&reports), (3, 70, 0));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..ProptestConfig::with_cases(300)
    })]

    #[test]
    fn count_and_total_are_exact_whichever_threads_report_and_in_whatever_order(
        executions in prop::collection::vec((0..300u64, 0..300u64, any::<[u8; 2]>(), [0..3usize, 0..3usize]), 0..7)
    ) {
        let mut reports = Vec::new();
        for &(start, length, [one, other], [starter, ender]) in &executions {
            reports.push((one.min(other), Report { thread: starter, is_end: false, at: start }));
            reports.push((one.max(other), Report { thread: ender, is_end: true, at: start + length }));
        }
        reports.sort_by_key(|&(order, report)| (order, report.is_end));
        let reports = Vec::from_iter(reports.into_iter().map(|(_, report)| report));
        let total = executions.iter().map(|it| u128::from(it.1)).sum();
        prop_assert_eq!(report_in_turn(&reports), (executions.len() as u64, total, 0), "{:?}", reports);
    }
}

/// A second start moves the first from its thread's share to the shared count.
#[test]
fn a_start_by_id_is_in_flight_in_every_copy_while_it_moves() {
    let scratch = Scratch::new();
    let kernels = Kernels::create(&Options::new().path(scratch.path("ring"))).unwrap();
    // It is odd while an execution is open.
    let phase = AtomicU64::new(0);
    let pause = |round: u64| (0..round % 512 * 4).for_each(|_| std::hint::spin_loop());
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 0..5000 {
                kernels.record_execution_start("k", 1);
                phase.fetch_add(1, SeqCst);
                pause(round);
                kernels.record_execution_start("k", 2);
                pause(round);
                phase.fetch_add(1, SeqCst);
                (3..5).for_each(|ns| kernels.record_execution_end("k", ns, true));
            }
        });
        while !writer.is_finished() {
            let before = phase.load(SeqCst);
            let in_flight = kernels.metrics("k").in_flight;
            assert!(in_flight > 0 || before.is_multiple_of(2) || phase.load(SeqCst) != before);
        }
    });
}
