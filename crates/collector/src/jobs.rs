//! The series that come from reading timelines: each run's verdict, and each ring's oldest open execution.
//!
//! That reading is slow, so the draining thread only makes a [`Plan`]. The thread that wants the metrics
//! carries it out.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringtap_analysis::diagnosis::{Diagnosis, Options, Verdict, diagnose};
use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_reader::{Identity, Notice, ReadOptions, Ring, Sources, WriterState};

use crate::names::{JOB_CULPRIT, JOB_STALLED, JOB_VERDICT, RING_OLDEST_OPEN};

/// How many series a ring's oldest open execution has.
pub const RING_SERIES: usize = 1;
/// A verdict must not be lost for lack of room, so runs have this limit in place of the one on series.
const MAX_RUNS: usize = 100;
const MAX_CULPRITS: usize = 8;

/// The rings of the runs that have series. A rank that has died stays here after its own series have
/// expired, because the others may still be waiting for it.
#[derive(Default)]
pub struct Jobs(HashMap<PathBuf, Member>);

struct Member {
    run: String,
    is_rank: bool,
}

impl Jobs {
    pub fn add(&mut self, path: &Path, identity: &Identity) {
        let member =
            Member { run: identity.role.run.clone(), is_rank: identity.role.rank.is_some() };
        self.0.insert(path.into(), member);
    }

    /// Forgets the runs that have no ring left for which `is_current` holds.
    pub fn expire(&mut self, is_current: impl Fn(&Path) -> bool) {
        let current = self.0.iter().filter(|(path, _)| is_current(path));
        let runs = HashSet::<String>::from_iter(current.map(|(_, member)| member.run.clone()));
        self.0.retain(|path, member| {
            is_current(path) || (member.is_rank && runs.contains(&member.run) && path.exists())
        });
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.0.keys().cloned().collect()
    }
}

pub struct Plan {
    /// The labels of the server's own series.
    pub origin: Arc<Origin>,
    /// The rings to diagnose.
    pub paths: Vec<PathBuf>,
    /// The rings that have room for the series of their oldest open execution, with their labels.
    pub rings: Vec<(PathBuf, Arc<Origin>)>,
}

impl Plan {
    /// The follower has already reported any ring that can't be read.
    pub fn report(self, snapshot: &mut Snapshot) {
        for (path, origin) in &self.rings {
            if let Some((kernel, ns)) = oldest_open(path) {
                snapshot.add(&RING_OLDEST_OPEN, origin, &[("kernel", kernel)], seconds(ns));
            }
        }
        if self.paths.is_empty() {
            return;
        }
        let sources = Sources::new(self.paths, &ReadOptions::new()).live_only(true);
        let mut runs =
            diagnose(&sources, &Options::new().on_one_thread(true), &mut |_: Notice| {}).runs;
        // The first release recorded no run, so nothing would tell the series of its rings apart.
        runs.retain(|run| run.run.is_some());
        runs.sort_by_key(|run| run.verdict.is_fault() || run.stalled_ns.is_some());
        for run in runs.iter().rev().take(MAX_RUNS) {
            report_run(run, &self.origin, snapshot);
        }
    }
}

/// Returns an empty name and 0 if nothing is open, and `None` unless the writer is alive.
fn oldest_open(path: &Path) -> Option<(Arc<str>, u64)> {
    let ring = Ring::open(path, &ReadOptions::new()).ok()?;
    if ring.writer_state().ok()? != WriterState::Alive {
        return None;
    }
    let oldest = ring.open_executions().ok()?.into_iter().next();
    Some(oldest.map(|open| (open.name, open.duration_ns)).unwrap_or_default())
}

fn report_run(run: &Diagnosis, server: &Origin, snapshot: &mut Snapshot) {
    let mut labels = server.labels.clone();
    for (name, value) in [("run", &run.run), ("job_id", &run.job)] {
        labels.push((name.into(), value.clone().unwrap_or_default()));
    }
    let origin = Arc::new(Origin { labels, start_unix_ns: server.start_unix_ns });
    for &verdict in Verdict::ALL {
        let is_current = Sample::Whole((verdict == run.verdict).into());
        snapshot.add(&JOB_VERDICT, &origin, &[("verdict", verdict.name().into())], is_current);
    }
    snapshot.add(&JOB_STALLED, &origin, &[], seconds(run.stalled_ns.unwrap_or(0)));
    for culprit in run.culprits.iter().filter(|_| run.certain).take(MAX_CULPRITS) {
        let rank = culprit.rank.map(|rank| rank.to_string()).unwrap_or_default();
        let pid = culprit.pid.to_string();
        let labels =
            [("verdict", run.verdict.name().into()), ("rank", rank.into()), ("pid", pid.into())];
        snapshot.add(&JOB_CULPRIT, &origin, &labels, Sample::Whole(1));
    }
}

fn seconds(ns: u64) -> Sample {
    Sample::Real((ns / 1_000_000) as f64 / 1e3)
}
