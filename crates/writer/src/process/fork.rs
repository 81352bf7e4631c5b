//! Detects forks, and delays them while a writer is taking its lock.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use super::interruptions::BlockedSignals;
use crate::lanes::thread::Busy;

/// A fork waits for this mutex. Its holder always has its signals blocked, so a signal handler
/// can't deadlock by waiting for its own thread.
static FORK_GATE: Mutex<()> = Mutex::new(());
/// A fork that began before [`before_fork`] was installed does not wait for the gate. If a thread held
/// it at that moment, the child uses this one instead. The flag changes only in a new child.
static SPARE_GATE: Mutex<()> = Mutex::new(());
static USES_SPARE_GATE: AtomicBool = AtomicBool::new(false);

/// Whether [`before_fork`] has ever run. Until then a child leaves the thread-locals alone, because in
/// a shared library their first use allocates. Only the forking thread's own store matters.
static HAS_PREPARED: AtomicBool = AtomicBool::new(false);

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
    let gate = if USES_SPARE_GATE.load(Ordering::Relaxed) { &SPARE_GATE } else { &FORK_GATE };
    // The host's own fork handlers may open a ring, and this thread then already holds the gate.
    let gate = (!holds_gate()).then(|| gate.lock().unwrap_or_else(PoisonError::into_inner));
    NoForks { _gate: gate, _signals: signals }
}

fn holds_gate() -> bool {
    let guard = HELD_ACROSS_FORK.take();
    let is_held = guard.is_some();
    HELD_ACROSS_FORK.set(guard);
    is_held
}

/// Returns whether this is a fork handler of the host's, in the parent. It must not wait for another
/// thread, which may be waiting for the gate.
pub(crate) fn is_forking() -> bool {
    detect_fork_early();
    FORKING_PID.get().is_some()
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
    super::disown_in_child();
}

fn allow_lanes() {
    drop(BUSY_ACROSS_FORK.take().map(ManuallyDrop::into_inner));
}

/// The child's first handler. Unlike the others, it is installed when this code is loaded.
pub(super) extern "C" fn notice_fork() {
    if HAS_PREPARED.load(Ordering::Relaxed) && holds_gate() {
        return become_child();
    }
    if matches!(FORK_GATE.try_lock(), Err(TryLockError::WouldBlock)) {
        USES_SPARE_GATE.store(true, Ordering::Relaxed);
    }
    begin_generation();
}

pub(super) extern "C" fn before_fork() {
    HAS_PREPARED.store(true, Ordering::Relaxed);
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
    if let Some(guard) = HELD_ACROSS_FORK.take() {
        drop(ManuallyDrop::into_inner(guard));
    }
}
