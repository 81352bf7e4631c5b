use bytemuck::{Pod, Zeroable};

use crate::{Category, Name};

/// One row of telemetry, laid out as a version 2 slot.
///
/// It has no timestamp: a clock read costs several emits, and durations are values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Event {
    /// What it is about.
    pub category: Category,
    /// What was measured.
    pub name: Name,
    /// Zero here. In a file it is a stamp in our rings, and garbage in NIXL's.
    padding: u32,
    /// One reading, never a running total.
    pub value: u64,
}

pin_layout!(Event, size 48, align 8, { category: 0, name: 4, padding: 36, value: 40 });

impl Event {
    /// An event, ready for a batch.
    #[inline]
    pub const fn new(category: Category, name: Name, value: u64) -> Self {
        Self { category, name, padding: 0, value }
    }

    /// The event in a copy of a slot, without its padding or whatever follows its name.
    #[inline(always)]
    pub(crate) fn from_slot(words: &[u64; 6]) -> Self {
        let mut event = Self::unpadded(words);
        event.clean_name();
        event
    }

    #[inline(always)]
    pub(crate) fn unpadded(&[a, b, c, d, stamped, value]: &[u64; 6]) -> Self {
        bytemuck::cast([a, b, c, d, u64::from(stamped as u32), value])
    }

    #[inline(always)]
    pub(crate) fn clean_name(&mut self) {
        #[cold]
        fn clean(name: &mut Name) {
            *name = Name::from_field(bytemuck::cast(*name));
        }
        if !self.name.is_clean() {
            clean(&mut self.name);
        }
    }
}
