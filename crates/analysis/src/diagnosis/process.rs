//! What one process's rings show: whether it runs, how it ended, and what it is in.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::SystemTime;

use ringtap_model::collectives::is_named_as_wait_in_rank;
use ringtap_model::time::unix_ns;
use ringtap_reader::{Identity, KernelEntry, Thread, WriterState};

use super::calls::{self, Blocked, Call, MemberLists, Membership, Status};
use super::device_missed::Unlisted;
use super::devices::Devices;
use super::facts::Facts;
use super::threads::{ThreadState, longest};
use super::words::MILLISECOND;

/// A witness renews its note that a process is stopped well within this time.
const STOP_NOTE_AGE: u64 = 1500 * MILLISECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    /// It is running, or was when the snapshot was made.
    Running,
    Exited,
    /// It ended without closing its ring.
    Crashed,
    /// The file is a plain copy of a ring that had not been closed.
    Unknown,
}

/// A kernel's totals, for a process that has no collectives to compare.
#[derive(Debug, Clone)]
pub(super) struct KernelTime {
    pub id: String,
    pub median: u64,
    pub executions: u64,
}

/// Times are in nanoseconds of Unix time, on the process's `clock`.
#[derive(Debug, Clone)]
pub(super) struct Process {
    /// The names of its rings. The one with its collectives is first.
    pub rings: Vec<String>,
    pub ring_ids: Vec<u64>,
    pub identity: Identity,
    pub clock: u64,
    pub life: Life,
    pub is_stopped: bool,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub exception: Option<String>,
    pub exception_at: Option<u64>,
    /// The latest time at which it is known to have been running.
    pub last_seen: u64,
    /// The earliest time at which it is known to have ended.
    pub gone_by: Option<u64>,
    pub has_timeline: bool,
    pub threads: Vec<ThreadState>,
    /// The kernels that have executions open with no known thread or start.
    pub open_without_thread: Vec<String>,
    pub devices: Devices,
    pub memberships: Vec<Membership>,
    /// Whether some of its collectives found no room in the ring.
    pub has_missed_calls: bool,
    /// Whether newer collectives have replaced its first ones.
    pub has_lost_calls: bool,
    /// The longest wait in collectives that it has had twice.
    pub usual_wait: u64,
    pub kernel_times: Vec<KernelTime>,
}

