//! Decides which rings have series, what their `ring` labels are, and when their series expire.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ringtap_analysis::DeviceSummary;
use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_model::text;
use ringtap_model::time::unix_ns;
use ringtap_reader::{
    Batch, Cause, Error, Evictions, Followed, Follower, LifetimeTotals, Notice, WriterState,
    directory,
};

use crate::devices::DeviceTotals;
use crate::jobs::{Jobs, Plan};
use crate::lanes::LaneCounters;
use crate::log::Log;
use crate::names::*;
use crate::series::{HEALTH_SERIES, OVERFLOW, RingSeries};
use crate::{Limits, age, labels, nixl};

/// Kernels leave one series in this many unused. Two rings with thousands of kernels would otherwise
/// take every series, and a ring that came later could not even show that it had crashed.
const KEPT_FROM_KERNELS: usize = 10;

/// The series of all rings. The draining thread owns it.
pub struct Registry {
    limits: Limits,
    log: Log,
    host: String,
    origin: Arc<Origin>,
    /// How many more series may be created.
    budget: usize,
    /// The series for each `ring` label.
    entries: BTreeMap<Arc<str>, Entry>,
    /// The `ring` label of each path that has an entry.
    names: HashMap<PathBuf, Arc<str>>,
    /// The sums of the rings, events and kernels for which there was no room.
    overflow: RingSeries,
    /// The rings that the follower has open, by their [`Followed::id`].
    open: HashMap<u64, OpenRing>,
    /// The closed files that have no series any more, and that `expire` has not returned yet.
    expired_paths: Vec<PathBuf>,
    evictions: Evictions,
    /// The counts of evictions come from a file, so they start when that file's counts did.
    evictions_origin: Arc<Origin>,
    jobs: Jobs,
}

/// The series of one path. They outlast each ring at that path, so they continue after a restart.
struct Entry {
    series: RingSeries,
    path: PathBuf,
    /// How many rings with this path are open. Around a restart there can be more than one.
    open_rings: usize,
    /// The [`Followed::id`] of the latest ring with this path. Only that ring's values are exported.
    newest_ring: u64,
    /// When the latest ring with this path was closed.
    closed_at: Instant,
}

struct OpenRing {
    /// The ring's key in `entries`, or `None` if the ring is summed in the overflow.
    name: Option<Arc<str>>,
    /// For each kernel entry in the file, the counts that have already been added to the series.
    kernels_counted: Vec<LifetimeTotals>,
    lanes_counted: LaneCounters,
    devices_counted: DeviceTotals,
    /// How many of the ring's values there was no room for.
    omitted_values: usize,
    has_reported_error: bool,
    /// Whether the writer's state is unknown. Such a ring is closed once it has been idle for long
    /// enough, because nothing can prove that its writer is gone.
    may_rest: bool,
    /// Whether the follower has been asked to close the ring for being idle.
    is_resting: bool,
    /// Whether the ring has delivered an event that was written after the ring was opened.
    has_had_new_events: bool,
    /// Whether its totals and values have been read before, so that a change in them is recent.
    has_been_refreshed: bool,
    /// When the ring was opened, or last delivered a batch.
    active_at: Instant,
}

impl OpenRing {
    /// Returns the ring's entry, or `None` if the ring is summed in the overflow.
    fn entry<'a>(&self, entries: &'a mut BTreeMap<Arc<str>, Entry>) -> Option<&'a mut Entry> {
        entries.get_mut(self.name.as_ref()?)
    }

    /// Returns what was read, or the default if that failed. Only a ring's first failure is logged.
    fn or_report<T: Default>(&mut self, read: Result<T, Error>, log: &Log) -> T {
        read.unwrap_or_else(|error| {
            if !std::mem::replace(&mut self.has_reported_error, true) {
                log.notice(Notice::Skipped(error));
            }
            T::default()
        })
    }
}

impl Registry {
    pub fn new(limits: Limits, hostname: Option<String>, log: Log) -> Self {
        let host = hostname.unwrap_or_else(crate::own_hostname);
        let mut overflow = RingSeries::new();
        overflow.set_labels(OVERFLOW, &host, None);
        let labels = vec![("hostname".into(), host.clone())];
        let origin = Arc::new(Origin { labels, start_unix_ns: unix_ns(SystemTime::now()) });
        Self {
            limits,
            log,
            host,
            evictions_origin: origin.clone(),
            origin,
            budget: limits.max_series,
            entries: BTreeMap::new(),
            names: HashMap::new(),
            overflow,
            open: HashMap::new(),
            expired_paths: Vec::new(),
            evictions: Evictions::default(),
            jobs: Jobs::default(),
        }
    }

