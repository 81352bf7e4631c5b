//! The five slot layouts, and how each becomes an [`Event`].

use std::fmt;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};
use ringtap_model::{Category, Event, Name, nixl};

use crate::event;
use crate::header::HEADER_LEN;

/// How a ring's slots are laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// NIXL 1.0.1 and earlier: 56 bytes, with a timestamp.
    V1,
    /// ringtap and NIXL 1.1.0: 48 bytes, with a name.
    V2,
    /// NIXL 1.2.0: 16 bytes with an event code, and still stamped version 2.
    V2Coded,
    /// NIXL 1.3: 16 bytes, with no category.
    V3,
    /// NIXL 1.4 and 1.5: as [`V3`](Self::V3), with one more code.
    V4,
}

/// A slot of [`Layout::V1`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TimedSlot {
    timestamp_us: u64,
    event: [u64; 6],
}

/// A slot of [`Layout::V2Coded`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CodedSlot {
    category: Category,
    code: u32,
    value: u64,
}

/// A slot of [`Layout::V3`] or [`Layout::V4`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BareSlot {
    code: u32,
    padding: u32,
    value: u64,
}

pin_layout!(TimedSlot, size 56, align 8, { timestamp_us: 0, event: 8 });
pin_layout!(CodedSlot, size 16, align 8, { category: 0, code: 4, value: 8 });
pin_layout!(BareSlot, size 16, align 8, { code: 0, padding: 4, value: 8 });

/// Event codes are lower than the byte for a space. That distinguishes a code from the start of a
/// name.
const PLAUSIBLE_CODES: u32 = b' ' as u32;

impl Layout {
    /// Every layout, oldest first.
    pub const ALL: &[Self] = &[Self::V1, Self::V2, Self::V2Coded, Self::V3, Self::V4];

    /// Returns the name that `info` prints and `--layout` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::V2 => "v2",
            Self::V2Coded => "v2-coded",
            Self::V3 => "v3",
            Self::V4 => "v4",
        }
    }

    /// Returns the version that the header of such a ring holds.
    pub const fn version(self) -> u32 {
        match self {
            Self::V1 => 1,
            Self::V2 | Self::V2Coded => 2,
            Self::V3 => 3,
            Self::V4 => 4,
        }
    }

    /// Returns the length of a slot in bytes.
    pub const fn slot_len(self) -> u64 {
        (match self {
            Self::V1 => size_of::<TimedSlot>(),
            Self::V2 => size_of::<Event>(),
            Self::V2Coded => size_of::<CodedSlot>(),
            Self::V3 | Self::V4 => size_of::<BareSlot>(),
        }) as u64
    }

    /// Returns the offset of slot `index`. For an `index` equal to the capacity, that is the length
    /// of a file that NIXL wrote.
    pub const fn slot_offset(self, index: u64) -> u64 {
        HEADER_LEN.saturating_add(index.saturating_mul(self.slot_len()))
    }

    /// Returns the event in a copy of one slot, or `None` if `slot` has the wrong length.
    #[inline]
    pub fn decode(self, slot: &[u8]) -> Option<Event> {
        Some(match self {
            Self::V1 => event::from_slot(&read::<TimedSlot>(slot)?.event),
            Self::V2 => event::from_slot(&read(slot)?),
            Self::V2Coded => {
                let CodedSlot { category, code, value } = read(slot)?;
                let (_, name) = self.coded_event(code);
                Event::new(category, name, value)
            }
            Self::V3 | Self::V4 => {
                let BareSlot { code, value, .. } = read(slot)?;
                let (category, name) = self.coded_event(code);
                Event::new(category, name, value)
            }
        })
    }

    /// Returns whether a copy of one slot looks like one that a writer of this layout produces.
    pub fn is_plausible(self, slot: &[u8]) -> bool {
        match self {
            Self::V1 | Self::V2 => self.decode(slot).is_some_and(|event| {
                let name = event.name.as_bytes();
                (1..=Name::MAX_LEN).contains(&name.len())
                    && name[0] >= b' '
                    && str::from_utf8(name).is_ok()
            }),
            Self::V2Coded => read::<CodedSlot>(slot).is_some_and(|slot| {
                slot.code < PLAUSIBLE_CODES && slot.category.number() < PLAUSIBLE_CODES
            }),
            Self::V3 | Self::V4 => {
                read::<BareSlot>(slot).is_some_and(|slot| slot.code < PLAUSIBLE_CODES)
            }
        }
    }

    #[inline]
    fn coded_event(self, code: u32) -> (Category, Name) {
        let known = if self == Self::V4 { nixl::EVENTS.len() } else { nixl::EVENTS_BEFORE_V4 };
        nixl::EVENTS[..known].get(code as usize).copied().unwrap_or_else(|| unknown_event(code))
    }
}

#[cold]
fn unknown_event(code: u32) -> (Category, Name) {
    // The text has at most 24 bytes, so it is always a valid name.
    let name = Name::new(&format!("unknown_event_{code}")).unwrap_or(Name::zeroed());
    (Category::from_number(code), name)
}

#[inline]
fn read<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes).ok()
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The error for text that names no [`Layout`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unknown layout {0:?}: expected v1, v2, v2-coded, v3 or v4")]
pub struct UnknownLayout(String);

impl FromStr for Layout {
    type Err = UnknownLayout;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.iter().find(|layout| layout.name().eq_ignore_ascii_case(text));
        found.copied().ok_or_else(|| UnknownLayout(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bare(layout: Layout, code: u32) -> String {
        let slot = BareSlot { code, padding: 0xdead_beef, value: 7 };
        let event = layout.decode(bytemuck::bytes_of(&slot)).unwrap();
        format!("{},{},{}", event.category, event.name, event.value)
    }

    #[test]
    fn a_code_is_known_only_from_its_release_on() {
        assert_eq!(bare(Layout::V4, 20), "SYSTEM,agent_telemetry_events_dropped,7");
        assert_eq!(bare(Layout::V3, 20), "UNKNOWN_20,unknown_event_20,7");
        assert_eq!(bare(Layout::V3, 19), "ERROR,agent_err_no_telemetry,7");
        assert_eq!(bare(Layout::V4, u32::MAX), "UNKNOWN_4294967295,unknown_event_4294967295,7");
    }

    #[test]
    fn a_slot_of_the_wrong_length_is_not_decoded() {
        for layout in Layout::ALL {
            assert_eq!(layout.decode(&[0; 15]), None);
        }
    }
}
