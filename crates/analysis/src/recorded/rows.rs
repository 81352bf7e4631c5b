//! The rows of a recording, in a window of time.

use std::collections::VecDeque;
use std::path::Path;

use foldhash::HashMap;
use ringtap_reader::{Category, Error, Event, Gap, Name, Observer, Sources, Window};
use ringtap_recording::{EventRow, EventTotalsRow, LossRow, Recording, Table, Text};

use super::coverage::{BAD_KEY, damaged, recorded_label, report_empty_window, report_removed};
use super::read_error;

/// Periods that are closer than this are read together, so that no row group is decoded many times.
const SHORTEST_SKIP_NS: u64 = 10_000_000_000;

/// Consecutive rows of one ring that the recorder saw at the same moment.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct RecordedRows<'a> {
    /// The ring's name.
    pub source: &'a str,
    /// It is `None` for rows that were already in the ring when the recorder opened it.
    pub observed_unix_ns: Option<u64>,
    /// The events, and the rows that mark [gaps](Gap::from_event).
    pub events: &'a [Event],
}

/// Which of the rows in a window to read.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct RowChoice<'a> {
    /// Says which events are wanted. A row that marks a gap is always wanted.
    pub keep: &'a dyn Fn(Category, &Name) -> bool,
    /// How many of each ring's newest wanted rows to read, or `None` for all.
    pub last: Option<usize>,
}

/// Passes the chosen rows of the recording at `path` to `visit`, one host after another. They are those
/// that were observed in the window of `sources`.
///
/// A file that can't be read goes to `visit` as an error, and the reading goes on if `visit` succeeds.
#[doc(hidden)]
pub fn visit_recorded_rows<E>(
    sources: &Sources,
    path: &Path,
    choice: RowChoice,
    observer: &mut dyn Observer,
    visit: VisitRows<E>,
) -> Result<(), E> {
    let recording = match Recording::open(path) {
        Ok(recording) => recording,
        Err(error) => return visit(Err(read_error(error))),
    };
    let window = sources.window();
    report_removed(&recording, Table::Rows, window, observer);
    let mut is_empty = true;
    let mut visit = |rows: Result<RecordedRows, Error>| {
        is_empty = false;
        visit(rows)
    };
    for name in recording.hosts() {
        let host = Host { sources, recording: &recording, name, choice };
        match choice.last {
            None => host.visit_within(window, &mut |_, rows| visit(rows))?,
            Some(count) => host.visit_newest(count, &mut visit)?,
        }
    }
    if is_empty && choice.last != Some(0) {
        report_empty_window(&recording, "matching rows", window, observer);
    }
    Ok(())
}

struct Host<'a> {
    sources: &'a Sources,
    recording: &'a Recording,
    name: &'a str,
    choice: RowChoice<'a>,
}

type VisitRows<'a, E> = &'a mut dyn FnMut(Result<RecordedRows, Error>) -> Result<(), E>;
/// Takes a ring's id too.
type VisitRing<'a, E> = &'a mut dyn FnMut(&str, Result<RecordedRows, Error>) -> Result<(), E>;

