//! Noticing a fork, and keeping one away from a lock that is half taken.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::shield::BlockedSignals;

/// Its holder has blocked its signals, so no handler can wait for its own thread.
static GATE: Mutex<()> = Mutex::new(());

/// How many forks lie between the first process and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Held across a fork. It has no destructor, so it works while its thread is ending too.
    static FORKING: Cell<Option<ManuallyDrop<NoForks>>> = const { Cell::new(None) };
    /// The id of the process that is forking. The child clears it once it has disowned the rings.
    static PARENT: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Notices a fork. Ask before taking a mutex, which a thread that is not in the child may hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Generation(u64);

impl Generation {
    /// Returns this process's generation. Forks are counted only after its first ring was made.
    pub(crate) fn current() -> Self {
        // It changes only in a new child, before that has a second thread.
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this process is a child of the one that took it.
    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

/// Other threads' forks wait while this exists. The gate opens before the signals are unblocked.
pub(crate) struct NoForks {
    _gate: Option<MutexGuard<'static, ()>>,
    _signals: BlockedSignals,
}

/// Don't allocate meanwhile: a waiting fork may hold the allocator's locks.
pub(crate) fn hold_off_forks() -> NoForks {
    let signals = BlockedSignals::new();
    // The host's own fork handlers may open a ring, and this thread then has the gate already.
    let forking = FORKING.take();
    let gate = forking.is_none().then(|| GATE.lock().unwrap_or_else(PoisonError::into_inner));
    FORKING.set(forking);
    NoForks { _gate: gate, _signals: signals }
}

/// A child's handlers run in the order of their installation, so the host's may come before ours.
pub(super) fn notice_early() {
    if PARENT.get().is_some_and(|parent| parent != std::process::id()) {
        become_child();
    }
}

fn become_child() {
    if PARENT.take().is_some() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        super::disown_in_child();
    }
}

pub(super) extern "C" fn before_fork() {
    // The handlers may be installed twice.
    FORKING.set(Some(FORKING.take().unwrap_or_else(|| ManuallyDrop::new(hold_off_forks()))));
    PARENT.set(Some(std::process::id()));
}

pub(super) extern "C" fn after_fork_in_parent() {
    PARENT.set(None);
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

pub(super) extern "C" fn after_fork_in_child() {
    become_child();
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}
