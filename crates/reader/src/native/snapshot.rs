//! A copy of one of our rings that is right even while the writer laps it.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use ringtap_core::Layout;
use ringtap_core::atomic::AtomicU64;
use ringtap_core::atomic::acquire;
use ringtap_core::control::Control;
use ringtap_core::ending::SnapshotInfo;
use ringtap_core::extension::Extension;
use ringtap_core::header::Header;
use ringtap_core::shared::{SharedRing, SlotCopy};
use ringtap_model::Mode;
use ringtap_model::time::unix_ns;

use super::{Commits, Progress, copy_window};

pub(crate) fn snapshot(
    ring: &SharedRing,
    extension: &Extension,
    extension_words: &[AtomicU64],
    writer_alive: bool,
    info: SnapshotInfo,
    out: &File,
) -> io::Result<()> {
    let (mask, control) = (ring.mask(), ring.control());
    // Acquire: pairs with the writer's release of `dropped`, and shows `dropped_at`.
    let (dropped, dropped_at) = (acquire(&control.dropped), control.dropped_at.load(Relaxed));
    // Filled first, since page faults would slow the copy that has to outrun the writer.
    let mut slots =
        vec![<SlotCopy as bytemuck::Zeroable>::zeroed(); super::claim(ring).min(mask) as usize];
    slots.iter_mut().for_each(|slot| *slot = std::hint::black_box(*slot));
    let start = copy_window(ring, 0, u64::MAX, &mut slots);
    let progress = Progress::load(ring);

    let mut commits = Commits::default();
    let committed: Vec<bool> = slots
        .iter()
        .zip(start..=u64::MAX)
        .map(|(slot, at)| commits.next(at, slot.stamp()))
        .collect();
    if writer_alive {
        // What is still being written at the end belongs after the snapshot, and is no loss.
        slots.truncate(
            committed.iter().rposition(|&committed| committed).map_or(0, |last| last + 1),
        );
    }
    let claim = start + slots.len() as u64;
    let published = start + committed.iter().take_while(|&&committed| committed).count() as u64;
    let consumed = progress.position.min(claim);
    let first_unread = consumed.max(start);
    // Slots that were overwritten before they could be copied are lost to the copy.
    let skipped = progress.skipped.saturating_add(first_unread - consumed);
    let read_pos = if ring.mode() == Mode::Drop { first_unread.min(published) } else { start };

    let capacity = extension.capacity();
    out.set_len(extension.file_len())?;
    let header =
        Header { write_pos: published & mask, read_pos: read_pos & mask, ..Header::new(capacity) };
    out.write_all_at(bytemuck::bytes_of(&header), 0)?;
    let (to_end, wrapped) = slots.split_at(slots.len().min((capacity - (start & mask)) as usize));
    out.write_all_at(bytemuck::cast_slice(to_end), Layout::V2.slot_offset(start & mask))?;
    out.write_all_at(bytemuck::cast_slice(wrapped), Layout::V2.slot_offset(0))?;
    copy_extension(extension, extension_words, out)?;
    for (offset, value) in [
        (offset_of!(Control, claim), claim),
        (offset_of!(Control, published), published),
        (offset_of!(Control, dropped), dropped),
        (offset_of!(Control, dropped_at), dropped_at.min(claim)),
        (offset_of!(Control, consumed), first_unread),
        (offset_of!(Control, skipped), skipped),
        (offset_of!(Control, drops_reported), progress.drops_reported.min(dropped)),
        (offset_of!(Control, snapshot_at), unix_ns(info.taken_at)),
        (offset_of!(Control, snapshot_writer), SnapshotInfo::number_of(info.writer)),
    ] {
        out.write_all_at(&value.to_le_bytes(), extension.control_offset() + offset as u64)?;
    }
    Ok(())
}

/// Word by word, so that no counter is torn.
fn copy_extension(extension: &Extension, words: &[AtomicU64], out: &File) -> io::Result<()> {
    let mut offset = Extension::offset(extension.capacity());
    for words in words.chunks(8192) {
        let copy: Vec<u64> = words.iter().map(|word| word.load(Relaxed)).collect();
        out.write_all_at(bytemuck::cast_slice(&copy), offset)?;
        offset += size_of_val(words) as u64;
    }
    Ok(())
}
