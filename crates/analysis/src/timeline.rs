//! The timelines of several rings, on one clock.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ringtap_reader::{
    Activity, Alignment, Error, Identity, Observer, Ring, Sources, Timeline, WriterState,
};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::json::ReadingJson;
use crate::lanes;

/// Why a ring has no timeline. Use `Display` to get the message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum NoTimeline {
    #[error("it has no timeline, because NIXL's rings hold only events")]
    Nixl,
    #[error("it has no timeline, because its writer records only events, and no kernels or spans")]
    EventsOnly,
    #[error("it has no timeline, because it was written by ringtap's first release")]
    FirstRelease,
}

/// What one ring's threads are doing, and what they did last.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RingTimeline {
    /// The path that the ring was opened by.
    pub path: PathBuf,
    /// The ring's name.
    pub source: String,
    /// Who writes it. It is `None` for one of NIXL's rings.
    pub identity: Option<Identity>,
    /// Its writer's state. Unless the writer is alive, an open activity lasted *at least* as long as
    /// its duration.
    pub writer: WriterState,
    /// The timeline, or the reason why there is none.
    pub timeline: Result<Timeline, NoTimeline>,
    /// The finished activities that the file has, and that were left out for not being among the last.
    pub omitted: u64,
}

/// Yields each ring's timeline. It changes nothing.
///
/// With `last`, each thread keeps only that many of its finished activities, and all its open ones.
/// The rings of one host are put on one clock, as in [`read_traces`](crate::read_traces). After an
/// error, the iterator goes on with the next path.
pub fn read_timelines(
    sources: &Sources,
    last: Option<usize>,
    observer: &mut dyn Observer,
) -> impl Iterator<Item = Result<RingTimeline, Error>> {
    let mut alignment = Alignment::now();
    sources.read_rings(observer, move |ring, _| {
        let writer = ring.writer_state()?;
        let mut timeline = read_aligned(&ring, &mut alignment)?;
        let mut omitted = 0;
        for thread in timeline.iter_mut().flat_map(|timeline| &mut timeline.threads) {
            let excess = thread.finished.len().saturating_sub(last.unwrap_or(usize::MAX));
            thread.finished.drain(..excess);
            omitted += excess as u64;
        }
        Ok(RingTimeline {
            path: ring.path().into(),
            source: sources.label(ring.path()),
            identity: ring.identity().cloned(),
            writer,
            timeline,
            omitted,
        })
    })
}

fn read_aligned(
    ring: &Ring,
    alignment: &mut Alignment,
) -> Result<Result<Timeline, NoTimeline>, Error> {
    Ok(match ring.timeline()?.zip(ring.timeline_epoch()?) {
        Some((mut timeline, epoch)) => {
            timeline.shift(alignment.shift_ns(epoch));
            Ok(timeline)
        }
        None if ring.identity().is_none() => Err(NoTimeline::Nixl),
        None if ring.kernels()?.is_some() => Err(NoTimeline::FirstRelease),
        None => Err(NoTimeline::EventsOnly),
    })
}

impl RingTimeline {
    /// Returns sentences for a person about what the timeline lacks, and how to get more. They can
    /// include kernel ids, so escape them before printing.
    pub fn notes(&self) -> Vec<String> {
        let timeline = match &self.timeline {
            Ok(timeline) => timeline,
            Err(reason) => return vec![reason.to_string()],
        };
        let mut notes = Vec::new();
        match &timeline.open_without_thread {
            Some(counts) if counts.is_empty() => {}
            Some(counts) => notes.push(describe_open_without_thread(counts)),
            None => notes.push(
                "its kernel totals are damaged, so more executions may be open than are shown"
                    .into(),
            ),
        }
        if let count @ 1.. = timeline.threads_without_lane {
            notes.push(format!(
                "{count} thread(s) got no lane, so their executions, marks and values are not shown; \
                 `ringtap info` says how to make room"
            ));
        } else if timeline.threads.is_empty() {
            notes.push(
                "its timeline is empty: no thread has timed a scope, or recorded a span, a mark or \
                 a value there"
                    .into(),
            );
        }
        if let count @ 1.. = timeline.overwritten {
            notes.push(format!(
                "{count} older record(s) were overwritten; raise RINGTAP_TIMELINE_RECORDS to keep more"
            ));
        }
        if let count @ 1.. = timeline.spans_overwritten {
            notes.push(format!(
                "{count} older span(s) were overwritten; raise RINGTAP_SPAN_LOG to keep more"
            ));
        }
        if let count @ 1.. = timeline.missed {
            notes.push(lanes::missed_records(count));
        }
        notes
    }

