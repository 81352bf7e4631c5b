//! Finds the range that made a launch, in any ring of its process.
//!
//! Under `ringtap run`, the launches are in the hook's ring, and the program's own ranges are in another.

use std::sync::Arc;

use foldhash::HashMap;
use ringtap_reader::{Activity, ActivityKind, ThreadTimeline, Timeline};

/// How many of each thread's newest finished ranges are kept for the launches of other rings. CUDA lets a
/// host run about this many launches ahead.
const KEPT_RANGES: usize = 1024;

/// The range on the host that a launch was made in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum HostRange {
    Named {
        name: Arc<str>,
        start: u64,
    },
    /// Its thread was in no range.
    Outside,
    /// A ring may have lost the range, or the launch was not seen.
    Unknown,
}

impl HostRange {
    /// Takes in what another ring shows of the same launch.
    pub fn combine(&mut self, other: Self) {
        let weight = |range: &Self| match range {
            Self::Outside => (0, 0),
            Self::Unknown => (1, 0),
            Self::Named { start, .. } => (2, *start),
        };
        if weight(&other) > weight(self) {
            *self = other;
        }
    }
}

#[derive(Debug, Clone)]
struct Range {
    name: Arc<str>,
    start: u64,
    end: u64,
}

#[derive(Debug, Clone)]
struct ThreadRanges {
    /// The outer one of two that start together is first.
    newest: Vec<Range>,
    /// The ring may lack a range that ended by this time.
    lost_until: u64,
    /// The ranges that were left out of `newest` ended by this time.
    omitted_until: u64,
}

/// One ring's open ranges, and its newest finished ones.
#[derive(Debug, Clone)]
pub(super) struct RingRanges {
    threads: HashMap<u32, ThreadRanges>,
    has_losses: bool,
}

impl RingRanges {
    /// No range is open after `closed_by`.
    pub fn of(timeline: &Timeline, closed_by: Option<u64>) -> Self {
        let Timeline { threads, missed, overwritten, spans_overwritten, .. } = timeline;
        let of_thread = |it| ThreadRanges::of(it, timeline, closed_by.unwrap_or(u64::MAX));
        Self {
            threads: threads.iter().map(|it| (it.thread.id, of_thread(it))).collect(),
            has_losses: *missed > 0 || *overwritten > 0 || *spans_overwritten > 0,
        }
    }

    /// Returns whether the ring may have lost a range that `thread` was in at `time`.
    pub fn may_have_lost(&self, thread: u32, time: u64) -> bool {
        thread == 0 || self.threads.get(&thread).map_or(self.has_losses, |it| time <= it.lost_until)
    }

    /// Returns the innermost of the kept ranges that `thread` was in at `time`.
    pub fn find(&self, thread: u32, time: u64) -> HostRange {
        let kept = self.threads.get(&thread).filter(|_| thread != 0);
        let ranges = kept.iter().flat_map(|it| &it.newest);
        let around = ranges.filter(|it| (it.start..=it.end).contains(&time));
        match around.max_by_key(|it| it.start) {
            Some(Range { name, start, .. }) => {
                HostRange::Named { name: name.clone(), start: *start }
            }
            None if kept.is_some_and(|it| time <= it.omitted_until) => HostRange::Unknown,
            None if self.may_have_lost(thread, time) => HostRange::Unknown,
            None => HostRange::Outside,
        }
    }
}

impl ThreadRanges {
    fn of(thread: &ThreadTimeline, timeline: &Timeline, closed_by: u64) -> Self {
        let is_range =
            |it: &&Activity| matches!(it.kind, ActivityKind::Execution | ActivityKind::Span);
        let range = |it: &Activity| Range {
            name: it.name.clone(),
            start: it.start_unix_ns,
            end: if it.is_open { closed_by } else { it.end_unix_ns() },
        };
        let mut finished = thread.finished.iter().rev().filter(is_range);
        let kept = thread.open.iter().filter(is_range).chain(finished.by_ref().take(KEPT_RANGES));
        let mut newest = Vec::from_iter(kept.map(range));
        newest.shrink_to_fit();
        // Spans, collectives and the rest are each overwritten in their own order.
        let lost_until = |overwritten: u64, is_of_spans: bool| {
            let oldest = thread.finished.iter().find(|it| {
                it.collective.is_none() && (it.kind == ActivityKind::Span) == is_of_spans
            });
            if overwritten > 0 { oldest.map_or(u64::MAX, Activity::end_unix_ns) } else { 0 }
        };
        Self {
            newest,
            lost_until: match timeline.missed {
                0 => lost_until(timeline.overwritten, false)
                    .max(lost_until(timeline.spans_overwritten, true)),
                _ => u64::MAX,
            },
            omitted_until: finished.next().map_or(0, Activity::end_unix_ns),
        }
    }
}
