//! A consumer's or a watcher's position in a ringtap ring.

use ringtap_core::atomic::{Ordering, acquire};
use ringtap_core::control::unmask_after;
use ringtap_core::shared::SharedRing;
use ringtap_model::Mode;

use super::drops::PendingDrops;
use super::{
    Checkpoint, CommitTracker, EventWindow, claim, copy_window, load_checkpoint, oldest, released,
    store_checkpoint,
};
use crate::{Batch, Gap, Remark, Rows, bookmark};

/// The reader's half of the protocol. It is public only so that models and tests can drive it.
#[derive(Debug)]
pub struct NativeCursor {
    ring: SharedRing,
    consuming: bool,
    /// The state after the last commit.
    checkpoint: Checkpoint,
    /// The position that `read_pos` stood for when this cursor last stored or loaded it.
    released: u64,
    /// The value of `claim` when the ring was opened. Earlier events are the backlog.
    opened_at: u64,
    drops: PendingDrops,
    /// What `checkpoint` becomes if the last batch's gap is committed with none of its events.
    offered: Checkpoint,
    /// How many of the last batch's events have not been committed.
    offered_events: usize,
}

impl NativeCursor {
    /// Creates a cursor at the oldest unread event. A consumer must hold the consumer lock.
    pub fn new(ring: SharedRing, consuming: bool) -> Self {
        let checkpoint = load_checkpoint(&ring);
        Self {
            consuming,
            checkpoint,
            released: released(&ring),
            opened_at: claim(&ring),
            drops: PendingDrops::default(),
            offered: checkpoint,
            offered_events: 0,
            ring,
        }
    }

    /// Returns a watcher at the first of the stored `rows`, and the position at which they end.
    pub(crate) fn over_stored(ring: SharedRing, rows: Rows) -> (Self, u64) {
        let mut cursor = Self::new(ring, false);
        let end = cursor.opened_at;
        let unread = if rows == Rows::Unread { cursor.checkpoint.position } else { 0 };
        cursor.checkpoint.position = unread.max(oldest(&cursor.ring, end));
        (cursor, end)
    }

    pub(crate) fn position(&self) -> u64 {
        self.checkpoint.position
    }

    /// Fills `batch` with up to `max` events. Returns whether the batch is empty because the next
    /// slot is unfinished. With `writer_gone`, unfinished slots are skipped and counted as lost.
    pub fn poll(&mut self, max: usize, writer_gone: bool, batch: &mut Batch) -> bool {
        self.poll_until(u64::MAX, max, writer_gone, batch)
    }

    /// Returns the next position that the writer will hand out.
    pub(crate) fn claim(&self) -> u64 {
        claim(&self.ring)
    }

    /// Does what [`poll`](Self::poll) does, but delivers no event from the position `end` on.
    pub(crate) fn poll_until(
        &mut self,
        end: u64,
        max: usize,
        writer_gone: bool,
        batch: &mut Batch,
    ) -> bool {
        batch.clear();
        self.record_new_drops();
        let from = self.follow_read_pos(batch);
        let mut window = EventWindow { events: &mut batch.events, first_unfinished: None };
        let mut start = copy_window(&self.ring, from, max as u64, &mut window);
        if writer_gone && window.first_unfinished == Some(start) {
            let claim = claim(&self.ring).min(start.saturating_add(self.ring.mask()));
            let next_commit = (start..claim).find(|&at| self.ring.slot(at).stamp().commits(at));
            let resume_at = next_commit.unwrap_or(claim).max(start);
            start = copy_window(&self.ring, resume_at, max as u64, &mut window);
        } else if start > from && !self.consuming {
            batch.remark = Some(Remark::Missed(start - from));
        }

        // The batch ends at the next drop or at the first unfinished slot.
        let Checkpoint { position, skipped, drops_reported } = self.checkpoint;
        let (drops, next_gap) = self.drops.at(start, drops_reported);
        let has_claimed_slots = !window.events.is_empty();
        let stop = next_gap.min(end).min(window.first_unfinished.unwrap_or(u64::MAX));
        batch.events.truncate(stop.saturating_sub(start) as usize);
        batch.set_backlog(start, self.opened_at);

        let lost = (start - position).saturating_add(drops - drops_reported);
        batch.gap = (lost > 0).then_some(Gap::Lost(lost));
        // Any events from `position` up to `from` went to a consumer that takes no lock. They are a
        // gap for this reader, but the ring has not lost them, so `skipped` leaves them out.
        self.offered = Checkpoint {
            position: start,
            skipped: skipped.saturating_add(start - from),
            drops_reported: drops,
        };
        self.offered_events = batch.events.len();
        batch.is_empty() && has_claimed_slots
    }

