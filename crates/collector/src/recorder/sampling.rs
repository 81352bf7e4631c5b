//! The thread that runs each ring's [`Sampler`], so that the events never wait for that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use ringtap_model::text::printable_path;
use ringtap_reader::{Notice, Ring, WriterState};
use ringtap_recording::{Error, Origin, Tables, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use super::Shared;
use super::clock::{self, HOUR, period_start, rest_of_period};
use super::journal::entry;
use super::sampler::Sampler;
use super::state::{Claim, RingState};
use crate::config::LAST_DRAIN;
use crate::shared::lock;
use crate::witnesses::Witnesses;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Samples go to the journal after this long, or when there are this many. If the recorder is killed before
/// that, its successor reads them from the ring again.
const SAVE_AFTER: Duration = Duration::from_millis(250);
const SAVE_ROWS: usize = 1 << 14;
/// A writer's end is recorded only this long after it is seen, because a witness may still add the signal.
const TIME_FOR_WITNESSES: Duration = Duration::from_millis(400);

pub(super) enum Request {
    /// Holds the follower's id for the ring. The time is before any of its events were read.
    Open(u64, Arc<Ring>, Origin, Arc<Claim>, Timestamp),
    Close(u64),
}

struct Sampled {
    ring: Arc<Ring>,
    origin: Origin,
    claim: Arc<Claim>,
    sampler: Sampler,
    pause: Duration,
    due_at: Instant,
    /// When the writer's end may be recorded. It is `None` until the writer is seen to be gone.
    end_at: Option<Instant>,
    is_closing: bool,
    has_new_position: bool,
    has_new_baseline: bool,
    has_failed: bool,
}

struct Sampling<'a> {
    shared: &'a Shared,
    /// The key is the follower's id for the ring.
    rings: BTreeMap<u64, Sampled>,
    witnesses: Witnesses,
    unsaved: Tables,
    /// When the first of the unsaved rows was observed.
    unsaved_since: Option<(Timestamp, Instant)>,
}

