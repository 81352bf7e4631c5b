//! Converts timelines to Chrome's trace JSON, with a process for each ring and a track for each thread
//! and for each stream of a device.
//!
//! Perfetto drops a slice that partly overlaps another slice on its track, so such slices go on extra
//! tracks. Processes and tracks are numbered here, because two containers can have the same ids.
//!
//! Times are relative to the earliest activity, because a float of microseconds since 1970 would lose
//! its fraction.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::Path;
use std::sync::Arc;

use ringtap_model::devices::DeviceExecution;
use ringtap_model::text::non_finite_name;
use ringtap_model::timeline::{Activity, ActivityKind, Thread, ThreadTimeline, Timeline};
use serde_json::{Value, json};

use crate::streams::{self, Launched, StreamTrack};
use crate::{Error, display_name, file};

/// The timelines of any number of rings, ready to be written as a file that Perfetto opens.
#[derive(Debug, Clone, Default)]
#[must_use = "nothing is exported until it is written"]
pub struct TimelineExport {
    processes: Vec<Process>,
}

#[derive(Debug, Clone)]
struct Process {
    name: String,
    threads: Vec<ThreadTimeline>,
    streams: Vec<StreamTrack>,
}

impl TimelineExport {
    /// Creates an export with no timelines.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one ring's timeline, as a process with this name.
    pub fn add(&mut self, process_name: impl Into<String>, timeline: Timeline) {
        self.add_with_host_ranges(process_name, timeline, |_| None);
    }

    /// Does what [`add`](Self::add) does. `host_range` names the range that launched each execution on a
    /// device.
    pub fn add_with_host_ranges(
        &mut self,
        process_name: impl Into<String>,
        timeline: Timeline,
        host_range: impl Fn(&DeviceExecution) -> Option<Arc<str>>,
    ) {
        let Timeline { threads, devices, .. } = timeline;
        let streams = devices.into_iter().flat_map(|it| streams::tracks(it, &host_range)).collect();
        self.processes.push(Process { name: process_name.into(), threads, streams });
    }

    /// Returns one document that holds all the timelines.
    pub fn to_bytes(&self) -> Vec<u8> {
        let threads = self.processes.iter().flat_map(|process| &process.threads);
        let starts = threads.flat_map(activities).map(|activity| activity.start_unix_ns);
        let streams = self.processes.iter().flat_map(|process| &process.streams);
        let on_devices = streams.flat_map(|track| &track.launches).map(Launched::time_ns);
        let origin = starts.chain(on_devices).min().unwrap_or(0);
        // Each event becomes text at once, because a tree of them all would take far more memory.
        let mut events = String::new();
        let mut add = |event: Value| {
            events += if events.is_empty() { "" } else { "," };
            events += &event.to_string();
        };
        let mut tid = self.processes.len();
        for (Process { name, threads, streams }, pid) in self.processes.iter().zip(1..) {
            add(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}));
            let mut add_track = |name: &str, events: &mut dyn Iterator<Item = (u64, Value)>| {
                tid += 1;
                add(
                    json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}),
                );
                for (unix_ns, mut event) in events {
                    event["pid"] = pid.into();
                    event["tid"] = tid.into();
                    event["ts"] = micros(unix_ns - origin).into();
                    add(event);
                }
            };
            for thread in threads {
                for (track, number) in assign_tracks(thread).into_iter().zip(1..) {
                    let name = numbered(thread_name(&thread.thread), number);
                    add_track(&name, &mut track.iter().map(|it| (it.start_unix_ns, convert(it))));
                }
            }
            for StreamTrack { name, launches } in streams {
                add_track(name, &mut launches.iter().map(|it| (it.time_ns(), it.event())));
            }
        }
        let rest = format!(r#""displayTimeUnit":"ns","otherData":{{"origin_unix_ns":"{origin}"}}"#);
        format!("{{\"traceEvents\":[{events}],{rest}}}\n").into_bytes()
    }

    /// Writes the document from [`to_bytes`](Self::to_bytes) to a file. An existing regular file is
    /// replaced only once the new file is complete.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        file::replace(path.as_ref(), |file| file.write_all(&self.to_bytes()))
    }
}

fn activities(thread: &ThreadTimeline) -> impl Iterator<Item = &Activity> {
    // Of two that start and end together, the one that ended later or is still open is the outer one.
    thread.open.iter().chain(thread.finished.iter().rev())
}

pub(crate) fn thread_name(thread: &Thread) -> String {
    let Thread { id, name, .. } = thread;
    if name.is_empty() { format!("thread {id}") } else { format!("{name} (thread {id})") }
}

