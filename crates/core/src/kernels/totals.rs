//! A kernel's shared totals in the heap. They hold what crosses threads, such as memory and resets,
//! and the executions of any thread that can't use a lane.
//!
//! ```text
//! 64 words    an Entry
//! 61 words    a GroupWord for each group of the histogram
//! ```

use ringtap_model::histogram::BUCKETS;

use super::share::{ShareCopy, ShareWord};
use super::sum::Sum;
use super::{ENTRY_WORDS, Entry, EntryWord, GROUP_BUCKETS, Share};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{AtomicU64, fence};
use crate::extension::BadExtension;
use crate::heap::{BLOCK_WORDS, Heap, Image, MAX_LANES, Visited, damaged, follow, load_all};

/// The words in a kernel's shared totals.
pub const TOTALS_WORDS: usize = 128;
/// The groups in a histogram.
pub const GROUPS: usize = BUCKETS / GROUP_BUCKETS;

/// How many times a reader copies a kernel's shares, if the kernel is reset during each copy.
const MAX_COPIES: u32 = 8;
/// A reader stops waiting for resets after this many have not ended. A killed writer leaves one for
/// each thread that was resetting, but a damaged heap can have one in every kernel.
const MAX_STALLED_RESETS: u32 = 8;

static_assertions::const_assert!(GROUPS == 61 && ENTRY_WORDS + GROUPS <= TOTALS_WORDS);

/// What the shared totals hold for one group of the histogram. The word starts as `Unused`, and
/// changes its variant only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupWord {
    /// No execution has needed the group.
    Unused,
    /// The group's buckets are at this block.
    Buckets(u64),
    /// The heap had no room for the buckets, so the word itself counts the group's executions.
    Coarse(u64),
}

impl GroupWord {
    /// The bit that marks a link.
    pub const BUCKETS: u64 = 1 << 63;
    /// The bit that marks a count.
    pub const COARSE: u64 = 1 << 62;

    /// Loads a word.
    #[inline]
    pub fn load(word: &AtomicU64) -> Self {
        match follow(word) {
            word if word & Self::BUCKETS != 0 => Self::Buckets(word ^ Self::BUCKETS),
            word if word & Self::COARSE != 0 => Self::Coarse(word ^ Self::COARSE),
            _ => Self::Unused,
        }
    }

    /// Returns the bucket in which readers count a group's coarse executions, which is its middle.
    pub const fn coarse_bucket(group: usize) -> usize {
        group * GROUP_BUCKETS + GROUP_BUCKETS / 2
    }
}

/// A view of a kernel's shared totals.
#[derive(Debug, Clone, Copy)]
pub struct Totals<'a> {
    /// The heap that they are in.
    pub heap: Heap<'a>,
    /// Their counters.
    pub entry: Entry<'a>,
    /// A [`GroupWord`] for each group.
    pub groups: &'a [AtomicU64; GROUPS],
    block: u64,
}

impl<'a> Totals<'a> {
    /// For the writer: views the totals at `block`.
    #[inline]
    pub fn at(heap: Heap<'a>, block: u64) -> Option<Self> {
        let (entry, rest) = heap.block::<TOTALS_WORDS>(block)?.split_first_chunk()?;
        Some(Self { heap, entry: Entry(entry), groups: rest.first_chunk()?, block })
    }

    pub(crate) fn checked(heap: Heap<'a>, block: u64) -> Result<Self, BadExtension> {
        heap.checked::<TOTALS_WORDS>(block, "a kernel's totals")?;
        Self::at(heap, block).ok_or_else(|| damaged("has no totals for a kernel"))
    }

    /// Returns the lanes' shares with their blocks, newest first.
    pub(super) fn shares(
        &self,
        visited: &mut Visited,
    ) -> Result<Vec<(u64, Share<'a>)>, BadExtension> {
        visited.add(self.block)?;
        let mut shares = Vec::new();
        let mut block = follow(&self.entry[EntryWord::NewestShare]);
        while block != 0 {
            if shares.len() == MAX_LANES as usize {
                return Err(damaged(format!("has a kernel with more than {MAX_LANES} shares")));
            }
            visited.add(block)?;
            let share = Share::checked(self.heap, block)?;
            shares.push((block, share));
            block = share[ShareWord::Previous].load(Relaxed);
        }
        Ok(shares)
    }

