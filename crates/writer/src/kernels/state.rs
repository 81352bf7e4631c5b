//! What all handles to one kernel share. Each record goes to the calling thread's lane if it can,
//! and otherwise to the shared totals.
//!
//! The busiest calls first try a path that calls nothing, and so saves no registers. It changes
//! nothing unless it succeeds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use ringtap_core::heap::HeapWord;
use ringtap_core::heap::names::Name as StoredName;
use ringtap_core::kernels::{EntryWord, Totals};
use ringtap_core::lanes::timeline::{Head, RecordKind};

use super::by_id::Pairing;
use super::rows::RowNames;
use super::shares::{KernelBlocks, try_add_execution};
use super::totals;
use crate::lanes::{Lane, Lanes, OpenSlot};
use crate::{Category, Event, KernelMetrics, MpscWriter, Name, clock, process};

#[derive(Debug)]
pub(crate) struct KernelState {
    pub(super) lanes: Arc<Lanes>,
    pub(super) blocks: KernelBlocks,
    /// The block of the kernel's name.
    pub(super) name: u64,
    /// It is `None` if the kernel emits no rows.
    rows: Option<Box<Rows>>,
    pub(super) id: Box<str>,
    pub(super) writer: MpscWriter,
    pub(super) pairing: Pairing,
}

#[derive(Debug)]
struct Rows {
    names: RowNames,
    /// The value for a `started` row, which no one lane knows. It guards no other data.
    in_flight: CachePadded<AtomicU64>,
}

/// An execution that a guard has timed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ended {
    pub(crate) started_ns: u64,
    /// How long the guard lived, which the timeline shows.
    pub(crate) lasted_ns: u64,
    /// The duration for the totals. It differs only if a span was given times of its own.
    pub(crate) counted_ns: u64,
    pub(crate) success: bool,
}

impl KernelState {
    pub(super) fn new(
        id: &str,
        name: u64,
        totals: u64,
        writer: MpscWriter,
        lanes: Arc<Lanes>,
        rows: Option<RowNames>,
    ) -> Self {
        Self {
            blocks: KernelBlocks::new(&lanes, totals),
            lanes,
            name,
            rows: rows.map(|names| Box::new(Rows { names, in_flight: CachePadded::default() })),
            id: id.into(),
            writer,
            pairing: Pairing::default(),
        }
    }

    pub(super) fn with_totals(&self, work: impl FnOnce(Totals)) {
        process::detect_fork_early();
        if let Some(totals) = self.blocks.totals(self.lanes.heap()) {
            work(totals);
        }
    }

    #[inline(always)]
    fn emit_row(&self, category: Category, name: impl FnOnce(&RowNames) -> Name, value: u64) {
        if let Some(rows) = &self.rows {
            self.writer.emit(category, name(&rows.names), value);
        }
    }

    /// Emits the row for a start. Call it before another thread can end that execution.
    #[inline(always)]
    pub(super) fn emit_start_row(&self) {
        #[inline(never)]
        fn emit(writer: &MpscWriter, rows: &Rows) {
            let in_flight = rows.in_flight.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
            writer.emit(Category::PERFORMANCE, rows.names.started, in_flight);
        }
        if let Some(rows) = &self.rows {
            emit(&self.writer, rows);
        }
    }

