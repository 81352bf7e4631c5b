//! Writing rows to a lane. `ringtap_core::lanes::Log` describes the cursors.

use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release};
use ringtap_core::atomic::fence;
use ringtap_core::lanes::LaneWord;
use ringtap_core::lanes::rows::ROW_WORDS;
use ringtap_core::shared::Slot;

use super::thread::Busy;
use super::{Lane, Lanes, place};
use crate::{Event, Outcome};

impl Lanes {
    /// Writes one row to the calling thread's lane if it is certain to fit in the current lap, and
    /// returns whether it did.
    #[inline(always)]
    pub(crate) fn try_push_row(&self, event: &Event) -> bool {
        let Some(busy) = Busy::mark() else { return false };
        let Some((end, position, slot)) = self.next_in_row_window(&busy) else { return false };
        // Release: pairs with the acquire fence in `Log::copy_intact`. A reader that has copied any
        // of the stores below sees the end before them, and so knows that it was lapped.
        fence(Release);
        slot.store(event);
        slot.prefetch_for_writing();
        step!(StoredRows);
        // Release: pairs with the acquire in `Log::end`, and shows the row.
        end.store(position.wrapping_add(1), Release);
        true
    }

    /// Returns how many rows the lanes have dropped.
    pub(crate) fn dropped_rows(&self) -> u64 {
        // The places are private, and nothing here allocates, so a signal handler may call it.
        let headers = (0..self.places_used()).filter_map(|index| self.lane(index)?.header());
        headers
            .map(|header| header[LaneWord::RowsDropped].load(Relaxed))
            .fold(0, u64::saturating_add)
    }
}

impl Lane<'_> {
    /// Writes a batch that consists of `first` and then `later`. Returns `None` if the lane has no
    /// rows.
    pub(crate) fn push_rows(&self, first: &Event, later: &[Event]) -> Option<Outcome> {
        let rows = place(&self.state.rows);
        let header = self.header().filter(|_| rows != 0)?;
        let slots = self.lanes.shape.row_slots;
        let start = header[LaneWord::RowsEnd].load(Relaxed);
        let count = 1 + later.len() as u64;
        let room = self.room_for_rows()?;
        if count > room {
            let dropped = &header[LaneWord::RowsDropped];
            header[LaneWord::RowsDroppedAt].store(start, Relaxed);
            // Release: pairs with the acquire in `Lane::drops`, and shows the position.
            dropped.store(dropped.load(Relaxed).wrapping_add(count), Release);
            return Some(Outcome::Dropped);
        }
        let end = start.wrapping_add(count);
        header.claim(LaneWord::RowsEnd).store(end, Relaxed);
        // Release: as in `try_push_row`, and it shows the claim too.
        fence(Release);
        step!(ClaimedRows);
        let mut index = start % slots;
        for event in std::iter::once(first).chain(later) {
            let words = self.heap().words_at(rows + index as usize * ROW_WORDS)?;
            Slot::of_words(words).store(event);
            index = if index + 1 == slots { 0 } else { index + 1 };
        }
        step!(StoredRows);
        // Release: pairs with the acquire in `Log::end`, and shows the rows.
        header[LaneWord::RowsEnd].store(end, Release);

        let unchecked = if self.lanes.shape.drops_rows { room - count } else { slots };
        self.set_row_window(rows + index as usize * ROW_WORDS, end, unchecked.min(slots - index));
        Some(Outcome::Written)
    }

    /// Returns how many rows could be written now without dropping any, or `None` if the lane has no
    /// rows.
    pub(crate) fn room_for_rows(&self) -> Option<u64> {
        let header = self.header().filter(|_| place(&self.state.rows) != 0)?;
        let holds = self.lanes.shape.row_slots - 1;
        if !self.lanes.shape.drops_rows {
            return Some(holds);
        }
        // Acquire: pairs with the release in `Lane::store_checkpoint`, which means that the consumer
        // has finished with the slots before it.
        let consumed = header[LaneWord::RowsConsumed].load(Acquire);
        Some(holds.saturating_sub(header[LaneWord::RowsEnd].load(Relaxed).saturating_sub(consumed)))
    }

    /// Returns whether the lane has rows that no consumer has taken. Any thread may ask, and the
    /// answer is then only a hint.
    pub(super) fn has_unread_rows(&self) -> bool {
        self.header().filter(|_| place(&self.state.rows) != 0).is_some_and(|header| {
            header[LaneWord::RowsEnd].load(Relaxed) > header[LaneWord::RowsConsumed].load(Relaxed)
        })
    }
}
