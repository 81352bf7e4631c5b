//! One recorded attempt, whose processes can be had as they were at any moment.

use foldhash::{HashMap, HashSet};
use ringtap_model::kernels::KernelMetrics;
use ringtap_model::text::stable_hash;
use ringtap_reader::{Error, KernelEntry, Timeline, Window, WriterState};
use ringtap_recording::{KernelRow, LossRow, Table, Text};

use super::HISTORY;
use crate::diagnosis::attempts::Attempt;
use crate::diagnosis::calls::MemberLists;
use crate::diagnosis::facts::Facts;
use crate::diagnosis::finding::DEFAULT_PATIENCE;
use crate::diagnosis::process::Process;
use crate::diagnosis::words::SECOND;
use crate::diagnosis::{Options, runs};
use crate::recorded::replay::{self, Depth, Host, RecordedRing, Sighting};
use crate::timeline_window::{Gathering, Keep};

/// The checks were made for what a ring keeps.
const KEEP: Keep = Keep { last: 1024, collectives: Some(2048) };
/// For one moment, no more than this many rows are read for each ring of a host.
const MOST_READ: u64 = 1 << 16;
/// Histograms take long to read. Before this much of the past, one duration stands for each interval.
const RECENT: u64 = 600 * SECOND;
/// How many rings' activities are held at once.
const MOST_AT_ONCE: usize = 64;

/// The attempt's rings on one host.
pub(super) struct Part<'a> {
    pub host: &'a Host,
    pub rings: Vec<&'a RecordedRing>,
    /// How far the host's clock is ahead of the *job's clock*, which is that of a typical host.
    pub ahead_by: i64,
}

impl Part<'_> {
    /// Converts a window from the job's clock to the host's.
    pub fn own(&self, window: Window) -> Window {
        let shift = |time: u64| match time {
            0 | u64::MAX => time,
            _ => time.saturating_add_signed(self.ahead_by),
        };
        Window::new(shift(window.since_unix_ns), shift(window.until_unix_ns))
    }

    /// Converts a time from the host's clock to the job's.
    pub fn common(&self, time: u64) -> u64 {
        time.saturating_add_signed(self.ahead_by.saturating_neg())
    }
}

/// Times are on the job's clock, and a process is known by its index in the attempt.
pub(super) struct Subject<'a> {
    pub attempt: &'a Attempt,
    pub parts: Vec<Part<'a>>,
    /// The rings of the attempt that were read directly.
    pub live: Vec<&'a Process>,
    pub window: Window,
    pub hang_after: Option<u64>,
    lists: &'a MemberLists,
    /// The process of each ring.
    processes: HashMap<u64, usize>,
    /// The process and the part of each recorded ring.
    places: HashMap<Text, (usize, usize)>,
}

/// Returns the number that the ring's own file has.
pub(super) fn ring_id(id: &str) -> u64 {
    u64::from_str_radix(id, 16).unwrap_or(stable_hash(id.as_bytes()) as u64)
}

pub(super) fn facts(
    sighting: &Sighting,
    timeline: Option<Timeline>,
    kernels: Vec<KernelEntry>,
) -> Facts {
    let mut identity = sighting.status.identity().unwrap_or_default();
    identity.ring_id = ring_id(sighting.ring.id());
    let writer = sighting.writer();
    Facts {
        name: sighting.ring.name.clone(),
        identity,
        writer,
        ending: sighting.ending(),
        snapshot: None,
        is_stopped: Some(sighting.is_stopped()),
        clock: stable_hash(sighting.ring.host.name.as_bytes()) as u64,
        shift_ns: 0,
        timeline: timeline.filter(|_| sighting.status.has_timeline),
        kernels,
        read_at: if writer == WriterState::Alive { sighting.time } else { 0 },
    }
}

