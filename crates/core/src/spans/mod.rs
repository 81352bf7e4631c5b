//! The spans section: a table of the spans that are open, and a log of the newest finished ones.
//!
//! ```text
//! header, 96 words     SpanHeaderWord, then the service's name from word 64
//! open slots, each of  1 word       0 free, 1 claimed, else a checksum above the record's length
//!                      31 words     as much of the span's record as fits
//! log, a ring of       1 word       the entry's position above its record's length
//!                      1 word       a checksum
//!                      n words      a record
//! for each open slot   1 word       an Offered, if the slot can't show its span whole
//! ```
//!
//! Nothing here waits or locks. A record that is half written, or that a later lap has overwritten,
//! fails its checksum. A reader then finds the next entry by searching for a word that holds its
//! own position.

mod counts;
mod full_groups;
mod reading;
pub mod record;

use std::ops::{Index, Range};

pub(crate) use counts::{claimed_log, count_open, count_unforwarded, header_range};
pub use full_groups::FullGroups;
pub use reading::{LogCursor, StoredSpans};
pub use ringtap_model::spans::*;

use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::atomic::{AtomicU64, fence};
use crate::clock::Epoch;
use crate::extension::BadExtension;
use crate::mapping::WORD;

/// The most bytes in a service's name.
pub const MAX_SERVICE_LEN: usize = 255;
/// The most words in a record.
pub const MAX_RECORD_WORDS: usize = 4094;

/// The most words of a record that an open slot shows.
pub const SHOWN_WORDS: usize = SLOT_WORDS - 1;

const HEADER_WORDS: usize = 96;
/// The word of the header at which the service's name starts.
const SERVICE_START: usize = 64;
const SLOT_WORDS: usize = 32;
/// The words of a log entry before its record: the head and the checksum.
const ENTRY_HEAD_WORDS: u64 = 2;
/// The low bits of a slot's head or an entry's head, which hold the record's length in words.
const LENGTH_BITS: u32 = 16;
/// The head of a slot that a thread has claimed, and that shows no record yet.
const CLAIMED: u64 = 1;

/// A word of the section's header. The forwarder stores `Forwarded` and `Accounted`, and the writer
/// stores the rest.
#[derive(Debug, Clone, Copy)]
pub enum SpanHeaderWord {
    /// The number of open slots.
    OpenSlots = 0,
    /// The bytes from one open slot to the next.
    SlotStride = 1,
    /// The length of the log in words, which is a power of two.
    LogWords = 2,
    /// The writer's [`Epoch::domain`].
    EpochDomain = 3,
    /// The writer's [`Epoch::offset_ns`].
    EpochOffsetNs = 4,
    /// The position of the next word of the log to hand out. It never wraps.
    Claim = 16,
    /// The number of log entries claimed so far. A writer advances `Claim` first, and then this
    /// word.
    Finished = 17,
    /// The count for [`Cuts::attributes`].
    CutAttributes = 32,
    /// The count for [`Cuts::events`].
    CutEvents = 33,
    /// The count for [`Cuts::texts`].
    CutTexts = 34,
    /// The count for [`Cuts::spans`].
    CutSpans = 35,
    /// The count for [`Cuts::traces`].
    CutTraces = 36,
    /// The count for [`Cuts::unlisted`].
    Unlisted = 37,
    /// The position of the next word of the log to forward.
    Forwarded = 48,
    /// The number of entries that have been forwarded or counted as lost.
    Accounted = 49,
}

/// Returns the length of a new section, and the bytes that it starts with. The rest is zeroes.
pub fn plan(open_slots: u64, log_bytes: u64, epoch: Epoch, service: &str) -> (u64, Vec<u8>) {
    let stride = SLOT_WORDS as u64 * WORD;
    let header = [open_slots, stride, log_bytes / WORD, epoch.domain, epoch.offset_ns];
    let mut start = bytemuck::bytes_of(&header).to_vec();
    start.resize(SERVICE_START * WORD as usize, 0);
    start.extend(service.bytes().take(MAX_SERVICE_LEN));
    (HEADER_WORDS as u64 * WORD + open_slots * (stride + WORD) + log_bytes, start)
}

/// The sizes of a section's parts. They are checked once and kept in private memory, so later
/// changes to the file can't affect them.
#[derive(Debug, Clone, Copy)]
pub struct SpanLayout {
    slot_words: usize,
    open_words: usize,
    log_words: usize,
}

