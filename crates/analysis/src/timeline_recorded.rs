//! The timelines of a recording's rings.

use std::path::Path;

use foldhash::HashMap;
use ringtap_reader::{Error, Observer, Sources, Timeline, Window, WriterState};
use ringtap_recording::{LossRow, Recording, Table};

use crate::moment::format_time;
use crate::recorded::replay::{self, Depth, Host, MOST_HELD, Replayed, Sighting};
use crate::recorded::{report_empty_window, report_removed};
use crate::timeline_window::{Gathering, Keep};
use crate::{HostRanges, NoTimeline, RingTimeline, read_error};

/// Nothing says which threads a ring has, so this many of a host's rows are read in any case.
const FEWEST_READ: u64 = 50_000;
/// No more than this many are read for a thread that seldom records anything.
const MOST_READ: u64 = 2 * MOST_HELD as u64;
/// A ring that uses a device keeps this many activities at first, to find the ranges of its launches.
const KEPT_FOR_RANGES: usize = 1024;

pub(crate) fn read(
    sources: &Sources,
    path: &Path,
    last: Option<usize>,
    observer: &mut dyn Observer,
) -> Result<Vec<RingTimeline>, Error> {
    let window = sources.window();
    let recording = Recording::open(path).map_err(read_error)?;
    report_removed(&recording, Table::Timeline, window, observer);
    let roster = replay::roster(sources, path)?;
    let in_window = roster.iter().filter(|ring| !ring.ended_before(window.since_unix_ns));
    let is_enough = |_: &Sighting, gathering: &Gathering, reached, rows_read| {
        let is_full = || rows_read >= FEWEST_READ && gathering.is_full_since(reached);
        last.is_some_and(|last| last == 0 || rows_read >= MOST_READ || is_full())
    };
    let mut found = Vec::new();
    let mut most_held = MOST_HELD;
    for (host, rings) in replay::by_host(in_window, |ring| *ring) {
        let sightings = replay::sight(host, &rings, window)?;
        let depth = Depth {
            since: window.since_unix_ns,
            keep: Keep { last: last.unwrap_or(usize::MAX), collectives: None },
            last_with_devices: KEPT_FOR_RANGES,
            most_held,
            is_enough: &is_enough,
        };
        let mut replayed = replay::replay(host, &sightings, depth)?;
        add_losses(host, &sightings, &mut replayed, window)?;
        for (sighting, mut replayed) in sightings.iter().zip(replayed) {
            // The snapshot has every thread that has something open.
            replayed.read_back_to.take_if(|_| last == Some(0));
            let mut ring = describe(path, sighting, replayed, window);
            ring.keep_last(last);
            most_held = most_held.saturating_sub(ring.timeline.as_ref().map_or(0, activities));
            found.push(ring);
        }
    }
    if found.is_empty() {
        report_empty_window(&recording, "processes", window, observer);
    }
    Ok(found)
}

fn activities(timeline: &Timeline) -> usize {
    let of_threads = timeline.threads.iter().map(|it| it.finished.len() + it.open.len());
    of_threads.chain(timeline.devices.iter().map(|it| it.executions.len())).sum()
}

/// Counts what each ring lost in the intervals that were read.
fn add_losses(
    host: &Host,
    sightings: &[Sighting],
    replayed: &mut [Replayed],
    window: Window,
) -> Result<(), Error> {
    let read = |(sighting, ring): (&Sighting, &Replayed)| {
        Window::new(ring.read_back_to.unwrap_or(window.since_unix_ns), sighting.observed_at())
    };
    let windows = Vec::from_iter(sightings.iter().zip(&*replayed).map(read));
    let Some(all) = windows.iter().copied().reduce(Window::union) else { return Ok(()) };
    let places = HashMap::from_iter(sightings.iter().map(|it| it.ring.id()).zip(0..));
    host.visit(Table::Loss, all, &[], |row: LossRow| {
        let is_read = |&&place: &&usize| windows[place].contains(row.observed_at.unix_ns());
        let Some(&place) = places.get(&row.ring_id).filter(is_read) else { return };
        let timeline = &mut replayed[place].timeline;
        let count = match &*row.what {
            LossRow::TIMELINE => &mut timeline.overwritten,
            LossRow::SPANS => &mut timeline.spans_overwritten,
            LossRow::COLLECTIVES => &mut timeline.collectives_overwritten,
            LossRow::DEVICE_EXECUTIONS => &mut timeline.launches_overwritten,
            _ => return,
        };
        *count = count.saturating_add(row.count.map_or(1, |count| count.0));
    })
}

fn describe(path: &Path, sighting: &Sighting, replayed: Replayed, window: Window) -> RingTimeline {
    let Replayed { mut timeline, omitted, read_back_to } = replayed;
    // The launches that found no room count as lost too.
    timeline.launches_overwritten =
        timeline.launches_overwritten.saturating_sub(timeline.launches_missed);
    let Sighting { ring, status, time, .. } = sighting;
    let writer = sighting.writer();
    let mut remarks = Vec::new();
    if writer == WriterState::Alive && *time < window.until_unix_ns {
        remarks.push(format!(
            "its recording ends at {}, and does not show what it did after that",
            format_time(*time)
        ));
    }
    if !sighting.has_detail() {
        remarks.push("the recorder has removed its timeline up to this time".into());
    }
    if let Some(reached) = read_back_to {
        remarks.push(format!(
            "the recording was read back only to {}, so a thread that has been idle since then may \
             be missing",
            format_time(reached)
        ));
    }
    let is_gone = writer != WriterState::Alive;
    RingTimeline {
        path: path.join(
            ring.host.recording.label(&ring.host.name, &status.source).trim_start_matches('/'),
        ),
        source: ring.name.clone(),
        identity: status.identity(),
        writer,
        timeline: match status {
            _ if status.has_timeline => Ok(timeline),
            _ if status.is_nixl => Err(NoTimeline::Nixl),
            _ => Err(NoTimeline::NotRecorded),
        },
        omitted,
        signal: status.signal.filter(|_| is_gone),
        seen_gone_unix_ns: status.seen_gone_unix_ns.filter(|_| is_gone),
        host_ranges: HostRanges::default(),
        is_past: true,
        is_windowed: window != Window::ALL && sighting.has_detail(),
        remarks,
    }
}
