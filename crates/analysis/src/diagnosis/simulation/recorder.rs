//! Writes the recording that each host's recorder would have made of a simulated job.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ringtap_model::kernels::KernelMetrics;
use ringtap_model::time::unix_ns;
use ringtap_reader::{Notice, ReadOptions, Sources, Window};
use ringtap_recording::layout::{self, REMOVED_FILE, Removed};
use ringtap_recording::{
    DeviceRow, GroupRow, KernelRow, LossRow, Origin, ProcessRow, Record, Table, Tables,
    TimelineRow, Timestamp,
};

use super::*;
use crate::diagnosis::{Diagnoses, diagnose};

const POLL: u64 = 200 * MILLISECOND;

/// How the recorders run. Times are true ones.
pub(super) struct Recorders {
    pub interval: u64,
    pub flush: u64,
    /// When the last of them stops.
    pub end: u64,
    /// When those of some hosts stop.
    pub early_ends: BTreeMap<&'static str, u64>,
    /// When none of them runs. The rings lose what ended then, apart from the last second.
    pub outage: Range<u64>,
}

pub(super) struct Recorded(tempfile::TempDir);

impl Simulation {
    /// Returns recorders that go on for `elapsed` after the job's latest record.
    pub(super) fn recorders(&self, elapsed: u64) -> Recorders {
        let end = self.latest() + elapsed;
        Recorders {
            interval: 5 * SECOND,
            flush: 20 * SECOND,
            end,
            early_ends: BTreeMap::new(),
            outage: 0..0,
        }
    }

    pub(super) fn record(&self, recorders: &Recorders) -> Recorded {
        self.record_with(recorders, |_| {})
    }

    /// `change` gets the rows of each flush.
    pub(super) fn record_with(
        &self,
        recorders: &Recorders,
        mut change: impl FnMut(&mut Tables),
    ) -> Recorded {
        let mut flushes = BTreeMap::<(&str, u64), Tables>::new();
        for rank in &self.ranks {
            for (time, mut tables) in rank.intervals(recorders) {
                let flush = flushes.entry((&rank.identity.host, time.div_ceil(recorders.flush)));
                flush.or_default().append(&mut tables);
            }
        }
        let recorded = Recorded(tempfile::tempdir().unwrap());
        for ((host, _), mut tables) in flushes {
            tables.timeline.sort_by_key(|row| row.observed_at);
            tables.status.sort_by_key(|row| row.observed_at);
            change(&mut tables);
            std::fs::create_dir_all(layout::recorder_directory(recorded.path(), host)).unwrap();
            tables.save(recorded.path(), host).unwrap();
        }
        recorded
    }
}

impl Rank {
    /// Returns the end and the rows of each interval.
    fn intervals(&self, recorders: &Recorders) -> Vec<(u64, Tables)> {
        let end = *recorders.early_ends.get(&*self.identity.host).unwrap_or(&recorders.end);
        let Facts { name, timeline, ending, .. } = self.facts(recorders.end);
        let timeline = timeline.unwrap();
        let gone_at = ending.seen_gone_at.or(ending.ended_at).map(unix_ns);
        let gone_at =
            gone_at.or(self.last_seen.map(|time| time + self.skew)).map(|time| time + POLL);
        let last = gone_at.unwrap_or(u64::MAX).min(end + self.skew);
        let outage = recorders.outage.start + self.skew..recorders.outage.end + self.skew;
        let ring_id = format!("{:016x}", self.identity.ring_id).into();
        let origin = Origin { source: name.into(), ring_id, rank: self.identity.role.rank };

        let mut start = self.identity.started_unix_ns;
        let ends = (start / recorders.interval + 1..).map(|it| it * recorders.interval);
        let ends = ends.take_while(|&time| time < last).filter(|time| !outage.contains(time));
        let mut intervals = Vec::new();
        for end in ends.chain([last]) {
            let has_ended = Some(end) == gone_at;
            let kept_from = if (start..end).contains(&outage.start) { end - SECOND } else { 0 };
            let mut tables = interval_rows(&timeline, &origin, start..end, kept_from, has_ended);
            let mut status =
                ProcessRow::at(Timestamp::from_unix_ns(end), &origin).with_identity(&self.identity);
            status.interval_start = Timestamp::from_unix_ns(start);
            status.has_timeline = true;
            status.writer = if has_ended { self.writer } else { WriterState::Alive }.name().into();
            status.seen_alive_unix_ns =
                Some(if has_ended { timeline.end_unix_ns } else { end / 1000 * 1000 });
            if has_ended {
                status.exit_code = ending.exit_code;
                status.signal = ending.signal;
                status.exception = ending.exception.as_deref().map(Into::into);
                status.exception_unix_ns = ending.exception_at.map(unix_ns);
                status.ended_unix_ns = ending.ended_at.map(unix_ns);
                status.seen_gone_unix_ns = ending.seen_gone_at.map(unix_ns);
            }
            tables.processes.extend((has_ended || intervals.is_empty()).then(|| status.clone()));
            tables.status.push(status);
            intervals.push((end, tables));
            start = end;
        }
        intervals
    }
}

