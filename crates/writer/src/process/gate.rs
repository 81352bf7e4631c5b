//! Keeps forks apart from the moments in which a writer takes a lock that a child must not inherit.
//!
//! With the ring's lock, the child would keep the ring alive after its parent had died. With the lock
//! of the exit handlers or of the panic hook, the child would hang.
//!
//! Each side counts itself and then looks at the other's count. All those accesses are `SeqCst`, and
//! pair with each other: of a fork and a writer that arrive together, at least one sees the other.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::thread::{Timespec, nanosleep};

use super::interruptions::BlockedSignals;

/// A writer waits no longer than this for a fork. The fork may be in a handler of the host's that
/// waits for the writer's thread, and it then can't go on until that thread does.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

static FORKS: AtomicUsize = AtomicUsize::new(0);
static WRITERS: AtomicUsize = AtomicUsize::new(0);

/// A guard that makes other threads' forks wait. Its thread's signals are blocked, so a signal
/// handler that forks can't wait for its own thread.
pub(super) struct NoForks {
    _signals: BlockedSignals,
}

impl NoForks {
    /// Waits for the forks that are under way, except this thread's own if it `is_forking`.
    ///
    /// Don't allocate while holding the guard, because a waiting fork may hold the allocator's locks.
    pub(super) fn new(is_forking: bool) -> Self {
        let guard = Self { _signals: BlockedSignals::new() };
        WRITERS.fetch_add(1, SeqCst);
        let started = Instant::now();
        while FORKS.load(SeqCst) > is_forking.into() && started.elapsed() < LONGEST_WAIT {
            pause();
        }
        guard
    }
}

impl Drop for NoForks {
    fn drop(&mut self) {
        WRITERS.fetch_sub(1, SeqCst);
    }
}

/// Counts a fork, once no writer holds a [`NoForks`]. Writers go first, so that a program which forks
/// all the time can't keep one waiting.
pub(super) fn begin_fork() {
    // A panic hook that forks holds the hook's lock, and a writer may be waiting for that lock.
    let deadline = std::thread::panicking().then(|| Instant::now() + LONGEST_WAIT);
    let must_wait = || WRITERS.load(SeqCst) > 0 && deadline.is_none_or(|end| Instant::now() < end);
    loop {
        FORKS.fetch_add(1, SeqCst);
        if !must_wait() {
            return;
        }
        end_fork();
        while must_wait() {
            pause();
        }
    }
}

pub(super) fn end_fork() {
    FORKS.fetch_sub(1, SeqCst);
}

/// Forgets the forks and the writers of the parent's threads, which a child does not have.
pub(super) fn reset_in_child() {
    FORKS.store(0, SeqCst);
    WRITERS.store(0, SeqCst);
}

/// Unlike the C library's sleep, this is not a point at which the thread can be cancelled.
fn pause() {
    let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 50_000 });
}
