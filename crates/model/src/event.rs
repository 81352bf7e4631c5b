use bytemuck::{Pod, Zeroable};

use crate::{Category, Name};

/// One row of telemetry, laid out as a version 2 slot.
///
/// An event has no timestamp, because reading a clock costs as much as several emits. A duration is
/// recorded as an event's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Event {
    /// What the event is about.
    pub category: Category,
    /// What was measured.
    pub name: Name,
    /// Always zero here. In a file, these bytes hold a stamp in ringtap's rings, and garbage in
    /// NIXL's.
    padding: u32,
    /// One reading, never a running total.
    pub value: u64,
}

impl Event {
    /// Creates an event, for example to emit as part of a batch.
    #[inline]
    pub const fn new(category: Category, name: Name, value: u64) -> Self {
        Self { category, name, padding: 0, value }
    }
}
