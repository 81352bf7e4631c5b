//! Detects forks, and detaches a child from its parent's rings.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::gate;
use super::interruptions::SavedMask;
use crate::lanes::thread::Busy;

/// Whether [`before_fork`] has ever run. Until then a child leaves the thread-locals alone, because in
/// a shared library their first use allocates. Only the forking thread's own store matters.
static HAS_PREPARED: AtomicBool = AtomicBool::new(false);

/// How many forks lie between the first process and this one.
static FORK_DEPTH: AtomicU64 = AtomicU64::new(0);

// These variables have no destructors, so they also work while their thread is exiting.
thread_local! {
    /// The mask from before the fork that is under way. Signals are blocked across a fork, so that a
    /// signal handler in the child cannot write to a ring that is still the parent's.
    static MASK_BEFORE_FORK: Cell<Option<SavedMask>> = const { Cell::new(None) };
    /// The mask that [`after_fork`] restored last.
    static RESTORED_MASK: Cell<Option<SavedMask>> = const { Cell::new(None) };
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
pub(super) fn hold_off_forks(taking: gate::Taking) -> gate::NoForks {
    // The host's own fork handlers may open a ring, and this thread is then forking itself.
    gate::NoForks::new(taking, FORKING_PID.get().is_some())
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
    let mask = SavedMask::block_signals();
    // The handlers may have been installed twice, so this may be the second call for one fork.
    MASK_BEFORE_FORK.set(MASK_BEFORE_FORK.get().or(Some(mask)));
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
/// If one fork calls this twice, both calls restore the mask. A handler between them, such as that of
/// another copy of this library, may save the mask that `before_fork` set and put it back. If that
/// came last, the signals would stay blocked, even after `exec`.
pub(super) extern "C" fn after_fork() {
    // In a child, `after_fork_in_child` has already taken this.
    if FORKING_PID.take().is_some() {
        gate::end_fork();
    }
    allow_lanes();
    if let Some(mask) = MASK_BEFORE_FORK.take().or(RESTORED_MASK.get()) {
        mask.restore();
        RESTORED_MASK.set(Some(mask));
    }
}

/// Unlike the other handlers, this one is installed when this code is loaded. So it also runs after a
/// fork that [`before_fork`] did not see.
pub(super) extern "C" fn after_fork_in_child() {
    let has_prepared = HAS_PREPARED.load(Ordering::Relaxed);
    match has_prepared.then(|| MASK_BEFORE_FORK.take()).flatten() {
        Some(mask) => {
            become_child();
            // The host's handlers run next, and the threads that they start inherit the mask. But a
            // host that has blocked every signal itself relies on that until its handler has run.
            if !mask.has_other_code_blocked_all() {
                mask.restore();
            }
            MASK_BEFORE_FORK.set(Some(mask));
        }
        None => begin_generation(),
    }
}
