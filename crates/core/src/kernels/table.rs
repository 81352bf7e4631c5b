//! Reading the section. The writer's own snapshots are read the same way as another process's.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

use super::{
    ENTRY_WORDS, Entry, ID, KernelMetrics, LIVE_BUCKETS, MAX_ID_LEN, RETIRED_BUCKETS, STEM, Table,
    TableWord, Word,
};
use crate::extension::BadExtension;
use crate::histogram::{BUCKETS, SUB_BUCKET_BITS, bounds_of};
use crate::mapping::WORD;
use crate::{Histogram, text};

/// The buckets of [`LifetimeTotals::latency`].
pub const COARSE_BUCKETS: usize = 32;
const FIRST_COARSE_BITS: usize = 10;
/// A reset takes microseconds. One that lasts longer has lost its thread, and is read as it is.
const ATTEMPTS: u32 = 200;

pub(super) fn coarse_bucket(bucket: usize) -> usize {
    let bits = (u64::BITS - bounds_of(bucket).1.leading_zeros()) as usize;
    bits.saturating_sub(FIRST_COARSE_BITS).min(COARSE_BUCKETS - 1)
}

/// A kernel's counters since its first use, whatever resets there were.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "as in `KernelMetrics`")]
pub struct LifetimeTotals {
    /// Executions by [`LifetimeTotals::highest_ns`].
    pub latency: [u64; COARSE_BUCKETS],
    pub total_ns: u64,
    pub failed: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
    pub messages: u64,
    pub message_bytes: u64,
    pub anomalies: u64,
}

impl LifetimeTotals {
    /// The longest execution that a bucket counts: 1,023 ns, 2,047 ns and so on. The last has no end.
    pub fn highest_ns(bucket: usize) -> Option<u64> {
        (bucket < COARSE_BUCKETS - 1).then(|| (1 << (FIRST_COARSE_BITS + bucket)) - 1)
    }
}

/// One kernel in a file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelEntry {
    /// Its id, or [`OVERFLOW_ID`](super::OVERFLOW_ID).
    pub id: String,
    /// What its rows' names start with.
    pub row_name: String,
    /// Its figures since its last reset.
    pub metrics: KernelMetrics,
    /// Its counters since its first use.
    pub lifetime: LifetimeTotals,
}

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
        let mut attempts = 1..ATTEMPTS;
        loop {
            let sequence = self[Word::ResetSequence].load(Relaxed);
            // Acquire: pairs with the release of `ResetSequence` that ends a reset.
            fence(Acquire);
            let entry = self.read_unchecked(now_ns);
            // Acquire: pairs with the release fence that begins one. If the copy saw any of its
            // stores, the load below sees that it began.
            fence(Acquire);
            let is_whole =
                sequence.is_multiple_of(2) && sequence == self[Word::ResetSequence].load(Relaxed);
            if is_whole || attempts.next().is_none() {
                return entry;
            }
            std::thread::yield_now();
        }
    }

    fn read_unchecked(&self, now_ns: Option<u64>) -> KernelEntry {
        let load = |word: &AtomicU64| word.load(Relaxed);
        let buckets: Vec<_> = self.buckets().iter().map(load).collect();
        // Acquire: pairs with the release of each bucket. An execution that is counted has its time.
        fence(Acquire);
        let words: [u64; LIVE_BUCKETS] = std::array::from_fn(|index| load(&self.0[index]));
        let get = |word: Word| words[word as usize];
        let latency = Histogram::from_parts(
            &buckets,
            get(Word::TotalNs).into(),
            !get(Word::FlippedMinNs),
            get(Word::MaxNs),
        );

        let ever = |live, retired| get(live).saturating_add(get(retired));
        let mut lifetime = LifetimeTotals {
            latency: std::array::from_fn(|bucket| words[RETIRED_BUCKETS + bucket]),
            total_ns: ever(Word::TotalNs, Word::RetiredTotalNs),
            failed: ever(Word::Failed, Word::RetiredFailed),
            bytes_allocated: ever(Word::Allocated, Word::RetiredAllocated),
            bytes_freed: ever(Word::Freed, Word::RetiredFreed),
            messages: ever(Word::Messages, Word::RetiredMessages),
            message_bytes: ever(Word::MessageBytes, Word::RetiredMessageBytes),
            anomalies: ever(Word::Anomalies, Word::RetiredAnomalies),
        };
        for (bucket, count) in latency.buckets() {
            let coarse = &mut lifetime.latency[coarse_bucket(bucket)];
            *coarse = coarse.saturating_add(count);
        }

        let (executions, failed) = (latency.count(), get(Word::Failed).min(latency.count()));
        let end_ns = now_ns.unwrap_or(get(Word::LastMessageNs));
        let metrics = KernelMetrics {
            executions,
            succeeded: executions - failed,
            failed,
            in_flight: get(Word::InFlight),
            latency,
            bytes_allocated: get(Word::Allocated),
            bytes_freed: get(Word::Freed),
            bytes_in_use: get(Word::InUse),
            peak_bytes: get(Word::Peak).max(get(Word::InUse)),
            messages: get(Word::Messages),
            message_bytes: get(Word::MessageBytes),
            anomalies: get(Word::Anomalies),
            resets: get(Word::ResetSequence) / 2,
            window: Duration::from_nanos(end_ns.saturating_sub(get(Word::SinceNs))),
            ..KernelMetrics::default()
        };

        let id_len = get(Word::IdLen).min(MAX_ID_LEN as u64) as usize;
        let id: Vec<_> = self.0[ID..][..id_len.div_ceil(WORD as usize)].iter().map(load).collect();
        let stem: &[u8] = bytemuck::cast_slice(&words[STEM..RETIRED_BUCKETS]);
        KernelEntry {
            id: text::decode(&bytemuck::cast_slice(&id)[..id_len]).into(),
            row_name: text::decode(stem.split(|&byte| byte == 0).next().unwrap_or_default()).into(),
            metrics,
            lifetime,
        }
    }
}
