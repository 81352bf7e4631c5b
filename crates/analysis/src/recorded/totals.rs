//! Summaries of a recording's rings, from the figures of whole intervals.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use ringtap_reader::{
    ActivityKind, DeviceKernel, Gap, Group, KernelEntry, LaunchState, Observer, Reading, Sources,
    Window, WriterState,
};
use ringtap_recording::{
    DeviceKernelRow, DeviceRow, Error, EventTotalsRow, KernelRow, LossRow, Origin, ProcessRow,
    Record, Recording, Table, Text, TimelineRow, Timestamp, ValueRow,
};

use super::coverage::{
    BAD_KEY, damaged, recorded_label, report_empty_window, report_only_removed, report_removed,
};
use super::read_error;
use super::rounding::RoundedWindow;
use crate::{DeviceSummary, LatestValue, OpenExecution, Summary};

/// What an empty window has none of.
pub(super) const NOTHING: &str = "whole intervals";

/// Returns for each recording a summary of each ring that has an interval in the window of `sources`.
#[doc(hidden)]
pub fn summarize_recordings(
    sources: &Sources,
    observer: &mut dyn Observer,
) -> Vec<Result<Vec<Summary>, ringtap_reader::Error>> {
    let paths = sources.recordings();
    paths.iter().map(|path| summarize(sources, path, observer).map_err(read_error)).collect()
}

fn summarize(
    sources: &Sources,
    path: &Path,
    observer: &mut dyn Observer,
) -> Result<Vec<Summary>, Error> {
    let recording = Recording::open(path)?;
    let window = sources.window();
    report_removed(&recording, Table::Kernels, window, observer);
    let summaries = summarize_window(sources, &recording, window, observer)?;
    if summaries.is_empty() {
        report_empty_window(&recording, NOTHING, window, observer);
    }
    // What was open at a period's end is detail.
    let busy = summaries.iter().filter(|summary| summary.all_kernels.in_flight > 0);
    if let Some(end) = busy.filter_map(|summary| Some(summary.period?.until_unix_ns)).min() {
        report_only_removed(&recording, Table::OpenTimeline, Window::new(end, end), observer);
    }
    Ok(summaries)
}

pub(super) fn summarize_window(
    sources: &Sources,
    recording: &Recording,
    window: Window,
    observer: &mut dyn Observer,
) -> Result<Vec<Summary>, Error> {
    let mut summaries = Vec::new();
    for name in recording.hosts() {
        let window = RoundedWindow::new(recording, name, window, observer)?;
        let times = window.times();
        let mut host = Host { sources, recording, name, window, rings: HashMap::default() };
        host.add(Table::Status, times, RingTotals::add_status)?;
        host.add(Table::Events, times, RingTotals::add_events)?;
        host.add(Table::Loss, times, RingTotals::add_loss)?;
        // A recorder publishes the status last, so any later figures may be incomplete.
        if let Some(end) = host.rings.values().filter_map(|ring| ring.last_status_ns).max() {
            let times = Window::new(times.since_unix_ns, end);
            host.add(Table::Kernels, times, RingTotals::add_kernel)?;
            host.add(Table::Values, times, RingTotals::add_value)?;
            host.add(Table::Devices, times, RingTotals::add_device)?;
            host.add(Table::DeviceKernels, times, RingTotals::add_device_kernel)?;
        }
        let busy = host.rings.values().filter(|ring| ring.has_work_in_flight());
        for end in BTreeSet::from_iter(busy.filter_map(|ring| ring.last_status_ns)) {
            host.add(Table::OpenTimeline, Window::new(end, end), RingTotals::add_open)?;
        }
        let mut rings = Vec::from_iter(host.rings);
        rings.sort_by_cached_key(|(id, ring)| {
            (ring.summary.source.clone(), ring.summary.started_unix_ns, id.clone())
        });
        summaries.extend(rings.into_iter().filter_map(|(_, ring)| ring.finish()));
    }
    Ok(summaries)
}

struct Host<'a> {
    sources: &'a Sources,
    recording: &'a Recording,
    name: &'a str,
    window: RoundedWindow,
    /// The key is the ring's id.
    rings: HashMap<Text, RingTotals>,
}

