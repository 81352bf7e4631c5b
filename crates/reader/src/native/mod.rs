//! Reading our own rings, by their stamps and 64-bit positions.

mod cursor;
mod snapshot;

pub use cursor::NativeCursor;
use ringtap_core::atomic::{Ordering, acquire, fence};
use ringtap_core::control::unmask_before;
use ringtap_core::shared::{SharedRing, SlotCopy};
use ringtap_model::Mode;
pub(crate) use snapshot::snapshot;

/// Slots copied between looks at `claim`. Each look takes that cache line from the writer.
const STRIDE: u64 = 512;
const PREFETCH_SLOTS: u64 = 96;

/// The next position that the writer will hand out.
fn claim(ring: &SharedRing) -> u64 {
    // Acquire: pairs with the writer's release of `claim`.
    acquire(&ring.control().claim)
}

/// The oldest position that a ring with this `claim` still holds.
fn oldest(ring: &SharedRing, claim: u64) -> u64 {
    claim.saturating_sub(ring.mask())
}

/// In drop mode, the position that `read_pos` stands for. Any consumer may have stored it.
fn released(ring: &SharedRing) -> u64 {
    let mut position = 0;
    // `claim` picks the lap, which is right only if `read_pos` stood still meanwhile.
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

/// What the consumers so far have left in the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Progress {
    position: u64,
    skipped: u64,
    drops_reported: u64,
}

impl Progress {
    fn load(ring: &SharedRing) -> Self {
        let control = ring.control();
        let released = if ring.mode() == Mode::Drop { released(ring) } else { 0 };
        Self {
            // Acquire: pairs with the release in `store`, and shows the two counts.
            position: acquire(&control.consumed).max(released),
            skipped: control.skipped.load(Ordering::Relaxed),
            drops_reported: control.drops_reported.load(Ordering::Relaxed),
        }
    }

    /// A consumer killed between these stores has counted a gap twice, never not at all.
    fn store(&self, ring: &SharedRing) {
        let control = ring.control();
        control.skipped.store(self.skipped, Ordering::Relaxed);
        control.drops_reported.store(self.drops_reported, Ordering::Relaxed);
        // Release: pairs with the acquire in `load`.
        control.consumed.store(self.position, Ordering::Release);
    }
}

/// Copies up to `max` claimed slots that no lap has touched, and gives the first one's position:
/// `from`, unless the writer has overwritten that.
fn copy_window(ring: &SharedRing, from: u64, max: u64, slots: &mut Vec<SlotCopy>) -> u64 {
    // A reader at the writer's heel would be lapped for ever, so each retry starts further ahead.
    let (mut lead, mut next_lead) = (0, ring.mask() / 64);
    loop {
        let claim = claim(ring);
        let start = from.max(oldest(ring, claim).saturating_add(lead).min(claim));
        if copy_intact(ring, start, claim.min(start.saturating_add(max)), claim, slots) {
            return start;
        }
        (lead, next_lead) = (next_lead, next_lead.saturating_mul(2) | 1);
    }
}

fn copy_intact(
    ring: &SharedRing,
    mut start: u64,
    end: u64,
    claim: u64,
    slots: &mut Vec<SlotCopy>,
) -> bool {
    slots.clear();
    while start < end {
        let stop = end.min(start.saturating_add(STRIDE));
        // Only slots that the writer has finished with: others it would have to take back.
        let ahead = (claim - stop).min(PREFETCH_SLOTS);
        slots.extend((start..stop).map(|position| {
            ring.slot(position + ahead).prefetch_for_reading();
            ring.slot(position).copy()
        }));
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

/// Tells, slot by slot in order, which hold committed events.
#[derive(Default)]
struct Commits {
    /// A batch's later slots are complete before it commits, so after a hole they don't count.
    in_hole: bool,
}

impl Commits {
    fn next(&mut self, position: u64, stamp: ringtap_core::stamp::Stamp) -> bool {
        self.in_hole = !(stamp.commits(position) || (stamp.is_for(position) && !self.in_hole));
        !self.in_hole
    }
}

/// Where every attempted event went.
pub(crate) struct Account {
    pub(crate) attempted: u64,
    pub(crate) unread: u64,
    pub(crate) lost: u64,
    pub(crate) unfinished: bool,
}

impl Account {
    pub(crate) fn of(ring: &SharedRing, writer_alive: bool) -> Self {
        let progress = Progress::load(ring);
        let dropped = ring.control().dropped.load(Ordering::Relaxed);
        let claim = claim(ring);
        let start = progress.position.clamp(oldest(ring, claim), claim);
        let evicted = start.saturating_sub(progress.position);
        let mut commits = Commits::default();
        let holes = match writer_alive {
            true => 0,
            false => {
                // All before `write_pos` is committed.
                let write_pos = ring.cursors().write_pos.load(Ordering::Relaxed);
                let unpublished = unmask_before(write_pos, claim, ring.mask()).max(start)..claim;
                unpublished.filter(|&at| !commits.next(at, ring.slot(at).stamp())).count() as u64
            }
        };
        Self {
            attempted: claim.saturating_add(dropped),
            unread: claim - start - holes,
            lost: dropped.saturating_add(progress.skipped).saturating_add(evicted + holes),
            unfinished: writer_alive
                && start < claim
                && !ring.slot(start).stamp().is_for(start)
                && start >= oldest(ring, self::claim(ring)),
        }
    }
}
