//! A consumer's or a watcher's positions in the rows of a ring's lanes.

use ringtap_core::extension::BadExtension;
use ringtap_core::heap::Heap;
use ringtap_core::lanes::rows::{Checkpoint, ROW_WORDS};
use ringtap_core::lanes::{Lane, Log};
use ringtap_core::shared::SlotCopy;

use super::drops::PendingDrops;
use crate::{Batch, Gap, Remark, Rows, bookmark};

/// The reader's half of the lanes' protocol. It is public only so that models can drive it.
///
/// One batch can hold the rows of several lanes. Its gap is the sum of the gaps before each lane's
/// rows, so a gap still comes after the rows that its thread wrote earlier, and before the later ones.
#[derive(Debug)]
pub struct LaneCursors {
    /// The index is the lane's. It has `None` for a lane that does not exist yet or has no rows.
    cursors: Vec<Option<LaneCursor>>,
    consuming: bool,
    /// The lane that the next batch starts with, so that a busy lane can't starve the others.
    next: usize,
    /// Whether that lane's turn has begun.
    is_in_a_turn: bool,
    /// The lanes that have something in the last batch, in the batch's order.
    offered: Vec<usize>,
    words: Vec<u64>,
}

#[derive(Debug, Default)]
struct LaneCursor {
    /// The state after the last commit.
    checkpoint: Checkpoint,
    /// The lane's end when the ring was opened. Earlier rows are the backlog.
    opened_at: u64,
    /// Where the lane's turn ends. It is between two of the writer's batches, and no other lane has a
    /// turn before then, so that each batch stays together.
    turn_end: u64,
    drops: PendingDrops,
    /// What `checkpoint` becomes if the last batch's gap is committed with none of its rows.
    offered: Checkpoint,
    /// How many of the lane's rows in the last batch have not been committed.
    offered_rows: usize,
}

/// Returns the lane at `index` with its rows, or `None` if there is no such lane or it has no rows.
fn lane_with_rows(heap: Heap, index: usize) -> Result<Option<(Lane, Log)>, BadExtension> {
    let Some(lane) = heap.lane(index)? else { return Ok(None) };
    Ok(lane.row_log()?.map(|log| (lane, log)))
}

fn append_rows(words: &[u64], batch: &mut Batch) {
    SlotCopy::append_events(bytemuck::cast_slice(words), &mut batch.events);
}

impl LaneCursors {
    /// Creates a cursor at each lane's oldest unread row. A consumer must hold the consumer lock.
    pub fn new(heap: Heap, consuming: bool) -> Result<Self, BadExtension> {
        let mut cursors = Vec::new();
        for lane in heap.lanes()? {
            cursors.resize_with(lane.index, || None);
            cursors.push(lane.row_log()?.map(|log| LaneCursor {
                checkpoint: lane.checkpoint(),
                opened_at: log.end(),
                ..LaneCursor::default()
            }));
        }
        Ok(Self {
            cursors,
            consuming,
            next: 0,
            is_in_a_turn: false,
            offered: Vec::new(),
            words: Vec::new(),
        })
    }