    /// Returns a name for the ring's process in a viewer, such as `rank0 (python, pid 71)`.
    pub fn process_name(&self) -> String {
        match &self.identity {
            Some(Identity { program, pid, .. }) => {
                format!("{} ({program}, pid {pid})", self.source)
            }
            None => self.source.clone(),
        }
    }

    /// Returns the lines that `ringtap timeline --json` prints. The first describes the ring. Then
    /// come each thread's finished activities, followed by its open ones.
    pub fn lines(&self) -> impl Iterator<Item = TimelineLine<'_>> {
        let threads = self.timeline.iter().flat_map(|timeline| &timeline.threads);
        let activities = threads.flat_map(|thread| thread.finished.iter().chain(&thread.open));
        let line = |activity| TimelineLine { ring: self, activity };
        std::iter::once(None).chain(activities.map(Some)).map(line)
    }
}

fn describe_open_without_thread(counts: &BTreeMap<String, u64>) -> String {
    const MAX_NAMED: usize = 10;
    let named = counts.iter().take(MAX_NAMED).map(|(id, count)| format!("{count} of {id}"));
    let mut list = Vec::from_iter(named).join(", ");
    if let more @ 1.. = counts.len().saturating_sub(MAX_NAMED) {
        list += &format!(", and some of {more} more kernel(s)");
    }
    format!(
        "these executions are open too, but have no known thread or start, because they were started \
         by id or found no room in a lane: {list}"
    )
}

/// Serializes a ring, or one of its activities, as one object. [`RingTimeline::lines`] returns it.
#[derive(Debug, Clone, Copy)]
pub struct TimelineLine<'a> {
    ring: &'a RingTimeline,
    activity: Option<&'a Activity>,
}

impl Serialize for TimelineLine<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", self.activity.map_or("ring", |it| it.kind.name()))?;
        map.serialize_entry("source", &self.ring.source)?;
        match self.activity {
            Some(activity) => add_activity(&mut map, activity, self.ring.writer)?,
            None => add_ring(&mut map, self.ring)?,
        }
        map.end()
    }
}

fn add_ring<M: SerializeMap>(map: &mut M, ring: &RingTimeline) -> Result<(), M::Error> {
    let identity = ring.identity.as_ref();
    let timeline = ring.timeline.as_ref().ok();
    map.serialize_entry("program", &identity.map(|identity| &identity.program))?;
    map.serialize_entry("host", &identity.map(|identity| &identity.host))?;
    map.serialize_entry("pid", &identity.map(|identity| identity.pid))?;
    map.serialize_entry("writer", ring.writer.name())?;
    map.serialize_entry("has_timeline", &timeline.is_some())?;
    map.serialize_entry("end_unix_ns", &timeline.map(|it| it.end_unix_ns).filter(|&it| it > 0))?;
    map.serialize_entry("overwritten", &timeline.map(|it| it.overwritten))?;
    map.serialize_entry("spans_overwritten", &timeline.map(|it| it.spans_overwritten))?;
    map.serialize_entry("missed", &timeline.map(|it| it.missed))?;
    map.serialize_entry("threads_without_lane", &timeline.map(|it| it.threads_without_lane))?;
    map.serialize_entry("open_without_thread", &timeline.map(|it| &it.open_without_thread))?;
    map.serialize_entry("omitted", &timeline.map(|_| ring.omitted))?;
    map.serialize_entry("notes", &ring.notes())
}

fn add_activity<M: SerializeMap>(
    map: &mut M,
    activity: &Activity,
    writer: WriterState,
) -> Result<(), M::Error> {
    map.serialize_entry("name", &*activity.name)?;
    map.serialize_entry("thread_id", &activity.thread.id)?;
    map.serialize_entry("thread_name", &*activity.thread.name)?;
    map.serialize_entry("start_unix_ns", &activity.start_unix_ns)?;
    map.serialize_entry("duration_ns", &activity.duration_ns)?;
    map.serialize_entry("open", &activity.is_open)?;
    map.serialize_entry("at_least", &(activity.is_open && writer != WriterState::Alive))?;
    map.serialize_entry("failed", &activity.failed)?;
    map.serialize_entry("value", &activity.value.map(ReadingJson))
}
