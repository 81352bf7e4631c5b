//! Advances `write_pos` in order when several threads write, for readers that use only the header.

use ringtap_core::atomic::Ordering;
use ringtap_core::control::Control;
use ringtap_core::shared::SharedRing;
use ringtap_core::stamp::Stamp;
use ringtap_model::Mode;

use crate::protocol;

/// Moves the header's cursors to `end`.
///
/// The caller must have the right to publish: either its batch starts at `published`, or it has set
/// the busy bit.
#[inline(always)]
pub(crate) fn publish(ring: &SharedRing, end: u64) {
    if ring.mode() == Mode::Overwrite {
        protocol::evict_for(ring, end);
    }
    protocol::store_write_pos(ring, end);
    // Release: pairs with each acquire of `published`. It passes the right to publish to the next
    // thread, and makes the slots before `end` visible.
    ring.control().published.store(end, Ordering::Release);
    step!(Published);
}

/// Publishes the consecutive batches that were committed out of order, and so stamped LEFT.
///
/// It stops at the first batch that starts `slots` or more slots ahead. It tries only once, and
/// does nothing if another thread is publishing.
#[cold]
pub(crate) fn help(ring: &SharedRing, slots: u64) {
    let published = &ring.control().published;
    let start = published.load(Ordering::Relaxed);
    if start & Control::BUSY != 0 || ring.slot(start).stamp() != Stamp::left(start) {
        return;
    }
    // Acquire: pairs with the release in `publish`, so that `write_pos` is stored in order.
    if published
        .compare_exchange(start, start | Control::BUSY, Ordering::Acquire, Ordering::Relaxed)
        .is_err()
    {
        return;
    }
    step!(TookBusyBit);
    let mut passed = 1;
    while passed < ring.mask() {
        let position = start + passed;
        let stamp = ring.slot(position).stamp();
        let same_batch = stamp == Stamp::continuation(position);
        if !same_batch && (passed >= slots || stamp != Stamp::left(position)) {
            break;
        }
        passed += 1;
    }
    publish(ring, start + passed);
}

/// Publishes the committed batches. It stops after one lap of the ring, because other threads may
/// still be writing.
pub(crate) fn flush(ring: &SharedRing) {
    help(ring, ring.mask());
}
