//! Streaming a ring's timeline from a position that the caller keeps.
//!
//! A feed does not count a loss when it happens. It counts what it has returned, and whatever else the ring
//! has counted up to the feed's position is lost. That also covers the records that are damaged.

mod names;
mod stand_ins;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ringtap_core::collectives::{self, Entered, Status};
use ringtap_core::devices::decode_execution;
use ringtap_core::extension::BadExtension;
use ringtap_core::heap::{Heap, HeapWord, MAX_LANES};
use ringtap_core::lanes::timeline::{Activities, Head, Record, add_ended_threads};
use ringtap_core::launches;
pub use ringtap_core::slot_cursor::SlotPosition;
use ringtap_core::slot_cursor::{SlotCursor, SlotView};
use ringtap_core::slots::Words;
use ringtap_model::devices::DeviceExecution;
use ringtap_model::spans::SpanRecord;
use ringtap_model::timeline::{Activity, Timeline};

use self::names::Names;
use self::stand_ins::StandIns;
use crate::timeline::{activity_of, open_timeline};
use crate::{Cause, Error, Ring, WriterState};

/// If the lanes hold more unread records than this, a poll takes only this many. It is as many as a ring of
/// the default shape can hold.
const RECORDS_PER_POLL: u64 = 1 << 17;

/// How far a [`TimelineFeed`] has read. The default is before the ring's first record.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimelinePosition {
    /// The position in each lane's log.
    pub lanes: Vec<u64>,
    /// The position in the table of collectives.
    pub collectives: SlotPosition,
    /// The unread collectives whose executions have already been passed.
    pub collectives_ahead: Vec<u64>,
    /// The position in the table of launches.
    pub launches: SlotPosition,
    /// How many executions, marks, values and collectives have been returned.
    pub activities_returned: u64,
    /// How many of those were collectives.
    pub collectives_returned: u64,
    /// How many executions on devices have been returned.
    pub launches_returned: u64,
}

/// What a poll has found.
#[derive(Debug, Default)]
pub struct Ended {
    /// The executions, marks, values and collectives, in no particular order.
    pub activities: Vec<Activity>,
    /// The executions on devices, each with its device's name.
    pub on_devices: Vec<(Arc<str>, DeviceExecution)>,
    /// The largest share of a log or a table that was unread. It is more than 1 if one had overflowed.
    pub fill: f64,
    /// Whether there was too much for one poll.
    pub has_more: bool,
}

/// What a feed will never return, since the ring was made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TimelineLosses {
    /// The executions, marks and values. A collective counts only if its execution is lost too.
    pub activities: u64,
    /// The collectives that were overwritten or found no room, even if their executions were returned.
    pub collectives: u64,
    /// The executions on devices that were overwritten. Those that found no room are left out.
    pub launches: u64,
}

/// Returns each activity and each execution on a device once, when it has ended. It never changes the file.
#[derive(Debug)]
pub struct TimelineFeed {
    lanes: Vec<u64>,
    collectives: SlotCursor,
    stand_ins: StandIns,
    launches: SlotCursor,
    activities_returned: u64,
    collectives_returned: u64,
    launches_returned: u64,
    names: Names,
}

impl TimelineFeed {
    /// Creates a feed that goes on from `position`.
    pub fn new(position: &TimelinePosition) -> Self {
        Self {
            lanes: position.lanes.iter().copied().take(MAX_LANES as usize).collect(),
            collectives: SlotCursor::new(position.collectives.clone()),
            stand_ins: StandIns::new(&position.collectives_ahead),
            launches: SlotCursor::new(position.launches.clone()),
            activities_returned: position.activities_returned,
            collectives_returned: position.collectives_returned,
            launches_returned: position.launches_returned,
            names: Names::default(),
        }
    }

    /// Returns how far it has read.
    pub fn position(&self) -> TimelinePosition {
        TimelinePosition {
            lanes: self.lanes.clone(),
            collectives: self.collectives.position().clone(),
            collectives_ahead: self.stand_ins.ahead(),
            launches: self.launches.position().clone(),
            activities_returned: self.activities_returned,
            collectives_returned: self.collectives_returned,
            launches_returned: self.launches_returned,
        }
    }

    /// Makes the next poll search the whole of each table, so that it leaves nothing for a later poll.
    pub fn search_fully_next(&mut self) {
        self.collectives.search_fully_next();
        self.launches.search_fully_next();
    }

