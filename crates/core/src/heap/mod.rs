//! The heap section, from which the writer hands out *blocks* for names, kernel totals, lanes,
//! collectives and devices.
//!
//! ```text
//! header, 64 words        HeapWord
//! the lane table          the block of each lane's header, or 0
//! blocks                  each starts at a multiple of 64 bytes, and is never freed
//! ...                     from `Reserved` on, a hole that nobody may touch
//! ```
//!
//! A *block number* is an offset in the section divided by 64. A *link* is a word that holds a block
//! number, or 0 for none. The writer fills a block before it stores a link to it.

mod image;
pub mod names;
#[cfg(not(ringtap_loom))]
mod pinned;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::ops::Index;

pub use image::Image;

use crate::atomic::Ordering::Relaxed;
use crate::atomic::{AtomicU64, acquire};
use crate::clock::Epoch;
use crate::extension::{BadExtension, Section, read_at};
use crate::mapping::{Mapping, WORD};

/// The words from one block number to the next.
pub const BLOCK_WORDS: usize = 8;
/// The bytes from one block number to the next.
pub const BLOCK: u64 = BLOCK_WORDS as u64 * WORD;
/// The longest heap. A timeline's record has 28 bits for a block number.
pub const MAX_LEN: u64 = 8 << 30;
/// The most lanes in a ring.
pub const MAX_LANES: u32 = 1024;

const HEADER_WORDS: usize = 64;

/// A word of the section's header. The writer stores all of them.
#[derive(Debug, Clone, Copy)]
pub enum HeapWord {
    /// How many bytes at the start of the section have pages. Every block lies within them.
    Reserved = 0,
    /// The length of the lane table.
    MaxLanes = 1,
    /// The writer's [`Epoch::domain`].
    EpochDomain = 2,
    /// The writer's [`Epoch::offset_ns`].
    EpochOffsetNs = 3,
    /// A link to the newest name.
    NewestName = 4,
    /// How many words at the start of the lane table may be in use.
    Lanes = 5,
    /// A link to the table of collectives.
    Collectives = 6,
    /// A link to the newest group.
    NewestGroup = 7,
    /// A link to the table of launches.
    Launches = 8,
    /// A link to the newest device.
    NewestDevice = 9,
    /// The bytes that all kernels hold.
    InUse = 16,
    /// The most bytes that all kernels have held at once.
    Peak = 17,
    /// The number of threads that got no lane.
    ThreadsWithoutLane = 32,
    /// The number of lanes that had no room for their rows or their span log.
    PartialLanes = 33,
    /// The number of executions, marks and values that no timeline got.
    MissedRecords = 34,
    /// 1 once a new name has found no room.
    IsOutOfRoomForNames = 35,
    /// The number of collectives that got no slot.
    MissedCollectives = 36,
    /// The number of executions on devices that got no slot.
    MissedLaunches = 37,
}

static_assertions::const_assert!((HeapWord::MissedLaunches as usize) < HEADER_WORDS);
static_assertions::const_assert!(BLOCK == 64 && MAX_LEN / BLOCK <= 1 << 28);

/// Returns the bytes that a new section starts with. The rest is zeroes.
pub fn plan(reserved: u64, max_lanes: u32, epoch: Epoch) -> Vec<u8> {
    let Epoch { domain, offset_ns } = epoch;
    let header = [reserved, max_lanes.into(), domain, offset_ns];
    bytemuck::bytes_of(&header).into()
}

/// Returns the number of the first block after the header and the lane table.
pub const fn first_block(max_lanes: u32) -> u64 {
    (HEADER_WORDS as u64 + max_lanes as u64).div_ceil(BLOCK_WORDS as u64)
}

/// Copies the reserved part of a file's heap into private memory, without mapping the file.
pub fn copy_reserved(file: &File, section: Section) -> io::Result<Mapping> {
    Mapping::copy_of(file, section.offset, reserved_len(file, section)?)
}

/// Returns the length of the part of a file's heap that may hold anything but zeroes.
pub fn reserved_len(file: &File, section: Section) -> io::Result<u64> {
    if section.len < WORD {
        return Ok(0);
    }
    Ok(read_at::<u64>(file, section.offset)?.min(section.len).min(MAX_LEN))
}

pub(crate) fn damaged(problem: impl std::fmt::Display) -> BadExtension {
    BadExtension::Damaged(format!("the heap section {problem}"))
}

/// Loads a link.
#[inline]
pub fn follow(link: &AtomicU64) -> u64 {
    // Acquire: pairs with the release that stored the link, and shows the block and `Reserved`.
    acquire(link)
}

