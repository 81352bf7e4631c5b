//! The ranges that have an id, and that any thread may end.
//!
//! The program keeps the ids, so an id that is stale or made up must do no harm.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use ringtap_writer::WarnOnce;
use ringtap_writer::kernel::Execution;

use super::names::Name;

const SLOTS: usize = 16_384;
/// Half of the slots stay free, so that the search for one is short.
const MAX_OPEN: u64 = SLOTS as u64 / 2;
/// What a slot's id is while its range is being ended. No range has this id.
const ENDING: u64 = u64::MAX;

pub(super) type Range = (&'static Name, Execution<'static>);

/// The range with an id is in the slot `id % SLOTS`.
static RANGES: [Slot; SLOTS] =
    [const { Slot { id: AtomicU64::new(0), range: Mutex::new(None) } }; SLOTS];
/// These counts guard no other data.
static NEXT_ID: AtomicU64 = AtomicU64::new(0);
static OPEN: AtomicU64 = AtomicU64::new(0);

struct Slot {
    /// It is 0 if the slot is free. The thread that changes it is the only one that then takes the lock,
    /// so nobody waits for a lock that a fork has left held.
    id: AtomicU64,
    /// It is boxed so that the empty table is all zeroes, and takes no room in the library's file.
    range: Mutex<Option<Box<Range>>>,
}

/// Keeps the range that `start` returns, and returns its id. Returns 0 if there is no room for it.
pub(super) fn add(start: impl FnOnce() -> Range) -> u64 {
    static TOO_MANY: WarnOnce = WarnOnce::new();
    let admit = |open: u64| (open < MAX_OPEN).then_some(open + 1);
    if OPEN.fetch_update(Ordering::Relaxed, Ordering::Relaxed, admit).is_err() {
        TOO_MANY.warn(format_args!(
            "{MAX_OPEN} NVTX ranges have not ended, so new ones are not recorded"
        ));
        return 0;
    }
    loop {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed) + 1;
        let slot = &RANGES[id as usize % SLOTS];
        // Acquire: pairs with the release in `take`, so the lock is seen to be free.
        if slot.id.compare_exchange(0, id, Ordering::Acquire, Ordering::Relaxed).is_ok() {
            let range = Box::new(start());
            if let Ok(mut place) = slot.range.try_lock() {
                *place = Some(range);
            }
            return id;
        }
    }
}

/// Removes the range with this id. Returns `None` if there is none.
pub(super) fn take(id: u64) -> Option<Box<Range>> {
    if id == 0 || id == ENDING {
        return None;
    }
    let slot = &RANGES[id as usize % SLOTS];
    // Relaxed: the lock shows the range.
    slot.id.compare_exchange(id, ENDING, Ordering::Relaxed, Ordering::Relaxed).ok()?;
    let range = slot.range.try_lock().ok().and_then(|mut place| place.take());
    // Release: pairs with the acquire in `add`.
    slot.id.store(0, Ordering::Release);
    OPEN.fetch_sub(1, Ordering::Relaxed);
    range
}
