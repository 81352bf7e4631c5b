//! Protects a piece of work from the host's signal handlers and from thread cancellation. It also
//! keeps new files from getting the descriptor of a closed standard stream.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};

use libc::c_int;
use rustix::fs::{Mode, OFlags, fcntl_getfl};

const PTHREAD_CANCEL_DISABLE: c_int = 1;
/// The signals that a thread causes itself. They are not blocked, because raising one while it is
/// blocked would kill the process.
const FAULT_SIGNALS: [c_int; 6] =
    [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP];

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Runs `work`, and defers this thread's signals and cancellation until `work` has returned.
///
/// So a signal handler that calls `exit` never finds the allocator or a ring in the middle of a
/// change. This function is async-signal-safe if `work` is.
#[doc(hidden)]
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let _signals = BlockedSignals::new();
    let _cancellation = DisabledCancellation::new();
    let _streams = reserve_standard_streams();
    work()
}

/// The signal mask that this thread had before its asynchronous signals were blocked.
#[derive(Clone, Copy)]
pub(super) struct SavedMask(libc::sigset_t);

impl SavedMask {
    pub(super) fn block_signals() -> Self {
        // SAFETY: zeroes are a valid `sigset_t`, and both sets outlive the calls.
        unsafe {
            let mut blocked = std::mem::zeroed();
            let mut previous = std::mem::zeroed();
            libc::sigfillset(&mut blocked);
            for signal in FAULT_SIGNALS {
                libc::sigdelset(&mut blocked, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut previous);
            Self(previous)
        }
    }

    pub(super) fn restore(&self) {
        // SAFETY: the set outlives the call.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }

    /// Returns whether other code has blocked every signal since this mask was saved. `SIGSEGV`
    /// shows that, because [`Self::block_signals`] leaves it alone.
    pub(super) fn has_other_code_blocked_all(&self) -> bool {
        // SAFETY: zeroes are a valid `sigset_t`, and both sets outlive the calls.
        unsafe {
            let mut current = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut current);
            libc::sigismember(&current, libc::SIGSEGV) > libc::sigismember(&self.0, libc::SIGSEGV)
        }
    }
}

/// Blocks this thread's asynchronous signals. Dropping it restores the mask.
pub(super) struct BlockedSignals(SavedMask);

impl BlockedSignals {
    pub(super) fn new() -> Self {
        Self(SavedMask::block_signals())
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        self.0.restore();
    }
}

/// Disables this thread's cancellation until it is dropped. A cancellation would unwind through
/// ringtap's Rust frames, which aborts the process.
struct DisabledCancellation(c_int);

impl DisabledCancellation {
    fn new() -> Self {
        let mut previous = 0;
        // SAFETY: `previous` outlives the call.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous) };
        Self(previous)
    }
}

impl Drop for DisabledCancellation {
    fn drop(&mut self) {
        // SAFETY: the pointer outlives the call, which is not a cancellation point.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}

/// Occupies each of the descriptors 0 to 2 that the host has closed, with a placeholder that
/// refuses reads and writes. Otherwise a ring could be opened as descriptor 1, and another thread
/// could print into it.
fn reserve_standard_streams() -> [Option<Placeholder>; 3] {
    let mut may_be_free = true;
    std::array::from_fn(|_| {
        if !may_be_free {
            return None;
        }
        // `open` returns the lowest free descriptor, so a number above 2 means that none is closed.
        let opened = rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        let placeholder = opened.filter(|descriptor| descriptor.as_raw_fd() <= 2);
        may_be_free = placeholder.is_some();
        placeholder.map(|descriptor| Placeholder(Some(descriptor)))
    })
}

/// A descriptor that stands in for a closed standard stream until it is dropped.
struct Placeholder(Option<OwnedFd>);

impl Drop for Placeholder {
    fn drop(&mut self) {
        let Some(descriptor) = &self.0 else { return };
        let is_still_placeholder =
            fcntl_getfl(descriptor).is_ok_and(|flags| flags.contains(OFlags::PATH));
        if !is_still_placeholder {
            // Another thread may have put a stream of its own there with `dup2`, so leave it open.
            std::mem::forget(self.0.take());
        }
    }
}
