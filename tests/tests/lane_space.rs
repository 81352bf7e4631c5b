//! Lanes and names fit in a small `/dev/shm`, and a full one costs no total.

use std::path::{Path, PathBuf};

use ringtap_reader::{Access, Batch, ReadOptions, Reader, Rows, SpanFeed};
use ringtap_tests::{
    Running, Scratch, Tmpfs, cannot_run, lane_usage, open, ring_with, ringtap, run, timeline,
    used_bytes, wait_until, workload,
};

const RANKS: usize = 8;
const THREADS: u64 = 4;
const BUDGET: u64 = 32 << 20;
/// What the threads of a rank record under each name: executions, failures, and the failures' time.
const PER_NAME: (u64, u64, u128) = (6 * THREADS, 5 * THREADS, 31_000_000 * THREADS as u128);

fn open_rank(ring: &Path, kind: &str, names: u64, variables: &[(&str, &str)]) -> Running {
    let mut command = workload("busy-rank", ring);
    command.args([kind, &names.to_string()]).envs(variables.iter().copied());
    let rank = Running::start(&mut command);
    wait_until("the rank reports", || !(rank.stdout() + &rank.stderr()).is_empty());
    assert_eq!(rank.stderr(), "");
    rank
}

fn run_ranks(ranks: &mut [Running]) {
    ranks.iter_mut().for_each(|rank| rank.send("go\n"));
    ranks.iter().for_each(|rank| rank.wait_for_stdout("done\n"));
}

fn assert_every_name_is_exact(ring: &Path, names: u64) {
    let kernels = open(ring).kernels().unwrap().unwrap().kernels;
    assert_eq!(kernels.len() as u64, names, "{:?}", lane_usage(ring));
    for kernel in kernels {
        let metrics = kernel.metrics;
        assert_eq!((metrics.executions, metrics.failed), (PER_NAME.0, PER_NAME.1), "{}", kernel.id);
        assert!(metrics.latency.sum() >= PER_NAME.2, "{}", kernel.id);
    }
}

fn assert_every_thread_is_in_the_timeline(ring: &Path) {
    let timeline = timeline(ring);
    let found = (timeline.threads.len() as u64, timeline.missed);
    assert_eq!(found, (THREADS + 1, 0), "{:?}", lane_usage(ring));
}

fn print_usage(ring: &Path) {
    println!("{} KiB, {:?}", used_bytes(ring) >> 10, lane_usage(ring));
}

#[test]
fn four_thousand_names_work_by_default() {
    for kind in ["tracer", "global"] {
        let Some(shm) = Tmpfs::new("64m") else { return };
        let ring = shm.path("rings/ring");
        let mut rank = [open_rank(&ring, kind, 4096, &[])];
        run_ranks(&mut rank);
        print_usage(&ring);
        assert_every_name_is_exact(&ring, 4096);
    }
}

#[test]
fn thousands_of_names_leave_later_threads_their_timelines() {
    let Some(shm) = Tmpfs::new("64m") else { return };
    let ring = shm.path("rings/ring");
    run(workload("many-threads", &ring).args(["4000", "32"])).success();
    assert_eq!(open(&ring).open_executions().unwrap().len(), 32, "{:?}", lane_usage(&ring));
}

/// The main thread takes a lane too, so one of the 64 gets none.
fn start_64_threads(ring: &Path, budget: &str) -> Running {
    let mut command = workload("many-threads", ring);
    let rank = Running::start(command.args(["1", "64"]).env("RINGTAP_BUDGET", budget));
    rank.wait_for_stdout("done\n");
    rank
}

#[test]
fn many_threads_get_timelines_without_taking_another_ranks_room() {
    let Some(shm) = Tmpfs::new("64m") else { return };
    let ring = shm.path("rings/ring");
    let _rank = start_64_threads(&ring, "32M");
    print_usage(&ring);
    assert!(used_bytes(&ring) <= BUDGET / RANKS as u64);
    let shown = open(&ring).open_executions().unwrap().len() as u64;
    assert!(shown >= 18, "{shown}");
    assert_eq!(timeline(&ring).open_without_thread.unwrap()["wait"], 64 - shown);
}

