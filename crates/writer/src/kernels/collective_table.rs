//! Gives groups their blocks in the heap, and collectives their slots.
//!
//! Slots are used in turn, so the table holds the newest collectives. A slot is passed over for as long
//! as its collective is open.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ringtap_core::atomic::AtomicU64;
use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release};
use ringtap_core::collectives::{
    self, Entered, GroupWord, MAX_GROUPS, MAX_MEMBERS, SLOT_WORDS, Slot, Status,
};
use ringtap_core::heap::{BLOCK, BLOCK_WORDS, HeapWord};
use ringtap_core::mapping::WORD;
use ringtap_model::collectives::Group;

use crate::lanes::Lanes;

const SLOTS: usize = if cfg!(ringtap_loom) { 2 } else { 2048 };
/// Half of the slots stay for finished collectives, which also keeps the search for a slot short.
const MAX_OPEN: u64 = SLOTS as u64 / 2;

#[derive(Debug)]
pub(super) struct CollectiveTable {
    lanes: Arc<Lanes>,
    /// It is made with the first group.
    slots: OnceLock<Slots>,
    groups: Mutex<Groups>,
}

/// What only the thread that is adding a group uses.
#[derive(Debug, Default)]
struct Groups {
    newest_block: u64,
    count: usize,
    /// The members that all the groups list. It is limited, or long lists would take the names' room.
    listed: usize,
    /// It stays set even if room appears. A later group of the same name would otherwise get the
    /// generation that the other ranks gave to the group that was left out.
    is_full: bool,
}

/// The counts here guard no other data.
#[derive(Debug)]
struct Slots {
    first_block: u64,
    /// 1 for each slot whose collective is open. It is private, because the file can be changed.
    is_taken: Box<[AtomicU64]>,
    open: AtomicU64,
    next_index: AtomicU64,
    next_number: AtomicU64,
}

/// The slot of an open collective.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ticket {
    index: usize,
    number: u64,
}

impl CollectiveTable {
    pub(super) fn new(lanes: Arc<Lanes>) -> Self {
        Self { lanes, slots: OnceLock::new(), groups: Mutex::default() }
    }

    /// Stores a group, and returns its block. Its members are left out if there is no room for them.
    /// Returns `None` if there is no room at all.
    pub(super) fn add_group(&self, group: Group) -> Option<u64> {
        if self.lanes.is_inherited() {
            return None;
        }
        let mut groups = self.groups.lock().unwrap_or_else(PoisonError::into_inner);
        if groups.is_full {
            return None;
        }
        let block = self.store_group(&mut groups, group);
        groups.is_full = block.is_none() || groups.count == MAX_GROUPS;
        block
    }

    fn store_group(&self, groups: &mut Groups, mut group: Group) -> Option<u64> {
        if self.slots.get().is_none() {
            self.slots.set(self.make_slots()?).ok()?;
        }
        if groups.listed + group.members.len() > MAX_MEMBERS {
            group.members.clear();
        }
        let (block, words) = self.take_for(&group).or_else(|| {
            group.members.clear();
            self.take_for(&group)
        })?;
        collectives::fill_group(words, groups.newest_block, &group);
        // Release: pairs with the acquire in `heap::follow`, and shows the group.
        self.lanes.heap()[HeapWord::NewestGroup].store(block, Release);
        groups.newest_block = block;
        groups.count += 1;
        groups.listed += group.members.len();
        Some(block)
    }

    fn take_for(&self, group: &Group) -> Option<(u64, &[AtomicU64])> {
        let len = collectives::group_words(group.name.len(), group.members.len());
        let block = self.lanes.take_for_name(len as u64 * WORD, false)?;
        Some((block, self.lanes.heap().words().get(block as usize * BLOCK_WORDS..)?.get(..len)?))
    }

