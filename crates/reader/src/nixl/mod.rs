//! Reading NIXL's rings, which have no stamps or counters, but only the header's two indexes.
//!
//! Only the header is mapped. Slots are read with `pread`, so if a restart truncates the file, the
//! result is a short read. The file has no positions, so the reader counts its own. A position
//! modulo the capacity is the slot's index.

mod cursor;
mod slot_scan;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

pub(crate) use cursor::NixlCursor;
use ringtap_core::header::Header;
pub(crate) use slot_scan::SlotScan;

use crate::detect::detect;
use crate::{Batch, Cause, Ring};

/// The most slots in one read. That covers the whole of any ring that NIXL's users make.
const CHUNK: u64 = 1 << 16;
/// How often a snapshot is attempted while the writer keeps overwriting the unread slots.
const SNAPSHOT_ATTEMPTS: usize = 16;

/// The current cursors of a ring whose version and capacity have not changed since it was opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LiveHeader {
    pub(crate) write_pos: u64,
    read_pos: u64,
    mask: u64,
}

impl LiveHeader {
    /// Fails with [`Cause::Changed`] if the header is invalid, or has another version or capacity.
    pub(crate) fn load(ring: &Ring) -> Result<Self, Cause> {
        let words: [u64; 5] = ring.memory.run(|mapping| {
            std::array::from_fn(|index| {
                let word = mapping.words().get(index).map_or(0, |word| word.load(Relaxed));
                // Acquire: pairs with NIXL's release of `write_pos`, and makes the slots before it
                // visible.
                fence(Acquire);
                word
            })
        })?;
        let header: Header = bytemuck::cast(words);
        let is_same_format =
            header.version == ring.layout().version() && header.capacity == ring.capacity();
        if !is_same_format || header.validate().is_err() {
            return Err(Cause::Changed);
        }
        Ok(Self { write_pos: header.write_pos, read_pos: header.read_pos, mask: header.mask })
    }

    pub(crate) fn unread(&self) -> u64 {
        self.write_pos.wrapping_sub(self.read_pos) & self.mask
    }
}

/// Moves `read_pos` if it is still at `from`, and returns whether it moved. After a restart, a
/// plain store would let the new run overwrite its own unread slots.
fn move_read_pos(ring: &Ring, from: u64, to: u64) -> Result<bool, Cause> {
    let mask = ring.capacity() - 1;
    ring.memory.run(|mapping| {
        let Some(read_pos) = mapping.words().get(1) else { return false };
        // Release: pairs with NIXL's acquire of `read_pos`, so the slots are read before NIXL
        // reuses them.
        read_pos.compare_exchange(from & mask, to & mask, Release, Relaxed).is_ok()
    })
}

/// Reads the slots at `positions` into `bytes`. The range must be at most one lap long.
fn read_slots(ring: &Ring, positions: Range<u64>, bytes: &mut Vec<u8>) -> Result<(), Cause> {
    let layout = ring.layout();
    let capacity = ring.capacity();
    let first = positions.start % capacity;
    let count = positions.end.saturating_sub(positions.start);
    bytes.resize((count * layout.slot_len()) as usize, 0);
    let slots_before_wrap = count.min(capacity - first);
    let (to_end, wrapped) = bytes.split_at_mut((slots_before_wrap * layout.slot_len()) as usize);
    ring.file.read_exact_at(to_end, layout.slot_offset(first)).map_err(Cause::from_read)?;
    ring.file.read_exact_at(wrapped, layout.slot_offset(0)).map_err(Cause::from_read)
}

/// Fails if the file no longer has the format that it was opened with. Call it after each copy of
/// slots, because a restart can change the layout and leave the header the same.
fn check_format(ring: &Ring) -> Result<(), Cause> {
    let is_same_format = detect(&ring.file, &ring.options).is_ok_and(|format| {
        format.layout == ring.layout()
            && format.capacity == ring.capacity()
            && format.extension.is_none()
    });
    if is_same_format { Ok(()) } else { Err(Cause::Changed) }
}

/// Decodes the slots in `batch.bytes` into `batch.events`, except for the first `skip` slots.
fn decode(ring: &Ring, batch: &mut Batch, skip: u64) {
    let layout = ring.layout();
    let slots = batch.bytes.chunks_exact(layout.slot_len() as usize).skip(skip as usize);
    batch.events.extend(slots.filter_map(|slot| layout.decode(slot)));
}

/// Makes `out` a copy of all the slots. NIXL's file is a hole until it is written, and holes are
/// skipped.
fn copy_slots(ring: &Ring, out: &File) -> Result<(), Cause> {
    let slots = ring.layout().slot_offset(0)..ring.layout().slot_offset(ring.capacity());
    out.set_len(0)?;
    out.set_len(slots.end)?;
    ring.copy_data(slots, out)
}

/// Copies the file with the cursors that it had when the copy began. Any slots that were written
/// during the copy are zeroes in the result.
pub(crate) fn snapshot(ring: &Ring, out: &File) -> Result<(), Cause> {
    let layout = ring.layout();
    let capacity = ring.capacity();
    for _ in 0..SNAPSHOT_ATTEMPTS {
        let before = LiveHeader::load(ring)?;
        copy_slots(ring, out)?;
        let after = LiveHeader::load(ring)?;
        let written = after.write_pos.wrapping_sub(before.write_pos) & before.mask;
        check_format(ring)?;
        if before.unread() + written > before.mask {
            // The writer has reached the slots that were unread when the copy began.
            continue;
        }
        if written > 0 {
            let zeroes = vec![0; layout.slot_len() as usize];
            // Clear one more slot than was written, because that slot may have been half written.
            for position in before.write_pos..=before.write_pos + written {
                out.write_all_at(&zeroes, layout.slot_offset(position & before.mask))?;
            }
        }
        let header = Header {
            write_pos: before.write_pos,
            read_pos: before.read_pos,
            version: layout.version(),
            expected_version: layout.version(),
            ..Header::new(capacity)
        };
        out.write_all_at(bytemuck::bytes_of(&header), 0)?;
        return Ok(());
    }
    Err(Cause::Changed)
}