    /// Adds what has ended since the last call. If a part of the ring is damaged, it adds what the other
    /// parts have, and then returns an error.
    pub fn poll(
        &mut self,
        ring: &Ring,
        writer: WriterState,
        ended: &mut Ended,
    ) -> Result<(), Error> {
        let is_alive = writer == WriterState::Alive;
        if !is_alive {
            self.search_fully_next();
        }
        let read = |heap: Heap| {
            let of_threads = self.read_threads(heap, is_alive, ended);
            of_threads.and(self.read_devices(heap, is_alive, ended))
        };
        let outcome = ring.with_kernel_heap(writer, read).map(drop);
        // A file that is cut short reads as zeroes, which may be in any of the records.
        if outcome.as_ref().is_err_and(|error| matches!(error.cause(), Cause::Changed)) {
            *ended = Ended::default();
        }
        outcome
    }

    fn read_threads(
        &mut self,
        heap: Heap,
        is_alive: bool,
        ended: &mut Ended,
    ) -> Result<(), BadExtension> {
        let table = heap.collective_slots();
        let slots = table.as_ref().copied().unwrap_or(SlotView::EMPTY);
        let read = |words| collectives::Slot(words).read().map(|it| (it.0.number, it));
        let share = self.share_of_each_lane(heap)?;
        // The collectives must wait, if their executions may be among the records that are left.
        let found = match share {
            Some(_) => Vec::new(),
            None => take_ended(&mut self.collectives, slots, is_alive, &mut ended.fill, read),
        };
        let mut records = self.copy_lanes(heap, share.unwrap_or(u64::MAX), &mut ended.fill)?;
        ended.has_more = share.is_some();
        let entered = found.iter().map(|(entered, ..)| entered);
        if self.stand_ins.remove(&mut records, entered, slots, self.collectives.position()) {
            self.collectives.search_fully_next();
        }
        if records.is_empty() && found.is_empty() {
            return table.map(drop);
        }

        let heads = records.iter().map(|record| Head(record[0]));
        let heads = heads.chain(found.iter().map(|(entered, ..)| entered.head));
        self.names.update_threads(heap, heads.map(Head::thread_id))?;
        self.names.update_texts(heap)?;
        let groups = self.names.update_groups(heap);
        let Names { texts, threads, .. } = &self.names;
        let epoch = heap.epoch();
        let decode = |record| threads.decode(record, texts, epoch.offset_ns);
        let convert = |slot: (Entered, Status, u64)| {
            let name = texts.get(&slot.0.head.name())?.clone();
            Some(activity_of(self.names.groups.resolve(slot)?, name, threads, epoch))
        };
        let others = append(&mut ended.activities, records.iter().filter_map(decode));
        let collectives = append(&mut ended.activities, found.into_iter().filter_map(convert));
        self.activities_returned = self.activities_returned.saturating_add(others + collectives);
        self.collectives_returned = self.collectives_returned.saturating_add(collectives);
        table.and(groups)
    }

    /// Returns how many records a poll may take from each lane, or `None` if it may take them all.
    fn share_of_each_lane(&self, heap: Heap) -> Result<Option<u64>, BadExtension> {
        let mut unread: u64 = 0;
        let mut busy_lanes = 0;
        for index in 0..heap.lane_count() {
            let Some(lane) = heap.lane(index)? else { continue };
            let Some(log) = lane.timeline_log()? else { continue };
            let position = self.lanes.get(index).copied().unwrap_or(0);
            let in_lane = log.end().saturating_sub(position.max(log.oldest()));
            unread = unread.saturating_add(in_lane);
            busy_lanes += u64::from(in_lane > 0);
        }
        Ok((unread > RECORDS_PER_POLL).then(|| RECORDS_PER_POLL / busy_lanes))
    }

    /// Returns up to `max` new records of each lane.
    fn copy_lanes(
        &mut self,
        heap: Heap,
        max: u64,
        fill: &mut f64,
    ) -> Result<Vec<Record>, BadExtension> {
        let mut records = Vec::new();
        let mut copy = Vec::new();
        for lane in heap.lanes()? {
            let Some(log) = lane.timeline_log()? else { continue };
            self.lanes.resize(self.lanes.len().max(lane.index + 1), 0);
            let position = &mut self.lanes[lane.index];
            let unread = log.end().saturating_sub(*position);
            if unread == 0 {
                continue;
            }
            *fill = fill.max(unread as f64 / log.capacity() as f64);
            let start = log.copy(*position, max, &mut copy);
            let copied: &[Record] = copy.as_chunks().0;
            *position = start.saturating_add(copied.len() as u64);
            add_ended_threads(copied, &mut self.names.threads.thread_names);
            records.extend_from_slice(copied);
        }
        Ok(records)
    }

