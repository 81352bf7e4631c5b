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

/// A fork pauses no more often than this for a [`Taking::SharedLock`], which is about a second. The
/// limit is not a time, because that would also pass while the process is stopped or throttled.
const MOST_PAUSES: u32 = 10_000;

static FORKS: AtomicUsize = AtomicUsize::new(0);
static TAKING_RING_LOCK: AtomicUsize = AtomicUsize::new(0);
static TAKING_SHARED_LOCK: AtomicUsize = AtomicUsize::new(0);

/// The lock that a writer takes while forks wait.
#[derive(Clone, Copy)]
pub(super) enum Taking {
    /// The ring's lock. Taking it waits for no other thread, so a fork can wait until it is done.
    RingLock,
    /// A lock that the host uses too. The thread that holds it may be the one that forks, or may be
    /// waiting for that one, so a fork must not wait forever.
    SharedLock,
}

/// A guard that makes other threads' forks wait. Its thread's signals are blocked, so a signal
/// handler that forks can't wait for its own thread.
pub(super) struct NoForks {
    writers: &'static AtomicUsize,
    _signals: BlockedSignals,
}

impl NoForks {
    /// Waits for the forks that are under way, except this thread's own if it `is_forking`.
    ///
    /// Don't allocate while holding the guard, because a waiting fork may hold the allocator's locks.
    pub(super) fn new(taking: Taking, is_forking: bool) -> Self {
        let writers = match taking {
            Taking::RingLock => &TAKING_RING_LOCK,
            Taking::SharedLock => &TAKING_SHARED_LOCK,
        };
        let guard = Self { writers, _signals: BlockedSignals::new() };
        writers.fetch_add(1, SeqCst);
        let started = Instant::now();
        while FORKS.load(SeqCst) > is_forking.into() && started.elapsed() < LONGEST_WAIT {
            pause();
        }
        guard
    }
}

impl Drop for NoForks {
    fn drop(&mut self) {
        self.writers.fetch_sub(1, SeqCst);
    }
}

/// Counts a fork, once no writer holds a [`NoForks`]. Writers go first, so that a program which forks
/// all the time can't keep one waiting.
pub(super) fn begin_fork() {
    let must_wait = |pauses_left| {
        TAKING_RING_LOCK.load(SeqCst) > 0
            || (pauses_left > 0 && TAKING_SHARED_LOCK.load(SeqCst) > 0)
    };
    let mut pauses_left = MOST_PAUSES;
    loop {
        FORKS.fetch_add(1, SeqCst);
        if !must_wait(pauses_left) {
            return;
        }
        end_fork();
        while must_wait(pauses_left) {
            pause();
            pauses_left = pauses_left.saturating_sub(1);
        }
    }
}

pub(super) fn end_fork() {
    FORKS.fetch_sub(1, SeqCst);
}

/// Forgets the forks and the writers of the parent's threads, which a child does not have.
pub(super) fn reset_in_child() {
    FORKS.store(0, SeqCst);
    TAKING_RING_LOCK.store(0, SeqCst);
    TAKING_SHARED_LOCK.store(0, SeqCst);
}

/// Unlike the C library's sleep, this is not a point at which the thread can be cancelled.
fn pause() {
    let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 50_000 });
}
