//! Simulated jobs, whose faults are known.

mod cases;
mod devices;
mod endings;
mod overlaps;
mod properties;
mod recorded;
mod recorder;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ringtap_reader::{
    Activity, ActivityKind, Collective, Device, Ending, Group, Identity, Parties, Thread,
    ThreadTimeline, Timeline, WriterState,
};

use super::calls::MemberLists;
use super::facts::Facts;
use super::process::Process;
use super::words::{MILLISECOND, SECOND};
use super::{Diagnosis, Options, ProcessReport, diagnose_rings};

const START: u64 = 1_800_000_000 * SECOND;
const TRANSFER: u64 = 2 * MILLISECOND;

/// One process. Its times are true ones, to which its host's skew is added only in its ring.
#[derive(Clone)]
struct Rank {
    identity: Identity,
    skew: u64,
    now: u64,
    /// Whether it is in something that it will never leave.
    is_blocked: bool,
    is_stopped: bool,
    groups: Vec<Group>,
    /// Each activity, with the index of its group if it is a collective.
    activities: Vec<(Activity, usize)>,
    devices: Vec<Device>,
    writer: WriterState,
    ending: Ending,
    last_seen: Option<u64>,
}

#[derive(Clone)]
struct Simulation {
    ranks: Vec<Rank>,
    random: u64,
}

impl Simulation {
    /// Each `per_host` ranks share a host, and the hosts' clocks are up to `skew` apart.
    fn new(size: u32, per_host: u32, skew: u64, seed: u64) -> Self {
        let mut job = Self { ranks: Vec::new(), random: seed };
        let skews = Vec::from_iter((0..size).map(|_| job.below(skew + 1)));
        job.ranks.extend((0..size).map(|rank| {
            let skew = skews[(rank / per_host) as usize];
            let mut identity = Identity::default();
            identity.ring_id = u64::from(rank);
            identity.pid = 100 + rank;
            identity.host = format!("host{}", rank / per_host);
            identity.started_unix_ns = START + skew;
            identity.role.rank = Some(rank);
            identity.role.world_size = Some(size);
            identity.role.run = "run".into();
            Rank {
                identity,
                skew,
                now: START,
                is_blocked: false,
                is_stopped: false,
                groups: Vec::new(),
                activities: Vec::new(),
                devices: Vec::new(),
                writer: WriterState::Alive,
                ending: Ending::default(),
                last_seen: None,
            }
        }));
        job
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((u128::from(self.random >> 16) * u128::from(limit)) >> 48) as u64
    }

    fn all(&self) -> Vec<u32> {
        (0..self.ranks.len() as u32).collect()
    }

    fn rank(&mut self, rank: u32) -> &mut Rank {
        &mut self.ranks[rank as usize]
    }

    fn latest(&self) -> u64 {
        self.ranks.iter().map(|rank| rank.now).max().unwrap()
    }

    /// Each member enters what `asks` returns for it, unless it is blocked. They finish only if all agree.
    fn meet(&mut self, members: &[u32], asks: impl Fn(u32) -> (&'static str, u64)) {
        let ranks = || members.iter().map(|&rank| &self.ranks[rank as usize]);
        let can_finish = ranks().all(|rank| !rank.is_blocked)
            && members.iter().all(|&rank| asks(rank) == asks(members[0]));
        let end = ranks().map(|rank| rank.now).max().unwrap() + TRANSFER;
        for &rank in members {
            let end = can_finish.then(|| end + self.below(MILLISECOND));
            self.rank(rank).enter(members, Parties::All, asks(rank), end);
        }
    }

    fn all_reduce(&mut self, members: &[u32]) {
        self.meet(members, |_| ("all_reduce", 4096));
    }

    /// Loads a batch, and calls a collective in each subgroup of `width` ranks and then in the whole job.
    fn step(&mut self, width: usize, jitter: u64, extra: impl Fn(u32) -> u64) {
        let all = self.all();
        for &rank in &all {
            let duration = 20 * MILLISECOND + self.below(jitter + 1) + extra(rank);
            self.rank(rank).work("load_batch", Some(duration));
        }
        all.chunks(width).for_each(|members| self.all_reduce(members));
        for &rank in &all {
            self.rank(rank).work("backward", Some(30 * MILLISECOND));
        }
        self.all_reduce(&all);
    }

    fn steps(&mut self, count: usize, width: usize) {
        (0..count).for_each(|_| self.step(width, MILLISECOND, |_| 0));
    }

    fn finish(&mut self) {
        self.ranks.iter_mut().for_each(|rank| rank.exit(rank.now + MILLISECOND, 0));
    }

    /// Diagnoses the job `elapsed` after its latest record.
    fn runs(&self, elapsed: u64) -> Vec<Diagnosis> {
        let lists = MemberLists::default();
        let now = self.latest() + elapsed;
        let rings = self.ranks.iter().map(|rank| Process::of(rank.facts(now), &lists));
        diagnose_rings(rings.collect(), &Options::new())
    }

    fn diagnose(&self, elapsed: u64) -> Diagnosis {
        let mut runs = self.runs(elapsed);
        assert_eq!(runs.len(), 1, "{runs:#?}");
        runs.remove(0)
    }
}

impl Rank {
    fn record(&mut self, name: &str, end: Option<u64>, group: usize) -> &mut Activity {
        let mut activity = Activity::default();
        activity.name = name.into();
        activity.thread = Thread::new(self.identity.pid, "main".into());
        activity.start_unix_ns = self.now;
        activity.duration_ns = end.map_or(0, |end| end - self.now);
        activity.is_open = end.is_none();
        self.is_blocked = end.is_none();
        self.now = end.unwrap_or(self.now);
        self.activities.push((activity, group));
        &mut self.activities.last_mut().unwrap().0
    }

