//! The one loop that follows rings. Every live command, and Python's `tail`, is a [`Sink`] for it.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::{Delivery, EVENTS_PER_TURN, Followed, Follower, Update};
use crate::{Error, Notice, Remark};

/// Receives what [`Follower::run`] reads.
pub trait Sink {
    /// What its methods fail with. An error ends the run.
    type Error: From<Error>;

    /// Receives one ring's events, or a gap. They come again unless they are committed.
    fn rows(&mut self, delivery: Delivery<'_>) -> Result<(), Self::Error>;

    /// Receives something that a person should know. See also [`Notice::gap`].
    fn notice(&mut self, notice: Notice) -> Result<(), Self::Error>;

    /// Receives a ring that is now followed, before any of its rows.
    fn opened(&mut self, ring: &Followed) -> Result<(), Self::Error> {
        let _ = ring;
        Ok(())
    }

    /// Receives a ring that is no longer followed, after the last of its rows.
    fn closed(&mut self, ring: Box<Followed>) -> Result<(), Self::Error> {
        let _ = ring;
        Ok(())
    }

    /// Returns whether it can take nothing more for now. The run then returns at once, and the
    /// next run goes on from the same place.
    fn is_full(&self) -> bool {
        false
    }

    /// Returns the most events that the next batch may have. It must be at least 1 unless the sink is full.
    #[doc(hidden)]
    fn room(&self) -> u64 {
        u64::MAX
    }
}

/// When [`Follower::run`] ends by itself. By default it never does.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct Until {
    elapsed: Option<Duration>,
    idle: Option<Duration>,
}

impl Until {
    /// Sets no limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the run after it has lasted this long.
    pub fn elapsed(self, elapsed: Option<Duration>) -> Self {
        Self { elapsed, ..self }
    }

    /// Ends the run once no ring has had a new row for this long.
    pub fn idle(self, idle: Option<Duration>) -> Self {
        Self { idle, ..self }
    }
}

impl Follower {
    /// Passes everything that the rings have to `sink`, in rounds that give each ring a turn.
    ///
    /// After each round it calls `between_rounds` with how long to pause. That closure does the
    /// waiting, so it can watch a terminal or a socket meanwhile, and it can end the run.
    ///
    /// See [`Follower`] for an example.
    pub fn run<S: Sink, E: From<S::Error>>(
        &mut self,
        sink: &mut S,
        until: Until,
        mut between_rounds: impl FnMut(&mut S, &mut Self, Duration) -> Result<ControlFlow<()>, E>,
    ) -> Result<(), E> {
        let started = Instant::now();
        let mut active_at = started;
        // Only a whole round without rows shows that the rings are idle.
        let mut is_idle = self.turn.is_none();
        while !sink.is_full() {
            match self
                .poll_up_to(sink.room().min(EVENTS_PER_TURN as u64) as usize)
                .map_err(S::Error::from)?
            {
                Update::Rows(delivery) => {
                    is_idle = false;
                    sink.rows(delivery)?;
                }
                Update::Opened(ring) => sink.opened(ring)?,
                Update::Closed(ring) => sink.closed(ring)?,
                Update::Notice(notice) => sink.notice(notice)?,
                Update::RoundEnded(pause) => {
                    let now = Instant::now();
                    if !is_idle {
                        active_at = now;
                    }
                    let is_due = until.elapsed.is_some_and(|limit| now - started >= limit)
                        || until.idle.is_some_and(|limit| is_idle && now - active_at >= limit);
                    if is_due || between_rounds(sink, self, pause)?.is_break() {
                        break;
                    }
                    is_idle = true;
                }
            }
        }
        Ok(())
    }

    /// Returns a notice for each of NIXL's rings that was full at a point past the last row read.
    ///
    /// The file does not record that, so no later reader can know. Call this when following ends.
    pub fn unreported_gaps(&self) -> impl Iterator<Item = Notice> {
        let with_gaps = self.rings.iter().filter(|followed| followed.reader.has_unreported_gap());
        with_gaps.map(|followed| Notice::Remark(followed.ring().path().into(), Remark::WasFull))
    }
}
