//! Recording for one kernel.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ringtap_core::kernels::{Entry, EntryWord, Table};
use ringtap_core::mapping::Region;

use super::pairing::{OpenStarts, Paired};
use super::rows::RowNames;
use super::totals;
use crate::{Category, Event, KernelMetrics, MpscWriter, Name, clock};

/// A handle to one kernel, from [`Kernels::kernel`](crate::Kernels::kernel). Any thread may record
/// through it, without a lock, an allocation or a system call.
///
/// A kernel is any named, timed piece of work, on a CPU or a device.
#[derive(Debug, Clone)]
pub struct Kernel(pub(super) Option<Arc<KernelState>>);

impl Kernel {
    /// Records an execution that has already ended, such as one that a device's timer measured.
    #[inline]
    pub fn record(&self, duration: Duration, success: bool) {
        if let Some(state) = &self.0 {
            state.record_execution(duration.as_nanos().try_into().unwrap_or(u64::MAX), success);
        }
    }

    /// Times an execution until the returned guard is dropped. If a panic drops the guard, the
    /// execution counts as a failure.
    #[inline]
    pub fn start(&self) -> Execution<'_> {
        let started_ns = match &self.0 {
            Some(state) => {
                state.record_start();
                clock::now_ns()
            }
            None => 0,
        };
        let kernel = self.0.as_ref().map(Cow::Borrowed);
        Execution { kernel, started_ns, success: true, was_panicking: std::thread::panicking() }
    }

    /// Records that the kernel allocated memory.
    pub fn record_allocation(&self, bytes: u64) {
        if let Some(state) = &self.0 {
            state.record_allocation(bytes);
        }
    }

    /// Records that the kernel freed memory.
    pub fn record_deallocation(&self, bytes: u64) {
        if let Some(state) = &self.0 {
            state.record_deallocation(bytes);
        }
    }

    /// Records a message of this many bytes.
    pub fn record_message(&self, bytes: u64) {
        if let Some(state) = &self.0 {
            state.record_message(bytes);
        }
    }

    pub(crate) fn id(&self) -> &str {
        self.0.as_ref().map_or("", |state| &state.id)
    }

    /// Records a successful execution that allocated `memory_bytes` and then freed them.
    pub(crate) fn record_with_memory(&self, duration: Duration, memory_bytes: u64) {
        self.record(duration, true);
        if memory_bytes > 0 {
            self.record_allocation(memory_bytes);
            self.record_deallocation(memory_bytes);
        }
    }
}

/// An execution of a kernel that is in flight. Dropping this guard, on any thread, records the
/// execution.
#[derive(Debug)]
#[must_use = "the execution ends when this is dropped"]
pub struct Execution<'a> {
    kernel: Option<Cow<'a, Arc<KernelState>>>,
    started_ns: u64,
    success: bool,
    /// Whether the thread was already panicking at the start. Work that a destructor does during an
    /// earlier panic has not failed.
    was_panicking: bool,
}

impl Execution<'_> {
    /// Ends the execution now, as a success or a failure.
    #[inline]
    pub fn finish(mut self, success: bool) {
        self.success = success;
    }

    /// Abandons the execution, as when a garbage collector finds it unfinished. It counts as a
    /// failure, and the ring is kept as evidence.
    pub fn abandon(self) {
        if let Some(kernel) = &self.kernel {
            kernel.writer.count_abandoned();
        }
        self.finish(false);
    }

    /// Returns a guard that does not borrow the handle, for example to move into a completion
    /// callback.
    pub fn into_owned(mut self) -> Execution<'static> {
        let Self { started_ns, success, was_panicking, .. } = self;
        let kernel = self.kernel.take().map(|kernel| Cow::Owned(kernel.into_owned()));
        Execution { kernel, started_ns, success, was_panicking }
    }
}

impl Drop for Execution<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(kernel) = &self.kernel {
            let ns = clock::now_ns().saturating_sub(self.started_ns);
            let success = self.success && (self.was_panicking || !std::thread::panicking());
            kernel.record_execution(ns, success);
            kernel.decrement_in_flight();
        }
    }
}

