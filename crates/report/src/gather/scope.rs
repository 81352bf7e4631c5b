//! Which rings the page is about, and which of them are compared as peers.

use std::collections::BTreeSet;
use std::time::SystemTime;

use foldhash::{HashMap, HashSet};
use ringtap_analysis::diagnosis::Diagnosis;
use ringtap_analysis::{RoundedWindow, read_error};
use ringtap_model::time::unix_ns;
use ringtap_reader::{Ring, Sources, Window};
use ringtap_recording::{ProcessRow, Recording, Table, Text};

use super::intervals::{Cadence, Streak};
use super::problems::Listener;
use crate::figures::grid::length;
use crate::figures::plots::Who;

const STATUS_COLUMNS: &[&str] =
    &["source", "ring_id", "rank", "interval_start", "is_nixl", "run", "child_of_rank"];

pub struct Member {
    pub label: String,
    pub who: Who,
    pub is_nixl: bool,
    host: Text,
    /// It is empty for one of NIXL's rings, and for one of the first release.
    run: Text,
    is_child: bool,
}

/// A ring in a recording.
pub struct Recorded {
    pub member: Member,
    /// Its recording's place in the list.
    pub recording: usize,
    pub first_interval: Window,
    /// From the start of its first interval in the window to the end of its last.
    pub period: Window,
    streak: Streak,
}

/// One host's part of a recording.
pub struct Part {
    pub recording: usize,
    pub host: Text,
    pub window: RoundedWindow,
}

/// A rank or, in a job without ranks, a ring.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Rank(u32),
    Ring(String),
}

impl Peer {
    pub fn label(&self) -> String {
        match self {
            Self::Rank(rank) => format!("rank {rank}"),
            Self::Ring(label) => label.clone(),
        }
    }
}

#[derive(Default)]
pub struct Scope {
    /// The rings of recordings, by id.
    pub recorded: HashMap<Text, Recorded>,
    /// The other rings, by name.
    pub files: HashMap<String, Member>,
    pub parts: Vec<Part>,
    pub cadence: Cadence,
    /// It is in order.
    pub peers: Vec<Peer>,
    /// The ids of the rings that more than one source has. Only one copy of each is counted.
    pub repeated: HashSet<Text>,
    /// How many rings of no run were left out, because they were recorded at another time than the run.
    pub unrelated: usize,
}

impl Scope {
    /// Finds the rings of these runs, and those that have no run.
    pub fn of(
        sources: &Sources,
        recordings: &[Recording],
        runs: &[Diagnosis],
        has_other_runs: bool,
        listener: &mut Listener,
    ) -> Self {
        let ids = HashSet::from_iter(runs.iter().flat_map(ids_of));
        // A damaged file can leave a recording with no diagnosis, and its figures are still worth showing.
        let is_wanted = |run: &str| run.is_empty() || runs.is_empty() || ids.contains(run);
        let mut scope = Self::default();
        for (place, recording) in recordings.iter().enumerate() {
            scope.add_recording(place, recording, sources.window(), is_wanted, listener);
        }
        if has_other_runs {
            scope.drop_unrelated();
        }
        scope.add_files(sources, is_wanted, listener);
        scope.choose_peers(runs.last());
        scope
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.recorded.values().map(|ring| &ring.member).chain(self.files.values())
    }

    pub fn hosts(&self) -> BTreeSet<&str> {
        self.members().map(|member| &*member.host).filter(|host| !host.is_empty()).collect()
    }

    /// Returns the time that the recordings' intervals cover.
    pub fn recorded_period(&self) -> Option<Window> {
        self.recorded.values().map(|ring| ring.period).reduce(Window::union)
    }

    fn add_recording(
        &mut self,
        place: usize,
        recording: &Recording,
        window: Window,
        is_wanted: impl Fn(&str) -> bool,
        listener: &mut Listener,
    ) {
        for host in recording.hosts() {
            let rounded = RoundedWindow::new(recording, host, window, listener).map_err(read_error);
            let Some(window) = listener.problems.check(rounded) else { continue };
            let scan = recording.scan::<ProcessRow>(Table::Status, window.times()).of_host(host);
            let batches = scan
                .only(STATUS_COLUMNS)
                .filter_map(|it| listener.problems.check(it.map_err(read_error)));
            for row in batches.flat_map(|batch| batch.rows) {
                let end = row.observed_at.unix_ns();
                if window.contains(&row.ring_id, end)
                    && is_wanted(row.run.as_deref().unwrap_or_default())
                {
                    let span = Window::new(row.interval_start.unix_ns().min(end), end);
                    self.add_interval(place, recording, host, span, row);
                }
            }
            self.parts.push(Part { recording: place, host: host.clone(), window });
        }
    }

