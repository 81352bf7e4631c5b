//! Reading what a ring's threads are doing and what they did last.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashMapExt, HashSet};
use ringtap_core::clock::{Epoch, boot_ns};
use ringtap_core::collectives::{Status, StoredCollective};
use ringtap_core::devices::Executions;
use ringtap_core::extension::{BadExtension, Extension};
use ringtap_core::heap::{Heap, HeapWord};
use ringtap_core::lanes::timeline::Activities;
use ringtap_model::devices::{Device, DeviceExecution};
use ringtap_model::spans::{SpanRecord, SpanStatus};
use ringtap_model::time::unix_ns;
use ringtap_model::timeline::{
    Activity, ActivityKind, LaneUsage, Reading, ThreadTimeline, Timeline,
};

use crate::{Error, Ring, WriterState};

impl Ring {
    /// Returns whether the ring has a [`timeline`](Self::timeline), without reading it.
    pub fn has_timeline(&self) -> bool {
        self.requires(Extension::HEAP)
    }

    /// Returns the epoch that the timeline's times were recorded under, or `None` if the ring has no
    /// timeline. Pass it to an [`Alignment`](crate::Alignment) to put several rings on one clock.
    pub fn timeline_epoch(&self) -> Result<Option<Epoch>, Error> {
        self.with_kernel_heap(self.writer_state()?, |heap| Ok(heap.epoch()))
    }

    /// Returns the epoch of the timeline or else of the spans, or `None` if neither can be read.
    #[doc(hidden)]
    pub fn epoch(&self) -> Option<Epoch> {
        let of_spans = || self.with_spans(|spans, _| spans.epoch()).ok()?;
        self.with_mapped_heap(|heap| Ok(heap.epoch())).ok().flatten().or_else(of_spans)
    }

    /// Returns each thread's open executions, spans and collectives, and its newest finished ones,
    /// marks and values. Returns `None` if the ring has no timeline, as a ring without kernel totals and a file
    /// of the first release have none.
    pub fn timeline(&self) -> Result<Option<Timeline>, Error> {
        let writer = self.writer_state()?;
        let read = self.with_kernel_heap(writer, |heap| {
            let mut timeline = with_only_counts(heap);
            let mut found = heap.activities()?;
            add_collectives(heap, &mut found, &mut timeline)?;
            add_devices(heap, Executions::All, &found, &mut timeline)?;
            Ok((timeline, found, heap.epoch()))
        })?;
        let Some((mut timeline, mut found, epoch)) = read else { return Ok(None) };
        if let Some(stored) = self.spans_as_recorded(writer)? {
            add_spans(&mut found, &stored.spans);
            timeline.spans_overwritten = stored.lost;
        }
        timeline.overwritten = found.overwritten;
        timeline.end_unix_ns = match writer {
            WriterState::Alive => boot_ns().wrapping_add(epoch.offset_ns),
            _ => latest_end(&found, &timeline.devices).max(self.last_sign_of_life()?),
        };
        Ok(Some(complete(timeline, found.activities)))
    }

    /// Returns the executions that a guard has started and not ended, oldest first. Those
    /// include the collectives. Each one's duration is as in a [`timeline`](Self::timeline).
    ///
    /// A kernel's `in_flight` also counts executions that this can't show: those that were started by
    /// id, whose timestamps are on the caller's own clock, and those of a thread without a lane.
    pub fn open_executions(&self) -> Result<Vec<Activity>, Error> {
        // The whole timeline is needed for a thread's name and a dead ring's end, but it is large.
        let has_any = self.with_kernel_heap(self.writer_state()?, |heap| {
            for lane in heap.lanes()? {
                if !lane.open_executions()?.is_empty() {
                    return Ok(true);
                }
            }
            // A thread without a lane still gives its collectives their slots.
            heap.has_open_collective()
        })?;
        let timeline = if has_any == Some(true) { self.timeline()? } else { None };
        let open = timeline.unwrap_or_default().threads.into_iter().flat_map(|thread| thread.open);
        let mut open = Vec::from_iter(open.filter(|it| it.kind != ActivityKind::Span));
        open.sort_by_key(|activity| activity.start_unix_ns);
        Ok(open)
    }

    /// Returns the devices that the writer has used, with their totals and their open executions. It is
    /// quicker than a [`timeline`](Self::timeline), which also has the ended executions and the threads'
    /// names.
    pub fn devices(&self) -> Result<Vec<Device>, Error> {
        Ok(self.devices_with_end()?.map(|(devices, _)| devices).unwrap_or_default())
    }

