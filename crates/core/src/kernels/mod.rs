//! The kernels section: running totals that are exact whatever becomes of the rows.
//!
//! ```text
//! header, 16 words     TableWord
//! entries, each of     32 words     EntryWord, then the stem of its rows' names from word 29
//!                      32 words     retired executions, by power of two
//!                      976 words    executions since the last reset, by histogram bucket
//!                      128 words    its id
//! ```
//!
//! Only the writer stores. A reset moves totals into their *retired* twins, so a reader can have
//! both the figures since the reset and counters that never go back.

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
const STEM: usize = 29;
const RETIRED_BUCKETS: usize = 32;
const LIVE_BUCKETS: usize = RETIRED_BUCKETS + COARSE_BUCKETS;
const ID: usize = LIVE_BUCKETS + BUCKETS;
const ENTRY_WORDS: usize = ID + MAX_ID_LEN / WORD as usize;

static_assertions::const_assert!(LIVE_BUCKETS == 64 && ID == 1040 && ENTRY_WORDS == 1168);
static_assertions::const_assert!((EntryWord::RetiredAnomalies as usize) < STEM);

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
    /// How many entries are complete. It is stored last.
    Used = 4,
    /// The bytes that all kernels hold.
    InUse = 8,
    /// The most that they have held at once.
    Peak = 9,
}

/// A word of an entry. A `Retired` word holds what resets have taken from its twin.
#[allow(missing_docs)]
#[derive(Debug, Clone, Copy)]
pub enum EntryWord {
    /// The executions and messages whose recording has begun, and [`Entry::RESETTING`].
    Entered = 0,
    TotalNs = 1,
    /// With every bit flipped, so that zero means none.
    FlippedMinNs = 2,
    MaxNs = 3,
    Failed = 4,
    InFlight = 5,
    Messages = 6,
    MessageBytes = 7,
    /// On `CLOCK_BOOTTIME`, as `SinceNs` is.
    LastMessageNs = 8,
    Allocated = 9,
    Freed = 10,
    InUse = 11,
    Peak = 12,
    Anomalies = 13,
    /// Twice the number of resets, and odd while one is moving totals.
    ResetSequence = 14,
    /// The kernel's first use, or its last reset.
    SinceNs = 15,
    IdLen = 16,
    RetiredTotalNs = 17,
    RetiredFailed = 18,
    RetiredMessages = 19,
    RetiredMessageBytes = 20,
    RetiredAllocated = 21,
    RetiredFreed = 22,
    RetiredAnomalies = 23,
}

/// Each total that a reset retires, and its twin.
pub const RETIRED: [(EntryWord, EntryWord); 7] = [
    (EntryWord::TotalNs, EntryWord::RetiredTotalNs),
    (EntryWord::Failed, EntryWord::RetiredFailed),
    (EntryWord::Messages, EntryWord::RetiredMessages),
    (EntryWord::MessageBytes, EntryWord::RetiredMessageBytes),
    (EntryWord::Allocated, EntryWord::RetiredAllocated),
    (EntryWord::Freed, EntryWord::RetiredFreed),
    (EntryWord::Anomalies, EntryWord::RetiredAnomalies),
];

/// The length and the first bytes of a new section.
pub fn plan(entries: u64) -> (u64, Vec<u8>) {
    let stride = ENTRY_WORDS as u64 * WORD;
    let header = [entries, stride, SUB_BUCKET_BITS.into(), BUCKETS as u64];
    (HEADER_WORDS as u64 * WORD + entries * stride, bytemuck::bytes_of(&header).into())
}

/// The section's words.
#[derive(Debug, Clone, Copy)]
pub struct Table<'a> {
    header: &'a [AtomicU64; HEADER_WORDS],
    entries: &'a [AtomicU64],
}

impl<'a> Table<'a> {
    /// Gives nothing if `words` has no room for a header.
    #[inline]
    pub fn new(words: &'a [AtomicU64]) -> Option<Self> {
        words.split_first_chunk().map(|(header, entries)| Self { header, entries })
    }

    /// An entry of a table that this release planned.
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

/// One kernel's words.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a>(&'a [AtomicU64; ENTRY_WORDS]);

impl<'a> Entry<'a> {
    /// The bit of [`EntryWord::Entered`] that sends records straight to the retired totals.
    pub const RESETTING: u64 = 1 << 63;

    /// The executions since the last reset, by [`bucket_of`](ringtap_model::histogram::bucket_of).
    #[inline]
    pub fn buckets(&self) -> &'a [AtomicU64] {
        &self.0[LIVE_BUCKETS..ID]
    }

    /// The count that takes over from `bucket` at a reset.
    pub fn retired_bucket(&self, bucket: usize) -> &'a AtomicU64 {
        &self.0[RETIRED_BUCKETS + coarse_bucket(bucket)]
    }

    /// Names a new entry. The stem holds 24 bytes, and the id [`MAX_ID_LEN`].
    pub fn set_names(&self, id: &str, stem: &str) {
        // Made visible by the release of `TableWord::Used`.
        store_bytes(&self.0[ID..], id.as_bytes());
        store_bytes(&self.0[STEM..RETIRED_BUCKETS], stem.as_bytes());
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

/// Adds up the executions in flight, without a mapping.
pub(crate) fn count_in_flight(file: &File, section: Section) -> io::Result<u64> {
    let Some(entries_len) = section.len.checked_sub(HEADER_WORDS as u64 * WORD) else {
        return Ok(0);
    };
    let header: [u64; HEADER_WORDS] = read_at(file, section.offset)?;
    let stride = header[TableWord::Stride as usize].max(ENTRY_WORDS as u64 * WORD);
    let used = header[TableWord::Used as usize].min(entries_len / stride);
    // A sparse file can claim any length. One entry is for the kernels past the limit.
    let used = used.min(u64::from(MAX_KERNELS) + 1);
    let first = section.offset + (HEADER_WORDS as u64 + EntryWord::InFlight as u64) * WORD;
    (0..used).try_fold(0, |sum: u64, index| {
        Ok(sum.saturating_add(read_at(file, first + index * stride)?))
    })
}
