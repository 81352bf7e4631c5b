//! Sums up a journal's events for each interval.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use ringtap_analysis::Loss;
use ringtap_model::{Category, Event, Histogram};
use ringtap_recording::{EventTotalsRow, LossRow, Origin, Record, Tables, Timestamp, Unsigned};

use super::clock::period_start;
use super::journal::entry::{Key, RowsHead};

/// When the histograms have more buckets than this, they become rows early. Rows of one interval add up.
const MOST_BUCKETS: usize = 1 << 21;
/// How many events pass between two counts of the buckets.
const EVENTS_PER_COUNT: usize = 1 << 13;

struct Series {
    ring: u32,
    key: u16,
    values: Histogram,
}

#[derive(Default)]
pub(super) struct EventTotals {
    interval_start: Timestamp,
    latest: Timestamp,
    series: Vec<Series>,
    /// Each ring's and key's place in `series`.
    places: HashMap<(u32, u16), usize>,
    /// The place that each key had last, which is usually that of the same ring.
    last_places: Vec<usize>,
    losses: BTreeMap<u32, Loss>,
    uncounted_events: usize,
}

/// What the numbers in a journal's batches stand for.
#[derive(Default)]
pub(super) struct Names {
    pub rings: Vec<Origin>,
    pub keys: Vec<Key>,
}

impl EventTotals {
    /// Adds a batch, whose numbers must all be in `names`. It first adds any earlier interval to `tables`.
    pub(super) fn add(
        &mut self,
        head: &RowsHead,
        events: impl Iterator<Item = (u16, u64)>,
        (interval, names): (Duration, &Names),
        tables: &mut Tables,
    ) {
        let observed_at = Timestamp::from_unix_ns(head.observed_unix_ns);
        let interval_start = period_start(observed_at, interval);
        if interval_start != self.interval_start || self.is_too_large() {
            self.flush(names, tables);
        }
        self.interval_start = interval_start;
        self.latest = self.latest.max(observed_at);
        self.uncounted_events += head.rows as usize;
        self.last_places.resize(names.keys.len(), 0);
        let ring = head.ring;
        for (key, value) in events {
            let Key { category, name } = names.keys[usize::from(key)];
            if category == Category::SYSTEM
                && self.losses.entry(ring).or_default().add_row(&Event::new(category, name, value))
            {
                continue;
            }
            let place = &mut self.last_places[usize::from(key)];
            if self.series.get(*place).is_none_or(|it| it.ring != ring || it.key != key) {
                *place = *self.places.entry((ring, key)).or_insert_with(|| {
                    self.series.push(Series { ring, key, values: Histogram::new() });
                    self.series.len() - 1
                });
            }
            self.series[*place].values.record(value);
        }
    }

    fn is_too_large(&mut self) -> bool {
        /// What an empty series takes, in buckets.
        const OVERHEAD: usize = 48;
        if self.uncounted_events < EVENTS_PER_COUNT {
            return false;
        }
        self.uncounted_events = 0;
        let sizes = self.series.iter().map(|it| OVERHEAD + it.values.buckets().size_hint().0);
        sizes.sum::<usize>() > MOST_BUCKETS
    }

    /// Moves what it has to `tables`.
    pub(super) fn flush(&mut self, names: &Names, tables: &mut Tables) {
        let Self { interval_start, latest, series, losses, .. } = std::mem::take(self);
        for Series { ring, key, values } in series {
            let Key { category, name } = names.keys[usize::from(key)];
            let row = EventTotalsRow {
                interval_start,
                category: category.to_string().into(),
                event_name: name.to_text().into(),
                ..EventTotalsRow::at(latest, &names.rings[ring as usize])
            };
            tables.events.push(row.with_values(&values));
        }
        for (ring, loss) in losses {
            let counted = Unsigned(loss.counted.try_into().unwrap_or(u64::MAX));
            let counts = [(loss.counted > 0, Some(counted)), (loss.unknown, None)];
            tables.loss.extend(counts.into_iter().filter(|it| it.0).map(|(_, count)| LossRow {
                interval_start,
                what: LossRow::ROWS.into(),
                count,
                ..LossRow::at(latest, &names.rings[ring as usize])
            }));
        }
    }
}