/// Returns the name of a thread's or a stream's track with this number, counting from 1.
pub(crate) fn numbered(name: String, number: usize) -> String {
    if number == 1 { name } else { format!("{name} ({number})") }
}

/// Distributes a thread's activities over tracks. An activity goes on the first track if it nests
/// there. Otherwise it goes on an extra track that is free.
fn assign_tracks(thread: &ThreadTimeline) -> Vec<Vec<&Activity>> {
    let mut sorted = Vec::from_iter(activities(thread));
    sorted.sort_by_key(|activity| (activity.start_unix_ns, Reverse(activity.duration_ns)));
    let mut tracks = vec![Vec::new()];
    // The ends of the slices that are under way on the first track, the innermost last.
    let mut enclosing = Vec::new();
    // The time at which each extra track becomes free, and that track. The earliest is on top.
    let mut free_from = BinaryHeap::<Reverse<(u64, usize)>>::new();
    for activity in sorted {
        let start = activity.start_unix_ns;
        let end = activity.end_unix_ns();
        while enclosing.pop_if(|outer_end| *outer_end <= start).is_some() {}
        if enclosing.last().is_none_or(|&outer_end| end <= outer_end) {
            enclosing.push(end);
            tracks[0].push(activity);
            continue;
        }
        let track = match free_from.peek() {
            Some(&Reverse((from, track))) if from <= start => {
                free_from.pop();
                track
            }
            _ => {
                tracks.push(Vec::new());
                tracks.len() - 1
            }
        };
        free_from.push(Reverse((end, track)));
        tracks[track].push(activity);
    }
    tracks
}

/// Returns an activity's event, without the time and the track.
fn convert(activity: &Activity) -> Value {
    let name = display_name(&activity.name);
    let mut event = match (activity.kind, activity.value) {
        (ActivityKind::Mark, _) => json!({"ph": "i", "s": "t", "name": name}),
        (_, Some(value)) => match non_finite_name(value) {
            None => json!({"ph": "C", "name": name, "args": {"value": value}}),
            // A counter can't hold it, and it is the reading that most needs to be seen.
            Some(word) => json!({"ph": "i", "s": "t", "name": format!("{name} = {word}")}),
        },
        _ => {
            let suffix = if activity.is_open { " (open)" } else { "" };
            json!({
                "ph": "X", "name": format!("{name}{suffix}"), "dur": micros(activity.duration_ns),
                "args": slice_arguments(activity),
            })
        }
    };
    event["cat"] = activity.kind.name().into();
    event
}

/// A collective's number is an argument and not a part of its name, so that a viewer can sum up the
/// calls of one operation.
fn slice_arguments(activity: &Activity) -> Value {
    let mut arguments = json!({"ringtap.status": activity.status()});
    if let Some(collective) = &activity.collective {
        arguments["ringtap.group"] = collective.group.name.as_str().into();
        arguments["ringtap.group_generation"] = collective.group.generation.into();
        arguments["ringtap.sequence"] = collective.sequence.into();
        arguments["ringtap.bytes"] = collective.bytes.into();
        if let Some(peer) = collective.parties.peer() {
            arguments["ringtap.peer"] = peer.into();
        }
    }
    arguments
}

/// Returns microseconds that give `ns` back, even to a viewer that rounds down. All open slices end
/// together, so an error of one nanosecond would make them overlap.
pub(crate) fn micros(ns: u64) -> f64 {
    let micros = ns as f64 / 1000.0;
    if micros * 1000.0 < ns as f64 { micros.next_up() } else { micros }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slices_that_partly_overlap_leave_the_first_track() {
        let mut thread = ThreadTimeline::default();
        for (start, end) in [(10, 20), (20, 30), (25, 40), (26, 45), (0, 100), (90, 110)] {
            let mut activity = Activity::default();
            activity.start_unix_ns = start;
            activity.duration_ns = end - start;
            thread.finished.push(activity);
        }
        let starts =
            |track: &Vec<&Activity>| Vec::from_iter(track.iter().map(|it| it.start_unix_ns));
        let tracks = Vec::from_iter(assign_tracks(&thread).iter().map(starts));
        assert_eq!(tracks, [vec![0, 10, 20], vec![25, 90], vec![26]]);
    }

    #[test]
    fn microseconds_keep_every_nanosecond() {
        for ns in (0..100_000).chain((1 << 45)..(1 << 45) + 100_000) {
            assert_eq!((micros(ns) * 1000.0) as u64, ns);
        }
    }
}
