//! The histogram that is used both for kernels' latencies in a file and for events' values in a
//! reader.

/// Each power of two is divided into 2^4 buckets, so a bucket's middle is within 1/32 of any value
/// in it.
pub const SUB_BUCKET_BITS: u32 = 4;

/// The number of buckets that it takes to cover every `u64`.
pub const BUCKETS: usize = bucket_of(u64::MAX) + 1;

/// Returns the bucket that counts `value`. Each value below 32 has a bucket of its own.
#[inline(always)]
pub const fn bucket_of(value: u64) -> usize {
    let shift = (value | 1 << SUB_BUCKET_BITS).ilog2() - SUB_BUCKET_BITS;
    ((shift as usize) << SUB_BUCKET_BITS) + (value >> shift) as usize
}

/// Returns the quotient and the remainder of [`bucket_of`] divided by the buckets in a power of two.
/// The quotient is ready several instructions sooner than it would be from that function.
#[doc(hidden)]
#[inline(always)]
pub const fn group_and_offset_of(value: u64) -> (usize, usize) {
    const LAST_OFFSET: u64 = (1 << SUB_BUCKET_BITS) - 1;
    let group = (value | LAST_OFFSET).ilog2() + 1 - SUB_BUCKET_BITS;
    let shift = (value | 1 << SUB_BUCKET_BITS).ilog2() - SUB_BUCKET_BITS;
    (group as usize, (value >> shift & LAST_OFFSET) as usize)
}

/// Returns the lowest and the highest value that `bucket` counts.
pub const fn bounds_of(bucket: usize) -> (u64, u64) {
    let shift = (bucket >> SUB_BUCKET_BITS).saturating_sub(1);
    let lowest = ((bucket - (shift << SUB_BUCKET_BITS)) as u64) << shift;
    (lowest, lowest + ((1 << shift) - 1))
}

/// A distribution of `u64` values. Its count, sum, minimum and maximum are exact, and its
/// percentiles are within 3.2%. An empty histogram returns zero for each of them.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Histogram {
    /// The counts of the buckets from `first` to the last bucket that is not empty.
    counts: Vec<u64>,
    first: usize,
    count: u64,
    sum: u128,
    min: u64,
    max: u64,
}

impl Histogram {
    /// Creates an empty histogram, without allocating.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a histogram from the words of a file. Those words may disagree with each other, so
    /// `min` and `max` are clamped to the first and last buckets that are not empty.
    #[doc(hidden)]
    pub fn from_parts(buckets: &[u64], sum: u128, min: u64, max: u64) -> Self {
        let is_filled = |count: &u64| *count != 0;
        let Some(first) = buckets.iter().position(is_filled) else { return Self::new() };
        let last = buckets.iter().rposition(is_filled).unwrap_or(first);
        let counts = buckets[first..=last].to_vec();
        let clamp_to = |value: u64, (lowest, highest)| value.clamp(lowest, highest);
        let min = clamp_to(min, bounds_of(first));
        let max = clamp_to(max, bounds_of(last)).max(min);
        let count = counts.iter().copied().fold(0, u64::saturating_add);
        Self { counts, first, count, sum, min, max }
    }

    /// Counts one value.
    #[inline]
    pub fn record(&mut self, value: u64) {
        let bucket = bucket_of(value);
        if bucket.wrapping_sub(self.first) >= self.counts.len() {
            self.grow_to_include(bucket, value);
        }
        let count = &mut self.counts[bucket - self.first];
        *count = count.saturating_add(1);
        self.count = self.count.saturating_add(1);
        self.sum = self.sum.saturating_add(value.into());
        self.min = self.min.min(value);
        self.max = self.max.max(value);
    }

    /// Counts every value of `other`.
    pub fn merge(&mut self, other: &Self) {
        if other.count == 0 {
            return;
        }
        self.grow_to_include(other.first, other.min);
        self.grow_to_include(other.first + other.counts.len() - 1, other.max);
        let overlap = &mut self.counts[other.first - self.first..];
        for (count, added) in overlap.iter_mut().zip(&other.counts) {
            *count = count.saturating_add(*added);
        }
        self.count = self.count.saturating_add(other.count);
        self.sum = self.sum.saturating_add(other.sum);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    /// Returns the values that were counted after `earlier` was copied from this histogram. Their
    /// minimum and maximum are only as precise as a bucket.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut buckets = vec![0; self.first];
        for (bucket, count) in self.buckets() {
            buckets.push(count.saturating_sub(earlier.count_in(bucket)));
        }
        Self::from_parts(&buckets, self.sum.saturating_sub(earlier.sum), self.min, self.max)
    }

