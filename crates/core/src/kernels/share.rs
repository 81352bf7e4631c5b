//! One lane's share of one kernel's totals. Only the lane's thread adds to it.
//!
//! ```text
//! share      16 words     ShareWord
//!            16 words     a 32-bit link to each of the first 32 groups of the histogram
//! retired    36 words     bank 0: executions by power of two, then the RETIRED_WORDS
//!            36 words     bank 1
//! ```
//!
//! A reset does not touch the shares. It only advances the kernel's count of resets, after which a
//! share with an older count is *stale*, and readers take its live totals as retired. The lane's
//! thread retires them itself before it next records. It writes the new sums into the bank that is
//! not in use and then switches banks, so that a kill at any step loses and repeats nothing.

use std::ops::Index;

use ringtap_model::kernels::{COARSE_BUCKETS, coarse_bucket};

use super::sum::Sum;
use super::{EntryWord, GROUP_BUCKETS, MAX_READ_ATTEMPTS};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{AtomicU64, acquire, fence};
use crate::extension::BadExtension;
use crate::heap::{Heap, Image, follow, load_all};

/// The words in a share.
pub const SHARE_WORDS: usize = 32;
/// The groups that a share can have. They cover the durations below 2^35 ns, which is 34 seconds.
/// Longer executions are too rare for their speed to matter, and go to the shared totals.
pub const SHARE_GROUPS: usize = 32;
/// The words in one bank of retired totals.
pub const BANK_WORDS: usize = COARSE_BUCKETS + RETIRED_WORDS.len();
/// The live totals that a bank has after its buckets, each with its place in a kernel's entry.
pub const RETIRED_WORDS: [(ShareWord, EntryWord, EntryWord); 4] = [
    (ShareWord::TotalNs, EntryWord::TotalNs, EntryWord::RetiredTotalNs),
    (ShareWord::Failed, EntryWord::Failed, EntryWord::RetiredFailed),
    (ShareWord::Messages, EntryWord::Messages, EntryWord::RetiredMessages),
    (ShareWord::MessageBytes, EntryWord::MessageBytes, EntryWord::RetiredMessageBytes),
];

const LINKS_START: usize = 16;

static_assertions::const_assert!(
    (ShareWord::LatestEndNs as usize) < LINKS_START
        && LINKS_START + SHARE_GROUPS / 2 == SHARE_WORDS
        && BANK_WORDS == 36
);

/// A word of a share. Those up to `LastMessageNs` are like the [`EntryWord`] of the same name.
#[allow(missing_docs)]
#[derive(Debug, Clone, Copy)]
pub enum ShareWord {
    /// A [`State`].
    State = 0,
    TotalNs = 1,
    FlippedMinNs = 2,
    MaxNs = 3,
    Failed = 4,
    Messages = 5,
    MessageBytes = 6,
    LastMessageNs = 7,
    /// A link to the kernel's previous share.
    Previous = 8,
    /// A link to the two banks of retired totals.
    Retired = 9,
    /// One more than the timestamp of a start that was recorded by id and has not ended, or 0. Any
    /// thread may take that start, by exchanging it for 0. It is all ones while the end is recorded.
    PendingStart = 10,
    /// The writer's own number for the thread of that start. Readers ignore it, and the next two.
    Starter = 11,
    /// The earliest start of the executions that the lane's threads have paired by themselves, with
    /// every bit flipped.
    FlippedEarliestStartNs = 12,
    /// The latest end of those executions.
    LatestEndNs = 13,
}

/// Says which of a share's words count.
///
/// ```text
/// bits 63..2    the kernel's number of resets when the live totals were started
/// bit  1        CLEARING: the live totals have been retired, and count for nothing
/// bit  0        the bank that holds the retired totals
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct State(pub u64);

impl State {
    /// The bit that is set while the live totals are being cleared.
    pub const CLEARING: u64 = 2;

    /// Returns the state of a share that is ready to record.
    #[inline(always)]
    pub const fn new(resets: u64, bank: usize) -> Self {
        Self(resets << 2 | bank as u64)
    }

    /// Returns whether the share is ready to record, given the state of one that is.
    #[inline(always)]
    pub const fn is_ready(self, ready: Self) -> bool {
        self.0 ^ ready.0 <= 1
    }

    /// Returns the bank that holds the retired totals.
    pub const fn bank(self) -> usize {
        self.0 as usize & 1
    }
}

/// A view of a share.
#[derive(Debug, Clone, Copy)]
pub struct Share<'a> {
    /// The share's words.
    pub words: &'a [AtomicU64; SHARE_WORDS],
}

impl<'a> Share<'a> {
    pub(super) fn checked(heap: Heap<'a>, block: u64) -> Result<Self, BadExtension> {
        Ok(Self { words: heap.checked(block, "a lane's share of a kernel")? })
    }

    /// Returns the word that holds a group's link, and the number of bits below the link. Returns
    /// `None` for a group that a share can't have.
    #[inline(always)]
    pub fn group_link(&self, group: usize) -> Option<(&'a AtomicU64, u32)> {
        Some((self.words[LINKS_START..].get(group / 2)?, 32 * (group as u32 % 2)))
    }

