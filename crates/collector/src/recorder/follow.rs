//! Following rings only in order to record them.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use ringtap_reader::{Delivery, Followed, Follower, Notice, Sink, Until};

use super::{DESCRIPTORS_PER_RING, Recorded, Recorder};
use crate::last_drain::drain_last;
use crate::shared::lock;

/// When a recorder stops by itself. By default it never does.
#[derive(Debug, Clone, Copy, Default)]
pub struct Stop {
    /// After it has run this long.
    pub elapsed: Option<Duration>,
    /// When no ring has had a new event, activity or span for this long.
    pub idle: Option<Duration>,
    /// After this many events.
    pub rows: Option<u64>,
}

/// Why a recorder stopped early.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    /// A path could not be followed.
    #[error(transparent)]
    Read(#[from] ringtap_reader::Error),
    /// The recording could not be written.
    #[error("can't record to {0}")]
    Write(ringtap_recording::Error),
}

impl From<ringtap_recording::Error> for RecordError {
    fn from(error: ringtap_recording::Error) -> Self {
        Self::Write(error)
    }
}

struct Following<'a> {
    recorder: Recorder,
    label: &'a dyn Fn(&Path) -> Option<String>,
    most_rows: u64,
    active_at: Instant,
    /// Whether the present round has had no rows so far.
    is_quiet: bool,
}

impl Recorder {
    /// Records the follower's rings, until `stop` applies or `between_rounds` breaks. It then drains them
    /// once more, and publishes everything.
    ///
    /// `label` returns the `source` of a ring, or of a directory that has had an eviction. With `None`, that
    /// is not recorded.
    pub fn run(
        self,
        mut follower: Follower,
        label: impl Fn(&Path) -> Option<String>,
        stop: Stop,
        mut between_rounds: impl FnMut(&mut Follower) -> ControlFlow<()>,
    ) -> Result<Recorded, RecordError> {
        follower.reserve_descriptors(DESCRIPTORS_PER_RING);
        let mut sink = Following {
            recorder: self,
            label: &label,
            most_rows: stop.rows.unwrap_or(u64::MAX),
            active_at: Instant::now(),
            is_quiet: true,
        };
        let outcome =
            follower.run(&mut sink, Until::new().elapsed(stop.elapsed), |sink, follower, pause| {
                sink.recorder.check(follower)?;
                if sink.has_been_idle(stop.idle) || between_rounds(follower).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                std::thread::sleep(pause);
                Ok::<_, RecordError>(ControlFlow::Continue(()))
            });
        let outcome =
            outcome.and_then(|()| drain_last(&mut follower, &mut sink, |_, pause| pause.is_zero()));
        follower.unreported_gaps().for_each(|notice| sink.recorder.shared.log.notice(notice));
        match outcome {
            Err(RecordError::Write(error)) => {
                Ok(sink.recorder.finish(follower.rings(), Err(error))?)
            }
            outcome => outcome.and(Ok(sink.recorder.finish(follower.rings(), Ok(()))?)),
        }
    }
}

impl Following<'_> {
    /// Call it once after each round.
    fn has_been_idle(&mut self, limit: Option<Duration>) -> bool {
        if !std::mem::replace(&mut self.is_quiet, true) {
            self.active_at = Instant::now();
            return false;
        }
        let sampled_at = || *lock(&self.recorder.shared.sampled_at);
        limit.is_some_and(|limit| self.active_at.max(sampled_at()).elapsed() >= limit)
    }
}

impl Sink for Following<'_> {
    type Error = RecordError;

    fn opened(&mut self, ring: &Followed) -> Result<(), RecordError> {
        let source = (self.label)(ring.ring().path());
        Ok(source.map_or(Ok(()), |source| self.recorder.open(ring, &source))?)
    }

    fn rows(&mut self, delivery: Delivery) -> Result<(), RecordError> {
        self.is_quiet = false;
        if let Some(delivery) = self.recorder.add(delivery)? {
            delivery.commit_all();
        }
        Ok(())
    }

    fn closed(&mut self, ring: Box<Followed>) -> Result<(), RecordError> {
        Ok(self.recorder.close(&ring)?)
    }

    fn notice(&mut self, notice: Notice) -> Result<(), RecordError> {
        if let Some((path, gap)) = notice.gap()
            && let Some(source) = (self.label)(path)
        {
            self.recorder.add_eviction(&source, gap)?;
        }
        self.recorder.shared.log.notice(notice);
        Ok(())
    }

    fn room(&self) -> u64 {
        self.most_rows - self.recorder.recorded.rows
    }

    fn is_full(&self) -> bool {
        self.room() == 0
    }
}
