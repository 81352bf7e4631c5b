//! Recording beside a server, which must go on serving if the recording fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_reader::{Delivery, Followed, Follower, Notice, Sources};
use ringtap_recording::Error;

use super::{RecordError, Recorder, RecorderConfig};
use crate::log::Log;
use crate::names::RECORDING;

const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct ServerRecorder {
    config: RecorderConfig,
    sources: Sources,
    log: Log,
    /// It is `None` from a failure until the next start.
    recorder: Option<Recorder>,
    /// The latest failure, until a recorder has run without one for a while.
    failure: Option<Error>,
    retry_at: Instant,
}

impl ServerRecorder {
    pub(crate) fn start(config: RecorderConfig, sources: Sources, log: Log) -> Result<Self, Error> {
        let recorder = Some(Recorder::start_with(config.clone(), log.clone())?);
        Ok(Self { config, sources, log, recorder, failure: None, retry_at: Instant::now() })
    }

    /// Returns `None` if there is no recorder, or if `step` has just failed.
    fn attempt<T>(&mut self, step: impl FnOnce(&mut Recorder) -> Result<T, Error>) -> Option<T> {
        let error = match step(self.recorder.as_mut()?) {
            Ok(outcome) => return Some(outcome),
            Err(error) => error,
        };
        let error = self.recorder.take()?.finish(&[], Err(error)).err()?;
        self.fail(error);
        None
    }

    fn fail(&mut self, error: Error) {
        if self.failure.is_none() {
            let advice = "the server goes on, and tries again every 10 s";
            self.log.text(format_args!("can't record to {error}; {advice}"));
        }
        self.failure = Some(error);
        self.retry_at = Instant::now() + RETRY_AFTER;
    }

    pub(crate) fn open(&mut self, ring: &Followed) {
        let source = self.sources.label(ring.ring().path());
        self.attempt(|recorder| recorder.open(ring, &source));
    }

    /// Does what [`Recorder::add`] does. After a failure, the batch is delivered again.
    pub(crate) fn add<'a>(&mut self, delivery: Delivery<'a>) -> Option<Delivery<'a>> {
        if self.recorder.is_none() {
            return Some(delivery);
        }
        self.attempt(|recorder| recorder.add(delivery))?
    }

    pub(crate) fn close(&mut self, ring: &Followed) {
        self.attempt(|recorder| recorder.close(ring));
    }

    pub(crate) fn notice(&mut self, notice: &Notice) {
        if let Some((path, gap)) = notice.gap() {
            let source = self.sources.label(path);
            self.attempt(|recorder| recorder.add_eviction(&source, gap));
        }
    }

    /// Starts a new recorder if that is due. It marks the rows that the server consumed meanwhile as lost.
    pub(crate) fn upkeep(&mut self, follower: &mut Follower) {
        if self.attempt(|recorder| recorder.check(follower)).is_none() {
            for id in Vec::from_iter(follower.rings().iter().map(Followed::id)) {
                follower.hold_back(id, false);
            }
        }
        if self.failure.is_none() || Instant::now() < self.retry_at {
            return;
        }
        if self.recorder.is_some() {
            self.failure = None;
            return self.log.text("recording works again");
        }
        match Recorder::start_with(self.config.clone(), self.log.clone()) {
            Ok(recorder) => {
                self.recorder = Some(recorder);
                self.retry_at = Instant::now() + RETRY_AFTER;
                follower.rings().iter().for_each(|ring| self.open(ring));
            }
            Err(error) => self.fail(error),
        }
    }

    pub(crate) fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>) {
        snapshot.add(&RECORDING, origin, &[], Sample::Whole(self.failure.is_none().into()));
    }

    pub(crate) fn finish(self, rings: &[Followed]) -> Result<(), RecordError> {
        match (self.recorder, self.failure) {
            (Some(recorder), _) => Ok(recorder.finish(rings, Ok(())).map(drop)?),
            (None, failure) => failure.map_or(Ok(()), |error| Err(error.into())),
        }
    }
}
