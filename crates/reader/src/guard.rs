//! Outlives a file that is cut short under its mapping, as NIXL's is at a restart.
//!
//! Touching a lost page raises SIGBUS. If this thread is guarding that mapping, the handler puts
//! zeroes in its place and the work runs on to its end, where its result is thrown away.
//!
//! The program may replace our handler later, as Python's `faulthandler` does. Ours then takes its
//! place only while a read is under way, so that at all other times the program's choice stands.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering, compiler_fence};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use libc::{c_int, c_void, siginfo_t};
use ringtap_core::mapping::Mapping;

use crate::Cause;

thread_local! {
    static GUARDING: Cell<*const Guarded> = const { Cell::new(ptr::null()) };
    /// How many [`SigbusHandler`]s this thread holds.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Held across a fork, so that the child gets a free mutex.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Holders>>>> = const { Cell::new(None) };
}

/// The handler from before the first read, which gets every signal that is not ours.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();
/// The program's later handler, while ours stands in for it.
static DISPLACED: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());
static HOLDERS: Mutex<Holders> = Mutex::new(Holders { threads: 0, seen: Vec::new() });

struct Holders {
    threads: usize,
    /// Each handler that was ever displaced. They are leaked, since a signal may be using one.
    seen: Vec<&'static libc::sigaction>,
}

/// Keeps our handler installed. Taking one costs a system call unless the thread has another, so a
/// program that leaves SIGBUS alone can hold one throughout.
#[doc(hidden)]
#[derive(Debug)]
pub struct SigbusHandler(PhantomData<*const ()>);

impl SigbusHandler {
    /// Makes sure that our handler is the current one.
    #[inline]
    pub fn hold() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            install_fork_handlers();
            let mut holders = holders();
            holders.threads += 1;
            PREVIOUS.get_or_init(|| swap_action(Some(&our_action())));
            let current = swap_action(None);
            if !is_ours(&current) {
                // Release: pairs with the acquire in `take_displaced`, and shows the action.
                DISPLACED.store(ptr::from_ref(holders.keep(current)).cast_mut(), Ordering::Release);
                swap_action(Some(&our_action()));
            }
        }
        Self(PhantomData)
    }
}

impl Drop for SigbusHandler {
    #[inline]
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) > 1 {
            return;
        }
        let mut holders = holders();
        holders.threads -= 1;
        if holders.threads == 0
            && let Some(theirs) = take_displaced()
            && is_ours(&swap_action(None))
        {
            swap_action(Some(theirs));
        }
    }
}

impl Holders {
    fn keep(&mut self, action: libc::sigaction) -> &'static libc::sigaction {
        let key = |action: &libc::sigaction| (action.sa_sigaction, action.sa_flags);
        self.seen.iter().copied().find(|seen| key(seen) == key(&action)).unwrap_or_else(|| {
            let kept = Box::leak(Box::new(action));
            self.seen.push(kept);
            kept
        })
    }
}

fn holders() -> MutexGuard<'static, Holders> {
    HOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn install_fork_handlers() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn before() {
        FORKING.set(Some(ManuallyDrop::new(holders())));
    }
    extern "C" fn in_parent() {
        drop(FORKING.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn in_child() {
        if let Some(mut holders) = FORKING.take().map(ManuallyDrop::into_inner) {
            holders.threads = usize::from(DEPTH.get() > 0);
        }
    }
    // The flag guards no other data.
    if !INSTALLED.load(Ordering::Relaxed) && !INSTALLED.swap(true, Ordering::Relaxed) {
        // SAFETY: the handlers take no arguments and don't unwind, and the C library removes them
        // if this code is unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

fn take_displaced() -> Option<&'static libc::sigaction> {
    // SAFETY: the pointer is null or comes from `Holders::keep`, which leaks what it returns.
    // Acquire: pairs with the release in `SigbusHandler::hold`.
    unsafe { DISPLACED.swap(ptr::null_mut(), Ordering::Acquire).as_ref() }
}

/// A mapping that is touched only within [`Guarded::run`].
#[derive(Debug)]
pub(crate) struct Guarded {
    mapping: Arc<Mapping>,
    /// Only the faulting thread's own handler sets it, so relaxed accesses do.
    cut: AtomicBool,
}

impl Guarded {
    pub(crate) fn new(mapping: Arc<Mapping>) -> Self {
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
        let _handler = SigbusHandler::hold();
        let restore = Restore(GUARDING.replace(self));
        // With its twin in `Restore`, this keeps the work between the two stores the handler reads.
        compiler_fence(Ordering::SeqCst);
        let result = work(&self.mapping);
        drop(restore);
        if self.cut.load(Ordering::Relaxed) { Err(Cause::Changed) } else { Ok(result) }
    }
}

fn our_action() -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = on_sigbus as *const () as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    action
}

fn is_ours(action: &libc::sigaction) -> bool {
    action.sa_sigaction == our_action().sa_sigaction && action.sa_flags & libc::SA_SIGINFO != 0
}

/// Installs `new`, if it is given, and returns the action from before.
fn swap_action(new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and both pointers outlive the call. `new` is either
    // ours, whose handler has the signature that `SA_SIGINFO` calls for, or was installed before.
    unsafe {
        let mut before = std::mem::zeroed();
        libc::sigaction(libc::SIGBUS, new.map_or(ptr::null(), ptr::from_ref), &mut before);
        before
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
    if let Some(theirs) = take_displaced() {
        // A fault happens again once we return, and then goes to the program's own handler.
        swap_action(Some(theirs));
        if !is_fault {
            // SAFETY: `raise` may be called in a handler.
            unsafe { libc::raise(signal) };
        }
        return;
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