    /// Fills `batch` with up to `max` rows.
    pub fn poll(&mut self, heap: Heap, max: usize, batch: &mut Batch) -> Result<(), BadExtension> {
        batch.clear();
        self.offered.clear();
        let count = heap.lane_count().max(self.cursors.len());
        self.cursors.resize_with(count, || None);
        // A batch's backlog must come first, so no newer row is delivered while there is any.
        let is_backlog = self.has_backlog(heap)?;
        let mut lost: u64 = 0;
        let mut missed: u64 = 0;
        for index in (self.next..count).chain(0..self.next.min(count)) {
            let Some((lane, log)) = lane_with_rows(heap, index)? else { continue };
            // A lane that is newer than this reader is read from its start. Only the consumer can have
            // moved its checkpoint, and a watcher must see those rows too.
            let cursor = self.cursors[index].get_or_insert_default();
            let Checkpoint { position, skipped, drops_reported } = cursor.checkpoint;
            let (dropped, dropped_at) = lane.drops();
            let end = log.end();
            cursor.drops.update(dropped, drops_reported, || dropped_at.min(end));

            let room = (max - batch.events.len()) as u64;
            let start = log.copy(position, room, &mut self.words);
            let (drops, next_gap) = cursor.drops.at(start, drops_reported);
            if cursor.turn_end <= start {
                cursor.turn_end = if is_backlog { cursor.opened_at } else { end };
            }
            let end = cursor.turn_end.min(next_gap);
            let rows =
                end.saturating_sub(start).min((self.words.len() / ROW_WORDS) as u64) as usize;
            append_rows(&self.words[..rows * ROW_WORDS], batch);

            let overwritten = start - position;
            missed = missed.saturating_add(overwritten);
            lost = lost.saturating_add(overwritten).saturating_add(drops - drops_reported);
            let skipped = skipped.saturating_add(overwritten);
            cursor.offered = Checkpoint { position: start, skipped, drops_reported: drops };
            cursor.offered_rows = rows;
            if rows > 0 || cursor.offered != cursor.checkpoint {
                self.offered.push(index);
            }
            if start + (rows as u64) < cursor.turn_end && rows > 0 {
                break;
            }
        }
        batch.backlog = if is_backlog { batch.events.len() } else { 0 };
        batch.gap = (lost > 0).then_some(Gap::Lost(lost));
        if missed > 0 && !self.consuming {
            batch.remark = Some(Remark::Missed(missed));
        }
        Ok(())
    }

    /// Returns whether the last commit may have stopped within one of the writer's batches.
    pub(crate) fn is_in_a_turn(&self) -> bool {
        self.is_in_a_turn
    }

