//! The changes to a kernel's shared totals: recording and resetting. Recording never waits, and no total
//! wraps around.
//!
//! An execution or a message changes several words, and a reset must retire all of those changes or
//! none. So a recording thread first increments `Entered`, and increments its bucket or `Messages`
//! last. Once those counts add up to `Entered`, no thread is in the middle of recording. Totals
//! that guard no other data use relaxed ordering.

use std::time::{Duration, Instant};

use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use ringtap_core::atomic::{AtomicU64, fence, timeout, yield_now};
use ringtap_core::heap::HeapWord;
use ringtap_core::kernels::totals::GroupWord;
use ringtap_core::kernels::{Entry, EntryWord, GROUP_BUCKETS, RETIRED, Totals};
use ringtap_core::mapping::WORD;
use ringtap_model::histogram::bucket_of;

use crate::lanes::Lanes;

/// How long a reset waits for threads that are recording. After that, it assumes that such a thread
/// is stopped, or that something else has written to the file.
pub(super) const RECORDING_TIMEOUT: Duration = timeout(Duration::from_secs(1));

/// Applies `change` to `word` atomically, and returns the previous value.
#[inline(always)]
fn update(word: &AtomicU64, change: impl Fn(u64) -> u64) -> u64 {
    word.fetch_update(Relaxed, Relaxed, |value| Some(change(value))).unwrap_or_else(|value| value)
}

/// Adds `amount` to `word`, stopping at `u64::MAX`, and returns the new value.
#[inline(always)]
pub(super) fn add(word: &AtomicU64, amount: u64) -> u64 {
    update(word, |value| value.saturating_add(amount)).saturating_add(amount)
}

/// Subtracts `amount` from `word`, stopping at zero, and returns how much was subtracted.
#[inline(always)]
pub(super) fn subtract(word: &AtomicU64, amount: u64) -> u64 {
    update(word, |value| value.saturating_sub(amount)).min(amount)
}

/// Sets `word` to `value` if that is higher.
#[inline(always)]
fn raise(word: &AtomicU64, value: u64) {
    if value > word.load(Relaxed) {
        word.fetch_max(value, Relaxed);
    }
}

/// Begins a recording, and returns whether it may change the live totals. If not, a reset is under
/// way, and the recording must go to the retired totals.
#[inline(always)]
fn enter(entry: Entry) -> bool {
    // Acquire: pairs with the release that ends `reset`, so the reset's zeroes come before this
    // thread's changes.
    entry[EntryWord::Entered].fetch_add(1, Acquire) & Entry::RESETTING == 0
}

/// Returns the word that counts the executions of `bucket`. The first execution in a group takes
/// the group's buckets. If there is no room for them, the group's own word counts from then on.
fn counter<'a>(lanes: &'a Lanes, totals: Totals<'a>, bucket: usize) -> &'a AtomicU64 {
    let word = &totals.groups[bucket / GROUP_BUCKETS];
    if GroupWord::load(word) == GroupWord::Unused {
        let block = lanes.take_for_totals(GROUP_BUCKETS as u64 * WORD);
        let first = block.map_or(GroupWord::COARSE, |block| GroupWord::BUCKETS | block);
        // Release: pairs with the acquire in `heap::follow`, and shows that the block is reserved.
        // If another thread has won, this thread's block is never used.
        let _ = word.compare_exchange(0, first, Release, Relaxed);
    }
    buckets_of(lanes, word).map_or(word, |buckets| &buckets[bucket % GROUP_BUCKETS])
}

/// Returns the buckets that a group's word links to, or `None` if it has none.
fn buckets_of<'a>(lanes: &'a Lanes, word: &AtomicU64) -> Option<&'a [AtomicU64; GROUP_BUCKETS]> {
    match GroupWord::load(word) {
        GroupWord::Buckets(block) => lanes.reserved_heap().block(block),
        _ => None,
    }
}

pub(crate) fn record_execution(lanes: &Lanes, totals: Totals, ns: u64, success: bool) {
    let entry = totals.entry;
    let count = counter(lanes, totals, bucket_of(ns));
    if !enter(entry) {
        return record_retired_execution(entry, ns, success);
    }
    add(&entry[EntryWord::TotalNs], ns);
    raise(&entry[EntryWord::FlippedMinNs], !ns);
    raise(&entry[EntryWord::MaxNs], ns);
    if !success {
        entry[EntryWord::Failed].fetch_add(1, Relaxed);
    }
    // Release: pairs with the acquire of the counts in `finished_recordings` and in a reader.
    count.fetch_add(1, Release);
}

/// Records an execution during a reset. It counts as if it had come before the reset.
#[cold]
fn record_retired_execution(entry: Entry, ns: u64, success: bool) {
    add(&entry[EntryWord::RetiredTotalNs], ns);
    add(&entry[EntryWord::RetiredFailed], u64::from(!success));
    add(entry.retired_bucket(bucket_of(ns)), 1);
}

#[inline]
pub(super) fn record_message(entry: Entry, bytes: u64, now_ns: u64) {
    entry[EntryWord::LastMessageNs].store(now_ns, Relaxed);
    let (total, count) = if enter(entry) {
        (EntryWord::MessageBytes, EntryWord::Messages)
    } else {
        (EntryWord::RetiredMessageBytes, EntryWord::RetiredMessages)
    };
    add(&entry[total], bytes);
    // Release: pairs with the acquire of the counts in `finished_recordings`.
    entry[count].fetch_add(1, Release);
}