    /// Returns the [`devices`](Self::devices), and the Unix time up to which they are measured. That is
    /// now or, if the writer is gone, the last time that it is known to have been running. Returns `None`
    /// if there is no device.
    #[doc(hidden)]
    pub fn devices_with_end(&self) -> Result<Option<(Vec<Device>, u64)>, Error> {
        if !self.has_devices()? {
            return Ok(None);
        }
        let writer = self.writer_state()?;
        let read = |heap: Heap| Ok((heap.devices(Executions::Open)?.devices, heap.epoch()));
        let Some((mut devices, epoch)) = self.with_kernel_heap(writer, read)? else {
            return Ok(None);
        };
        let end_unix_ns = match writer {
            WriterState::Alive => boot_ns().wrapping_add(epoch.offset_ns),
            _ => self.last_known_alive(writer)?,
        };
        devices.iter_mut().for_each(|device| device.run_until(end_unix_ns));
        Ok(Some((devices, end_unix_ns)))
    }

    /// Reads one word of the mapping, so that a dead ring's heap is not copied only to find no device.
    fn has_devices(&self) -> Result<bool, Error> {
        if !self.has_timeline() {
            return Ok(false);
        }
        let newest = self.with_mapped_heap(|heap| Ok(heap[HeapWord::NewestDevice].load(Relaxed)));
        Ok(newest.map_err(|cause| self.error(cause))?.is_some_and(|block| block != 0))
    }

    /// Returns the latest reading of each named value, in the order of the values' first use.
    pub fn values(&self) -> Result<Vec<Reading>, Error> {
        Ok(self.with_kernel_heap(self.writer_state()?, |heap| heap.readings())?.unwrap_or_default())
    }

    /// Returns how the ring's threads have used its lanes, or `None` if it has no lanes.
    pub fn lane_usage(&self) -> Result<Option<LaneUsage>, Error> {
        self.with_heap(self.writer_state()?, |heap| heap.lane_usage())
    }

    /// Returns the latest Unix time, apart from its spans, at which the file shows that a writer that
    /// is now gone was running. Returns 0 if there is none.
    #[doc(hidden)]
    pub fn last_known_alive(&self, writer: WriterState) -> Result<u64, Error> {
        let latest = self.with_kernel_heap(writer, |heap| {
            let mut found = heap.activities()?;
            add_collectives(heap, &mut found, &mut Timeline::default())?;
            Ok(latest_end(&found, &heap.devices(Executions::All)?.devices))
        })?;
        Ok(latest.unwrap_or(0).max(self.last_sign_of_life()?))
    }

    /// Returns the latest Unix time, apart from its records, at which the file shows that a writer
    /// that is now gone was running. Returns 0 if there is none.
    fn last_sign_of_life(&self) -> Result<u64, Error> {
        let snapshot = self.snapshot_info()?.filter(|info| info.writer == WriterState::Alive);
        let ending = self.ending_without_count()?;
        let times = [ending.ended_at, ending.seen_alive_at, snapshot.map(|info| info.taken_at)];
        let readings = self.values()?.into_iter().map(|reading| reading.unix_ns);
        Ok(times.into_iter().flatten().map(unix_ns).chain(readings).max().unwrap_or(0))
    }
}

/// Returns the timeline of a live writer's heap, with only what is open. `found` has the open executions.
pub(crate) fn open_timeline(
    heap: Heap,
    mut found: Activities,
    open_spans: &[SpanRecord],
) -> Result<Timeline, BadExtension> {
    let mut timeline = with_only_counts(heap);
    add_collectives(heap, &mut found, &mut timeline)?;
    add_devices(heap, Executions::Open, &found, &mut timeline)?;
    add_spans(&mut found, open_spans);
    found.activities.retain(|activity| activity.is_open);
    timeline.end_unix_ns = boot_ns().wrapping_add(heap.epoch().offset_ns);
    Ok(complete(timeline, found.activities))
}

fn with_only_counts(heap: Heap) -> Timeline {
    let mut timeline = Timeline::default();
    timeline.missed = heap[HeapWord::MissedRecords].load(Relaxed);
    timeline.threads_without_lane = heap[HeapWord::ThreadsWithoutLane].load(Relaxed);
    timeline.open_without_thread = heap.open_without_thread().ok().map(BTreeMap::from_iter);
    timeline
}

/// Adds the `activities`, and makes everything that is open last until the timeline's end.
fn complete(mut timeline: Timeline, activities: Vec<Activity>) -> Timeline {
    for device in &mut timeline.devices {
        device.run_until(timeline.end_unix_ns);
    }
    timeline.threads = by_thread(activities, timeline.end_unix_ns);
    timeline
}

/// Sorts activities into their threads. An open one lasts until `end_unix_ns`.
fn by_thread(mut activities: Vec<Activity>, end_unix_ns: u64) -> Vec<ThreadTimeline> {
    let time = |it: &Activity| if it.is_open { it.start_unix_ns } else { it.end_unix_ns() };
    activities.sort_by_cached_key(|it| (it.thread.id, it.is_open, time(it)));
    let mut threads = Vec::new();
    while let Some(last) = activities.last() {
        let mut thread = ThreadTimeline::default();
        thread.thread = last.thread.clone();
        thread.finished = match activities.partition_point(|it| it.thread.id < last.thread.id) {
            0 => std::mem::take(&mut activities),
            first => activities.split_off(first),
        };
        thread.open = thread.finished.split_off(thread.finished.partition_point(|it| !it.is_open));
        for activity in &mut thread.open {
            activity.duration_ns = end_unix_ns.saturating_sub(activity.start_unix_ns);
        }
        threads.push(thread);
    }
    threads.reverse();
    threads
}