#[test]
fn a_smaller_budget_does_not_give_many_threads_a_larger_ring() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let _rank = start_64_threads(&ring, "31M");
    assert!(used_bytes(&ring) <= BUDGET / RANKS as u64, "{}", used_bytes(&ring));
}

#[test]
fn timelines_come_before_rows_when_little_of_the_budget_is_left() {
    let scratch = Scratch::new();
    // This takes 96 MiB, and leaves less than an eighth of the budget.
    let _other = ring_with(&scratch.path("other"), 1 << 21, []);
    let ring = scratch.path("ring");
    let _rank = start_64_threads(&ring, "104M");
    assert_eq!(open(&ring).open_executions().unwrap().len(), 63, "{:?}", lane_usage(&ring));
}

#[test]
fn a_program_that_locks_all_its_memory_does_not_fill_the_hole() {
    for when in ["before", "after"] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let writer = Running::start(workload("locked-memory", &ring).arg(when));
        writer.wait_for_stdout("locked\n");
        if writer.stdout() != "locked\n" {
            return cannot_run("this user may not lock all of a process's memory");
        }
        assert_eq!(open(&ring).kernels().unwrap().unwrap().aggregate().executions, 2000);
        assert!(used_bytes(&ring) < ring.metadata().unwrap().len() / 4, "{}", used_bytes(&ring));
    }
}

#[test]
fn a_file_system_that_fills_up_costs_no_total_and_is_counted() {
    const NAMES: u64 = 3000;
    for kind in ["tracer", "global"] {
        // With the whole file system as its budget, the writer learns that it is full only by trying.
        for budget in ["32M", "64M"] {
            let Some(shm) = Tmpfs::new("64m") else { return };
            let ring = shm.path("rings/ring");
            let mut rank = open_rank(&ring, kind, NAMES, &[("RINGTAP_BUDGET", budget)]);
            shm.fill();
            rank.send("go\n");
            rank.finish().success();
            print_usage(&ring);

            let table = open(&ring).kernels().unwrap().unwrap();
            let all = table.aggregate();
            assert_eq!((all.executions, all.failed), (NAMES * PER_NAME.0, NAMES * PER_NAME.1));
            let (other, named) = table.kernels.split_last().unwrap();
            assert!(other.id == "(other)" && named.len() >= 128, "{}", named.len());
            assert!(named.iter().all(|kernel| kernel.metrics.executions == PER_NAME.0));
            let usage = lane_usage(&ring);
            assert!(usage.is_out_of_room_for_names && usage.shared_executions > 0, "{usage:?}");
            assert_eq!(usage.lanes + usage.threads_without_lane, THREADS + 1, "{usage:?}");
            // The name of the last mark may find no room either.
            let missed_guards = usage.threads_without_lane * NAMES;
            assert!(
                (missed_guards..=missed_guards + 1).contains(&usage.missed_records),
                "{usage:?}"
            );
        }
    }
}

fn rank_paths(shm: &Tmpfs, run: &str) -> [PathBuf; RANKS] {
    std::array::from_fn(|rank| shm.path(&format!("rings/{run}-{rank}")))
}

/// Starts the ranks. Either all open their rings first, or each is busy before the next.
fn run_job(paths: &[PathBuf], kind: &str, names: u64, is_staggered: bool) -> Vec<Running> {
    let mut ranks = Vec::new();
    for path in paths {
        let mut rank = [open_rank(path, kind, names, &[])];
        if is_staggered {
            run_ranks(&mut rank);
        }
        ranks.extend(rank);
    }
    if !is_staggered {
        run_ranks(&mut ranks);
    }
    ranks
}

