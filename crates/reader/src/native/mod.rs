//! Reading ringtap's rings, by their stamps and 64-bit positions.
//!
//! `docs/format.md` defines the terms, and specifies the protocol under "Reading events".

mod cursor;
mod drops;
mod lanes;
mod slot_file;
mod snapshot;
mod streams;

pub use cursor::NativeCursor;
pub use lanes::LaneCursors;
pub(crate) use lanes::LaneScan;
use ringtap_core::atomic::{Ordering, acquire, fence};
use ringtap_core::control::unmask_before;
use ringtap_core::lanes::rows::Checkpoint;
use ringtap_core::lapping::Leads;
use ringtap_core::shared::{SharedRing, Slot, SlotCopy};
use ringtap_core::stamp::Stamp;
use ringtap_model::{Event, Mode};
pub(crate) use snapshot::{copy_words, snapshot};
pub(crate) use streams::Streams;

/// How many slots are copied between loads of `claim`. Each load takes that cache line from the
/// writer.
const SLOTS_PER_LAP_CHECK: u64 = 512;
/// How far ahead of the copy to prefetch.
const PREFETCH_SLOTS: u64 = 96;

/// Returns the next position that the writer will hand out.
fn claim(ring: &SharedRing) -> u64 {
    // Acquire: pairs with the writer's release of `claim`.
    acquire(&ring.control().claim)
}

/// Returns the oldest position that a ring with this `claim` still holds.
fn oldest(ring: &SharedRing, claim: u64) -> u64 {
    claim.saturating_sub(ring.mask())
}

/// Returns the position that `read_pos` stands for in drop mode. Any consumer may have stored
/// `read_pos`, including one that takes no lock.
fn released(ring: &SharedRing) -> u64 {
    let mut position = 0;
    // `claim` determines the lap. The result is right only if `read_pos` did not move meanwhile.
    for _ in 0..8 {
        // Acquire: pairs with the consumer's release of `read_pos`, so `claim` is no older.
        let read_pos = acquire(&ring.cursors().read_pos);
        position = unmask_before(read_pos, claim(ring), ring.mask());
        if ring.cursors().read_pos.load(Ordering::Relaxed) == read_pos {
            break;
        }
    }
    position
}

/// Returns where the last consumer of the version 2 slots left off.
fn load_checkpoint(ring: &SharedRing) -> Checkpoint {
    let control = ring.control();
    let released = if ring.mode() == Mode::Drop { released(ring) } else { 0 };
    Checkpoint {
        // Acquire: pairs with the release in `store_checkpoint`, and makes the two counts visible.
        position: acquire(&control.consumed).max(released),
        skipped: control.skipped.load(Ordering::Relaxed),
        drops_reported: control.drops_reported.load(Ordering::Relaxed),
    }
}

/// If the consumer is killed between these stores, a gap may be counted twice but is never missed.
fn store_checkpoint(ring: &SharedRing, checkpoint: Checkpoint) {
    let control = ring.control();
    control.skipped.store(checkpoint.skipped, Ordering::Relaxed);
    control.drops_reported.store(checkpoint.drops_reported, Ordering::Relaxed);
    // Release: pairs with the acquire in `load_checkpoint`.
    control.consumed.store(checkpoint.position, Ordering::Release);
}

/// Where [`copy_window`] puts the slots that it copies.
trait Window {
    fn clear(&mut self);

    /// Takes the copies of the slots from the position `start` on.
    fn extend(&mut self, start: u64, copies: impl Iterator<Item = SlotCopy>);
}

impl Window for Vec<SlotCopy> {
    fn clear(&mut self) {
        Vec::clear(self);
    }

    fn extend(&mut self, _start: u64, copies: impl Iterator<Item = SlotCopy>) {
        Extend::extend(self, copies);
    }
}

/// Turns slots into events as they are copied, which is one pass where a `Vec` of slots needs four.
struct EventWindow<'a> {
    events: &'a mut Vec<Event>,
    /// The first position whose slot was unfinished. The events from there on are not valid.
    first_unfinished: Option<u64>,
}

impl Window for EventWindow<'_> {
    fn clear(&mut self) {
        self.events.clear();
        self.first_unfinished = None;
    }

    fn extend(&mut self, start: u64, copies: impl Iterator<Item = SlotCopy>) {
        // These are calls so that the loop has branches, which cost less than conditional moves.
        #[cold]
        fn note_unfinished(first_unfinished: &mut Option<u64>, position: u64) {
            first_unfinished.get_or_insert(position);
        }
        #[cold]
        fn note_unclean(are_names_clean: &mut bool) {
            *are_names_clean = false;
        }
        let old_len = self.events.len();
        let mut are_names_clean = true;
        self.events.extend(copies.enumerate().map(|(index, slot)| {
            let position = start + index as u64;
            if !slot.stamp().is_for(position) {
                note_unfinished(&mut self.first_unfinished, position);
            }
            let (event, is_clean) = slot.raw_event();
            if !is_clean {
                note_unclean(&mut are_names_clean);
            }
            event
        }));
        if !are_names_clean {
            SlotCopy::clean_names(&mut self.events[old_len..]);
        }
    }
}

