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

/// One kernel's handle, from [`Kernels::kernel`](crate::Kernels::kernel). Any thread may record
/// through it, without lock, allocation or system call.
#[derive(Debug, Clone)]
pub struct Kernel(pub(super) Option<Arc<KernelState>>);

impl Kernel {
    /// Records an execution that has ended, as a device timer measured it.
    #[inline]
    pub fn record(&self, duration: Duration, success: bool) {
        if let Some(state) = &self.0 {
            state.execution(duration.as_nanos().try_into().unwrap_or(u64::MAX), success);
        }
    }

    /// Times an execution until the guard is dropped. A panic meanwhile makes it a failure.
    #[inline]
    pub fn start(&self) -> Execution<'_> {
        let started_ns = self.0.as_ref().map_or(0, |state| {
            state.started();
            clock::now_ns()
        });
        let kernel = self.0.as_ref().map(Cow::Borrowed);
        Execution { kernel, started_ns, success: true, was_panicking: std::thread::panicking() }
    }

    /// Records memory taken.
    pub fn record_allocation(&self, bytes: u64) {
        self.0.as_ref().inspect(|state| state.allocation(bytes));
    }

    /// Records memory given back.
    pub fn record_deallocation(&self, bytes: u64) {
        self.0.as_ref().inspect(|state| state.deallocation(bytes));
    }

    /// Records a message of this many bytes.
    pub fn record_message(&self, bytes: u64) {
        self.0.as_ref().inspect(|state| state.message(bytes));
    }

    pub(crate) fn id(&self) -> &str {
        self.0.as_ref().map_or("", |state| &state.id)
    }

    pub(crate) fn record_with_memory(&self, duration: Duration, memory_bytes: u64) {
        self.record(duration, true);
        if memory_bytes > 0 {
            self.record_allocation(memory_bytes);
            self.record_deallocation(memory_bytes);
        }
    }
}

/// An execution in flight. Dropping it, on any thread, records it.
#[derive(Debug)]
#[must_use = "the execution ends when this is dropped"]
pub struct Execution<'a> {
    kernel: Option<Cow<'a, Arc<KernelState>>>,
    started_ns: u64,
    success: bool,
    /// Work that a destructor does during another's panic has not failed.
    was_panicking: bool,
}

impl Execution<'_> {
    /// Ends it now, well or not.
    #[inline]
    pub fn finish(mut self, success: bool) {
        self.success = success;
    }

    /// Gives it up, as when a garbage collector finds it unfinished. It counts as a failure, and
    /// the ring is kept as evidence.
    pub fn abandon(self) {
        if let Some(kernel) = &self.kernel {
            kernel.writer.count_abandoned();
        }
        self.finish(false);
    }

    /// Frees it from the handle's lifetime, as for a completion callback.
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
            kernel.execution(ns, self.success && (self.was_panicking || !std::thread::panicking()));
            kernel.decrement_in_flight();
        }
    }
}

#[derive(Debug)]
pub(super) struct KernelState {
    id: Box<str>,
    writer: MpscWriter,
    section: Region,
    index: usize,
    rows: Option<RowNames>,
    /// Held through a reset too. Handles never take it.
    open: Mutex<OpenStarts>,
}

impl KernelState {
    pub(super) fn new(
        id: &str,
        writer: MpscWriter,
        section: Region,
        index: usize,
        rows: Option<RowNames>,
    ) -> Self {
        Self { id: id.into(), writer, section, index, rows, open: Mutex::default() }
    }

    #[inline(always)]
    fn with_words<T>(&self, work: impl FnOnce(Table, Entry) -> T) -> Option<T> {
        let table = Table::new(self.section.words())?;
        Some(work(table, table.entry(self.index)?))
    }

    #[inline(always)]
    fn row(&self, category: Category, name: impl FnOnce(&RowNames) -> Name, value: u64) {
        if let Some(rows) = &self.rows {
            self.writer.emit(category, name(rows), value);
        }
    }

    fn open(&self) -> MutexGuard<'_, OpenStarts> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn started(&self) {
        let in_flight = self.with_words(|_, entry| totals::add(&entry[EntryWord::InFlight], 1));
        self.row(Category::PERFORMANCE, |rows| rows.started, in_flight.unwrap_or(0));
    }

    #[inline]
    fn decrement_in_flight(&self) {
        self.with_words(|_, entry| totals::take(&entry[EntryWord::InFlight], 1));
    }

    fn anomaly(&self) {
        self.with_words(|_, entry| totals::add(&entry[EntryWord::Anomalies], 1));
    }

    fn execution(&self, ns: u64, success: bool) {
        self.with_words(|_, entry| totals::execution(entry, ns, success));
        if success {
            self.row(Category::PERFORMANCE, |rows| rows.time, ns);
        } else if let Some(rows) = &self.rows {
            let time = Event::new(Category::PERFORMANCE, rows.time, ns);
            self.writer.emit_batch(&[time, Event::new(Category::ERROR, rows.failed, 1)]);
        }
    }

    pub(super) fn start_at(&self, ns: u64) {
        // Held throughout, so that the start is in flight before any end can take it.
        let mut open = self.open();
        if open.start(ns) { self.started() } else { self.anomaly() }
    }

    pub(super) fn end_at(&self, ns: u64, success: bool) {
        let mut open = self.open();
        match open.end(ns) {
            Paired::Lasted(ns) => self.execution(ns, success),
            Paired::Overcounted(ns) => {
                self.with_words(|_, entry| totals::take(&entry[EntryWord::TotalNs], ns));
                self.execution(0, success);
            }
            Paired::BeforeItsStart => self.anomaly(),
            Paired::NoStart => return self.anomaly(),
        }
        self.decrement_in_flight();
    }

    pub(super) fn allocation(&self, bytes: u64) {
        self.with_words(|table, entry| totals::allocation(table, entry, bytes));
        self.row(Category::MEMORY, |rows| rows.allocated, bytes);
    }

    pub(super) fn deallocation(&self, bytes: u64) {
        self.with_words(|table, entry| totals::deallocation(table, entry, bytes));
        self.row(Category::MEMORY, |rows| rows.freed, bytes);
    }

    pub(super) fn message(&self, bytes: u64) {
        self.with_words(|_, entry| totals::message(entry, bytes, clock::now_ns()));
        self.row(Category::TRANSFER, |rows| rows.message, bytes);
    }

    pub(super) fn metrics(&self) -> Option<KernelMetrics> {
        self.with_words(|_, entry| entry.read(Some(clock::now_ns())).metrics)
    }

    pub(super) fn reset(&self) {
        let _alone = self.open();
        self.with_words(|_, entry| totals::reset(entry, clock::now_ns()));
    }
}
