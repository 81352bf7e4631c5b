//! Remembers each allocation's size and device, because the call that frees it gives neither.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use foldhash::fast::FixedState;
use ringtap_writer::device::Device;

use crate::in_use::InUse;

/// Further allocations and mappings are not counted while this many are live.
const MAX_LIVE: usize = 1 << 18;

/// What the program knows an allocation by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Allocation {
    Address(u64),
    /// Memory from `cuMemCreate`. It lasts until it is both released and unmapped.
    Handle(u64),
}

#[derive(Default)]
pub(super) struct Allocations {
    live: HashMap<Allocation, Arc<InUse>, FixedState>,
    /// By the addresses at which they start.
    mappings: BTreeMap<u64, Arc<InUse>>,
}

impl Allocations {
    fn has_room(&self) -> bool {
        self.live.len() + self.mappings.len() < MAX_LIVE
    }

    pub(super) fn add(&mut self, allocation: Allocation, device: &Device, bytes: u64) {
        // Destroying a context frees its memory with no call for each allocation.
        self.remove(allocation);
        if self.has_room() {
            self.live.insert(allocation, Arc::new(InUse::record(device.clone(), bytes)));
        }
    }

    pub(super) fn remove(&mut self, allocation: Allocation) {
        self.live.remove(&allocation);
    }

    pub(super) fn map(&mut self, address: u64, handle: u64) {
        if let Some(memory) = self.live.get(&Allocation::Handle(handle)).filter(|_| self.has_room())
        {
            self.mappings.insert(address, memory.clone());
        }
    }

    pub(super) fn unmap(&mut self, address: u64, bytes: u64) {
        self.mappings
            .extract_if(address..address.saturating_add(bytes), |_, _| true)
            .for_each(drop);
    }
}