    fn has_backlog(&self, heap: Heap) -> Result<bool, BadExtension> {
        for (index, cursor) in self.cursors.iter().enumerate() {
            if let Some(cursor) = cursor.as_ref().filter(|it| it.checkpoint.position < it.opened_at)
                && let Some((_, log)) = lane_with_rows(heap, index)?
                // Only damage can move a lane's end backwards, but it must not stall the other lanes.
                && cursor.checkpoint.position < log.end()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moves the cursors past the last batch's gap and its first `count` rows.
    pub fn commit(&mut self, heap: Heap, mut count: usize) {
        for &index in &self.offered {
            let Some(cursor) = &mut self.cursors[index] else { continue };
            let taken = count.min(cursor.offered_rows);
            count -= taken;
            cursor.offered_rows -= taken;
            cursor.offered.position += taken as u64;
            if cursor.offered == cursor.checkpoint {
                continue;
            }
            cursor.checkpoint = cursor.offered;
            cursor.drops.forget(cursor.checkpoint.drops_reported);
            if taken > 0 {
                self.is_in_a_turn = cursor.checkpoint.position < cursor.turn_end;
                self.next = index + usize::from(!self.is_in_a_turn);
            }
            if self.consuming
                && let Ok(Some(lane)) = heap.lane(index)
            {
                lane.store_checkpoint(cursor.checkpoint);
            }
        }
    }

    /// Yields each lane's state after the last commit or, `with_last_batch`, after that whole batch.
    pub(crate) fn checkpoints(&self, with_last_batch: bool) -> impl Iterator<Item = Checkpoint> {
        self.cursors.iter().enumerate().map(move |(index, cursor)| match cursor {
            Some(LaneCursor { offered, offered_rows, .. })
                if with_last_batch && self.offered.contains(&index) =>
            {
                Checkpoint { position: offered.position + *offered_rows as u64, ..*offered }
            }
            Some(cursor) => cursor.checkpoint,
            None => Checkpoint::default(),
        })
    }

    /// Goes on from the checkpoint that `saved` returns for each lane's index, and withdraws the last batch.
    pub(crate) fn resume(
        &mut self,
        heap: Heap,
        saved: impl Fn(usize) -> Checkpoint,
    ) -> Result<(), BadExtension> {
        self.offered.clear();
        // The earlier reader may have read a lane that is newer than this reader's last poll.
        self.cursors.resize_with(heap.lane_count().max(self.cursors.len()), || None);
        for (index, cursor) in self.cursors.iter_mut().enumerate() {
            let Some((lane, log)) = lane_with_rows(heap, index)? else { continue };
            let cursor = cursor.get_or_insert_default();
            cursor.checkpoint =
                bookmark::resumed(cursor.checkpoint, saved(index), log.end(), self.consuming);
            cursor.drops = PendingDrops::default();
            if self.consuming {
                lane.store_checkpoint(cursor.checkpoint);
            }
        }
        Ok(())
    }

    /// Returns whether this watcher is at or past the previous consumer in every lane.
    pub(crate) fn has_caught_up(&self, heap: Heap) -> Result<bool, BadExtension> {
        Ok(heap.lanes()?.iter().all(|lane| {
            let cursor = self.cursors.get(lane.index).and_then(Option::as_ref);
            lane.checkpoint().position <= cursor.map_or(0, |cursor| cursor.checkpoint.position)
        }))
    }

    /// Turns a watcher that has caught up into the consumer.
    pub(crate) fn start_consuming(&mut self, heap: Heap) {
        self.consuming = true;
        self.offered.clear();
        for (index, cursor) in self.cursors.iter_mut().enumerate() {
            let (Some(cursor), Ok(Some((lane, log)))) = (cursor, lane_with_rows(heap, index))
            else {
                continue;
            };
            // The previous consumer accounted for every row before its position. So the rows that
            // this watcher missed are lost to the ring only if they were overwritten after that.
            let previous = lane.checkpoint();
            let checkpoint = &mut cursor.checkpoint;
            let overwritten =
                log.oldest().min(checkpoint.position).saturating_sub(previous.position);
            checkpoint.skipped =
                previous.skipped.saturating_add(overwritten.min(checkpoint.skipped));
            lane.store_checkpoint(*checkpoint);
        }
    }
}

/// One pass over the rows that the lanes hold, one lane after another.
#[derive(Debug)]
pub(crate) struct LaneScan {
    /// The index of each lane that is still to be read, with its first and last positions. The last
    /// lane comes first.
    lanes: Vec<(usize, u64, u64)>,
    /// The index of the lane that the last batch came from.
    pub(crate) current: usize,
    words: Vec<u64>,
}

impl LaneScan {
    pub(crate) fn plan(heap: Heap, rows: Rows) -> Result<Self, BadExtension> {
        let mut lanes = Vec::new();
        for lane in heap.lanes()?.into_iter().rev() {
            if let Some(log) = lane.row_log()? {
                let unread = if rows == Rows::Unread { lane.checkpoint().position } else { 0 };
                lanes.push((lane.index, unread.max(log.oldest()), log.end()));
            }
        }
        Ok(Self { lanes, current: 0, words: Vec::new() })
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.lanes
            .iter()
            .map(|(_, start, end)| end.saturating_sub(*start))
            .fold(0, u64::saturating_add)
    }

    /// Fills `batch` with the next rows, and returns `false` at the end of the pass. With `max` of
    /// `None` it copies a whole lane at once, so that a live writer can't lap a slow caller.
    pub(crate) fn next(
        &mut self,
        heap: Heap,
        max: Option<u64>,
        batch: &mut Batch,
    ) -> Result<bool, BadExtension> {
        batch.clear();
        while let Some((index, from, end)) = self.lanes.pop() {
            let Some((_, log)) = lane_with_rows(heap, index)?.filter(|_| from < end) else {
                continue;
            };
            let start = log.copy(from, max.unwrap_or(u64::MAX), &mut self.words);
            append_rows(&self.words, batch);
            self.current = index;
            batch.gap = (start > from).then(|| Gap::Lost(start - from));
            if max.is_some() && !batch.events.is_empty() {
                self.lanes.push((index, start + batch.events.len() as u64, end));
            }
            return Ok(true);
        }
        Ok(false)
    }
}