impl Process {
    pub fn of(facts: Facts, lists: &MemberLists) -> Self {
        let Facts { identity, ending, timeline, kernels, shift_ns, .. } = facts;
        let noted = |time: Option<SystemTime>| Some(unix_ns(time?).saturating_add_signed(shift_ns));
        let snapshot = facts.snapshot.filter(|_| facts.writer == WriterState::Unknown);
        let life = match snapshot.map_or(facts.writer, |snapshot| snapshot.writer) {
            WriterState::Alive => Life::Running,
            WriterState::Exited => Life::Exited,
            WriterState::Crashed => Life::Crashed,
            _ if ending.seen_gone_at.is_some() || ending.signal.is_some() => Life::Crashed,
            _ => Life::Unknown,
        };
        let ended_at = ending.ended_at.map(unix_ns);
        let has_timeline = timeline.is_some();
        let timeline = timeline.unwrap_or_default();
        let signs_of_life = [
            Some(identity.started_unix_ns),
            Some(timeline.end_unix_ns),
            ended_at,
            ending.exception_at.map(unix_ns),
            noted(ending.seen_alive_at),
            snapshot.filter(|_| life == Life::Running).map(|it| unix_ns(it.taken_at)),
            (facts.writer == WriterState::Alive && !has_timeline).then_some(facts.read_at),
        ];
        let last_seen = signs_of_life.into_iter().flatten().max().unwrap_or(0);
        let is_gone = matches!(life, Life::Exited | Life::Crashed);
        // A signal can still kill a process after it has recorded its exit.
        let gone_by = ended_at.filter(|_| ending.signal.is_none()).or(noted(ending.seen_gone_at));
        let gone_by = gone_by.filter(|_| is_gone).map(|time| time.max(last_seen));
        let trouble_at = ending.exception_at.map(unix_ns).or(is_gone.then_some(last_seen));
        let memberships = Membership::all_in(&timeline, lists);
        let has_lost_calls = timeline.collectives_overwritten > 0;
        let totals = HashMap::from_iter(kernels.iter().map(|kernel| (&*kernel.id, kernel)));
        let in_flight = kernels.iter().filter(|kernel| kernel.metrics.in_flight > 0);
        let mut devices = Devices::of(&timeline, &totals, is_gone, gone_by);
        let on_devices = timeline.devices.iter().flat_map(|device| {
            let ended = device.kernels.iter().map(|kernel| &kernel.name);
            ended.chain(device.executions.iter().map(|execution| &execution.name))
        });
        let on_devices = foldhash::HashSet::from_iter(on_devices.map(|name| &**name));
        let mut without_thread: BTreeMap<_, _> = match &timeline.open_without_thread {
            Some(counts) => counts.clone(),
            None => in_flight.map(|kernel| (kernel.id.clone(), kernel.metrics.in_flight)).collect(),
        };
        devices.unlisted = Unlisted::take(&mut without_thread, &timeline, &totals, &on_devices);
        let mut process = Self {
            rings: vec![facts.name],
            ring_ids: vec![identity.ring_id],
            identity,
            clock: facts.clock,
            life,
            is_stopped: false,
            exit_code: ending.exit_code.filter(|_| is_gone),
            signal: ending.signal,
            exception: ending.exception,
            exception_at: ending.exception_at.map(unix_ns),
            last_seen,
            gone_by,
            has_timeline,
            threads: timeline
                .threads
                .iter()
                .map(|it| ThreadState::of(it, &totals, last_seen, trouble_at))
                .collect(),
            open_without_thread: without_thread.into_keys().collect(),
            devices,
            usual_wait: usual_wait(&memberships, has_lost_calls.then_some(&totals)),
            kernel_times: if memberships.is_empty() {
                kernel_times(&kernels, &on_devices)
            } else {
                Vec::new()
            },
            memberships,
            has_missed_calls: timeline.collectives_missed > 0,
            has_lost_calls,
        };
        let still_stopped_from = process.active_at().max(last_seen.saturating_sub(STOP_NOTE_AGE));
        let was_seen_stopped = noted(ending.seen_stopped_at) >= Some(still_stopped_from);
        process.is_stopped = facts.is_stopped.unwrap_or(was_seen_stopped);
        process
    }

    /// Adds a later ring of the same process.
    pub fn merge(&mut self, mut later: Self) {
        if self.identity.role.rank_name().is_none() {
            self.identity.role = later.identity.role;
        }
        // A ring that was closed, or left behind by `exec`, does not show how the process went on.
        let goes_on = self.life == Life::Running || later.last_seen < self.last_seen;
        if later.life == Life::Running || !goes_on {
            self.life = later.life;
        }
        if later.has_timeline {
            self.clock = later.clock;
        }
        self.last_seen = self.last_seen.max(later.last_seen);
        self.signal = self.signal.or(later.signal);
        self.exit_code = self.exit_code.max(later.exit_code).filter(|_| self.signal.is_none());
        self.gone_by = self.gone_by.max(later.gone_by).filter(|&time| time >= self.last_seen);
        if self.life == Life::Running {
            self.exit_code = None;
            self.gone_by = None;
        }
        if self.exception.is_none() {
            self.exception = later.exception;
            self.exception_at = later.exception_at;
        }
        self.is_stopped |= later.is_stopped;
        self.has_timeline |= later.has_timeline;
        self.has_missed_calls |= later.has_missed_calls;
        self.has_lost_calls |= later.has_lost_calls;
        self.usual_wait = self.usual_wait.max(later.usual_wait);
        let place = if self.memberships.is_empty() && !later.memberships.is_empty() {
            0
        } else {
            self.rings.len()
        };
        self.rings.splice(place..place, later.rings);
        self.ring_ids.append(&mut later.ring_ids);
        self.devices.merge(later.devices);
        self.memberships.append(&mut later.memberships);
        self.open_without_thread.append(&mut later.open_without_thread);
        self.kernel_times.append(&mut later.kernel_times);
        for thread in later.threads {
            match self.threads.iter_mut().find(|known| known.thread.id == thread.thread.id) {
                Some(known) => known.merge(thread),
                None => self.threads.push(thread),
            }
        }
    }