    /// Returns the labels and the start time of the server's own series.
    pub fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    /// Registers a ring that the follower has opened. It continues any series that its path has.
    pub fn open(&mut self, followed: &Followed) {
        let ring = followed.ring();
        let is_nixl = ring.identity().is_none();
        let name = match self.names.get(ring.path()) {
            Some(name) => Some(name.clone()),
            None => self.add_entry(ring.path(), is_nixl),
        };
        if let Some(name) = &name
            && let Some(entry) = self.entries.get_mut(name)
        {
            entry.open_rings += 1;
            entry.newest_ring = followed.id();
            // An earlier run's reading would pass for this run's.
            entry.series.clear_values(&mut self.budget);
            entry.series.set_labels(name, &self.host, ring.identity());
            entry.series.set_role(ring.identity().map(|it| &it.role), &mut self.budget);
            entry.series.note_ring(ring.identity());
            entry.series.health.active_at = Instant::now();
            if ring.has_timeline() {
                entry.series.add_oldest_open(&mut self.budget);
            }
            if is_nixl {
                entry.series.add_agent_series(&mut self.budget);
            }
        }
        let open = OpenRing {
            name,
            kernels_counted: Vec::new(),
            lanes_counted: LaneCounters::default(),
            devices_counted: DeviceTotals::default(),
            omitted_values: 0,
            has_reported_error: false,
            may_rest: matches!(ring.writer_state(), Ok(WriterState::Unknown)),
            is_resting: false,
            has_had_new_events: false,
            has_been_refreshed: false,
            active_at: Instant::now(),
        };
        self.open.insert(followed.id(), open);
        if let Some(identity) = ring.identity() {
            self.jobs.add(ring.path(), identity);
        }
    }

    /// Creates the entry for a path and returns its `ring` label, or `None` if there is no room.
    ///
    /// The label is the file's name. If that label is taken, it is the whole path.
    fn add_entry(&mut self, path: &Path, is_nixl: bool) -> Option<Arc<str>> {
        let agent_series = if is_nixl { nixl::SERIES } else { 0 };
        if self.budget < HEALTH_SERIES + agent_series {
            return None;
        }
        let mut series = RingSeries::new();
        series.reserve(HEALTH_SERIES, &mut self.budget);
        let is_taken = |name: &str| name == OVERFLOW || self.entries.contains_key(name);
        let file_name = text::decode(path.file_name().unwrap_or_default().as_encoded_bytes());
        let whole_path = text::decode(path.as_os_str().as_encoded_bytes());
        let wanted = if is_taken(&file_name) { whole_path } else { file_name };
        let name: Arc<str> = labels::unique(wanted.into(), " #", is_taken).into();
        self.names.insert(path.into(), name.clone());
        let entry = Entry {
            series,
            path: path.into(),
            open_rings: 0,
            newest_ring: 0,
            closed_at: Instant::now(),
        };
        self.entries.insert(name.clone(), entry);
        Some(name)
    }

    /// Adds a batch from the ring with this id. Events that find no room go to the overflow.
    pub fn add_batch(&mut self, id: u64, batch: &Batch) {
        let Some(open) = self.open.get_mut(&id) else { return };
        open.active_at = Instant::now();
        open.is_resting = false;
        open.has_had_new_events |= batch.events().len() > batch.backlog();
        let Some(Entry { series, .. }) = open.entry(&mut self.entries) else {
            self.overflow.count_batch(batch.gap(), batch.events().len());
            for event in batch.events() {
                self.overflow.add_overflow(event);
            }
            return;
        };
        series.count_batch(batch.gap(), batch.events().len());
        if open.has_had_new_events {
            series.health.active_at = open.active_at;
        }
        for event in batch.events() {
            if !series.add(event, &mut self.budget) {
                self.overflow.add_overflow(event);
            }
        }
    }

