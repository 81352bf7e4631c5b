//! The encoding of one span as a record of 64-bit words.
//!
//! ```text
//! 0, 1   trace id, high and low      4, 5   start and end, in Unix nanoseconds
//! 2      span id                     6      kind, status << 8, attributes cut << 16, events cut << 32
//! 3      parent's id, or 0
//! then fields: a word with the Tag and the length in bytes << 32, and the bytes, padded to words
//! ```
//!
//! The field of a key is followed by the field of its value. The field of an event's name is
//! followed by an integer field with the event's time. A [`thread_field`] has no bytes. Readers skip fields with unknown tags.

use std::sync::Arc;

use ringtap_model::spans::{
    Resource, SpanEvent, SpanId, SpanKind, SpanRecord, SpanStatus, TraceId, Value,
};
use ringtap_model::text;

/// The number of words before the first field.
pub const FIXED_WORDS: usize = 7;
/// The index of the word that holds the span's id.
pub const SPAN_ID: usize = 2;
/// The index of the word that holds the start time.
pub const START: usize = 4;
/// The index of the word that holds the end time.
pub const END: usize = 5;
/// The index of the word that [`summary`] makes.
pub const SUMMARY: usize = 6;

/// What a field holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    /// The span's name.
    Name = 1,
    /// The id of the span's device.
    Device = 2,
    /// The span's correlation id.
    Correlation = 3,
    /// The message that goes with the span's status.
    Message = 4,
    /// An event's name.
    Event = 5,
    /// The key of one of the span's attributes.
    Key = 6,
    /// The key of one of the last event's attributes.
    EventKey = 7,
    /// A value that is UTF-8 text.
    Text = 8,
    /// A value that is an `i64`, or an event's time.
    Integer = 9,
    /// A value that is the bits of an `f64`.
    Float = 10,
    /// A value that is one word, which is 0 for false.
    Bool = 11,
}

impl Tag {
    const ALL: [Self; 11] = {
        use Tag::*;
        [Name, Device, Correlation, Message, Event, Key, EventKey, Text, Integer, Float, Bool]
    };

    /// Returns the first word of a field that has this tag and `len` bytes.
    #[inline(always)]
    pub const fn head(self, len: usize) -> u64 {
        self as u64 | (len as u64) << 32
    }
}

/// Returns fewer than eight bytes as a word, padded with zeroes.
#[inline(always)]
pub fn padded_word(bytes: &[u8]) -> u64 {
    // Two loads that may overlap are quicker than a loop or a call of `memcpy`.
    if let (Some(low), Some(high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let [low, high] = [low, high].map(|half| u64::from(u32::from_le_bytes(*half)));
        return low | high << (8 * (bytes.len() - 4));
    }
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// The bit that marks a tag as a thread's id. The id is in the tag itself, so that it takes only one
/// word of an open slot.
const THREAD_TAG: u64 = 1 << 31;

/// Returns the field that names the span's thread. It must be the record's first field.
#[inline(always)]
pub const fn thread_field(thread_id: u32) -> u64 {
    THREAD_TAG | thread_id as u64
}

/// Returns the word to store at [`SUMMARY`].
#[inline(always)]
pub fn summary(kind: SpanKind, status: SpanStatus, cut_attributes: u16, cut_events: u16) -> u64 {
    kind as u64
        | (status as u64) << 8
        | u64::from(cut_attributes) << 16
        | u64::from(cut_events) << 32
}

/// How many attributes and events an open span has been given, whether or not they were kept.
#[derive(Debug, Clone, Copy, Default)]
pub struct Offered {
    /// The span's own attributes and those of its events.
    pub attributes: u16,
    /// The span's events.
    pub events: u16,
}

impl Offered {
    /// Packs the counts together with the low half of the span's id, so that the slot's next span
    /// doesn't inherit them.
    pub fn to_word(self, span: SpanId) -> u64 {
        span.0 << 32 | u64::from(self.events) << 16 | u64::from(self.attributes)
    }

    /// Unpacks the counts. Returns `None` if `word` was stored for another span.
    fn from_word(word: u64, span: SpanId) -> Option<Self> {
        let offered = Self { attributes: word as u16, events: (word >> 16) as u16 };
        (offered.to_word(span) == word).then_some(offered)
    }
}

/// The mark at the end of a text of which an open slot holds only the start.
const CUT_MARK: &str = "…";

struct Field<'a> {
    tag: Tag,
    bytes: &'a [u8],
    /// Whether the record ends before the field does.
    is_cut: bool,
}

impl Field<'_> {
    fn text(&self) -> String {
        if !self.is_cut {
            return text::decode(self.bytes).into_owned();
        }
        match str::from_utf8(self.bytes) {
            Ok(text) => text.to_owned() + CUT_MARK,
            // The cut went through a character.
            Err(error) => text::decode(&self.bytes[..error.valid_up_to()]).into_owned() + CUT_MARK,
        }
    }
}