impl Host<'_> {
    fn visit_within<E>(&self, window: Window, visit: VisitRing<E>) -> Result<(), E> {
        let columns = ["source", "ring_id", "backlog", "category", "event_name", "value"];
        let scan = self.recording.scan::<EventRow>(Table::Rows, window);
        let mut events = Vec::new();
        for batch in scan.of_host(self.name).only(&columns) {
            let rows = match batch {
                Ok(batch) => batch.rows,
                Err(error) => {
                    visit("", Err(read_error(error)))?;
                    continue;
                }
            };
            // Equal texts in a batch share an address, which is quicker to look up than the text.
            let mut keys = HashMap::default();
            let mut has_bad_key = false;
            let is_same_run = |one: &EventRow, other: &EventRow| {
                (one.observed_at, one.backlog, &one.ring_id)
                    == (other.observed_at, other.backlog, &other.ring_id)
            };
            for run in rows.chunk_by(is_same_run) {
                events.clear();
                for row in run {
                    let address = (Text::as_ptr(&row.category), Text::as_ptr(&row.event_name));
                    let key = keys.entry(address).or_insert_with(|| self.classify(row));
                    has_bad_key |= key.is_none();
                    if let Some((category, name, true)) = *key {
                        events.push(Event::new(category, name, row.value.0));
                    }
                }
                let first = &run[0];
                if !events.is_empty() {
                    let source =
                        &recorded_label(self.sources, self.recording, self.name, &first.source);
                    let observed_unix_ns = (!first.backlog).then(|| first.observed_at.unix_ns());
                    let rows = RecordedRows { source, observed_unix_ns, events: &events };
                    visit(&first.ring_id, Ok(rows))?;
                }
            }
            if has_bad_key {
                visit("", Err(read_error(damaged(self.recording, Table::Rows, BAD_KEY))))?;
            }
        }
        Ok(())
    }

    /// Returns the row's category and name, and whether such rows are wanted.
    fn classify(&self, row: &EventRow) -> Option<(Category, Name, bool)> {
        let (category, name) = row.key()?;
        let is_gap = Gap::from_event(&Event::new(category, name, 1)).is_some();
        Some((category, name, is_gap || (self.choice.keep)(category, &name)))
    }

    fn visit_newest<E>(&self, count: usize, visit: VisitRows<E>) -> Result<(), E> {
        let periods = match self.find_newest(count as u64) {
            Ok(periods) => periods,
            Err(error) => return visit(Err(read_error(error))),
        };
        let mut places = HashMap::<String, usize>::default();
        let mut rings = Vec::<(String, VecDeque<(Option<u64>, Event)>)>::new();
        for period in periods {
            self.visit_within(period, &mut |ring_id, rows| {
                let Ok(rows) = rows else { return visit(rows) };
                let place = *places.entry(ring_id.into()).or_insert_with(|| {
                    rings.push((rows.source.into(), VecDeque::new()));
                    rings.len() - 1
                });
                let newest = &mut rings[place].1;
                newest.extend(rows.events.iter().map(|&event| (rows.observed_unix_ns, event)));
                newest.drain(..newest.len().saturating_sub(count));
                Ok(())
            })?;
        }
        rings.sort_by(|one, other| one.0.cmp(&other.0));
        for (source, newest) in &rings {
            for &(observed_unix_ns, event) in newest {
                visit(Ok(RecordedRows { source, observed_unix_ns, events: &[event] }))?;
            }
        }
        Ok(())
    }

    /// Returns the periods that have each ring's newest `count` wanted rows, oldest first. The intervals'
    /// figures say where those are, and are far smaller than the rows.
    fn find_newest(&self, count: u64) -> Result<Vec<Window>, ringtap_recording::Error> {
        let window = self.sources.window();
        // No figures in the window count the rows after this.
        let mut last_end = 0;
        let mut events = HashMap::<Text, Newest>::default();
        let columns = ["ring_id", "interval_start", "category", "event_name", "count"];
        let scan = self.recording.scan(Table::Events, window).of_host(self.name);
        scan.only(&columns).visit(|_, row: EventTotalsRow| {
            last_end = row.observed_at.unix_ns();
            if row.key().is_some_and(|(category, name)| (self.choice.keep)(category, &name)) {
                let period = Window::new(row.interval_start.unix_ns(), row.observed_at.unix_ns());
                events.entry(row.ring_id).or_default().add(period, row.count, count);
            }
        })?;

        let mut gaps = HashMap::<Text, Newest>::default();
        self.recording.scan(Table::Loss, window).of_host(self.name).visit(|_, row: LossRow| {
            if &*row.what == LossRow::ROWS {
                let period = Window::new(row.interval_start.unix_ns(), row.observed_at.unix_ns());
                gaps.entry(row.ring_id).or_default().add(period, 1, count);
            }
        })?;

        let counted = events.values().chain(gaps.values()).flat_map(|newest| &newest.periods);
        let mut periods = Vec::from_iter(counted.map(|&(period, _)| period));
        periods.push(Window::new(last_end, window.until_unix_ns));
        for period in &mut periods {
            period.since_unix_ns = period.since_unix_ns.max(window.since_unix_ns);
        }
        periods.sort_by_key(|period| period.since_unix_ns);
        periods.dedup_by(|later, earlier| {
            let is_near =
                later.since_unix_ns.saturating_sub(earlier.until_unix_ns) < SHORTEST_SKIP_NS;
            if is_near {
                *earlier = earlier.union(*later);
            }
            is_near
        });
        Ok(periods)
    }
}

/// The newest periods that have enough rows between them, each with its number of rows.
#[derive(Default)]
struct Newest {
    periods: VecDeque<(Window, u64)>,
    rows: u128,
}

impl Newest {
    fn add(&mut self, period: Window, rows: u64, enough: u64) {
        // The rows of one interval's names are mixed, so its figures are kept or dropped together.
        match self.periods.back_mut() {
            Some((last, sum)) if period.since_unix_ns < last.until_unix_ns => {
                let rows = rows.min(u64::MAX - *sum);
                *last = last.union(period);
                *sum += rows;
                self.rows += u128::from(rows);
            }
            _ => {
                self.periods.push_back((period, rows));
                self.rows += u128::from(rows);
            }
        }
        while let Some(&(_, oldest)) = self.periods.front()
            && self.rows - u128::from(oldest) >= enough.into()
            && self.periods.len() > 1
        {
            self.rows -= u128::from(oldest);
            self.periods.pop_front();
        }
    }
}
