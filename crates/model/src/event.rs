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

impl Event {
    /// An event, ready for a batch.
    #[inline]
    pub const fn new(category: Category, name: Name, value: u64) -> Self {
        Self { category, name, padding: 0, value }
    }
}
