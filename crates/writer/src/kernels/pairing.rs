//! Pairs the end of an execution with a start, for the calls that identify only the kernel.

use std::collections::VecDeque;

const MAX_IN_FLIGHT: usize = 1 << 16;
/// How many of the oldest starts an end searches for one from its own thread.
const MAX_SEARCHED_STARTS: usize = 256;

/// Identifies a thread by the address of a thread-local. The standard library's id would allocate
/// in a C program's thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct ThreadId(usize);

fn this_thread() -> ThreadId {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| ThreadId(std::ptr::from_ref(mark).addr()))
}

/// The result of pairing an end with a start.
#[derive(Debug, PartialEq, Eq)]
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
    /// Each start's time and thread, sorted by time.
    starts: VecDeque<(u64, ThreadId)>,
    /// The starts that would be left if each end took the latest start that it could. That pairing
    /// gives poor latencies, but it fails only where every pairing fails. So it decides whether an
    /// end is an anomaly.
    earliest: VecDeque<u64>,
}

impl OpenStarts {
    /// Adds a start, and returns whether there was room for it.
    pub(super) fn start(&mut self, at: u64) -> bool {
        if self.starts.len() >= MAX_IN_FLIGHT {
            return false;
        }
        let index = self.starts.partition_point(|&(start, _)| start <= at);
        self.starts.insert(index, (at, this_thread()));
        let index = self.earliest.partition_point(|&start| start <= at);
        self.earliest.insert(index, at);
        true
    }

    /// Removes the start that an end at time `at` is paired with.
    pub(super) fn end(&mut self, at: u64) -> Paired {
        let thread = this_thread();
        let mut candidates =
            self.starts.iter().take(MAX_SEARCHED_STARTS).take_while(|(start, _)| *start <= at);
        let own_start = candidates.position(|&(_, starter)| starter == thread);
        let Some((start, _)) = self.starts.remove(own_start.unwrap_or(0)) else {
            return Paired::NoStart;
        };
        let possible_starts = self.earliest.partition_point(|&start| start <= at);
        self.earliest.remove(possible_starts.saturating_sub(1));
        match at.checked_sub(start) {
            Some(ns) => Paired::Lasted(ns),
            None if possible_starts > 0 => Paired::Overcounted(start - at),
            None => Paired::BeforeItsStart,
        }
    }
}
