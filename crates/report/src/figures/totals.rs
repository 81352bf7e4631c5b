//! The totals of every kernel, event and value, from which the few that get a plot are chosen.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::{HashMap, HashSet};
use ringtap_analysis::Unit;
use ringtap_model::Histogram;
use ringtap_model::collectives::is_named_as_wait_in_rank;
use ringtap_recording::Text;

use super::readings::Reading;

/// The most names of one kind that are counted.
pub const MOST_NAMES: usize = 1 << 14;
/// How many kernels or events are in a table, and how many of those have plots.
const MOST_LISTED: usize = 25;
const MOST_PLOTTED: usize = 6;
const MOST_VALUES: usize = 8;
/// In how many kernels or events the ranks are compared.
const MOST_COMPARED: usize = 4;
const NIXL_FIRST: [&str; 3] = ["agent_xfer_time", "agent_tx_bytes", "agent_rx_bytes"];

/// A kernel or an event.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub name: Text,
    /// It is `None` for a kernel.
    pub category: Option<Text>,
}

impl Key {
    pub fn kernel(name: &Text) -> Self {
        Self { name: name.clone(), category: None }
    }

    pub fn event(category: &Text, name: &Text) -> Self {
        Self { name: name.clone(), category: Some(category.clone()) }
    }

    pub fn unit(&self) -> Unit {
        if self.category.is_some() { Unit::of(&self.name) } else { Unit::Nanoseconds }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Total {
    pub count: u64,
    pub failed: u64,
    pub sum: u128,
    /// A recording fills it in only for what is listed.
    pub values: Histogram,
    pub is_on_device: bool,
}

impl Total {
    pub fn add(&mut self, count: u64, failed: u64, sum: u128) {
        self.count = self.count.saturating_add(count);
        self.failed = self.failed.saturating_add(failed);
        self.sum = self.sum.saturating_add(sum);
    }
}

#[derive(Debug, Clone, Default)]
pub struct ValueTotal {
    /// How many readings a recording has.
    pub count: u64,
    pub last: Option<Reading>,
}

impl ValueTotal {
    pub fn add(&mut self, count: u64, last: Reading) {
        self.count = self.count.saturating_add(count);
        if self.last.is_none_or(|known| known.unix_ns <= last.unix_ns) {
            self.last = Some(last);
        }
    }
}

/// A map that stops taking new keys at [`MOST_NAMES`].
#[derive(Debug)]
pub struct Named<K, V> {
    pub known: HashMap<K, V>,
    pub has_overflowed: bool,
}

impl<K, V> Default for Named<K, V> {
    fn default() -> Self {
        Self { known: HashMap::default(), has_overflowed: false }
    }
}

impl<K: Eq + Hash, V: Default> Named<K, V> {
    pub fn update(&mut self, key: K, update: impl FnOnce(&mut V)) {
        if self.known.len() < MOST_NAMES || self.known.contains_key(&key) {
            update(self.known.entry(key).or_default());
        } else {
            self.has_overflowed = true;
        }
    }
}

#[derive(Debug, Default)]
pub struct Totals {
    pub kernels: Named<Key, Total>,
    pub events: Named<Key, Total>,
    pub values: Named<Text, ValueTotal>,
    /// What the names of the kernels' own rows begin with.
    row_names: HashSet<Text>,
}

/// What the page shows, with the most important first.
#[derive(Debug, Default)]
pub struct Choice {
    pub listed_kernels: Vec<Key>,
    pub listed_events: Vec<Key>,
    pub plotted: Vec<Key>,
    /// The work in which ranks are compared. None of it is known to be waiting.
    pub compared: Vec<Key>,
    pub values: Vec<Text>,
}

impl Totals {
    pub fn of(&self, key: &Key) -> &Total {
        &if key.category.is_some() { &self.events } else { &self.kernels }.known[key]
    }

    pub fn add_row_name(&mut self, row_name: &str) {
        if self.row_names.len() < MOST_NAMES && !self.row_names.contains(row_name) {
            self.row_names.insert(row_name.into());
        }
    }

    /// Returns whether an event only repeats a kernel's executions, whose totals are more exact.
    pub fn repeats_kernel(&self, event_name: &str) -> bool {
        let mut stems = [".started", ".time_ns", ".failed"]
            .into_iter()
            .filter_map(|it| event_name.strip_suffix(it));
        stems.any(|stem| self.row_names.contains(stem))
    }

    /// `blamed` is the kernel in which the diagnosis says that time is lost.
    pub fn choose(&self, blamed: Option<&Key>) -> Choice {
        let ranked = |totals: &Named<Key, Total>| {
            let used = totals.known.iter().filter(|(_, total)| total.count > 0);
            let mut keys = Vec::from_iter(used.map(|(key, _)| key.clone()));
            keys.sort_by_cached_key(|key| (Reverse(importance(key, self.of(key))), key.clone()));
            keys
        };
        let mut listed_kernels = ranked(&self.kernels);
        let mut listed_events = ranked(&self.events);
        let mut kernels = listed_kernels.clone();
        kernels.sort_by_key(|key| (Some(key) != blamed, self.of(key).count < 2));
        let is_own_work = |key: &&Key| {
            let is_time = key.unit().nanoseconds().is_some();
            is_time && !self.of(key).is_on_device && !is_named_as_wait_in_rank(&key.name)
        };
        let compared = kernels.iter().chain(&listed_events).filter(is_own_work);
        let compared = compared.take(MOST_COMPARED).cloned().collect();
        let plotted =
            kernels.iter().take(MOST_PLOTTED).chain(listed_events.iter().take(MOST_PLOTTED));
        let plotted = plotted.cloned().collect();
        listed_kernels.truncate(MOST_LISTED);
        listed_events.truncate(MOST_LISTED);
        Choice { listed_kernels, listed_events, plotted, compared, values: self.choose_values() }
    }

    fn choose_values(&self) -> Vec<Text> {
        let mut values = Vec::from_iter(&self.values.known);
        values.sort_by_cached_key(|&(name, total)| {
            let is_finite = total.last.is_some_and(|last| last.value.is_finite());
            (!name.to_lowercase().contains("loss"), is_finite, Reverse(total.count), name)
        });
        values.into_iter().take(MOST_VALUES).map(|(name, _)| name.clone()).collect()
    }
}

/// Puts NIXL's transfers first, and then times, bytes and other numbers, each with the most first.
fn importance(key: &Key, total: &Total) -> (Option<usize>, u8, u128) {
    let nixl =
        NIXL_FIRST.iter().rev().position(|name| key.category.is_some() && **name == *key.name);
    match key.unit() {
        Unit::Bytes => (nixl, 1, total.sum),
        Unit::Number => (nixl, 0, total.count.into()),
        time => (nixl, 2, time.comparable(total.sum as f64) as u128),
    }
}
