//! How far apart two cores are. In a virtual machine that changes from one moment to the next,
//! and it moves contended results several times over.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use crate::harness::time;

/// A round trip longer than this left the cores' shared cache.
pub const FAR_NS: f64 = 250.0;
const TRIPS: u64 = 2000;

/// A cache line's round trip between two cores, or nothing on a single core.
pub fn round_trip_ns() -> Option<f64> {
    if cores().len() < 2 {
        return None;
    }
    let ball = CachePadded::new(AtomicU64::new(0));
    let times = on_cores(2, |side| {
        time(TRIPS, || {
            for turn in (side..2 * TRIPS).step_by(2) {
                // The ball carries no other data.
                while ball.load(Ordering::Relaxed) != turn {}
                ball.store(turn + 1, Ordering::Relaxed);
            }
        })
    });
    times.into_iter().reduce(f64::min)
}

/// Runs `work` on threads that start together, pinned to the first two cores in turn.
pub fn on_cores<T: Send>(threads: u64, work: impl Fn(u64) -> T + Sync) -> Vec<T> {
    on_cores_prepared(threads, || (), work)
}

/// Does what [`on_cores`] does, but each thread calls `prepare` before they start.
pub fn on_cores_prepared<T: Send, U>(
    threads: u64,
    prepare: impl Fn() -> U + Sync,
    work: impl Fn(u64) -> T + Sync,
) -> Vec<T> {
    let (barrier, arrived) = (Barrier::new(threads as usize), AtomicU64::new(0));
    let run = |index: u64| {
        pin(None, index);
        prepare();
        barrier.wait();
        // Waking from the barrier takes as long as thousands of pushes.
        arrived.fetch_add(1, Ordering::Relaxed);
        while arrived.load(Ordering::Relaxed) < threads {
            std::thread::yield_now();
        }
        work(index)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|index| scope.spawn(move || run(index))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a thread failed")).collect()
    })
}

/// Runs `sample` on threads that have each done their set-up with `prepare`, and returns the cost on
/// the slowest. With more threads than cores, that is scaled to the time that each had a core.
pub fn slowest_on_cores<T>(
    threads: u64,
    prepare: impl Fn() -> T + Sync,
    sample: impl Fn() -> f64 + Sync,
) -> f64 {
    let runs = on_cores_prepared(threads, prepare, |_| (Instant::now(), sample(), Instant::now()));
    let slowest = runs.iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("threads");
    if threads <= 2 {
        return slowest.1;
    }
    let start = runs.iter().map(|run| run.0).min().expect("threads");
    let end = runs.iter().map(|run| run.2).max().expect("threads");
    slowest.1 * (end - start).div_duration_f64(slowest.2 - slowest.0) * 2.0 / threads as f64
}

/// Pins a process, or this thread, to the first core or the second.
pub fn pin(process: Option<Pid>, side: u64) {
    let mut set = CpuSet::new();
    set.set(core(side));
    sched_setaffinity(process, &set).expect("pin a thread");
}

/// Returns the number of the first or the second core.
pub fn core(side: u64) -> usize {
    let cores = cores();
    cores[side as usize % cores.len().min(2)]
}

/// Those of the main thread, which is never pinned.
fn cores() -> Vec<usize> {
    let allowed = sched_getaffinity(Some(rustix::process::getpid())).expect("read the affinity");
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
}
