//! Detects forks, and detaches a child from its parent's rings.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::gate;
use super::interruptions::BlockedSignals;
use crate::lanes::thread::Busy;

/// Whether [`before_fork`] has ever run. Until then a child leaves the thread-locals alone, because in
/// a shared library their first use allocates. Only the forking thread's own store matters.
static HAS_PREPARED: AtomicBool = AtomicBool::new(false);

/// How many forks lie between the first process and this one.
static FORK_DEPTH: AtomicU64 = AtomicU64::new(0);

// These variables have no destructors, so they also work while their thread is exiting.
thread_local! {
    /// Keeps a signal handler in the child from writing to a ring that is still the parent's.
    static SIGNALS_ACROSS_FORK: Cell<Option<ManuallyDrop<BlockedSignals>>> = const { Cell::new(None) };
    /// How many calls of [`before_fork`] still wait for their [`after_fork`].
    static UNMATCHED_CALLS: Cell<usize> = const { Cell::new(0) };
    /// The id of the process that is forking. It is set while the gate counts this thread's fork.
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

/// Makes other threads' forks wait until the guard is dropped.
pub(super) fn hold_off_forks() -> gate::NoForks {
    // The host's own fork handlers may open a ring, and this thread is then forking itself.
    gate::NoForks::new(FORKING_PID.get().is_some())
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
        begin_generation();
        allow_lanes();
    }
}

fn begin_generation() {
    FORK_DEPTH.fetch_add(1, Ordering::Relaxed);
    gate::reset_in_child();
    super::disown_in_child();
}

fn allow_lanes() {
    drop(BUSY_ACROSS_FORK.take().map(ManuallyDrop::into_inner));
}

pub(super) extern "C" fn before_fork() {
    HAS_PREPARED.store(true, Ordering::Relaxed);
    // The handlers may have been installed twice, so this may be the second call for one fork.
    let signals = SIGNALS_ACROSS_FORK.take();
    SIGNALS_ACROSS_FORK.set(signals.or_else(|| Some(ManuallyDrop::new(BlockedSignals::new()))));
    UNMATCHED_CALLS.set(UNMATCHED_CALLS.get() + 1);
    detect_fork_early();
    if FORKING_PID.replace(Some(std::process::id())).is_none() {
        gate::begin_fork();
    }
    if let Some(busy) = Busy::mark() {
        BUSY_ACROSS_FORK.set(Some(ManuallyDrop::new(busy)));
    }
}

/// Undoes [`before_fork`], in the parent and in the child. The two are installed together, so they nest.
///
/// Only the outermost call acts. A handler inside it, such as that of another copy of this library,
/// may save the mask that `before_fork` set and put it back. If that came last, the signals would
/// stay blocked, even after `exec`.
pub(super) extern "C" fn after_fork() {
    UNMATCHED_CALLS.set(UNMATCHED_CALLS.get().saturating_sub(1));
    if UNMATCHED_CALLS.get() > 0 {
        return;
    }
    // In a child, `after_fork_in_child` has already taken this.
    if FORKING_PID.take().is_some() {
        gate::end_fork();
    }
    allow_lanes();
    drop(SIGNALS_ACROSS_FORK.take().map(ManuallyDrop::into_inner));
}

/// Unlike the other handlers, this one is installed when this code is loaded. So it also runs after a
/// fork that [`before_fork`] did not see.
pub(super) extern "C" fn after_fork_in_child() {
    let has_prepared = HAS_PREPARED.load(Ordering::Relaxed);
    match has_prepared.then(|| SIGNALS_ACROSS_FORK.take()).flatten() {
        Some(signals) => {
            become_child();
            // The host's handlers run next, and the threads that they start inherit the mask.
            signals.restore();
            SIGNALS_ACROSS_FORK.set(Some(signals));
        }
        None => begin_generation(),
    }
}
