//! A lane's timeline: a log of the newest executions, marks and values.
//!
//! ```text
//! word 0    a Head
//! word 1    the boot time of the start
//! word 2    an execution's duration, or the bits of a value's reading
//! ```
//!
//! When a lane passes to a new thread, the old thread's name goes into the log too. It follows all
//! that thread's records, so it is kept for as long as any of them is.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ringtap_model::timeline::{Activity, ActivityKind, Thread};

use super::open::OpenExecution;
use super::{Lane, LaneWord, Log, THREAD_NAME_WORDS, decode_thread_name};
use crate::extension::BadExtension;
use crate::heap::Heap;

/// The words in a record.
pub const RECORD_WORDS: usize = 3;
/// The words of a thread's name that one record holds.
const NAME_PART_WORDS: usize = RECORD_WORDS - 1;

static_assertions::const_assert!(THREAD_NAME_WORDS == 2 * NAME_PART_WORDS);

/// A copy of a record.
pub type Record = [u64; RECORD_WORDS];

/// What a record holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordKind {
    /// An execution that succeeded. In an open slot, it is one that has not ended.
    Execution = 1,
    /// An execution that failed.
    Failure = 2,
    /// A mark.
    Mark = 3,
    /// A value's reading.
    Value = 4,
    /// Half of the name of a thread that has ended. In place of a name, the head has 0 for the
    /// first half and 1 for the second.
    ThreadName = 5,
}

/// The first word of a record.
///
/// ```text
/// bits 63..32    the thread's id
/// bits 31..28    the RecordKind
/// bits 27..0     the block number of the name
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Head(pub u64);

impl Head {
    const NAME_BITS: u32 = 28;

    /// Packs a head.
    #[inline(always)]
    pub const fn new(kind: RecordKind, name: u64, thread_id: u32) -> Self {
        Self((thread_id as u64) << 32 | (kind as u64) << Self::NAME_BITS | name)
    }

    /// Returns the kind, or `None` for a kind that this release does not know.
    pub fn kind(self) -> Option<RecordKind> {
        use RecordKind::*;
        let number = self.0 as u32 >> Self::NAME_BITS;
        [Execution, Failure, Mark, Value, ThreadName].into_iter().find(|&it| it as u32 == number)
    }

    /// Returns the block number of the name.
    pub const fn name(self) -> u64 {
        self.0 & ((1 << Self::NAME_BITS) - 1)
    }