    /// Reads a closed ring's final totals. Its series then linger, unless it was closed for being
    /// idle.
    pub fn close(&mut self, followed: &Followed) {
        self.clear_gauges(followed.id());
        self.refresh(followed);
        let Some(open) = self.open.remove(&followed.id()) else { return };
        let has_crashed = matches!(followed.ring().writer_state(), Ok(WriterState::Crashed));
        let Some(entry) = open.entry(&mut self.entries) else {
            self.overflow.health.crashes += u64::from(has_crashed);
            self.expired_paths.push(followed.ring().path().into());
            return;
        };
        entry.series.health.crashes += u64::from(has_crashed);
        entry.open_rings -= 1;
        entry.closed_at = Instant::now();
        if open.is_resting
            && entry.open_rings == 0
            && let Some(name) = &open.name
        {
            self.remove(name);
        }
    }

    /// Adds the evictions that the follower has found at one of its paths.
    pub fn count_evictions(&mut self, path: &Path, evictions: &Evictions) {
        if self.evictions.rings == 0
            && let Some(first_unix_ns) = directory::first_eviction_unix_ns(path)
        {
            let start_unix_ns = first_unix_ns.min(unix_ns(SystemTime::now()));
            self.evictions_origin =
                Arc::new(Origin { labels: self.origin.labels.clone(), start_unix_ns });
        }
        self.evictions.merge(evictions);
    }

    /// Returns the ids of the rings that have been idle for too long, and marks them as resting.
    pub fn take_idle_rings(&mut self) -> Vec<u64> {
        let Limits { linger, idle, .. } = self.limits;
        let now = Instant::now();
        let mut idle_rings = Vec::new();
        for (&id, open) in &mut self.open {
            let limit = if open.has_had_new_events { idle } else { idle.min(linger) };
            if open.may_rest && !open.is_resting && now - open.active_at >= limit {
                open.is_resting = true;
                idle_rings.push(id);
            }
        }
        idle_rings
    }

    /// Removes the series that have lingered for long enough. Returns the paths of the closed files
    /// that have been left without series since the last call.
    ///
    /// The series of a ring that was closed after `pushed_until` are kept for the next push, as
    /// long as more than half of the budget is unused.
    pub fn expire(&mut self, pushed_until: Option<Instant>) -> Vec<PathBuf> {
        let now = Instant::now();
        let has_room = self.budget > self.limits.max_series / 2;
        let mut expired = Vec::new();
        for (name, entry) in &self.entries {
            let has_lingered = entry.open_rings == 0 && now - entry.closed_at >= self.limits.linger;
            let awaits_push = has_room && pushed_until.is_some_and(|until| until < entry.closed_at);
            if has_lingered && !awaits_push {
                expired.push(name.clone());
            }
        }
        for name in expired {
            self.remove(&name);
        }
        std::mem::take(&mut self.expired_paths)
    }

    /// Forgets the runs whose rings have all been closed, and have no series any more.
    pub fn expire_jobs(&mut self, follower: &Follower) {
        let open = HashSet::<_>::from_iter(follower.rings().iter().map(|it| it.ring().path()));
        self.jobs.expire(|path| self.names.contains_key(path) || open.contains(path));
    }

    /// Returns what must be read for the series that come from timelines.
    pub fn plan(&self) -> Plan {
        let open = self.entries.values().filter(|entry| entry.open_rings > 0);
        let rings = open.filter_map(|it| Some((it.path.clone(), it.series.oldest_open_origin()?)));
        Plan { origin: self.origin.clone(), paths: self.jobs.paths(), rings: rings.collect() }
    }

    fn remove(&mut self, name: &str) {
        if let Some(entry) = self.entries.remove(name) {
            self.budget += entry.series.reserved;
            self.names.remove(&entry.path);
            self.expired_paths.push(entry.path);
        }
    }

    fn clear_gauges(&mut self, id: u64) {
        if let Some(open) = self.open.get(&id)
            && let Some(entry) = open.entry(&mut self.entries)
        {
            entry.series.clear_gauges();
        }
    }

