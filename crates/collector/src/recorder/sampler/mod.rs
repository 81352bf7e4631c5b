//! Turns everything in one ring, apart from its events, into the rows of a recording.
//!
//! A poll follows the ring's logs. The end of an interval compares the ring's totals with what the earlier
//! rows add up to. The sampler never changes the ring.

mod clock;
mod devices;
mod groups;
mod kernels;
mod loss;
mod open;
mod state;
mod status;
mod values;

use std::collections::BTreeSet;
use std::sync::Arc;

use ringtap_reader::{Ended, Error, Ring, SpanWatcher, TimelineFeed, WriterState};
use ringtap_recording::{
    LossRow, Origin, Record, Resources, SpanRow, Tables, TimelineRow, Timestamp,
};

use self::clock::Clock;
use self::loss::Losses;
use self::open::Open;
pub(super) use self::state::{Baseline, Position};

/// A poll takes no more spans than this, so that a large ring needs little memory.
const SPANS_PER_POLL: usize = 1 << 14;

pub(super) struct Sampler {
    ring: Arc<Ring>,
    origin: Origin,
    position: Position,
    baseline: Baseline,
    timeline: TimelineFeed,
    /// It is `None` until the ring's span section has been opened.
    spans: Option<SpanWatcher>,
    resources: Resources,
    clock: Clock,
    created_unix_ns: u64,
    /// Whether the last poll, if any, left records because there were too many.
    is_behind: bool,
    /// Whether the logs have been read to their ends with no writer, so that nothing can follow.
    is_drained: bool,
    /// Whether the ring is a copy whose interval has been recorded.
    is_recorded_copy: bool,
}

/// What the rows of one interval have in common.
struct Interval {
    origin: Origin,
    start: Timestamp,
    end: Timestamp,
    /// What to add to the ring's times.
    shift_ns: i64,
    /// Whether the ring's totals will not grow any more.
    is_last: bool,
}

impl Interval {
    fn row<R: Record>(&self) -> R {
        R::at(self.end, &self.origin)
    }
}

/// Lets the work go on after a part of the ring has turned out to be damaged.
#[derive(Default)]
struct FirstError(Option<Error>);

impl FirstError {
    fn ok<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| _ = self.0.get_or_insert(error)).ok()
    }

    fn or_default<T: Default>(&mut self, result: Result<T, Error>) -> T {
        self.ok(result).unwrap_or_default()
    }

    fn into_result(self) -> Result<(), Error> {
        self.0.map_or(Ok(()), Err)
    }
}

/// How a poll went.
#[derive(Default)]
struct Polled {
    fill: f64,
    /// What may be missing because its logs are damaged, as [`LossRow::what`] names it.
    damaged: BTreeSet<&'static str>,
}

impl Sampler {
    /// Goes on from where an earlier sampler stopped, or starts at the ring's oldest records if the state is
    /// the default.
    pub(super) fn new(
        ring: Arc<Ring>,
        origin: Origin,
        position: Position,
        baseline: Baseline,
        found_at: Timestamp,
    ) -> Self {
        let epoch = if baseline.is_complete { None } else { ring.epoch() };
        let started = ring.identity().map(|identity| identity.started_unix_ns);
        Self {
            timeline: TimelineFeed::new(&position.timeline),
            spans: None,
            resources: Resources::default(),
            clock: Clock::new(epoch),
            created_unix_ns: started.unwrap_or(found_at.unix_ns()),
            is_behind: true,
            is_drained: baseline.is_complete || started.is_none(),
            is_recorded_copy: false,
            ring,
            origin,
            position,
            baseline,
        }
    }

    /// Adds what has ended since the last call. Returns how close the fullest of the ring's logs came to
    /// overwriting a record that had not been read, from 0 to 1.
    ///
    /// A damaged log is no error here. The end of the interval reports it.
    pub(super) fn poll(&mut self, now: Timestamp, tables: &mut Tables) -> Result<f64, Error> {
        self.is_behind = false;
        if self.is_drained {
            return Ok(0.0);
        }
        let writer = self.ring.writer_state()?;
        let polled = self.read_logs(writer, now, tables, &mut FirstError::default());
        Ok(if self.is_behind { 1.0 } else { polled.fill.min(1.0) })
    }

