//! Everything that is drawn over time, at one resolution.

use foldhash::HashMap;
use ringtap_analysis::Unit;
use ringtap_model::Histogram;
use ringtap_reader::{Activity, ActivityKind, Window};
use ringtap_recording::Text;

use super::grid::{Grid, MILLISECOND, MOST_COLUMNS, length};
use super::peers::{PeerTimes, Spent};
use super::readings::{Reading, Readings};
use super::totals::{Choice, Key};
use super::trend::Trend;

/// A plot of single executions aims at this many for each rank in each column.
const EXECUTIONS_PER_COLUMN: u64 = 6;
const FEWEST_FINE_COLUMNS: u64 = 12;
/// An event's time is that of the poll which read it, so narrower columns would show the polls.
const SHORTEST_EVENT_COLUMN: u64 = 200 * MILLISECOND;

/// One record of a timeline.
#[derive(Debug, Clone)]
pub struct Sample {
    pub name: Text,
    pub kind: Kind,
    pub span: Window,
    pub who: Who,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Execution,
    Collective,
    Reading(f64),
}

/// A ring's rank, and its place among the peers that are compared.
#[derive(Debug, Clone, Copy, Default)]
pub struct Who {
    pub rank: Option<u32>,
    pub peer: Option<u32>,
}

impl Sample {
    pub fn of(activity: &Activity, who: Who) -> Option<Self> {
        let kind = match activity.kind {
            ActivityKind::Execution => Kind::Execution,
            ActivityKind::Collective => Kind::Collective,
            ActivityKind::Value => Kind::Reading(activity.value?),
            _ => return None,
        };
        let span = Window::new(activity.start_unix_ns, activity.end_unix_ns());
        Some(Self { name: activity.name.clone(), kind, span, who })
    }
}

#[derive(Debug, Clone)]
pub struct Plots {
    pub trends: HashMap<Key, Trend>,
    pub values: HashMap<Text, Readings>,
    pub waits: PeerTimes,
    pub work: HashMap<Key, PeerTimes>,
}

impl Plots {
    /// Makes plots for the figures of intervals of this length.
    pub fn coarse(choice: &Choice, period: Window, interval: u64, peers: usize) -> Self {
        // The intervals' lengths were measured, so they can be a little over the round one.
        let interval = (interval - interval / 10).max(1);
        Self::new(choice, interval, peers, |_| Grid::new(period, interval, MOST_COLUMNS))
    }

    /// Makes plots for single executions. `count` says how many of something one rank has in the period.
    pub fn fine(
        choice: &Choice,
        period: Window,
        peers: usize,
        count: impl Fn(&Key) -> u64,
    ) -> Self {
        Self::new(choice, 0, peers, |key| {
            let columns = key.map_or(u64::MAX, |key| count(key) / EXECUTIONS_PER_COLUMN);
            let columns = columns.clamp(FEWEST_FINE_COLUMNS, MOST_COLUMNS as u64 / 2);
            let is_event = key.is_some_and(|key| key.category.is_some());
            let least = if is_event { SHORTEST_EVENT_COLUMN } else { 0 };
            Grid::new(period, least.max(length(period) / columns * 2 / 3), MOST_COLUMNS)
        })
    }

    fn new(
        choice: &Choice,
        interval: u64,
        peers: usize,
        grid: impl Fn(Option<&Key>) -> Grid,
    ) -> Self {
        let trend = |key: &Key| Trend::new(grid(Some(key)), interval, key.unit() == Unit::Bytes);
        let of_peers = grid(choice.plotted.first());
        let table = |spent| PeerTimes::new(spent, of_peers, interval, peers);
        Self {
            trends: choice.plotted.iter().map(|key| (key.clone(), trend(key))).collect(),
            values: choice
                .values
                .iter()
                .map(|it| (it.clone(), Readings::new(grid(None))))
                .collect(),
            waits: table(Spent::Waiting),
            work: choice.compared.iter().map(|key| (key.clone(), table(Spent::Working))).collect(),
        }
    }

    pub fn add_sample(&mut self, &Sample { ref name, kind, span, who }: &Sample) {
        if let Kind::Reading(value) = kind {
            if let Some(readings) = self.values.get_mut(name) {
                readings.add_one(Reading { unix_ns: span.until_unix_ns, rank: who.rank, value });
            }
        } else if kind == Kind::Collective {
            // The ranks enter a collective at different times, but leave it together. So a wait that is
            // longer than a slice can be compared only at its end.
            let is_long = length(span) > self.waits.slices.width;
            let end = Window::new(span.until_unix_ns, span.until_unix_ns);
            self.add_waits(who, if is_long { end } else { span }, 1, length(span));
            // A collective is not a rank's own work, whatever its name is.
            self.add_one(&Key::kernel(name), Who::default(), span, length(span));
        } else {
            self.add_one(&Key::kernel(name), who, span, length(span));
        }
    }

    /// Adds one execution or event.
    pub fn add_one(&mut self, key: &Key, who: Who, span: Window, value: u64) {
        if let Some(trend) = self.trends.get_mut(key) {
            trend.add_one(span, value);
        }
        self.add_work(
            key,
            who,
            Window::new(span.since_unix_ns, span.since_unix_ns),
            1,
            value.into(),
        );
    }

    /// Adds one ring's executions or events of one interval.
    pub fn add_interval(&mut self, key: &Key, who: Who, span: Window, values: &Histogram) {
        if let Some(trend) = self.trends.get_mut(key) {
            trend.add_interval(span, values);
        }
        self.add_work(key, who, span, values.count(), values.sum());
    }

    pub fn add_waits(&mut self, who: Who, span: Window, count: u64, ns: u64) {
        if let Some(peer) = who.peer.filter(|_| count > 0) {
            self.waits.add(peer as usize, span, count, ns as f64);
        }
    }

    fn add_work(&mut self, key: &Key, who: Who, span: Window, count: u64, sum: u128) {
        if let Some((table, peer)) = self.work.get_mut(key).zip(who.peer) {
            table.add(peer as usize, span, count, key.unit().comparable(sum as f64));
        }
    }

    /// Says that some of a kernel's or an event's records from before this time are missing.
    pub fn cut(&mut self, key: &Key, unix_ns: u64) {
        if let Some(trend) = self.trends.get_mut(key) {
            trend.whole_from = trend.whole_from.max(unix_ns);
        }
    }
}
