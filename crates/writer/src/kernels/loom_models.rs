//! The real kernel totals and their real reader under loom: `.ci/run loom`.
//!
//! These models cover the shared totals and the lanes' shares, against readers and resets.

use std::sync::Arc;

use loom::thread::{JoinHandle, spawn};
use ringtap_core::atomic::Ordering::Relaxed;
use ringtap_core::atomic::acquire;
use ringtap_core::heap::HeapWord;
use ringtap_core::kernels::share::ShareWord;
use ringtap_core::kernels::totals::{GroupWord, TOTALS_WORDS};
use ringtap_core::kernels::{Entry, EntryWord, GROUP_BUCKETS, KernelEntry, KernelTable, Totals};
use ringtap_core::mapping::WORD;
use ringtap_model::histogram::bucket_of;

use super::shares::KernelBlocks;
use super::totals;
use crate::lanes::Lanes;
use crate::lanes::loom_support::{Threads, add_name, lanes_with, model, take};

// Neither duration is at the edge of its bucket, to which a reader would round a lost extreme.
const SHORT_NS: u64 = 1000;
const LONG_NS: u64 = 5000;

/// A heap with one kernel, which has not been named yet.
#[derive(Clone)]
struct Section {
    lanes: Arc<Lanes>,
    blocks: Arc<KernelBlocks>,
    totals: u64,
}

impl Section {
    fn unnamed() -> Self {
        let lanes = lanes_with(|shape| shape.max_lanes = 2);
        let totals = lanes.take_for_totals(TOTALS_WORDS as u64 * WORD).unwrap();
        Self { blocks: Arc::new(KernelBlocks::new(&lanes, totals)), lanes, totals }
    }

    fn new() -> Self {
        let section = Self::unnamed();
        add_name(&section.lanes, "matmul", section.totals);
        section
    }

    fn totals(&self) -> Totals<'_> {
        self.blocks.totals(self.lanes.heap()).unwrap()
    }

    fn entry(&self) -> Entry<'_> {
        self.totals().entry
    }

    fn read(&self) -> KernelEntry {
        KernelTable::of_heap(self.lanes.heap(), None).unwrap().kernels.remove(0)
    }

    fn record_shared(&self, ns: u64, success: bool) {
        totals::record_execution(&self.lanes, self.totals(), ns, success);
    }

    /// Records a message of no bytes, which changes only one word and so keeps a model small.
    fn count_in_lane(&self, index: usize) {
        assert!(self.blocks.record_message(&self.lanes.lane_for_model(index), 0, 0));
    }

    fn record_in_lane(&self, index: usize, ns: u64, success: bool) {
        assert!(self.blocks.record_execution(&self.lanes.lane_for_model(index), ns, success));
    }

    fn reset(&self) {
        let mut patience = totals::RECORDING_TIMEOUT;
        totals::reset(&self.lanes, self.totals(), 0, &mut patience);
        self.blocks.note_reset();
    }

    fn spawn<T: 'static>(&self, work: impl FnOnce(&Self) -> T + 'static) -> JoinHandle<T> {
        let section = self.clone();
        spawn(move || work(&section))
    }

    /// Runs `first` and `second` on two threads, and returns what `second` returns.
    fn race<T: 'static>(&self, first: fn(&Self), second: fn(&Self) -> T) -> T {
        let first = self.spawn(first);
        let second = self.spawn(second);
        first.join().unwrap();
        second.join().unwrap()
    }
}

/// Returns the number, the failures and the total time of the executions since the last reset.
fn live_executions(kernel: &KernelEntry) -> (u64, u64, u64) {
    let metrics = &kernel.metrics;
    (metrics.executions, metrics.failed, metrics.latency.sum() as u64)
}

/// Returns the same three figures since the kernel's first use.
fn lifetime_executions(kernel: &KernelEntry) -> (u64, u64, u64) {
    let lifetime = &kernel.lifetime;
    (lifetime.latency.iter().sum(), lifetime.failed, lifetime.total_ns)
}

