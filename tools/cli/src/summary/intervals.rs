//! Live rings, summed up one interval at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ringtap_reader::{Followed, Follower, KernelTable, Notice, Update};

use super::Summary;
use crate::live::{Stop, tell_unreported_gaps};

pub struct Intervals {
    follower: Follower,
    label: fn(&Path) -> String,
    /// By the follower's id.
    sources: BTreeMap<u64, Source>,
}

struct Source {
    summary: Summary,
    kernels_before: KernelTable,
    /// Kept until its last interval has been taken.
    closed: Option<Box<Followed>>,
}

impl Intervals {
    pub fn new(follower: Follower, label: fn(&Path) -> String) -> Self {
        Self { follower, label, sources: BTreeMap::new() }
    }

    /// Gives every ring a turn, and says how long to pause.
    pub fn round(&mut self, stop: &mut Stop, mut tell: impl FnMut(Notice)) -> Result<Duration> {
        loop {
            match self.follower.poll()? {
                Update::Opened(ring) => {
                    let summary = Summary::of((self.label)(ring.ring().path()));
                    let source =
                        Source { summary, kernels_before: Default::default(), closed: None };
                    self.sources.insert(ring.id(), source);
                }
                Update::Rows(delivery) => {
                    stop.note_activity();
                    if let Some(Source { summary, .. }) =
                        self.sources.get_mut(&delivery.from().id())
                    {
                        delivery.batch().gap().inspect(|&gap| summary.loss.add_gap(gap));
                        summary.add_rows(delivery.batch().events());
                    }
                    delivery.commit_all();
                }
                Update::Closed(ring) => {
                    if let Some(source) = self.sources.get_mut(&ring.id()) {
                        source.closed = Some(ring);
                    }
                }
                Update::Notice(notice) => tell(notice),
                Update::RoundEnded(pause) => return Ok(pause),
                _ => {}
            }
        }
    }

    /// Each ring's id and what it has had since the last call.
    pub fn take(&mut self, mut tell: impl FnMut(Notice)) -> Vec<(u64, Summary)> {
        let open = self.follower.rings();
        let mut summaries = Vec::new();
        for (&id, Source { summary, kernels_before, closed }) in &mut self.sources {
            let mut taken = std::mem::replace(summary, Summary::of(summary.source.clone()));
            let still_open = open.binary_search_by_key(&id, Followed::id).ok().map(|at| &open[at]);
            if let Some(ring) = still_open.or(closed.as_deref()).map(Followed::ring) {
                taken.status = ring.status().ok();
                taken.loss.uncounted = ring.identity().is_none();
                let table = ring.kernels().map_err(|error| tell(Notice::Skipped(error)));
                if let Ok(Some(table)) = table {
                    taken.set_kernels(table.since(kernels_before));
                    *kernels_before = table;
                }
            }
            summaries.push((id, taken));
        }
        self.sources.retain(|_, source| source.closed.is_none());
        summaries
    }

    pub fn finish(self) {
        tell_unreported_gaps(&self.follower);
    }
}