    /// Returns the number of values.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Returns the sum of the values.
    pub fn sum(&self) -> u128 {
        self.sum
    }

    /// Returns the lowest value.
    pub fn min(&self) -> u64 {
        self.min
    }

    /// Returns the highest value.
    pub fn max(&self) -> u64 {
        self.max
    }

    /// Returns the mean of the values.
    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count.max(1) as f64
    }

    /// Returns the lowest value that `percent` percent of the values are at or below. For p99.9,
    /// pass 99.9.
    pub fn percentile(&self, percent: f64) -> u64 {
        // The rank is computed in whole millionths, because the float nearest to 99.9 would round
        // it up.
        let millionths = (percent.clamp(0.0, 100.0) * 1e4).round() as u128;
        let rank = (u128::from(self.count) * millionths).div_ceil(1_000_000) as u64;
        if rank <= 1 {
            return self.min;
        }
        if rank >= self.count {
            return self.max;
        }
        let mut seen = 0u64;
        for (bucket, count) in self.buckets() {
            seen = seen.saturating_add(count);
            if seen >= rank {
                let (lowest, highest) = bounds_of(bucket);
                return lowest.midpoint(highest).clamp(self.min, self.max);
            }
        }
        self.max
    }

    /// Returns each bucket's number and count, from the first bucket that is not empty to the last.
    #[doc(hidden)]
    pub fn buckets(&self) -> impl Iterator<Item = (usize, u64)> {
        (self.first..).zip(self.counts.iter().copied())
    }

    fn count_in(&self, bucket: usize) -> u64 {
        self.counts.get(bucket.wrapping_sub(self.first)).copied().unwrap_or(0)
    }

    /// Makes room for `bucket`, which is about to count `value`.
    #[cold]
    fn grow_to_include(&mut self, bucket: usize, value: u64) {
        if self.counts.is_empty() {
            self.first = bucket;
            self.min = value;
        }
        if bucket < self.first {
            self.counts.splice(..0, std::iter::repeat_n(0, self.first - bucket));
            self.first = bucket;
        }
        self.counts.resize(self.counts.len().max(bucket - self.first + 1), 0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of(values: &[u64]) -> Histogram {
        let mut histogram = Histogram::new();
        for &value in values {
            histogram.record(value);
        }
        histogram
    }

    fn values() -> impl Strategy<Value = Vec<u64>> {
        prop::collection::vec((any::<u64>(), 0..64u32).prop_map(|(bits, by)| bits >> by), 0..200)
    }

    #[test]
    fn buckets_tile_every_value() {
        assert_eq!((BUCKETS, bounds_of(0), bounds_of(BUCKETS - 1).1), (976, (0, 0), u64::MAX));
        for bucket in 1..BUCKETS {
            let (lowest, highest) = bounds_of(bucket);
            assert_eq!(lowest, bounds_of(bucket - 1).1 + 1);
            assert_eq!((bucket_of(lowest), bucket_of(highest)), (bucket, bucket));
            assert_eq!([lowest, highest].map(group_and_offset_of), [(bucket / 16, bucket % 16); 2]);
        }
    }

    #[test]
    fn one_outlier_in_a_thousand_is_above_p99_9() {
        let histogram = of(&[&[7; 999][..], &[1 << 40]].concat());
        assert_eq!([50.0, 99.9, 100.0].map(|at| histogram.percentile(at)), [7, 7, 1 << 40]);
    }

    proptest! {
        #[test]
        fn figures_match_the_sorted_values(mut values in values(), thousandths in 1..=1000usize) {
            let histogram = of(&values);
            values.sort_unstable();
            prop_assert_eq!(histogram.sum(), values.iter().map(|&value| u128::from(value)).sum());
            prop_assert_eq!(histogram.min(), values.first().copied().unwrap_or(0));
            prop_assert_eq!(histogram.max(), values.last().copied().unwrap_or(0));
            let rank = (values.len() * thousandths).div_ceil(1000);
            let exact = values.get(rank.wrapping_sub(1)).copied().unwrap_or(0);
            let found = histogram.percentile(thousandths as f64 / 10.0);
            prop_assert!(found.abs_diff(exact) <= exact / 32, "{found} for {exact}");
        }

        #[test]
        fn merging_and_subtracting_agree_with_recording(early in values(), late in values()) {
            let mut merged = of(&early);
            merged.merge(&of(&late));
            prop_assert_eq!(&merged, &of(&[early.clone(), late.clone()].concat()));
            let (since, late) = (merged.since(&of(&early)), of(&late));
            prop_assert_eq!((since.first, since.counts, since.sum), (late.first, late.counts, late.sum));
        }
    }
}
