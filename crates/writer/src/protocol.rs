//! The steps that both writers share. `docs/format.md` describes the whole protocol.

use ringtap_core::atomic::{Ordering, fence};
use ringtap_core::control::unmask_after;
use ringtap_core::shared::{SharedRing, Slot};
use ringtap_core::stamp::Stamp;

use crate::Event;

/// Returns the highest position at which a batch may end without overwriting events that have not
/// been consumed. This applies in drop mode.
///
/// `read_pos` is a slot index and not a position, so `claim` decides which lap it is in. A stale
/// `claim` can only make the result too low.
#[inline]
pub(crate) fn consumer_limit(ring: &SharedRing, claim: u64) -> u64 {
    // Acquire: pairs with the consumer's release of `read_pos`, which means that the consumer has
    // finished with the slots before it.
    let read_pos = ring.cursors().read_pos.load(Ordering::Acquire);
    unmask_after(read_pos.wrapping_sub(1), claim, ring.mask())
}

/// In overwrite mode, moves `read_pos` so that NIXL's readers see the newest events before `end`.
#[inline(always)]
pub(crate) fn evict_for(ring: &SharedRing, end: u64) {
    if end > ring.mask() {
        // The release store of `write_pos` that follows makes this store visible.
        ring.cursors().read_pos.store(end.wrapping_add(1) & ring.mask(), Ordering::Relaxed);
        step!(Evicted);
    }
}

/// Writes a claimed batch, except for the stamp of its first slot.
///
/// Returns the first slot. The caller commits the batch by stamping that slot.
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

/// Makes every event before `end` visible to readers that use only the header, such as NIXL's.
#[inline(always)]
pub(crate) fn store_write_pos(ring: &SharedRing, end: u64) {
    // Release: pairs with those readers' acquire of `write_pos`, and makes the slots before it
    // visible.
    ring.cursors().write_pos.store(end & ring.mask(), Ordering::Release);
    step!(StoredWritePos);
}