    /// Returns the number and the block of each group that the share has.
    pub fn groups(&self) -> impl Iterator<Item = (usize, u64)> {
        let links = self.words[LINKS_START..].iter().map(follow);
        let blocks = links.flat_map(|pair| [pair & u64::from(u32::MAX), pair >> 32]);
        blocks.enumerate().filter(|&(_, block)| block != 0)
    }

    /// Copies the share as it was before or after any step of its retirement.
    pub(super) fn copy(&self, heap: Heap, block: u64) -> Result<ShareCopy, BadExtension> {
        let mut attempts = 1;
        loop {
            // Acquire: pairs with each release of `State`, and shows the bank and the zeroes.
            let state = acquire(&self[ShareWord::State]);
            let mut copy = self.copy_ignoring_state(heap, block)?;
            copy.words[ShareWord::State as usize] = state;
            // Acquire: pairs with the release fences in a retirement. If the copy saw any store that
            // follows a change of `State`, the load below sees that change.
            fence(Acquire);
            if self[ShareWord::State].load(Relaxed) == state || attempts == MAX_READ_ATTEMPTS {
                return Ok(copy);
            }
            attempts += 1;
        }
    }

    fn copy_ignoring_state(&self, heap: Heap, block: u64) -> Result<ShareCopy, BadExtension> {
        // Acquire: pairs with the release of the zero after an end. This word comes first, so an
        // execution that ends meanwhile may count twice, but is never missed.
        let pending_start = acquire(&self[ShareWord::PendingStart]);
        let mut groups = Vec::new();
        for (group, block) in self.groups() {
            groups.push((group, block, load_all(heap.checked(block, "a group of buckets")?)));
        }
        // Acquire: pairs with the release of each bucket's count. If an execution is counted here,
        // the totals below include its time.
        fence(Acquire);
        let mut words: [u64; LINKS_START] = std::array::from_fn(|at| self.words[at].load(Relaxed));
        words[ShareWord::PendingStart as usize] = pending_start;
        let retired = follow(&self[ShareWord::Retired]);
        words[ShareWord::Retired as usize] = retired;
        let banks = match retired {
            0 => Vec::new(),
            block => load_all::<{ 2 * BANK_WORDS }>(heap.checked(block, "retired totals")?).into(),
        };
        Ok(ShareCopy { block, words, groups, banks })
    }
}

impl Index<ShareWord> for Share<'_> {
    type Output = AtomicU64;

    #[inline(always)]
    fn index(&self, word: ShareWord) -> &AtomicU64 {
        &self.words[word as usize]
    }
}

/// A private copy of a share, with its groups and its banks.
pub(super) struct ShareCopy {
    pub(super) block: u64,
    words: [u64; LINKS_START],
    /// Each group's number, block and counts.
    groups: Vec<(usize, u64, [u64; GROUP_BUCKETS])>,
    banks: Vec<u64>,
}

impl ShareCopy {
    pub(super) fn add_to(&self, sum: &mut Sum) {
        let get = |word: ShareWord| self.words[word as usize];
        let state = State(get(ShareWord::State));
        sum.add(EntryWord::InFlight, u64::from(get(ShareWord::PendingStart) != 0));
        sum.raise(EntryWord::LastMessageNs, get(ShareWord::LastMessageNs));
        if let Some(bank) = self.banks.chunks(BANK_WORDS).nth(state.bank()) {
            let (buckets, totals) = bank.split_at(COARSE_BUCKETS);
            for (bucket, count) in buckets.iter().enumerate() {
                sum.add_to_retired_bucket(bucket, *count);
            }
            for ((_, _, retired), amount) in RETIRED_WORDS.into_iter().zip(totals) {
                sum.add(retired, *amount);
            }
        }
        if state.0 & State::CLEARING != 0 {
            return;
        }
        let is_stale = state.0 >> 2 < sum.resets();
        for (own, live, retired) in RETIRED_WORDS {
            sum.add(if is_stale { retired } else { live }, get(own));
        }
        for (group, _, counts) in &self.groups {
            for (bucket, count) in (group * GROUP_BUCKETS..).zip(*counts) {
                if is_stale {
                    sum.add_to_retired_bucket(coarse_bucket(bucket), count);
                } else {
                    sum.add_to_bucket(bucket, count);
                }
            }
        }
        if !is_stale {
            sum.raise(EntryWord::FlippedMinNs, get(ShareWord::FlippedMinNs));
            sum.raise(EntryWord::MaxNs, get(ShareWord::MaxNs));
        }
    }

    pub(super) fn write_into(&self, image: &mut Image) {
        let mut words = [0; SHARE_WORDS];
        words[..LINKS_START].copy_from_slice(&self.words);
        for (group, block, counts) in &self.groups {
            words[LINKS_START + group / 2] |= block << (32 * (group % 2));
            image.put_block(*block, counts);
        }
        image.put_block(self.block, &words);
        image.put_block(self.words[ShareWord::Retired as usize], &self.banks);
    }
}
