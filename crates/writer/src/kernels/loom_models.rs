//! The real kernel totals and their real reader under loom: `.ci/run loom`.
//!
//! An entry has over a thousand words, so each schedule is slow, and the models are kept small.

use std::sync::Arc;

use loom::thread::{JoinHandle, spawn};
use ringtap_core::atomic::AtomicU64;
use ringtap_core::atomic::Ordering::Relaxed;
use ringtap_core::kernels::{self, Entry, EntryWord, KernelEntry, KernelTable, Table, TableWord};
use ringtap_model::histogram::bucket_of;

use super::totals;

// Neither duration is at the edge of its bucket, to which a reader would round a lost extreme.
const SHORT_NS: u64 = 1000;
const LONG_NS: u64 = 5000;

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 50_000;
    builder.check(body);
}

/// A kernels section with one entry. It is laid out as in a file, but lies on the heap.
#[derive(Clone)]
struct Section(Arc<[AtomicU64]>);

impl Section {
    fn new() -> Self {
        let (len, mut bytes) = kernels::plan(1);
        bytes.resize(len as usize, 0);
        let values = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        Self(values.map(AtomicU64::new).collect())
    }

    fn table(&self) -> Table<'_> {
        Table::new(&self.0).unwrap()
    }

    fn entry(&self) -> Entry<'_> {
        self.table().entry(0).unwrap()
    }

    fn read(&self) -> KernelEntry {
        self.entry().read(None)
    }

    fn reset(&self) {
        totals::reset(self.entry(), 0);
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
fn a_reader_sees_the_names_of_a_used_entry() {
    model(3, || {
        let table = Section::new().race(
            |section| totals::publish(section.table(), section.entry(), 0, "matmul", "mm", 7),
            |section| KernelTable::read(&section.0, Some(10)).unwrap(),
        );
        for kernel in &table.kernels {
            assert_eq!((&*kernel.id, &*kernel.row_name), ("matmul", "mm"));
            assert_eq!(kernel.metrics.window.as_nanos(), 3);
        }
    });
}

#[test]
fn a_counted_execution_has_its_time() {
    model(1, || {
        let section = Section::new();
        let short =
            section.spawn(|section| totals::record_execution(section.entry(), SHORT_NS, true));
        let long =
            section.spawn(|section| totals::record_execution(section.entry(), LONG_NS, false));
        let copy = section.spawn(Section::read).join().unwrap();
        let latency = &copy.metrics.latency;
        // The time may be ahead of the count, but never behind it.
        if latency.count() == 2 {
            assert_eq!(live_executions(&copy), (2, 1, SHORT_NS + LONG_NS));
            assert_eq!((latency.min(), latency.max()), (SHORT_NS, LONG_NS));
        } else {
            assert!(latency.sum() >= latency.min().into(), "a count without its time");
        }

        short.join().unwrap();
        long.join().unwrap();
        let end = section.read();
        assert_eq!(live_executions(&end), (2, 1, SHORT_NS + LONG_NS));
        assert_eq!((end.metrics.latency.min(), end.metrics.latency.max()), (SHORT_NS, LONG_NS));
    });
}

#[test]
fn an_execution_is_wholly_before_or_after_a_reset() {
    model(3, || {
        let section = Section::new();
        totals::record_execution(section.entry(), LONG_NS, true);
        section.race(Section::reset, |section| {
            totals::record_execution(section.entry(), SHORT_NS, false)
        });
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
        totals::record_execution(section.entry(), SHORT_NS, true);
        totals::record_allocation(section.table(), section.entry(), 8);
        let copy = section.race(Section::reset, |section| {
            let entry = section.entry();
            let bucket = bucket_of(SHORT_NS);
            let words = [
                &entry.buckets()[bucket],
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

/// Resets the kernel and then the table's peak, as `reset_all_metrics` does.
fn reset_all(section: &Section) {
    section.reset();
    let table = section.table();
    totals::lower_peak(&table[TableWord::Peak], &table[TableWord::InUse]);
}

#[test]
fn the_peak_covers_an_allocation_that_races_with_a_reset() {
    model(3, || {
        let section = Section::new();
        let table = section.table();
        totals::record_allocation(table, section.entry(), 100);
        totals::record_deallocation(table, section.entry(), 100);
        section.race(reset_all, |section| {
            totals::record_allocation(section.table(), section.entry(), 8)
        });
        // A copy raises the peak to the bytes in use, so those are freed first.
        totals::record_deallocation(table, section.entry(), 8);
        let end = section.read();
        assert_eq!((end.metrics.peak_bytes, table[TableWord::Peak].load(Relaxed)), (8, 8));
        assert_eq!((end.lifetime.bytes_allocated, end.lifetime.bytes_freed), (108, 108));
    });
}

#[test]
fn a_deallocation_that_races_with_a_reset_is_counted_once() {
    model(3, || {
        let section = Section::new();
        let table = section.table();
        totals::record_allocation(table, section.entry(), 100);
        section.race(reset_all, |section| {
            totals::record_deallocation(section.table(), section.entry(), 60)
        });
        let end = section.read();
        assert_eq!((end.metrics.bytes_in_use, table[TableWord::InUse].load(Relaxed)), (40, 40));
        assert_eq!((end.lifetime.bytes_allocated, end.lifetime.bytes_freed), (100, 60));
        for peak in [&section.entry()[EntryWord::Peak], &table[TableWord::Peak]] {
            assert!([40, 100].contains(&peak.load(Relaxed)));
        }
    });
}

#[test]
fn the_table_holds_what_its_kernels_hold() {
    model(3, || {
        let section = Section::new();
        section.race(
            |section| totals::record_allocation(section.table(), section.entry(), 8),
            |section| totals::record_deallocation(section.table(), section.entry(), 8),
        );
        let end = section.read().metrics;
        assert_eq!(section.table()[TableWord::InUse].load(Relaxed), end.bytes_in_use);
        // A deallocation that came first found nothing to free.
        let outcome = (end.bytes_in_use, end.bytes_freed, end.anomalies);
        assert!(outcome == (0, 8, 0) || outcome == (8, 0, 1), "{outcome:?}");
    });
}
