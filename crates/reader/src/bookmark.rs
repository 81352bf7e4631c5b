//! A reader's place in a ring, for a caller that keeps it together with the rows that it has handled.
//!
//! Such a caller saves a batch and its bookmark in one step, and then commits. If it dies in between,
//! its successor resumes from the bookmark, and so handles no row twice.

use ringtap_core::lanes::rows::Checkpoint;

/// A place in one ring. For a ringtap ring, it has a [`Checkpoint`]'s three words for the version 2
/// slots, and then for each lane. For a NIXL ring, see `NixlCursor::bookmark`.
pub type Bookmark = Vec<u64>;

const CHECKPOINT_WORDS: usize = 3;

pub(crate) fn push(bookmark: &mut Bookmark, checkpoint: Checkpoint) {
    bookmark.extend([checkpoint.position, checkpoint.skipped, checkpoint.drops_reported]);
}

/// Returns the checkpoint of the slots if `stream` is 0, and otherwise that of lane `stream - 1`.
pub(crate) fn checkpoint(bookmark: &[u64], stream: usize) -> Checkpoint {
    match bookmark.chunks_exact(CHECKPOINT_WORDS).nth(stream) {
        Some(&[position, skipped, drops_reported]) => {
            Checkpoint { position, skipped, drops_reported }
        }
        _ => Checkpoint::default(),
    }
}

/// Returns how many rows another consumer has taken, or passed as lost, from `saved` up to `current`.
pub(crate) fn missed(current: Checkpoint, saved: Checkpoint) -> u64 {
    let drops = current.drops_reported.saturating_sub(saved.drops_reported);
    current.position.saturating_sub(saved.position).saturating_add(drops)
}

/// Returns where a cursor that is at `current` goes on, in a log that ends at `end`. A consumer can't go
/// back, because the writer may already be reusing those slots.
pub(crate) fn resumed(
    current: Checkpoint,
    saved: Checkpoint,
    end: u64,
    consuming: bool,
) -> Checkpoint {
    if saved.position > end {
        current
    } else if !consuming {
        saved
    } else {
        Checkpoint {
            position: current.position.max(saved.position),
            skipped: current.skipped.max(saved.skipped),
            drops_reported: current.drops_reported.max(saved.drops_reported),
        }
    }
}
