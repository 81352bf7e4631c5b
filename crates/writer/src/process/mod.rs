//! Tracks the process's rings, and updates them when the process exits, forks or panics.
//!
//! At exit, each open ring is marked as ended, because a writer in a `static` is never dropped. In
//! a forked child, each ring's mapping is replaced by private memory. That makes inherited writers
//! harmless without any check on their fast path.

mod cells;
mod ending;
mod fork;
mod gate;
mod hooks;
mod interruptions;
mod lock;
mod panics;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use ringtap_core::control::Control;
use ringtap_core::mapping::Mapping;
use ringtap_core::shared::SharedRing;

use self::cells::{CellList, SignalSafeCell};
use self::ending::EndingWriter;
pub(crate) use self::ending::Location;
pub(crate) use self::fork::{Generation, detect_fork_early};
pub(crate) use self::hooks::{original_stderr, thread_name};
pub use self::interruptions::uninterrupted;
pub(crate) use self::lock::WriterLock;

/// How many of the most recently closed rings get the exit code and the exception when the process
/// ends.
const MAX_CLOSED_RINGS: usize = 64;

static OPEN_RINGS: CellList<OpenRing> = CellList::new();
/// The most recently closed rings. They are remembered because a writer is often dropped just
/// before its process fails, for example while an error propagates out of `main`.
static CLOSED_RINGS: [SignalSafeCell<Location>; MAX_CLOSED_RINGS] =
    [const { SignalSafeCell::new() }; MAX_CLOSED_RINGS];
/// The value for [`Control::exit_code`] while the process is running its exit handlers, and 0
/// before that.
static EXIT_WORD: AtomicU64 = AtomicU64::new(0);
/// Whether [`record_exception`] has been called. A later panic that is caught must not erase the
/// text from that call.
static HAS_EXCEPTION: AtomicBool = AtomicBool::new(false);

struct OpenRing {
    location: Location,
    mapping: Arc<Mapping>,
    ring: SharedRing,
    lock: WriterLock,
}

impl OpenRing {
    /// Returns `None` if the ring was inherited from another process.
    fn ending_writer(&self) -> Option<EndingWriter<'_>> {
        self.location.is_own().then(|| EndingWriter::mapped(&self.location, &self.mapping))
    }

    fn mark_ended(&self, exit_word: u64) {
        if let Some(writer) = self.ending_writer() {
            crate::publish::flush(&self.ring);
            writer.write_end(exit_word);
            self.location.update_modified_time();
        }
    }
}

/// Installs the panic hook and the handlers for `fork` and `exit`. Call this before a ring takes
/// its writer's lock.
pub(crate) fn prepare() -> io::Result<()> {
    detect_fork_early();
    // The fork handlers come first, because they keep forks away from the panic hook's lock.
    hooks::install()?;
    panics::install_hook();
    Ok(())
}

/// An open ring's entry in [`OPEN_RINGS`]. Dropping it closes the ring cleanly.
#[derive(Debug)]
pub(crate) struct Registration {
    cell: &'static SignalSafeCell<OpenRing>,
}

impl Registration {
    pub(crate) fn new(
        location: Location,
        mapping: Arc<Mapping>,
        ring: SharedRing,
        lock: WriterLock,
    ) -> Self {
        let cell = OPEN_RINGS.insert(Box::new(OpenRing { location, mapping, ring, lock }));
        // SeqCst: pairs with the store in `at_exit`. Either `at_exit` finds this ring in the list,
        // or this thread sees that the process is exiting.
        let exit_word = EXIT_WORD.load(Ordering::SeqCst);
        if exit_word != 0 {
            cell.visit(|open| open.mark_ended(exit_word));
        }
        Self { cell }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        static CLOSE_COUNT: AtomicUsize = AtomicUsize::new(0);
        uninterrupted(|| {
            self.cell.visit(|open| {
                if !open.location.is_own() {
                    return;
                }
                open.mark_ended(0);
                open.location.free_unused_pages();
                // The count guards no other data.
                let index = CLOSE_COUNT.fetch_add(1, Ordering::Relaxed) % MAX_CLOSED_RINGS;
                CLOSED_RINGS[index].replace(Some(Box::new(open.location.clone())));
                // Release: pairs with the system call in which a reader reads `closed`, and makes
                // the recorded end visible.
                open.ring.control().closed.store(Control::CLOSED, Ordering::Release);
            });
            self.cell.replace(None);
        });
    }
}

/// Marks every open ring as having ended cleanly, with no exit code.
///
/// A normal exit does this automatically. Call it before `exec` or `_exit`, because the rings would
/// otherwise count as crashed. It is async-signal-safe.
pub fn mark_clean_exit() {
    // The writer's locks are kept until the process is gone, because other threads may still be
    // writing.
    uninterrupted(|| OPEN_RINGS.visit_all(|open| open.mark_ended(0)));
}

/// Marks every open ring as having ended cleanly, like [`mark_clean_exit`], and also records the
/// code that the process is about to pass to `_exit`.
///
/// It is async-signal-safe.
pub fn mark_exit(code: i32) {
    let exit_word = exit_word(code);
    uninterrupted(|| {
        OPEN_RINGS.visit_all(|open| open.mark_ended(exit_word));
        for_each_closed_ring(|writer| writer.write_end(exit_word));
    });
}

/// Records the error that is about to end the process, which `ringtap info` shows as `exception`.
///
/// A panic is recorded automatically, without this call. The text is truncated to 3,064 bytes, and
/// a later call replaces it. This function is async-signal-safe.
pub fn record_exception(text: &str) {
    // The flag guards no other data.
    HAS_EXCEPTION.store(true, Ordering::Relaxed);
    uninterrupted(|| {
        write_exception_to_open_rings(text);
        for_each_closed_ring(|writer| writer.write_exception(text));
    });
}

/// Records a panic that may still be caught. An empty text erases it again.
fn record_provisional_exception(text: &str) {
    if !HAS_EXCEPTION.load(Ordering::Relaxed) {
        uninterrupted(|| write_exception_to_open_rings(text));
    }
}

fn write_exception_to_open_rings(text: &str) {
    OPEN_RINGS.visit_all(|open| {
        if let Some(writer) = open.ending_writer() {
            writer.write_exception(text);
        }
    });
}

fn for_each_closed_ring(write: impl Fn(&EndingWriter)) {
    for cell in &CLOSED_RINGS {
        cell.visit(|location| {
            if let Some(writer) = EndingWriter::reopened(location) {
                write(&writer);
            }
        });
    }
}

/// Encodes an exit code for [`Control::exit_code`]. It keeps only the low eight bits, which are all
/// that a parent process sees.
fn exit_word(code: i32) -> u64 {
    Control::HAS_EXIT_CODE | u64::from(code as u8)
}

/// The exit handler. `code` is `None` if the C library does not pass the exit code.
fn at_exit(code: Option<i32>) {
    let Some(code) = code else { return mark_clean_exit() };
    // SeqCst: pairs with the load in `Registration::new`.
    EXIT_WORD.store(exit_word(code), Ordering::SeqCst);
    panics::record_if_fatal(code);
    mark_exit(code);
}

/// Detaches a forked child from its parent's rings. It only makes system calls, because the
/// allocator may not be usable yet.
fn disown_in_child() {
    // Relaxed is enough, because the child has only one thread so far.
    EXIT_WORD.store(0, Ordering::Relaxed);
    HAS_EXCEPTION.store(false, Ordering::Relaxed);
    OPEN_RINGS.visit_all(|open| {
        open.mapping.detach();
        open.lock.close_descriptor();
    });
}
