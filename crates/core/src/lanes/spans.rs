//! A lane's spans: a few slots for open spans, and a log of the newest finished ones.
//!
//! ```text
//! open slot    1 word      0 if free, else the span's id above the record's length
//!              1 word      an Offered, if the slot can't show its span whole
//!              32 words    as much of the span's record as fits
//! log entry    1 word      the entry's number above its record's length
//!              n words     a record
//!              1 word      the first word again, so that a reader can walk backwards
//! ```
//!
//! Each has one writer at a time, so neither needs a checksum.

use std::sync::Arc;

use ringtap_model::spans::{Resource, SpanRecord};

use super::{Lane, LaneWord, Log, READ_ATTEMPTS};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{AtomicU64, acquire, fence};
use crate::extension::BadExtension;
use crate::heap::{BLOCK_WORDS, Heap, Image, damaged};
use crate::spans::{MAX_RECORD_WORDS, record};

/// The words from one open slot to the next.
pub const SLOT_WORDS: usize = 40;
/// The word of a slot at which the record starts.
pub const RECORD_START: usize = 2;
/// The most words of a record that an open slot shows.
pub const SHOWN_WORDS: usize = 32;
/// The most open slots in a lane.
pub const MAX_SLOTS: u64 = 16;
/// The words of a log entry besides its record.
pub const ENTRY_FRAME_WORDS: usize = 2;

const LENGTH_BITS: u32 = 16;

static_assertions::const_assert!(RECORD_START + SHOWN_WORDS <= SLOT_WORDS);
static_assertions::const_assert!(SLOT_WORDS.is_multiple_of(BLOCK_WORDS));

/// Returns the first word of a slot or an entry. `tag` is the span's id or the entry's number, and
/// `len` is the record's length in words.
#[inline(always)]
pub const fn head(tag: u64, len: usize) -> u64 {
    tag << LENGTH_BITS | len as u64
}

/// Copies a slot's head, offered word and record. Returns `false` if it shows no span.
fn read_slot(slot: &[AtomicU64; SLOT_WORDS], copy: &mut Vec<u64>) -> bool {
    for _ in 0..READ_ATTEMPTS {
        // Acquire: pairs with the release of the head, which shows the record, and with the release
        // of the zero, which shows the finished span's entry.
        let head = acquire(&slot[0]);
        let len = head as u16 as usize;
        if !(record::FIXED_WORDS..=SHOWN_WORDS).contains(&len) {
            return false;
        }
        copy.clear();
        copy.push(head);
        copy.extend(slot[1..RECORD_START + len].iter().map(|word| word.load(Relaxed)));
        // Acquire: pairs with the release fence before a slot is filled. If the copy saw any word of
        // the next span, the load below sees that this span has left.
        fence(Acquire);
        let again = slot[0].load(Relaxed);
        if again != 0 && again >> LENGTH_BITS == head >> LENGTH_BITS {
            return true;
        }
    }
    false
}

impl<'a> Lane<'a> {
    pub(crate) fn span_log(&self) -> Result<Option<Log<'a>>, BadExtension> {
        self.log(LaneWord::SpanLog, LaneWord::SpanLogEnd, 1)
    }

    /// Returns the slots for open spans, with the number of their first block.
    pub(super) fn span_slots(&self) -> Result<(u64, &'a [[AtomicU64; SLOT_WORDS]]), BadExtension> {
        let block = self.load(LaneWord::OpenSpans);
        let slots = self.load(LaneWord::OpenSpanSlots);
        if slots == 0 {
            return Ok((block, &[]));
        }
        if slots > MAX_SLOTS {
            return Err(damaged(format!("has a lane with {slots} slots for open spans")));
        }
        let words = self.heap.checked_words(block, slots * SLOT_WORDS as u64, "open spans")?;
        Ok((block, words.as_chunks().0))
    }

    /// Returns the spans that the slots show, as their records describe them.
    pub fn open_spans(&self, resource: &Arc<Resource>) -> Result<Vec<SpanRecord>, BadExtension> {
        let mut copy = Vec::new();
        let read = |slot| {
            let is_shown = read_slot(slot, &mut copy);
            is_shown.then(|| record::decode_open(&copy[RECORD_START..], copy[1], resource))?
        };
        Ok(self.span_slots()?.1.iter().filter_map(read).collect())
    }

    /// Returns the number of finished spans that no reader has forwarded or reported as lost.
    pub fn count_unforwarded_spans(&self) -> u64 {
        self.load(LaneWord::SpansFinished).saturating_sub(self.load(LaneWord::SpansAccounted))
    }

    pub(super) fn copy_open_spans_into(&self, image: &mut Image) -> Result<(), BadExtension> {
        let (block, slots) = self.span_slots()?;
        let mut copy = Vec::new();
        for (index, slot) in slots.iter().enumerate() {
            if !read_slot(slot, &mut copy) {
                copy.clear();
            }
            copy.resize(SLOT_WORDS, 0);
            image.put(block as usize * BLOCK_WORDS + index * SLOT_WORDS, &copy);
        }
        Ok(())
    }
}

