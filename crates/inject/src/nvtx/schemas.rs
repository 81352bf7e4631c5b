//! The layouts of structured payloads, as programs register them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::abi::{AnyText, SchemaAttributes, SchemaEntry};
use super::names::Domain;
use crate::table::{Keyed, Table};

const MAX_FIELDS: usize = 32;
const MAX_FIELD_NAME_LEN: usize = 64;

// Bits of an entry's flags.
const IS_POINTER: u64 = 1 << 1;
const IS_OFFSET: u64 = 1 << 2 | 1 << 3;
const ARRAY_KIND: u64 = 7 << 4;
const FIXED_ARRAY: u64 = 1 << 4;
const IS_HIDDEN: u64 = 1 << 9;
const ROLE: u64 = 3 << 10;
const IS_MESSAGE: u64 = 1 << 10;

static SCHEMAS: Table<Schema, 8192> = Table::new();
/// NVTX leaves the ids from 2^32 on to the tool. The count guards no other data.
static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 32);

/// The fields of a structure that ringtap can read.
struct Schema {
    domain: usize,
    id: u64,
    fields: Vec<Field>,
    /// Whether another layout has been registered under this id. It guards no other data, and a
    /// program must itself order a registration before the events that use it.
    is_ambiguous: AtomicBool,
}

#[derive(Clone, PartialEq)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) offset: usize,
    pub(super) kind: Kind,
    /// Whether it holds the event's message.
    pub(super) is_message: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Signed(usize),
    Unsigned(usize),
    Real(usize),
    TextPointer,
    TextInPlace(usize),
    RegisteredText,
}

impl Keyed for Schema {
    type Key<'a> = (usize, u64);

    fn has_key(&self, key: (usize, u64)) -> bool {
        (self.domain, self.id) == key
    }
}

impl Kind {
    /// Returns the kind of one of NVTX's predefined types.
    pub(super) fn of(code: u64) -> Option<Self> {
        Some(match code {
            1 | 11 => Self::Signed(1),
            2 | 12 | 32 => Self::Unsigned(1),
            3 | 13 => Self::Signed(2),
            4 | 14 => Self::Unsigned(2),
            5 | 15 => Self::Signed(4),
            6 | 16 => Self::Unsigned(4),
            7 | 9 | 17 => Self::Signed(8),
            8 | 10 | 18 | 22 | 23 => Self::Unsigned(8),
            19 | 43 => Self::Real(4),
            20 | 44 => Self::Real(8),
            75 | 76 => Self::TextPointer,
            80 => Self::RegisteredText,
            _ => return None,
        })
    }

    fn len(self) -> usize {
        match self {
            Self::Signed(len) | Self::Unsigned(len) | Self::Real(len) | Self::TextInPlace(len) => {
                len
            }
            Self::TextPointer | Self::RegisteredText => size_of::<usize>(),
        }
    }
}

/// Remembers a schema, and returns its id.
pub(super) fn register(domain: &'static Domain, attributes: &SchemaAttributes) -> u64 {
    let id = attributes.schema_id().unwrap_or_else(|| NEXT_ID.fetch_add(1, Ordering::Relaxed));
    // Only one member of a union is valid, and reading another could follow a wild pointer.
    let fields = if attributes.is_union() { Vec::new() } else { readable_fields(attributes) };
    let make =
        || Schema { domain: domain.key(), id, fields: fields.clone(), is_ambiguous: false.into() };
    let schema = SCHEMAS.find_or_add((domain.key(), id), make);
    if let Some(schema) = schema.filter(|schema| schema.fields != fields) {
        schema.is_ambiguous.store(true, Ordering::Relaxed);
    }
    id
}

/// Returns the readable fields of a schema, or `None` if it has not been registered.
pub(super) fn fields(domain: &'static Domain, id: u64) -> Option<&'static [Field]> {
    let schema = SCHEMAS.find((domain.key(), id))?;
    Some(if schema.is_ambiguous.load(Ordering::Relaxed) { &[] } else { &schema.fields })
}

fn readable_fields(attributes: &SchemaAttributes) -> Vec<Field> {
    let mut fields = Vec::new();
    // Where the previous field ends. It is `None` after one of unknown size.
    let mut end = Some(0);
    for entry in attributes.entries().take(MAX_FIELDS) {
        let layout = layout_of(entry);
        let packed = |alignment: usize| alignment.min(attributes.pack_alignment().unwrap_or(8));
        let offset = match entry.offset {
            0 => end.zip(layout).and_then(|(end, (_, _, alignment)): (usize, _)| {
                end.checked_next_multiple_of(packed(alignment))
            }),
            given => Some(given as usize),
        };
        end = offset.zip(layout).and_then(|(offset, (_, len, _))| offset.checked_add(len));
        if let (Some(offset), Some((Some(kind), ..))) = (offset, layout)
            && entry.flags & IS_HIDDEN == 0
        {
            let name = entry.name.bytes();
            let name = String::from_utf8_lossy(&name[..name.len().min(MAX_FIELD_NAME_LEN)]).into();
            fields.push(Field { name, offset, kind, is_message: entry.flags & ROLE == IS_MESSAGE });
        }
    }
    fields
}

/// Returns an entry's kind if it can be read, its size and its alignment. Returns `None` if its size is
/// not known.
fn layout_of(entry: &SchemaEntry) -> Option<(Option<Kind>, usize, usize)> {
    const POINTER: usize = size_of::<usize>();
    let kind = Kind::of(entry.kind)?;
    let len = usize::try_from(entry.len).ok()?;
    let is_text = kind == Kind::TextPointer;
    match (entry.flags & (IS_POINTER | IS_OFFSET), entry.flags & ARRAY_KIND) {
        (0 | IS_POINTER, 0) if is_text && len == 0 => Some((Some(kind), POINTER, POINTER)),
        (0, 0 | FIXED_ARRAY) if is_text => Some((Some(Kind::TextInPlace(len)), len, 1)),
        (0, 0) => Some((Some(kind), kind.len(), kind.len())),
        (0, FIXED_ARRAY) => Some((None, kind.len().checked_mul(len)?, kind.len())),
        (IS_POINTER, _) => Some((None, POINTER, POINTER)),
        _ => None,
    }
}
