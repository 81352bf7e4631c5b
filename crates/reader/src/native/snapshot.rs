//! Makes a consistent copy of a ringtap ring, even while the writer is lapping it.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use ringtap_core::atomic::AtomicU64;
use ringtap_core::atomic::acquire;
use ringtap_core::control::Control;
use ringtap_core::ending::SnapshotInfo;
use ringtap_core::extension::Extension;
use ringtap_core::header::Header;
use ringtap_core::process::ProcessStat;
use ringtap_core::shared::SharedRing;
use ringtap_model::Mode;
use ringtap_model::time::unix_ns;

use super::load_checkpoint;
use super::slot_file::{CopiedSlots, copy_slots};
use crate::Cause;

/// Copies everything but the heap. `copy_sections` copies the extension, up to the heap.
pub(crate) fn snapshot(
    ring: &SharedRing,
    extension: &Extension,
    copy_sections: impl FnOnce() -> Result<(), Cause>,
    writer_alive: bool,
    info: SnapshotInfo,
    out: &File,
) -> Result<(), Cause> {
    let mask = ring.mask();
    let control = ring.control();
    // Acquire: pairs with the writer's release of `dropped`, and makes `dropped_at` visible.
    let dropped = acquire(&control.dropped);
    let dropped_at = control.dropped_at.load(Relaxed);
    let CopiedSlots { start, published, claim } = copy_slots(ring, writer_alive, out)?;
    let checkpoint = load_checkpoint(ring);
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
    copy_sections()?;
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