impl<'a> Subject<'a> {
    pub fn new(
        attempt: &'a Attempt,
        rings: &[&'a RecordedRing],
        live: Vec<&'a Process>,
        lists: &'a MemberLists,
        options: &Options,
        window: Window,
    ) -> Self {
        let indexed = attempt.processes.iter().enumerate();
        let processes =
            indexed.flat_map(|(index, it)| it.ring_ids.iter().map(move |&id| (id, index)));
        let processes = HashMap::from_iter(processes);
        // A worker that failed before the window is no part of what happened in it.
        let matters = |ring: &&RecordedRing| {
            !ring.ended_before(window.since_unix_ns)
                || attempt.processes[processes[&ring_id(ring.id())]].rank().is_some()
        };
        let hosts = replay::by_host(rings.iter().copied().filter(matters), |ring| *ring);
        let parts = hosts.into_iter().map(|(host, rings)| Part { host, rings, ahead_by: 0 });
        let parts = Vec::from_iter(parts);
        let mut places = HashMap::default();
        for (index, part) in parts.iter().enumerate() {
            let place = |id: &Text| (id.clone(), (processes[&ring_id(id)], index));
            places.extend(part.rings.iter().map(|ring| place(ring.id())));
        }
        let hang_after = options.hang_after_ns();
        Self { attempt, parts, live, window, hang_after, lists, processes, places }
    }

    /// Returns the shortest wait that can be a hang.
    pub fn least_hang(&self) -> u64 {
        self.hang_after.unwrap_or(DEFAULT_PATIENCE)
    }

    /// Returns the time from the attempt's start to its end, or to the window's.
    pub fn life(&self) -> Window {
        let lives =
            self.attempt.processes.iter().map(|it| Window::new(it.started_at(), it.last_seen));
        lives.reduce(Window::union).unwrap_or_default()
    }

    /// Returns when the attempt's rows can have been observed, on any of its hosts' clocks.
    pub fn recorded(&self) -> Window {
        let rings = self.parts.iter().flat_map(|part| &part.rings);
        let recorded = rings.map(|ring| {
            let last = ring.ending().map_or(u64::MAX, |row| row.observed_at.unix_ns());
            Window::new(ring.first_seen.max(ring.started_at()), last)
        });
        recorded.reduce(Window::union).unwrap_or_default()
    }

    /// Returns the process that has a recorded ring, if that is one of the attempt's.
    pub fn process_of(&self, ring: &str) -> Option<usize> {
        self.places.get(ring).map(|(process, _)| *process)
    }

    /// Returns the index of a process that [`processes`](Self::processes) has returned.
    pub fn index_of(&self, process: &Process) -> usize {
        self.processes[&process.identity.ring_id]
    }

    /// Returns the part that has one of the attempt's recorded rings.
    pub fn part_of(&self, ring: &str) -> &Part<'a> {
        &self.parts[self.places[ring].1]
    }

    /// Returns the part that has a process, unless it was not recorded.
    pub fn part_of_process(&self, process: usize) -> Option<&Part<'a>> {
        self.places.values().find(|place| place.0 == process).map(|place| &self.parts[place.1])
    }

    pub fn time_of(&self, sighting: &Sighting) -> u64 {
        self.part_of(sighting.ring.id()).common(sighting.time)
    }

    /// Returns whether every host still has its detail from `time` on.
    pub fn has_detail_since(&self, time: u64) -> bool {
        let removed = |part: &Part| part.host.removed.detail_until_unix_ns;
        self.parts.iter().all(|part| removed(part) == 0 || part.common(removed(part)) < time)
    }

    /// Returns each ring at the end of `window`, or else at the latest earlier time at which it is known.
    pub fn sight(&self, window: Window) -> Result<Vec<Sighting<'a>>, Error> {
        let mut found = Vec::new();
        for part in &self.parts {
            let sightings = replay::sight(part.host, &part.rings, part.own(window))?;
            // A thread whose records were lost would seem to have been idle.
            let key = |it: &Sighting| (it.ring.id().clone(), it.observed_at());
            let within = sightings.iter().filter(|it| it.is_within_interval());
            let mut losses =
                part.host.rows_at::<LossRow>(Table::Loss, &within.map(key).collect())?;
            losses.retain(|_, rows| rows.iter().any(|row| &*row.what != LossRow::ROWS));
            found.extend(sightings.into_iter().filter_map(|it| {
                if losses.contains_key(&key(&it)) { it.at_start_of_interval() } else { Some(it) }
            }));
        }
        Ok(found)
    }

    /// Returns the processes of some sightings, with about `reach` of their past. The kernels' totals show
    /// what is usual, but take long to read.
    pub fn processes(
        &self,
        sightings: &[Sighting<'a>],
        reach: u64,
        with_totals: bool,
    ) -> Result<Vec<Process>, Error> {
        let mut rings = Vec::new();
        for (host, sightings) in replay::by_host(sightings.iter().cloned(), |it| it.ring) {
            let most_read = MOST_READ * sightings.len().max(16) as u64;
            let is_enough = |sighting: &Sighting, found: &Gathering, reached: u64, rows_read| {
                let process = &self.attempt.processes[self.places[sighting.ring.id()].0];
                let has_context = found.has_context(reached)
                    && (found.has_a_collective() || process.memberships.is_empty());
                let is_far = reached.saturating_add(reach) <= sighting.time;
                rows_read >= most_read || (has_context && (is_far || found.has_all_collectives()))
            };
            let depth = Depth {
                since: 0,
                keep: KEEP,
                last_with_devices: 0,
                most_held: usize::MAX,
                is_enough: &is_enough,
            };
            for sightings in sightings.chunks(MOST_AT_ONCE) {
                let mut totals =
                    if with_totals { totals(host, sightings)? } else { HashMap::default() };
                for (sighting, replayed) in
                    sightings.iter().zip(replay::replay(host, sightings, depth)?)
                {
                    let mut timeline = replayed.timeline;
                    let is_cut = replayed.read_back_to.is_some() || replayed.omitted > 0;
                    timeline.overwritten = is_cut.into();
                    timeline.collectives_overwritten = is_cut.into();
                    // Without the devices' totals, every launch that found no room would count as open.
                    timeline.launches_missed = sighting.status.open_launches_missed;
                    let kernels = totals.remove(sighting.ring.id()).unwrap_or_default();
                    let time = self.time_of(sighting).saturating_sub(self.least_hang());
                    let timeline = Some(timeline).filter(|_| self.has_detail_since(time));
                    let mut ring = Process::of(facts(sighting, timeline, kernels), self.lists);
                    ring.devices.missed = sighting.status.launches_missed;
                    rings.push(ring);
                }
            }
        }
        Ok(rings)
    }

    /// Returns the processes at `time`, without those whose data end well before that.
    pub fn at(&self, time: u64, reach: u64) -> Result<Vec<Process>, Error> {
        let since = time.saturating_sub(self.least_hang() / 2);
        let mut sightings = self.sight(Window::new(since.saturating_sub(reach), time))?;
        let latest = sightings.iter().map(|it| self.time_of(it)).max().unwrap_or(0);
        let since = latest.saturating_sub(self.least_hang() / 2);
        sightings.retain(|it| it.writer() != WriterState::Alive || self.time_of(it) >= since);
        Ok(runs::processes(self.processes(&sightings, reach, false)?))
    }
}

