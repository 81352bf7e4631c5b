//! What the C library calls: at load, at `fork` and at `exit`.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::{FdFlags, fcntl_getfd};

use super::fork::{after_fork_in_child, after_fork_in_parent, before_fork};
use crate::system::Inode;

/// What standard error was when this code was loaded.
static STDERR_AT_LOAD: OnceLock<Inode> = OnceLock::new();

// SAFETY: the loader calls each function in this section once, and this one ignores its arguments.
#[unsafe(link_section = ".init_array")]
#[used]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn at_load() {
    if let Some(file) = inherited_file(rustix::stdio::stderr()) {
        let _ = STDERR_AT_LOAD.set(file);
    }
}

/// Returns descriptor 2, unless the host has closed it or put a file of its own there.
pub(crate) fn original_stderr() -> Option<BorrowedFd<'static>> {
    // A static library's object file is linked only if something refers to it.
    std::hint::black_box(&AT_LOAD);
    let stderr = rustix::stdio::stderr();
    (inherited_file(stderr)? == *STDERR_AT_LOAD.get()?).then_some(stderr)
}

/// A descriptor that closes on `exec` was opened by this process, so it is no standard stream.
fn inherited_file(descriptor: BorrowedFd) -> Option<Inode> {
    let is_inherited = !fcntl_getfd(descriptor).ok()?.contains(FdFlags::CLOEXEC);
    Inode::of_file(descriptor).ok().filter(|_| is_inherited)
}

/// Racing threads may each install the handlers, which allow for that. A `Once` would strand a
/// child that was forked while it ran.
pub(super) fn install() -> io::Result<()> {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    // Acquire: pairs with the release below, so that no ring opens before the handlers are in.
    if INSTALLED.load(Ordering::Acquire) {
        return Ok(());
    }
    // SAFETY: the handlers take no arguments and don't unwind.
    let register_fork_handlers = || unsafe {
        libc::pthread_atfork(
            Some(before_fork),
            Some(after_fork_in_parent),
            Some(after_fork_in_child),
        ) == 0
    };
    if !super::uninterrupted(|| register_exit_handler() && register_fork_handlers()) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    // Release: pairs with the acquire above.
    INSTALLED.store(true, Ordering::Release);
    Ok(())
}

/// Unlike `atexit`, `on_exit` passes the exit code, and `dlclose` does not run its handlers.
#[cfg(target_env = "gnu")]
fn register_exit_handler() -> bool {
    use libc::{c_int, c_void};

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(code: c_int, _: *mut c_void) {
        super::at_exit(Some(code));
    }
    stay_loaded();
    // SAFETY: the handler ignores its pointer and doesn't unwind, and its code stays loaded.
    unsafe { on_exit(handler, std::ptr::null_mut()) == 0 }
}

/// musl has no `on_exit`, so the exit code stays unknown. It never unloads a library.
#[cfg(not(target_env = "gnu"))]
fn register_exit_handler() -> bool {
    extern "C" fn handler() {
        super::at_exit(None);
    }
    // SAFETY: the handler takes no arguments and doesn't unwind.
    unsafe { libc::atexit(handler) == 0 }
}

/// Makes `dlclose` keep the shared library that holds this code. Its rings and handlers outlive it.
#[cfg(target_env = "gnu")]
fn stay_loaded() {
    const RTLD_DL_LINKMAP: libc::c_int = 2;
    /// The start of the C library's `link_map`.
    #[repr(C)]
    struct LinkMap {
        address: usize,
        name: *const libc::c_char,
    }
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: zeroes are a valid `Dl_info`, and both outputs outlive the call. The loader's entry
    // for this code, with its name, lives as long as the code does. `RTLD_NOLOAD` runs nothing.
    unsafe {
        let own_code = stay_loaded as *const libc::c_void;
        libc::dladdr1(own_code, &mut std::mem::zeroed(), (&raw mut map).cast(), RTLD_DL_LINKMAP);
        // The main program has an empty name, and is never unloaded.
        if let Some(map) = map.as_ref().filter(|map| !map.name.is_null() && *map.name != 0) {
            libc::dlopen(map.name, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}
