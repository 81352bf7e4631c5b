//! Makes a consistent copy of a ringtap ring, even while the writer is lapping it.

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
use ringtap_core::process::ProcessStat;
use ringtap_core::shared::{SharedRing, SlotCopy};
use ringtap_model::Mode;
use ringtap_model::time::unix_ns;

use super::{CommitTracker, copy_window, load_checkpoint};

/// Copies everything but the heap, which `extension_words` stops short of.
pub(crate) fn snapshot(
    ring: &SharedRing,
    extension: &Extension,
    extension_words: &[AtomicU64],
    writer_alive: bool,
    info: SnapshotInfo,
    out: &File,
) -> io::Result<()> {
    let mask = ring.mask();
    let control = ring.control();
    // Acquire: pairs with the writer's release of `dropped`, and makes `dropped_at` visible.
    let dropped = acquire(&control.dropped);
    let dropped_at = control.dropped_at.load(Relaxed);
    let slot_count = super::claim(ring).min(mask) as usize;
    let mut slots = vec![<SlotCopy as bytemuck::Zeroable>::zeroed(); slot_count];
    // Touch the whole buffer first. Page faults would slow the copy, which must outrun the writer.
    for slot in &mut slots {
        *slot = std::hint::black_box(*slot);
    }
    let start = copy_window(ring, 0, u64::MAX, &mut slots);
    let checkpoint = load_checkpoint(ring);

    let mut commits = CommitTracker::default();
    let committed: Vec<bool> = slots
        .iter()
        .zip(start..=u64::MAX)
        .map(|(slot, at)| commits.is_committed(at, slot.stamp()))
        .collect();
    if writer_alive {
        // The last slots may still be being written. They are newer than the snapshot, not lost.
        let last_committed = committed.iter().rposition(|&committed| committed);
        slots.truncate(last_committed.map_or(0, |last| last + 1));
    }
    let claim = start + slots.len() as u64;
    let published = start + committed.iter().take_while(|&&committed| committed).count() as u64;
    let consumed = checkpoint.position.min(claim);
    let first_unread = consumed.max(start);
    // Unread slots that were overwritten before they could be copied count as lost in the copy.
    let skipped = checkpoint.skipped.saturating_add(first_unread - consumed);
    let read_pos = if ring.mode() == Mode::Drop { first_unread.min(published) } else { start };

    let capacity = extension.capacity();
    out.set_len(extension.file_len())?;
    let header =
        Header { write_pos: published & mask, read_pos: read_pos & mask, ..Header::new(capacity) };
    out.write_all_at(bytemuck::bytes_of(&header), 0)?;
    let slots_before_wrap = (capacity - (start & mask)) as usize;
    let (to_end, wrapped) = slots.split_at(slots.len().min(slots_before_wrap));
    out.write_all_at(bytemuck::cast_slice(to_end), Layout::V2.slot_offset(start & mask))?;
    out.write_all_at(bytemuck::cast_slice(wrapped), Layout::V2.slot_offset(0))?;
    copy_words(extension_words, out, Extension::offset(capacity))?;
    let process = ProcessStat::of_writer(&extension.identity).filter(|_| writer_alive);
    let seen_stopped_at = match process {
        Some(process) if process.is_stopped => unix_ns(info.taken_at),
        Some(_) => 0,
        None => control.seen_stopped_at.load(Relaxed),
    };
    for (offset, value) in [
        (offset_of!(Control, seen_stopped_at), seen_stopped_at),
        (offset_of!(Control, claim), claim),
        (offset_of!(Control, published), published),
        (offset_of!(Control, dropped), dropped),
        (offset_of!(Control, dropped_at), dropped_at.min(claim)),
        (offset_of!(Control, consumed), first_unread),
        (offset_of!(Control, skipped), skipped),
        (offset_of!(Control, drops_reported), checkpoint.drops_reported.min(dropped)),
        (offset_of!(Control, snapshot_at), unix_ns(info.taken_at)),
        (offset_of!(Control, snapshot_writer), SnapshotInfo::number_of(info.writer)),
    ] {
        out.write_all_at(&value.to_le_bytes(), extension.control_offset() + offset as u64)?;
    }
    Ok(())
}

/// Copies `words` to `offset` with an atomic load for each, so that no counter is torn.
pub(crate) fn copy_words(words: &[AtomicU64], out: &File, mut offset: u64) -> io::Result<()> {
    for words in words.chunks(8192) {
        let copy: Vec<u64> = words.iter().map(|word| word.load(Relaxed)).collect();
        out.write_all_at(bytemuck::cast_slice(&copy), offset)?;
        offset += size_of_val(words) as u64;
    }
    Ok(())
}
