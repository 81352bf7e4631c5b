//! Finds for how long a device has run at least one execution.
//!
//! Executions overlap, and their ends arrive late and out of order. So the stretches of busy time are
//! remembered, and each execution adds only the time that they don't cover yet.

/// The most stretches that are remembered. When there are more, the older half is merged in pairs.
const MAX_STRETCHES: usize = 4096;

#[derive(Debug, Clone, Copy)]
struct Stretch {
    start: u64,
    end: u64,
    /// It is less than the length if stretches have been merged across a pause.
    busy: u64,
}

impl Stretch {
    fn join(self, other: Self) -> Self {
        let start = self.start.min(other.start);
        Self { start, end: self.end.max(other.end), busy: self.busy + other.busy }
    }

    /// Returns the busy time outside `other`. The pauses in a merged stretch are taken to be even.
    fn busy_outside(self, other: Self) -> u64 {
        let length = self.end - self.start;
        let outside = length - (self.end.min(other.end) - self.start.max(other.start));
        (u128::from(self.busy) * u128::from(outside) / u128::from(length)) as u64
    }
}

/// Stretches that are in order, are not empty, and don't overlap.
#[derive(Debug, Default)]
pub(super) struct BusyTime(Vec<Stretch>);

impl BusyTime {
    /// Notes an execution, and returns how much busy time it adds.
    pub(super) fn add(&mut self, start: u64, end: u64) -> u64 {
        if end <= start {
            return 0;
        }
        if self.0.len() == MAX_STRETCHES {
            self.merge_older_half();
        }
        let new = Stretch { start, end, busy: end - start };
        if self.0.last().is_none_or(|last| last.end <= start) {
            self.0.push(new);
            return new.busy;
        }
        let overlapping = self.0.partition_point(|it| it.end <= start)
            ..self.0.partition_point(|it| it.start < end);
        let mut joined = new;
        let mut before = 0;
        for old in &self.0[overlapping.clone()] {
            joined = joined.join(Stretch { busy: old.busy_outside(new), ..*old });
            before += old.busy;
        }
        joined.busy = joined.busy.max(before);
        self.0.splice(overlapping, [joined]);
        joined.busy - before
    }

    #[cold]
    fn merge_older_half(&mut self) {
        let pairs = MAX_STRETCHES / 4;
        for pair in 0..pairs {
            self.0[pair] = self.0[2 * pair].join(self.0[2 * pair + 1]);
        }
        self.0.drain(pairs..2 * pairs);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlaps_count_once_in_any_order() {
        let mut random = 1u64;
        let mut next = |limit: u64| {
            random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (random >> 33) % limit
        };
        let mut is_busy = vec![false; 20_000];
        let mut time = BusyTime::default();
        let mut total = 0;
        for _ in 0..2000 {
            let start = next(19_000);
            let end = start + next(20);
            is_busy[start as usize..end as usize].fill(true);
            total += time.add(start, end);
            assert_eq!(total, is_busy.iter().filter(|it| **it).count() as u64);
        }
    }

    #[test]
    fn a_long_execution_covers_more_short_ones_than_are_remembered() {
        let mut time = BusyTime::default();
        let short: u64 = (0..1_000_000).map(|index| time.add(10 * index, 10 * index + 3)).sum();
        assert_eq!(short, 3_000_000);
        assert!(time.0.len() <= MAX_STRETCHES);
        let total = short + time.add(5_000_000, 10_000_000);
        assert!(total.abs_diff(1_500_000 + 5_000_000) < 10, "{total}");
    }
}
