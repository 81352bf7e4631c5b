//! The steps that both writers share. `docs/format.md` gives the whole protocol.

use ringtap_core::atomic::{Ordering, fence};
use ringtap_core::control::unmask_after;
use ringtap_core::shared::{SharedRing, Slot};
use ringtap_core::stamp::Stamp;

use crate::Event;

/// In drop mode, the position at which the consumer leaves no more room.
///
/// `read_pos` is masked, so `claim` picks the lap. A stale `claim` only makes the result too low.
#[inline]
pub(crate) fn consumer_limit(ring: &SharedRing, claim: u64) -> u64 {
    // Acquire: pairs with the consumer's release of `read_pos`. It has finished with those slots.
    let read_pos = ring.cursors().read_pos.load(Ordering::Acquire);
    unmask_after(read_pos.wrapping_sub(1), claim, ring.mask())
}

/// In overwrite mode, moves `read_pos` so that NIXL's readers see the newest events before `end`.
#[inline(always)]
pub(crate) fn evict_for(ring: &SharedRing, end: u64) {
    if end > ring.mask() {
        // Shown by the release of `write_pos` that follows.
        ring.cursors().read_pos.store(end.wrapping_add(1) & ring.mask(), Ordering::Relaxed);
        step!(Evicted);
    }
}

/// Writes a claimed batch, but for the stamp of its first slot. It gives that slot, to commit it.
#[inline(always)]
pub(crate) fn write_uncommitted<'a>(
    ring: &'a SharedRing,
    start: u64,
    first: &Event,
    later: &[Event],
) -> &'a Slot {
    step!(Claimed);
    // Release: pairs with the acquire fence before a reader rechecks `claim`. A reader that has
    // copied any of the stores below sees this claim, and so knows that it was lapped.
    fence(Ordering::Release);
    let mut position = start;
    for event in later {
        position = position.wrapping_add(1);
        let slot = ring.slot(position);
        slot.fill(event);
        slot.seal(event, Stamp::continuation(position));
    }
    step!(WroteLaterSlots);
    let slot = ring.slot(start);
    slot.fill(first);
    step!(Filled);
    slot
}

/// Shows everything before `end` to readers that go by the header alone.
#[inline(always)]
pub(crate) fn store_write_pos(ring: &SharedRing, end: u64) {
    // Release: pairs with their acquire of `write_pos`, and shows the slots before it.
    ring.cursors().write_pos.store(end & ring.mask(), Ordering::Release);
    step!(StoredWritePos);
}
