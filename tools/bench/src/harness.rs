//! Runs contenders in turn, many times over, so that the machine's moods hit them alike.

use std::time::Instant;

use crate::probe;

type Sample<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// Contenders at one piece of work. A sample is nanoseconds for each operation.
pub struct Race<'a> {
    title: String,
    contenders: Vec<(&'static str, Sample<'a>)>,
}

impl<'a> Race<'a> {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), contenders: Vec::new() }
    }

    pub fn enter(mut self, name: &'static str, sample: impl FnMut() -> f64 + 'a) -> Self {
        self.contenders.push((name, Box::new(sample)));
        self
    }

    /// Warms each contender up, takes `rounds` samples of each, and prints medians and spread.
    pub fn run(mut self, rounds: usize) -> Results {
        let count = self.contenders.len();
        let mut samples = vec![Vec::new(); count];
        let mut round_trips = Vec::new();
        for round in 0..=rounds {
            round_trips.extend(probe::round_trip_ns().filter(|_| round > 0));
            // Each takes its turn at going first.
            for index in (0..count).map(|offset| (round + offset) % count) {
                samples[index].extend(Some(self.contenders[index].1()).filter(|_| round > 0));
            }
        }
        println!("\n{} ({rounds} rounds)", self.title);
        let names: Vec<_> = self.contenders.iter().map(|(name, _)| *name).collect();
        for (name, samples) in
            names.iter().zip(&samples).chain([(&"cache-line round trip", &round_trips)])
        {
            println!("  {name:44}{}", spread(samples, 2, " ns"));
        }
        Results { names, samples, round_trips }
    }
}

pub struct Results {
    names: Vec<&'static str>,
    samples: Vec<Vec<f64>>,
    round_trips: Vec<f64>,
}

impl Results {
    /// Prints the median of the rounds' ratios, and whether it is within `at_most`.
    pub fn ratio(&self, ours: &str, peer: &str, at_most: Option<f64>) -> &Self {
        report(&format!("{ours} / {peer}"), &self.ratios(ours, peer), at_most);
        self
    }

    /// As [`ratio`](Self::ratio), apart for rounds in which the cores were near and far.
    pub fn ratio_by_distance(
        &self,
        ours: &str,
        peer: &str,
        at_most_when_near: Option<f64>,
    ) -> &Self {
        for (label, near, at_most) in [("near", true, at_most_when_near), ("far", false, None)] {
            let rounds = self.ratios(ours, peer).into_iter().zip(&self.round_trips);
            let ratios: Vec<_> = rounds
                .filter(|(_, trip)| (**trip < probe::FAR_NS) == near)
                .map(|(ratio, _)| ratio)
                .collect();
            report(&format!("{ours} / {peer}, {} rounds {label}", ratios.len()), &ratios, at_most);
        }
        self
    }

    /// Prints the median of the rounds' differences, in nanoseconds.
    pub fn difference(&self, ours: &str, peer: &str, at_most: f64) -> &Self {
        let differences = self.rounds(ours, peer, |ours, peer| ours - peer);
        report(&format!("{ours} - {peer}"), &differences, Some(at_most));
        self
    }

    /// As [`difference`](Self::difference), with no target.
    pub fn extra_time(&self, ours: &str, peer: &str) -> &Self {
        report(
            &format!("{ours} - {peer}"),
            &self.rounds(ours, peer, |ours, peer| ours - peer),
            None,
        );
        self
    }

    fn ratios(&self, ours: &str, peer: &str) -> Vec<f64> {
        self.rounds(ours, peer, |ours, peer| ours / peer)
    }

    fn rounds(&self, ours: &str, peer: &str, compare: fn(f64, f64) -> f64) -> Vec<f64> {
        let of = |name| {
            &self.samples[self.names.iter().position(|known| *known == name).expect("a contender")]
        };
        of(ours).iter().zip(of(peer)).map(|(ours, peer)| compare(*ours, *peer)).collect()
    }
}

fn report(label: &str, ratios: &[f64], at_most: Option<f64>) {
    let verdict = at_most.zip(quantile(ratios, 0.5)).map(|(target, median)| {
        format!("  at most {target:.3}: {}", if median <= target { "met" } else { "MISSED" })
    });
    println!("  = {label:42}{}{}", spread(ratios, 3, "   "), verdict.unwrap_or_default());
}

fn spread(samples: &[f64], digits: usize, unit: &str) -> String {
    match [0.5, 0.1, 0.9].map(|fraction| quantile(samples, fraction)) {
        [Some(median), Some(low), Some(high)] => {
            format!("{median:9.digits$}{unit}  (p10 {low:.digits$}, p90 {high:.digits$})")
        }
        _ => " not measured".into(),
    }
}

fn quantile(samples: &[f64], fraction: f64) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() as f64 * fraction) as usize).copied()
}

/// Nanoseconds for each of `count` operations that `work` does.
pub fn time(count: u64, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64 / count as f64
}

/// Times `count` calls of `operation`, all of which must succeed: a drop is cheaper than a push.
#[inline(never)]
pub fn time_each(count: u64, mut operation: impl FnMut(u64) -> bool) -> f64 {
    time(count, || (0..count).for_each(|index| assert!(operation(index), "an operation failed")))
}
