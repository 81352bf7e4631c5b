//! A consumer's or a watcher's position in a NIXL ring.

use std::collections::VecDeque;
use std::ops::Range;

use ringtap_core::control::{unmask_after, unmask_before};

use ringtap_model::Event;
use ringtap_model::text::stable_hash;

use super::{LiveHeader, check_format, decode, move_read_pos, read_slots};
use crate::{Batch, Bookmark, Cause, Gap, Remark, Ring};

/// How many slots from `head` on a watcher remembers, to tell a restart from a wrap.
const SAMPLE_SLOTS: u64 = 32;
/// A smaller sample proves nothing by staying the same, because so few slots may well be written
/// again with the same bytes.
const MIN_CONCLUSIVE_SLOTS: u64 = 8;
/// How many of a batch's last events a bookmark's fingerprint covers.
const FINGERPRINT_EVENTS: usize = 16;

fn fingerprint(events: &[Event]) -> u64 {
    let last = &events[events.len().saturating_sub(FINGERPRINT_EVENTS)..];
    stable_hash(bytemuck::cast_slice(last)) as u64
}

#[derive(Debug)]
pub(crate) struct NixlCursor {
    consuming: bool,
    mask: u64,
    /// The next position to deliver.
    position: u64,
    /// The position that `write_pos` stood for when `head` was last updated.
    head: u64,
    /// Events before this position are the backlog.
    opened_at: u64,
    /// The positions ahead at which events may be missing.
    gaps: VecDeque<u64>,
    /// The latest position that was added to `gaps`, so that a ring that stays full has one gap.
    last_gap: Option<u64>,
    /// The positions of the last batch's events that have not been committed.
    offered: Range<u64>,
    /// The bytes of the last batch's first slot. A consumer compares them to detect a restart.
    first_offered: Vec<u8>,
    /// The bytes of the slot before `head` and of some slots after it, from when `head` last moved.
    /// A watcher compares them to detect a lap or a restart.
    head_sample: Vec<u8>,
}

impl NixlCursor {
    pub(crate) fn new(ring: &Ring, consuming: bool) -> Result<Self, Cause> {
        let header = LiveHeader::load(ring)?;
        // Start counting in the second lap, so that the previous slot always has a position.
        let position = ring.capacity() + header.read_pos;
        let head = position + header.unread();
        let mut cursor = Self {
            consuming,
            mask: header.mask,
            position,
            head,
            opened_at: head,
            gaps: VecDeque::new(),
            last_gap: None,
            offered: position..position,
            first_offered: Vec::new(),
            head_sample: Vec::new(),
        };
        cursor.save_head_sample(ring)?;
        Ok(cursor)
    }

    pub(crate) fn poll(&mut self, ring: &Ring, max: usize, batch: &mut Batch) -> Result<(), Cause> {
        batch.clear();
        if let Some(remark) = self.update_head(ring)? {
            return self.start_over(ring, remark, batch);
        }
        let mut start = self.position.max(self.head - self.mask);
        let next_gap = self.gaps.iter().copied().find(|&gap| gap > start).unwrap_or(u64::MAX);
        let end = self.head.min(start.saturating_add(max as u64)).min(next_gap);
        if start < end {
            read_slots(ring, start..end, &mut batch.bytes)?;
            if let Some(remark) = self.update_head(ring)? {
                return self.start_over(ring, remark, batch);
            }
            check_format(ring)?;
            let overwritten = (self.head - self.mask).clamp(start, end) - start;
            decode(ring, batch, overwritten);
            start += overwritten;
            self.first_offered.clear();
            self.first_offered.extend(&batch.bytes[..ring.layout().slot_len() as usize]);
        }
        batch.set_backlog(start, self.opened_at);
        if start > self.position {
            batch.remark = Some(Remark::Missed(start - self.position));
            batch.gap = Some(Gap::Lost(start - self.position));
        }
        if self.gaps.front().is_some_and(|&gap| gap <= start) {
            batch.gap = Some(Gap::Unknown);
        }
        self.offered = start..end;
        Ok(())
    }

