//! A consumer's or a watcher's place in one of our rings.

use std::collections::VecDeque;

use ringtap_core::atomic::{Ordering, acquire};
use ringtap_core::control::unmask_after;
use ringtap_core::shared::{SharedRing, SlotCopy};
use ringtap_model::Mode;

use super::{Commits, Progress, claim, copy_window, oldest, released};
use crate::{Batch, Gap, Remark, Rows};

/// Past this many gaps that the reader has yet to reach, the latest ones merge.
const MAX_PENDING_DROPS: usize = 256;

/// The reading half of the protocol. It is public for the models and tests that drive it.
#[derive(Debug)]
pub struct NativeCursor {
    ring: SharedRing,
    consuming: bool,
    progress: Progress,
    /// The position that `read_pos` stood for when we last stored or saw it.
    released: u64,
    opened_at: u64,
    /// Where drops happened that are not yet reported, with the ring's total after each.
    drops: VecDeque<(u64, u64)>,
    /// What a commit of no events would make of `progress`.
    offered: Progress,
    offered_events: usize,
}

impl NativeCursor {
    /// Starts at the oldest unread event. A consumer must hold the consumer's lock.
    pub fn new(ring: SharedRing, consuming: bool) -> Self {
        let progress = Progress::load(&ring);
        Self {
            consuming,
            progress,
            released: released(&ring),
            opened_at: claim(&ring),
            drops: VecDeque::new(),
            offered: progress,
            offered_events: 0,
            ring,
        }
    }

    /// A watcher of the stored rows, and the position at which they end.
    pub(crate) fn over_stored(ring: SharedRing, rows: Rows) -> (Self, u64) {
        let mut cursor = Self::new(ring, false);
        let end = cursor.opened_at;
        let unread = if rows == Rows::Unread { cursor.progress.position } else { 0 };
        cursor.progress.position = unread.max(oldest(&cursor.ring, end));
        (cursor, end)
    }

    pub(crate) fn position(&self) -> u64 {
        self.progress.position
    }

    /// Fills `batch`, and tells whether an unfinished slot left it empty. With `writer_gone`,
    /// such a slot is passed as lost.
    pub fn poll(&mut self, max: usize, writer_gone: bool, batch: &mut Batch) -> bool {
        batch.clear();
        self.note_drops();
        let from = self.follow_read_pos(batch);
        let mut start = copy_window(&self.ring, from, max as u64, &mut batch.slots);
        if writer_gone && batch.slots.first().is_some_and(|slot| !slot.stamp().is_for(start)) {
            let claim = claim(&self.ring).min(start.saturating_add(self.ring.mask()));
            let next = (start..claim).find(|&at| self.ring.slot(at).stamp().commits(at));
            start = copy_window(
                &self.ring,
                next.unwrap_or(claim).max(start),
                max as u64,
                &mut batch.slots,
            );
        } else if start > from && !self.consuming {
            batch.remark = Some(Remark::Missed(start - from));
        }

        let reached = self.drops.partition_point(|&(position, _)| position <= start);
        let next_gap = self.drops.get(reached).map_or(u64::MAX, |&(position, _)| position);
        let before_gap = (next_gap - start).min(batch.slots.len() as u64) as usize;
        let slots = batch.slots[..before_gap].iter().enumerate();
        let complete =
            slots.take_while(|(index, slot)| slot.stamp().is_for(start + *index as u64)).count();
        SlotCopy::append_events(&batch.slots[..complete], &mut batch.events);
        batch.set_backlog(start, self.opened_at);

        let Progress { position, skipped, drops_reported } = self.progress;
        let drops = reached.checked_sub(1).map_or(drops_reported, |last| self.drops[last].1);
        let lost = (start - position).saturating_add(drops - drops_reported);
        batch.gap = (lost > 0).then_some(Gap::Lost(lost));
        // What a foreign consumer took is a gap to us, but no loss to the ring.
        self.offered = Progress {
            position: start,
            skipped: skipped.saturating_add(start - from),
            drops_reported: drops,
        };
        self.offered_events = complete;
        batch.is_empty() && !batch.slots.is_empty()
    }

