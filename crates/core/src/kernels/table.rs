//! Reading the kernels section. The writer takes its own snapshots in the same way as another
//! process does.

use std::time::Duration;

use ringtap_model::histogram::{BUCKETS, SUB_BUCKET_BITS};
use ringtap_model::kernels::{KernelEntry, KernelMetrics, LifetimeTotals, coarse_bucket};
use ringtap_model::{Histogram, text};

use super::{
    ENTRY_WORDS, Entry, EntryWord, ID_START, LIVE_BUCKETS_START, MAX_ID_LEN, RETIRED_BUCKETS_START,
    STEM_START, Table, TableWord,
};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{AtomicU64, fence, yield_now};
use crate::extension::BadExtension;
use crate::mapping::WORD;

/// A reset takes microseconds. If one outlasts this many copies, its thread is assumed to be
/// stopped or dead, and the last copy is used as it is.
const MAX_READ_ATTEMPTS: u32 = 200;

/// A copy of a file's kernel totals. A kernel is any named, timed piece of work, on a CPU or a
/// device.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct KernelTable {
    /// The kernels, in the order of their first use.
    pub kernels: Vec<KernelEntry>,
    /// The most bytes that all kernels have held at once.
    peak_bytes: u64,
}

impl KernelTable {
    /// Copies the section. The period for rates ends at `now_ns` on the writer's clock or, if that
    /// is `None`, at each kernel's last message.
    pub fn read(words: &[AtomicU64], now_ns: Option<u64>) -> Result<Self, BadExtension> {
        let damaged =
            |problem: String| BadExtension::Damaged(format!("the kernel table {problem}"));
        let table = Table::new(words).ok_or_else(|| damaged("has no header".into()))?;
        let stride = table[TableWord::Stride].load(Relaxed);
        let bits = table[TableWord::SubBucketBits].load(Relaxed);
        let buckets = table[TableWord::Buckets].load(Relaxed);
        let used = table[TableWord::Used].load(Relaxed);
        // Acquire: pairs with the writer's release of `Used`, and shows the entries' names.
        fence(Acquire);
        if (bits, buckets) != (SUB_BUCKET_BITS.into(), BUCKETS as u64) {
            return Err(damaged(format!(
                "has {buckets} buckets of {bits} bits, expected {BUCKETS} of {SUB_BUCKET_BITS}"
            )));
        }
        let stride_words = stride / WORD;
        let is_valid_stride = stride_words >= ENTRY_WORDS as u64 && stride.is_multiple_of(WORD);
        let mut kernels = Vec::new();
        for index in 0..used {
            let start = index.checked_mul(stride_words).filter(|_| is_valid_stride);
            let Some(entry) = start.and_then(|start| table.entry_at(start as usize)) else {
                return Err(damaged(format!("has no room for {used} entries of {stride} bytes")));
            };
            kernels.push(entry.read(now_ns));
        }
        Ok(Self { kernels, peak_bytes: table[TableWord::Peak].load(Relaxed) })
    }

    /// Returns what happened after `earlier`, which is an older copy of the same table.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut since = self.clone();
        for (kernel, earlier) in since.kernels.iter_mut().zip(&earlier.kernels) {
            kernel.metrics = kernel.metrics.since(&earlier.metrics);
        }
        since
    }

    /// Returns the figures of all kernels together. The peak is the most that they held at one
    /// time, and not the sum of their peaks.
    pub fn aggregate(&self) -> KernelMetrics {
        let mut all = KernelMetrics::default();
        for kernel in &self.kernels {
            all.merge(&kernel.metrics);
        }
        // The table's own peak may date from before a kernel's reset, so the lower figure is used.
        all.peak_bytes = all.peak_bytes.min(self.peak_bytes);
        all
    }
}

impl Entry<'_> {
    /// Copies the entry as it was before or after any reset, and not in the middle of one.
    pub fn read(&self, now_ns: Option<u64>) -> KernelEntry {
        self.read_between_resets(|| self.read_ignoring_resets(now_ns))
    }

    /// Calls `copy`, which loads words of this entry, until no reset has overlapped the call. It
    /// gives up on a reset that does not end, and returns the last copy.
    #[inline]
    pub fn read_between_resets<T>(&self, copy: impl Fn() -> T) -> T {
        let mut attempts = 1;
        loop {
            let sequence = self[EntryWord::ResetSequence].load(Relaxed);
            // Acquire: pairs with the release of `ResetSequence` that ends a reset.
            fence(Acquire);
            let copied = copy();
            // Acquire: pairs with the release fence that begins a reset. If the copy saw any of
            // that reset's stores, the load below sees that the reset began.
            fence(Acquire);
            let is_whole = sequence.is_multiple_of(2)
                && sequence == self[EntryWord::ResetSequence].load(Relaxed);
            if is_whole || attempts == MAX_READ_ATTEMPTS {
                return copied;
            }
            attempts += 1;
            yield_now();
        }
    }

    fn read_ignoring_resets(&self, now_ns: Option<u64>) -> KernelEntry {
        let load = |word: &AtomicU64| word.load(Relaxed);
        let buckets: Vec<_> = self.buckets().iter().map(load).collect();
        // Acquire: pairs with the release of each bucket's count. If an execution is counted here,
        // the totals below include its time.
        fence(Acquire);
        let words: [u64; LIVE_BUCKETS_START] = std::array::from_fn(|index| load(&self.0[index]));
        let get = |word: EntryWord| words[word as usize];
        let latency = Histogram::from_parts(
            &buckets,
            get(EntryWord::TotalNs).into(),
            !get(EntryWord::FlippedMinNs),
            get(EntryWord::MaxNs),
        );

        let since_first_use = |live, retired| get(live).saturating_add(get(retired));
        let mut lifetime = LifetimeTotals::default();
        lifetime.latency.copy_from_slice(&words[RETIRED_BUCKETS_START..]);
        lifetime.total_ns = since_first_use(EntryWord::TotalNs, EntryWord::RetiredTotalNs);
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
        let id: Vec<_> =
            self.0[ID_START..][..id_len.div_ceil(WORD as usize)].iter().map(load).collect();
        let stem: &[u8] = bytemuck::cast_slice(&words[STEM_START..RETIRED_BUCKETS_START]);
        let stem = stem.split(|&byte| byte == 0).next().unwrap_or_default();
        KernelEntry::new(
            text::decode(&bytemuck::cast_slice(&id)[..id_len]).into(),
            text::decode(stem).into(),
            metrics,
            lifetime,
        )
    }
}
