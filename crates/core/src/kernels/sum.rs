//! Turns copies of a kernel's words into its figures.

use std::time::Duration;

use ringtap_model::histogram::{BUCKETS, bucket_of};
use ringtap_model::kernels::{KernelEntry, KernelMetrics, LifetimeTotals, coarse_bucket};
use ringtap_model::{Histogram, text};

use super::totals::GroupWord;
use super::{ENTRY_WORDS, EntryWord, GROUP_BUCKETS, RETIRED_BUCKETS_START, STEM_START};

/// A private copy of a kernel's entry and histogram, to which the lanes' shares can be added.
pub(super) struct Sum {
    words: [u64; ENTRY_WORDS],
    pub(super) buckets: Vec<u64>,
}

impl Sum {
    /// Starts a sum from an entry's words, with an empty histogram.
    pub(super) fn new(words: [u64; ENTRY_WORDS]) -> Self {
        Self { words, buckets: vec![0; BUCKETS] }
    }

    pub(super) fn resets(&self) -> u64 {
        self.words[EntryWord::ResetSequence as usize] / 2
    }

    pub(super) fn add(&mut self, word: EntryWord, amount: u64) {
        self.words[word as usize] = self.words[word as usize].saturating_add(amount);
    }

    pub(super) fn raise(&mut self, word: EntryWord, value: u64) {
        self.words[word as usize] = self.words[word as usize].max(value);
    }

    pub(super) fn add_to_bucket(&mut self, bucket: usize, count: u64) {
        self.buckets[bucket] = self.buckets[bucket].saturating_add(count);
    }

    /// Counts executions of which only the group is known. They go in its middle bucket, except
    /// that the shortest and the longest go in their own, so that those two stay exact.
    pub(super) fn add_coarse(&mut self, group: usize, mut count: u64) {
        let get = |word: EntryWord| self.words[word as usize];
        for bucket in [!get(EntryWord::FlippedMinNs), get(EntryWord::MaxNs)].map(bucket_of) {
            if count > 0 && bucket / GROUP_BUCKETS == group {
                self.add_to_bucket(bucket, 1);
                count -= 1;
            }
        }
        self.add_to_bucket(GroupWord::coarse_bucket(group), count);
    }

    pub(super) fn add_to_retired_bucket(&mut self, coarse_bucket: usize, count: u64) {
        let word = &mut self.words[RETIRED_BUCKETS_START + coarse_bucket];
        *word = word.saturating_add(count);
    }

    /// Returns the kernel's figures. `open` is the number of its executions in the lanes' slots.
    pub(super) fn into_entry(self, id: String, open: u64, now_ns: Option<u64>) -> KernelEntry {
        let Self { words, buckets } = self;
        let get = |word: EntryWord| words[word as usize];
        let latency = Histogram::from_parts(
            &buckets,
            get(EntryWord::TotalNs).saturating_sub(get(EntryWord::OvercountedNs)).into(),
            !get(EntryWord::FlippedMinNs),
            get(EntryWord::MaxNs),
        );

        let since_first_use = |live, retired| get(live).saturating_add(get(retired));
        let mut lifetime = LifetimeTotals::default();
        lifetime.latency.copy_from_slice(&words[RETIRED_BUCKETS_START..]);
        lifetime.total_ns =
            since_first_use(EntryWord::TotalNs, EntryWord::RetiredTotalNs).saturating_sub(
                since_first_use(EntryWord::OvercountedNs, EntryWord::RetiredOvercountedNs),
            );
        lifetime.failed = since_first_use(EntryWord::Failed, EntryWord::RetiredFailed);
        lifetime.bytes_allocated =
            since_first_use(EntryWord::Allocated, EntryWord::RetiredAllocated);
        lifetime.bytes_freed = since_first_use(EntryWord::Freed, EntryWord::RetiredFreed);
        lifetime.messages = since_first_use(EntryWord::Messages, EntryWord::RetiredMessages);
        lifetime.message_bytes =
            since_first_use(EntryWord::MessageBytes, EntryWord::RetiredMessageBytes);
        lifetime.anomalies = since_first_use(EntryWord::Anomalies, EntryWord::RetiredAnomalies);
        for (bucket, count) in latency.buckets() {
            let coarse = &mut lifetime.latency[coarse_bucket(bucket)];
            *coarse = coarse.saturating_add(count);
        }

        let end_ns = now_ns.unwrap_or(get(EntryWord::LastMessageNs));
        let mut metrics = KernelMetrics::default();
        metrics.executions = latency.count();
        metrics.failed = get(EntryWord::Failed).min(metrics.executions);
        metrics.succeeded = metrics.executions - metrics.failed;
        metrics.in_flight = get(EntryWord::InFlight).saturating_add(open);
        metrics.latency = latency;
        metrics.bytes_allocated = get(EntryWord::Allocated);
        metrics.bytes_freed = get(EntryWord::Freed);
        metrics.bytes_in_use = get(EntryWord::InUse);
        metrics.peak_bytes = get(EntryWord::Peak).max(get(EntryWord::InUse));
        metrics.messages = get(EntryWord::Messages);
        metrics.message_bytes = get(EntryWord::MessageBytes);
        metrics.anomalies = get(EntryWord::Anomalies);
        metrics.resets = get(EntryWord::ResetSequence) / 2;
        metrics.window = Duration::from_nanos(end_ns.saturating_sub(get(EntryWord::SinceNs)));

        let stem: &[u8] = bytemuck::cast_slice(&words[STEM_START..RETIRED_BUCKETS_START]);
        let stem = stem.split(|&byte| byte == 0).next().unwrap_or_default();
        KernelEntry::new(id, text::decode(stem).into(), metrics, lifetime)
    }
}