impl SpanLayout {
    /// Reads the layout from a section's header, and checks that the section has room for it.
    pub fn of(words: &[AtomicU64]) -> Result<Self, BadExtension> {
        let load = |word: SpanHeaderWord| {
            words.get(word as usize).map_or(0, |word| word.load(Relaxed) as usize)
        };
        let slots = load(SpanHeaderWord::OpenSlots);
        let stride = load(SpanHeaderWord::SlotStride);
        let log_words = load(SpanHeaderWord::LogWords);
        let slot_words = stride / WORD as usize;
        let layout = Self { slot_words, open_words: slots.saturating_mul(slot_words), log_words };
        let is_sound =
            slot_words >= SLOT_WORDS && log_words.is_power_of_two() && layout.view(words).is_some();
        is_sound.then_some(layout).ok_or_else(|| {
            BadExtension::Damaged(format!(
                "the span section has no room for {slots} slots of {stride} bytes and a log of {log_words} words"
            ))
        })
    }

    /// Returns the words of the header and of the log, which together hold the finished spans.
    pub fn finished_parts(&self) -> [Range<usize>; 2] {
        let log = HEADER_WORDS + self.open_words;
        [0..HEADER_WORDS, log..log + self.log_words]
    }

    /// Returns the writer's record of which slots are taken. All of a section's writers share one.
    pub fn full_groups(&self) -> FullGroups {
        FullGroups::new(self.open_words / self.slot_words)
    }

    /// Splits the section that this layout was read from into its parts. Returns `None` if `words`
    /// is too short.
    #[inline(always)]
    pub fn view<'a>(&self, words: &'a [AtomicU64]) -> Option<Spans<'a>> {
        let (header, rest) = words.split_first_chunk()?;
        let (open, rest) = rest.split_at_checked(self.open_words)?;
        let (log, offered) = rest.split_at_checked(self.log_words)?;
        Some(Spans { header, open, slot_words: self.slot_words, log, offered })
    }
}

/// A view of the words of a spans section.
#[derive(Debug, Clone, Copy)]
pub struct Spans<'a> {
    header: &'a [AtomicU64; HEADER_WORDS],
    open: &'a [AtomicU64],
    slot_words: usize,
    log: &'a [AtomicU64],
    /// One [`record::Offered`] for each open slot. It is empty in a file of the first release.
    offered: &'a [AtomicU64],
}

impl Index<SpanHeaderWord> for Spans<'_> {
    type Output = AtomicU64;

    #[inline(always)]
    fn index(&self, word: SpanHeaderWord) -> &AtomicU64 {
        &self.header[word as usize]
    }
}