    /// Moves the cursor past the last batch's gap and its first `count` events.
    pub(crate) fn commit(&mut self, ring: &Ring, count: usize) -> Result<(), Cause> {
        let Range { start, end } = self.offered;
        let old = self.position;
        let new = end.min(start.saturating_add(count as u64));
        self.gaps.retain(|&gap| gap > start);
        if self.consuming && new > old {
            let has_moved = self.is_same_run(ring)? && move_read_pos(ring, old, new)?;
            if !has_moved {
                return Ok(());
            }
            // The ring may have become full while the caller was handling the batch.
            let head = unmask_after(LiveHeader::load(ring)?.write_pos, self.head, self.mask);
            if (old + self.mask..=new + self.mask).contains(&head) {
                self.add_gap(old + self.mask);
            }
        }
        self.position = new;
        self.offered.start = new;
        self.first_offered.clear();
        Ok(())
    }

    /// Returns the slot after the last batch, the batch's length, and a fingerprint of its events. The file
    /// has only slot numbers, which repeat after a lap or a restart. With no batch, it is the next slot.
    pub(crate) fn bookmark(&self, last_batch: Option<&[Event]>) -> [u64; 3] {
        let end = if last_batch.is_some() { self.offered.end } else { self.position };
        let events = last_batch.unwrap_or_default();
        [end & self.mask, events.len() as u64, fingerprint(events)]
    }

    /// Adds a fourth word to a consumer's bookmark, unless it has one. Returns whether it did.
    pub(crate) fn mark_consumed(&self, bookmark: &mut Bookmark) -> bool {
        let is_due = self.consuming && bookmark.len() == 3;
        bookmark.extend(is_due.then_some(1));
        is_due
    }

    /// Returns whether this cursor is at the slot that a bookmark names.
    pub(crate) fn is_at(&self, bookmark: &[u64]) -> bool {
        bookmark.first() == Some(&(self.position & self.mask))
    }

    /// Moves past the bookmark's batch if that is still unread, and withdraws the last batch.
    pub(crate) fn resume(&mut self, ring: &Ring, bookmark: &[u64]) -> Result<(), Cause> {
        self.offered = self.position..self.position;
        let &[slot, len, expected, ref consumed @ ..] = bookmark else { return Ok(()) };
        let end = unmask_after(slot & self.mask, self.position, self.mask);
        let ahead = end - self.position;
        // A consumer has committed every batch but its last.
        let may_be_unread =
            if self.consuming { consumed.is_empty() && ahead == len } else { ahead >= len };
        if end > self.head || !may_be_unread {
            return Ok(());
        }
        let mut batch = Batch::new();
        read_slots(ring, end - len.min(FINGERPRINT_EVENTS as u64)..end, &mut batch.bytes)?;
        decode(ring, &mut batch, 0);
        if fingerprint(&batch.events) == expected
            && (!self.consuming || move_read_pos(ring, self.position, end)?)
        {
            self.position = end;
            self.offered = end..end;
        }
        Ok(())
    }

    /// Turns a watcher into the consumer. Returns `false` if it is behind the previous consumer, or
    /// if the writer has added events since the last poll.
    pub(crate) fn start_consuming(&mut self, ring: &Ring) -> Result<bool, Cause> {
        let header = LiveHeader::load(ring)?;
        let consumed = unmask_before(header.read_pos, self.head, self.mask);
        self.consuming = header.write_pos == self.head & self.mask
            && consumed <= self.position
            && move_read_pos(ring, consumed, self.position)?;
        Ok(self.consuming)
    }