fn interval_rows(
    timeline: &Timeline,
    origin: &Origin,
    period: Range<u64>,
    kept_from: u64,
    has_ended: bool,
) -> Tables {
    let [interval_start, now] = [period.start, period.end].map(Timestamp::from_unix_ns);
    let polled = |end: u64| {
        TimelineRow::at(Timestamp::from_unix_ns(end.next_multiple_of(POLL)).min(now), origin)
    };
    let mut tables = Tables::default();
    let mut kernels = BTreeMap::<&str, KernelMetrics>::new();
    let group_row = |group| GroupRow {
        interval_start,
        last_sequence: 0,
        ..GroupRow::at(now, origin).with_group(group)
    };
    let mut groups = Vec::from_iter(timeline.groups.iter().map(|group| group_row(group)));
    let activities = timeline.threads.iter().flat_map(|it| it.finished.iter().chain(&it.open));
    for activity in activities.filter(|it| it.start_unix_ns < period.end) {
        let end = if activity.is_open { u64::MAX } else { activity.end_unix_ns() };
        let is_kept = (period.start.max(kept_from)..period.end).contains(&end);
        if end >= period.end {
            let mut open = activity.clone();
            open.is_open = true;
            open.failed = false;
            open.duration_ns =
                if has_ended { open.duration_ns } else { period.end - open.start_unix_ns };
            tables.open_timeline.push(TimelineRow::at(now, origin).with_activity(&open));
        } else if end >= period.start {
            tables.timeline.extend(is_kept.then(|| polled(end).with_activity(activity)));
            let kernel = kernels.entry(&activity.name).or_default();
            kernel.executions += 1;
            kernel.failed += u64::from(activity.failed);
            kernel.latency.record(activity.duration_ns);
        }
        if let Some(call) = activity.collective.as_ref().filter(|it| it.parties == Parties::All) {
            let row = &mut groups
                [timeline.groups.iter().position(|it| Arc::ptr_eq(it, &call.group)).unwrap()];
            row.last_sequence = row.last_sequence.max(call.sequence);
            row.collectives += u64::from(is_kept);
            row.total_ns += if is_kept { activity.duration_ns } else { 0 };
        }
    }
    tables.groups = groups;
    let executions = timeline.devices.iter().flat_map(|device| &device.executions);
    for ended in executions.filter(|it| !it.state.is_open() && period.contains(&it.end_unix_ns())) {
        let kernel = kernels.entry(&ended.name).or_default();
        kernel.executions += 1;
        kernel.latency.record(ended.duration_ns);
    }
    for (kernel, metrics) in kernels {
        let row = KernelRow { interval_start, kernel: kernel.into(), ..KernelRow::at(now, origin) };
        tables.kernels.push(row.with_metrics(&metrics));
    }
    for device in &timeline.devices {
        let name = || device.name.as_str().into();
        tables.devices.push(DeviceRow {
            interval_start,
            device: name(),
            ..DeviceRow::at(now, origin)
        });
        for execution in device.executions.iter().filter(|it| it.launched_unix_ns < period.end) {
            let end = execution.end_unix_ns();
            if execution.state.is_open() {
                tables
                    .open_timeline
                    .push(TimelineRow::at(now, origin).with_device_execution(name(), execution));
            } else if period.contains(&end) {
                tables.timeline.push(polled(end).with_device_execution(name(), execution));
            }
        }
    }
    if kept_from > 0 {
        tables.loss.push(LossRow {
            interval_start,
            what: LossRow::TIMELINE.into(),
            ..LossRow::at(now, origin)
        });
    }
    tables
}

/// Returns the window between two numbers of seconds from the job's start.
pub(super) fn seconds(since: u64, until: u64) -> Window {
    Window::new(START + since * SECOND, START + until * SECOND)
}

impl Recorded {
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn sources(&self, window: Window) -> Sources {
        Sources::new([self.path()], &ReadOptions::new()).within(window)
    }

    pub fn runs(&self, window: Window, options: &Options) -> Diagnoses {
        diagnose(&self.sources(window), options, &mut |_: Notice| {})
    }

    #[track_caller]
    pub fn diagnose(&self, window: Window) -> Diagnosis {
        let mut found = self.runs(window, &Options::new());
        assert!(found.errors.is_empty() && found.runs.len() == 1, "{found:#?}");
        found.runs.remove(0)
    }

    /// Returns the files of the tables that pass a test, with the times that they cover.
    pub fn files(&self, is_wanted: impl Fn(Table, Window) -> bool) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for host in layout::hosts(self.path(), Table::ALL.iter().map(|it| it.name())).unwrap() {
            for &table in Table::ALL {
                let files = layout::files(self.path(), table, &host, Window::ALL).unwrap();
                found.extend(
                    files.into_iter().filter(|it| is_wanted(table, it.window)).map(|it| it.path),
                );
            }
        }
        found
    }

    pub fn remove_detail_until(&self, time: u64) {
        for path in self.files(|table, window| table.is_detail() && window.until_unix_ns <= time) {
            std::fs::remove_file(path).unwrap();
        }
        let removed = Removed { detail_until_unix_ns: time, ..Removed::default() };
        for host in layout::hosts(self.path(), Table::ALL.iter().map(|it| it.name())).unwrap() {
            let path = layout::recorder_directory(self.path(), &host).join(REMOVED_FILE);
            std::fs::write(path, serde_json::to_vec(&removed).unwrap()).unwrap();
        }
    }
}
