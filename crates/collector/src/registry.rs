//! Which rings have series, under what names, and for how long.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_model::text;
use ringtap_model::time::unix_ns;
use ringtap_reader::{Batch, Cause, Evictions, Followed, Follower, Notice, WriterState};

use crate::kernels::Counters;
use crate::log::Log;
use crate::names::*;
use crate::series::{HEALTH_SERIES, OVERFLOW, RingSeries};
use crate::{Limits, labels, nixl};

pub struct Registry {
    limits: Limits,
    log: Log,
    host: String,
    origin: Arc<Origin>,
    /// The series that are left.
    budget: usize,
    /// By their `ring` label.
    named: BTreeMap<Arc<str>, Named>,
    names: HashMap<PathBuf, Arc<str>>,
    overflow: RingSeries,
    /// By the follower's id.
    open: HashMap<u64, OpenRing>,
    /// Files that have no series to linger.
    left: Vec<PathBuf>,
    evictions: Evictions,
}

struct Named {
    source: RingSeries,
    path: PathBuf,
    open_rings: usize,
    closed_at: Instant,
}

struct OpenRing {
    /// Nothing if it is summed in the overflow.
    name: Option<Arc<str>>,
    kernels_seen: Vec<Counters>,
    has_bad_kernels: bool,
    /// Nothing can prove its writer dead, so standing still has to do.
    may_rest: bool,
    is_resting: bool,
    has_moved: bool,
    moved_at: Instant,
}

impl Registry {
    pub fn new(limits: Limits, hostname: Option<String>, log: Log) -> Self {
        let own_host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let host = hostname.unwrap_or_else(own_host);
        let mut overflow = RingSeries::new();
        overflow.describe(OVERFLOW, &host, None);
        let labels = vec![("hostname".into(), host.clone())];
        let origin = Arc::new(Origin { labels, start_unix_ns: unix_ns(SystemTime::now()) });
        let (named, names, open, left, evictions) = Default::default();
        let budget = limits.max_series;
        Self { budget, limits, log, host, origin, named, names, overflow, open, left, evictions }
    }

    /// That of the server's own series.
    pub fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    pub fn open(&mut self, followed: &Followed) {
        let ring = followed.ring();
        let is_agent = ring.identity().is_none();
        let name =
            self.names.get(ring.path()).cloned().or_else(|| self.add_name(ring.path(), is_agent));
        if let Some((name, named)) =
            name.as_ref().and_then(|name| Some((name, self.named.get_mut(name)?)))
        {
            named.open_rings += 1;
            named.source.describe(name, &self.host, ring.identity());
            named.source.health.active_at = Instant::now();
            if is_agent {
                named.source.become_agent(&mut self.budget);
            }
        }
        let open = OpenRing {
            name,
            kernels_seen: Vec::new(),
            has_bad_kernels: false,
            may_rest: matches!(ring.writer_state(), Ok(WriterState::Unknown)),
            is_resting: false,
            has_moved: false,
            moved_at: Instant::now(),
        };
        self.open.insert(followed.id(), open);
    }

    /// A file's name is its label. If another directory has taken that, its whole path is.
    fn add_name(&mut self, path: &Path, is_agent: bool) -> Option<Arc<str>> {
        let mut source = RingSeries::new();
        if self.budget < HEALTH_SERIES + if is_agent { nixl::SERIES } else { 0 } {
            return None;
        }
        source.spend(HEALTH_SERIES, &mut self.budget);
        let is_taken = |name: &str| name == OVERFLOW || self.named.contains_key(name);
        let [short, whole] = [path.file_name().unwrap_or_default(), path.as_os_str()]
            .map(|name| text::decode(name.as_encoded_bytes()));
        let name: Arc<str> =
            labels::unique(if is_taken(&short) { whole } else { short }.into(), " #", is_taken)
                .into();
        self.names.insert(path.into(), name.clone());
        self.named.insert(
            name.clone(),
            Named { source, path: path.into(), open_rings: 0, closed_at: Instant::now() },
        );
        Some(name)
    }

    pub fn add_batch(&mut self, id: u64, batch: &Batch) {
        let Some(open) = self.open.get_mut(&id) else { return };
        (open.moved_at, open.is_resting) = (Instant::now(), false);
        open.has_moved |= batch.events().len() > batch.backlog();
        let Some(Named { source, .. }) =
            open.name.as_ref().and_then(|name| self.named.get_mut(name))
        else {
            self.overflow.note(batch.gap(), batch.events().len());
            return batch.events().iter().for_each(|event| self.overflow.add_overflow(event));
        };
        source.note(batch.gap(), batch.events().len());
        for event in batch.events() {
            if !source.add(event, &mut self.budget) {
                self.overflow.add_overflow(event);
            }
        }
    }

    pub fn close(&mut self, followed: &Followed) {
        self.clear_gauges(followed.id());
        self.refresh(followed);
        let Some(open) = self.open.remove(&followed.id()) else { return };
        let has_crashed =
            u64::from(matches!(followed.ring().writer_state(), Ok(WriterState::Crashed)));
        let Some((name, named)) =
            open.name.as_ref().and_then(|name| Some((name, self.named.get_mut(name)?)))
        else {
            self.overflow.health.crashes += has_crashed;
            return self.left.push(followed.ring().path().into());
        };
        named.source.health.crashes += has_crashed;
        (named.open_rings, named.closed_at) = (named.open_rings - 1, Instant::now());
        if open.is_resting && named.open_rings == 0 {
            self.remove(name);
        }
    }

