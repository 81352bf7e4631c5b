//! The devices in one ring's timeline, as a table for each stream.

use std::collections::BTreeMap;

use ringtap_analysis::{RingTimeline, Unit};
use ringtap_export::short_name;
use ringtap_model::text::printable;
use ringtap_reader::{Device, DeviceExecution, LaunchState, Operation, WriterState};

use crate::output::table::{self, Column};
use crate::output::units::{self, Show, counted};

/// A stream can have a thousand launches queued, and the oldest are the ones that matter.
const MAX_QUEUED: usize = 10;

/// Returns each stream's table after a blank line, or an empty string if there is no device.
pub fn render(ring: &RingTimeline) -> String {
    let mut text = String::new();
    for device in ring.timeline.iter().flat_map(|timeline| &timeline.devices) {
        let mut streams = BTreeMap::<u32, Vec<&DeviceExecution>>::new();
        for execution in &device.executions {
            streams.entry(execution.stream).or_default().push(execution);
        }
        if streams.is_empty() {
            let state = state(device, &[], ring.writer == WriterState::Alive && !ring.is_past);
            text += &format!("\ndevice {} {state}\n", printable(&device.name));
        }
        for (stream, executions) in streams {
            let state =
                state(device, &executions, ring.writer == WriterState::Alive && !ring.is_past);
            let heading = format!("device {} stream {stream} {state}", device.name);
            text += &format!("\n{}\n{}", printable(&heading), stream_table(ring, executions));
        }
    }
    text
}

/// Says what a stream with these `executions` is doing.
fn state(device: &Device, executions: &[&DeviceExecution], is_live: bool) -> String {
    let (is, has) = if is_live { ("is", "has") } else { ("was", "had") };
    let in_state = |state| Vec::from_iter(executions.iter().filter(|it| it.state == state));
    match (&in_state(LaunchState::Running)[..], &in_state(LaunchState::Launched)[..]) {
        ([only], _) => format!("{is} running {}", short_name(&only.name)),
        ([first, more @ ..], _) => {
            format!("{is} running {} and {} more", short_name(&first.name), more.len())
        }
        ([], [first, ..]) if device.reports_starts => {
            format!("{is} waiting to start {}", short_name(&first.name))
        }
        ([], [first, ..]) => format!("{has} not reported the end of {}", short_name(&first.name)),
        ([], []) => format!("{has} nothing open"),
    }
}

fn stream_table(ring: &RingTimeline, mut executions: Vec<&DeviceExecution>) -> String {
    executions.sort_by_key(|it| (it.state.is_open(), it.state == LaunchState::Launched));
    let queued = executions.iter().filter(|it| it.state == LaunchState::Launched).count();
    let hidden = queued.saturating_sub(MAX_QUEUED);
    executions.truncate(executions.len() - hidden);
    let has_bytes = executions.iter().any(|it| it.operation != Operation::Kernel);
    let has_range = executions.iter().any(|it| ring.host_ranges.find(it).is_some());
    let columns = [
        Column::text("LAUNCHED").optional(),
        Column::text("KIND"),
        Column::text("STATUS"),
        Column::number("QUEUED").optional(),
        Column::number("DURATION"),
        Column::number("BYTES").only_if(has_bytes),
        Column::text("THREAD").optional(),
        Column::text("HOST RANGE").only_if(has_range),
        Column::text("NAME"),
    ];
    let mut text = table::render(columns, executions.iter().map(|it| cells(ring, it)));
    if hidden > 0 {
        let more = counted(hidden as u64, "later launch is", "later launches are");
        text += &format!("{more} open too; --json lists them all\n");
    }
    text
}

fn cells(ring: &RingTimeline, execution: &DeviceExecution) -> [String; 9] {
    let DeviceExecution { operation, state, launched_unix_ns, duration_ns, .. } = *execution;
    let was_launch_seen = execution.thread.id != 0;
    let queued_ns = execution.start_unix_ns.map(|start| start.saturating_sub(launched_unix_ns));
    let duration = match state {
        LaunchState::Launched | LaunchState::Unobserved => None,
        LaunchState::Running => {
            Some(units::running_time(duration_ns, ring.writer != WriterState::Alive))
        }
        _ => Some(units::running_time(duration_ns, false)),
    };
    let bytes = (operation != Operation::Kernel).then(|| Unit::Bytes.full(execution.bytes.into()));
    [
        was_launch_seen.then(|| units::instant(launched_unix_ns)),
        Some(operation.name().into()),
        Some(state.name().into()),
        queued_ns.filter(|_| was_launch_seen).map(|ns| Unit::Nanoseconds.short(ns as f64)),
        duration,
        bytes,
        was_launch_seen.then(|| units::thread(&execution.thread)),
        ring.host_ranges.find(execution).map(|range| short_name(&range.name).into()),
        Some(short_name(&execution.name).into()),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}
