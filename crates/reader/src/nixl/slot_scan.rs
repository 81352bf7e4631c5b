//! The stored rows of a ring that has only its header to go by: NIXL's, or a salvaged copy.

use std::ops::Range;

use ringtap_core::control::unmask_after;

use super::{CHUNK, LiveHeader, check_format, decode, read_slots};
use crate::{Batch, Cause, Remark, Ring, Rows};

#[derive(Debug)]
pub(crate) struct SlotScan {
    /// What is left to read: before the wrap, and after it.
    runs: [Range<u64>; 2],
    head: u64,
}

impl SlotScan {
    pub(crate) fn plan(ring: &Ring, rows: Rows, remarks: &mut Vec<Remark>) -> Result<Self, Cause> {
        let (header, capacity) = (LiveHeader::load(ring)?, ring.capacity());
        // Positions before `capacity` are the lap before the writer's present one.
        let head = capacity + header.write_pos;
        let whole_slots = ring.format.damage.as_ref().map_or(capacity, |damage| damage.whole_slots);
        let start = match rows {
            Rows::Unread => head - header.unread(),
            Rows::History if header.read_pos > header.write_pos => head - header.mask,
            Rows::History => start_of_history(ring, head - header.mask, whole_slots, remarks)?,
        };
        let clip =
            |run: Range<u64>, lap: u64| run.start..run.end.min(lap + whole_slots).max(run.start);
        let slots = Self {
            runs: [clip(start..capacity, 0), clip(start.max(capacity)..head, capacity)],
            head,
        };
        if let Some(damage) = &ring.format.damage {
            let missing = head - start - slots.remaining();
            remarks.push(Remark::Salvaged { damage: damage.description.clone(), missing });
        }
        Ok(slots)
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.runs.iter().map(|run| run.end - run.start).sum()
    }

    pub(crate) fn next(&mut self, ring: &Ring, batch: &mut Batch) -> Result<bool, Cause> {
        batch.clear();
        let Some(run) = self.runs.iter_mut().find(|run| !run.is_empty()) else { return Ok(false) };
        let (start, end) = (run.start, run.end.min(run.start + CHUNK));
        run.start = end;
        read_slots(ring, start..end, &mut batch.bytes)?;
        let header = LiveHeader::load(ring)?;
        check_format(ring)?;
        self.head = unmask_after(header.write_pos, self.head, header.mask);
        let overwritten = (self.head - header.mask).clamp(start, end) - start;
        batch.remark = (overwritten > 0).then_some(Remark::Missed(overwritten));
        decode(ring, batch, overwritten);
        Ok(true)
    }
}

/// The cursors don't say whether the ring has wrapped. If it has, the slots from `oldest` to the
/// end are all rows; an earlier run may have left them so too, and that can't be told apart.
fn start_of_history(
    ring: &Ring,
    oldest: u64,
    whole_slots: u64,
    remarks: &mut Vec<Remark>,
) -> Result<u64, Cause> {
    let (layout, capacity) = (ring.layout(), ring.capacity());
    let (mut bytes, mut start, mut any_written) = (Vec::new(), oldest, false);
    for first in (oldest..whole_slots).step_by(CHUNK as usize) {
        read_slots(ring, first..whole_slots.min(first + CHUNK), &mut bytes)?;
        for (position, slot) in (first..).zip(bytes.chunks_exact(layout.slot_len() as usize)) {
            let written = slot.iter().any(|&byte| byte != 0);
            any_written |= written;
            if !written {
                start = position + 1;
            } else if !layout.is_plausible(slot) {
                remarks.push(Remark::EarlierRunLeftOut);
                return Ok(capacity);
            }
        }
    }
    if start < whole_slots {
        remarks.push(Remark::MaybeEarlierRun(whole_slots - start));
        return Ok(start);
    }
    remarks.extend(any_written.then_some(Remark::EarlierRunLeftOut));
    Ok(capacity)
}
