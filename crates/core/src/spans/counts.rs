//! What the spans section of a dead ring holds, read without a mapping.

use std::fs::File;
use std::io;
use std::ops::Range;

use super::{CLAIMED, HEADER_WORDS, SERVICE, SLOT_WORDS, SpanHeaderWord};
use crate::extension::{Section, read_at};
use crate::mapping::WORD;
use crate::sparse;

/// The words of the header before the service's name.
struct Counters([u64; SERVICE]);

impl Counters {
    fn read(file: &File, section: Section) -> io::Result<Self> {
        match section.len >= HEADER_WORDS as u64 * WORD {
            true => read_at(file, section.offset).map(Self),
            false => Ok(Self([0; SERVICE])),
        }
    }

    fn get(&self, word: SpanHeaderWord) -> u64 {
        self.0[word as usize]
    }

    /// Where the open slots lie in the file. The log follows them.
    fn slots(&self, section: Section) -> Range<u64> {
        let start = section.offset + section.len.min(HEADER_WORDS as u64 * WORD);
        let len = self
            .get(SpanHeaderWord::OpenSlots)
            .saturating_mul(self.get(SpanHeaderWord::SlotStride));
        start..start.saturating_add(len).min(section.offset + section.len)
    }
}

/// Counts the spans that the section shows as open.
pub(crate) fn count_open(file: &File, section: Section) -> io::Result<u64> {
    let counters = Counters::read(file, section)?;
    let slots = counters.slots(section);
    let stride = counters.get(SpanHeaderWord::SlotStride).max(SLOT_WORDS as u64 * WORD);
    let mut open = 0;
    sparse::read_data(file, slots.clone(), |offset, bytes| {
        let to_first_head = (stride - (offset - slots.start) % stride) % stride;
        let from_first_head = bytes.get(to_first_head as usize..).unwrap_or_default();
        let heads = from_first_head.chunks(stride as usize).filter_map(<[u8]>::first_chunk);
        open += heads.filter(|head| u64::from_le_bytes(**head) > CLAIMED).count() as u64;
    })?;
    Ok(open)
}

/// Counts the finished spans that no consumer has forwarded or reported as lost.
pub(crate) fn count_unforwarded(file: &File, section: Section) -> io::Result<u64> {
    let counters = Counters::read(file, section)?;
    Ok(counters
        .get(SpanHeaderWord::Finished)
        .saturating_sub(counters.get(SpanHeaderWord::Accounted)))
}

/// The part of the file that the log has handed out, which a consumer reads through its mapping.
pub(crate) fn claimed_log(file: &File, section: Section) -> io::Result<Range<u64>> {
    let counters = Counters::read(file, section)?;
    let start = counters.slots(section).end;
    let len = counters
        .get(SpanHeaderWord::Claim)
        .min(counters.get(SpanHeaderWord::LogWords))
        .saturating_mul(WORD);
    Ok(start..start.saturating_add(len).min(section.offset + section.len))
}
