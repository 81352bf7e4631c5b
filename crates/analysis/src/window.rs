//! The last few intervals of each live ring, for a dashboard.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ringtap_model::{Category, Histogram, Role};
use ringtap_reader::Status;

use crate::device_window::{DeviceActivity, DeviceHistory};
use crate::diagnosis::Diagnosis;
use crate::stragglers::{Diagnosed, Peer, Peers, current_rings, keep_worst};
use crate::{EventSummary, LatestValue, Loss, Straggler, Summary, Unit};

const MAX_ENDED_RINGS: usize = 64;
/// Past this many events in one ring, those that have gone quiet are forgotten.
const MAX_EVENTS: usize = 4096;

/// Remembers the last few [intervals](crate::Intervals) of each ring.
///
/// A ring that has ended keeps its last figures, until a new ring takes its name or 64 later rings
/// have ended.
#[derive(Debug, Default)]
pub struct RollingWindow {
    /// The key is the follower's id for the ring.
    rings: BTreeMap<u64, RingHistory>,
}

#[derive(Debug, Default)]
struct RingHistory {
    activity: RingActivity,
    /// The key is the name and the category. A kernel has no category.
    series: BTreeMap<(String, Option<Category>), SeriesHistory>,
    values: Vec<LatestValue>,
    devices: Vec<DeviceHistory>,
}

#[derive(Debug)]
struct SeriesHistory {
    kernel_id: Option<Arc<str>>,
    is_on_device: bool,
    unit: Unit,
    /// Each interval's values and their rate, oldest first.
    recent: VecDeque<(Histogram, f64)>,
    in_flight: Option<u64>,
    failed: u64,
}

/// What every ring in a [`RollingWindow`] has been doing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Overview {
    /// The rings, oldest first.
    pub rings: Vec<RingActivity>,
    /// Each ring's kernels and events.
    pub series: Vec<SeriesActivity>,
    /// The latest reading of each ring's values.
    pub values: Vec<LatestValue>,
    /// Each ring's devices.
    pub devices: Vec<DeviceActivity>,
}

/// One ring in an [`Overview`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RingActivity {
    /// The ring's name.
    pub source: String,
    /// Its state at the last update, if it could be read.
    pub status: Option<Status>,
    /// The rows lost since it was first seen.
    pub loss: Loss,
    /// Its rows a second in the last interval.
    pub rate: f64,
    /// The kernel or event in which it lags furthest behind its peers, if it is a straggler.
    pub straggler: Option<Straggler>,
    /// The place of its process in the job.
    pub role: Arc<Role>,
    started_unix_ns: u64,
}

/// One kernel or event of one ring in an [`Overview`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SeriesActivity {
    /// The index of its ring in [`Overview::rings`].
    pub ring: usize,
    /// The ring's name.
    pub source: String,
    /// The stem of the kernel's rows' names, or the event's name.
    pub name: String,
    /// The kernel's id. It is `None` for an event.
    pub kernel_id: Option<Arc<str>>,
    /// Whether it is a kernel that has run on a device. Such a kernel is not compared with its peers.
    pub is_on_device: bool,
    /// The unit of its percentiles.
    pub unit: Unit,
    /// Its executions or events a second in each interval, oldest first.
    pub rates: Vec<f64>,
    /// The mean of its values in each interval, oldest first. It is `None` where there were none.
    pub means: Vec<Option<f64>>,
    /// Its median over the window, if it had any values.
    pub p50: Option<f64>,
    /// Its 99th percentile over the window, if it had any values.
    pub p99: Option<f64>,
    /// A kernel's executions in flight. It is `None` for an event.
    pub in_flight: Option<u64>,
    /// A kernel's failures since it was first seen.
    pub failed: u64,
    /// Its median time divided by its peers', if another ring has the same name and the time is not spent
    /// waiting. The peers of a rank's child are the other children.
    pub versus_peers: Option<f64>,
}

impl RollingWindow {
    /// The number of intervals that rates and percentiles are kept for.
    pub const INTERVALS: usize = 10;

    /// Creates an empty window.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds what [`Intervals::take`](crate::Intervals::take) returned for an interval of this
    /// `length`. It keeps every kernel, and the events for which `keep` returns true.
    pub fn update(
        &mut self,
        summaries: &[(u64, Summary)],
        length: Duration,
        keep: impl Fn(&EventSummary) -> bool,
    ) {
        let is_open = |id: &u64| summaries.binary_search_by_key(id, |(id, _)| *id).is_ok();
        let is_replaced =
            |old: &RingHistory| summaries.iter().any(|(_, new)| new.source == old.activity.source);
        self.rings.retain(|id, old| is_open(id) || !is_replaced(old));
        let ended: Vec<u64> = self.rings.keys().copied().filter(|id| !is_open(id)).collect();
        for (age, id) in ended.iter().rev().enumerate() {
            if age >= MAX_ENDED_RINGS {
                self.rings.remove(id);
            } else if let Some(ring) = self.rings.get_mut(id) {
                ring.zero_rates();
            }
        }
        for (id, summary) in summaries {
            // The rows that a ring held when it was found were written at no known rate.
            let is_known = self.rings.contains_key(id);
            let per_second = if is_known { length.as_secs_f64().recip() } else { 0.0 };
            self.rings.entry(*id).or_default().update(summary, per_second, &keep);
        }
    }

    /// Returns each ring's figures over the window, with the stragglers marked.
    pub fn overview(&self) -> Overview {
        self.overview_with(&[])
    }

