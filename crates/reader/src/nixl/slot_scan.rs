//! Reads the stored rows of a file that has no extension: a NIXL ring, or a salvaged copy.

use std::ops::Range;

use ringtap_core::control::unmask_after;

use super::{CHUNK, LiveHeader, check_format, decode, read_slots};
use crate::{Batch, Cause, Remark, Ring, Rows};

#[derive(Debug)]
pub(crate) struct SlotScan {
    /// The positions that are left to read: those before the ring wraps, and those after.
    ranges: [Range<u64>; 2],
    /// The position that `write_pos` stood for when the header was last loaded.
    head: u64,
}

impl SlotScan {
    /// Chooses the slots to read, and adds a remark for any rows that are missing or in doubt.
    pub(crate) fn plan(ring: &Ring, rows: Rows, remarks: &mut Vec<Remark>) -> Result<Self, Cause> {
        let header = LiveHeader::load(ring)?;
        let capacity = ring.capacity();
        // The writer's current lap starts at position `capacity`, and the previous lap at 0.
        let head = capacity + header.write_pos;
        let whole_slots = ring.format.damage.as_ref().map_or(capacity, |damage| damage.whole_slots);
        let start = match rows {
            Rows::Unread => head - header.unread(),
            // The ring has certainly wrapped, so every slot is from this run.
            Rows::History if header.read_pos > header.write_pos => head - header.mask,
            Rows::History => start_of_history(ring, head - header.mask, whole_slots, remarks)?,
        };
        // A truncated file lacks the last slots of each lap.
        let clip = |range: Range<u64>, lap_start: u64| {
            range.start..range.end.min(lap_start + whole_slots).max(range.start)
        };
        let previous_lap = clip(start..capacity, 0);
        let current_lap = clip(start.max(capacity)..head, capacity);
        let scan = Self { ranges: [previous_lap, current_lap], head };
        if let Some(damage) = &ring.format.damage {
            let missing = head - start - scan.remaining();
            remarks.push(Remark::Salvaged { damage: damage.description.clone(), missing });
        }
        Ok(scan)
    }

    /// Returns how many slots are left to read.
    pub(crate) fn remaining(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }

    /// Fills `batch` with the next rows. Returns `false` if there are no slots left.
    pub(crate) fn next(&mut self, ring: &Ring, batch: &mut Batch) -> Result<bool, Cause> {
        batch.clear();
        let Some(range) = self.ranges.iter_mut().find(|range| !range.is_empty()) else {
            return Ok(false);
        };
        let start = range.start;
        let end = range.end.min(start + CHUNK);
        range.start = end;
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

/// Returns the first position of the history, when the cursors don't show whether the ring wrapped.
///
/// If the ring has wrapped, every slot from `oldest` to the end of the file holds a row. An earlier
/// run may have left rows there too, and the two cases look the same.
fn start_of_history(
    ring: &Ring,
    oldest: u64,
    whole_slots: u64,
    remarks: &mut Vec<Remark>,
) -> Result<u64, Cause> {
    let layout = ring.layout();
    let capacity = ring.capacity();
    let mut bytes = Vec::new();
    let mut start = oldest;
    let mut any_written = false;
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
    if any_written {
        remarks.push(Remark::EarlierRunLeftOut);
    }
    Ok(capacity)
}