/// Loads each of `words`.
pub(crate) fn load_all<const N: usize>(words: &[AtomicU64; N]) -> [u64; N] {
    std::array::from_fn(|index| words[index].load(Relaxed))
}

/// A view of the words of a heap section.
#[derive(Debug, Clone, Copy)]
pub struct Heap<'a>(&'a [AtomicU64]);

impl<'a> Heap<'a> {
    /// Views a section that this process has made, and that therefore has a whole header.
    #[inline(always)]
    pub fn of_writer(words: &'a [AtomicU64]) -> Self {
        Self(words)
    }

    /// Views a section from a file, and checks that it has a header and a lane table.
    pub fn open(words: &'a [AtomicU64]) -> Result<Self, BadExtension> {
        if words.len() < HEADER_WORDS {
            return Err(damaged("has no header"));
        }
        let heap = Self(words);
        let max_lanes = heap[HeapWord::MaxLanes].load(Relaxed);
        if max_lanes > MAX_LANES.into() || heap.reserved().len() < HEADER_WORDS + max_lanes as usize
        {
            return Err(damaged(format!("has no room for a table of {max_lanes} lanes")));
        }
        Ok(heap)
    }

    /// Returns all the words, even those that have no page yet.
    #[inline(always)]
    pub fn words(&self) -> &'a [AtomicU64] {
        self.0
    }

    /// Returns the epoch that converts the section's times to Unix time.
    pub fn epoch(&self) -> Epoch {
        Epoch {
            domain: self[HeapWord::EpochDomain].load(Relaxed),
            offset_ns: self[HeapWord::EpochOffsetNs].load(Relaxed),
        }
    }

    /// Returns the word of the lane table for the lane at `index`.
    pub fn lane_link(&self, index: usize) -> Option<&'a AtomicU64> {
        self.0.get(HEADER_WORDS + index)
    }

    /// For the writer: returns the `N` words at `block`, or `None` if they lie outside the section.
    #[inline(always)]
    pub fn block<const N: usize>(&self, block: u64) -> Option<&'a [AtomicU64; N]> {
        self.words_at(block as u32 as usize * BLOCK_WORDS)
    }

    /// For the writer: returns the `N` words from the word `start` on.
    #[inline(always)]
    pub fn words_at<const N: usize>(&self, start: usize) -> Option<&'a [AtomicU64; N]> {
        self.0.get(start..start.wrapping_add(N))?.first_chunk()
    }

    /// For a reader: returns the `len` words at `block`, which holds `what`. It is an error unless
    /// they have pages, because a load from a hole would allocate one.
    pub fn checked_words(
        &self,
        block: u64,
        len: u64,
        what: &str,
    ) -> Result<&'a [AtomicU64], BadExtension> {
        let start = block.checked_mul(BLOCK_WORDS as u64);
        let start = start.filter(|&start| start >= HEADER_WORDS as u64);
        start
            .and_then(|start| self.reserved().get(start as usize..)?.get(..len as usize))
            .ok_or_else(|| damaged(format!("has no room for {what} at block {block}")))
    }

    /// Does what [`checked_words`](Self::checked_words) does, for a block of `N` words.
    pub fn checked<const N: usize>(
        &self,
        block: u64,
        what: &str,
    ) -> Result<&'a [AtomicU64; N], BadExtension> {
        let words = self.checked_words(block, N as u64, what)?;
        words.first_chunk().ok_or_else(|| damaged(what))
    }

    fn reserved(&self) -> &'a [AtomicU64] {
        let words = self[HeapWord::Reserved].load(Relaxed).min(MAX_LEN) / WORD;
        &self.0[..self.0.len().min(words as usize)]
    }
}

impl Index<HeapWord> for Heap<'_> {
    type Output = AtomicU64;

    #[inline]
    fn index(&self, word: HeapWord) -> &AtomicU64 {
        &self.0[word as usize]
    }
}

/// The blocks that a reader has visited. In a valid heap only one link leads to each block, so
/// refusing a second visit stops a damaged heap from making a reader loop.
#[derive(Debug, Default)]
pub(crate) struct Visited {
    blocks: HashSet<u64>,
    /// How many of the visited kernels were in a reset that did not end.
    pub(crate) stalled_resets: u32,
}

impl Visited {
    pub(crate) fn add(&mut self, block: u64) -> Result<(), BadExtension> {
        if self.blocks.insert(block) {
            Ok(())
        } else {
            Err(damaged(format!("has two links to block {block}")))
        }
    }
}