    pub fn count_evictions(&mut self, evictions: &Evictions) {
        self.evictions.merge(evictions);
    }

    /// The rings that have stood still for too long.
    pub fn take_idle_rings(&mut self) -> Vec<u64> {
        let (Limits { linger, idle, .. }, now) = (&self.limits, Instant::now());
        let is_due = |open: &OpenRing| {
            now - open.moved_at >= if open.has_moved { *idle } else { *idle.min(linger) }
        };
        let due = self
            .open
            .iter_mut()
            .filter(|(_, open)| open.may_rest && !open.is_resting && is_due(open));
        due.map(|(id, open)| {
            open.is_resting = true;
            *id
        })
        .collect()
    }

    /// Removes the series that have lingered, and gives the paths of all that have left. While
    /// there is room, those that a push has yet to carry stay.
    pub fn expire(&mut self, pushed_until: Option<Instant>) -> Vec<PathBuf> {
        let (now, has_room) = (Instant::now(), self.budget > self.limits.max_series / 2);
        let is_due = |named: &Named| {
            let is_awaited = has_room && pushed_until.is_some_and(|until| until < named.closed_at);
            named.open_rings == 0 && now - named.closed_at >= self.limits.linger && !is_awaited
        };
        let due: Vec<_> = self
            .named
            .iter()
            .filter(|(_, named)| is_due(named))
            .map(|(name, _)| name.clone())
            .collect();
        due.iter().for_each(|name| self.remove(name));
        std::mem::take(&mut self.left)
    }

    fn remove(&mut self, name: &str) {
        if let Some(named) = self.named.remove(name) {
            self.budget += named.source.series;
            self.names.remove(&named.path);
            self.left.push(named.path);
        }
    }

    fn clear_gauges(&mut self, id: u64) {
        let name = self.open.get(&id).and_then(|open| open.name.as_ref());
        name.and_then(|name| self.named.get_mut(name))
            .into_iter()
            .for_each(|named| named.source.clear_kernel_gauges());
    }

    /// Reads what only the file knows: its state, and its kernel totals.
    fn refresh(&mut self, followed: &Followed) {
        let (ring, Some(open)) = (followed.ring(), self.open.get_mut(&followed.id())) else {
            return;
        };
        let mut source = open
            .name
            .as_ref()
            .and_then(|name| self.named.get_mut(name))
            .map(|named| &mut named.source);
        let table = ring.kernels().unwrap_or_else(|error| {
            if !std::mem::replace(&mut open.has_bad_kernels, true) {
                self.log.notice(Notice::Skipped(error));
            }
            None
        });
        let kernels = table.map(|table| table.kernels).unwrap_or_default();
        open.kernels_seen.resize(kernels.len().max(open.kernels_seen.len()), Counters::default());
        let mut has_moved = false;
        for (entry, seen) in kernels.iter().zip(&mut open.kernels_seen) {
            let own = source.as_mut().and_then(|source| source.kernel(&entry.id, &mut self.budget));
            let totals = own.or_else(|| self.overflow.kernel(OVERFLOW, &mut { usize::MAX }));
            has_moved |= totals.is_some_and(|totals| totals.catch_up(entry, seen));
        }
        if let Some(RingSeries { health, .. }) = source {
            health.status = ring.status().ok().or(health.status);
            health.is_consuming = followed.reader().is_consuming();
            if has_moved {
                health.active_at = Instant::now();
            }
        }
    }

    pub fn snapshot(&mut self, follower: &Follower) -> Snapshot {
        self.overflow.clear_kernel_gauges();
        for followed in follower.rings() {
            self.clear_gauges(followed.id());
            self.refresh(followed);
        }
        let mut snapshot = Snapshot::at(unix_ns(SystemTime::now()));
        let sources = self.named.values().map(|named| &named.source);
        sources
            .chain(Some(&self.overflow).filter(|it| !it.is_unused()))
            .for_each(|source| source.report(&mut snapshot));

        let rings =
            self.named.len() + self.open.values().filter(|open| open.name.is_none()).count();
        let limit = self.limits.max_series;
        for (metric, value) in
            [(RINGS, rings), (SERIES, limit - self.budget), (SERIES_LIMIT, limit)]
        {
            snapshot.add(&metric, &self.origin, &[], Sample::Whole(value as u128));
        }
        for (metric, value) in [
            (EVICTED_RINGS, self.evictions.rings),
            (EVICTED_FAILURES, self.evictions.failures),
            (EVICTED_ROWS, self.evictions.missed_rows()),
            (EVICTED_SPANS, self.evictions.spans),
        ] {
            snapshot.add(&metric, &self.origin, &[], Sample::Whole(value.into()));
        }
        for &cause in Cause::KINDS {
            let files = follower.skipped().filter(|kind| *kind == cause).count();
            snapshot.add(
                &REFUSED_FILES,
                &self.origin,
                &[("cause", cause.into())],
                Sample::Whole(files as u128),
            );
        }
        snapshot
    }
}