    /// Fills `batch` with every event that is committed now, even those after an unfinished slot.
    pub(crate) fn read_committed(&self, batch: &mut Batch) {
        batch.clear();
        let start = copy_window(&self.ring, self.position(), u64::MAX, &mut batch.slots);
        let mut commits = CommitTracker::default();
        let committed = batch
            .slots
            .iter()
            .zip(start..=u64::MAX)
            .filter(|(slot, at)| commits.is_committed(*at, slot.stamp()));
        batch.events.extend(committed.map(|(slot, _)| slot.event()));
        batch.gap = (start > self.position()).then(|| Gap::Lost(start - self.position()));
    }

    /// Moves the cursor past the last batch's gap and its first `count` events.
    pub fn commit(&mut self, count: usize) {
        let count = count.min(self.offered_events);
        self.offered_events -= count;
        self.offered.position += count as u64;
        if self.offered != self.checkpoint {
            self.checkpoint = self.offered;
            self.drops.forget(self.checkpoint.drops_reported);
            self.store();
        }
    }

    /// Returns the state after the last commit or, `with_last_batch`, after that whole batch.
    pub(crate) fn checkpoint(&self, with_last_batch: bool) -> Checkpoint {
        if !with_last_batch {
            return self.checkpoint;
        }
        Checkpoint { position: self.offered.position + self.offered_events as u64, ..self.offered }
    }

    /// Goes on from `saved`, and withdraws the last batch.
    pub(crate) fn resume(&mut self, saved: Checkpoint) {
        self.checkpoint = bookmark::resumed(self.checkpoint, saved, self.claim(), self.consuming);
        self.drops = PendingDrops::default();
        self.offered = self.checkpoint;
        self.offered_events = 0;
        self.store();
    }

    /// Turns a watcher into the consumer. Returns `false` if it is behind the previous consumer.
    pub(crate) fn start_consuming(&mut self) -> bool {
        let previous = load_checkpoint(&self.ring);
        if previous.position > self.checkpoint.position {
            return false;
        }
        // The previous consumer accounted for every event before its position. So the events that
        // this watcher missed are lost to the ring only if they were overwritten after that.
        let overwritten = oldest(&self.ring, claim(&self.ring))
            .min(self.checkpoint.position)
            .saturating_sub(previous.position);
        self.checkpoint.skipped =
            previous.skipped.saturating_add(overwritten.min(self.checkpoint.skipped));
        self.consuming = true;
        self.offered = self.checkpoint;
        self.offered_events = 0;
        self.released = released(&self.ring);
        self.store();
        true
    }

    fn store(&mut self) {
        if self.consuming {
            store_checkpoint(&self.ring, self.checkpoint);
            self.release_slots();
        }
    }

    /// Adds to `drops` if the writer has dropped more events since the last poll.
    fn record_new_drops(&mut self) {
        let control = self.ring.control();
        // Acquire: pairs with the writer's release of `dropped`, and makes `dropped_at` visible.
        let total = acquire(&control.dropped);
        self.drops.update(total, self.checkpoint.drops_reported, || {
            control.dropped_at.load(Ordering::Relaxed).min(claim(&self.ring))
        });
    }

    /// Returns the position to read from. For a consumer in drop mode, that is after any events
    /// that another consumer, which takes no lock, has taken.
    fn follow_read_pos(&mut self, batch: &mut Batch) -> u64 {
        if !self.consuming || self.ring.mode() != Mode::Drop {
            return self.checkpoint.position;
        }
        let read_pos = self.ring.cursors().read_pos.load(Ordering::Relaxed);
        if read_pos != self.released & self.ring.mask() {
            self.released = released(&self.ring);
            batch.remark = Some(Remark::ForeignConsumer);
        }
        // `write_pos` may have caught up since the last commit.
        self.release_slots();
        self.checkpoint.position.max(self.released)
    }

    /// Moves `read_pos` so that the writer can reuse the consumed slots. `read_pos` never passes
    /// `write_pos`, or NIXL's readers would see a whole lap of unread events.
    fn release_slots(&mut self) {
        if self.ring.mode() != Mode::Drop || self.checkpoint.position <= self.released {
            return;
        }
        let cursors = self.ring.cursors();
        let mask = self.ring.mask();
        // Acquire: pairs with the writer's release of `write_pos`. A thread that reuses these slots
        // is then ordered after the helper that read their stamps.
        let published = unmask_after(acquire(&cursors.write_pos), self.released, mask);
        let target = published.min(self.checkpoint.position);
        if target <= self.released {
            return;
        }
        // Release: pairs with the writer's acquire of `read_pos`, so the slots are copied before
        // they are reused. The exchange fails only if a consumer that takes no lock has moved the
        // cursor, and the next poll reports that.
        let exchange = cursors.read_pos.compare_exchange(
            self.released & mask,
            target & mask,
            Ordering::Release,
            Ordering::Relaxed,
        );
        if exchange.is_ok() {
            self.released = target;
        }
    }
}
