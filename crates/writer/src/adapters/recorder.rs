use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata,
    SharedString, Unit,
};

use super::row_name;
use crate::warning::WarnOnce;
use crate::{Category, MpscWriter, Name, name};

const MAX_KEYS: usize = 10_000;

/// Turns each measurement of the `metrics` crate into a row.
///
/// ```no_run
/// use ringtap_writer::{MpscWriter, adapters::Recorder};
///
/// metrics::set_global_recorder(Recorder::new(MpscWriter::from_env_or_disabled())).unwrap();
/// ```
///
/// - A row is named `name`, or `name{key=value}` if the metric has labels. Beyond 10,000 keys,
///   further metrics are named `(other)`.
/// - The row's value is a counter's increment, a gauge's new level, or a histogram's sample.
/// - A gauge or a histogram whose name ends in `_seconds` is written as `_ns`, rounded to the
///   nearest nanosecond. No other value is rounded.
/// - Any other value must be a whole number from 0 to 2^64 - 1. If it is not, the recorder emits
///   the row `SYSTEM,ringtap.not_u64,1` instead. The first such value also causes a warning.
#[derive(Debug)]
pub struct Recorder {
    writer: MpscWriter,
    /// The series of each key. The first map is for counters, whose values are integers. The second
    /// is for gauges and histograms, whose values are floats.
    series: RwLock<[HashMap<Key, Arc<Series>>; 2]>,
}

#[derive(Debug)]
struct Series {
    writer: MpscWriter,
    name: Name,
    is_seconds: bool,
    /// A counter's total, or the bits of a gauge's `f64` level. It guards no other data.
    level: AtomicU64,
}

impl Recorder {
    /// Returns a recorder that writes through `writer`.
    pub fn new(writer: MpscWriter) -> Self {
        Self { writer, series: RwLock::default() }
    }

    /// Returns the series for `key`, and adds it if it is new.
    ///
    /// Returns `None` in a forked child, because another thread may have held the lock at the fork.
    fn series(&self, key: &Key, is_float: bool) -> Option<Arc<Series>> {
        if self.writer.is_inherited() {
            return None;
        }
        let maps = self.series.read().unwrap_or_else(PoisonError::into_inner);
        let known = maps[usize::from(is_float)].get(key).cloned();
        // `add` takes the write lock.
        drop(maps);
        Some(known.unwrap_or_else(|| self.add(key, is_float)))
    }

    #[cold]
    #[allow(clippy::mutable_key_type, reason = "a key only caches its hash")]
    fn add(&self, key: &Key, is_float: bool) -> Arc<Series> {
        let mut maps = self.series.write().unwrap_or_else(PoisonError::into_inner);
        let all = &mut maps[usize::from(is_float)];
        let key = if all.len() < MAX_KEYS { key.clone() } else { Key::from_static_name("(other)") };
        let stem = key.name().strip_suffix("_seconds").filter(|_| is_float);
        let mut text = stem.map_or(key.name().into(), |stem| format!("{stem}_ns"));
        let labels: Vec<_> =
            key.labels().map(|label| format!("{}={}", label.key(), label.value())).collect();
        if !labels.is_empty() {
            text += &format!("{{{}}}", labels.join(","));
        }
        let new = Series {
            writer: self.writer.clone(),
            name: row_name(&text),
            is_seconds: stem.is_some(),
            level: AtomicU64::new(0),
        };
        all.entry(key).or_insert(Arc::new(new)).clone()
    }
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata) -> Counter {
        self.series(key, false).map_or_else(Counter::noop, |series| Counter::from_arc(series))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata) -> Gauge {
        self.series(key, true).map_or_else(Gauge::noop, |series| Gauge::from_arc(series))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata) -> Histogram {
        self.series(key, true).map_or_else(Histogram::noop, |series| Histogram::from_arc(series))
    }
}

impl Series {
    fn change_level(&self, change: impl Fn(f64) -> f64) {
        let update = |bits| Some(change(f64::from_bits(bits)).to_bits());
        let before = self.level.fetch_update(Relaxed, Relaxed, update).unwrap_or_else(|bits| bits);
        self.record(change(f64::from_bits(before)));
    }
}

impl CounterFn for Series {
    fn increment(&self, value: u64) {
        self.level.fetch_add(value, Relaxed);
        self.writer.emit(Category::CUSTOM, self.name, value);
    }

    fn absolute(&self, value: u64) {
        let previous = self.level.fetch_max(value, Relaxed);
        let rise = value.saturating_sub(previous);
        if rise > 0 {
            self.writer.emit(Category::CUSTOM, self.name, rise);
        }
    }
}

impl GaugeFn for Series {
    fn increment(&self, value: f64) {
        self.change_level(|level| level + value);
    }

    fn decrement(&self, value: f64) {
        self.change_level(|level| level - value);
    }

    fn set(&self, value: f64) {
        self.change_level(|_| value);
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        static REFUSED: WarnOnce = WarnOnce::new();
        let scaled = if self.is_seconds { (value * 1e9).round() } else { value };
        if (0.0..u64::MAX as f64).contains(&scaled) && scaled.fract() == 0.0 {
            let category = if self.is_seconds { Category::PERFORMANCE } else { Category::CUSTOM };
            self.writer.emit(category, self.name, scaled as u64);
        } else if self.writer.is_enabled() {
            self.writer.emit(Category::SYSTEM, name!("ringtap.not_u64"), 1);
            REFUSED.warn(format_args!(
                "{}: {value} is not a u64; such values are counted as ringtap.not_u64",
                self.name
            ));
        }
    }
}
