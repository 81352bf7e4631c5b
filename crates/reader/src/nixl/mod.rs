//! Reading NIXL's rings, which have two masked cursors and nothing else to go by.
//!
//! Only the header is mapped. Slots are read with `pread`, so a restart that cuts the file gives
//! a short read. Positions here are the reader's own count, and start at the slot's index.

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

/// Slots in one read: all of any ring that NIXL's users make.
const CHUNK: u64 = 1 << 16;

/// The cursors of a ring whose header still says what it said when it was opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LiveHeader {
    pub(crate) write_pos: u64,
    read_pos: u64,
    mask: u64,
}

impl LiveHeader {
    pub(crate) fn load(ring: &Ring) -> Result<Self, Cause> {
        let words: [u64; 5] = ring.memory.run(|mapping| {
            std::array::from_fn(|index| {
                let word = mapping.words().get(index).map_or(0, |word| word.load(Relaxed));
                // Acquire: pairs with NIXL's release of `write_pos`, and shows the slots before it.
                fence(Acquire);
                word
            })
        })?;
        let header: Header = bytemuck::cast(words);
        let same = header.version == ring.layout().version() && header.capacity == ring.capacity();
        match same && header.validate().is_ok() {
            true => Ok(Self {
                write_pos: header.write_pos,
                read_pos: header.read_pos,
                mask: header.mask,
            }),
            false => Err(Cause::Changed),
        }
    }

    pub(crate) fn unread(&self) -> u64 {
        self.write_pos.wrapping_sub(self.read_pos) & self.mask
    }
}

/// Moves `read_pos` only if it is where we left it. After a restart a plain store would make the
/// new run overwrite its unread slots.
fn move_read_pos(ring: &Ring, from: u64, to: u64) -> Result<bool, Cause> {
    let mask = ring.capacity() - 1;
    ring.memory.run(|mapping| {
        // Release: pairs with NIXL's acquire of `read_pos`; we have finished with the slots.
        mapping.words().get(1).is_some_and(|word| {
            word.compare_exchange(from & mask, to & mask, Release, Relaxed).is_ok()
        })
    })
}

/// Reads the slots of at most one lap into `bytes`.
fn read_slots(ring: &Ring, positions: Range<u64>, bytes: &mut Vec<u8>) -> Result<(), Cause> {
    let (layout, capacity) = (ring.layout(), ring.capacity());
    let (first, count) =
        (positions.start % capacity, positions.end.saturating_sub(positions.start));
    bytes.resize((count * layout.slot_len()) as usize, 0);
    let (to_end, wrapped) =
        bytes.split_at_mut((count.min(capacity - first) * layout.slot_len()) as usize);
    ring.file
        .read_exact_at(to_end, layout.slot_offset(first))
        .and_then(|()| ring.file.read_exact_at(wrapped, layout.slot_offset(0)))
        .map_err(Cause::from_read)
}

/// A restart can change the layout and leave the header the same, so this follows each copy.
fn check_format(ring: &Ring) -> Result<(), Cause> {
    match detect(&ring.file, &ring.options) {
        Ok(format)
            if (format.layout, format.capacity, &format.extension)
                == (ring.layout(), ring.capacity(), &None) =>
        {
            Ok(())
        }
        _ => Err(Cause::Changed),
    }
}

fn decode(ring: &Ring, batch: &mut Batch, skip: u64) {
    let layout = ring.layout();
    let slots = batch.bytes.chunks_exact(layout.slot_len() as usize).skip(skip as usize);
    batch.events.extend(slots.filter_map(|slot| layout.decode(slot)));
}

/// Copies the file as of its cursors at the start, without the slots written since.
pub(crate) fn snapshot(ring: &Ring, out: &File) -> Result<(), Cause> {
    let (layout, capacity) = (ring.layout(), ring.capacity());
    let mut bytes = Vec::new();
    for _ in 0..16 {
        let before = LiveHeader::load(ring)?;
        for first in (0..capacity).step_by(CHUNK as usize) {
            read_slots(ring, first..capacity.min(first + CHUNK), &mut bytes)?;
            out.write_all_at(&bytes, layout.slot_offset(first))?;
        }
        let written =
            LiveHeader::load(ring)?.write_pos.wrapping_sub(before.write_pos) & before.mask;
        check_format(ring)?;
        if before.unread() + written > before.mask {
            continue;
        }
        // One more than were written, since the next may have been half done.
        for position in (before.write_pos..=before.write_pos + written).filter(|_| written > 0) {
            out.write_all_at(
                &vec![0; layout.slot_len() as usize],
                layout.slot_offset(position & before.mask),
            )?;
        }
        let (version, LiveHeader { write_pos, read_pos, .. }) = (layout.version(), before);
        let header = Header {
            write_pos,
            read_pos,
            version,
            expected_version: version,
            ..Header::new(capacity)
        };
        return Ok(out.write_all_at(bytemuck::bytes_of(&header), 0)?);
    }
    Err(Cause::Changed)
}
