//! What one thread is in, and what it did last, apart from its collectives.

use std::collections::HashMap;
use std::sync::Arc;

use ringtap_reader::{Activity, ActivityKind, Histogram, KernelEntry, Thread, ThreadTimeline};

use super::words::SECOND;

/// How many of each thread's newest activities are kept.
pub(super) const KEPT_PER_THREAD: usize = 512;
/// Work that ends within this time of its process's end or exception may have been cut short by that.
const UNWINDING: u64 = 2 * SECOND;

/// Something other than a collective that a thread has done.
#[derive(Debug, Clone)]
pub(super) struct Work {
    pub name: Arc<str>,
    pub start: u64,
    pub duration: u64,
}

impl Work {
    fn of(activity: &Activity) -> Self {
        let Activity { name, start_unix_ns, duration_ns, .. } = activity;
        Self { name: name.clone(), start: *start_unix_ns, duration: *duration_ns }
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }
}

/// The execution or span that a thread started last, and has not ended.
#[derive(Debug, Clone)]
pub(super) struct Open {
    pub name: Arc<str>,
    pub start: u64,
    /// From when, and until when, its thread is known to have recorded nothing.
    pub idle: (u64, u64),
    /// How long work of this name has taken before, if any has ended.
    pub usual: Option<Usual>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Usual {
    pub median: u64,
    /// The longest time that has been reached twice, or else the only one.
    pub long: u64,
}

impl Usual {
    pub fn of(times: &Histogram) -> Self {
        Self { median: times.percentile(50.0), long: longest(times, 1) }
    }
}

#[derive(Debug, Clone)]
pub(super) struct ThreadState {
    pub thread: Thread,
    pub open: Option<Open>,
    /// Long work that ended only as the process did, as when Ctrl-C raises an exception within it.
    pub unwound: Option<Open>,
    /// Its newest finished work, marks and values, in the order of their ends.
    pub finished: Vec<Work>,
    /// When it last started or ended anything.
    pub active_at: u64,
}

impl ThreadState {
    /// `trouble_at` is when the process raised its exception, or else when it ended.
    pub fn of(
        timeline: &ThreadTimeline,
        totals: &HashMap<&str, &KernelEntry>,
        last_seen: u64,
        trouble_at: Option<u64>,
    ) -> Self {
        let is_work = |activity: &&Activity| activity.kind != ActivityKind::Collective;
        let active_at = timeline.active_unix_ns().unwrap_or(0);
        let open = timeline.open.iter().rfind(is_work);
        let open = open.map(|open| Open::of(open, (active_at, last_seen), timeline, totals));

        let unwinding_from = trouble_at.map_or(u64::MAX, |time| time.saturating_sub(UNWINDING));
        let last =
            timeline.finished.iter().rev().take_while(|it| it.end_unix_ns() >= unwinding_from);
        let long = last.filter(is_work).filter(|it| it.duration_ns >= SECOND);
        let unwound = long.max_by_key(|it| it.start_unix_ns).map(|work| {
            let ends = timeline.finished.iter().map(Activity::end_unix_ns);
            let idle_from =
                ends.filter(|&end| end < unwinding_from).fold(work.start_unix_ns, u64::max);
            Open::of(work, (idle_from, work.end_unix_ns()), timeline, totals)
        });

        let newest = timeline.finished.iter().rev().filter(is_work).take(KEPT_PER_THREAD);
        let mut finished = Vec::from_iter(newest.map(Work::of));
        finished.reverse();
        finished.shrink_to_fit();
        Self { thread: timeline.thread.clone(), open, unwound, finished, active_at }
    }

    pub fn merge(&mut self, mut other: Self) {
        let start = |state: &Self| state.open.as_ref().map(|open| open.start);
        if start(&other) > start(self) {
            self.open = other.open;
        }
        self.unwound = self.unwound.take().or(other.unwound);
        self.finished.append(&mut other.finished);
        self.finished.sort_by_key(Work::end);
        self.active_at = self.active_at.max(other.active_at);
        if let Some(open) = &mut self.open {
            open.idle.0 = self.active_at;
        }
    }
}

impl Open {
    fn of(
        work: &Activity,
        idle: (u64, u64),
        timeline: &ThreadTimeline,
        totals: &HashMap<&str, &KernelEntry>,
    ) -> Self {
        let mut times = Histogram::new();
        match totals.get(&*work.name).filter(|_| work.kind == ActivityKind::Execution) {
            Some(kernel) => times.merge(&kernel.metrics.latency),
            None => {
                let same = timeline.finished.iter().filter(|it| it.name == work.name);
                same.for_each(|activity| times.record(activity.duration_ns));
            }
        }
        // Work that has ended is among the times itself.
        let usual = (times.count() > u64::from(!work.is_open)).then(|| Usual::of(&times));
        Self { name: work.name.clone(), start: work.start_unix_ns, idle, usual }
    }
}

/// Returns the longest of the `times` after leaving out the `skipped` longest, or else the shortest.
pub(super) fn longest(times: &Histogram, skipped: u64) -> u64 {
    if times.count() <= skipped {
        return times.min();
    }
    // Half a place keeps rounding from choosing the next value.
    let place = (times.count() - skipped) as f64 - 0.5;
    times.percentile(100.0 * place / times.count() as f64)
}
