//! A consumer's or a watcher's place in one of NIXL's rings.

use std::collections::VecDeque;

use ringtap_core::control::{unmask_after, unmask_before};

use super::{LiveHeader, check_format, decode, move_read_pos, read_slots};
use crate::{Batch, Cause, Gap, Remark, Ring};

/// How many slots past `head` a watcher remembers, to tell a restart from a wrap.
const WITNESS_SLOTS: u64 = 32;
/// Fewer slots than this may well be written again with the same bytes.
const TELLING_SLOTS: u64 = 8;

#[derive(Debug)]
pub(crate) struct NixlCursor {
    consuming: bool,
    mask: u64,
    position: u64,
    /// The position that `write_pos` stood for at the last look.
    head: u64,
    opened_at: u64,
    /// Positions ahead at which events may be missing.
    gaps: VecDeque<u64>,
    /// The latest such position, so that a ring that stays full is marked once.
    last_gap: Option<u64>,
    /// The start and end of the last batch.
    offered: (u64, u64),
    /// A consumer's: the last batch's first slot.
    first_offered: Vec<u8>,
    /// A watcher's: the slot before `head` and some after it, as they were at the last look.
    witness: Vec<u8>,
}

impl NixlCursor {
    pub(crate) fn new(ring: &Ring, consuming: bool) -> Result<Self, Cause> {
        let header = LiveHeader::load(ring)?;
        // One lap in, so that the slot before always has a position.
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
            offered: (position, position),
            first_offered: Vec::new(),
            witness: Vec::new(),
        };
        cursor.take_witness(ring)?;
        Ok(cursor)
    }

    pub(crate) fn poll(&mut self, ring: &Ring, max: usize, batch: &mut Batch) -> Result<(), Cause> {
        batch.clear();
        if let Some(remark) = self.look(ring)? {
            return self.start_over(ring, remark, batch);
        }
        let mut start = self.position.max(self.head - self.mask);
        let next_gap = self.gaps.iter().copied().find(|&gap| gap > start).unwrap_or(u64::MAX);
        let end = self.head.min(start.saturating_add(max as u64)).min(next_gap);
        if start < end {
            read_slots(ring, start..end, &mut batch.bytes)?;
            if let Some(remark) = self.look(ring)? {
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
        self.offered = (start, end);
        Ok(())
    }

    pub(crate) fn commit(&mut self, ring: &Ring, count: usize) -> Result<(), Cause> {
        let (start, end) = self.offered;
        let (old, new) = (self.position, end.min(start.saturating_add(count as u64)));
        self.gaps.retain(|&gap| gap > start);
        if self.consuming && new > old {
            if !(self.is_same_run(ring)? && move_read_pos(ring, old, new)?) {
                return Ok(());
            }
            // It may have filled while the batch was being handed on.
            let head = unmask_after(LiveHeader::load(ring)?.write_pos, self.head, self.mask);
            if (old + self.mask..=new + self.mask).contains(&head) {
                self.add_gap(old + self.mask);
            }
        }
        (self.position, self.offered.0) = (new, new);
        self.first_offered.clear();
        Ok(())
    }

    /// Turns a watcher into the consumer, unless it is behind the last one.
    pub(crate) fn start_consuming(&mut self, ring: &Ring) -> Result<bool, Cause> {
        let header = LiveHeader::load(ring)?;
        let theirs = unmask_before(header.read_pos, self.head, self.mask);
        self.consuming = header.write_pos == self.head & self.mask
            && theirs <= self.position
            && move_read_pos(ring, theirs, self.position)?;
        Ok(self.consuming)
    }

    pub(crate) fn has_unreported_gap(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// A restart sets `read_pos` to 0, which the exchange can't notice if we left it there.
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

    /// Moves `head` on, or says why our positions no longer mean anything.
    fn look(&mut self, ring: &Ring) -> Result<Option<Remark>, Cause> {
        let header = LiveHeader::load(ring)?;
        let head = unmask_after(header.write_pos, self.head, self.mask);
        if self.consuming {
            if header.read_pos != self.position & self.mask || head > self.position + self.mask {
                return Ok(Some(if header.read_pos == 0 {
                    Remark::Restarted
                } else {
                    Remark::ForeignConsumer
                }));
            }
        } else if head != self.head {
            if self.lost_track(ring, &header)? {
                return Ok(Some(Remark::LostTrack));
            }
            self.head = head;
            self.take_witness(ring)?;
        }
        self.head = head;
        if header.unread() == self.mask {
            self.add_gap(head);
        }
        Ok(None)
    }

    /// Masked cursors hide whole laps, and show a restart as a wrap. The slots tell more: a lap
    /// rewrites the one before `head`, and a true wrap rewrites those after it.
    fn lost_track(&self, ring: &Ring, header: &LiveHeader) -> Result<bool, Cause> {
        let slot_len = ring.layout().slot_len() as usize;
        let now = self.read_witness(ring)?;
        let wrapped = header.write_pos < self.head & self.mask;
        let (before, after) = self.witness.split_at(slot_len);
        if now[..slot_len] != *before {
            return Ok(true);
        }
        let telling = after.len() as u64 >= TELLING_SLOTS * slot_len as u64;
        let untouched = after.is_empty() || now[slot_len..] == *after;
        Ok(wrapped && untouched && (header.read_pos == 0 || telling))
    }

    fn take_witness(&mut self, ring: &Ring) -> Result<(), Cause> {
        if !self.consuming {
            self.witness = self.read_witness(ring)?;
            if LiveHeader::load(ring)?.write_pos != self.head & self.mask {
                // The slots after `head` were being written, so they prove nothing.
                self.witness.truncate(ring.layout().slot_len() as usize);
            }
        }
        Ok(())
    }

    fn read_witness(&self, ring: &Ring) -> Result<Vec<u8>, Cause> {
        let to_end = self.mask + 1 - (self.head & self.mask);
        let mut bytes = Vec::new();
        read_slots(
            ring,
            self.head - 1..self.head + WITNESS_SLOTS.min(to_end).min(self.mask),
            &mut bytes,
        )?;
        Ok(bytes)
    }

    fn add_gap(&mut self, position: u64) {
        if self.last_gap.is_none_or(|last| last < position) {
            self.last_gap = Some(position);
            self.gaps.push_back(position);
        }
    }

    /// Goes on from `read_pos`, since only the unread slots are surely this run's.
    fn start_over(&mut self, ring: &Ring, remark: Remark, batch: &mut Batch) -> Result<(), Cause> {
        check_format(ring)?;
        let missed_some =
            remark != Remark::Restarted || self.head > self.offered.1 || self.has_unreported_gap();
        *self = Self::new(ring, self.consuming)?;
        self.opened_at = 0;
        if missed_some {
            self.gaps.push_back(self.position);
            batch.gap = Some(Gap::Unknown);
        }
        batch.remark = Some(remark);
        Ok(())
    }
}
