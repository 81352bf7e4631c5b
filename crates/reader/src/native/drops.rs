//! Remembers where a writer dropped events, until the reader reaches those places.

use std::collections::VecDeque;

/// If this many drops are ahead of the reader, the last of them is merged into each new one.
const MAX_PENDING_DROPS: usize = 256;

/// The drops that have not been committed as gaps yet, oldest first.
#[derive(Debug, Default)]
pub(super) struct PendingDrops(VecDeque<PendingDrop>);

/// A place where the writer dropped events.
#[derive(Debug, Clone, Copy)]
struct PendingDrop {
    /// The gap is just before this position.
    position: u64,
    /// The total of dropped events, including these.
    total: u64,
}

impl PendingDrops {
    /// Notes that the writer has dropped `total` events, of which `reported` are already known. If
    /// any are new, `dropped_at` gives their position.
    pub(super) fn update(&mut self, total: u64, reported: u64, dropped_at: impl FnOnce() -> u64) {
        let last = self.0.back().copied().unwrap_or(PendingDrop { position: 0, total: reported });
        if total > last.total {
            let position = dropped_at().max(last.position);
            if position == last.position || self.0.len() == MAX_PENDING_DROPS {
                self.0.pop_back();
            }
            self.0.push_back(PendingDrop { position, total });
        }
    }

    /// For a reader at `position`, returns the total of dropped events that it has reached, and the
    /// position of the next gap.
    pub(super) fn at(&self, position: u64, reported: u64) -> (u64, u64) {
        let reached = self.0.partition_point(|pending| pending.position <= position);
        let total = reached.checked_sub(1).map_or(reported, |last| self.0[last].total);
        (total, self.0.get(reached).map_or(u64::MAX, |pending| pending.position))
    }

    /// Forgets the drops that a total of `reported` covers.
    pub(super) fn forget(&mut self, reported: u64) {
        self.0.retain(|pending| pending.total > reported);
    }
}
