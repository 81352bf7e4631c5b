//! The last things that the threads of the most interesting processes did.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use ringtap_analysis::diagnosis::Diagnosis;
use ringtap_analysis::{RingTimeline, read_timelines};
use ringtap_reader::{
    Activity, ActivityKind, Device, DeviceExecution, LaunchState, Sources, Thread, WriterState,
};

use super::problems::Listener;
use super::scope::Scope;

const MOST_PROCESSES: usize = 64;
const MOST_LANES: usize = 8;
/// The most activities that are kept of a lane's finished ones, and of its open ones.
const MOST_FINISHED: usize = 24;
const MOST_OPEN: usize = 8;

/// A thread, or a stream of a device.
pub struct Lane {
    pub name: String,
    /// The finished activities in the order of their ends, and then the open ones.
    pub activities: Vec<Activity>,
}

pub struct Process {
    /// Its rank, or else its ring's name.
    pub short_name: String,
    pub name: String,
    pub is_culprit: bool,
    pub is_alive: bool,
    /// The busy ones come first.
    pub lanes: Vec<Lane>,
    pub more_lanes: usize,
    order: (bool, bool, (bool, bool, Option<u32>), String),
}

#[derive(Default)]
pub struct Moments {
    /// The culprits come first, and then the ranks in order.
    pub processes: Vec<Process>,
    /// How many processes have a timeline, including those that were left out.
    pub count: usize,
}

impl Moments {
    pub fn read(
        sources: &Sources,
        scope: &Scope,
        run: Option<&Diagnosis>,
        listener: &mut Listener,
    ) -> Self {
        let processes = run.iter().flat_map(|run| &run.processes);
        let parts = HashMap::from_iter(
            processes.flat_map(|it| it.rings.iter().map(|ring| ((ring, it.pid), it.part))),
        );
        let mut moments = Self::default();
        let mut errors = Vec::new();
        let mut seen = HashSet::default();
        for ring in read_timelines(sources, Some(MOST_FINISHED), listener) {
            let Ok(ring) = ring.map_err(|error| errors.push(error)) else { continue };
            let Some(identity) = &ring.identity else { continue };
            let is_recorded = scope.recorded.contains_key(&*format!("{:016x}", identity.ring_id));
            if (is_recorded || scope.files.contains_key(&ring.source))
                && seen.insert(identity.ring_id)
            {
                moments.add(Process::of(&ring, parts.get(&(&ring.source, identity.pid)).copied()));
            }
        }
        listener.keep(errors);
        moments
    }

    fn add(&mut self, process: Option<Process>) {
        let Some(process) = process else { return };
        self.count += 1;
        let place = self.processes.partition_point(|known| known.order <= process.order);
        self.processes.insert(place, process);
        self.processes.truncate(MOST_PROCESSES);
    }
}

impl Process {
    /// `part` is its part in the diagnosis, or `None` if the diagnosis is not about it.
    fn of(ring: &RingTimeline, part: Option<Option<&str>>) -> Option<Self> {
        let timeline = ring.timeline.as_ref().ok()?;
        let role = &ring.identity.as_ref()?.role;
        let threads = timeline
            .threads
            .iter()
            .map(|it| Lane::new(thread_name(&it.thread), &it.finished, &it.open));
        let mut lanes = Vec::from_iter(threads.chain(timeline.devices.iter().flat_map(streams)));
        lanes.retain(|lane| !lane.activities.is_empty());
        lanes.sort_by_key(|lane| {
            Reverse(lane.activities.last().map(|it| (it.is_open, it.end_unix_ns())))
        });
        let more_lanes = lanes.drain(MOST_LANES.min(lanes.len())..).count();
        let is_culprit = part == Some(Some("culprit"));
        (!lanes.is_empty()).then(|| Self {
            short_name: role.rank_name().unwrap_or(ring.source.clone()),
            name: ring.process_name(),
            is_culprit,
            is_alive: ring.writer == WriterState::Alive,
            lanes,
            more_lanes,
            order: (!is_culprit, part.is_none(), role.rank_order(), ring.source.clone()),
        })
    }
}

impl Lane {
    fn new(name: String, finished: &[Activity], open: &[Activity]) -> Self {
        let finished = &finished[finished.len().saturating_sub(MOST_FINISHED)..];
        Self {
            name,
            activities: finished.iter().chain(open.iter().take(MOST_OPEN)).cloned().collect(),
        }
    }
}

fn thread_name(Thread { id, name, .. }: &Thread) -> String {
    if name.is_empty() { format!("thread {id}") } else { format!("{name} (thread {id})") }
}

/// A launch that has not been seen to start is shown as open from the time of the launch.
fn streams(device: &Device) -> Vec<Lane> {
    let mut executions = Vec::from_iter(&device.executions);
    executions.sort_by_key(|it| it.stream);
    let lane = |stream: &[&DeviceExecution]| {
        let activities = stream.iter().map(|execution| {
            let mut activity = Activity::default();
            activity.kind = ActivityKind::Execution;
            activity.name = execution.name.clone();
            activity.start_unix_ns = execution.start_unix_ns.unwrap_or(execution.launched_unix_ns);
            activity.duration_ns = execution.duration_ns;
            activity.is_open = execution.state.is_open();
            activity.failed = execution.state == LaunchState::Failed;
            activity
        });
        let (open, finished): (Vec<_>, Vec<_>) = activities.partition(|it| it.is_open);
        Lane::new(format!("{} (stream {})", device.name, stream[0].stream), &finished, &open)
    };
    executions.chunk_by(|one, next| one.stream == next.stream).map(lane).collect()
}
