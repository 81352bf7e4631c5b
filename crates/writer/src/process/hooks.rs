//! The functions that the C library calls when this code is loaded, at `fork` and at `exit`, and what
//! the writer asks it about the process.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::{FdFlags, fcntl_getfd};

use super::fork::{after_fork, after_fork_in_child, before_fork, hold_off_forks};
use super::gate::Taking;
use crate::system::Inode;

/// The file that was standard error when this code was loaded.
static STDERR_AT_LOAD: OnceLock<Inode> = OnceLock::new();

// SAFETY: the loader calls each function in this section once, and this one ignores its arguments.
// The number puts it before the constructors of a program that links this code statically.
#[unsafe(link_section = ".init_array.00100")]
#[used]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn at_load() {
    if let Some(file) = inherited_file(rustix::stdio::stderr()) {
        let _ = STDERR_AT_LOAD.set(file);
    }
    // If this fails, creating a ring tries again.
    watch_for_forks();
}

/// Returns standard error, or `None` if the host has closed it or replaced it with another file.
pub(crate) fn original_stderr() -> Option<BorrowedFd<'static>> {
    let stderr = rustix::stdio::stderr();
    (inherited_file(stderr)? == *STDERR_AT_LOAD.get()?).then_some(stderr)
}

/// Returns the file of a descriptor that the process could have inherited.
///
/// Returns `None` if the descriptor is closed or has `CLOEXEC`. This process must have opened such
/// a descriptor itself, so it is not a standard stream.
fn inherited_file(descriptor: BorrowedFd) -> Option<Inode> {
    let is_inherited = !fcntl_getfd(descriptor).ok()?.contains(FdFlags::CLOEXEC);
    Inode::of_file(descriptor).ok().filter(|_| is_inherited)
}

/// Returns the name that Linux has for this thread, padded with zeroes. It is async-signal-safe,
/// unlike rustix's call, which allocates.
pub(crate) fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the call writes at most 16 bytes, and the buffer outlives it.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// Installs the handlers for `fork` and `exit`, unless they are already installed.
///
/// Racing threads may each install them, and the handlers allow for that. A `Once` won't do,
/// because a child that was forked while the `Once` was running would wait for it forever.
pub(super) fn install() -> io::Result<()> {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    // Refer to `AT_LOAD`, because a static library's object file is linked only if something refers
    // to it.
    std::hint::black_box(&AT_LOAD);
    // Acquire: pairs with the release below, so that no ring opens before the handlers are
    // installed.
    if INSTALLED.load(Ordering::Acquire) {
        return Ok(());
    }
    if !super::uninterrupted(register_handlers) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    // Release: pairs with the acquire above.
    INSTALLED.store(true, Ordering::Release);
    Ok(())
}

/// Registers every handler, and returns whether that succeeded.
fn register_handlers() -> bool {
    // musl never unloads a library.
    #[cfg(target_env = "gnu")]
    stay_loaded();
    // SAFETY: the handlers take no arguments and don't unwind, and their code stays loaded.
    let register_fork_handlers = || unsafe {
        libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork)) == 0
    };
    if !(watch_for_forks() && register_fork_handlers()) {
        return false;
    }
    // glibc locks its list of exit handlers, and a child that inherits that lock hangs in `exit`. The
    // call may allocate, but a fork waits in our handler before it runs the allocator's older one.
    let _no_forks = hold_off_forks(Taking::SharedLock);
    register_exit_handler()
}

/// Registers [`after_fork_in_child`] unless it is registered, and returns whether it now is.
///
/// A fork that has begun runs no handlers that are installed later, so the first ring would be too late
/// for this one. The other handlers do wait for that ring, because `dlclose` could unload them while
/// they run. That can't happen in a child, which has no other thread.
fn watch_for_forks() -> bool {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    // Acquire: pairs with the release below, and shows the C library's list of handlers.
    if IS_WATCHING.load(Ordering::Acquire) {
        return true;
    }
    // SAFETY: the handler takes no arguments and doesn't unwind. The C library forgets it before
    // `dlclose` unloads it.
    let is_watching = unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) == 0 };
    // Release: pairs with the acquire above.
    IS_WATCHING.fetch_or(is_watching, Ordering::Release);
    is_watching
}

/// Registers the exit handler, and returns whether that succeeded. It uses `on_exit`, which passes
/// the exit code. Also, unlike with `atexit`, `dlclose` does not run the handler.
#[cfg(target_env = "gnu")]
fn register_exit_handler() -> bool {
    use libc::{c_int, c_void};

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(code: c_int, _: *mut c_void) {
        super::at_exit(Some(code));
    }
    // SAFETY: the handler ignores its pointer and doesn't unwind, and its code stays loaded.
    unsafe { on_exit(handler, std::ptr::null_mut()) == 0 }
}

/// Registers the exit handler, and returns whether that succeeded. musl has no `on_exit`, so the
/// exit code stays unknown.
#[cfg(not(target_env = "gnu"))]
fn register_exit_handler() -> bool {
    extern "C" fn handler() {
        super::at_exit(None);
    }
    // SAFETY: the handler takes no arguments and doesn't unwind.
    unsafe { libc::atexit(handler) == 0 }
}

/// Stops `dlclose` from unloading the shared library that holds this code. The library's rings and
/// handlers must outlive that call.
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