pub(super) fn record_allocation(Totals { heap, entry, .. }: Totals, bytes: u64) {
    add(&entry[EntryWord::Allocated], bytes);
    // The ring's bytes in use rise first and fall last, so they are never less than the sum of its
    // kernels'.
    let ring_in_use = add(&heap[HeapWord::InUse], bytes);
    raise_peak(&heap[HeapWord::Peak], ring_in_use);
    let kernel_in_use = add(&entry[EntryWord::InUse], bytes);
    raise_peak(&entry[EntryWord::Peak], kernel_in_use);
}

pub(super) fn record_deallocation(Totals { heap, entry, .. }: Totals, bytes: u64) {
    let freed = subtract(&entry[EntryWord::InUse], bytes);
    // Acquire: pairs with the fence in `raise_peak`, so the ring's total already includes the
    // bytes that were just subtracted from the kernel's.
    fence(Acquire);
    subtract(&heap[HeapWord::InUse], freed);
    add(&entry[EntryWord::Freed], freed);
    if freed < bytes {
        add(&entry[EntryWord::Anomalies], 1);
    }
}

fn raise_peak(peak: &AtomicU64, in_use: u64) {
    // SeqCst: pairs with the fence in `lower_peak`. Either `lower_peak` sees the new bytes in use,
    // or this thread sees the zero that `lower_peak` stored.
    fence(SeqCst);
    raise(peak, in_use);
}

/// Lowers `peak` to the bytes in use now, without losing an allocation that races with this call.
pub(super) fn lower_peak(peak: &AtomicU64, in_use: &AtomicU64) {
    peak.store(0, Relaxed);
    // SeqCst: pairs with the fence in `raise_peak`.
    fence(SeqCst);
    raise(peak, in_use.load(Relaxed));
}

/// Returns how many executions and messages have been completely recorded since the last reset.
fn finished_recordings(lanes: &Lanes, totals: Totals) -> u64 {
    // Acquire: pairs with the release of each count, and shows the rest of that recording.
    let load = |count: &AtomicU64| count.load(Acquire);
    let in_group = |word| match (buckets_of(lanes, word), GroupWord::load(word)) {
        (Some(buckets), _) => buckets.iter().map(load).fold(0, u64::saturating_add),
        (None, GroupWord::Coarse(count)) => count,
        (None, _) => 0,
    };
    let messages = load(&totals.entry[EntryWord::Messages]);
    totals.groups.iter().map(in_group).fold(messages, u64::saturating_add)
}

fn retire_buckets(lanes: &Lanes, totals: Totals) {
    let entry = totals.entry;
    for (group, word) in totals.groups.iter().enumerate() {
        if let Some(buckets) = buckets_of(lanes, word) {
            for (bucket, count) in (group * GROUP_BUCKETS..).zip(buckets) {
                if count.load(Relaxed) != 0 {
                    add(entry.retired_bucket(bucket), count.swap(0, Relaxed));
                }
            }
        } else if let GroupWord::Coarse(1..) = GroupWord::load(word) {
            let count = word.swap(GroupWord::COARSE, Relaxed) & !GroupWord::COARSE;
            add(entry.retired_bucket(GroupWord::coarse_bucket(group)), count);
        }
    }
}

/// Moves the live totals into the retired totals. Only one thread at a time may reset a kernel.
///
/// It waits for up to `patience`, and halves that if it waits in vain. So resetting thousands of
/// damaged kernels takes only twice as long as resetting one.
pub(crate) fn reset(lanes: &Lanes, totals: Totals, now_ns: u64, patience: &mut Duration) {
    let entry = totals.entry;
    let entered = entry[EntryWord::Entered].swap(Entry::RESETTING, Relaxed) & !Entry::RESETTING;
    let deadline = Instant::now() + *patience;
    while finished_recordings(lanes, totals) < entered {
        if Instant::now() >= deadline {
            *patience /= 2;
            break;
        }
        yield_now();
    }

    let sequence = entry[EntryWord::ResetSequence].load(Relaxed) | 1;
    entry[EntryWord::ResetSequence].store(sequence, Relaxed);
    // Release: pairs with the acquire fence after the copy in `Entry::read_between_resets`.
    fence(Release);
    for (live, retired) in RETIRED {
        add(&entry[retired], entry[live].swap(0, Relaxed));
    }
    retire_buckets(lanes, totals);
    entry[EntryWord::FlippedMinNs].store(0, Relaxed);
    entry[EntryWord::MaxNs].store(0, Relaxed);
    entry[EntryWord::SinceNs].store(now_ns, Relaxed);
    lower_peak(&entry[EntryWord::Peak], &entry[EntryWord::InUse]);
    // Release: pairs with the acquire fence before the copy in `Entry::read_between_resets`.
    entry[EntryWord::ResetSequence].store(sequence.wrapping_add(1), Release);
    // Release: pairs with the acquire in `enter`.
    entry[EntryWord::Entered].store(0, Release);
}