fn latest_end(found: &Activities, devices: &[Device]) -> u64 {
    let on_devices = devices.iter().flat_map(|it| &it.executions).map(DeviceExecution::end_unix_ns);
    found.activities.iter().map(Activity::end_unix_ns).chain(on_devices).max().unwrap_or(0)
}

fn add_devices(
    heap: Heap,
    wanted: Executions,
    found: &Activities,
    timeline: &mut Timeline,
) -> Result<(), BadExtension> {
    let copy = heap.devices(wanted)?;
    timeline.devices = copy.devices;
    timeline.launches_overwritten = copy.overwritten;
    timeline.launches_missed = heap[HeapWord::MissedLaunches].load(Relaxed);
    for execution in timeline.devices.iter_mut().flat_map(|device| &mut device.executions) {
        execution.thread = found.thread(execution.thread.id);
    }
    Ok(())
}

/// Adds the collectives, each in place of the execution that stands for it.
fn add_collectives(
    heap: Heap,
    found: &mut Activities,
    timeline: &mut Timeline,
) -> Result<(), BadExtension> {
    let collectives = heap.collectives()?;
    timeline.groups = collectives.groups;
    timeline.collectives_overwritten = collectives.overwritten;
    timeline.collectives_missed = heap[HeapWord::MissedCollectives].load(Relaxed);
    if collectives.stored.is_empty() {
        return Ok(());
    }
    let names = heap.texts_of_names()?;
    let mut added = Vec::with_capacity(collectives.stored.len());
    for stored in collectives.stored {
        let Some(name) = names.get(&stored.head.name()) else { continue };
        added.push(activity_of(stored, name.clone(), found, heap.epoch()));
    }
    remove_executions_of(&added, found, timeline);
    found.activities.append(&mut added);
    Ok(())
}

/// Converts a collective. `threads` has the threads' names.
pub(crate) fn activity_of(
    stored: StoredCollective,
    name: Arc<str>,
    threads: &Activities,
    epoch: Epoch,
) -> Activity {
    let mut activity = Activity::default();
    activity.kind = ActivityKind::Collective;
    activity.name = name;
    activity.thread = threads.thread(stored.head.thread_id());
    activity.start_unix_ns = stored.start_ns.wrapping_add(epoch.offset_ns);
    activity.duration_ns = stored.duration_ns;
    activity.is_open = stored.status == Status::Open;
    activity.failed = stored.status == Status::Failed;
    activity.collective = Some(Box::new(stored.collective));
    activity
}

/// Removes the execution that stands for each of the `collectives`, so that none shows twice.
fn remove_executions_of(collectives: &[Activity], found: &mut Activities, timeline: &mut Timeline) {
    // The thread is not compared, because an execution that had no slot names the thread that ended it.
    let mut unmatched = HashMap::<_, usize>::with_capacity(collectives.len());
    for collective in collectives {
        *unmatched.entry((collective.start_unix_ns, collective.name.clone())).or_default() += 1;
    }
    // A coarse clock can give two executions the same start, so a collective removes only one.
    let mut take = |it: &Activity| match unmatched.get_mut(&(it.start_unix_ns, it.name.clone())) {
        Some(count @ 1..) => {
            *count -= 1;
            true
        }
        _ => false,
    };
    found.activities.retain(|it| it.kind != ActivityKind::Execution || !take(it));
    // An open collective that no lane shows was counted among the executions with no thread.
    let Some(counts) = &mut timeline.open_without_thread else { return };
    for collective in collectives.iter().filter(|it| it.is_open && take(it)) {
        if let Some(count) = counts.get_mut(&*collective.name) {
            *count = count.saturating_sub(1);
        }
    }
    counts.retain(|_, count| *count > 0);
}

/// Adds the spans that know their threads. A span that was also timed as an execution is left out.
fn add_spans(found: &mut Activities, spans: &[SpanRecord]) {
    if spans.is_empty() {
        return;
    }
    let executions = found.activities.iter().filter(|it| it.kind == ActivityKind::Execution);
    let executions: HashSet<_> =
        executions.map(|it| (it.thread.id, it.start_unix_ns, it.name.clone())).collect();
    for span in spans {
        let Some(thread_id) = span.thread_id else { continue };
        let mut activity = Activity::default();
        activity.kind = ActivityKind::Span;
        activity.name = span.name.as_str().into();
        activity.thread = found.thread(thread_id);
        activity.start_unix_ns = span.start_unix_ns;
        activity.duration_ns = span.duration_ns();
        activity.is_open = span.status == SpanStatus::Open;
        activity.failed = span.status.is_failure();
        if !executions.contains(&(thread_id, span.start_unix_ns, activity.name.clone())) {
            found.activities.push(activity);
        }
    }
}
