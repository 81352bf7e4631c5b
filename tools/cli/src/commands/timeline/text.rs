//! One ring's timeline, as a table for each thread and for each stream of a device.

use ringtap_analysis::{RingTimeline, Unit, signal_name};
use ringtap_model::text::printable;
use ringtap_reader::{Activity, ActivityKind, ThreadTimeline, WriterState};

use super::{groups, streams};
use crate::output::table::{self, Column};
use crate::output::units::{self, Show, counted};

pub fn render(ring: &RingTimeline) -> String {
    let is_live = ring.writer == WriterState::Alive;
    let is_present = is_live && !ring.is_past;
    let mut text = printable(&heading(ring)).into_owned() + "\n";
    for note in ring.notes() {
        text += &format!("note: {}\n", printable(&note));
    }
    let threads = ring.timeline.iter().flat_map(|timeline| &timeline.threads);
    let (busy, idle): (Vec<_>, Vec<_>) = threads.partition(|thread| !thread.open.is_empty());
    let devices = ring.timeline.iter().flat_map(|timeline| &timeline.devices);
    let has_open_launch = devices.flat_map(|it| &it.executions).any(|it| it.state.is_open());
    if ring.writer == WriterState::Crashed && (!busy.is_empty() || has_open_launch) {
        text += &format!("note: {}\n", time_of_death(ring));
    }
    if ring.omitted > 0 {
        let count = counted(ring.omitted, "earlier activity is", "earlier activities are");
        text += &format!("note: {count} not shown; raise --last to see more\n");
    }
    if let Ok(timeline) = &ring.timeline {
        text += &groups::render(timeline);
    }
    let (idle, blank): (Vec<_>, Vec<_>) = idle.into_iter().partition(|it| !it.finished.is_empty());
    for thread in busy.into_iter().chain(idle) {
        text += &format!("\n{}\n", printable(&thread_heading(thread, is_present)));
        let activities = thread.finished.iter().chain(&thread.open);
        let has_collective = activities.clone().any(|activity| activity.collective.is_some());
        let columns = [
            Column::text("STARTED").optional(),
            Column::text("KIND"),
            Column::text("STATUS"),
            Column::number("DURATION"),
            Column::number("BYTES").only_if(has_collective),
            Column::text("NAME"),
        ];
        text += &table::render(columns, activities.map(|activity| cells(activity, is_live)));
    }
    if !blank.is_empty() {
        let (singular, plural) =
            if is_present { ("thread has", "threads have") } else { ("thread had", "threads had") };
        text += &format!("\n{} nothing open\n", counted(blank.len() as u64, singular, plural));
    }
    text + &streams::render(ring)
}

fn heading(ring: &RingTimeline) -> String {
    let mut line = ring.process_name();
    if ring.identity.is_some() {
        line += &format!(": writer {}", ring.writer);
    }
    if let Some(signal) = ring.signal {
        line += &format!(", killed by {}", signal_name(signal));
    }
    if let Ok(timeline) = &ring.timeline
        && timeline.end_unix_ns > 0
    {
        let words = match ring.writer {
            WriterState::Alive if ring.is_past => "as of",
            WriterState::Alive => "read at",
            _ => "last seen running at",
        };
        line += &format!(", {words} {}", units::instant(timeline.end_unix_ns));
    }
    line
}

/// Says how much longer than it is shown an open activity may have run.
fn time_of_death(ring: &RingTimeline) -> String {
    let end_ns = ring.timeline.as_ref().map_or(0, |timeline| timeline.end_unix_ns);
    // A witness on another clock can have noted a time before the writer's last record.
    match ring.seen_gone_unix_ns.and_then(|gone_ns| gone_ns.checked_sub(end_ns)) {
        Some(later_ns) => format!(
            "a witness saw that the writer was gone {} later, so what was open ran for at most that \
             much longer",
            Unit::Nanoseconds.short(later_ns as f64)
        ),
        None => {
            "the file doesn't show when the writer died, so what was open may have run for much \
                 longer"
                .into()
        }
    }
}

/// Names the newest open activity, which is the innermost one if they nest.
fn thread_heading(thread: &ThreadTimeline, is_present: bool) -> String {
    let name = units::thread(&thread.thread);
    match (thread.open.last(), is_present) {
        (Some(newest), true) => format!("thread {name} is in {}", describe(newest)),
        (Some(newest), false) => format!("thread {name} was in {}", describe(newest)),
        (None, true) => format!("thread {name} has nothing open"),
        (None, false) => format!("thread {name} had nothing open"),
    }
}

fn describe(activity: &Activity) -> String {
    let generation = activity.collective.as_ref().map(|it| groups::generation(&it.group));
    units::activity(activity) + &generation.unwrap_or_default()
}

fn cells(activity: &Activity, is_live: bool) -> [String; 6] {
    let duration = units::running_time(activity.duration_ns, activity.is_open && !is_live);
    let (status, duration) = match activity.kind {
        ActivityKind::Mark | ActivityKind::Value => ("", String::new()),
        _ => (activity.status(), duration),
    };
    let name = match activity.value {
        Some(value) => format!("{} = {}", activity.name, units::reading(value)),
        None => describe(activity),
    };
    let bytes = activity.collective.as_ref().map(|it| Unit::Bytes.full(it.bytes.into()));
    [
        units::instant(activity.start_unix_ns),
        activity.kind.name().into(),
        status.into(),
        duration,
        bytes.unwrap_or_default(),
        name,
    ]
}