    /// Returns whether more polls are needed to catch up with what the ring already holds.
    pub(super) fn is_behind(&self) -> bool {
        self.is_behind
    }

    fn read_logs(
        &mut self,
        writer: WriterState,
        now: Timestamp,
        tables: &mut Tables,
        errors: &mut FirstError,
    ) -> Polled {
        let shift_ns = self.clock.shift_ns();
        let mut polled = Polled::default();
        let mut ended = Ended::default();
        if errors.ok(self.timeline.poll(&self.ring, writer, &mut ended)).is_none() {
            polled.damaged.insert(LossRow::TIMELINE);
        }
        polled.fill = ended.fill;
        self.is_behind = ended.has_more;
        self.add_timeline(ended, shift_ns, now, tables);
        match errors.ok(self.add_spans(shift_ns, now, tables)) {
            Some(fill) => polled.fill = polled.fill.max(fill),
            None => _ = polled.damaged.insert(LossRow::SPANS),
        }
        self.is_drained = writer != WriterState::Alive && !self.is_behind;
        polled
    }

    fn add_timeline(&mut self, ended: Ended, shift_ns: i64, now: Timestamp, tables: &mut Tables) {
        let Position { timeline, values, groups, active_unix_ns, .. } = &mut self.position;
        *timeline = self.timeline.position();
        let row = || TimelineRow::at(now, &self.origin);
        for mut activity in ended.activities {
            if let Some(value) = activity.value {
                values.add(&activity.name, value, activity.start_unix_ns, &self.baseline.values);
            }
            groups.add(&activity);
            activity.start_unix_ns = activity.start_unix_ns.saturating_add_signed(shift_ns);
            *active_unix_ns = activity.end_unix_ns().max(*active_unix_ns);
            tables.timeline.push(row().with_activity(&activity));
        }
        for (device, mut execution) in ended.on_devices {
            execution.shift(shift_ns);
            *active_unix_ns = execution.end_unix_ns().max(*active_unix_ns);
            tables.timeline.push(row().with_device_execution(device, &execution));
        }
    }

    /// Returns how full the fullest log was.
    fn add_spans(
        &mut self,
        shift_ns: i64,
        now: Timestamp,
        tables: &mut Tables,
    ) -> Result<f64, Error> {
        if self.spans.is_none() {
            self.spans = SpanWatcher::open(&self.ring, &self.position.spans)?;
        }
        let Some(watcher) = &mut self.spans else { return Ok(0.0) };
        let mut found = Vec::new();
        let fill = watcher.poll(&self.ring, SPANS_PER_POLL, &mut found);
        self.is_behind |= found.len() == SPANS_PER_POLL;
        self.position.spans = watcher.position();
        for mut span in found {
            span.shift(shift_ns);
            self.position.active_unix_ns = self.position.active_unix_ns.max(span.end_unix_ns);
            tables.spans.push(SpanRow::at(now, &self.origin).with_span(&span, &mut self.resources));
        }
        fill
    }

    /// Does what [`poll`](Self::poll) does, and then adds the interval's figures, what is open, and the
    /// process's status. Once it has recorded that the writer is gone, it adds nothing more. A copy of a ring
    /// has one interval too. With no writer, the interval does not end while the sampler [is
    /// behind](Self::is_behind).
    ///
    /// If a part of the ring is damaged, it adds the rest and the status, and then returns an error. The
    /// rows and the state must be saved all the same.
    pub(super) fn end_interval(
        &mut self,
        now: Timestamp,
        tables: &mut Tables,
    ) -> Result<(), Error> {
        self.end_interval_of(self.ring.writer_state(), now, tables)
    }

    /// Does what [`end_interval`](Self::end_interval) does, unless the writer is gone. A writer can die just
    /// after the caller has looked, and its witnesses have then had no time.
    pub(super) fn end_interval_unless_gone(
        &mut self,
        now: Timestamp,
        tables: &mut Tables,
    ) -> Result<(), Error> {
        match self.ring.writer_state() {
            Ok(writer) if writer.is_gone() => Ok(()),
            writer => self.end_interval_of(writer, now, tables),
        }
    }