    /// Returns the thread's id.
    #[inline(always)]
    pub const fn thread_id(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// A copy of the executions, marks and values in all the lanes. Open executions have no duration.
#[derive(Debug, Default)]
pub struct Activities {
    /// The activities, in no particular order.
    pub activities: Vec<Activity>,
    /// The name of each thread that the lanes know.
    pub thread_names: HashMap<u32, Arc<str>>,
    /// The number of activities that newer ones have replaced.
    pub overwritten: u64,
}

impl Activities {
    /// Returns the thread with this id, with its name if the lanes know it.
    pub fn thread(&self, id: u32) -> Thread {
        Thread::new(id, self.thread_names.get(&id).cloned().unwrap_or_default())
    }

    /// Converts a record, with the `names` and the epoch's offset of its heap. Returns `None` if the record
    /// holds a thread's name, or is damaged.
    pub fn decode(
        &self,
        &[head, start_ns, last]: &Record,
        names: &HashMap<u64, Arc<str>>,
        offset_ns: u64,
    ) -> Option<Activity> {
        let head = Head(head);
        let mut activity = Activity::default();
        match head.kind()? {
            kind @ (RecordKind::Execution | RecordKind::Failure) => {
                activity.duration_ns = last;
                activity.failed = kind == RecordKind::Failure;
            }
            RecordKind::Mark => activity.kind = ActivityKind::Mark,
            RecordKind::Value => {
                activity.kind = ActivityKind::Value;
                activity.value = Some(f64::from_bits(last));
            }
            RecordKind::ThreadName => return None,
        }
        activity.name = names.get(&head.name())?.clone();
        activity.thread = self.thread(head.thread_id());
        activity.start_unix_ns = start_ns.wrapping_add(offset_ns);
        Some(activity)
    }
}

impl<'a> Lane<'a> {
    /// Returns the timeline's log, or `None` if the lane has none.
    pub fn timeline_log(&self) -> Result<Option<Log<'a>>, BadExtension> {
        self.log(LaneWord::Timeline, LaneWord::TimelineEnd, RECORD_WORDS)
    }

    /// Returns how many of the timeline's records hold a thread's name. The writer counts such a record
    /// before it logs the record.
    pub fn name_records(&self) -> u64 {
        self.load(LaneWord::NameRecords)
    }
}

impl Heap<'_> {
    /// Copies the open executions and the timelines.
    pub fn activities(&self) -> Result<Activities, BadExtension> {
        // The slots are read before the logs. An execution that ends meanwhile may then be found
        // twice, but it is never missed.
        let mut open = Vec::new();
        for lane in self.lanes()? {
            open.extend(lane.open_executions()?);
        }
        let mut found = Activities::default();
        let mut records = Vec::new();
        let mut copy = Vec::new();
        let lanes = self.lanes()?;
        let owners = Vec::from_iter(lanes.iter().filter_map(|lane| lane.header.thread()));
        for lane in &lanes {
            let Some(log) = lane.timeline_log()? else { continue };
            let start = log.copy(0, u64::MAX, &mut copy);
            let copied: &[Record] = copy.as_chunks().0;
            let kept_names = add_ended_threads(copied, &mut found.thread_names);
            let overwritten_names = lane.name_records().saturating_sub(kept_names);
            found.overwritten =
                found.overwritten.saturating_add(start.saturating_sub(overwritten_names));
            records.extend_from_slice(copied);
        }
        found.thread_names.extend(owners.into_iter().map(|thread| (thread.id, thread.name)));

        // The names are read last, so that they cover every record.
        let names = self.texts_of_names()?;
        let offset_ns = self.epoch().offset_ns;
        let decode = |record: &Record| found.decode(record, &names, offset_ns);
        let mut activities = Vec::with_capacity(records.len() + open.len());
        activities.extend(records.iter().filter_map(decode));
        for execution in without_ended(open, &records) {
            if let Some(mut activity) = decode(&[execution.head.0, execution.start_ns, 0]) {
                activity.is_open = true;
                activities.push(activity);
            }
        }
        found.activities = activities;
        Ok(found)
    }
}

/// Adds the names of the ended threads in a lane's `records`. Returns how many records held names.
pub fn add_ended_threads(records: &[Record], names: &mut HashMap<u32, Arc<str>>) -> u64 {
    let mut count = 0;
    let mut first_half = None;
    for &[head, first, second] in records {
        let head = Head(head);
        if head.kind() != Some(RecordKind::ThreadName) {
            continue;
        }
        count += 1;
        if head.name() == 0 {
            first_half = Some([first, second]);
        } else if let Some(start) = first_half.take() {
            let name = decode_thread_name(&[start, [first, second]].concat());
            names.insert(head.thread_id(), name.into());
        }
    }
    count
}

/// Removes the open executions that a log shows to have ended.
fn without_ended(open: Vec<OpenExecution>, records: &[Record]) -> Vec<OpenExecution> {
    let starts: HashSet<u64> = open.iter().map(|execution| execution.start_ns).collect();
    let mut ended = HashSet::new();
    for &[head, start_ns, _] in records.iter().filter(|[_, start_ns, _]| starts.contains(start_ns))
    {
        let head = Head(head);
        if matches!(head.kind(), Some(RecordKind::Execution | RecordKind::Failure)) {
            let head = Head::new(RecordKind::Execution, head.name(), head.thread_id());
            ended.insert(OpenExecution { head, start_ns });
        }
    }
    // A coarse clock can give two executions the same start, so a record removes only one.
    open.into_iter().filter(|execution| !ended.remove(execution)).collect()
}
