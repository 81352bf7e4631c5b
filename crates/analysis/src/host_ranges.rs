//! Finds the range on the host that launched an execution on a device.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringtap_reader::{Activity, ActivityKind, DeviceExecution, ThreadTimeline, Timeline};

/// The range that a thread was in from a time on, until the next stretch begins.
type Stretch = (u64, Option<Arc<Activity>>);

/// What each thread that launched something was in, at each time. A *range* is an execution or a span.
///
/// A collective is not a range, because it can stay open while its thread launches other work.
#[derive(Debug, Clone, Default)]
pub struct HostRanges(HashMap<u32, Vec<Stretch>>);

impl HostRanges {
    /// Indexes the ranges of the threads that launched the executions on `timeline`'s devices.
    pub fn of(timeline: &Timeline) -> Self {
        let executions = timeline.devices.iter().flat_map(|device| &device.executions);
        let launchers: HashSet<u32> = executions.map(|execution| execution.thread.id).collect();
        let threads = timeline.threads.iter().filter(|it| launchers.contains(&it.thread.id));
        Self(threads.map(|thread| (thread.thread.id, stretches(thread))).collect())
    }

    /// Returns the innermost range that `execution`'s thread was in when it launched it. If the timeline
    /// no longer has that range, this is one around it, or `None`.
    pub fn find(&self, execution: &DeviceExecution) -> Option<&Activity> {
        let stretches = self.0.get(&execution.thread.id)?;
        let begun = stretches.partition_point(|(from, _)| *from <= execution.launched_unix_ns);
        stretches[..begun].last()?.1.as_deref()
    }
}

fn stretches(thread: &ThreadTimeline) -> Vec<Stretch> {
    // Of two that start and end together, the one that ended later or is still open is the outer one.
    let mut ranges = Vec::from_iter(thread.open.iter().chain(thread.finished.iter().rev()));
    ranges.retain(|it| matches!(it.kind, ActivityKind::Execution | ActivityKind::Span));
    ranges.sort_by_key(|range| (range.start_unix_ns, Reverse(end(range))));
    let mut stretches = Vec::new();
    let mut entered = Vec::new();
    for range in ranges {
        leave_before(range.start_unix_ns, &mut entered, &mut stretches);
        entered.push(Arc::new(range.clone()));
        stretches.push((range.start_unix_ns, entered.last().cloned()));
    }
    leave_before(u64::MAX, &mut entered, &mut stretches);
    stretches
}

/// Leaves the innermost `entered` ranges that ended before `time`.
fn leave_before(time: u64, entered: &mut Vec<Arc<Activity>>, stretches: &mut Vec<Stretch>) {
    while let Some(left) = entered.pop_if(|range| end(range) < time) {
        // Ranges need not nest, so this one can have ended before one that it was around.
        let from = stretches.last().map_or(0, |(from, _)| *from).max(end(&left) + 1);
        stretches.push((from, entered.last().cloned()));
    }
}

fn end(range: &Activity) -> u64 {
    if range.is_open { u64::MAX } else { range.end_unix_ns() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_range_to_start_is_found_however_the_ranges_overlap() {
        let mut thread = ThreadTimeline::default();
        for index in 0..200 {
            let mut range = Activity::default();
            range.start_unix_ns = 5 + index * 37 % 1000;
            range.duration_ns = index * index % 23;
            thread.finished.push(range);
        }
        let ranges = HostRanges([(0, stretches(&thread))].into_iter().collect());
        let mut execution = DeviceExecution::default();
        for time in 0..1100 {
            execution.launched_unix_ns = time;
            let around =
                thread.finished.iter().filter(|it| (it.start_unix_ns..=end(it)).contains(&time));
            assert_eq!(ranges.find(&execution), around.max_by_key(|it| it.start_unix_ns));
        }
    }
}
