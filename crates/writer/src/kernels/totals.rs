//! How a kernel's words change. Recording never waits, and no total wraps.
//!
//! An execution or a message changes several words, and a reset must take all of them or none.
//! So each first *enters*, and is counted last: once the counts match the entries, nobody is in
//! between. Totals that guard no other data are relaxed.

use std::time::{Duration, Instant};

use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use ringtap_core::atomic::{AtomicU64, fence, timeout, yield_now};
use ringtap_core::kernels::{Entry, EntryWord, RETIRED, Table, TableWord};
use ringtap_model::histogram::bucket_of;

/// A record that is still unfinished after this long is stopped, or the file was scribbled on.
const RESET_PATIENCE: Duration = timeout(Duration::from_secs(1));

/// Gives the value before.
#[inline(always)]
fn update(word: &AtomicU64, change: impl Fn(u64) -> u64) -> u64 {
    word.fetch_update(Relaxed, Relaxed, |value| Some(change(value))).unwrap_or_else(|value| value)
}

/// Gives the value after.
#[inline(always)]
pub(super) fn add(word: &AtomicU64, amount: u64) -> u64 {
    update(word, |value| value.saturating_add(amount)).saturating_add(amount)
}

/// Gives how much there was to take.
#[inline(always)]
pub(super) fn take(word: &AtomicU64, amount: u64) -> u64 {
    update(word, |value| value.saturating_sub(amount)).min(amount)
}

#[inline(always)]
fn raise(word: &AtomicU64, value: u64) {
    if value > word.load(Relaxed) {
        word.fetch_max(value, Relaxed);
    }
}

/// Names `entry`, which is the first unused one and lies at `index`, and then shows it to readers.
/// Only one thread at a time may publish an entry of a table.
pub(super) fn publish(table: Table, entry: Entry, index: usize, id: &str, stem: &str, now_ns: u64) {
    entry.set_names(id, stem);
    entry[EntryWord::SinceNs].store(now_ns, Relaxed);
    // Release: pairs with the acquire fence in `KernelTable::read`, and shows the entry's names.
    table[TableWord::Used].store(index as u64 + 1, Release);
}

/// Tells whether the live totals may be changed. If not, a reset is under way.
#[inline(always)]
fn enter(entry: Entry) -> bool {
    // Acquire: pairs with the release that ends `reset`, so its zeroes come before our changes.
    entry[EntryWord::Entered].fetch_add(1, Acquire) & Entry::RESETTING == 0
}

#[inline(always)]
pub(super) fn execution(entry: Entry, ns: u64, success: bool) {
    if !enter(entry) {
        return retired_execution(entry, ns, success);
    }
    add(&entry[EntryWord::TotalNs], ns);
    raise(&entry[EntryWord::FlippedMinNs], !ns);
    raise(&entry[EntryWord::MaxNs], ns);
    if !success {
        entry[EntryWord::Failed].fetch_add(1, Relaxed);
    }
    // Release: pairs with the acquire of the counts in `reset` and in a reader.
    entry.buckets()[bucket_of(ns)].fetch_add(1, Release);
}

#[cold]
fn retired_execution(entry: Entry, ns: u64, success: bool) {
    add(&entry[EntryWord::RetiredTotalNs], ns);
    add(&entry[EntryWord::RetiredFailed], u64::from(!success));
    add(entry.retired_bucket(bucket_of(ns)), 1);
}

#[inline]
pub(super) fn message(entry: Entry, bytes: u64, now_ns: u64) {
    entry[EntryWord::LastMessageNs].store(now_ns, Relaxed);
    let (total, count) = match enter(entry) {
        true => (EntryWord::MessageBytes, EntryWord::Messages),
        false => (EntryWord::RetiredMessageBytes, EntryWord::RetiredMessages),
    };
    add(&entry[total], bytes);
    // Release: pairs with the acquire of the counts in `reset`.
    entry[count].fetch_add(1, Release);
}

pub(super) fn allocation(table: Table, entry: Entry, bytes: u64) {
    add(&entry[EntryWord::Allocated], bytes);
    // The table rises first and falls last, so it never holds less than its kernels do.
    raise_peak(&table[TableWord::Peak], add(&table[TableWord::InUse], bytes));
    raise_peak(&entry[EntryWord::Peak], add(&entry[EntryWord::InUse], bytes));
}

pub(super) fn deallocation(table: Table, entry: Entry, bytes: u64) {
    let held = take(&entry[EntryWord::InUse], bytes);
    // Acquire: pairs with the fence in `raise_peak`. The table has risen by what was just taken.
    fence(Acquire);
    take(&table[TableWord::InUse], held);
    add(&entry[EntryWord::Freed], held);
    if held < bytes {
        add(&entry[EntryWord::Anomalies], 1);
    }
}

fn raise_peak(peak: &AtomicU64, in_use: u64) {
    // SeqCst: pairs with the fence in `lower_peak`. It sees these bytes, or we see its store.
    fence(SeqCst);
    raise(peak, in_use);
}

pub(super) fn lower_peak(peak: &AtomicU64, in_use: &AtomicU64) {
    peak.store(0, Relaxed);
    // SeqCst: pairs with the fence in `raise_peak`.
    fence(SeqCst);
    raise(peak, in_use.load(Relaxed));
}

/// Retires the totals. Only one thread at a time may reset a kernel.
pub(super) fn reset(entry: Entry, now_ns: u64) {
    let entered = entry[EntryWord::Entered].swap(Entry::RESETTING, Relaxed) & !Entry::RESETTING;
    let counts = || entry.buckets().iter().chain([&entry[EntryWord::Messages]]);
    let deadline = Instant::now() + RESET_PATIENCE;
    // Acquire: pairs with the release of each count, and shows the rest of that record.
    while counts().fold(0, |sum: u64, count| sum.saturating_add(count.load(Acquire))) < entered
        && Instant::now() < deadline
    {
        yield_now();
    }

    let sequence = entry[EntryWord::ResetSequence].load(Relaxed) | 1;
    entry[EntryWord::ResetSequence].store(sequence, Relaxed);
    // Release: pairs with a reader's acquire fence after its copy.
    fence(Release);
    for (live, retired) in RETIRED {
        add(&entry[retired], entry[live].swap(0, Relaxed));
    }
    for (bucket, count) in
        entry.buckets().iter().enumerate().filter(|(_, count)| count.load(Relaxed) != 0)
    {
        add(entry.retired_bucket(bucket), count.swap(0, Relaxed));
    }
    entry[EntryWord::FlippedMinNs].store(0, Relaxed);
    entry[EntryWord::MaxNs].store(0, Relaxed);
    entry[EntryWord::SinceNs].store(now_ns, Relaxed);
    lower_peak(&entry[EntryWord::Peak], &entry[EntryWord::InUse]);
    // Release: pairs with a reader's acquire fence before its copy.
    entry[EntryWord::ResetSequence].store(sequence.wrapping_add(1), Release);
    // Release: pairs with the acquire in `enter`.
    entry[EntryWord::Entered].store(0, Release);
}