/// Copies up to `max` claimed slots that the writer has not lapped, and returns the position of the
/// first. That position is `from`, unless the writer has overwritten `from`.
fn copy_window(ring: &SharedRing, from: u64, max: u64, slots: &mut impl Window) -> u64 {
    let mut lead = 0;
    let mut leads = Leads::new(ring.mask());
    loop {
        let claim = claim(ring);
        let start = from.max(oldest(ring, claim).saturating_add(lead).min(claim));
        let end = claim.min(start.saturating_add(max));
        if copy_intact(ring, start, end, claim, slots) {
            return start;
        }
        lead = leads.advance();
    }
}

/// Copies the slots from `start` up to `end`. Returns `false` if the writer may have changed one of
/// them during the copy.
fn copy_intact(
    ring: &SharedRing,
    mut start: u64,
    end: u64,
    claim: u64,
    slots: &mut impl Window,
) -> bool {
    slots.clear();
    while start < end {
        let run = ring.slots_from(start);
        let len = (end - start).min(SLOTS_PER_LAP_CHECK).min(run.len() as u64);
        let stop = start + len;
        // Don't prefetch past `claim`, or the writer would have to take those cache lines back.
        let ahead = (claim - stop).min(PREFETCH_SLOTS) as usize;
        let copy = |slot: &Slot| {
            slot.prefetch_for_reading(ahead);
            slot.copy()
        };
        slots.extend(start, run[..len as usize].iter().map(copy));
        // Acquire: pairs with the writer's release fence after it claims. If the copy saw any of
        // a later lap's stores, the load below sees that lap's claim.
        fence(Ordering::Acquire);
        if ring.control().claim.load(Ordering::Relaxed).saturating_sub(start) > ring.mask() + 1 {
            return false;
        }
        start = stop;
    }
    true
}

/// Decides which of a series of consecutive slots hold committed events.
#[derive(Default)]
struct CommitTracker {
    /// Whether the previous slot was uncommitted. A batch's later slots are written before its
    /// first slot commits it, so they don't count if they follow an uncommitted slot.
    in_hole: bool,
}

impl CommitTracker {
    /// Returns whether the slot at `position` is committed. Call it for each slot, in order.
    fn is_committed(&mut self, position: u64, stamp: Stamp) -> bool {
        let is_committed = stamp.commits(position) || (stamp.is_for(position) && !self.in_hole);
        self.in_hole = !is_committed;
        is_committed
    }
}

/// A ring's loss accounting: each attempted event was delivered, is unread, or is lost.
pub(crate) struct EventCounts {
    pub(crate) attempted: u64,
    pub(crate) unread: u64,
    pub(crate) lost: u64,
    /// Whether a live writer is still writing the next unread slot.
    pub(crate) is_next_unfinished: bool,
}

impl EventCounts {
    pub(crate) fn of(ring: &SharedRing, writer_alive: bool) -> Self {
        let checkpoint = load_checkpoint(ring);
        let dropped = ring.control().dropped.load(Ordering::Relaxed);
        let claim = claim(ring);
        let start = checkpoint.position.clamp(oldest(ring, claim), claim);
        let overwritten = start.saturating_sub(checkpoint.position);
        let mut unfinished = 0;
        if !writer_alive {
            // Every slot before `write_pos` is committed, so only the later ones are checked.
            let write_pos = ring.cursors().write_pos.load(Ordering::Relaxed);
            let first_unpublished = unmask_before(write_pos, claim, ring.mask()).max(start);
            let mut commits = CommitTracker::default();
            for position in first_unpublished..claim {
                if !commits.is_committed(position, ring.slot(position).stamp()) {
                    unfinished += 1;
                }
            }
        }
        Self {
            attempted: claim.saturating_add(dropped),
            unread: claim - start - unfinished,
            lost: dropped
                .saturating_add(checkpoint.skipped)
                .saturating_add(overwritten + unfinished),
            // A lapped slot has the wrong stamp too, so the last test loads `claim` again.
            is_next_unfinished: writer_alive
                && start < claim
                && !ring.slot(start).stamp().is_for(start)
                && start >= oldest(ring, self::claim(ring)),
        }
    }
}
