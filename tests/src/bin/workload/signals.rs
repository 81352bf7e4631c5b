//! Signals that interrupt a thread.
#![allow(unsafe_code)]

use std::ptr::null_mut;

const SIGNAL: libc::c_int = libc::SIGUSR1;
const INTERVAL: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 200_000 };

pub fn set_handler(handler: extern "C" fn(libc::c_int)) {
    // SAFETY: the handler has the right signature.
    let previous = unsafe { libc::signal(SIGNAL, handler as libc::sighandler_t) };
    assert_ne!(previous, libc::SIG_ERR);
}

/// Runs the handler on this thread before it returns.
pub fn interrupt_now() {
    // SAFETY: it takes no pointers.
    assert_eq!(unsafe { libc::raise(SIGNAL) }, 0);
}

/// Runs `work` while a timer keeps interrupting this thread, at whichever instruction it has reached.
pub fn interrupted_by_a_timer(work: impl FnOnce()) {
    let mut timer = null_mut();
    // SAFETY: zeroes are a valid `sigevent`, and each argument outlives its call.
    unsafe {
        let mut event: libc::sigevent = std::mem::zeroed();
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = SIGNAL;
        event.sigev_notify_thread_id = ringtap_tests::thread_id() as libc::c_int;
        // qemu has only 32 timers for a process.
        ringtap_tests::wait_until("a timer is free", || {
            libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0
        });
        let times = libc::itimerspec { it_interval: INTERVAL, it_value: INTERVAL };
        assert_eq!(libc::timer_settime(timer, 0, &times, null_mut()), 0);
    }
    work();
    // SAFETY: the timer exists, and is not used again.
    unsafe { libc::timer_delete(timer) };
}
