//! Takes the launcher's signals one at a time, and gives the job the settings that the launcher was
//! started with.
//!
//! The signals are blocked and never handled, so the job inherits whichever of them were ignored.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGPIPE, SIGXFSZ, c_int, pid_t, sigset_t};

use crate::Host;

/// It is stored before there is a second thread.
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

// SAFETY: the loader calls each function in this section once, and this one ignores its arguments.
#[unsafe(link_section = ".init_array")]
#[used]
static AT_LOAD: extern "C" fn() = at_load;

/// Runs before Rust's start-up code, which ignores SIGPIPE.
extern "C" fn at_load() {
    WAS_SIGPIPE_IGNORED.store(is_ignored(SIGPIPE), Ordering::Relaxed);
}

fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, the call only fills `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == SIG_IGN
    }
}

fn set_ignored(signal: c_int, is_ignored: bool) {
    // SAFETY: neither value is a handler.
    unsafe { libc::signal(signal, if is_ignored { SIG_IGN } else { SIG_DFL }) };
}

/// One signal that was sent to this process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Received {
    pub(crate) signal: c_int,
    /// The process that sent it, or `None` if Linux did, as for Ctrl-C.
    pub(crate) sender: Option<pid_t>,
}

/// The calling thread's signals, blocked. Threads that it starts inherit that.
pub(crate) struct Blocked {
    blocked: sigset_t,
    original: sigset_t,
    was_sigchld_ignored: bool,
}

impl Blocked {
    /// Blocks every signal but those that a fault raises.
    pub(crate) fn new() -> Self {
        // A linker keeps an object file only if something refers to it.
        std::hint::black_box(&AT_LOAD);
        let was_sigchld_ignored = is_ignored(SIGCHLD);
        // Linux would otherwise reap the job, and its status would be lost.
        set_ignored(SIGCHLD, false);
        let mut blocked = empty_set();
        let mut original = empty_set();
        // SAFETY: both sets are initialized, and outlive the calls.
        unsafe {
            libc::sigfillset(&raw mut blocked);
            for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
                libc::sigdelset(&raw mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut original);
        }
        Self { blocked, original, was_sigchld_ignored }
    }

    /// Makes `command` start with the mask and the ignored signals that this process started with.
    pub(crate) fn undo_for(&self, command: &mut Command, host: Host) {
        let Self { original, was_sigchld_ignored, .. } = *self;
        let restore = move || {
            set_ignored(SIGCHLD, was_sigchld_ignored);
            // Python ignores these two before any of ringtap's code is loaded.
            set_ignored(
                SIGPIPE,
                host == Host::Native && WAS_SIGPIPE_IGNORED.load(Ordering::Relaxed),
            );
            if host == Host::Python {
                set_ignored(SIGXFSZ, false);
            }
            set_mask(libc::SIG_SETMASK, &original);
            Ok(())
        };
        // SAFETY: `restore` makes only async-signal-safe calls.
        unsafe { command.pre_exec(restore) };
    }

    /// Waits for a signal. It is async-signal-safe.
    pub(crate) fn next(&self) -> Received {
        loop {
            if let Some(received) = self.take(std::ptr::null()) {
                return received;
            }
        }
    }

    /// Returns a signal that has already arrived, if one has.
    pub(crate) fn waiting(&self) -> Option<Received> {
        self.within(Duration::ZERO)
    }

    /// Waits for a signal for at most `time`. A stop of this process ends the wait too.
    pub(crate) fn within(&self, time: Duration) -> Option<Received> {
        self.take(&libc::timespec {
            tv_sec: time.as_secs() as _,
            tv_nsec: time.subsec_nanos() as _,
        })
    }

    fn take(&self, timeout: *const libc::timespec) -> Option<Received> {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: the pointers are valid or null, and zeroes are a valid `siginfo_t`.
        let (signal, info) = unsafe {
            let signal = libc::sigtimedwait(&raw const self.blocked, info.as_mut_ptr(), timeout);
            (signal, info.assume_init())
        };
        // A signal that a process has sent has a code of 0 or less.
        // SAFETY: the field is a plain integer, and every byte of `info` is initialized.
        let sender = (info.si_code <= 0).then(|| unsafe { info.si_pid() });
        (signal > 0).then_some(Received { signal, sender })
    }

    /// Lets `signal` have its default effect on this process now. After a stop, it returns once the
    /// process is continued.
    pub(crate) fn suffer(&self, signal: c_int) {
        let mut only = empty_set();
        // SAFETY: the set is initialized.
        unsafe { libc::sigaddset(&raw mut only, signal) };
        // SAFETY: the call has no conditions.
        unsafe { libc::raise(signal) };
        set_mask(libc::SIG_UNBLOCK, &only);
        set_mask(libc::SIG_BLOCK, &only);
    }
}

impl Drop for Blocked {
    /// The signals that are waiting were meant for the job, which has ended.
    fn drop(&mut self) {
        while self.waiting().is_some() {}
        set_mask(libc::SIG_SETMASK, &self.original);
    }
}

fn empty_set() -> sigset_t {
    // SAFETY: on Linux, zeroes are the empty set.
    unsafe { std::mem::zeroed() }
}

fn set_mask(how: c_int, set: &sigset_t) {
    // SAFETY: the set outlives the call.
    unsafe { libc::pthread_sigmask(how, set, std::ptr::null_mut()) };
}

/// Returns whether this blocked signal has arrived, and has not been taken.
pub(crate) fn is_waiting(signal: c_int) -> bool {
    let mut waiting = empty_set();
    // SAFETY: the set is initialized, and outlives the calls.
    unsafe {
        libc::sigpending(&raw mut waiting);
        libc::sigismember(&raw const waiting, signal) == 1
    }
}

/// Sends any signal, which rustix's safe call can't do for a real-time one. Returns whether it could.
pub(crate) fn send(pid: u32, signal: c_int) -> bool {
    // SAFETY: the call has no conditions.
    unsafe { libc::kill(pid as pid_t, signal) == 0 }
}

/// In a container, the id of a group or a session can be 0, which rustix's calls don't allow for.
pub(crate) fn shares_process_group(pid: u32) -> bool {
    // SAFETY: the calls have no conditions.
    unsafe { libc::getpgid(pid as pid_t) == libc::getpgid(0) }
}

/// Returns whether the parent has this process's terminal, as the shell that started it does.
pub(crate) fn shares_session_with_parent() -> bool {
    // SAFETY: the calls have no conditions.
    unsafe { libc::getppid() != 0 && libc::getsid(libc::getppid()) == libc::getsid(0) }
}
