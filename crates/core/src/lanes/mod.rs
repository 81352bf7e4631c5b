//! Lanes. A *lane* is a part of the heap that one thread at a time writes, so that recording needs no
//! atomic read-modify-write. Readers add the lanes up.
//!
//! ```text
//! header, 64 words     LaneWord: the thread, the links to the parts below, and their cursors
//! open executions      a chain of segments of two-word slots          open
//! the timeline         a log of three-word records                    timeline
//! open spans           a few slots                                    spans
//! finished spans       a log of records of any length                 spans
//! rows                 a log of version 2 slots                       rows
//! ```
//!
//! A lane's share of each kernel's totals hangs from the kernel: see [`crate::kernels::Share`].

mod log;
pub mod open;
mod overlaps;
pub mod rows;
pub mod spans;
pub mod timeline;

use std::ops::Index;

pub use log::Log;
use ringtap_model::text;
use ringtap_model::timeline::{LaneUsage, Thread};

use self::rows::Checkpoint;
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{AtomicU64, acquire, fence};
use crate::extension::BadExtension;
use crate::heap::{BLOCK_WORDS, Heap, HeapWord, Image, MAX_LANES, damaged, follow, load_all};

/// The words in a lane's header. A header starts at a multiple of its own length.
pub const HEADER_WORDS: usize = 64;
/// The words of a thread's name, which is padded with zeroes.
pub const THREAD_NAME_WORDS: usize = 4;

/// How many times a reader copies something that its writer keeps changing, before it gives up.
const READ_ATTEMPTS: usize = 8;

/// A word of a lane's header. The consumer and the forwarder store those from `RowsConsumed` on, and
/// the lane's thread stores the rest.
#[derive(Debug, Clone, Copy)]
pub enum LaneWord {
    /// The thread's id, below a number that changes with each new thread or name. The id is 0 while
    /// the name is changing.
    Owner = 0,
    /// The first word of the thread's name.
    ThreadName = 1,
    /// A link to the timeline's log.
    Timeline = 5,
    /// The number of records in that log.
    TimelineRecords = 6,
    /// A link to the log of rows.
    Rows = 7,
    /// The number of slots in that log.
    RowSlots = 8,
    /// A link to the log of finished spans.
    SpanLog = 9,
    /// The number of words in that log.
    SpanLogWords = 10,
    /// A link to the slots for open spans.
    OpenSpans = 11,
    /// The number of those slots.
    OpenSpanSlots = 12,
    /// A link to the newest segment of slots for open executions.
    OpenExecutions = 13,
    /// The timeline's end. Its claim is the next word: see [`Log`].
    TimelineEnd = 16,
    /// The end of the rows. Their claim is the next word.
    RowsEnd = 18,
    /// The span log's end. Its claim is the next word.
    SpanLogEnd = 20,
    /// The number of spans that the span log has been given.
    SpansFinished = 22,
    /// The number of the timeline's records that hold a thread's name.
    NameRecords = 23,
    /// The number of rows that were dropped because the lane was full.
    RowsDropped = 24,
    /// `RowsEnd` at the latest drop.
    RowsDroppedAt = 25,
    /// The position of the next row to deliver.
    RowsConsumed = 32,
    /// The number of positions before `RowsConsumed` that were passed as lost.
    RowsSkipped = 33,
    /// How much of `RowsDropped` has been reported.
    RowDropsReported = 34,
    /// The position of the next word of the span log to forward.
    SpansForwarded = 36,
    /// The number of spans that have been forwarded or counted as lost.
    SpansAccounted = 37,
}

static_assertions::const_assert!(
    LaneWord::ThreadName as usize + THREAD_NAME_WORDS == LaneWord::Timeline as usize
        && (LaneWord::SpansAccounted as usize) < HEADER_WORDS
        && HEADER_WORDS == 8 * BLOCK_WORDS
);

/// A view of a lane's header.
#[derive(Debug, Clone, Copy)]
pub struct LaneHeader<'a>(pub &'a [AtomicU64; HEADER_WORDS]);

impl<'a> LaneHeader<'a> {
    /// Returns one word, for as long as the heap lives.
    #[inline(always)]
    pub fn word(&self, word: LaneWord) -> &'a AtomicU64 {
        &self.0[word as usize]
    }

    /// Returns the claim of the log whose end is the word `end`.
    #[inline(always)]
    pub fn claim(&self, end: LaneWord) -> &'a AtomicU64 {
        &self.0[end as usize + 1]
    }

    /// Returns the words of the thread's name.
    pub fn thread_name(&self) -> &'a [AtomicU64] {
        &self.0[LaneWord::ThreadName as usize..][..THREAD_NAME_WORDS]
    }

    /// Copies `Owner` and the name that goes with it. The name is empty if it kept changing.
    fn copy_owner(&self) -> (u64, [u64; THREAD_NAME_WORDS]) {
        let mut owner = 0;
        for _ in 0..READ_ATTEMPTS {
            // Acquire: pairs with the release that stores a thread's id, and shows its name.
            owner = acquire(&self[LaneWord::Owner]);
            let name = std::array::from_fn(|index| self.thread_name()[index].load(Relaxed));
            // Acquire: pairs with the release fence before a name is changed. If the copy saw any
            // of a new name, the load below sees that `Owner` has changed.
            fence(Acquire);
            if self[LaneWord::Owner].load(Relaxed) == owner {
                return (owner, name);
            }
        }
        (owner, [0; THREAD_NAME_WORDS])
    }

    /// Returns the lane's latest thread, or `None` while the lane is passing to another thread.
    pub fn thread(&self) -> Option<Thread> {
        let (owner, name) = self.copy_owner();
        (owner as u32 != 0).then(|| Thread::new(owner as u32, decode_thread_name(&name).into()))
    }
}

