//! The lines that `ringtap timeline --json` prints. The keys are promised.

use ringtap_export::display_name;
use ringtap_reader::{
    Activity, Device, DeviceExecution, Direction, Group, LaunchState, Operation, WriterState,
};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::RingTimeline;
use crate::json::{ReadingJson, add_role};

/// Serializes a ring, or one of its groups, activities, devices or executions on a device, as one
/// object. [`RingTimeline::lines`] returns it.
#[derive(Debug, Clone, Copy)]
pub struct TimelineLine<'a> {
    ring: &'a RingTimeline,
    subject: Subject<'a>,
}

#[derive(Debug, Clone, Copy)]
enum Subject<'a> {
    Ring,
    Group(&'a Group),
    Activity(&'a Activity),
    Device(&'a Device),
    DeviceExecution(&'a Device, &'a DeviceExecution),
}

impl<'a> TimelineLine<'a> {
    pub(crate) fn all_of(ring: &'a RingTimeline) -> impl Iterator<Item = Self> {
        let groups = ring.timeline.iter().flat_map(|timeline| &timeline.groups);
        let threads = ring.timeline.iter().flat_map(|timeline| &timeline.threads);
        let activities = threads.flat_map(|thread| thread.finished.iter().chain(&thread.open));
        let devices = ring.timeline.iter().flat_map(|timeline| &timeline.devices);
        let on_devices = devices.flat_map(|device| {
            let executions =
                device.executions.iter().map(|it| Subject::DeviceExecution(device, it));
            std::iter::once(Subject::Device(device)).chain(executions)
        });
        std::iter::once(Subject::Ring)
            .chain(groups.map(|group| Subject::Group(group)))
            .chain(activities.map(Subject::Activity))
            .chain(on_devices)
            .map(move |subject| Self { ring, subject })
    }
}

impl Serialize for TimelineLine<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let kind = match self.subject {
            Subject::Ring => "ring",
            Subject::Group(_) => "group",
            Subject::Activity(activity) => activity.kind.name(),
            Subject::Device(_) => "device",
            Subject::DeviceExecution(..) => "device_execution",
        };
        map.serialize_entry("type", kind)?;
        map.serialize_entry("source", &self.ring.source)?;
        match self.subject {
            Subject::Ring => add_ring(&mut map, self.ring)?,
            Subject::Group(group) => add_group(&mut map, group)?,
            Subject::Activity(activity) => add_activity(&mut map, activity, self.ring.writer)?,
            Subject::Device(device) => add_device(&mut map, device)?,
            Subject::DeviceExecution(device, execution) => {
                add_device_execution(&mut map, device, execution, self.ring)?;
            }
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
    map.serialize_entry("notes", &ring.notes())?;
    add_role(map, &identity.map(|identity| identity.role.clone()).unwrap_or_default())?;
    map.serialize_entry("signal", &ring.signal)?;
    map.serialize_entry("seen_gone_unix_ns", &ring.seen_gone_unix_ns)?;
    map.serialize_entry("collectives_overwritten", &timeline.map(|it| it.collectives_overwritten))?;
    map.serialize_entry("collectives_missed", &timeline.map(|it| it.collectives_missed))?;
    map.serialize_entry("launches_overwritten", &timeline.map(|it| it.launches_overwritten))?;
    map.serialize_entry("launches_missed", &timeline.map(|it| it.launches_missed))
}

fn add_group<M: SerializeMap>(map: &mut M, group: &Group) -> Result<(), M::Error> {
    map.serialize_entry("group", &group.name)?;
    map.serialize_entry("group_generation", &group.generation)?;
    map.serialize_entry("rank_in_group", &group.rank)?;
    map.serialize_entry("size", &group.size)?;
    map.serialize_entry("members", &Some(&group.members).filter(|members| !members.is_empty()))?;
    map.serialize_entry("last_sequence", &group.last_sequence)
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
    map.serialize_entry("value", &activity.value.map(ReadingJson))?;
    map.serialize_entry("display_name", &display_name(&activity.name))?;
    let Some(collective) = &activity.collective else { return Ok(()) };
    map.serialize_entry("group", &collective.group.name)?;
    map.serialize_entry("group_generation", &collective.group.generation)?;
    map.serialize_entry("sequence", &collective.sequence)?;
    map.serialize_entry("peer", &collective.parties.peer())?;
    map.serialize_entry("bytes", &collective.bytes)?;
    map.serialize_entry("status", activity.status())
}

fn add_device<M: SerializeMap>(map: &mut M, device: &Device) -> Result<(), M::Error> {
    map.serialize_entry("device", &device.name)?;
    map.serialize_entry("reports_starts", &device.reports_starts)?;
    map.serialize_entry("dropped_records", &device.dropped)
}

fn add_device_execution<M: SerializeMap>(
    map: &mut M,
    device: &Device,
    execution: &DeviceExecution,
    ring: &RingTimeline,
) -> Result<(), M::Error> {
    let DeviceExecution { operation, state, .. } = *execution;
    let thread = Some(&execution.thread).filter(|thread| thread.id != 0);
    let is_timed = execution.start_unix_ns.is_some() && state != LaunchState::Unobserved;
    map.serialize_entry("device", &device.name)?;
    map.serialize_entry("stream", &execution.stream)?;
    map.serialize_entry("name", &*execution.name)?;
    map.serialize_entry("display_name", &display_name(&execution.name))?;
    map.serialize_entry("operation", operation.name())?;
    map.serialize_entry("direction", &operation.direction().map(Direction::name))?;
    map.serialize_entry("bytes", &(operation != Operation::Kernel).then_some(execution.bytes))?;
    map.serialize_entry("status", state.name())?;
    map.serialize_entry("thread_id", &thread.map(|thread| thread.id))?;
    map.serialize_entry("thread_name", &thread.map(|thread| &*thread.name))?;
    map.serialize_entry("host_range", &ring.host_ranges.find(execution).map(|it| &*it.name))?;
    map.serialize_entry("launched_unix_ns", &thread.map(|_| execution.launched_unix_ns))?;
    map.serialize_entry("start_unix_ns", &execution.start_unix_ns)?;
    map.serialize_entry("duration_ns", &is_timed.then_some(execution.duration_ns))?;
    map.serialize_entry("open", &state.is_open())?;
    map.serialize_entry(
        "at_least",
        &(state == LaunchState::Running && ring.writer != WriterState::Alive),
    )?;
    map.serialize_entry("failed", &(state == LaunchState::Failed))
}