    /// Undoes what [`emit_start_row`](Self::emit_start_row) counted.
    #[inline(always)]
    pub(super) fn note_end_for_rows(&self) {
        if let Some(rows) = &self.rows {
            rows.in_flight.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Emits the rows for the end of an execution whose start had a row.
    #[inline(always)]
    pub(super) fn emit_end_rows(&self, ns: u64, success: bool) {
        self.note_end_for_rows();
        self.emit_execution_rows(ns, success);
    }

    #[inline(always)]
    fn emit_execution_rows(&self, ns: u64, success: bool) {
        #[inline(never)]
        fn emit(writer: &MpscWriter, rows: &RowNames, ns: u64, success: bool) {
            if success {
                writer.emit(Category::PERFORMANCE, rows.time, ns);
            } else {
                let time = Event::new(Category::PERFORMANCE, rows.time, ns);
                writer.emit_batch(&[time, Event::new(Category::ERROR, rows.failed, 1)]);
            }
        }
        if let Some(rows) = &self.rows {
            emit(&self.writer, &rows.names, ns, success);
        }
    }

    #[inline]
    pub(super) fn record_execution(&self, ns: u64, success: bool) {
        if self.lanes.with_index(|index| self.try_add_execution(index, ns, success)) != Some(true) {
            self.add_execution_slowly(ns, success);
        }
        self.emit_execution_rows(ns, success);
    }

    #[inline(always)]
    fn try_add_execution(&self, lane_index: usize, ns: u64, success: bool) -> bool {
        let share = self.blocks.ready_share(lane_index);
        share.is_some_and(|share| try_add_execution(&self.lanes, share, ns, success))
    }

    #[cold]
    pub(super) fn add_execution_slowly(&self, ns: u64, success: bool) {
        self.add_execution(self.lanes.enter().as_deref(), ns, success);
    }

    fn add_execution(&self, lane: Option<&Lane>, ns: u64, success: bool) {
        if !lane.is_some_and(|lane| self.blocks.record_execution(lane, ns, success)) {
            self.with_totals(|totals| totals::record_execution(&self.lanes, totals, ns, success));
        }
    }

    /// Starts an execution for a guard. Returns its start and the slot that shows it.
    #[inline]
    pub(super) fn start(&self) -> (u64, OpenSlot) {
        if self.rows.is_none()
            && let Some(started_ns) = clock::counted_ns()
            && let Some(lane) = self.lanes.enter_again()
            && let Some(slot) = lane.try_show_in_first_segment(self.open_head(&lane), started_ns)
        {
            return (started_ns, slot);
        }
        self.start_slowly()
    }

    #[inline(always)]
    fn open_head(&self, lane: &Lane) -> Head {
        Head::new(RecordKind::Execution, self.name, lane.thread_id())
    }

    #[cold]
    fn start_slowly(&self) -> (u64, OpenSlot) {
        self.emit_start_row();
        let lane = self.lanes.enter();
        // The clock is read after any set-up, so that the set-up is not part of the execution.
        let started_ns = clock::now_ns();
        let slot =
            lane.map_or(OpenSlot::NONE, |lane| lane.show_open(self.open_head(&lane), started_ns));
        if slot.is_none() {
            self.add_shared_in_flight();
        }
        (started_ns, slot)
    }

    #[inline(never)]
    pub(super) fn add_shared_in_flight(&self) {
        self.with_totals(|totals| _ = totals::add(&totals.entry[EntryWord::InFlight], 1));
    }

    #[inline(never)]
    pub(super) fn subtract_shared_in_flight(&self) {
        self.with_totals(|totals| _ = totals::subtract(&totals.entry[EntryWord::InFlight], 1));
    }

    /// Ends an execution that [`start`](Self::start) began, now.
    #[inline(always)]
    pub(super) fn end_now(&self, slot: OpenSlot, started_ns: u64, success: bool) {
        if success {
            self.succeed_now(slot, started_ns);
        } else {
            self.end_now_slowly(slot, started_ns, false);
        }
    }

    /// Inlined into the guard's destructor, this would not have enough registers.
    #[inline(never)]
    fn succeed_now(&self, slot: OpenSlot, started_ns: u64) {
        let Some(ns) = clock::counted_ns().and_then(|now_ns| now_ns.checked_sub(started_ns)) else {
            return self.end_now_slowly(slot, started_ns, true);
        };
        if let Some(lane) = self.lanes.enter_again()
            && let Some(own) = lane.own_slot(slot)
            && self.try_add_execution(lane.index(), ns, true)
        {
            lane.log_and_free(own, started_ns, ns);
            drop(lane);
            return self.emit_end_rows(ns, true);
        }
        self.end_slowly(slot, started_ns, ns, true);
    }

    #[cold]
    fn end_now_slowly(&self, slot: OpenSlot, started_ns: u64, success: bool) {
        self.end_slowly(slot, started_ns, clock::now_ns().saturating_sub(started_ns), success);
    }

    #[cold]
    fn end_slowly(&self, slot: OpenSlot, started_ns: u64, ns: u64, success: bool) {
        self.end(slot, Ended { started_ns, lasted_ns: ns, counted_ns: ns, success });
    }

    /// Ends an execution that [`start`](Self::start) began, perhaps on another thread.
    pub(super) fn end(&self, slot: OpenSlot, ended: Ended) {
        let heap = self.lanes.heap();
        let lane = self.lanes.enter();
        self.add_execution(lane.as_deref(), ended.counted_ns, ended.success);
        match lane {
            Some(lane) => {
                let kind = if ended.success { RecordKind::Execution } else { RecordKind::Failure };
                let starter = slot.thread_id(heap).unwrap_or_else(|| lane.thread_id());
                lane.log(Head::new(kind, self.name, starter), ended.started_ns, ended.lasted_ns);
                lane.prefer_slot(slot);
            }
            None => self.lanes.count(HeapWord::MissedRecords),
        }
        if !slot.free(heap) {
            self.subtract_shared_in_flight();
        }
        self.emit_end_rows(ended.counted_ns, ended.success);
    }

    pub(super) fn record_allocation(&self, bytes: u64) {
        self.with_totals(|totals| totals::record_allocation(totals, bytes));
        self.emit_row(Category::MEMORY, |rows| rows.allocated, bytes);
    }

    pub(super) fn record_deallocation(&self, bytes: u64) {
        self.with_totals(|totals| totals::record_deallocation(totals, bytes));
        self.emit_row(Category::MEMORY, |rows| rows.freed, bytes);
    }

    pub(super) fn record_message(&self, bytes: u64) {
        let now_ns = clock::now_ns();
        if !self.lanes.enter().is_some_and(|lane| self.blocks.record_message(&lane, bytes, now_ns))
        {
            self.with_totals(|totals| totals::record_message(totals.entry, bytes, now_ns));
        }
        self.emit_row(Category::TRANSFER, |rows| rows.message, bytes);
    }

    pub(super) fn metrics(&self) -> Option<KernelMetrics> {
        let name = StoredName::at(self.lanes.heap(), self.name, self.id.len())?;
        Some(self.lanes.read(|heap| heap.kernel(name, Some(clock::now_ns())))?.metrics)
    }

    pub(super) fn reset(&self, patience: &mut Duration) {
        let _only_resetter = self.pairing.lock();
        self.with_totals(|totals| totals::reset(&self.lanes, totals, clock::now_ns(), patience));
        step!(ResetSharedTotals);
        self.blocks.note_reset();
    }
}
