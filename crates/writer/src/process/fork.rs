//! Detects forks, and delays them while a writer is taking its lock.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::interruptions::BlockedSignals;
use crate::lanes::thread::Busy;

/// A fork waits for this mutex. Its holder always has its signals blocked, so a signal handler
/// can't deadlock by waiting for its own thread.
static FORK_GATE: Mutex<()> = Mutex::new(());

/// How many forks lie between the first process and this one.
static FORK_DEPTH: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The guard that the forking thread holds until the fork is over. This variable has no
    /// destructor, so it also works while its thread is exiting.
    static HELD_ACROSS_FORK: Cell<Option<ManuallyDrop<NoForks>>> = const { Cell::new(None) };
    /// The id of the process that is forking. The child clears it once it has disowned the rings.
    static FORKING_PID: Cell<Option<u32>> = const { Cell::new(None) };
    /// Keeps the forking thread out of its lanes, so that a record from one of the host's fork
    /// handlers takes a slow path. That path calls [`detect_fork_early`].
    static BUSY_ACROSS_FORK: Cell<Option<ManuallyDrop<Busy>>> = const { Cell::new(None) };
}

/// Detects whether a value was inherited through `fork`.
///
/// Check this before taking a mutex. In a child, the mutex may be held by a thread that exists only
/// in the parent.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Generation(u64);

impl Generation {
    /// Returns this process's generation. Forks are counted from when this code was loaded.
    #[inline]
    pub(crate) fn current() -> Self {
        // Relaxed is enough: the count changes only in a new child, before it has a second thread.
        Self(FORK_DEPTH.load(Ordering::Relaxed))
    }

    /// Returns how many forks lie between the first process and this generation.
    #[inline]
    pub(crate) fn depth(self) -> usize {
        self.0 as usize
    }

    /// Returns whether this process was forked from the one that called [`Generation::current`].
    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != FORK_DEPTH.load(Ordering::Relaxed)
    }
}

/// A guard that makes other threads' forks wait. The order of the fields matters: the gate must be
/// released before the signals are unblocked.
pub(crate) struct NoForks {
    _gate: Option<MutexGuard<'static, ()>>,
    _signals: BlockedSignals,
}

/// Makes other threads' forks wait until the guard is dropped.
///
/// Don't allocate while holding the guard, because a waiting fork may hold the allocator's locks.
pub(crate) fn hold_off_forks() -> NoForks {
    let signals = BlockedSignals::new();
    // The host's own fork handlers may open a ring, and this thread then already holds the gate.
    let forking = HELD_ACROSS_FORK.take();
    let gate = forking.is_none().then(|| FORK_GATE.lock().unwrap_or_else(PoisonError::into_inner));
    HELD_ACROSS_FORK.set(forking);
    NoForks { _gate: gate, _signals: signals }
}

/// Does the work of the child's fork handler now, if that handler has not run yet.
///
/// A child's handlers run in the order in which they were installed. So a handler of the host's may
/// open a ring or record before ringtap's handler has run. It must not take any of a parent's heap.
pub(crate) fn detect_fork_early() {
    if FORKING_PID.get().is_some_and(|parent| parent != std::process::id()) {
        become_child();
    }
}

fn become_child() {
    if FORKING_PID.take().is_some() {
        FORK_DEPTH.fetch_add(1, Ordering::Relaxed);
        super::disown_in_child();
        allow_lanes();
    }
}

fn allow_lanes() {
    drop(BUSY_ACROSS_FORK.take().map(ManuallyDrop::into_inner));
}

pub(super) extern "C" fn before_fork() {
    // The handlers may have been installed twice, so this thread may already hold the guard.
    let guard = HELD_ACROSS_FORK.take().unwrap_or_else(|| ManuallyDrop::new(hold_off_forks()));
    HELD_ACROSS_FORK.set(Some(guard));
    FORKING_PID.set(Some(std::process::id()));
    if let Some(busy) = Busy::mark() {
        BUSY_ACROSS_FORK.set(Some(ManuallyDrop::new(busy)));
    }
}

pub(super) extern "C" fn after_fork_in_parent() {
    FORKING_PID.set(None);
    allow_lanes();
    if let Some(guard) = HELD_ACROSS_FORK.take() {
        drop(ManuallyDrop::into_inner(guard));
    }
}

pub(super) extern "C" fn after_fork_in_child() {
    become_child();
    if let Some(guard) = HELD_ACROSS_FORK.take() {
        drop(ManuallyDrop::into_inner(guard));
    }
}