fn decode_thread_name(words: &[u64]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(words);
    text::decode(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

impl Index<LaneWord> for LaneHeader<'_> {
    type Output = AtomicU64;

    #[inline(always)]
    fn index(&self, word: LaneWord) -> &AtomicU64 {
        self.word(word)
    }
}

/// A reader's view of one lane.
#[derive(Debug, Clone, Copy)]
pub struct Lane<'a> {
    /// The lane's place in the lane table.
    pub index: usize,
    /// The block number of the lane's header.
    pub block: u64,
    /// The lane's header.
    pub header: LaneHeader<'a>,
    heap: Heap<'a>,
}

impl<'a> Heap<'a> {
    /// Returns the lanes that threads have taken, in the order of the lane table. It is an error if
    /// any of their parts overlap.
    pub fn lanes(&self) -> Result<Vec<Lane<'a>>, BadExtension> {
        let mut lanes = Vec::new();
        for index in 0..self.lane_count() {
            lanes.extend(self.lane(index)?);
        }
        overlaps::check(*self, &lanes)?;
        Ok(lanes)
    }

    /// Returns how many places at the start of the lane table may have a lane.
    pub fn lane_count(&self) -> usize {
        let max_lanes = self[HeapWord::MaxLanes].load(Relaxed).min(MAX_LANES.into());
        self[HeapWord::Lanes].load(Relaxed).min(max_lanes) as usize
    }

    /// Returns the lane at `index` in the lane table, or `None` if there is none yet.
    pub fn lane(&self, index: usize) -> Result<Option<Lane<'a>>, BadExtension> {
        let block = self.lane_link(index).map_or(0, follow);
        if block == 0 {
            return Ok(None);
        }
        let header = LaneHeader(self.checked(block, "a lane")?);
        if !block.is_multiple_of((HEADER_WORDS / BLOCK_WORDS) as u64) {
            return Err(damaged(format!("has a misaligned lane at block {block}")));
        }
        Ok(Some(Lane { index, block, header, heap: *self }))
    }

    /// Returns how the lanes have been used, and what there was no room for.
    pub fn lane_usage(&self) -> Result<LaneUsage, BadExtension> {
        let mut usage = LaneUsage::default();
        usage.lanes = self.lanes()?.len() as u64;
        usage.max_lanes = self[HeapWord::MaxLanes].load(Relaxed);
        usage.threads_without_lane = self[HeapWord::ThreadsWithoutLane].load(Relaxed);
        usage.partial_lanes = self[HeapWord::PartialLanes].load(Relaxed);
        usage.missed_records = self[HeapWord::MissedRecords].load(Relaxed);
        usage.is_out_of_room_for_names = self[HeapWord::IsOutOfRoomForNames].load(Relaxed) != 0;
        (usage.shared_executions, usage.coarse_executions) = self.count_shared_executions()?;
        Ok(usage)
    }
}

impl<'a> Lane<'a> {
    fn load(&self, word: LaneWord) -> u64 {
        self.header[word].load(Relaxed)
    }

    /// Returns the index in the heap of a word of the header.
    fn place_of(&self, word: LaneWord) -> usize {
        self.block as usize * BLOCK_WORDS + word as usize
    }

    /// Copies the header, and the open executions and spans.
    pub(crate) fn copy_open_into(&self, image: &mut Image) -> Result<(), BadExtension> {
        image.put_block(self.block, &load_all(self.header.0));
        let (owner, name) = self.header.copy_owner();
        image.put(self.place_of(LaneWord::Owner), &[owner]);
        image.put(self.place_of(LaneWord::ThreadName), &name);
        self.copy_open_executions_into(image)?;
        self.copy_open_spans_into(image)
    }

    /// Copies the three logs, after [`copy_open_into`](Self::copy_open_into).
    pub(crate) fn copy_logs_into(&self, image: &mut Image) -> Result<(), BadExtension> {
        for log in [self.timeline_log()?, self.span_log()?].into_iter().flatten() {
            log.copy_into(image);
        }
        let Some(log) = self.row_log()? else { return Ok(()) };
        let end = log.copy_into(image);
        // The checkpoint comes after the rows. Otherwise the rows that a consumer took meanwhile, and
        // that the writer then replaced, would count as lost.
        let Checkpoint { position, skipped, drops_reported } = self.checkpoint();
        let (dropped, dropped_at) = self.drops();
        image.put(self.place_of(LaneWord::RowsDropped), &[dropped, dropped_at.min(end)]);
        image.put(
            self.place_of(LaneWord::RowsConsumed),
            &[position.min(end), skipped, drops_reported],
        );
        Ok(())
    }
}
