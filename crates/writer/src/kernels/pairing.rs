//! Which start an end belongs to, when only a kernel's id says.

use std::collections::VecDeque;

const MAX_IN_FLIGHT: usize = 1 << 16;
/// How many of the oldest starts are searched for the thread's own.
const SEARCHED: usize = 256;

/// The address of a thread-local. The standard library's id would allocate in a C program's thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct ThreadId(usize);

fn this_thread() -> ThreadId {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| ThreadId(std::ptr::from_ref(mark).addr()))
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Paired {
    Lasted(u64),
    /// An earlier end took this one's start, and so was counted too long by this much.
    Overcounted(u64),
    BeforeItsStart,
    NoStart,
}

#[derive(Debug, Default)]
pub(super) struct OpenStarts {
    /// By time.
    starts: VecDeque<(u64, ThreadId)>,
    /// What would be left if each end took the latest start that it could. That pairing gives
    /// poor latencies, but fails only where every pairing does, so it tells what is an anomaly.
    earliest: VecDeque<u64>,
}

impl OpenStarts {
    /// Tells whether there was room.
    pub(super) fn start(&mut self, at: u64) -> bool {
        let has_room = self.starts.len() < MAX_IN_FLIGHT;
        if has_room {
            self.starts.insert(
                self.starts.partition_point(|&(start, _)| start <= at),
                (at, this_thread()),
            );
            self.earliest.insert(self.earliest.partition_point(|&start| start <= at), at);
        }
        has_room
    }

    pub(super) fn end(&mut self, at: u64) -> Paired {
        let thread = this_thread();
        let mut candidates =
            self.starts.iter().take(SEARCHED).take_while(|(start, _)| *start <= at);
        let own = candidates.position(|&(_, starter)| starter == thread);
        let Some((start, _)) = self.starts.remove(own.unwrap_or(0)) else { return Paired::NoStart };
        let possible = self.earliest.partition_point(|&start| start <= at);
        self.earliest.remove(possible.saturating_sub(1));
        match at.checked_sub(start) {
            Some(ns) => Paired::Lasted(ns),
            None if possible > 0 => Paired::Overcounted(start - at),
            None => Paired::BeforeItsStart,
        }
    }
}