    fn add_interval(
        &mut self,
        place: usize,
        recording: &Recording,
        host: &Text,
        span: Window,
        row: ProcessRow,
    ) {
        let ring = self.recorded.entry(row.ring_id.clone()).or_insert_with(|| Recorded {
            member: Member {
                label: recording.label(host, &row.source),
                who: Who { rank: row.rank, peer: None },
                is_nixl: row.is_nixl,
                host: host.clone(),
                run: row.run.unwrap_or_default(),
                is_child: row.child_of_rank.is_some(),
            },
            recording: place,
            first_interval: span,
            period: span,
            streak: Streak::default(),
        });
        if ring.recording == place {
            ring.period = ring.period.union(span);
            self.cadence.add(&mut ring.streak, length(span));
        } else {
            self.repeated.insert(row.ring_id);
        }
    }

    fn drop_unrelated(&mut self) {
        let of_run = self.recorded.values().filter(|ring| !ring.member.run.is_empty());
        if let Some(period) = of_run.map(|ring| ring.period).reduce(Window::union) {
            let before = self.recorded.len();
            self.recorded.retain(|_, ring| ring.period.overlaps(period));
            self.unrelated = before - self.recorded.len();
        }
    }

    /// Of several copies of one ring, it keeps a recording's, or else the newest.
    fn add_files(
        &mut self,
        sources: &Sources,
        is_wanted: impl Fn(&str) -> bool,
        listener: &mut Listener,
    ) {
        let describe = |ring: Ring| {
            let copied_at = ring.snapshot_info()?.map_or_else(SystemTime::now, |it| it.taken_at);
            let identity = ring.identity().cloned().unwrap_or_default();
            let member = Member {
                label: sources.label(ring.path()),
                who: Who { rank: identity.role.rank, peer: None },
                is_nixl: ring.identity().is_none(),
                host: identity.host.into(),
                run: identity.role.run.into(),
                is_child: identity.role.child_of_rank.is_some(),
            };
            Ok((unix_ns(copied_at), Text::from(format!("{:016x}", identity.ring_id)), member))
        };
        let files = sources.without_recordings();
        let found = Vec::from_iter(files.read_rings(listener, |ring, _| describe(ring)));
        let mut found =
            Vec::from_iter(found.into_iter().filter_map(|it| listener.problems.check(it)));
        found.retain(|(_, _, member)| is_wanted(&member.run));
        found.sort_by_key(|&(copied_at, ..)| std::cmp::Reverse(copied_at));
        let mut seen = HashSet::from_iter(self.recorded.keys().cloned());
        for (_, id, member) in found {
            if member.is_nixl || seen.insert(id.clone()) {
                self.files.insert(member.label.clone(), member);
            } else {
                self.repeated.insert(id);
            }
        }
    }

    /// The peers are the ranks of one run. If it has no two ranks, they are the rings.
    fn choose_peers(&mut self, run: Option<&Diagnosis>) {
        let ids = HashSet::from_iter(run.into_iter().flat_map(ids_of));
        let as_rank = |member: &Member| {
            member.who.rank.filter(|_| ids.is_empty() || ids.contains(&*member.run)).map(Peer::Rank)
        };
        let has_ranks = BTreeSet::from_iter(self.members().filter_map(as_rank)).len() > 1;
        let as_peer = |member: &Member| match has_ranks {
            true => as_rank(member),
            false => (!member.is_child).then(|| Peer::Ring(member.label.clone())),
        };
        self.peers = BTreeSet::from_iter(self.members().filter_map(as_peer)).into_iter().collect();
        let recorded = self.recorded.values_mut().map(|ring| &mut ring.member);
        for member in recorded.chain(self.files.values_mut()) {
            let place = as_peer(member).and_then(|peer| self.peers.binary_search(&peer).ok());
            member.who.peer = place.filter(|_| self.peers.len() > 1).map(|place| place as u32);
        }
    }
}

fn ids_of(run: &Diagnosis) -> impl Iterator<Item = &str> {
    run.run.iter().chain(&run.joined_runs).map(String::as_str)
}
