//! The process's rings, and what `exit`, `fork` and a panic do to them.
//!
//! At exit each ring is marked as ended, since a writer in a `static` is never dropped. In a
//! forked child each mapping is replaced by private memory, so inherited writers are harmless
//! without any check on their fast path.

mod cells;
mod ending;
mod fork;
mod hooks;
mod lock;
mod panics;
mod shield;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use ringtap_core::control::Control;
use ringtap_core::mapping::Mapping;
use ringtap_core::shared::SharedRing;

use self::cells::{Cell, CellList};
pub(crate) use self::ending::Location;
use self::ending::Target;
pub(crate) use self::fork::{Generation, hold_off_forks};
pub(crate) use self::hooks::original_stderr;
pub(crate) use self::lock::WriterLock;
pub use self::shield::uninterrupted;

/// How many of the most recently closed rings are told how the process ended.
const REMEMBERED: usize = 64;

static OPEN: CellList<OpenRing> = CellList::new();
/// A writer is often dropped just before its process fails, as an error passes through `main`.
static CLOSED: [Cell<Location>; REMEMBERED] = [const { Cell::new() }; REMEMBERED];
/// The [`Control::exit_code`] of a process that is running its exit handlers, and otherwise 0.
static EXITING: AtomicU64 = AtomicU64::new(0);
/// Whether [`record_exception`] has been called. A panic that is survived must not erase that text.
static HAS_EXCEPTION: AtomicBool = AtomicBool::new(false);

struct OpenRing {
    location: Location,
    mapping: Arc<Mapping>,
    ring: SharedRing,
    lock: WriterLock,
}

impl OpenRing {
    fn target(&self) -> Option<Target<'_>> {
        self.location.is_own().then(|| Target::mapped(&self.location, &self.mapping))
    }

    fn mark_ended(&self, exit_word: u64) {
        if let Some(target) = self.target() {
            crate::publish::flush(&self.ring);
            target.write_end(exit_word);
            self.location.touch();
        }
    }
}

/// Installs the handlers for `fork` and `exit`. A ring needs them before it takes its lock.
pub(crate) fn prepare() -> io::Result<()> {
    fork::notice_early();
    panics::install_hook();
    hooks::install()
}

/// An open ring's place among the process's rings. Dropping it closes the ring cleanly.
#[derive(Debug)]
pub(crate) struct Registration {
    cell: &'static Cell<OpenRing>,
}

impl Registration {
    pub(crate) fn new(
        location: Location,
        mapping: Arc<Mapping>,
        ring: SharedRing,
        lock: WriterLock,
    ) -> Self {
        let cell = OPEN.insert(Box::new(OpenRing { location, mapping, ring, lock }));
        // SeqCst: pairs with the store in `at_exit`. Either that finds this ring, or we see it.
        let exit_word = EXITING.load(Ordering::SeqCst);
        if exit_word != 0 {
            cell.visit(|open| open.mark_ended(exit_word));
        }
        Self { cell }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        static CLOSES: AtomicUsize = AtomicUsize::new(0);
        uninterrupted(|| {
            self.cell.visit(|open| {
                if !open.location.is_own() {
                    return;
                }
                open.mark_ended(0);
                open.location.free_unused_pages();
                // The count guards no other data.
                let index = CLOSES.fetch_add(1, Ordering::Relaxed) % REMEMBERED;
                CLOSED[index].replace(Some(Box::new(open.location.clone())));
                // Release: pairs with a reader's system call that reads it, and shows the end.
                open.ring.control().closed.store(Control::CLOSED, Ordering::Release);
            });
            self.cell.replace(None);
        });
    }
}

/// Marks every open ring as having ended cleanly, with no exit code.
///
/// A normal exit does this by itself. Call it before `exec` or `_exit`, after which the rings
/// would otherwise count as crashed. It is async-signal-safe.
pub fn mark_clean_exit() {
    // Locks stay until the process is gone, because other threads may still be writing.
    uninterrupted(|| OPEN.visit_all(|open| open.mark_ended(0)));
}

/// As [`mark_clean_exit`], and records the code that the process is about to pass to `_exit`.
///
/// It is async-signal-safe.
pub fn mark_exit(code: i32) {
    let exit_word = exit_word(code);
    uninterrupted(|| {
        OPEN.visit_all(|open| open.mark_ended(exit_word));
        for_each_closed(|target| target.write_end(exit_word));
    });
}

/// Records the error that is about to end the process, which `ringtap info` shows as `exception`.
///
/// A panic is recorded without this call. Text past 3,064 bytes is cut, and a later call replaces
/// it. It is async-signal-safe.
pub fn record_exception(text: &str) {
    // The flag guards no other data.
    HAS_EXCEPTION.store(true, Ordering::Relaxed);
    uninterrupted(|| {
        show_exception_in_open_rings(text);
        for_each_closed(|target| target.write_exception(text));
    });
}

/// Shows a panic that may yet be survived, or with an empty text withdraws it.
fn show_provisional_exception(text: &str) {
    if !HAS_EXCEPTION.load(Ordering::Relaxed) {
        uninterrupted(|| show_exception_in_open_rings(text));
    }
}

fn show_exception_in_open_rings(text: &str) {
    OPEN.visit_all(|open| {
        if let Some(target) = open.target() {
            target.write_exception(text);
        }
    });
}

fn for_each_closed(write: impl Fn(&Target)) {
    for cell in &CLOSED {
        cell.visit(|location| {
            if let Some(target) = Target::reopened(location) {
                write(&target);
            }
        });
    }
}

/// A parent sees only the low eight bits of a code.
fn exit_word(code: i32) -> u64 {
    Control::HAS_EXIT_CODE | u64::from(code as u8)
}

fn at_exit(code: Option<i32>) {
    let Some(code) = code else { return mark_clean_exit() };
    // SeqCst: pairs with the load in `Registration::new`.
    EXITING.store(exit_word(code), Ordering::SeqCst);
    panics::record_if_fatal(code);
    mark_exit(code);
}

/// It makes only system calls, because the allocator may not be ready.
fn disown_in_child() {
    // The child has one thread so far.
    EXITING.store(0, Ordering::Relaxed);
    HAS_EXCEPTION.store(false, Ordering::Relaxed);
    OPEN.visit_all(|open| {
        open.mapping.detach();
        open.lock.close_descriptor();
    });
}