    /// Fills `batch` with all that is committed now, what lies behind unfinished slots too.
    pub(crate) fn read_committed(&self, batch: &mut Batch) {
        batch.clear();
        let start = copy_window(&self.ring, self.position(), u64::MAX, &mut batch.slots);
        let mut commits = Commits::default();
        let committed = batch
            .slots
            .iter()
            .zip(start..=u64::MAX)
            .filter(|(slot, at)| commits.next(*at, slot.stamp()));
        batch.events.extend(committed.map(|(slot, _)| slot.event()));
        batch.gap = (start > self.position()).then(|| Gap::Lost(start - self.position()));
    }

    /// Passes the last batch's gap and its first `count` events.
    pub fn commit(&mut self, count: usize) {
        let count = count.min(self.offered_events);
        self.offered_events -= count;
        self.offered.position += count as u64;
        if self.offered != self.progress {
            self.progress = self.offered;
            self.drops.retain(|&(_, total)| total > self.progress.drops_reported);
            self.store();
        }
    }

    /// Turns a watcher into the consumer, unless it is behind the last one.
    pub(crate) fn start_consuming(&mut self) -> bool {
        let theirs = Progress::load(&self.ring);
        if theirs.position > self.progress.position {
            return false;
        }
        // Of what we missed as a watcher, the other consumer delivered all before its position.
        let evicted = oldest(&self.ring, claim(&self.ring))
            .min(self.progress.position)
            .saturating_sub(theirs.position);
        self.progress.skipped = theirs.skipped.saturating_add(evicted.min(self.progress.skipped));
        (self.consuming, self.offered, self.offered_events) = (true, self.progress, 0);
        self.released = released(&self.ring);
        self.store();
        true
    }

    fn store(&mut self) {
        if self.consuming {
            self.progress.store(&self.ring);
            self.release_slots();
        }
    }

    fn note_drops(&mut self) {
        let control = self.ring.control();
        // Acquire: pairs with the writer's release of `dropped`, and shows `dropped_at`.
        let total = acquire(&control.dropped);
        let last = self.drops.back().copied().unwrap_or((0, self.progress.drops_reported));
        if total > last.1 {
            let position =
                control.dropped_at.load(Ordering::Relaxed).min(claim(&self.ring)).max(last.0);
            if position == last.0 || self.drops.len() == MAX_PENDING_DROPS {
                self.drops.pop_back();
            }
            self.drops.push_back((position, total));
        }
    }

    /// Where to read from: past whatever a consumer that takes no lock has taken.
    fn follow_read_pos(&mut self, batch: &mut Batch) -> u64 {
        if !self.consuming || self.ring.mode() != Mode::Drop {
            return self.progress.position;
        }
        if self.ring.cursors().read_pos.load(Ordering::Relaxed) != self.released & self.ring.mask()
        {
            self.released = released(&self.ring);
            batch.remark = Some(Remark::ForeignConsumer);
        }
        // `write_pos` may have caught up since the last commit.
        self.release_slots();
        self.progress.position.max(self.released)
    }

    /// Gives consumed slots back, but never passes `write_pos`: NIXL's readers would see a full lap.
    fn release_slots(&mut self) {
        if self.ring.mode() != Mode::Drop || self.progress.position <= self.released {
            return;
        }
        let (cursors, mask) = (self.ring.cursors(), self.ring.mask());
        // Acquire: pairs with the writer's release of `write_pos`. Whoever reuses these slots then
        // comes after the helper that read their stamps.
        let published = unmask_after(acquire(&cursors.write_pos), self.released, mask);
        let target = published.min(self.progress.position);
        // Release: pairs with the writer's acquire of `read_pos`; we have finished with the slots.
        // It fails only if a foreign consumer has moved the cursor, which the next poll reports.
        if target > self.released
            && cursors
                .read_pos
                .compare_exchange(
                    self.released & mask,
                    target & mask,
                    Ordering::Release,
                    Ordering::Relaxed,
                )
                .is_ok()
        {
            self.released = target;
        }
    }
}