    pub(crate) fn has_unreported_gap(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// Returns `false` after a restart that [`move_read_pos`] can't detect. A restart sets
    /// `read_pos` to 0, so the exchange still succeeds if this consumer had left it at 0.
    fn is_same_run(&self, ring: &Ring) -> Result<bool, Cause> {
        if self.position & self.mask != 0 {
            return Ok(true);
        }
        let mut first = Vec::new();
        read_slots(ring, 0..1, &mut first)?;
        check_format(ring)?;
        Ok(first == self.first_offered
            && LiveHeader::load(ring)?.write_pos >= self.head & self.mask)
    }

    /// Moves `head` up to `write_pos`, and records a gap if the ring is full. Returns a remark
    /// instead if this cursor's positions no longer match the file.
    fn update_head(&mut self, ring: &Ring) -> Result<Option<Remark>, Cause> {
        let header = LiveHeader::load(ring)?;
        let head = unmask_after(header.write_pos, self.head, self.mask);
        if self.consuming {
            if header.read_pos != self.position & self.mask || head > self.position + self.mask {
                let remark =
                    if header.read_pos == 0 { Remark::Restarted } else { Remark::ForeignConsumer };
                return Ok(Some(remark));
            }
        } else if head != self.head {
            if self.has_lost_track(ring, &header)? {
                return Ok(Some(Remark::LostTrack));
            }
            self.head = head;
            self.save_head_sample(ring)?;
        }
        self.head = head;
        if header.unread() == self.mask {
            self.add_gap(head);
        }
        Ok(None)
    }

    /// Returns whether the writer has lapped this watcher or has restarted.
    ///
    /// The header's indexes hide whole laps, and make a restart look like a wrap. The slots show
    /// more: a lap rewrites the slot before `head`, and a real wrap rewrites the slots after it.
    fn has_lost_track(&self, ring: &Ring, header: &LiveHeader) -> Result<bool, Cause> {
        let slot_len = ring.layout().slot_len() as usize;
        let sample = self.read_head_sample(ring)?;
        let (old_before, old_after) = self.head_sample.split_at(slot_len);
        let (new_before, new_after) = sample.split_at(slot_len);
        if new_before != old_before {
            return Ok(true);
        }
        let seems_wrapped = header.write_pos < self.head & self.mask;
        let is_conclusive = old_after.len() as u64 >= MIN_CONCLUSIVE_SLOTS * slot_len as u64;
        let is_unchanged = old_after.is_empty() || new_after == old_after;
        Ok(seems_wrapped && is_unchanged && (header.read_pos == 0 || is_conclusive))
    }

    fn save_head_sample(&mut self, ring: &Ring) -> Result<(), Cause> {
        if !self.consuming {
            self.head_sample = self.read_head_sample(ring)?;
            if LiveHeader::load(ring)?.write_pos != self.head & self.mask {
                // The slots after `head` were being written, so they prove nothing.
                self.head_sample.truncate(ring.layout().slot_len() as usize);
            }
        }
        Ok(())
    }

    fn read_head_sample(&self, ring: &Ring) -> Result<Vec<u8>, Cause> {
        let slots_before_wrap = self.mask + 1 - (self.head & self.mask);
        let slots_after = SAMPLE_SLOTS.min(slots_before_wrap).min(self.mask);
        let mut bytes = Vec::new();
        read_slots(ring, self.head - 1..self.head + slots_after, &mut bytes)?;
        Ok(bytes)
    }

    fn add_gap(&mut self, position: u64) {
        if self.last_gap.is_none_or(|last| last < position) {
            self.last_gap = Some(position);
            self.gaps.push_back(position);
        }
    }

    /// Starts again from `read_pos`, because only the unread slots are certainly from this run.
    fn start_over(&mut self, ring: &Ring, remark: Remark, batch: &mut Batch) -> Result<(), Cause> {
        check_format(ring)?;
        let may_have_missed_events = remark != Remark::Restarted
            || self.head > self.offered.end
            || self.has_unreported_gap();
        *self = Self::new(ring, self.consuming)?;
        self.opened_at = 0;
        if may_have_missed_events {
            self.gaps.push_back(self.position);
            batch.gap = Some(Gap::Unknown);
        }
        batch.remark = Some(remark);
        Ok(())
    }
}
