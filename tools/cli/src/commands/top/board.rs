//! What `top` remembers of each ring, and which of them lag behind their peers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ringtap_reader::{Category, Histogram, Status};

use crate::filter::Filter;
use crate::output::units::Unit;
use crate::summary::{Loss, Summary};

/// The updates that percentiles and sparklines are over.
pub const WINDOW: usize = 10;
/// A median this many times its peers' makes a straggler.
pub const STRAGGLING: f64 = 1.5;
const MAX_ENDED_RINGS: usize = 64;
/// The kernels and events of one ring that are remembered; the quiet ones make way.
const MAX_SERIES: usize = 4096;

pub struct Board {
    filter: Filter,
    rings: BTreeMap<u64, Tracked>,
}

#[derive(Default)]
struct Tracked {
    ring: RingRow,
    /// By name and category. A kernel has no category.
    series: BTreeMap<(String, Option<Category>), Series>,
}

struct Series {
    unit: Unit,
    /// Each update's values and their rate, oldest first.
    recent: VecDeque<(Histogram, f64)>,
    in_flight: Option<u64>,
    failed: u64,
}

#[derive(Default, Clone)]
pub struct RingRow {
    pub source: String,
    pub status: Option<Status>,
    pub loss: Loss,
    pub rate: f64,
    /// Its kernel or event that is furthest behind the same one in other rings, if any straggles.
    pub straggles: Option<(String, f64)>,
}

pub struct SeriesRow {
    ring: usize,
    pub source: String,
    pub name: String,
    pub unit: Unit,
    pub rates: Vec<f64>,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
    /// Only of a kernel.
    pub in_flight: Option<u64>,
    pub failed: u64,
    /// Its median time over that of its peers.
    pub versus_peers: Option<f64>,
}

#[derive(Default)]
pub struct Picture {
    pub rings: Vec<RingRow>,
    pub series: Vec<SeriesRow>,
}

impl Board {
    pub fn new(filter: Filter) -> Self {
        Self { filter, rings: BTreeMap::new() }
    }

    pub fn update(&mut self, summaries: Vec<(u64, Summary)>, length: Duration) {
        let is_open = |id: &u64| summaries.binary_search_by_key(id, |(id, _)| *id).is_ok();
        let is_replaced =
            |old: &Tracked| summaries.iter().any(|(_, new)| new.source == old.ring.source);
        self.rings.retain(|id, old| is_open(id) || !is_replaced(old));
        let ended: Vec<u64> = self.rings.keys().copied().filter(|id| !is_open(id)).collect();
        for (age, id) in ended.iter().rev().enumerate() {
            match age < MAX_ENDED_RINGS {
                true => self.rings.get_mut(id).into_iter().for_each(Tracked::stand_still),
                false => drop(self.rings.remove(id)),
            }
        }
        for (id, summary) in summaries {
            // What was there before we came happened at no known rate.
            let per_second =
                if self.rings.contains_key(&id) { length.as_secs_f64().recip() } else { 0.0 };
            self.rings.entry(id).or_default().update(&summary, per_second, &self.filter);
        }
    }

    pub fn picture(&self) -> Picture {
        let mut picture = Picture::default();
        for (index, tracked) in self.rings.values().enumerate() {
            picture.rings.push(tracked.ring.clone());
            let rows = tracked
                .series
                .iter()
                .map(|((name, _), series)| series.row(index, &tracked.ring.source, name));
            picture.series.extend(rows);
        }
        picture.find_stragglers();
        picture
    }
}

impl Tracked {
    fn update(&mut self, summary: &Summary, per_second: f64, filter: &Filter) {
        self.ring.source.clone_from(&summary.source);
        (self.ring.status, self.ring.rate) = (summary.status, summary.rows() as f64 * per_second);
        self.ring.loss.merge(&summary.loss);
        for series in self.series.values_mut() {
            series.recent.drain(..series.recent.len().saturating_sub(WINDOW - 1));
            series.recent.push_back(Default::default());
        }
        let events = summary.events().filter(|event| {
            filter.allows(event.category, &event.name) && !summary.is_kernel_row(event)
        });
        let events = events.map(|event| {
            ((event.name.to_text().into(), Some(event.category)), event.unit(), &event.values, None)
        });
        let kernels = summary.kernels.iter().map(|kernel| {
            (
                (kernel.row_name.clone(), None),
                Unit::Nanoseconds,
                &kernel.metrics.latency,
                Some(&kernel.metrics),
            )
        });
        for (key, unit, values, kernel) in kernels.chain(events) {
            let new = || Series { unit, recent: VecDeque::new(), in_flight: None, failed: 0 };
            let series = self.series.entry(key).or_insert_with(new);
            series.recent.pop_back();
            series.recent.push_back((values.clone(), values.count() as f64 * per_second));
            series.in_flight = kernel.map(|metrics| metrics.in_flight);
            series.failed =
                series.failed.saturating_add(kernel.map_or(0, |metrics| metrics.failed));
        }
        if self.series.len() > MAX_SERIES {
            self.series.retain(|_, series| {
                series.in_flight.is_some()
                    || series.recent.iter().any(|(values, _)| values.count() > 0)
            });
        }
    }

    /// An ended ring keeps its last percentiles.
    fn stand_still(&mut self) {
        self.ring.rate = 0.0;
        let recent = self.series.values_mut().flat_map(|series| &mut series.recent);
        recent.for_each(|(_, rate)| *rate = 0.0);
    }
}

impl Series {
    fn row(&self, ring: usize, source: &str, name: &str) -> SeriesRow {
        let mut values = Histogram::new();
        self.recent.iter().for_each(|(recent, _)| values.merge(recent));
        let percentile = |at| (values.count() > 0).then(|| values.percentile(at) as f64);
        SeriesRow {
            ring,
            source: source.into(),
            name: name.into(),
            unit: self.unit,
            rates: self.recent.iter().map(|(_, rate)| *rate).collect(),
            p50: percentile(50.0),
            p99: percentile(99.0),
            in_flight: self.in_flight,
            failed: self.failed,
            versus_peers: None,
        }
    }
}

impl Picture {
    fn find_stragglers(&mut self) {
        let mut peers = BTreeMap::<String, Vec<f64>>::new();
        for row in self.series.iter().filter(|row| row.unit.nanoseconds().is_some()) {
            peers.entry(row.name.clone()).or_default().extend(row.p50);
        }
        peers.values_mut().for_each(|medians| medians.sort_by(f64::total_cmp));
        for row in &mut self.series {
            let medians = peers.get(&row.name).filter(|medians| medians.len() > 1);
            let usual = medians
                .map(|medians| medians[(medians.len() - 1) / 2])
                .filter(|&usual| usual > 0.0);
            row.versus_peers = row.p50.zip(usual).map(|(own, usual)| own / usual);
            let worst = &mut self.rings[row.ring].straggles;
            let to_beat = worst.as_ref().map_or(STRAGGLING, |(_, times)| *times);
            if let Some(times) = row.versus_peers.filter(|&times| times >= to_beat) {
                *worst = Some((row.name.clone(), times));
            }
        }
    }
}