    /// Does what [`overview`](Self::overview) does, but in a job that records collectives, the stragglers
    /// are the ranks that its diagnosis finds slow. `diagnoses` must be of the same sources.
    pub fn overview_with(&self, diagnoses: &[Diagnosis]) -> Overview {
        let mut overview = Overview::default();
        for (index, ring) in self.rings.values().enumerate() {
            overview.rings.push(ring.activity.clone());
            overview.values.extend_from_slice(&ring.values);
            overview.devices.extend(ring.devices.iter().map(|device| device.activity(index)));
            for ((name, _), series) in &ring.series {
                overview.series.push(series.activity(index, &ring.activity.source, name));
            }
        }
        overview.mark_stragglers(&Diagnosed::of(diagnoses));
        overview
    }
}

impl RingHistory {
    fn update(&mut self, summary: &Summary, per_second: f64, keep: impl Fn(&EventSummary) -> bool) {
        self.activity.source.clone_from(&summary.source);
        self.activity.role.clone_from(&summary.role);
        self.activity.status = summary.status;
        self.activity.started_unix_ns = summary.started_unix_ns;
        self.activity.rate = summary.rows() as f64 * per_second;
        self.activity.loss.merge(&summary.loss);
        self.values.clone_from(&summary.values);
        self.devices.resize_with(summary.devices.len(), DeviceHistory::default);
        for (history, device) in self.devices.iter_mut().zip(&summary.devices) {
            history.update(device, per_second > 0.0);
        }
        // Every series gets an empty interval, which those in the summary then replace.
        for history in self.series.values_mut() {
            let excess = history.recent.len().saturating_sub(RollingWindow::INTERVALS - 1);
            history.recent.drain(..excess);
            history.recent.push_back(Default::default());
        }
        for series in summary.series(keep) {
            let new = || SeriesHistory {
                kernel_id: series.kernel_id.map(Arc::from),
                is_on_device: false,
                unit: series.unit,
                recent: VecDeque::new(),
                in_flight: None,
                failed: 0,
            };
            let history = self.series.entry((series.name, series.category)).or_insert_with(new);
            history.is_on_device |= series.is_on_device;
            let rate = series.values.count() as f64 * per_second;
            history.recent.pop_back();
            history.recent.push_back((series.values.clone(), rate));
            if let Some(kernel) = series.kernel {
                history.in_flight = Some(kernel.in_flight);
                history.failed = history.failed.saturating_add(kernel.failed);
            }
        }
        if self.series.len() > summary.kernels.len() + MAX_EVENTS {
            self.series.retain(|_, history| {
                let is_kernel = history.in_flight.is_some();
                is_kernel || history.recent.iter().any(|(values, _)| values.count() > 0)
            });
        }
    }

    /// A ring that has ended keeps its last percentiles.
    fn zero_rates(&mut self) {
        self.activity.rate = 0.0;
        self.devices.iter_mut().for_each(DeviceHistory::end);
        for (_, rate) in self.series.values_mut().flat_map(|history| &mut history.recent) {
            *rate = 0.0;
        }
    }
}

impl SeriesHistory {
    fn activity(&self, ring: usize, source: &str, name: &str) -> SeriesActivity {
        let mut values = Histogram::new();
        for (interval, _) in &self.recent {
            values.merge(interval);
        }
        let percentile = |at| (values.count() > 0).then(|| values.percentile(at) as f64);
        SeriesActivity {
            ring,
            source: source.into(),
            name: name.into(),
            kernel_id: self.kernel_id.clone(),
            is_on_device: self.is_on_device,
            unit: self.unit,
            rates: self.recent.iter().map(|(_, rate)| *rate).collect(),
            means: self.recent.iter().map(|(it, _)| (it.count() > 0).then(|| it.mean())).collect(),
            p50: percentile(50.0),
            p99: percentile(99.0),
            in_flight: self.in_flight,
            failed: self.failed,
            versus_peers: None,
        }
    }
}

impl RingActivity {
    fn has_ended(&self) -> bool {
        self.status.is_none_or(|status| status.writer.is_gone())
    }
}

impl Overview {
    fn mark_stragglers(&mut self, diagnosed: &Diagnosed) {
        let is_compared = self.compared_rings();
        let medians = self.series.iter().map(|series| {
            let counts = is_compared[series.ring]
                && !series.is_on_device
                && !diagnosed.includes_waiting(&series.source, &series.name);
            Some((
                &*self.rings[series.ring].role,
                &*series.name,
                series.unit,
                series.p50.filter(|_| counts)?,
            ))
        });
        let peers = Peers::of(medians.clone().flatten());
        let ratios =
            medians.map(|it| it.and_then(|(role, name, _, p50)| peers.ratio(role, name, p50)));
        for (index, ratio) in Vec::from_iter(ratios).into_iter().enumerate() {
            let series = &mut self.series[index];
            let RingActivity { role, straggler, .. } = &mut self.rings[series.ring];
            series.versus_peers = ratio;
            if let Some(ratio) = ratio {
                let kernel_id = series.kernel_id.as_deref();
                keep_worst(straggler, &series.source, role, &series.name, kernel_id, ratio);
            }
        }
        for (ring, _) in
            self.rings.iter_mut().zip(is_compared).filter(|(_, is_compared)| *is_compared)
        {
            diagnosed.correct(&ring.source, &mut ring.straggler);
        }
    }

    /// While any ring is live, those that have ended are nobody's peers.
    fn compared_rings(&self) -> Vec<bool> {
        let is_current = current_rings(self.rings.iter().map(|ring| Peer {
            source: &ring.source,
            role: &ring.role,
            started_unix_ns: ring.started_unix_ns,
            has_ended: ring.has_ended(),
        }));
        let have_all_ended = self.rings.iter().all(RingActivity::has_ended);
        let rings = self.rings.iter().zip(is_current);
        rings
            .map(|(ring, is_current)| is_current && (have_all_ended || !ring.has_ended()))
            .collect()
    }
}
