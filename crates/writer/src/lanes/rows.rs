//! Writing rows to a lane. `ringtap_core::lanes::Log` describes the cursors.

use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release};
use ringtap_core::atomic::fence;
use ringtap_core::lanes::LaneWord;
use ringtap_core::lanes::rows::ROW_WORDS;
use ringtap_core::shared::Slot;

use super::{Lane, Lanes, place};
use crate::{Event, Outcome};

impl Lanes {
    /// Returns how many rows the lanes have dropped.
    pub(crate) fn dropped_rows(&self) -> u64 {
        // The places are private, and nothing here allocates, so a signal handler may call it.
        let headers = (0..self.places_used()).filter_map(|index| {
            self.lane(index).filter(|lane| place(&lane.state.header) != 0)?.header()
        });
        headers
            .map(|header| header[LaneWord::RowsDropped].load(Relaxed))
            .fold(0, u64::saturating_add)
    }
}

impl Lane<'_> {
    /// Writes one row if it is certain to fit in the current lap, and returns whether it did.
    #[inline(always)]
    pub(crate) fn try_push_row(&self, event: &Event) -> bool {
        let Some(header) = self.header() else { return false };
        let end = header.word(LaneWord::RowsEnd);
        let position = end.load(Relaxed);
        if position >= self.state.row_limit.load(Relaxed) {
            return false;
        }
        let offset = position.wrapping_mul(ROW_WORDS as u64);
        let start = self.state.row_origin.load(Relaxed).wrapping_add(offset) as u32;
        let Some(slot) = self.heap.words_at(start as usize).map(Slot::of_words) else {
            return false;
        };
        // Release: pairs with the acquire fence in `Log::copy_intact`. A reader that has copied any
        // of the stores below sees the end before them, and so knows that it was lapped.
        fence(Release);
        slot.store(event);
        slot.prefetch_for_writing();
        step!(StoredRows);
        // Release: pairs with the acquire in `Log::end`, and shows the row.
        end.store(position + 1, Release);
        true
    }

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
            let words = self.heap.words_at(rows + index as usize * ROW_WORDS)?;
            Slot::of_words(words).store(event);
            index = if index + 1 == slots { 0 } else { index + 1 };
        }
        step!(StoredRows);
        // Release: pairs with the acquire in `Log::end`, and shows the rows.
        header[LaneWord::RowsEnd].store(end, Release);

        let lap_start = end.wrapping_sub(index);
        let origin = (rows as u64).wrapping_sub(lap_start.wrapping_mul(ROW_WORDS as u64));
        let unchecked = if self.lanes.shape.drops_rows { room - count } else { slots };
        self.state.row_origin.store(origin, Relaxed);
        self.state.row_limit.store(end.saturating_add(unchecked.min(slots - index)), Relaxed);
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