#[test]
fn a_reader_sees_a_new_kernel_whole() {
    model(3, || {
        let table = Section::unnamed().race(
            |section| {
                section.entry().set_stem("mm");
                add_name(&section.lanes, "matmul", section.totals);
            },
            |section| KernelTable::of_heap(section.lanes.heap(), None).unwrap(),
        );
        for kernel in &table.kernels {
            assert_eq!((&*kernel.id, &*kernel.row_name), ("matmul", "mm"));
        }
    });
}

#[test]
fn a_counted_execution_has_its_time() {
    model(2, || {
        let copy =
            Section::new().race(|section| section.record_shared(LONG_NS, false), Section::read);
        // The time may be ahead of the count, but never behind it.
        if copy.metrics.executions == 1 {
            assert_eq!(live_executions(&copy), (1, 1, LONG_NS));
            assert_eq!(
                (copy.metrics.latency.min(), copy.metrics.latency.max()),
                (LONG_NS, LONG_NS)
            );
        }
    });
}

/// Both threads find the group unused, and only one of their blocks becomes its buckets.
#[test]
fn two_threads_share_a_new_group() {
    model(1, || {
        let section = Section::new();
        section.race(
            |section| section.record_shared(SHORT_NS, true),
            |section| section.record_shared(SHORT_NS + 1, false),
        );
        let end = section.read();
        assert_eq!(live_executions(&end), (2, 1, 2 * SHORT_NS + 1));
        assert_eq!(
            (end.metrics.latency.min(), end.metrics.latency.max()),
            (SHORT_NS, SHORT_NS + 1)
        );
    });
}

#[test]
fn an_execution_is_wholly_before_or_after_a_reset() {
    model(3, || {
        let section = Section::new();
        section.record_shared(LONG_NS, true);
        section.race(Section::reset, |section| section.record_shared(SHORT_NS, false));
        let end = section.read();
        assert_eq!(lifetime_executions(&end), (2, 1, SHORT_NS + LONG_NS));
        // A copy hides the words of an empty histogram, so these are read directly.
        let words =
            [EntryWord::TotalNs, EntryWord::Failed, EntryWord::FlippedMinNs, EntryWord::MaxNs]
                .map(|word| section.entry()[word].load(Relaxed));
        match end.metrics.executions {
            0 => assert_eq!(words, [0; 4]),
            count => assert_eq!((count, words), (1, [SHORT_NS, 1, !SHORT_NS, SHORT_NS])),
        }
    });
}

#[test]
fn a_message_is_wholly_before_or_after_a_reset() {
    model(3, || {
        let section = Section::new();
        totals::record_message(section.entry(), 100, 0);
        section.race(Section::reset, |section| totals::record_message(section.entry(), 8, 0));
        let end = section.read();
        assert_eq!((end.lifetime.messages, end.lifetime.message_bytes), (2, 108));
        let live = (end.metrics.messages, end.metrics.message_bytes);
        assert!(live == (0, 0) || live == (1, 8), "half a message: {live:?}");
    });
}

/// A reset stores to over twenty words, and a full copy could load each one stale or fresh, which
/// makes millions of schedules. So this model gives the reader's retry loop six words to copy.
#[test]
fn a_copy_is_from_before_or_after_a_reset() {
    model(1, || {
        let section = Section::new();
        section.record_shared(SHORT_NS, true);
        totals::record_allocation(section.totals(), 8);
        let copy = section.race(Section::reset, |section| {
            let entry = section.entry();
            let bucket = bucket_of(SHORT_NS);
            let group = GroupWord::load(&section.totals().groups[bucket / GROUP_BUCKETS]);
            let GroupWord::Buckets(block) = group else { panic!("the group has no buckets") };
            let words = [
                &section.lanes.heap().block::<GROUP_BUCKETS>(block).unwrap()
                    [bucket % GROUP_BUCKETS],
                &entry[EntryWord::TotalNs],
                &entry[EntryWord::MaxNs],
                entry.retired_bucket(bucket),
                &entry[EntryWord::RetiredTotalNs],
                &entry[EntryWord::Peak],
            ];
            entry.read_between_resets(|| words.map(|word| word.load(Relaxed)))
        });
        let before = [1, SHORT_NS, SHORT_NS, 0, 0, 8];
        let after = [0, 0, 0, 1, SHORT_NS, 8];
        assert!(copy == before || copy == after, "half a reset: {copy:?}");
    });
}