/// Returns the fields that have known tags. In an open slot, the last field may be cut short.
fn fields(mut words: &[u64]) -> impl Iterator<Item = Field<'_>> {
    let next = move || {
        let (&head, rest) = words.split_first()?;
        let bytes: &[u8] = bytemuck::cast_slice(rest);
        let len = (head >> 32) as usize;
        words = rest.get(len.div_ceil(8)..).unwrap_or_default();
        let tag = Tag::ALL.into_iter().find(|&tag| tag as u32 == head as u32);
        let is_cut = len > bytes.len();
        Some(tag.map(|tag| Field { tag, bytes: &bytes[..len.min(bytes.len())], is_cut }))
    };
    std::iter::from_fn(next).flatten()
}

/// Returns the value in `field`, or `None` if the field holds no valid value.
fn decode_value(field: Field) -> Option<Value<'static>> {
    let word = || field.bytes.try_into().ok().map(u64::from_le_bytes);
    match field.tag {
        Tag::Text => Some(field.text().into()),
        Tag::Integer => word().map(|word| Value::Integer(word as i64)),
        Tag::Float => word().map(|word| f64::from_bits(word).into()),
        Tag::Bool => word().map(|word| (word != 0).into()),
        _ => None,
    }
}

/// Sets an attribute, unless `value` is `None`. A key that is set again keeps its place and takes
/// the later value.
fn set_attribute(
    attributes: &mut Vec<(String, Value<'static>)>,
    key: String,
    value: Option<Value<'static>>,
) {
    let Some(value) = value else { return };
    match attributes.iter_mut().find(|(known, _)| *known == key) {
        Some((_, old)) => *old = value,
        None => attributes.push((key, value)),
    }
}

/// Decodes the record in an open slot. The attributes and events that the slot has no room for
/// count as dropped.
pub(crate) fn decode_open(
    words: &[u64],
    offered: u64,
    resource: &Arc<Resource>,
) -> Option<SpanRecord> {
    let mut span = decode(words, resource)?;
    let Some(offered) = Offered::from_word(offered, span.span_id) else { return Some(span) };
    let mut fields = fields(&words[FIXED_WORDS..]);
    let mut shown_attributes = 0;
    let mut has_name = false;
    while let Some(field) = fields.next() {
        match field.tag {
            Tag::Name => has_name = true,
            Tag::Key | Tag::EventKey if fields.next().and_then(decode_value).is_some() => {
                shown_attributes += 1;
            }
            _ => {}
        }
    }
    if !has_name {
        span.name = CUT_MARK.into();
    }
    span.dropped_attributes = u32::from(offered.attributes).saturating_sub(shown_attributes);
    span.dropped_events = u32::from(offered.events).saturating_sub(span.events.len() as u32);
    Some(span)
}

/// Decodes a record. Returns `None` if `words` is too short for a span.
pub fn decode(words: &[u64], resource: &Arc<Resource>) -> Option<SpanRecord> {
    let (&[high, low, span_id, parent_id, start, end, summary], rest) =
        words.split_first_chunk::<FIXED_WORDS>()?;
    let mut span = SpanRecord::of_resource(resource.clone());
    span.trace_id = TraceId(u128::from(high) << 64 | u128::from(low));
    span.span_id = SpanId(span_id);
    span.parent_id = (parent_id != 0).then_some(SpanId(parent_id));
    span.start_unix_ns = start;
    span.end_unix_ns = end;
    span.kind = SpanKind::from_number(summary & 0xff).unwrap_or_default();
    span.status = SpanStatus::from_number(summary >> 8 & 0xff).unwrap_or(SpanStatus::Error);
    span.dropped_attributes = ((summary >> 16) as u16).into();
    span.dropped_events = ((summary >> 32) as u16).into();
    let thread_field = rest.first().filter(|&&field| field >> 31 == 1);
    span.thread_id = thread_field.map(|field| (field ^ THREAD_TAG) as u32).filter(|&id| id != 0);
    let mut fields = fields(rest);
    while let Some(field) = fields.next() {
        let text = field.text();
        let mut next_value = || fields.next().and_then(decode_value);
        match (field.tag, span.events.last_mut()) {
            (Tag::Name, _) => span.name = text,
            (Tag::Device, _) => span.device_id = text,
            (Tag::Correlation, _) => span.correlation_id = text,
            (Tag::Message, _) => span.message = text,
            (Tag::Key, _) => set_attribute(&mut span.attributes, text, next_value()),
            (Tag::EventKey, Some(event)) => {
                set_attribute(&mut event.attributes, text, next_value())
            }
            (Tag::Event, _) => {
                if let Some(Value::Integer(time)) = next_value() {
                    let mut event = SpanEvent::default();
                    event.name = text;
                    event.unix_ns = time as u64;
                    span.events.push(event);
                }
            }
            _ => {}
        }
    }
    Some(span)
}