    /// Copies the shared totals and the lanes' shares, as they were between two resets.
    pub(crate) fn copy(&self, visited: &mut Visited) -> Result<TotalsCopy, BadExtension> {
        let shares = self.shares(visited)?;
        let mut copies = 1;
        loop {
            let mut copy = self.copy_shared(visited)?;
            for (block, share) in &shares {
                copy.shares.push(share.copy(self.heap, *block)?);
            }
            // A start that has left a share since the entry was copied is in the shared count now.
            let in_flight = &mut copy.entry[EntryWord::InFlight as usize];
            *in_flight = self.entry[EntryWord::InFlight].load(Relaxed).max(*in_flight);
            // A share's copy ends with an acquire fence. If it was made after a later reset, this
            // load sees that reset.
            let sequence = self.entry[EntryWord::ResetSequence].load(Relaxed);
            if sequence == copy.entry[EntryWord::ResetSequence as usize] || copies == MAX_COPIES {
                return Ok(copy);
            }
            copies += 1;
        }
    }

    /// Copies only the shared totals.
    pub(super) fn copy_shared(&self, visited: &mut Visited) -> Result<TotalsCopy, BadExtension> {
        if visited.stalled_resets == MAX_STALLED_RESETS {
            return self.copy_ignoring_resets();
        }
        let copy = self.entry.read_between_resets(|| self.copy_ignoring_resets())?;
        visited.stalled_resets += copy.entry[EntryWord::ResetSequence as usize] as u32 % 2;
        Ok(copy)
    }

    fn copy_ignoring_resets(&self) -> Result<TotalsCopy, BadExtension> {
        let mut groups = Vec::new();
        for (group, word) in self.groups.iter().enumerate() {
            match GroupWord::load(word) {
                GroupWord::Unused => {}
                GroupWord::Buckets(block) => {
                    let counts = load_all(self.heap.checked(block, "a group of buckets")?);
                    groups.push((group, GroupCopy::Buckets(block, counts)));
                }
                GroupWord::Coarse(count) => groups.push((group, GroupCopy::Coarse(count))),
            }
        }
        // Acquire: pairs with the release of each bucket's count. If an execution is counted
        // here, the totals below include its time.
        fence(Acquire);
        let entry = load_all(self.entry.0);
        Ok(TotalsCopy { block: self.block, entry, groups, shares: Vec::new() })
    }
}

enum GroupCopy {
    Buckets(u64, [u64; GROUP_BUCKETS]),
    Coarse(u64),
}

/// A private copy of all that the heap holds for one kernel's totals.
pub(crate) struct TotalsCopy {
    block: u64,
    entry: [u64; ENTRY_WORDS],
    groups: Vec<(usize, GroupCopy)>,
    shares: Vec<ShareCopy>,
}

impl TotalsCopy {
    pub(super) fn sum(&self) -> Sum {
        let mut sum = Sum::new(self.entry);
        for (group, copy) in &self.groups {
            match copy {
                GroupCopy::Buckets(_, counts) => {
                    sum.buckets[group * GROUP_BUCKETS..][..GROUP_BUCKETS].copy_from_slice(counts);
                }
                GroupCopy::Coarse(count) => sum.add_coarse(*group, *count),
            }
        }
        for share in &self.shares {
            share.add_to(&mut sum);
        }
        sum
    }

    pub(super) fn executions(&self) -> u64 {
        self.sum().buckets.into_iter().fold(0, u64::saturating_add)
    }

    pub(super) fn coarse_executions(&self) -> u64 {
        self.groups.iter().fold(0, |sum: u64, (_, copy)| match copy {
            GroupCopy::Coarse(count) => sum.saturating_add(*count),
            GroupCopy::Buckets(..) => sum,
        })
    }

    pub(crate) fn write_into(mut self, image: &mut Image) {
        let start = self.block as usize * BLOCK_WORDS;
        // The unused words are left as they are, because a damaged link can lead into a lane.
        for (group, copy) in &self.groups {
            let word = match copy {
                GroupCopy::Buckets(block, counts) => {
                    image.put_block(*block, counts);
                    GroupWord::BUCKETS | block
                }
                GroupCopy::Coarse(count) => GroupWord::COARSE | count,
            };
            image.put(start + ENTRY_WORDS + group, &[word]);
        }
        self.entry[EntryWord::NewestShare as usize] = self.shares.first().map_or(0, |it| it.block);
        image.put_block(self.block, &self.entry);
        image.put(start + TOTALS_WORDS, &[]);
        for share in &self.shares {
            share.write_into(image);
        }
    }
}
