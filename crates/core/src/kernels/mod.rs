//! The kernels section: running totals for each kernel, which stay exact even if rows are lost. A
//! kernel is any named, timed piece of work, on a CPU or a device.
//!
//! ```text
//! header, 16 words     TableWord
//! entries, each of     32 words     EntryWord, then the stem of its rows' names from word 29
//!                      32 words     retired executions, by power of two
//!                      976 words    executions since the last reset, by histogram bucket
//!                      128 words    the kernel's id
//! ```
//!
//! Only the writer stores to the section. A reset moves each *live* total into a matching *retired*
//! total. A reader can therefore have both the figures since the last reset and counters that never
//! decrease.

mod table;

use std::fs::File;
use std::io;
use std::ops::Index;

use ringtap_model::histogram::{BUCKETS, SUB_BUCKET_BITS};
pub use ringtap_model::kernels::*;
pub use table::KernelTable;

use crate::atomic::{AtomicU64, Ordering};
use crate::extension::{Section, read_at};
use crate::mapping::{WORD, store_bytes};

/// The most bytes in a kernel's id.
pub const MAX_ID_LEN: usize = 1024;
/// The most kernels that have totals of their own.
pub const MAX_KERNELS: u32 = 16_384;
/// The id of the entry that sums the kernels for which there is no room.
pub const OVERFLOW_ID: &str = "(other)";

const HEADER_WORDS: usize = 16;
// The word of an entry at which each of its parts starts.
const STEM_START: usize = 29;
const RETIRED_BUCKETS_START: usize = 32;
const LIVE_BUCKETS_START: usize = RETIRED_BUCKETS_START + COARSE_BUCKETS;
const ID_START: usize = LIVE_BUCKETS_START + BUCKETS;
const ENTRY_WORDS: usize = ID_START + MAX_ID_LEN / WORD as usize;

static_assertions::const_assert!(
    LIVE_BUCKETS_START == 64 && ID_START == 1040 && ENTRY_WORDS == 1168
);
static_assertions::const_assert!((EntryWord::RetiredAnomalies as usize) < STEM_START);

/// A word of the section's header.
#[derive(Debug, Clone, Copy)]
pub enum TableWord {
    /// How many entries there is room for.
    Entries = 0,
    /// The bytes from one entry to the next.
    Stride = 1,
    /// The histogram's [`SUB_BUCKET_BITS`].
    SubBucketBits = 2,
    /// The histogram's [`BUCKETS`].
    Buckets = 3,
    /// How many entries are in use. The writer stores it after it has named a new entry.
    Used = 4,
    /// The bytes that all kernels hold.
    InUse = 8,
    /// The most bytes that all kernels have held at once.
    Peak = 9,
}

/// A word of an entry. Counts and sums cover the time since the last reset. A `Retired` word holds
/// what resets have moved out of the live word of the same name.
#[allow(missing_docs)]
#[derive(Debug, Clone, Copy)]
pub enum EntryWord {
    /// The number of executions and messages whose recording has begun, and the
    /// [`Entry::RESETTING`] bit.
    Entered = 0,
    /// The sum of the executions' durations.
    TotalNs = 1,
    /// The shortest duration with every bit flipped, so that zero means that there is none.
    FlippedMinNs = 2,
    /// The longest duration.
    MaxNs = 3,
    /// The number of executions that failed.
    Failed = 4,
    /// The number of executions that have begun and not ended. A reset keeps it.
    InFlight = 5,
    /// The number of messages.
    Messages = 6,
    /// The sum of the messages' sizes.
    MessageBytes = 7,
    /// The time of the last message, on `CLOCK_BOOTTIME`.
    LastMessageNs = 8,
    /// The bytes allocated.
    Allocated = 9,
    /// The bytes freed.
    Freed = 10,
    /// The bytes that the kernel holds now. A reset keeps it.
    InUse = 11,
    /// The most bytes that the kernel has held at once.
    Peak = 12,
    /// The count for [`KernelMetrics::anomalies`].
    Anomalies = 13,
    /// Twice the number of resets. It is odd while a reset is moving totals.
    ResetSequence = 14,
    /// The time of the kernel's first use or last reset, on `CLOCK_BOOTTIME`.
    SinceNs = 15,
    /// The length of the kernel's id in bytes.
    IdLen = 16,
    RetiredTotalNs = 17,
    RetiredFailed = 18,
    RetiredMessages = 19,
    RetiredMessageBytes = 20,
    RetiredAllocated = 21,
    RetiredFreed = 22,
    RetiredAnomalies = 23,
}