/// Returns Fletcher's two sums of `record`, mixed into one word. The checksum detects races and
/// crashes, but not forgery.
#[inline(always)]
fn checksum(seed: u64, record: &[u64]) -> u64 {
    let mut sum = seed;
    let mut weighted = record.len() as u64;
    for word in record {
        sum = sum.wrapping_add(*word);
        weighted = weighted.wrapping_add(sum);
    }
    let mix = |word: u64| {
        let product = u128::from(word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    mix(mix(sum) ^ weighted)
}

/// Returns the first word of a slot that shows `record`.
#[inline(always)]
fn slot_head(record: &[u64]) -> u64 {
    checksum(0, record) << LENGTH_BITS | record.len() as u64
}

/// Returns the first word of a log entry at `position` whose record has `len` words.
#[inline(always)]
fn entry_head(position: u64, len: usize) -> u64 {
    position << LENGTH_BITS | len as u64
}

impl<'a> Spans<'a> {
    #[inline(always)]
    fn slot(&self, index: usize) -> Option<&'a [AtomicU64; SLOT_WORDS]> {
        self.open.get(index.checked_mul(self.slot_words)?..)?.first_chunk()
    }

    #[inline(always)]
    fn log_word(&self, position: u64) -> &'a AtomicU64 {
        &self.log[position as usize & (self.log.len() - 1)]
    }

    /// Claims a free slot, trying `hint` first, and returns its index. Returns `None` if every slot
    /// is taken.
    #[inline]
    pub fn claim_slot(&self, hint: usize, full: &FullGroups) -> Option<usize> {
        // Acquire: pairs with the release in `free_slot`, so the last owner's stores come first.
        let try_claim = |[head, ..]: &[AtomicU64; SLOT_WORDS]| {
            let is_claimed = head.load(Relaxed) == 0
                && head.compare_exchange(0, CLAIMED, Acquire, Relaxed).is_ok();
            if is_claimed {
                // Release: pairs with the acquire fences in `read_open` and `LogCursor::read`. A
                // reader that finds the last span overwritten then finds that span in the log.
                fence(Release);
            }
            is_claimed
        };
        if self.slot(hint).is_some_and(try_claim) {
            return Some(hint);
        }
        full.search(hint, |index| self.slot(index).is_some_and(try_claim))
    }

    /// Shows a record in a claimed slot. If the record has only grown since it was last shown, a
    /// reader never finds the slot torn.
    #[inline]
    pub fn show_open(&self, index: usize, record: &[u64]) {
        let Some([head, body @ ..]) = self.slot(index) else { return };
        let record = &record[..record.len().min(body.len())];
        for (word, value) in body.iter().zip(record) {
            word.store(*value, Relaxed);
        }
        // Release: pairs with the acquire in `read_open`, and shows the record.
        head.store(slot_head(record), Release);
    }

    /// Stores how many attributes and events the span in a slot has been given, so that a reader
    /// can count those that the slot does not show.
    #[cold]
    pub fn show_offered(&self, index: usize, span: SpanId, offered: record::Offered) {
        if let Some(word) = self.offered.get(index) {
            // Relaxed: the word guards no other data.
            word.store(offered.to_word(span), Relaxed);
        }
    }

    /// Frees a slot. Its span must be in the log already.
    #[inline]
    pub fn free_slot(&self, index: usize, full: &FullGroups) {
        if let Some([head, ..]) = self.slot(index) {
            // Release: pairs with the acquires in `claim_slot` and `read_open`, and shows the entry.
            head.store(0, Release);
            full.note_freed(index);
        }
    }

    /// Appends a finished span's record to the log, overwriting the oldest entries. The record may
    /// have up to [`MAX_RECORD_WORDS`] words.
    #[inline]
    pub fn append(&self, record: &[u64]) {
        let entry_words = ENTRY_HEAD_WORDS + record.len() as u64;
        let position = self[SpanHeaderWord::Claim].fetch_add(entry_words, Relaxed);
        // Release: pairs with the acquire fence in `LogCursor::read`, and shows the claim.
        self[SpanHeaderWord::Finished].fetch_add(1, Release);
        for (index, word) in record.iter().enumerate() {
            self.log_word(position.wrapping_add(ENTRY_HEAD_WORDS + index as u64))
                .store(*word, Relaxed);
        }
        self.log_word(position.wrapping_add(1)).store(checksum(position, record), Relaxed);
        // Release: pairs with the acquire in `read_entry`, and shows the rest.
        self.log_word(position).store(entry_head(position, record.len()), Release);
    }

    /// Copies the record in a slot, and returns whether the copy is a whole record.
    fn read_open(&self, index: usize, record: &mut Vec<u64>) -> bool {
        let Some([head, body @ ..]) = self.slot(index) else { return false };
        let head = head.load(Relaxed);
        // Acquire: pairs with the releases in `show_open` and `free_slot`.
        fence(Acquire);
        let len = head as u16 as usize;
        record.clear();
        record.extend(body.iter().take(len).map(|word| word.load(Relaxed)));
        head > CLAIMED && head == slot_head(record)
    }

    /// Copies the record of the entry at `position`, and returns whether the copy is a whole
    /// record.
    fn read_entry(&self, position: u64, record: &mut Vec<u64>) -> bool {
        let head = self.log_word(position).load(Relaxed);
        // Acquire: pairs with the release in `append`.
        fence(Acquire);
        let len = head as u16 as usize;
        if head != entry_head(position, len)
            || !(record::FIXED_WORDS..=MAX_RECORD_WORDS).contains(&len)
        {
            return false;
        }
        let word = |offset: u64| self.log_word(position.wrapping_add(offset)).load(Relaxed);
        record.clear();
        record.extend((ENTRY_HEAD_WORDS..).take(len).map(word));
        word(1) == checksum(position, record)
    }
}