/// Returns each ring's totals for the [`HISTORY`] before its time.
fn totals(host: &Host, sightings: &[Sighting]) -> Result<HashMap<Text, Vec<KernelEntry>>, Error> {
    let window = |it: &Sighting| {
        let until = if it.is_within_interval() { it.time } else { it.observed_at() };
        Window::new(it.time.saturating_sub(HISTORY).max(it.ring.first_seen), until)
    };
    let windows = HashMap::from_iter(sightings.iter().map(|it| (it.ring.id(), window(it))));
    let all = windows.values().copied().reduce(Window::union).unwrap_or_default();
    let mut sums = HashMap::<(Text, Text), KernelMetrics>::default();
    let mut add = |row: KernelRow, is_recent: bool| {
        let is_wanted =
            windows.get(&row.ring_id).is_some_and(|it| it.contains(row.observed_at.unix_ns()));
        if is_wanted && row.executions > 0 {
            let sum = sums.entry((row.ring_id.clone(), row.kernel.clone())).or_default();
            sum.failed = sum.failed.saturating_add(row.failed);
            match row.max_ns {
                _ if is_recent => sum.latency.merge(&row.latency()),
                SECOND.. => sum.latency.record(row.max_ns),
                _ => sum.latency.record(row.p50_ns),
            }
        }
    };
    let recent = all.until_unix_ns.saturating_sub(RECENT).max(all.since_unix_ns);
    host.visit(Table::Kernels, Window::new(recent, all.until_unix_ns), &[], |row| add(row, true))?;
    if recent > all.since_unix_ns {
        let columns = ["ring_id", "kernel", "executions", "failed", "p50_ns", "max_ns"];
        let older = Window::new(all.since_unix_ns, recent - 1);
        host.visit(Table::Kernels, older, &columns, |row| add(row, false))?;
    }
    let mut found = HashMap::<Text, Vec<_>>::default();
    for ((ring, kernel), metrics) in sums {
        let entry =
            KernelEntry::new(kernel.to_string(), String::new(), metrics, Default::default());
        found.entry(ring).or_default().push(entry);
    }
    Ok(found)
}

/// Returns the ids of some sightings' rings.
pub(super) fn ids_of(sightings: &[Sighting]) -> HashSet<u64> {
    sightings.iter().map(|it| ring_id(it.ring.id())).collect()
}
