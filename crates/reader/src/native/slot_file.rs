//! Copies a ring's slots to the same places in a file, through a buffer of a fixed size.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytemuck::Zeroable;
use ringtap_core::Layout;
use ringtap_core::shared::{SharedRing, SlotCopy};

use super::{CommitTracker, Window, claim, copy_window};

/// A ring of the default size fits, so it is copied without stopping to write. They take 3 MiB.
const BUFFER_SLOTS: u64 = 1 << 16;

/// The positions of the slots in a copy. Its other slots are zeroes.
#[derive(Clone, Copy)]
pub(super) struct CopiedSlots {
    pub(super) start: u64,
    /// Every slot before this position is committed.
    pub(super) published: u64,
    /// The position after the last slot.
    pub(super) claim: u64,
}

/// Copies the newest slots that the writer has not lapped into the empty file `out`.
pub(super) fn copy_slots(
    ring: &SharedRing,
    writer_alive: bool,
    out: &File,
) -> io::Result<CopiedSlots> {
    let buffer_len = claim(ring).min(ring.mask()).min(BUFFER_SLOTS) as usize;
    let mut buffer = vec![SlotCopy::zeroed(); buffer_len];
    // Touch the whole buffer first. Page faults would slow the copy, which must outrun the writer.
    for slot in &mut buffer {
        *slot = std::hint::black_box(*slot);
    }
    let mut file = SlotFile { out, mask: ring.mask(), buffer, attempt: None, written: Ok(()) };
    let start = copy_window(ring, 0, u64::MAX, &mut file);
    file.flush();
    let Attempt { mut copied, committed_end, .. } =
        file.attempt.take().unwrap_or(Attempt::at(start));
    if writer_alive {
        // The last slots may still be being written. They are newer than the snapshot, not lost.
        for position in (committed_end..copied.claim).step_by(BUFFER_SLOTS as usize) {
            let len = (copied.claim - position).min(BUFFER_SLOTS);
            file.buffer.resize(len as usize, SlotCopy::zeroed());
            file.write_buffer(position);
        }
        copied.claim = committed_end;
    }
    file.written.map(|()| copied)
}

struct SlotFile<'a> {
    out: &'a File,
    mask: u64,
    /// The slots that follow those in the file.
    buffer: Vec<SlotCopy>,
    /// It is `None` until the current attempt has a slot.
    attempt: Option<Attempt>,
    /// The first error. Nothing is written after it.
    written: io::Result<()>,
}

/// What one attempt to outrun the writer has put in the file.
struct Attempt {
    copied: CopiedSlots,
    /// The position after the last committed slot.
    committed_end: u64,
    commits: CommitTracker,
}

impl Attempt {
    fn at(start: u64) -> Self {
        let copied = CopiedSlots { start, published: start, claim: start };
        Self { copied, committed_end: start, commits: CommitTracker::default() }
    }

    fn add(&mut self, slot: &SlotCopy) {
        let position = self.copied.claim;
        self.copied.claim += 1;
        if self.commits.is_committed(position, slot.stamp()) {
            self.committed_end = position + 1;
            if self.copied.published == position {
                self.copied.published += 1;
            }
        }
    }
}

impl SlotFile<'_> {
    fn flush(&mut self) {
        let Some(attempt) = &mut self.attempt else { return };
        let position = attempt.copied.claim;
        for slot in &self.buffer {
            attempt.add(slot);
        }
        self.write_buffer(position);
    }

    /// Writes the buffer to the slots from `position` on, and empties it.
    fn write_buffer(&mut self, position: u64) {
        let index = position & self.mask;
        let before_wrap = (self.mask + 1 - index) as usize;
        let (to_end, wrapped) = self.buffer.split_at(self.buffer.len().min(before_wrap));
        for (slots, index) in [(to_end, index), (wrapped, 0)] {
            if self.written.is_ok() {
                let offset = Layout::V2.slot_offset(index);
                self.written = self.out.write_all_at(bytemuck::cast_slice(slots), offset);
            }
        }
        self.buffer.clear();
    }
}

impl Window for SlotFile<'_> {
    fn clear(&mut self) {
        self.buffer.clear();
        let has_written = self.attempt.take().is_some_and(|it| it.copied.claim > it.copied.start);
        if has_written && self.written.is_ok() {
            self.written = self.out.set_len(0);
        }
    }

    fn extend(&mut self, start: u64, copies: impl Iterator<Item = SlotCopy>) {
        self.attempt.get_or_insert(Attempt::at(start));
        // Only slots that have passed their lap check are written out.
        if (self.buffer.len() + copies.size_hint().0) as u64 > BUFFER_SLOTS {
            self.flush();
        }
        Extend::extend(&mut self.buffer, copies);
    }
}

#[cfg(all(test, not(ringtap_loom)))]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    #[test]
    fn an_attempt_that_was_lapped_leaves_nothing_in_the_file() {
        let out = tempfile::tempfile().unwrap();
        let mask = 4 * BUFFER_SLOTS - 1;
        let mut file = SlotFile { out: &out, mask, buffer: vec![], attempt: None, written: Ok(()) };
        let mut copy = |start: u64, runs: u64| {
            file.clear();
            for run in 0..runs {
                file.extend(start + run * 512, repeat_n(SlotCopy::zeroed(), 512));
                assert!(file.buffer.len() as u64 <= BUFFER_SLOTS);
            }
            file.flush();
            out.metadata().unwrap().len()
        };
        assert_eq!(copy(100, 200), Layout::V2.slot_offset(100 + 200 * 512));
        assert_eq!(copy(mask + 8, 1), Layout::V2.slot_offset(7 + 512));
    }
}
