//! A recording of a training job that never ran. It has only the intervals' figures, as an old one does.

use std::ops::Range;
use std::path::Path;

use ringtap_model::collectives::Group;
use ringtap_model::identity::Identity;
use ringtap_model::kernels::KernelMetrics;
use ringtap_recording::layout::{self, REMOVED_FILE, Removed};
use ringtap_recording::{
    GroupRow, KernelRow, LossRow, Origin, ProcessRow, Record, Tables, Timestamp, Unsigned, ValueRow,
};

const SECOND: u64 = 1_000_000_000;
const MILLISECOND: u64 = 1_000_000;
/// 2027-01-31 00:00:00 UTC.
const MIDNIGHT: u64 = 1_801_353_600;

/// Times are in seconds from midnight.
#[derive(Clone)]
pub struct Job {
    pub run: &'static str,
    pub ranks: u32,
    pub ranks_per_host: u32,
    pub time: Range<u64>,
    pub interval: u64,
    /// Returns by how many milliseconds a rank's batches are late in the interval that starts at a time.
    pub delay: fn(u32, u64) -> u64,
    /// When the recorder was down.
    pub outage: Range<u64>,
    /// The start of an interval in which rank 1 loses rows, and has a loss of NaN.
    pub trouble_at: Option<u64>,
    /// How many more kernels rank 0 has, and what each name ends in.
    pub more_kernels: usize,
    pub suffix: String,
}

impl Default for Job {
    fn default() -> Self {
        Self {
            run: "night",
            ranks: 4,
            ranks_per_host: 8,
            time: 0..600,
            interval: 5,
            delay: |_, _| 0,
            outage: 0..0,
            trouble_at: None,
            more_kernels: 0,
            suffix: String::new(),
        }
    }
}

fn at(seconds: u64) -> Timestamp {
    Timestamp::from_unix_ns((MIDNIGHT + seconds) * SECOND)
}

impl Job {
    pub fn save(&self, directory: &Path) {
        let ends = self.time.clone().step_by(self.interval as usize).chain([self.time.end]);
        let ends = Vec::from_iter(ends.filter(|end| !self.outage.contains(end)));
        let intervals = Vec::from_iter(ends.windows(2).map(|pair| pair[0]..pair[1]));
        let slowest =
            |it: &Range<u64>| (0..self.ranks).map(|rank| (self.delay)(rank, it.start)).max();
        let intervals = Vec::from_iter(intervals.iter().map(|it| (it, slowest(it).unwrap())));
        for first in (0..self.ranks).step_by(self.ranks_per_host as usize) {
            let host = format!("node{}", first / self.ranks_per_host);
            let ranks = first..self.ranks.min(first + self.ranks_per_host);
            let processes = Vec::from_iter(ranks.map(|rank| self.process(rank, &host)));
            for hour in intervals.chunk_by(|one, next| one.0.end / 21_600 == next.0.end / 21_600) {
                let mut tables = Tables::default();
                for &(interval, slowest) in hour {
                    processes
                        .iter()
                        .for_each(|it| self.add_interval(&mut tables, it, interval, slowest));
                }
                tables.save(directory, &host).unwrap();
            }
            let state = layout::recorder_directory(directory, &host);
            let removed =
                Removed { detail_until_unix_ns: at(self.time.end).unix_ns(), ..Removed::default() };
            std::fs::create_dir_all(&state).unwrap();
            std::fs::write(state.join(REMOVED_FILE), serde_json::to_vec(&removed).unwrap())
                .unwrap();
        }
    }

    fn process(&self, rank: u32, host: &str) -> ProcessRow {
        let mut identity = Identity::default();
        identity.pid = 1000 + rank;
        identity.program = "python".into();
        identity.host = format!("{host}{}", self.suffix);
        identity.started_unix_ns = at(self.time.start).unix_ns();
        identity.role.run = self.run.into();
        identity.role.job = format!("pretrain{}", self.suffix);
        identity.role.world_size = Some(self.ranks);
        let ring_id = format!("{:08x}{rank:08x}", self.time.start + 1).into();
        let origin = Origin {
            source: format!("rank{rank}{}", self.suffix).into(),
            ring_id,
            rank: Some(rank),
        };
        let row = ProcessRow::at(at(self.time.start), &origin).with_identity(&identity);
        ProcessRow {
            writer: "alive".into(),
            has_timeline: true,
            interval_start: row.observed_at,
            ..row
        }
    }

    /// A step takes 100 ms, and as much more as the slowest rank is late. The others wait for that rank.
    fn add_interval(
        &self,
        tables: &mut Tables,
        process: &ProcessRow,
        interval: &Range<u64>,
        slowest: u64,
    ) {
        let (interval_start, end, origin) =
            (at(interval.start), at(interval.end), process.origin());
        let rank = process.rank.unwrap();
        let delay = (self.delay)(rank, interval.start);
        let steps = (interval.end - interval.start) * 1000 / (100 + slowest);
        let kernel = |name: &str, count: u64, milliseconds: u64| {
            let mut metrics = KernelMetrics::default();
            metrics.latency.record(milliseconds * MILLISECOND);
            let one = KernelRow::at(end, &origin).with_metrics(&metrics);
            let (executions, total_ns) = (count, count * one.total_ns);
            KernelRow {
                interval_start,
                kernel: name.into(),
                executions,
                total_ns,
                bucket_counts: vec![count],
                ..one
            }
        };
        let all_reduce = kernel("all_reduce", steps, 10 + slowest - delay);
        let mut group = Group::default();
        group.name = "world".into();
        group.rank = rank;
        group.size = self.ranks;
        group.last_sequence = interval.end * 10;
        let group = GroupRow::at(end, &origin).with_group(&group);
        tables.groups.push(GroupRow {
            interval_start,
            collectives: steps,
            total_ns: all_reduce.total_ns,
            ..group
        });
        tables
            .kernels
            .extend([all_reduce, kernel(&format!("load_batch{}", self.suffix), steps, 90 + delay)]);
        let more = (0..self.more_kernels).filter(|_| rank == 0);
        tables
            .kernels
            .extend(more.map(|it| kernel(&format!("kernel{it}{}", self.suffix), 1 + it as u64, 1)));

        let has_trouble = rank == 1 && self.trouble_at == Some(interval.start);
        let loss = 2.0 + 8.0 / (1.0 + interval.end as f64 / 7200.0) + f64::from(rank % 5) / 20.0;
        tables.values.push(ValueRow {
            interval_start,
            name: format!("loss{}", self.suffix).into(),
            count: steps,
            non_finite: has_trouble.into(),
            min: Some(loss - 0.1),
            mean: Some(loss),
            max: Some(loss + 0.1),
            last: loss,
            last_unix_ns: end.unix_ns(),
            ..ValueRow::at(end, &origin)
        });
        if has_trouble {
            let (what, count) = (LossRow::ROWS.into(), Some(Unsigned(1234)));
            tables.loss.push(LossRow { interval_start, what, count, ..LossRow::at(end, &origin) });
        }

        let seen_alive_unix_ns = Some(end.unix_ns());
        let mut status =
            ProcessRow { interval_start, observed_at: end, seen_alive_unix_ns, ..process.clone() };
        if interval.start == self.time.start {
            tables.processes.push(process.clone());
        }
        if interval.end == self.time.end {
            status = ProcessRow {
                writer: "exited".into(),
                exit_code: Some(0),
                ended_unix_ns: seen_alive_unix_ns,
                ..status
            };
            tables.processes.push(status.clone());
        }
        tables.status.push(status);
    }
}
