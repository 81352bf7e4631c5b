//! What the hooks for devices need of the C library, for `dlclose`, `fork`, `exit` and signals.
#![allow(unsafe_code)]

use std::ffi::c_void;

/// Stops `dlclose` from unloading the library that has this code.
pub(crate) fn keep_loaded(code: *const c_void) {
    // SAFETY: zeroes are a valid `Dl_info`, whose name lasts while the library is loaded. `RTLD_NOLOAD`
    // runs nothing. `dlerror` discards the error that a name such as the main program's would leave.
    unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        if libc::dladdr(code, &mut library) != 0 && libc::dlopen(library.dli_fname, flags).is_null()
        {
            libc::dlerror();
        }
    }
}

pub(crate) fn call_in_forked_child(handler: extern "C" fn()) {
    // SAFETY: the handler takes no arguments and doesn't unwind, and its code stays loaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

pub(crate) fn call_at_exit(handler: extern "C" fn()) {
    // SAFETY: as above.
    unsafe { libc::atexit(handler) };
}

/// A thread that `work` starts will take none of the program's signals.
pub(crate) fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: zeroes are a valid `sigset_t`, and both sets outlive the calls.
    unsafe {
        let mut all = std::mem::zeroed();
        let mut previous = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut previous);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut());
        result
    }
}
