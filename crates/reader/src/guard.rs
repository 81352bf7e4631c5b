//! Outlives a file that is cut short under its mapping, as NIXL's is at a restart.
//!
//! Touching a lost page raises SIGBUS. If this thread is guarding that mapping, the handler puts
//! zeroes in its place and the work runs on to its end, where its result is thrown away.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use std::sync::{Arc, OnceLock};

use libc::{c_int, c_void, siginfo_t};
use ringtap_core::mapping::Mapping;

use crate::Cause;

thread_local! {
    static GUARDING: Cell<*const Guarded> = const { Cell::new(ptr::null()) };
}

static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// A mapping that is touched only within [`Guarded::run`].
#[derive(Debug)]
pub(crate) struct Guarded {
    mapping: Arc<Mapping>,
    /// Only the faulting thread's own handler sets it, so relaxed accesses do.
    cut: AtomicBool,
}

impl Guarded {
    pub(crate) fn new(mapping: Arc<Mapping>) -> Self {
        PREVIOUS.get_or_init(install);
        Self { mapping, cut: AtomicBool::new(false) }
    }

    /// Runs `work`, which may touch the mapping. After a cut, this and every later call fail.
    pub(crate) fn run<T>(&self, work: impl FnOnce(&Mapping) -> T) -> Result<T, Cause> {
        struct Restore(*const Guarded);
        impl Drop for Restore {
            fn drop(&mut self) {
                compiler_fence(Ordering::SeqCst);
                GUARDING.set(self.0);
            }
        }
        let restore = Restore(GUARDING.replace(self));
        // With its twin in `Restore`, this keeps the work between the two stores the handler reads.
        compiler_fence(Ordering::SeqCst);
        let result = work(&self.mapping);
        drop(restore);
        if self.cut.load(Ordering::Relaxed) { Err(Cause::Changed) } else { Ok(result) }
    }
}

fn install() -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, both pointers outlive the call, and `on_sigbus` has
    // the signature that `SA_SIGINFO` calls for.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = on_sigbus as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    }
}

extern "C" fn on_sigbus(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. `GUARDING` is null or points to a `Guarded` that
    // is borrowed by the `run` that this signal interrupted.
    let (code, address, guarded) =
        unsafe { ((*info).si_code, (*info).si_addr().addr(), GUARDING.get().as_ref()) };
    let is_fault = code > 0;
    if let Some(guarded) = guarded
        && is_fault
        && guarded.mapping.addresses().contains(&address)
    {
        guarded.cut.store(true, Ordering::Relaxed);
        if guarded.mapping.detach() {
            return;
        }
    }
    let previous =
        PREVIOUS.get().map_or((libc::SIG_DFL, 0), |action| (action.sa_sigaction, action.sa_flags));
    // SAFETY: `signal` and `raise` may be called in a handler. Any other value than those two is
    // the function that was installed before ours, and its flags give its signature.
    unsafe {
        match previous {
            (libc::SIG_IGN, _) if !is_fault => {}
            (libc::SIG_DFL | libc::SIG_IGN, _) => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            (handler, flags) if flags & libc::SA_SIGINFO != 0 => {
                std::mem::transmute::<usize, extern "C" fn(c_int, *mut siginfo_t, *mut c_void)>(
                    handler,
                )(signal, info, context);
            }
            (handler, _) => std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}