    pub fn rank(&self) -> Option<u32> {
        self.identity.role.rank
    }

    pub fn started_at(&self) -> u64 {
        self.identity.started_unix_ns
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.life, Life::Exited | Life::Crashed)
    }

    /// Returns whether it has ended, and nothing shows that it failed.
    pub fn has_succeeded(&self) -> bool {
        let is_clean = self.exit_code.map_or(self.life == Life::Exited, |code| code == 0);
        self.has_ended() && is_clean && self.signal.is_none() && self.exception.is_none()
    }

    /// Returns when it last recorded anything, or else when it created its ring.
    pub fn active_at(&self) -> u64 {
        let on_devices = Some(self.devices.active_at()).filter(|&time| time > 0);
        self.threads
            .iter()
            .map(|it| it.active_at)
            .chain(on_devices)
            .max()
            .unwrap_or(self.started_at())
    }

    /// Returns for how long it is known to have run without recording anything.
    pub fn silence(&self) -> u64 {
        self.last_seen.saturating_sub(self.active_at())
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.memberships.iter().flat_map(Membership::all_calls)
    }

    pub fn blocking_calls(&self) -> impl Iterator<Item = &Call> {
        calls::blocking(&self.memberships)
    }

    pub fn thread(&self, id: u32) -> Option<&ThreadState> {
        self.threads.iter().find(|it| it.thread.id == id)
    }

    pub fn is_main(&self, thread: &Thread) -> bool {
        thread.id == self.identity.pid
    }
}

/// With `totals`, it also looks at the collectives that the ring no longer lists.
fn usual_wait(memberships: &[Membership], totals: Option<&HashMap<&str, &KernelEntry>>) -> u64 {
    let calls = || memberships.iter().flat_map(|it| it.all_calls().map(move |call| (it, call)));
    let finished = calls::blocking(memberships).filter(|call| call.status == Status::Ok);
    let mut lengths = Vec::from_iter(Blocked::by(finished).lengths());
    lengths.sort_unstable();
    let listed = lengths.iter().rev().nth(1).copied().unwrap_or(0);
    let Some(totals) = totals else { return listed };
    let operations =
        HashSet::<&str>::from_iter(calls().map(|(membership, call)| membership.operation(call)));
    let is_collective = |id: &str| operations.contains(id) || is_named_as_wait_in_rank(id);
    let of_totals = totals.iter().filter(|(id, _)| is_collective(id)).map(|(_, kernel)| {
        // A collective that timed out is no sign of what is usual.
        let skipped = kernel.metrics.failed.saturating_add(1);
        let times = &kernel.metrics.latency;
        if times.count() > skipped { longest(times, skipped) } else { 0 }
    });
    of_totals.fold(listed, u64::max)
}

/// A kernel on a device is left out, because it may spend its time waiting for other ranks.
fn kernel_times(kernels: &[KernelEntry], on_devices: &foldhash::HashSet<&str>) -> Vec<KernelTime> {
    let on_host = kernels.iter().filter(|kernel| !on_devices.contains(&*kernel.id));
    let timed = on_host.filter(|kernel| kernel.metrics.latency.count() > 0);
    Vec::from_iter(timed.map(|KernelEntry { id, metrics, .. }| KernelTime {
        id: id.clone(),
        median: metrics.latency.percentile(50.0),
        executions: metrics.latency.count(),
    }))
}