/// Each live total that a reset clears, and the retired total that the reset adds it to.
pub const RETIRED: [(EntryWord, EntryWord); 7] = [
    (EntryWord::TotalNs, EntryWord::RetiredTotalNs),
    (EntryWord::Failed, EntryWord::RetiredFailed),
    (EntryWord::Messages, EntryWord::RetiredMessages),
    (EntryWord::MessageBytes, EntryWord::RetiredMessageBytes),
    (EntryWord::Allocated, EntryWord::RetiredAllocated),
    (EntryWord::Freed, EntryWord::RetiredFreed),
    (EntryWord::Anomalies, EntryWord::RetiredAnomalies),
];

/// Returns the length of a new section, and the bytes that it starts with. The rest is zeroes.
pub fn plan(entries: u64) -> (u64, Vec<u8>) {
    let stride = ENTRY_WORDS as u64 * WORD;
    let header = [entries, stride, SUB_BUCKET_BITS.into(), BUCKETS as u64];
    (HEADER_WORDS as u64 * WORD + entries * stride, bytemuck::bytes_of(&header).into())
}

/// A view of the words of a kernels section.
#[derive(Debug, Clone, Copy)]
pub struct Table<'a> {
    header: &'a [AtomicU64; HEADER_WORDS],
    entries: &'a [AtomicU64],
}

impl<'a> Table<'a> {
    /// Returns `None` if `words` has no room for a header.
    #[inline]
    pub fn new(words: &'a [AtomicU64]) -> Option<Self> {
        words.split_first_chunk().map(|(header, entries)| Self { header, entries })
    }

    /// Returns the entry at `index`, or `None` if there is no room for it. The table must have this
    /// release's stride, as one made by [`plan`] does.
    #[inline]
    pub fn entry(&self, index: usize) -> Option<Entry<'a>> {
        self.entry_at(index.checked_mul(ENTRY_WORDS)?)
    }

    #[inline]
    fn entry_at(&self, word: usize) -> Option<Entry<'a>> {
        self.entries.get(word..)?.first_chunk().map(Entry)
    }
}

impl Index<TableWord> for Table<'_> {
    type Output = AtomicU64;

    #[inline]
    fn index(&self, word: TableWord) -> &AtomicU64 {
        &self.header[word as usize]
    }
}

/// A view of one kernel's words.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a>(&'a [AtomicU64; ENTRY_WORDS]);

impl<'a> Entry<'a> {
    /// The bit of [`EntryWord::Entered`] that is set during a reset. While it is set, executions
    /// and messages are added directly to the retired totals.
    pub const RESETTING: u64 = 1 << 63;

    /// Returns the counts of the executions since the last reset, indexed by
    /// [`bucket_of`](ringtap_model::histogram::bucket_of).
    #[inline]
    pub fn buckets(&self) -> &'a [AtomicU64] {
        &self.0[LIVE_BUCKETS_START..ID_START]
    }

    /// Returns the retired count that a reset adds `bucket` to.
    pub fn retired_bucket(&self, bucket: usize) -> &'a AtomicU64 {
        &self.0[RETIRED_BUCKETS_START + coarse_bucket(bucket)]
    }

    /// Names a new entry. The stem, with which the names of the kernel's rows start, may have up to
    /// 24 bytes. The id may have up to [`MAX_ID_LEN`].
    pub fn set_names(&self, id: &str, stem: &str) {
        // Made visible by the release of `TableWord::Used`.
        store_bytes(&self.0[ID_START..], id.as_bytes());
        store_bytes(&self.0[STEM_START..RETIRED_BUCKETS_START], stem.as_bytes());
        self[EntryWord::IdLen].store(id.len() as u64, Ordering::Relaxed);
    }
}

impl Index<EntryWord> for Entry<'_> {
    type Output = AtomicU64;

    #[inline]
    fn index(&self, word: EntryWord) -> &AtomicU64 {
        &self.0[word as usize]
    }
}

/// Adds up the executions in flight, without mapping the file.
pub(crate) fn count_in_flight(file: &File, section: Section) -> io::Result<u64> {
    let Some(entries_len) = section.len.checked_sub(HEADER_WORDS as u64 * WORD) else {
        return Ok(0);
    };
    let header: [u64; HEADER_WORDS] = read_at(file, section.offset)?;
    let stride = header[TableWord::Stride as usize].max(ENTRY_WORDS as u64 * WORD);
    let used = header[TableWord::Used as usize].min(entries_len / stride);
    // A sparse file can claim any length, so the count needs a limit. The extra entry is the one
    // for `OVERFLOW_ID`.
    let used = used.min(u64::from(MAX_KERNELS) + 1);
    let first = section.offset + (HEADER_WORDS as u64 + EntryWord::InFlight as u64) * WORD;
    let mut in_flight: u64 = 0;
    for index in 0..used {
        in_flight = in_flight.saturating_add(read_at(file, first + index * stride)?);
    }
    Ok(in_flight)
}