    fn make_slots(&self) -> Option<Slots> {
        let block = self.lanes.take_for_name((1 + SLOTS as u64) * BLOCK, false)?;
        let [count] = self.lanes.heap().block(block)?;
        count.store(SLOTS as u64, Relaxed);
        // Release: pairs with the acquire in `heap::follow`, and shows the number of slots.
        self.lanes.heap()[HeapWord::Collectives].store(block, Release);
        Some(Slots {
            first_block: block + 1,
            is_taken: (0..SLOTS).map(|_| AtomicU64::new(0)).collect(),
            open: AtomicU64::new(0),
            next_index: AtomicU64::new(0),
            next_number: AtomicU64::new(0),
        })
    }

    /// Shows a collective as open, and gives it its number. Returns `None` if too many are open.
    pub(super) fn open(&self, mut entered: Entered) -> Option<Ticket> {
        let slots = self.slots.get()?;
        let admit = |open: u64| (open < MAX_OPEN).then_some(open + 1);
        slots.open.fetch_update(Relaxed, Relaxed, admit).ok()?;
        let index = loop {
            let index = slots.next_index.fetch_add(1, Relaxed) as usize % SLOTS;
            // Acquire: pairs with the release in `close`, so this thread's stores come after that one's.
            if slots.is_taken[index].swap(1, Acquire) == 0 {
                break index;
            }
        };
        entered.number = slots.next_number.fetch_add(1, Relaxed);
        self.slot(slots, index)?.open(&entered);
        Some(Ticket { index, number: entered.number })
    }

    pub(super) fn close(&self, ticket: Ticket, duration_ns: u64, status: Status) {
        let Some(slots) = self.slots.get() else { return };
        if let Some(slot) = self.slot(slots, ticket.index) {
            slot.close(ticket.number, duration_ns, status);
        }
        // Release: pairs with the acquire in `open`.
        slots.is_taken[ticket.index].store(0, Release);
        slots.open.fetch_sub(1, Relaxed);
    }

    fn slot(&self, slots: &Slots, index: usize) -> Option<Slot<'_>> {
        self.lanes.heap().block::<SLOT_WORDS>(slots.first_block + index as u64).map(Slot)
    }

    /// Notes that the process has entered this collective of the group at `block`.
    pub(super) fn note_sequence(&self, block: u64, sequence: u64) {
        if let Some(words) = self.lanes.heap().block::<BLOCK_WORDS>(block) {
            // Relaxed: the release in `Slot::open` shows it to a reader that finds the collective.
            words[GroupWord::LastSequence as usize].fetch_max(sequence, Relaxed);
        }
    }
}

#[cfg(all(test, ringtap_loom))]
mod loom_models {
    use ringtap_core::lanes::timeline::Head;
    use ringtap_model::collectives::Parties;

    use super::*;
    use crate::lanes::loom_support::{lanes_with, model};

    /// Records a collective whose sequence number, bytes, start and duration are all `value`.
    fn record(table: &CollectiveTable, group: u64, value: u64) {
        let entered = Entered {
            number: 0,
            head: Head(0),
            group,
            sequence: value,
            parties: Parties::All,
            bytes: value,
            start_ns: value,
        };
        if let Some(ticket) = table.open(entered) {
            table.close(ticket, value, Status::Succeeded);
        }
    }

    #[test]
    fn a_collectives_slot_passes_to_another_thread() {
        model(2, || {
            let table = Arc::new(CollectiveTable::new(lanes_with(|_| {})));
            let group = table.add_group(Group::default()).unwrap();
            let other = loom::thread::spawn({
                let table = table.clone();
                move || record(&table, group, 1)
            });
            // There are two slots, so the last of the three collectives reuses the first one's.
            record(&table, group, 2);
            record(&table, group, 3);
            other.join().unwrap();
            let found = table.lanes.heap().collectives().unwrap();
            let numbered = table.slots.get().unwrap().next_number.load(Relaxed);
            assert_eq!(found.stored.len() as u64 + found.overwritten, numbered);
            for stored in found.stored {
                let words = [stored.collective.bytes, stored.start_ns, stored.duration_ns];
                assert_eq!(words, [stored.collective.sequence; 3]);
            }
        });
    }
}
