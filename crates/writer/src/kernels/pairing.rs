//! Pairs the end of an execution with a start, for the calls that identify only the kernel.

use std::collections::VecDeque;

const MAX_IN_FLIGHT: usize = 1 << 16;
/// How many of the oldest starts an end searches for one from its own thread.
const MAX_SEARCHED_STARTS: usize = 256;

/// The result of pairing an end with a start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Paired {
    /// The execution lasted this many nanoseconds.
    Lasted(u64),
    /// An earlier end took this end's start, and so was counted too long by this many nanoseconds.
    Overcounted(u64),
    /// The end is earlier than any start that it could belong to.
    BeforeItsStart,
    /// No execution was in flight.
    NoStart,
}

/// The starts of one kernel that have not been paired with an end.
#[derive(Debug, Default)]
pub(super) struct OpenStarts {
    /// Each start's time and its thread's serial number, sorted by time.
    starts: VecDeque<(u64, u64)>,
    /// The starts that would be left if each end took the latest start that it could. That pairing
    /// gives poor latencies, but it fails only where every pairing fails. So it decides whether an
    /// end is an anomaly.
    earliest: VecDeque<u64>,
    /// Whether the starts of two threads have ever been here together, or an end has taken another
    /// thread's start.
    has_crossed_threads: bool,
}

impl OpenStarts {
    pub(super) fn has_room(&self) -> bool {
        self.starts.len() < MAX_IN_FLIGHT
    }

    /// Returns whether later starts and ends must come here too. Once they have crossed threads,
    /// only `earliest` can tell which ends are anomalies, so it must see every one.
    pub(super) fn needs_lock(&self) -> bool {
        self.has_crossed_threads || !self.starts.is_empty()
    }

    /// Adds a start. An end as early as `earliest` is no anomaly while that start is open.
    pub(super) fn start(&mut self, at: u64, earliest: u64, thread: u64) {
        self.has_crossed_threads |= self.starts.front().is_some_and(|&(_, other)| other != thread);
        let index = self.starts.partition_point(|&(start, _)| start <= at);
        self.starts.insert(index, (at, thread));
        let index = self.earliest.partition_point(|&start| start <= earliest);
        self.earliest.insert(index, earliest);
    }

    /// Removes the start that an end at time `at` is paired with.
    pub(super) fn end(&mut self, at: u64, thread: u64) -> Paired {
        let mut candidates =
            self.starts.iter().take(MAX_SEARCHED_STARTS).take_while(|(start, _)| *start <= at);
        let own_start = candidates.position(|&(_, starter)| starter == thread);
        let Some((start, starter)) = self.starts.remove(own_start.unwrap_or(0)) else {
            return Paired::NoStart;
        };
        self.has_crossed_threads |= starter != thread;
        let possible_starts = self.earliest.partition_point(|&start| start <= at);
        self.earliest.remove(possible_starts.saturating_sub(1));
        match at.checked_sub(start) {
            Some(ns) => Paired::Lasted(ns),
            None if possible_starts > 0 => Paired::Overcounted(start - at),
            None => Paired::BeforeItsStart,
        }
    }
}
