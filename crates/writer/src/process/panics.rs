//! Records the panic that ends a process.
//!
//! A panic hook can't tell whether a panic will be caught. So the panic's text is kept here until
//! the exit code shows that the panic was fatal.

use std::panic::{self, PanicHookInfo};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread;

use super::fork::hold_off_forks;
use super::gate::Taking;
use super::{Generation, record_exception, record_provisional_exception};

/// The code with which Rust exits after a panic in `main`.
const PANIC_EXIT_CODE: i32 = 101;

/// Only `try_lock` is used on this mutex, because it may be held at an `exit` or a `fork`.
static PANICS: Mutex<Panics> = Mutex::new(Panics { latest: None, on_main_thread: None });

/// The hook that [`on_panic`] wraps. A closure that captured it would allocate while forks wait.
static PREVIOUS_HOOK: OnceLock<Box<Hook>> = OnceLock::new();

type Hook = dyn Fn(&PanicHookInfo) + Send + Sync;

struct Panics {
    latest: Option<Panic>,
    on_main_thread: Option<Panic>,
}

#[derive(Clone)]
struct Panic {
    text: String,
    generation: Generation,
}

/// Wraps the current panic hook, once.
pub(super) fn install_hook() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    // Changing the hook during a panic would abort. The flag guards no other data.
    if thread::panicking() || INSTALLED.load(Ordering::Relaxed) {
        return;
    }
    // Rust locks the hook to change it, and a child that inherits that lock hangs when it panics.
    let _no_forks = hold_off_forks(Taking::SharedLock);
    if !INSTALLED.swap(true, Ordering::Relaxed) {
        PREVIOUS_HOOK.get_or_init(panic::take_hook);
        panic::set_hook(Box::new(on_panic));
    }
}

fn on_panic(info: &PanicHookInfo) {
    let text = remember(info);
    // Put the text in the file before the previous hook runs, in case that hook ends the process.
    record_provisional_exception(&text);
    if let Some(previous) = PREVIOUS_HOOK.get() {
        previous(info);
    }
    if will_abort(info) {
        record_exception(&text);
    } else {
        record_provisional_exception("");
    }
}

/// Saves a panic in [`PANICS`], and returns the text to record if that panic ends the process.
fn remember(info: &PanicHookInfo) -> String {
    let mut text = format!("thread '{}' {info}", thread::current().name().unwrap_or("<unnamed>"));
    let Ok(mut panics) = PANICS.try_lock() else { return text };
    if cannot_unwind(info)
        && let Some(cause) = &panics.latest
    {
        // This panic only says that the previous one could not unwind any further, so include the
        // previous one's text.
        text = format!("{}\n{text}", cause.text);
    }
    panics.latest = Some(Panic { text: text.clone(), generation: Generation::current() });
    if rustix::thread::gettid() == rustix::process::getpid() {
        panics.on_main_thread = panics.latest.clone();
    }
    text
}

fn will_abort(info: &PanicHookInfo) -> bool {
    cfg!(panic = "abort") || cannot_unwind(info)
}

/// `PanicHookInfo::can_unwind` is not stable, but the `Debug` output includes its value.
fn cannot_unwind(info: &PanicHookInfo) -> bool {
    format!("{info:?}").contains("can_unwind: false")
}

/// Records the panic that caused an exit with `code`, if there was one. It is async-signal-safe.
pub(super) fn record_if_fatal(code: i32) {
    let Ok(panics) = PANICS.try_lock() else { return };
    let cause = if thread::panicking() {
        panics.latest.as_ref()
    } else if code == PANIC_EXIT_CODE {
        // Other threads often panic after the main thread has, when its channels close.
        panics.on_main_thread.as_ref().or(panics.latest.as_ref())
    } else {
        None
    };
    if let Some(cause) = cause.filter(|cause| !cause.generation.is_inherited()) {
        record_exception(&cause.text);
    }
}