impl Heap<'_> {
    /// Counts the spans that the lanes show as open.
    pub(crate) fn count_open_spans(&self) -> Result<u64, BadExtension> {
        let mut open = 0;
        for lane in self.lanes()? {
            open += lane.span_slots()?.1.iter().filter(|slot| slot[0].load(Relaxed) != 0).count();
        }
        Ok(open as u64)
    }
}

/// A whole entry in a copy of a log.
struct Entry<'a> {
    number: u64,
    record: &'a [u64],
}

impl<'a> Entry<'a> {
    /// Returns the entry that `words` start with, or `None` if they start with no whole entry.
    fn first_of(words: &'a [u64]) -> Option<Self> {
        let (&head, rest) = words.split_first()?;
        let len = head as u16 as usize;
        let is_whole =
            (record::FIXED_WORDS..=MAX_RECORD_WORDS).contains(&len) && rest.get(len) == Some(&head);
        is_whole.then(|| Self { number: head >> LENGTH_BITS, record: &rest[..len] })
    }
}

/// Returns the index of the oldest entry from which whole entries lead to the end of `words`.
fn oldest_entry(words: &[u64]) -> usize {
    let mut start = words.len();
    while let Some(&last) = words[..start].last()
        && let Some(earlier) = start.checked_sub(last as u16 as usize + ENTRY_FRAME_WORDS)
        && words[earlier] == last
        && Entry::first_of(&words[earlier..]).is_some()
    {
        start = earlier;
    }
    start
}

/// A reader's place in a lane's span log.
#[derive(Debug, Clone, Copy, Default)]
pub struct SpanCursor {
    position: u64,
    /// The number of entries before `position`, whether they were read or counted as lost.
    accounted: u64,
    /// The end of the first span after the latest entries that were overwritten unread, or
    /// `u64::MAX` if no span followed them.
    pub(crate) resumed_at_ns: Option<u64>,
}

impl SpanCursor {
    /// Returns a cursor at a [`place`](Self::place).
    pub fn at((position, accounted): (u64, u64)) -> Self {
        Self { position, accounted, resumed_at_ns: None }
    }

    /// Returns the position, and the number of entries before it.
    pub fn place(&self) -> (u64, u64) {
        (self.position, self.accounted)
    }

    /// Returns the share of the log that is unread. It is more than 1 if the cursor has been lapped.
    pub fn fill(&self, lane: &Lane) -> Result<f64, BadExtension> {
        let fill =
            |log: Log| log.end().saturating_sub(self.position) as f64 / log.capacity() as f64;
        Ok(lane.span_log()?.map_or(0.0, fill))
    }

    /// Returns a cursor at the place where the last forwarder left off.
    pub fn load(lane: &Lane) -> Self {
        let position = lane.load(LaneWord::SpansForwarded);
        Self { position, accounted: lane.load(LaneWord::SpansAccounted), resumed_at_ns: None }
    }

    /// Saves the cursor for the next forwarder. The forwarder's lock orders these stores before the
    /// next forwarder's loads.
    pub fn store(&self, lane: &Lane) {
        lane.header[LaneWord::SpansForwarded].store(self.position, Relaxed);
        lane.header[LaneWord::SpansAccounted].store(self.accounted, Relaxed);
    }