    /// Reads what doesn't arrive as events: the ring's status, values, lanes, devices and kernel totals.
    fn refresh(&mut self, followed: &Followed) {
        let Some(open) = self.open.get_mut(&followed.id()) else { return };
        let ring = followed.ring();
        let kernels = open.or_report(ring.kernels(), &self.log).unwrap_or_default().kernels;
        let usage = open.or_report(ring.lane_usage(), &self.log);
        let readings = open.or_report(ring.values(), &self.log);
        let devices = open.or_report(DeviceSummary::read(ring, "", &kernels), &self.log);
        let is_first = !std::mem::replace(&mut open.has_been_refreshed, true);
        let is_age_unknown = is_first && !open.has_had_new_events;
        let age = is_age_unknown.then(|| open.or_report(age::of(ring), &self.log)).flatten();
        let mut entry = open.entry(&mut self.entries);
        let is_newest = entry.as_ref().is_some_and(|entry| entry.newest_ring == followed.id());
        open.omitted_values = match &mut entry {
            Some(_) if !is_newest => 0,
            Some(entry) => entry.series.set_values(readings, &mut self.budget),
            None => readings.len(),
        };

        let mut series = entry.map(|entry| &mut entry.series);
        let mut unlimited = usize::MAX;
        let mut has_overflowed = series.is_none();
        if let Some(usage) = usage {
            let own = series.as_mut().and_then(|series| series.lanes(&mut self.budget));
            has_overflowed |= own.is_none();
            if let Some(totals) = own.or_else(|| self.overflow.lanes(&mut unlimited)) {
                totals.add(&usage, &mut open.lanes_counted);
            }
        }
        if open.kernels_counted.len() < kernels.len() {
            open.kernels_counted.resize(kernels.len(), LifetimeTotals::default());
        }
        let mut has_grown = false;
        let leave = self.limits.max_series / KEPT_FROM_KERNELS;
        if let Some(series) = &mut series {
            series.add_devices(&devices, &mut open.devices_counted, &mut self.budget, leave);
        }
        for (kernel, counted) in kernels.iter().zip(&mut open.kernels_counted) {
            let own = series
                .as_mut()
                .and_then(|series| series.kernel(&kernel.id, &mut self.budget, leave));
            has_overflowed |= own.is_none();
            if let Some(totals) = own.or_else(|| self.overflow.kernel(OVERFLOW, &mut unlimited, 0))
            {
                has_grown |= totals.add_entry(kernel, counted);
            }
        }
        if has_overflowed {
            self.overflow.note_ring(ring.identity());
        }
        if let Some(RingSeries { health, .. }) = series {
            if let Ok(status) = ring.status() {
                health.status = Some(status);
            }
            health.is_consuming = followed.reader().is_consuming();
            if has_grown {
                health.active_at = Instant::now();
            }
            if let Some(time) = age.and_then(|age| Instant::now().checked_sub(age))
                && is_newest
            {
                health.active_at = time;
            }
        }
    }

    /// Reads each open ring's status and kernel totals, and returns the value of every series.
    pub fn snapshot(&mut self, follower: &Follower) -> Snapshot {
        self.overflow.clear_gauges();
        for followed in follower.rings() {
            self.clear_gauges(followed.id());
            self.refresh(followed);
        }
        let mut snapshot = Snapshot::at(unix_ns(SystemTime::now()));
        for entry in self.entries.values() {
            entry.series.report(&mut snapshot);
        }
        if !self.overflow.is_unused() {
            self.overflow.report(&mut snapshot);
        }

        let overflow_rings = self.open.values().filter(|open| open.name.is_none()).count();
        let rings = self.entries.len() + overflow_rings;
        let limit = self.limits.max_series;
        let omitted_values = self.open.values().map(|open| open.omitted_values).sum();
        for (metric, value) in [
            (RINGS, rings),
            (SERIES, limit - self.budget),
            (SERIES_LIMIT, limit),
            (VALUES_OMITTED, omitted_values),
        ] {
            snapshot.add(&metric, &self.origin, &[], Sample::Whole(value as u128));
        }
        for (metric, value) in [
            (EVICTED_RINGS, self.evictions.rings),
            (EVICTED_FAILURES, self.evictions.failures),
            (EVICTED_ROWS, self.evictions.missed_rows()),
            (EVICTED_SPANS, self.evictions.spans),
        ] {
            snapshot.add(&metric, &self.evictions_origin, &[], Sample::Whole(value.into()));
        }
        for &cause in Cause::KINDS {
            let files = follower.skipped().filter(|kind| *kind == cause).count();
            let labels = [("cause", cause.into())];
            snapshot.add(&REFUSED_FILES, &self.origin, &labels, Sample::Whole(files as u128));
        }
        snapshot
    }
}
