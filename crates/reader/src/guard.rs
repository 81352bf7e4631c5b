//! Survives the truncation of a mapped file, which happens to NIXL's file when NIXL restarts.
//!
//! An access to a lost page raises SIGBUS. If this thread is guarding that mapping, the handler
//! replaces the mapping with zeroes. The work then runs to its end, and its result is discarded.
//!
//! The program may install its own handler later, as Python's `faulthandler` does. The reader's
//! handler then displaces the program's only during a read, and puts it back afterwards.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering, compiler_fence, fence};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use libc::{c_int, c_void, siginfo_t};
use ringtap_core::mapping::Mapping;

use crate::Cause;

thread_local! {
    /// The mapping that this thread is guarding, or null.
    static GUARDING: Cell<*const GuardedMapping> = const { Cell::new(ptr::null()) };
    /// How many [`SigbusHandler`]s this thread holds.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Keeps `HOLDERS` locked during a fork, so that the child can unlock it.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Holders>>>> = const { Cell::new(None) };
}

/// The handler from before the first read. It receives the signals that the reader did not cause.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();
/// The program's later handler while the reader's handler displaces it, and otherwise null.
static DISPLACED: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());
static HOLDERS: Mutex<Holders> = Mutex::new(Holders { threads: 0, leaked_actions: Vec::new() });

struct Holders {
    /// How many threads hold a [`SigbusHandler`].
    threads: usize,
    /// Each handler that was ever displaced. They are leaked, since a signal may be using one.
    leaked_actions: Vec<&'static libc::sigaction>,
}

/// Keeps the reader's SIGBUS handler installed until this value is dropped.
///
/// Creating one costs a system call, unless the thread already holds another. So a program that
/// never changes the SIGBUS handler can save those calls by holding one all the time.
#[doc(hidden)]
#[derive(Debug)]
pub struct SigbusHandler(PhantomData<*const ()>);

impl SigbusHandler {
    /// Installs the reader's handler, unless it is installed already.
    #[inline]
    pub fn hold() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            install_fork_handlers();
            let mut holders = holders();
            holders.threads += 1;
            PREVIOUS.get_or_init(|| swap_action(Some(&our_action())));
            let current = swap_action(None);
            if !is_ours(&current) {
                let displaced = ptr::from_ref(holders.leak(current)).cast_mut();
                // Release: pairs with the acquire in `take_displaced`, which then sees the action.
                DISPLACED.store(displaced, Ordering::Release);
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
    /// Returns a copy of `action` that is never freed. Each distinct action is leaked only once.
    fn leak(&mut self, action: libc::sigaction) -> &'static libc::sigaction {
        for &known in &self.leaked_actions {
            if known.sa_sigaction == action.sa_sigaction && known.sa_flags == action.sa_flags {
                return known;
            }
        }
        let leaked = Box::leak(Box::new(action));
        self.leaked_actions.push(leaked);
        leaked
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
    // Relaxed: the flag guards no other data.
    if !INSTALLED.load(Ordering::Relaxed) && !INSTALLED.swap(true, Ordering::Relaxed) {
        // SAFETY: the handlers take no arguments and don't unwind, and the C library removes them
        // if this code is unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

fn take_displaced() -> Option<&'static libc::sigaction> {
    // SAFETY: the pointer is null or comes from `Holders::leak`, whose result is never freed.
    // Acquire: pairs with the release in `SigbusHandler::hold`.
    unsafe { DISPLACED.swap(ptr::null_mut(), Ordering::Acquire).as_ref() }
}

/// A mapping that may be accessed only within [`GuardedMapping::run`].
#[derive(Debug)]
pub(crate) struct GuardedMapping {
    mapping: Arc<Mapping>,
    /// The handler sets this before it replaces the mapping. Another thread that shares the mapping then
    /// reads zeroes without a fault of its own.
    truncated: AtomicBool,
}

impl GuardedMapping {
    pub(crate) fn new(mapping: Arc<Mapping>) -> Self {
        Self { mapping, truncated: AtomicBool::new(false) }
    }

    /// Runs `work`, which may access the mapping. If an access finds that the file was truncated,
    /// this call and every later call fail with [`Cause::Changed`].
    pub(crate) fn run<T>(&self, work: impl FnOnce(&Mapping) -> T) -> Result<T, Cause> {
        struct Restore(*const GuardedMapping);
        impl Drop for Restore {
            fn drop(&mut self) {
                compiler_fence(Ordering::SeqCst);
                GUARDING.set(self.0);
            }
        }
        let _handler = SigbusHandler::hold();
        let restore = Restore(GUARDING.replace(self));
        // Pairs with the fence in `Restore::drop`. Together they keep `work` between the two stores
        // to `GUARDING`, which the handler reads.
        compiler_fence(Ordering::SeqCst);
        let result = work(&self.mapping);
        drop(restore);
        // Acquire: pairs with the fence in `on_sigbus`. If `work` has read the zeroes, the flag is set.
        fence(Ordering::Acquire);
        if self.truncated.load(Ordering::Relaxed) { Err(Cause::Changed) } else { Ok(result) }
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

/// Installs `new`, if it is given, and returns the previous SIGBUS action.
fn swap_action(new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and both pointers outlive the call. `new` either was
    // installed before, or is `our_action`, whose handler has the signature for `SA_SIGINFO`.
    unsafe {
        let mut before = std::mem::zeroed();
        libc::sigaction(libc::SIGBUS, new.map_or(ptr::null(), ptr::from_ref), &mut before);
        before
    }
}

extern "C" fn on_sigbus(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`.
    let code = unsafe { (*info).si_code };
    // SAFETY: the kernel passes a valid `info`.
    let address = unsafe { (*info).si_addr().addr() };
    // SAFETY: `GUARDING` is null, or points to a `GuardedMapping` that is borrowed by the `run`
    // that this signal interrupted.
    let guarded = unsafe { GUARDING.get().as_ref() };
    // A signal that a process sent has a code of 0 or less.
    let is_fault = code > 0;
    if let Some(guarded) = guarded
        && is_fault
        && guarded.mapping.addresses().contains(&address)
    {
        guarded.truncated.store(true, Ordering::Relaxed);
        // Release: pairs with the fence in `GuardedMapping::run`, on any thread.
        fence(Ordering::Release);
        if guarded.mapping.detach() {
            return;
        }
    }
    if let Some(theirs) = take_displaced() {
        // A fault repeats when this handler returns, and then goes to the program's own handler.
        swap_action(Some(theirs));
        if !is_fault {
            // SAFETY: `raise` may be called in a handler.
            unsafe { libc::raise(signal) };
        }
        return;
    }
    let previous =
        PREVIOUS.get().map_or((libc::SIG_DFL, 0), |action| (action.sa_sigaction, action.sa_flags));
    // SAFETY: `signal` and `raise` may be called in a handler. Any value other than `SIG_DFL` and
    // `SIG_IGN` is the function that was installed before, and its flags give its signature.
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
