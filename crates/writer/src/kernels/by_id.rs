//! Starts and ends that identify only the kernel.
//!
//! A thread usually ends each execution before it starts the next. Its share of the kernel then holds
//! the one start, and no lock is needed. Anything else moves all such starts into [`OpenStarts`],
//! under the kernel's lock.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ringtap_core::atomic::Ordering::{AcqRel, Relaxed, Release};
use ringtap_core::kernels::share::ShareWord;
use ringtap_core::kernels::{EntryWord, Share};

use super::pairing::{OpenStarts, Paired};
use super::state::KernelState;
use super::{shares, totals};
use crate::lanes::thread;

/// The value of a share's pending start while its thread is recording the end. The execution still
/// counts as in flight, so a kill at that moment does not hide it.
const ENDING: u64 = u64::MAX;

#[derive(Debug, Default)]
pub(super) struct Pairing {
    /// Whether starts and ends must take the lock. It only chooses a path: a start that misses the
    /// change stays in its share, where the next holder of the lock finds it.
    needs_lock: AtomicBool,
    /// The lock is also held during a reset, so that only one thread resets at a time.
    open_starts: Mutex<OpenStarts>,
}

impl Pairing {
    pub(super) fn lock(&self) -> MutexGuard<'_, OpenStarts> {
        self.open_starts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl KernelState {
    #[inline]
    pub(super) fn start_at(&self, ns: u64) {
        if !self.try_start_in_share(ns) {
            self.start_with_lock(ns);
        }
    }

    #[inline]
    pub(super) fn end_at(&self, ns: u64, success: bool) {
        if let Some(lasted_ns) = self.try_end_in_share(ns, success) {
            self.emit_end_rows(lasted_ns, success);
        } else {
            self.end_with_lock(ns, success);
        }
    }

    #[inline(always)]
    fn try_start_in_share(&self, ns: u64) -> bool {
        if self.pairing.needs_lock.load(Relaxed) || ns >= ENDING - 1 {
            return false;
        }
        // The lane is left again at once, so that the row below can use it. The two stores need no
        // busy mark, because a signal handler must not record by id.
        let share = self.lanes.enter().and_then(|lane| self.blocks.share(&lane));
        let Some(share) = share.filter(|it| it[ShareWord::PendingStart].load(Relaxed) == 0) else {
            return false;
        };
        self.emit_start_row();
        share[ShareWord::Starter].store(thread::serial(), Relaxed);
        // Release: pairs with the acquire in `take_pending_start`, and shows the starter.
        share[ShareWord::PendingStart].store(ns + 1, Release);
        true
    }

    /// Ends the execution whose start is in this thread's share, and returns its duration.
    #[inline(always)]
    fn try_end_in_share(&self, ns: u64, success: bool) -> Option<u64> {
        if self.pairing.needs_lock.load(Relaxed) {
            return None;
        }
        let lane = self.lanes.enter()?;
        let share = self.blocks.share(&lane)?;
        let pending = share[ShareWord::PendingStart].load(Relaxed);
        let start = pending.checked_sub(1)?;
        let lasted_ns = ns.checked_sub(start)?;
        if share[ShareWord::Starter].load(Relaxed) != thread::serial() {
            return None;
        }
        shares::raise(&share[ShareWord::FlippedEarliestStartNs], !start);
        shares::raise(&share[ShareWord::LatestEndNs], ns);
        // Relaxed: the exchange only decides whether this thread or `gather_starts` has the start.
        share[ShareWord::PendingStart].compare_exchange(pending, ENDING, Relaxed, Relaxed).ok()?;
        if !shares::try_add_execution(lane.lanes(), share, lasted_ns, success) {
            drop(lane);
            self.add_execution_slowly(lasted_ns, success);
        }
        // Release: pairs with the acquire in a reader's copy of the share, and shows the execution.
        share[ShareWord::PendingStart].store(0, Release);
        Some(lasted_ns)
    }

    #[inline(never)]
    fn start_with_lock(&self, ns: u64) {
        // The lock is held throughout, so that the start counts as in flight before any end can
        // take it.
        let mut starts = self.gather_starts();
        if starts.has_room() {
            starts.start(ns, ns, thread::serial());
            self.add_shared_in_flight();
            self.emit_start_row();
        } else {
            self.record_anomaly();
        }
    }

    #[inline(never)]
    fn end_with_lock(&self, ns: u64, success: bool) {
        let mut starts = self.gather_starts();
        let paired = starts.end(ns, thread::serial());
        match paired {
            Paired::Lasted(ns) => self.record_execution(ns, success),
            Paired::Overcounted(ns) => {
                // A reset may have retired the time that was counted too long.
                let live_ns = self.metrics().map_or(0, |it| it.latency.sum().min(ns.into()) as u64);
                self.with_totals(|it| {
                    _ = totals::add(&it.entry[EntryWord::OvercountedNs], live_ns)
                });
                self.record_execution(0, success);
            }
            Paired::BeforeItsStart | Paired::NoStart => self.record_anomaly(),
        }
        if paired != Paired::NoStart {
            self.subtract_shared_in_flight();
            self.note_end_for_rows();
        }
        self.pairing.needs_lock.store(starts.needs_lock(), Relaxed);
    }

    /// Takes the lock, and moves every share's start into the list of open starts.
    fn gather_starts(&self) -> MutexGuard<'_, OpenStarts> {
        let mut starts = self.pairing.lock();
        if !self.pairing.needs_lock.load(Relaxed) {
            self.pairing.needs_lock.store(true, Relaxed);
        }
        for share in self.blocks.shares(&self.lanes) {
            if let Some(start) = self.take_pending_start(share) {
                let earliest = self.earliest_stand_in(share, start);
                starts.start(start, earliest, share[ShareWord::Starter].load(Relaxed));
            }
        }
        starts
    }

    /// Moves a share's start to the shared count of executions in flight, and returns its timestamp.
    fn take_pending_start(&self, share: Share) -> Option<u64> {
        let pending = &share[ShareWord::PendingStart];
        let word = Some(pending.load(Relaxed)).filter(|&word| word != 0 && word != ENDING)?;
        // It counts in both places for a moment, so that it is never missed.
        self.add_shared_in_flight();
        // Acquire: pairs with the release in `try_start_in_share`. Release: pairs with the acquire in
        // a reader's copy of the share, and shows the shared count.
        if pending.compare_exchange(word, 0, AcqRel, Relaxed).is_err() {
            self.subtract_shared_in_flight();
            return None;
        }
        Some(word - 1)
    }

    /// Returns the earliest start that may really be open in place of the one in the share `own`. An
    /// end that another thread paired by itself may have belonged to `start`, and that thread's own
    /// start is then the one that is still open.
    fn earliest_stand_in(&self, own: Share, start: u64) -> u64 {
        let shares = || self.blocks.shares(&self.lanes);
        let is_own = |share: &Share| std::ptr::eq(&share[ShareWord::State], &own[ShareWord::State]);
        if !shares().any(|it| !is_own(&it) && it[ShareWord::LatestEndNs].load(Relaxed) >= start) {
            return start;
        }
        shares()
            .map(|it| !it[ShareWord::FlippedEarliestStartNs].load(Relaxed))
            .fold(start, u64::min)
    }

    fn record_anomaly(&self) {
        self.with_totals(|totals| _ = totals::add(&totals.entry[EntryWord::Anomalies], 1));
    }
}