    /// Returns a cursor that will read the last `spans` spans again. The first is at `position`.
    pub fn rewound(&self, position: u64, spans: u64) -> Self {
        Self { position, accounted: self.accounted.saturating_sub(spans), resumed_at_ns: None }
    }

    /// Returns the number of entries that were read or counted as lost.
    pub fn accounted(&self) -> u64 {
        self.accounted
    }

    /// Returns the number of finished spans that were neither read nor counted as lost.
    pub fn unread(&self, lane: &Lane) -> u64 {
        lane.load(LaneWord::SpansFinished).saturating_sub(self.accounted)
    }

    /// Returns whether there is nothing more to read.
    pub fn is_at_end(&self, lane: &Lane) -> bool {
        self.position >= lane.load(LaneWord::SpanLogEnd) && self.unread(lane) == 0
    }

    /// Moves past the spans that were overwritten unread, and returns how many those are.
    pub fn skip_overwritten(&mut self, lane: &Lane) -> Result<u64, BadExtension> {
        let Some(log) = lane.span_log()?.filter(|log| log.oldest() > self.position) else {
            return Ok(0);
        };
        let mut copy = Vec::new();
        let start = log.copy(self.position, u64::MAX, &mut copy);
        let index = oldest_entry(&copy);
        let Some(oldest) = Entry::first_of(&copy[index..]) else { return Ok(0) };
        let lost = oldest.number.saturating_sub(self.accounted);
        self.position = start.saturating_add(index as u64);
        self.accounted += lost;
        Ok(lost)
    }

    /// Appends up to `max` finished spans to `found`, and returns how many more spans are now known
    /// to be lost.
    pub fn read(
        &mut self,
        lane: &Lane,
        resource: &Arc<Resource>,
        max: usize,
        found: &mut Vec<SpanRecord>,
    ) -> Result<u64, BadExtension> {
        self.read_each(lane, resource, max, |_, span| found.push(span))
    }

    /// Does what [`read`](Self::read) does, but passes each span to `found` with its position.
    pub fn read_each(
        &mut self,
        lane: &Lane,
        resource: &Arc<Resource>,
        max: usize,
        mut found: impl FnMut(u64, SpanRecord),
    ) -> Result<u64, BadExtension> {
        let Some(log) = lane.span_log()? else { return Ok(0) };
        // Acquire: pairs with the release of the count. Each entry that it counts lies before the
        // log's end.
        let finished = acquire(&lane.header[LaneWord::SpansFinished]);
        let mut copy = Vec::new();
        let mut remaining = max;
        let mut lost: u64 = 0;
        let end = log.end();
        while remaining > 0 && self.position < end {
            let longest_entry = (MAX_RECORD_WORDS + ENTRY_FRAME_WORDS) as u64;
            let mut start = log.copy(self.position, longest_entry, &mut copy);
            let mut index = 0;
            if start != self.position || Entry::first_of(&copy).is_none() {
                // The reader was lapped, and only the log's end is sure to be the end of an entry.
                start = log.copy(self.position, u64::MAX, &mut copy);
                index = oldest_entry(&copy);
            }
            while remaining > 0
                && let Some(entry) = Entry::first_of(&copy[index..])
            {
                let span = record::decode(entry.record, resource);
                if entry.number > self.accounted {
                    self.resumed_at_ns = Some(span.as_ref().map_or(u64::MAX, |it| it.end_unix_ns));
                }
                if let Some(span) = span {
                    found(start.saturating_add(index as u64), span);
                }
                lost = lost.saturating_add(entry.number.saturating_sub(self.accounted));
                self.accounted = self.accounted.max(entry.number + 1);
                index += entry.record.len() + ENTRY_FRAME_WORDS;
                remaining -= 1;
            }
            let position = start.saturating_add(index as u64);
            // Only a log whose end has moved backwards can leave the position where it was.
            self.position = if position > self.position { position } else { end };
        }
        if self.position >= end {
            if finished > self.accounted {
                self.resumed_at_ns = Some(u64::MAX);
            }
            lost = lost.saturating_add(finished.saturating_sub(self.accounted));
            self.accounted = self.accounted.max(finished);
        }
        Ok(lost)
    }
}
