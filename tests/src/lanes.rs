//! Threads, and what a reader finds in their lanes.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ringtap_reader::{KernelEntry, LaneUsage, Timeline};

use crate::open;

/// The calling thread's Linux id.
pub fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

/// Runs `work` on a new thread, and returns once Linux has forgotten that thread. A join returns
/// a little earlier, when the thread's lane can't be taken over yet.
pub fn on_thread<T: Send>(name: &str, work: impl FnOnce() -> T + Send) -> T {
    let (id, result) = std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().name(name.into());
        builder.spawn_scoped(scope, || (thread_id(), work())).unwrap().join().unwrap()
    });
    while Path::new(&format!("/proc/self/task/{id}")).exists() {
        std::thread::yield_now();
    }
    result
}

#[track_caller]
pub fn kernel(ring: &Path, id: &str) -> KernelEntry {
    let kernels = open(ring).kernels().unwrap().unwrap().kernels;
    kernels.into_iter().find(|kernel| kernel.id == id).expect("the ring has the kernel")
}

/// The number of executions since a kernel's first use.
pub fn lifetime_count(kernel: &KernelEntry) -> u64 {
    kernel.lifetime.latency.iter().sum()
}

#[track_caller]
pub fn timeline(ring: &Path) -> Timeline {
    open(ring).timeline().unwrap().unwrap()
}

#[track_caller]
pub fn lane_usage(ring: &Path) -> LaneUsage {
    open(ring).lane_usage().unwrap().unwrap()
}

/// The bytes of a file that have pages.
pub fn used_bytes(path: &Path) -> u64 {
    path.metadata().unwrap().blocks() * 512
}
