//! Reading the section. The writer's own snapshots are read the same way as another process's.

use std::time::Duration;

use ringtap_model::histogram::{BUCKETS, SUB_BUCKET_BITS};
use ringtap_model::kernels::{KernelEntry, KernelMetrics, LifetimeTotals, coarse_bucket};
use ringtap_model::{Histogram, text};

use super::{
    ENTRY_WORDS, Entry, EntryWord, ID, LIVE_BUCKETS, MAX_ID_LEN, RETIRED_BUCKETS, STEM, Table,
    TableWord,
};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{AtomicU64, fence, yield_now};
use crate::extension::BadExtension;
use crate::mapping::WORD;

/// A reset takes microseconds. One that lasts longer has lost its thread, and is read as it is.
const ATTEMPTS: u32 = 200;

/// A copy of a file's kernel totals.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct KernelTable {
    /// In the order of their first use.
    pub kernels: Vec<KernelEntry>,
    peak_bytes: u64,
}

impl KernelTable {
    /// Copies the section. Rates end at `now_ns` on the writer's clock, or at the last message.
    pub fn read(words: &[AtomicU64], now_ns: Option<u64>) -> Result<Self, BadExtension> {
        let damaged =
            |problem: String| BadExtension::Damaged(format!("the kernel table {problem}"));
        let table = Table::new(words).ok_or_else(|| damaged("has no header".into()))?;
        let [stride, bits, buckets, used] =
            [TableWord::Stride, TableWord::SubBucketBits, TableWord::Buckets, TableWord::Used]
                .map(|word| table[word].load(Relaxed));
        // Acquire: pairs with the writer's release of `Used`, and shows the entries' names.
        fence(Acquire);
        if (bits, buckets) != (SUB_BUCKET_BITS.into(), BUCKETS as u64) {
            return Err(damaged(format!(
                "has {buckets} buckets of {bits} bits, expected {BUCKETS} of {SUB_BUCKET_BITS}"
            )));
        }
        let fits = stride / WORD >= ENTRY_WORDS as u64 && stride.is_multiple_of(WORD);
        let entry = |index: u64| {
            table.entry_at(index.checked_mul(stride / WORD).filter(|_| fits)? as usize)
        };
        let kernels =
            (0..used).map(|index| Some(entry(index)?.read(now_ns))).collect::<Option<_>>();
        let kernels = kernels
            .ok_or_else(|| damaged(format!("has no room for {used} entries of {stride} bytes")))?;
        Ok(Self { kernels, peak_bytes: table[TableWord::Peak].load(Relaxed) })
    }

    /// What happened after the copy `earlier` of the same table.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut since = self.clone();
        for (kernel, earlier) in since.kernels.iter_mut().zip(&earlier.kernels) {
            kernel.metrics = kernel.metrics.since(&earlier.metrics);
        }
        since
    }

    /// All kernels together. The peak is that of their sum.
    pub fn aggregate(&self) -> KernelMetrics {
        let mut all = KernelMetrics::default();
        self.kernels.iter().for_each(|kernel| all.merge(&kernel.metrics));
        // After one kernel's reset, the table's own peak may lie before it.
        all.peak_bytes = all.peak_bytes.min(self.peak_bytes);
        all
    }
}

impl Entry<'_> {
    /// Copies the entry, from before or after any reset and not from the middle of one.
    pub fn read(&self, now_ns: Option<u64>) -> KernelEntry {
        self.read_between_resets(|| self.read_unchecked(now_ns))
    }

    /// Calls `copy`, which loads words of this entry, until no reset has overlapped the call.
    #[inline]
    pub fn read_between_resets<T>(&self, copy: impl Fn() -> T) -> T {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let sequence = self[EntryWord::ResetSequence].load(Relaxed);
            // Acquire: pairs with the release of `ResetSequence` that ends a reset.
            fence(Acquire);
            let copied = copy();
            // Acquire: pairs with the release fence that begins one. If the copy saw any of its
            // stores, the load below sees that it began.
            fence(Acquire);
            let is_whole = sequence.is_multiple_of(2)
                && sequence == self[EntryWord::ResetSequence].load(Relaxed);
            if is_whole || attempts.next().is_none() {
                return copied;
            }
            yield_now();
        }
    }

    fn read_unchecked(&self, now_ns: Option<u64>) -> KernelEntry {
        let load = |word: &AtomicU64| word.load(Relaxed);
        let buckets: Vec<_> = self.buckets().iter().map(load).collect();
        // Acquire: pairs with the release of each bucket. An execution that is counted has its time.
        fence(Acquire);
        let words: [u64; LIVE_BUCKETS] = std::array::from_fn(|index| load(&self.0[index]));
        let get = |word: EntryWord| words[word as usize];
        let latency = Histogram::from_parts(
            &buckets,
            get(EntryWord::TotalNs).into(),
            !get(EntryWord::FlippedMinNs),
            get(EntryWord::MaxNs),
        );

        let ever = |live, retired| get(live).saturating_add(get(retired));
        let mut lifetime = LifetimeTotals::default();
        lifetime.latency.copy_from_slice(&words[RETIRED_BUCKETS..]);
        lifetime.total_ns = ever(EntryWord::TotalNs, EntryWord::RetiredTotalNs);
        lifetime.failed = ever(EntryWord::Failed, EntryWord::RetiredFailed);
        lifetime.bytes_allocated = ever(EntryWord::Allocated, EntryWord::RetiredAllocated);
        lifetime.bytes_freed = ever(EntryWord::Freed, EntryWord::RetiredFreed);
        lifetime.messages = ever(EntryWord::Messages, EntryWord::RetiredMessages);
        lifetime.message_bytes = ever(EntryWord::MessageBytes, EntryWord::RetiredMessageBytes);
        lifetime.anomalies = ever(EntryWord::Anomalies, EntryWord::RetiredAnomalies);
        for (bucket, count) in latency.buckets() {
            let coarse = &mut lifetime.latency[coarse_bucket(bucket)];
            *coarse = coarse.saturating_add(count);
        }

        let end_ns = now_ns.unwrap_or(get(EntryWord::LastMessageNs));
        let mut metrics = KernelMetrics::default();
        metrics.executions = latency.count();
        metrics.failed = get(EntryWord::Failed).min(metrics.executions);
        metrics.succeeded = metrics.executions - metrics.failed;
        metrics.in_flight = get(EntryWord::InFlight);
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

        let id_len = get(EntryWord::IdLen).min(MAX_ID_LEN as u64) as usize;
        let id: Vec<_> = self.0[ID..][..id_len.div_ceil(WORD as usize)].iter().map(load).collect();
        let stem: &[u8] = bytemuck::cast_slice(&words[STEM..RETIRED_BUCKETS]);
        let stem = stem.split(|&byte| byte == 0).next().unwrap_or_default();
        KernelEntry::new(
            text::decode(&bytemuck::cast_slice(&id)[..id_len]).into(),
            text::decode(stem).into(),
            metrics,
            lifetime,
        )
    }
}
