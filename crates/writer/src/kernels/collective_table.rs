//! Gives groups their blocks in the heap, and collectives their slots.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ringtap_core::atomic::AtomicU64;
use ringtap_core::atomic::Ordering::{Relaxed, Release};
use ringtap_core::collectives::{self, Entered, GroupWord, MAX_GROUPS, MAX_MEMBERS, Slot, Status};
use ringtap_core::heap::{BLOCK_WORDS, HeapWord};
use ringtap_core::mapping::WORD;
use ringtap_model::collectives::Group;

use super::slot_table::{SlotTable, Ticket};
use crate::lanes::Lanes;

const SLOTS: usize = if cfg!(ringtap_loom) { 2 } else { 2048 };

#[derive(Debug)]
pub(super) struct CollectiveTable {
    lanes: Arc<Lanes>,
    /// It is made with the first group.
    slots: OnceLock<SlotTable>,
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
            self.slots.set(SlotTable::new(&self.lanes, HeapWord::Collectives, SLOTS)?).ok()?;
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

    /// Shows a collective as open, and gives it its number. Returns `None` if too many are open.
    pub(super) fn open(&self, mut entered: Entered) -> Option<Ticket> {
        let slots = self.slots.get()?;
        let ticket = slots.take()?;
        entered.number = ticket.number;
        Slot(slots.words(&self.lanes, ticket)?).open(&entered);
        Some(ticket)
    }

    pub(super) fn close(&self, ticket: Ticket, duration_ns: u64, status: Status) {
        let Some(slots) = self.slots.get() else { return };
        if let Some(words) = slots.words(&self.lanes, ticket) {
            Slot(words).close(ticket.number, duration_ns, status);
        }
        slots.free(ticket);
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
            let numbered = table.slots.get().unwrap().numbered();
            assert_eq!(found.stored.len() as u64 + found.overwritten, numbered);
            for stored in found.stored {
                let words = [stored.collective.bytes, stored.start_ns, stored.duration_ns];
                assert_eq!(words, [stored.collective.sequence; 3]);
            }
        });
    }
}