    /// With no duration, the work never ends.
    fn work(&mut self, name: &str, duration: Option<u64>) {
        if !self.is_blocked {
            self.record(name, duration.map(|duration| self.now + duration), 0);
        }
    }

    fn enter(&mut self, members: &[u32], parties: Parties, call: (&str, u64), end: Option<u64>) {
        if self.is_blocked {
            return;
        }
        let known = self.groups.iter().position(|group| group.members == members);
        let place = known.unwrap_or(self.groups.len());
        if known.is_none() {
            let mut group = Group::default();
            let seat = members.iter().position(|&rank| Some(rank) == self.identity.role.rank);
            group.name = "group".into();
            group.generation = place as u32;
            group.rank = seat.unwrap() as u32;
            group.size = members.len() as u32;
            group.members = members.into();
            self.groups.push(group);
        }
        let mut collective = Collective::default();
        collective.parties = parties;
        collective.bytes = call.1;
        collective.sequence = if parties == Parties::All {
            self.groups[place].last_sequence += 1;
            self.groups[place].last_sequence
        } else {
            let earlier = self.activities.iter().filter_map(|(it, _)| it.collective.as_ref());
            1 + earlier.filter(|it| it.parties == parties).count() as u64
        };
        let activity = self.record(call.0, end, place);
        activity.kind = ActivityKind::Collective;
        activity.collective = Some(Box::new(collective));
    }

    fn clock(&self, time: u64) -> Option<SystemTime> {
        Some(UNIX_EPOCH + Duration::from_nanos(time + self.skew))
    }

    fn exit(&mut self, time: u64, code: i32) {
        self.writer = WriterState::Exited;
        self.ending.exit_code = Some(code);
        self.ending.ended_at = self.clock(time);
        self.last_seen = Some(time);
    }

    /// Raises at `time`, which fails any collective that it is in, and exits `teardown` later.
    fn raise(&mut self, time: u64, exception: &str, teardown: u64) {
        if let Some((open, _)) = self.activities.last_mut().filter(|(it, _)| it.is_open) {
            open.is_open = false;
            open.failed = true;
            open.duration_ns = time - open.start_unix_ns;
        }
        self.ending.exception = Some(exception.into());
        self.ending.exception_at = self.clock(time);
        self.is_blocked = true;
        self.exit(time + teardown, 1);
    }

    /// A witness last saw it alive `unseen` before `time`.
    fn kill(&mut self, time: u64, signal: i32, unseen: u64) {
        let seen_alive = (time - unseen).max(self.now);
        self.writer = WriterState::Crashed;
        self.ending.signal = Some(signal);
        self.ending.seen_alive_at = self.clock(seen_alive);
        self.ending.seen_gone_at = self.clock(time);
        self.last_seen = Some(seen_alive);
        self.is_blocked = true;
    }

    fn kill_unwitnessed(&mut self) {
        self.writer = WriterState::Crashed;
        self.last_seen = Some(self.now);
        self.is_blocked = true;
    }

    fn facts(&self, now: u64) -> Facts {
        let end = self.last_seen.unwrap_or(now);
        let mut timeline = Timeline::default();
        timeline.groups = self.groups.iter().cloned().map(Arc::new).collect();
        timeline.end_unix_ns = end;
        let mut threads = std::collections::BTreeMap::<u32, ThreadTimeline>::new();
        for (activity, group) in &self.activities {
            let mut activity = activity.clone();
            let thread = threads.entry(activity.thread.id).or_default();
            thread.thread = activity.thread.clone();
            if let Some(collective) = &mut activity.collective {
                collective.group = timeline.groups[*group].clone();
            }
            if activity.is_open {
                activity.duration_ns = end.saturating_sub(activity.start_unix_ns);
            }
            if activity.is_open { &mut thread.open } else { &mut thread.finished }.push(activity);
        }
        timeline.threads = threads.into_values().collect();
        timeline.devices = self.devices.clone();
        timeline.devices.iter_mut().for_each(|device| device.run_until(end));
        timeline.shift(self.skew as i64);
        Facts {
            name: format!("ring{}", self.identity.ring_id),
            identity: self.identity.clone(),
            writer: self.writer,
            ending: self.ending.clone(),
            snapshot: None,
            is_stopped: (self.writer == WriterState::Alive).then_some(self.is_stopped),
            clock: ringtap_model::text::stable_hash(self.identity.host.as_bytes()) as u64,
            shift_ns: 0,
            timeline: Some(timeline),
            kernels: self.device_totals(),
            read_at: now + self.skew,
        }
    }
}

fn ranks(processes: &[ProcessReport]) -> Vec<u32> {
    processes.iter().filter_map(|process| process.rank).collect()
}