/// Resets the kernel and then the ring's peak, as `reset_all_metrics` does.
fn reset_all(section: &Section) {
    section.reset();
    let heap = section.lanes.heap();
    totals::lower_peak(&heap[HeapWord::Peak], &heap[HeapWord::InUse]);
}

#[test]
fn the_peak_covers_an_allocation_that_races_with_a_reset() {
    model(3, || {
        let section = Section::new();
        let heap = section.lanes.heap();
        totals::record_allocation(section.totals(), 100);
        totals::record_deallocation(section.totals(), 100);
        section.race(reset_all, |section| totals::record_allocation(section.totals(), 8));
        // A copy raises the peak to the bytes in use, so those are freed first.
        totals::record_deallocation(section.totals(), 8);
        let end = section.read();
        assert_eq!((end.metrics.peak_bytes, heap[HeapWord::Peak].load(Relaxed)), (8, 8));
        assert_eq!((end.lifetime.bytes_allocated, end.lifetime.bytes_freed), (108, 108));
    });
}

#[test]
fn a_deallocation_that_races_with_a_reset_is_counted_once() {
    model(3, || {
        let section = Section::new();
        let heap = section.lanes.heap();
        totals::record_allocation(section.totals(), 100);
        section.race(reset_all, |section| totals::record_deallocation(section.totals(), 60));
        let end = section.read();
        assert_eq!((end.metrics.bytes_in_use, heap[HeapWord::InUse].load(Relaxed)), (40, 40));
        assert_eq!((end.lifetime.bytes_allocated, end.lifetime.bytes_freed), (100, 60));
        for peak in [&section.entry()[EntryWord::Peak], &heap[HeapWord::Peak]] {
            assert!([40, 100].contains(&peak.load(Relaxed)));
        }
    });
}

#[test]
fn the_ring_holds_what_its_kernels_hold() {
    model(3, || {
        let section = Section::new();
        section.race(
            |section| totals::record_allocation(section.totals(), 8),
            |section| totals::record_deallocation(section.totals(), 8),
        );
        let end = section.read().metrics;
        assert_eq!(section.lanes.heap()[HeapWord::InUse].load(Relaxed), end.bytes_in_use);
        // A deallocation that came first found nothing to free.
        let outcome = (end.bytes_in_use, end.bytes_freed, end.anomalies);
        assert!(outcome == (0, 8, 0) || outcome == (8, 0, 1), "{outcome:?}");
    });
}

/// A lane makes its share and its group while a reader adds it up.
#[test]
fn an_execution_in_a_lane_has_its_time() {
    model(2, || {
        let section = Section::new();
        take(&section.lanes, &Threads::default(), 1).unwrap();
        let copy = section.race(|section| section.record_in_lane(0, LONG_NS, false), Section::read);
        if copy.metrics.executions == 1 {
            assert_eq!(live_executions(&copy), (1, 1, LONG_NS));
        }
    });
}

