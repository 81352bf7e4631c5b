//! Counts the spans in a dead ring's spans section, without mapping the file.

use std::fs::File;
use std::io;
use std::ops::Range;

use super::{CLAIMED, HEADER_WORDS, SERVICE_START, SLOT_WORDS, SpanHeaderWord};
use crate::extension::{Section, read_at};
use crate::mapping::WORD;
use crate::sparse;

/// A copy of the header's words, up to the service's name.
struct HeaderCopy([u64; SERVICE_START]);

impl HeaderCopy {
    fn read(file: &File, section: Section) -> io::Result<Self> {
        if section.len >= HEADER_WORDS as u64 * WORD {
            read_at(file, section.offset).map(Self)
        } else {
            Ok(Self([0; SERVICE_START]))
        }
    }

    fn get(&self, word: SpanHeaderWord) -> u64 {
        self.0[word as usize]
    }

    /// Returns the file offsets of the open slots. The log follows them.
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
    let header = HeaderCopy::read(file, section)?;
    let slots = header.slots(section);
    let stride = header.get(SpanHeaderWord::SlotStride).max(SLOT_WORDS as u64 * WORD);
    let mut open = 0;
    sparse::read_data(file, slots.clone(), |offset, bytes| {
        // A chunk may start in the middle of a slot.
        let to_first_head = (stride - (offset - slots.start) % stride) % stride;
        let from_first_head = bytes.get(to_first_head as usize..).unwrap_or_default();
        let heads = from_first_head.chunks(stride as usize).filter_map(<[u8]>::first_chunk);
        open += heads.filter(|head| u64::from_le_bytes(**head) > CLAIMED).count() as u64;
    })?;
    Ok(open)
}

/// Counts the finished spans that no reader has forwarded or reported as lost.
pub(crate) fn count_unforwarded(file: &File, section: Section) -> io::Result<u64> {
    let header = HeaderCopy::read(file, section)?;
    Ok(header.get(SpanHeaderWord::Finished).saturating_sub(header.get(SpanHeaderWord::Accounted)))
}

/// Returns the file offsets of the part of the log that writers have claimed. A consumer reads that
/// part through its mapping.
pub(crate) fn claimed_log(file: &File, section: Section) -> io::Result<Range<u64>> {
    let header = HeaderCopy::read(file, section)?;
    let start = header.slots(section).end;
    let len = header
        .get(SpanHeaderWord::Claim)
        .min(header.get(SpanHeaderWord::LogWords))
        .saturating_mul(WORD);
    Ok(start..start.saturating_add(len).min(section.offset + section.len))
}

/// Returns the offsets in the file of the section's header.
pub(crate) fn header_range(section: Section) -> Range<u64> {
    section.offset..section.offset + section.len.min(HEADER_WORDS as u64 * WORD)
}