impl Host<'_> {
    /// Passes each row of `table` that belongs to the window to its ring. Only rows of these `times` are read.
    fn add<T: Record>(
        &mut self,
        table: Table,
        times: Window,
        add: fn(&mut RingTotals, T) -> Result<(), &'static str>,
    ) -> Result<(), Error> {
        let Self { sources, recording, name, .. } = *self;
        for batch in recording.scan::<T>(table, times).of_host(name) {
            for row in batch?.rows {
                let Origin { source, ring_id, rank } = row.origin();
                if self.window.contains(&ring_id, row.observed_at().unix_ns()) {
                    let new =
                        || RingTotals::new(recorded_label(sources, recording, name, &source), rank);
                    let ring = self.rings.entry(ring_id).or_insert_with(new);
                    add(ring, row).map_err(|problem| damaged(recording, table, problem))?;
                }
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct RingTotals {
    summary: Summary,
    last_status_ns: Option<u64>,
    /// Each kernel's place in the summary.
    kernels: HashMap<Text, usize>,
    values: HashMap<Text, Reading>,
    devices: Vec<DeviceSummary>,
    /// The key is a device's name and a kernel's id.
    device_kernels: HashMap<(Text, Text), DeviceKernel>,
}

impl RingTotals {
    fn new(label: String, rank: Option<u32>) -> Self {
        let mut summary = Summary::new(label);
        Arc::make_mut(&mut summary.role).rank = rank;
        Self { summary, ..Self::default() }
    }

    fn add_status(&mut self, status: ProcessRow) -> Result<(), &'static str> {
        use WriterState::{Alive, Crashed, Exited, Unknown};
        let summary = &mut self.summary;
        if self.last_status_ns.is_none() {
            summary.role = status.role().into();
            summary.started_unix_ns = status.started_unix_ns.unwrap_or(0);
            summary.loss.uncounted = status.is_nixl;
        }
        let state = [Alive, Exited, Crashed].into_iter().find(|it| it.name() == &*status.writer);
        summary.recorded_writer = (!status.is_nixl).then_some(state.unwrap_or(Unknown));
        self.last_status_ns = Some(status.observed_at.unix_ns());
        self.cover(status.interval_start, status.observed_at);
        Ok(())
    }

    /// Extends the period to a row's end. Only the first row sets its start: the ring's statuses come first,
    /// and the interval of its first events begins before the ring did.
    fn cover(&mut self, start: Timestamp, end: Timestamp) {
        let end = Window::new(end.unix_ns(), end.unix_ns());
        let first = Window { since_unix_ns: start.unix_ns(), ..end };
        self.summary.period = Some(self.summary.period.unwrap_or(first).union(end));
    }

    fn is_at_end(&self, row: &impl Record) -> bool {
        Some(row.observed_at().unix_ns()) == self.last_status_ns
    }

    fn has_ended(&self) -> bool {
        self.summary.recorded_writer != Some(WriterState::Alive)
    }

    fn has_work_in_flight(&self) -> bool {
        self.summary.kernels.iter().any(|kernel| kernel.metrics.in_flight > 0)
            || self.devices.iter().any(|device| device.in_flight > 0)
    }

    fn add_events(&mut self, row: EventTotalsRow) -> Result<(), &'static str> {
        let (category, name) = row.key().ok_or(BAD_KEY)?;
        self.cover(row.interval_start, row.observed_at);
        self.summary.add_values(category, name, &row.values());
        Ok(())
    }

    fn add_loss(&mut self, row: LossRow) -> Result<(), &'static str> {
        if &*row.what == LossRow::ROWS {
            self.cover(row.interval_start, row.observed_at);
            self.summary.loss.add_gap(row.count.map_or(Gap::Unknown, |count| Gap::Lost(count.0)));
        }
        Ok(())
    }

    fn add_kernel(&mut self, row: KernelRow) -> Result<(), &'static str> {
        let is_at_end = self.is_at_end(&row);
        let kernels = &mut self.summary.kernels;
        let place = *self.kernels.entry(row.kernel.clone()).or_insert_with(|| {
            let [id, row_name] = [&row.kernel, &row.row_name].map(|text| text.to_string());
            kernels.push(KernelEntry::new(id, row_name, Default::default(), Default::default()));
            kernels.len() - 1
        });
        let metrics = &mut kernels[place].metrics;
        let peak_bytes = metrics.peak_bytes.max(row.peak_bytes);
        metrics.merge(&row.metrics());
        // These are states, which `merge` has added up.
        metrics.in_flight = if is_at_end { row.in_flight } else { 0 };
        metrics.bytes_in_use = if is_at_end { row.bytes_in_use } else { 0 };
        metrics.peak_bytes = peak_bytes;
        metrics.resets = row.resets;
        Ok(())
    }

    fn add_value(&mut self, row: ValueRow) -> Result<(), &'static str> {
        let reading = self.values.entry(row.name).or_default();
        reading.value = row.last;
        reading.unix_ns = row.last_unix_ns;
        Ok(())
    }

    fn device(&mut self, name: &str) -> &mut DeviceSummary {
        let place =
            self.devices.iter().position(|device| device.name == name).unwrap_or_else(|| {
                self.devices.push(DeviceSummary {
                    ring: self.summary.source.clone(),
                    role: self.summary.role.clone(),
                    name: name.into(),
                    at_least: self.has_ended(),
                    ..DeviceSummary::default()
                });
                self.devices.len() - 1
            });
        &mut self.devices[place]
    }

    fn add_device(&mut self, row: DeviceRow) -> Result<(), &'static str> {
        let device = self.device(&row.device);
        device.busy_ns = device.busy_ns.saturating_add(row.busy_ns);
        device.window_ns = device.window_ns.saturating_add(row.window_ns);
        device.dropped_records = device.dropped_records.saturating_add(row.dropped_records);
        device.in_flight = row.in_flight;
        device.bytes_in_use = row.bytes_in_use;
        device.peak_bytes = device.peak_bytes.max(row.peak_bytes);
        Ok(())
    }

    fn add_device_kernel(&mut self, row: DeviceKernelRow) -> Result<(), &'static str> {
        let kernel = self.device_kernels.entry((row.device, row.kernel)).or_default();
        kernel.executions = kernel.executions.saturating_add(row.executions);
        kernel.failed = kernel.failed.saturating_add(row.failed);
        kernel.total_ns = kernel.total_ns.saturating_add(row.total_ns);
        kernel.bytes = kernel.bytes.saturating_add(row.bytes);
        kernel.unobserved = kernel.unobserved.saturating_add(row.unobserved);
        Ok(())
    }

    fn add_open(&mut self, row: TimelineRow) -> Result<(), &'static str> {
        if !self.is_at_end(&row) {
            return Ok(());
        }
        let group = |name: &str, generation| {
            let mut group = Group::default();
            group.name = name.into();
            group.generation = generation;
            Arc::new(group)
        };
        if let Some((execution, device)) = row.device_execution().zip(row.device.as_ref()) {
            if execution.state == LaunchState::Running {
                self.device(device).running.push(execution);
            }
        } else if let Some(activity) =
            row.activity(group).filter(|it| it.kind != ActivityKind::Span)
        {
            self.summary.open_executions.push(OpenExecution {
                ring: self.summary.source.clone(),
                activity,
                at_least: self.has_ended(),
                role: self.summary.role.clone(),
            });
        }
        Ok(())
    }

    fn finish(mut self) -> Option<Summary> {
        let period = self.summary.period?;
        for ((device, name), mut kernel) in std::mem::take(&mut self.device_kernels) {
            kernel.name = name;
            self.device(&device).kernels.push(kernel);
        }
        self.devices.iter_mut().for_each(DeviceSummary::sort);
        let Self { mut summary, values, devices, .. } = self;
        let length = Duration::from_nanos(period.until_unix_ns - period.since_unix_ns);
        let end = UNIX_EPOCH + Duration::from_nanos(period.until_unix_ns);
        summary.all_kernels.taken_at = end;
        for kernel in &mut summary.kernels {
            kernel.metrics.window = length;
            kernel.metrics.taken_at = end;
            summary.all_kernels.merge(&kernel.metrics);
        }
        for (name, mut reading) in values {
            reading.name = name.to_string();
            let ring = summary.source.clone();
            summary.values.push(LatestValue { ring, reading, role: summary.role.clone() });
        }
        summary.values.sort_by(|one, other| one.reading.name.cmp(&other.reading.name));
        summary.open_executions.sort_by_key(|open| open.activity.start_unix_ns);
        summary.set_devices(devices);
        Some(summary)
    }
}