/// Another lane's new share must not hide the share that a reader could already see.
#[test]
fn a_new_share_keeps_the_earlier_ones() {
    model(2, || {
        let section = Section::new();
        let threads = Threads::default();
        let [first, second] = [1, 2].map(|id| take(&section.lanes, &threads, id).unwrap());
        section.record_in_lane(first, LONG_NS, true);
        let writer = section.spawn(move |section| section.record_in_lane(second, SHORT_NS, true));
        let copy = section.spawn(Section::read).join().unwrap();
        assert_eq!(copy.metrics.latency.max(), LONG_NS);
        writer.join().unwrap();
    });
}

#[test]
fn an_execution_in_a_lane_is_wholly_before_or_after_a_reset() {
    model(3, || {
        let section = Section::new();
        take(&section.lanes, &Threads::default(), 1).unwrap();
        section.record_in_lane(0, LONG_NS, true);
        section.race(Section::reset, |section| section.record_in_lane(0, SHORT_NS, false));
        let end = section.read();
        assert_eq!(lifetime_executions(&end), (2, 1, SHORT_NS + LONG_NS));
        let live = (live_executions(&end), end.metrics.latency.max());
        assert!(live == ((0, 0, 0), 0) || live == ((1, 1, SHORT_NS), SHORT_NS), "{live:?}");
    });
}

/// The lane's thread retires its stale share while a reader copies it.
#[test]
fn a_share_that_is_being_retired_counts_once() {
    model(2, || {
        let section = Section::new();
        take(&section.lanes, &Threads::default(), 1).unwrap();
        section.count_in_lane(0);
        section.reset();
        let retire = |section: &Section| _ = section.blocks.share(&section.lanes.lane_for_model(0));
        let copy = section.race(retire, Section::read);
        assert_eq!((copy.lifetime.messages, copy.metrics.messages), (1, 0));
    });
}

/// Changes only the two words of a reset that the shares depend on, which keeps a model small.
fn reset_shares(section: &Section) {
    section.entry()[EntryWord::ResetSequence].store(2, Relaxed);
    section.blocks.note_reset();
}

/// A reader must never add what a lane recorded after a reset to the figures from before it.
#[test]
fn a_reader_adds_up_the_shares_of_one_period() {
    model(1, || {
        let section = Section::new();
        take(&section.lanes, &Threads::default(), 1).unwrap();
        let write = |section: &Section| {
            reset_shares(section);
            section.count_in_lane(0);
        };
        let copy = section.race(write, Section::read).metrics;
        assert!(copy.messages <= copy.resets, "{copy:?}");
    });
}

/// The model above relies on this when the reset and the record are on different threads.
#[test]
fn a_share_of_a_new_period_shows_its_reset() {
    model(2, || {
        let section = Section::new();
        take(&section.lanes, &Threads::default(), 1).unwrap();
        section.count_in_lane(0);
        let resetting = section.spawn(reset_shares);
        let look = |section: &Section| {
            let share = section.blocks.shares(&section.lanes).next().unwrap();
            let resets_of_share = acquire(&share[ShareWord::State]) >> 2;
            assert!(2 * resets_of_share <= section.entry()[EntryWord::ResetSequence].load(Relaxed));
        };
        section.race(|section| section.count_in_lane(0), look);
        resetting.join().unwrap();
    });
}

/// One thread records and ends, while another takes a lane and records, and a third resets.
#[test]
fn a_lane_passes_between_threads_with_its_totals() {
    model(1, || {
        let section = Section::new();
        let threads = Threads::default();
        let first = take(&section.lanes, &threads, 1).unwrap();
        let its_threads = threads.clone();
        let ending = section.spawn(move |section| {
            section.record_in_lane(first, SHORT_NS, true);
            its_threads.end(1);
        });
        let starting = section.spawn(move |section| {
            let lane = take(&section.lanes, &threads, 2).unwrap();
            section.record_in_lane(lane, SHORT_NS, true);
        });
        let resetting = section.spawn(Section::reset);
        for thread in [ending, starting, resetting] {
            thread.join().unwrap();
        }
        assert_eq!(lifetime_executions(&section.read()), (2, 0, 2 * SHORT_NS));
    });
}
