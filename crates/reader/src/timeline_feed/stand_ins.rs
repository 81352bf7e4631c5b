//! Removes the executions that stand for collectives from a stream of the lanes' records.
//!
//! A thread opens a collective's slot, later logs its execution, and only then closes the slot. So a feed
//! reads the table, then the lanes, and then the table again. An execution in that copy of the lanes can
//! belong to a collective that the first reading found ended, or to one that the second finds still unread.
//! The feed returns the latter later, and until then the collective's number is *ahead*.

use foldhash::{HashMap, HashSet};
use ringtap_core::collectives::{Entered, Slot, Status};
use ringtap_core::lanes::Lane;
use ringtap_core::lanes::timeline::{Head, Record, RecordKind};
use ringtap_core::slot_cursor::{SlotPosition, SlotView};

#[derive(Debug, Default)]
pub(super) struct StandIns {
    /// The unread collectives whose executions have already been removed.
    ahead: HashSet<u64>,
}

impl StandIns {
    pub fn new(ahead: &[u64]) -> Self {
        Self { ahead: ahead.iter().copied().collect() }
    }

    pub fn ahead(&self) -> Vec<u64> {
        self.ahead.iter().copied().collect()
    }

    /// Removes the executions of the collectives that have `ended`, and of those that `position` has yet to
    /// pass. Returns whether one of the latter has ended.
    pub fn remove<'a>(
        &mut self,
        records: &mut Vec<Record>,
        ended: impl Iterator<Item = &'a Entered>,
        table: SlotView,
        position: &SlotPosition,
    ) -> bool {
        let mut has_ended = false;
        let mut expected = HashMap::<_, Vec<u64>>::default();
        let mut expect = |it: &Entered| {
            if !self.ahead.contains(&it.number) {
                expected.entry((it.head.name(), it.start_ns)).or_default().push(it.number);
            }
        };
        if !records.is_empty() {
            for (entered, status, _) in unread(table, position) {
                has_ended |= status != Status::Open;
                expect(&entered);
            }
            ended.for_each(expect);
        }
        // A coarse clock can give two executions the same start, so a collective removes only one.
        records.retain(|&[head, start_ns, _]| {
            let head = Head(head);
            let is_execution =
                matches!(head.kind(), Some(RecordKind::Execution | RecordKind::Failure));
            let numbers = expected.get_mut(&(head.name(), start_ns)).filter(|_| is_execution);
            let number = numbers.and_then(Vec::pop);
            self.ahead.extend(number);
            number.is_none()
        });
        self.ahead.retain(|&number| position.awaits(number));
        has_ended
    }

    /// Returns at most how many executions the lanes have counted whose collectives may yet be returned.
    pub fn in_transit(&self, table: SlotView, position: &SlotPosition, lanes: &[Lane]) -> u64 {
        let threads =
            HashSet::from_iter(lanes.iter().filter_map(|it| Some(it.header.thread()?.id)));
        // A thread without a lane counts its execution as missed, and then closes the slot.
        let may_be_counted = |(entered, status, _): &(Entered, Status, u64)| {
            let is_running = *status == Status::Open && threads.contains(&entered.head.thread_id());
            !is_running && !self.ahead.contains(&entered.number)
        };
        unread(table, position).filter(may_be_counted).count() as u64 + self.count_ahead()
    }

    pub fn count_ahead(&self) -> u64 {
        self.ahead.len() as u64
    }
}

fn unread(
    table: SlotView,
    position: &SlotPosition,
) -> impl Iterator<Item = (Entered, Status, u64)> {
    table.awaited(position).filter_map(|words| Slot(words).read())
}
