//! Keeps the host's signal handlers, thread cancellation and standard streams out of our way.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};

use libc::c_int;
use rustix::fs::{Mode, OFlags, fcntl_getfl};

const PTHREAD_CANCEL_DISABLE: c_int = 1;
/// The thread itself causes these, and blocking one would turn it into a kill.
const FAULTS: [c_int; 6] =
    [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP];

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Runs `work` with this thread's signals and cancellation put off until it has returned.
///
/// A handler that calls `exit` then never finds the allocator or a ring half changed. It is
/// async-signal-safe if `work` is.
#[doc(hidden)]
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let _signals = BlockedSignals::new();
    let _cancellation = DisabledCancellation::new();
    let _streams = reserve_standard_streams();
    work()
}

/// Blocks this thread's asynchronous signals. Dropping it restores the mask.
pub(super) struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    pub(super) fn new() -> Self {
        // SAFETY: zeroes are a valid `sigset_t`, and both sets outlive the calls.
        unsafe {
            let (mut blocked, mut previous) = std::mem::zeroed();
            libc::sigfillset(&mut blocked);
            for signal in FAULTS {
                libc::sigdelset(&mut blocked, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut previous);
            Self(previous)
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set outlives the call.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}

/// A cancellation unwinds through our frames, which aborts the process.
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

/// Fills those of descriptors 0 to 2 that the host has closed, with ones that refuse reads and
/// writes. Otherwise a ring could get number 1, and another thread would print into it.
fn reserve_standard_streams() -> [Option<Placeholder>; 3] {
    let mut may_be_free = true;
    std::array::from_fn(|_| {
        let open = || rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        let placeholder = may_be_free.then(open).flatten().filter(|it| it.as_raw_fd() <= 2);
        may_be_free = placeholder.is_some();
        placeholder.map(|descriptor| Placeholder(Some(descriptor)))
    })
}

struct Placeholder(Option<OwnedFd>);

impl Drop for Placeholder {
    fn drop(&mut self) {
        let is_ours =
            |it: &OwnedFd| fcntl_getfl(it).is_ok_and(|flags| flags.contains(OFlags::PATH));
        // Another thread may have put a stream of its own there with `dup2`.
        std::mem::forget(self.0.take_if(|descriptor| !is_ours(descriptor)));
    }
}
