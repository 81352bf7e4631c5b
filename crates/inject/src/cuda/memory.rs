//! Remembers each allocation's size and device, because the call that frees it gives neither.

use std::collections::HashMap;

use foldhash::fast::FixedState;
use ringtap_writer::device::Device;

/// Further allocations are not counted while this many are live.
const MAX_LIVE: usize = 1 << 18;

/// What the program knows an allocation by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Allocation {
    Address(u64),
    /// Memory from `cuMemCreate`, which has no address of its own.
    Handle(u64),
}

#[derive(Default)]
pub(super) struct Allocations(HashMap<Allocation, (&'static Device, u64), FixedState>);

impl Allocations {
    pub(super) fn add(&mut self, allocation: Allocation, device: &'static Device, bytes: u64) {
        // Destroying a context frees its memory with no call for each allocation.
        self.remove(allocation);
        if self.0.len() < MAX_LIVE {
            self.0.insert(allocation, (device, bytes));
            device.record_allocation(bytes);
        }
    }

    pub(super) fn remove(&mut self, allocation: Allocation) {
        if let Some((device, bytes)) = self.0.remove(&allocation) {
            device.record_deallocation(bytes);
        }
    }
}