/// What all handles to one kernel share.
#[derive(Debug)]
pub(super) struct KernelState {
    id: Box<str>,
    writer: MpscWriter,
    section: Region,
    /// The index of the kernel's entry in the table.
    index: usize,
    /// The names of the kernel's rows, or `None` if it emits no rows.
    rows: Option<RowNames>,
    /// The starts that were recorded by id. The lock is also held during a reset, so that only one
    /// thread resets at a time. Recording through a handle never takes it.
    open_starts: Mutex<OpenStarts>,
}

impl KernelState {
    pub(super) fn new(
        id: &str,
        writer: MpscWriter,
        section: Region,
        index: usize,
        rows: Option<RowNames>,
    ) -> Self {
        Self { id: id.into(), writer, section, index, rows, open_starts: Mutex::default() }
    }

    #[inline(always)]
    fn with_words<T>(&self, work: impl FnOnce(Table, Entry) -> T) -> Option<T> {
        let table = Table::new(self.section.words())?;
        Some(work(table, table.entry(self.index)?))
    }

    #[inline(always)]
    fn emit_row(&self, category: Category, name: impl FnOnce(&RowNames) -> Name, value: u64) {
        if let Some(rows) = &self.rows {
            self.writer.emit(category, name(rows), value);
        }
    }

    fn lock_open_starts(&self) -> MutexGuard<'_, OpenStarts> {
        self.open_starts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record_start(&self) {
        let in_flight = self.with_words(|_, entry| totals::add(&entry[EntryWord::InFlight], 1));
        self.emit_row(Category::PERFORMANCE, |rows| rows.started, in_flight.unwrap_or(0));
    }

    #[inline]
    fn decrement_in_flight(&self) {
        self.with_words(|_, entry| totals::subtract(&entry[EntryWord::InFlight], 1));
    }

    fn record_anomaly(&self) {
        self.with_words(|_, entry| totals::add(&entry[EntryWord::Anomalies], 1));
    }

    fn record_execution(&self, ns: u64, success: bool) {
        self.with_words(|_, entry| totals::record_execution(entry, ns, success));
        if success {
            self.emit_row(Category::PERFORMANCE, |rows| rows.time, ns);
        } else if let Some(rows) = &self.rows {
            let time = Event::new(Category::PERFORMANCE, rows.time, ns);
            self.writer.emit_batch(&[time, Event::new(Category::ERROR, rows.failed, 1)]);
        }
    }

    pub(super) fn start_at(&self, ns: u64) {
        // The lock is held throughout, so that the start counts as in flight before any end can
        // take it.
        let mut starts = self.lock_open_starts();
        if starts.start(ns) { self.record_start() } else { self.record_anomaly() }
    }

    pub(super) fn end_at(&self, ns: u64, success: bool) {
        let mut starts = self.lock_open_starts();
        match starts.end(ns) {
            Paired::Lasted(ns) => self.record_execution(ns, success),
            Paired::Overcounted(ns) => {
                self.with_words(|_, entry| totals::subtract(&entry[EntryWord::TotalNs], ns));
                self.record_execution(0, success);
            }
            Paired::BeforeItsStart => self.record_anomaly(),
            Paired::NoStart => return self.record_anomaly(),
        }
        self.decrement_in_flight();
    }

    pub(super) fn record_allocation(&self, bytes: u64) {
        self.with_words(|table, entry| totals::record_allocation(table, entry, bytes));
        self.emit_row(Category::MEMORY, |rows| rows.allocated, bytes);
    }

    pub(super) fn record_deallocation(&self, bytes: u64) {
        self.with_words(|table, entry| totals::record_deallocation(table, entry, bytes));
        self.emit_row(Category::MEMORY, |rows| rows.freed, bytes);
    }

    pub(super) fn record_message(&self, bytes: u64) {
        self.with_words(|_, entry| totals::record_message(entry, bytes, clock::now_ns()));
        self.emit_row(Category::TRANSFER, |rows| rows.message, bytes);
    }

    pub(super) fn metrics(&self) -> Option<KernelMetrics> {
        self.with_words(|_, entry| entry.read(Some(clock::now_ns())).metrics)
    }

    pub(super) fn reset(&self) {
        let _only_resetter = self.lock_open_starts();
        self.with_words(|_, entry| totals::reset(entry, clock::now_ns()));
    }
}
