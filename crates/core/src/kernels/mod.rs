//! Running totals for each kernel, which stay exact even if rows are lost. A kernel is any named,
//! timed piece of work, on a CPU or a device.
//!
//! A kernel's figures are the sum of its [`Totals`], which all threads share, and of one [`Share`]
//! for each lane that has recorded it. Both are blocks of the [heap](crate::heap). Files of the first
//! release have a section with a fixed table instead, which is only ever read.
//!
//! A reset moves each *live* total into a matching *retired* total. A reader can therefore have both
//! the figures since the last reset and counters that never decrease.

pub(crate) mod first_release;
pub mod share;
mod sum;
mod table;
pub mod totals;

use std::ops::Index;

pub use ringtap_model::kernels::*;
pub use share::Share;
pub use table::KernelTable;
pub use totals::Totals;

use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{AtomicU64, fence, yield_now};
use crate::mapping::store_bytes;

/// The most bytes in a kernel's id.
pub const MAX_ID_LEN: usize = 1024;
/// The most kernels that have totals of their own.
pub const MAX_KERNELS: u32 = 16_384;
/// The id of the entry that sums the kernels for which there is no room.
pub const OVERFLOW_ID: &str = "(other)";
/// The buckets in a *group*, which is the part of a histogram for one power of two. A kernel's times
/// usually fall within a few groups, so a group gets its words only when it is first used.
pub const GROUP_BUCKETS: usize = 1 << ringtap_model::histogram::SUB_BUCKET_BITS;

const ENTRY_WORDS: usize = 64;
// The word of an entry at which each of its parts starts.
const STEM_START: usize = 29;
const RETIRED_BUCKETS_START: usize = 32;

/// A reset takes microseconds. If one outlasts this many copies, its thread is assumed to be
/// stopped or dead, and the last copy is used as it is.
const MAX_READ_ATTEMPTS: u32 = 200;

static_assertions::const_assert!(RETIRED_BUCKETS_START + COARSE_BUCKETS == ENTRY_WORDS);
static_assertions::const_assert!((EntryWord::NewestShare as usize) < STEM_START);
static_assertions::const_assert!(GROUP_BUCKETS == 16 && STEM_START == 29 && ENTRY_WORDS == 64);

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
    /// The number of executions that have begun and not ended, and that no lane shows. A reset
    /// keeps it.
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
    /// In the first release's table, the length of the kernel's id in bytes.
    IdLen = 16,
    RetiredTotalNs = 17,
    RetiredFailed = 18,
    RetiredMessages = 19,
    RetiredMessageBytes = 20,
    RetiredAllocated = 21,
    RetiredFreed = 22,
    RetiredAnomalies = 23,
    /// What to subtract from the total time, for ends that were paired with too early a start.
    OvercountedNs = 24,
    RetiredOvercountedNs = 25,
    /// A link to the newest [`Share`].
    NewestShare = 26,
}

/// Each live total that a reset clears, and the retired total that the reset adds it to.
pub const RETIRED: [(EntryWord, EntryWord); 8] = [
    (EntryWord::TotalNs, EntryWord::RetiredTotalNs),
    (EntryWord::Failed, EntryWord::RetiredFailed),
    (EntryWord::Messages, EntryWord::RetiredMessages),
    (EntryWord::MessageBytes, EntryWord::RetiredMessageBytes),
    (EntryWord::Allocated, EntryWord::RetiredAllocated),
    (EntryWord::Freed, EntryWord::RetiredFreed),
    (EntryWord::Anomalies, EntryWord::RetiredAnomalies),
    (EntryWord::OvercountedNs, EntryWord::RetiredOvercountedNs),
];

/// A view of the words with which a kernel's shared totals start.
///
/// ```text
/// 32 words    EntryWord, then the stem of the kernel's rows' names from word 29
/// 32 words    retired executions, by power of two
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a>(&'a [AtomicU64; ENTRY_WORDS]);

impl<'a> Entry<'a> {
    /// The bit of [`EntryWord::Entered`] that is set during a reset. While it is set, executions
    /// and messages are added directly to the retired totals.
    pub const RESETTING: u64 = 1 << 63;

    /// Returns the retired count that a reset adds `bucket` to.
    pub fn retired_bucket(&self, bucket: usize) -> &'a AtomicU64 {
        &self.0[RETIRED_BUCKETS_START + coarse_bucket(bucket)]
    }

    /// Stores the stem with which the names of a new kernel's rows start. It may have 24 bytes.
    pub fn set_stem(&self, stem: &str) {
        // Made visible by the release that publishes the kernel's name.
        store_bytes(&self.0[STEM_START..RETIRED_BUCKETS_START], stem.as_bytes());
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
}

impl Index<EntryWord> for Entry<'_> {
    type Output = AtomicU64;

    #[inline]
    fn index(&self, word: EntryWord) -> &AtomicU64 {
        &self.0[word as usize]
    }
}