    fn read_devices(
        &mut self,
        heap: Heap,
        is_alive: bool,
        ended: &mut Ended,
    ) -> Result<(), BadExtension> {
        let slots = heap.launch_slots()?;
        let read = |words| launches::Slot(words).read().map(|it| (it.0.number, it));
        let found = take_ended(&mut self.launches, slots, is_alive, &mut ended.fill, read);
        if found.is_empty() {
            return Ok(());
        }
        self.names.update_threads(heap, found.iter().map(|it| it.0.head.thread_id()))?;
        self.names.update_texts(heap)?;
        self.names.update_devices(heap)?;
        let Names { texts, devices, threads, .. } = &self.names;
        let offset_ns = heap.epoch().offset_ns;
        let convert = |(launched, progress): (launches::Launched, launches::Progress)| {
            let name = texts.get(&launched.head.name())?.clone();
            let thread = threads.thread(launched.head.thread_id());
            let execution = decode_execution(&launched, progress, name, thread, offset_ns);
            Some((devices.get(&launched.device)?.clone(), execution))
        };
        let count = append(&mut ended.on_devices, found.into_iter().filter_map(convert));
        self.launches_returned = self.launches_returned.saturating_add(count);
        Ok(())
    }

    /// Returns what is lost up to the feed's position. While the writer is busy, a count can be a little too
    /// low, and a later call makes up for that.
    pub fn losses(&self, ring: &Ring, writer: WriterState) -> Result<TimelineLosses, Error> {
        let count = |heap: Heap| {
            let lanes = heap.lanes()?;
            let mut activities = heap[HeapWord::MissedRecords].load(Relaxed);
            for lane in &lanes {
                let Some(log) = lane.timeline_log()? else { continue };
                let passed = self.lanes.get(lane.index).map_or(0, |&it| it.min(log.end()));
                activities = activities.saturating_add(passed.saturating_sub(lane.name_records()));
            }
            let position = self.collectives.position();
            let in_transit = match heap.collective_slots() {
                Ok(table) if writer == WriterState::Alive => {
                    self.stand_ins.in_transit(table, position, &lanes)
                }
                _ => self.stand_ins.count_ahead(),
            };
            let missed = heap[HeapWord::MissedCollectives].load(Relaxed);
            let overwritten = position.settled().saturating_sub(self.collectives_returned);
            Ok(TimelineLosses {
                activities: activities
                    .saturating_sub(self.activities_returned.saturating_add(in_transit)),
                collectives: overwritten.saturating_add(missed),
                launches: self.launches.position().settled().saturating_sub(self.launches_returned),
            })
        };
        ring.with_kernel_heap(writer, count).map(Option::unwrap_or_default)
    }

    /// Returns a live writer's [timeline](Ring::timeline) with only what is open, without copying the logs.
    /// `open_spans` are the ring's [open spans](Ring::live_open_spans).
    pub fn open_timeline(
        &mut self,
        ring: &Ring,
        open_spans: &[SpanRecord],
    ) -> Result<Option<Timeline>, Error> {
        ring.with_kernel_heap(WriterState::Alive, |heap| {
            let mut open = Vec::new();
            for lane in heap.lanes()? {
                open.extend(lane.open_executions()?);
            }
            self.names.update_threads(heap, open.iter().map(|it| it.head.thread_id()))?;
            self.names.update_texts(heap)?;
            let thread_names = self.names.threads.thread_names.clone();
            let mut found = Activities { thread_names, ..Activities::default() };
            for execution in open {
                let record = [execution.head.0, execution.start_ns, 0];
                let decoded = found.decode(&record, &self.names.texts, heap.epoch().offset_ns);
                let Some(mut activity) = decoded else { continue };
                activity.is_open = true;
                found.activities.push(activity);
            }
            open_timeline(heap, found, open_spans)
        })
    }
}

/// Advances `cursor`, and copies each record that has ended with `read`, which also returns the record's number.
fn take_ended<'a, T>(
    cursor: &mut SlotCursor,
    table: SlotView<'a>,
    is_alive: bool,
    fill: &mut f64,
    read: impl Fn(&'a Words) -> Option<(u64, T)>,
) -> Vec<T> {
    let before = cursor.position().next;
    let ended = cursor.advance(table, is_alive);
    // Open records can hold half of the slots.
    let room = (table.capacity() / 2).max(1);
    *fill = fill.max((cursor.position().next - before) as f64 / room as f64);
    let copy = |(number, words)| read(words).filter(|it| it.0 == number).map(|it| it.1);
    ended.into_iter().filter_map(copy).collect()
}

/// Returns how many items it has appended.
fn append<T>(list: &mut Vec<T>, items: impl Iterator<Item = T>) -> u64 {
    let before = list.len();
    list.extend(items);
    (list.len() - before) as u64
}