    fn end_interval_of(
        &mut self,
        writer: Result<WriterState, Error>,
        now: Timestamp,
        tables: &mut Tables,
    ) -> Result<(), Error> {
        if self.baseline.is_complete || self.is_recorded_copy {
            return Ok(());
        }
        let ring = self.ring.clone();
        let mut errors = FirstError::default();
        let writer = errors.ok(writer.and_then(|it| status::as_when_copied(&ring, it)));
        let is_copy = writer == Some(WriterState::Unknown) && ring.identity().is_some();
        let writer = writer.unwrap_or(WriterState::Unknown);
        let start_ns = self.baseline.ended_unix_ns.unwrap_or(self.created_unix_ns);
        let interval = Interval {
            origin: self.origin.clone(),
            start: Timestamp::from_unix_ns(start_ns).min(now),
            end: now,
            shift_ns: self.clock.shift_ns(),
            is_last: writer.is_gone(),
        };

        // These two are read first, so that the poll finds all of them that the logs have.
        let readings = errors.or_default(ring.values());
        let ended_on_devices = devices::count_ended(&errors.or_default(ring.devices()));
        self.timeline.search_fully_next();
        let mut polled = self.read_logs(writer, now, tables, &mut errors);
        if self.is_behind && writer != WriterState::Alive {
            return errors.into_result();
        }
        let mut open = Open::read(&ring, writer, &mut self.timeline, &mut errors);
        if is_copy {
            self.is_recorded_copy = true;
            let shown_until = Some(open.last_alive_unix_ns);
            if std::mem::replace(&mut self.baseline.copy_unix_ns, shown_until) == shown_until {
                return errors.into_result();
            }
        }
        if ring.has_timeline() && open.timeline.is_none() {
            polled.damaged.insert(LossRow::TIMELINE);
        }
        open.shift(interval.shift_ns);
        open.add_rows(&interval, &mut self.resources, tables);

        let Position { values, groups, active_unix_ns, .. } = &mut self.position;
        let baseline = &mut self.baseline;
        let kernels = errors.or_default(ring.kernels()).unwrap_or_default().kernels;
        kernels::add_rows(&kernels, &mut baseline.kernels, &interval, &mut tables.kernels);
        values.drain(readings, &mut baseline.values, &interval, &mut tables.values);
        if let Some(timeline) = &open.timeline {
            groups.drain(&timeline.groups, &interval, &mut tables.groups);
            devices::add_rows(timeline, &kernels, &mut baseline.devices, &interval, tables);
        }

        let mut status = status::row(&ring, writer, &open, *active_unix_ns, &interval, &mut errors);
        // A launch that found no room can still get a slot, so it is lost only once it or its writer has ended.
        let with_slots = self.position.timeline.launches.settled();
        let ended_without_slots = ended_on_devices.saturating_sub(with_slots);
        status.open_launches_missed = status.launches_missed.saturating_sub(ended_without_slots);
        let undecided = if writer == WriterState::Alive { status.open_launches_missed } else { 0 };
        let losses = self.losses(writer, status.launches_missed - undecided, &mut errors);
        self.baseline.losses.add_rows(losses, &interval, &mut tables.loss);
        tables.loss.extend(polled.damaged.iter().map(|what| loss::unknown(what, &interval)));

        if self.baseline.ended_unix_ns.is_none() || interval.is_last {
            tables.processes.push(status.clone());
        }
        tables.status.push(status);
        if interval.is_last {
            self.position = Position::default();
            self.baseline = Baseline { is_complete: true, ..Baseline::default() };
        }
        self.baseline.ended_unix_ns = Some(now.unix_ns());
        errors.into_result()
    }

    fn losses(&self, writer: WriterState, launches_missed: u64, errors: &mut FirstError) -> Losses {
        let lost = errors.or_default(self.timeline.losses(&self.ring, writer));
        Losses {
            timeline: lost.activities,
            collectives: lost.collectives,
            device_executions: lost.launches.saturating_add(launches_missed),
            spans: self.spans.as_ref().map_or(0, |it| errors.or_default(it.lost(&self.ring))),
        }
    }

    pub(super) fn position(&self) -> &Position {
        &self.position
    }

    pub(super) fn baseline(&self) -> &Baseline {
        &self.baseline
    }
}