/// Samples the rings that it is asked to, until the sender is dropped.
pub(super) fn run(shared: &Shared, requests: &Receiver<Request>) -> Result<(), Error> {
    let config = &shared.store.config;
    let mut sampling = Sampling {
        shared,
        rings: BTreeMap::new(),
        witnesses: Witnesses::new(),
        unsaved: Tables::default(),
        unsaved_since: None,
    };
    let mut is_flush_due = false;
    let mut previous = clock::now();
    loop {
        let first_due = sampling.rings.values().map(|ring| ring.due_at).min();
        let pause = first_due.map_or(LONGEST_PAUSE, |due| due - Instant::now());
        match requests.recv_timeout(pause.min(rest_of_period(clock::now(), config.interval))) {
            Ok(request) => {
                for request in std::iter::once(request).chain(requests.try_iter()) {
                    sampling.handle(request)?;
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        let now = clock::now();
        let has_ended = |period| period_start(now, period) != period_start(previous, period);
        sampling.sample_all(now, has_ended(config.interval))?;
        if has_ended(config.flush_every) {
            sampling.save()?;
            is_flush_due = true;
        }
        is_flush_due = is_flush_due && !lock(&shared.journal).try_close();
        previous = now;
    }
    let now = clock::now();
    for id in Vec::from_iter(sampling.rings.keys().copied()) {
        sampling.close(id, now)?;
    }
    Ok(())
}

impl Sampling<'_> {
    fn handle(&mut self, request: Request) -> Result<(), Error> {
        let (id, ring, origin, claim, found_at) = match request {
            Request::Open(id, ring, origin, claim, time) => (id, ring, origin, claim, time),
            Request::Close(id) => {
                self.rings.entry(id).and_modify(|ring| ring.is_closing = true);
                return Ok(());
            }
        };
        let earlier = self.rings.iter().find(|(_, it)| Arc::ptr_eq(&it.claim, &claim));
        if let Some((&earlier, _)) = earlier {
            self.close(earlier, clock::now())?;
        }
        let saved = lock(&claim.state).clone();
        let (position, baseline) =
            (self.parse(&saved.position, &ring), self.parse(&saved.baseline, &ring));
        let sampler = Sampler::new(ring.clone(), origin.clone(), position, baseline, found_at);
        self.witnesses.open(id, &ring);
        let sampled = Sampled {
            end_at: is_gone(&ring).then(Instant::now),
            ring,
            origin,
            claim,
            sampler,
            pause: 4 * SHORTEST_PAUSE,
            due_at: Instant::now(),
            is_closing: false,
            has_new_position: false,
            has_new_baseline: false,
            has_failed: false,
        };
        self.rings.insert(id, sampled);
        Ok(())
    }

    fn parse<T: Default + DeserializeOwned>(
        &self,
        saved: &Option<Box<RawValue>>,
        ring: &Ring,
    ) -> T {
        let parsed = saved.as_ref().map(|text| serde_json::from_str(text.get())).transpose();
        let warn = |error| {
            let problem =
                format!("its saved state is damaged, so it may be recorded twice: {error}");
            self.shared.log.text(format_args!("{}: {problem}", printable_path(ring.path())));
        };
        parsed.map_err(warn).ok().flatten().unwrap_or_default()
    }

    fn sample_all(&mut self, now: Timestamp, ends_interval: bool) -> Result<(), Error> {
        self.witnesses.observe_if_due();
        let instant = Instant::now();
        let mut next_id = 0;
        while let Some((&id, ring)) = self.rings.range_mut(next_id..).next() {
            next_id = id + 1;
            let wants_interval = ends_interval || ring.is_closing;
            if wants_interval && ring.end_at.is_none() && is_gone(&ring.ring) {
                ring.end_at = Some(instant + TIME_FOR_WITNESSES);
            }
            let is_waiting = ring.end_at.is_some_and(|end_at| instant < end_at);
            if ring.is_closing && !is_waiting {
                self.close(id, now)?;
            } else if (ends_interval && !is_waiting) || instant >= ring.due_at {
                self.sample(id, now, ends_interval && !is_waiting)?;
            }
        }
        if self
            .unsaved_since
            .is_some_and(|(_, since)| ends_interval || since.elapsed() >= SAVE_AFTER)
        {
            self.save()?;
        }
        Ok(())
    }

    fn sample(&mut self, id: u64, now: Timestamp, ends_interval: bool) -> Result<(), Error> {
        let is_of_other_hour = |(first, _)| period_start(first, HOUR) != period_start(now, HOUR);
        if self.unsaved.len() >= SAVE_ROWS || self.unsaved_since.is_some_and(is_of_other_hour) {
            self.save()?;
        }
        let Some(ring) = self.rings.get_mut(&id) else { return Ok(()) };
        let tables = &mut self.unsaved;
        let count_work = |it: &Tables| it.timeline.len() + it.spans.len();
        let (rows_before, work_before) = (tables.len(), count_work(tables));
        let mut outcome = ring.sampler.poll(now, tables).map(|fill| ring.schedule(fill));
        if ends_interval && ring.end_at.is_none() && !ring.is_closing {
            outcome = outcome.and(ring.sampler.end_interval_unless_gone(now, tables));
        } else if ends_interval {
            outcome = outcome.and(ring.sampler.end_interval(now, tables));
        }
        if let Err(error) = outcome {
            ring.schedule(0.0);
            if !std::mem::replace(&mut ring.has_failed, true) {
                self.shared.log.notice(Notice::Skipped(error));
            }
        }
        if count_work(tables) > work_before {
            *lock(&self.shared.sampled_at) = Instant::now();
        }
        if tables.len() > rows_before {
            ring.has_new_position = true;
            ring.has_new_baseline |= ends_interval;
            self.unsaved_since.get_or_insert((now, Instant::now()));
        }
        Ok(())
    }

    fn close(&mut self, id: u64, now: Timestamp) -> Result<(), Error> {
        self.witnesses.close(id);
        self.rings.entry(id).and_modify(|ring| ring.is_closing = true);
        let deadline = Instant::now() + LAST_DRAIN;
        while self.rings.get(&id).is_some_and(|ring| ring.must_catch_up(deadline)) {
            self.sample(id, now, false)?;
        }
        self.sample(id, now, true)?;
        self.save()?;
        if let Some(mut ring) = self.rings.remove(&id) {
            ring.has_new_baseline = true;
            lock(&ring.claim.state).update(ring.state());
        }
        Ok(())
    }

    /// Adds the unsaved rows to the journal, in one entry with the states that they have led to.
    fn save(&mut self) -> Result<(), Error> {
        let Some((time, _)) = self.unsaved_since.take() else { return Ok(()) };
        let mut states = BTreeMap::new();
        let mut claims = Vec::new();
        for ring in self.rings.values_mut().filter(|ring| ring.has_new_position) {
            states.insert(ring.origin.ring_id.to_string(), ring.state());
            claims.push((ring.origin.ring_id.clone(), ring.claim.clone()));
            ring.has_new_position = false;
            ring.has_new_baseline = false;
        }
        let entry = entry::of_samples(std::mem::take(&mut self.unsaved), states);
        let entry = entry.map_err(Error::at(&self.shared.store.directory))?;
        lock(&self.shared.journal).add_samples(time, claims, &entry)
    }
}

fn is_gone(ring: &Ring) -> bool {
    ring.writer_state().is_ok_and(|state| state.is_gone())
}

impl Sampled {
    /// A live writer can keep the sampler behind for ever, so that case has a `deadline`.
    fn must_catch_up(&self, deadline: Instant) -> bool {
        let is_alive = || self.ring.writer_state().is_ok_and(|state| state == WriterState::Alive);
        self.sampler.is_behind() && (Instant::now() < deadline || !is_alive())
    }

    /// Chooses the time of the next poll, so that the logs will then be about an eighth full.
    fn schedule(&mut self, fill: f64) {
        let factor = (0.125 / fill.max(f64::MIN_POSITIVE)).clamp(0.125, 2.0);
        self.pause = self.pause.mul_f64(factor).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.due_at = Instant::now() + self.pause;
    }

    fn state(&self) -> RingState {
        let baseline = self.has_new_baseline.then(|| to_raw_value(self.sampler.baseline()).ok());
        let position = to_raw_value(self.sampler.position()).ok();
        RingState { rows: None, position, baseline: baseline.flatten() }
    }
}