#[test]
fn eight_processes_with_the_process_wide_ring_fit_in_dockers_budget_again_and_again() {
    for is_staggered in [false, true] {
        let Some(shm) = Tmpfs::new("64m") else { return };
        // The second run has the first one's names, and the third has new ones.
        for run in ["a", "a", "b"] {
            let paths = rank_paths(&shm, run);
            let mut ranks = run_job(&paths, "global", 500, is_staggered);
            for path in &paths {
                print_usage(path);
                assert_every_name_is_exact(path, 500);
                assert_every_thread_is_in_the_timeline(path);
            }
            println!("run {run}: {} KiB", shm.used_bytes() >> 10);
            assert!(paths.iter().map(|path| used_bytes(path)).sum::<u64>() <= BUDGET);
            assert!(shm.used_bytes() <= BUDGET + ringtap_core::evictions::MAX_LEN);
            ranks.pop().unwrap().kill();
            ranks.into_iter().for_each(|rank| drop(rank.finish().success()));
        }
    }
}

#[test]
fn eight_default_tracers_all_get_rings_though_each_is_busy_before_the_next_starts() {
    let Some(shm) = Tmpfs::new("64m") else { return };
    let paths = rank_paths(&shm, "a");
    // A ring grows past its eighth of the budget only for more names than these.
    let _ranks = run_job(&paths, "tracer", 128, true);
    println!("{} KiB", shm.used_bytes() >> 10);
    for path in &paths {
        print_usage(path);
        assert_every_name_is_exact(path, 128);
        assert_every_thread_is_in_the_timeline(path);
    }
}

fn read_in_every_way(path: &Path, copy: &Path) {
    let ring = open(path);
    assert!(ring.status().unwrap().attempted > Some(0));
    assert!(ring.kernels().unwrap().is_some() && ring.spans().unwrap().is_some());
    assert!(ring.timeline().unwrap().is_some() && ring.lane_usage().unwrap().is_some());
    assert!(ring.open_executions().unwrap().is_empty() && ring.values().unwrap().is_empty());
    ring.ending().unwrap();
    let mut history = ring.stored(Rows::History).unwrap();
    while history.next_events().unwrap().is_some() {}
    ring.snapshot(&std::fs::File::create(copy).unwrap()).unwrap();
    for command in ["info", "dump --history", "stats", "trace export"] {
        run(ringtap().args(command.split(' ')).arg(path)).success();
    }
    for access in [Access::Watch, Access::Consume] {
        let mut reader = Reader::open(path, &ReadOptions::new(), access).unwrap();
        // Some rows and spans are left, for the next reading of the same ring.
        reader.poll(100, &mut Batch::new()).unwrap();
        reader.commit(usize::MAX);
        let mut spans = Vec::new();
        SpanFeed::open(reader.ring()).unwrap().unwrap().poll(&reader, 100, &mut spans).unwrap();
        assert_eq!(spans.len(), 100);
    }
}

#[test]
fn reading_never_makes_a_ring_grow() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let copies = Scratch::new();
    let mut rank = [open_rank(&ring, "global", 100, &[("RINGTAP_MAX_LANES", "1024")])];
    run_ranks(&mut rank);
    let assert_stays_as_large = |path: &Path, copy: &str| {
        let used = used_bytes(path);
        read_in_every_way(path, &copies.path(copy));
        assert_eq!(used_bytes(path), used, "{copy}");
        used
    };
    let live = assert_stays_as_large(&ring, "live");
    assert!(live < ring.metadata().unwrap().len(), "the ring has no holes to fill");
    assert_stays_as_large(&copies.path("live"), "a snapshot");
    drop(rank);
    assert_stays_as_large(&ring, "dead");
    let _next = ring_with(&scratch.path("next"), 16, []);
    assert!(assert_stays_as_large(&ring, "shrunk") < live / 2);
}
