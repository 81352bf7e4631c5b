//! The tracks of a device's streams, in a timeline's export.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use ringtap_model::devices::{Device, DeviceExecution, LaunchState, Operation};
use serde_json::{Value, json};

use crate::display_name;
use crate::timeline::{micros, numbered, thread_name};

/// One execution, with the name of the range on the host that launched it.
#[derive(Debug, Clone)]
pub struct Launched {
    pub execution: DeviceExecution,
    pub host_range: Option<Arc<str>>,
}

/// A track on which no two slices overlap.
#[derive(Debug, Clone)]
pub struct StreamTrack {
    pub name: String,
    pub launches: Vec<Launched>,
}

/// Returns a track for each stream, and further tracks where its executions overlap. They never share a
/// track even if they nest, because a viewer would take one for a part of the other.
pub fn tracks(
    device: Device,
    host_range: impl Fn(&DeviceExecution) -> Option<Arc<str>>,
) -> Vec<StreamTrack> {
    let mut streams = BTreeMap::<u32, Vec<Launched>>::new();
    for execution in device.executions {
        let host_range = host_range(&execution);
        streams.entry(execution.stream).or_default().push(Launched { execution, host_range });
    }
    let mut tracks = Vec::new();
    for (stream, launches) in streams {
        for (launches, number) in without_overlaps(launches).into_iter().zip(1..) {
            let name = numbered(format!("{} stream {stream}", device.name), number);
            tracks.push(StreamTrack { name, launches });
        }
    }
    tracks
}

/// Puts each slice on the first track that is free, and each instant on the first track.
fn without_overlaps(mut launches: Vec<Launched>) -> Vec<Vec<Launched>> {
    launches.sort_by_key(|it| (it.time_ns(), it.execution.duration_ns));
    let mut tracks = vec![Vec::new()];
    let mut free = BinaryHeap::from([Reverse(0)]);
    // When each of the other tracks becomes free. The earliest is on top.
    let mut taken = BinaryHeap::new();
    for launch in launches {
        if !launch.is_slice() {
            tracks[0].push(launch);
            continue;
        }
        while let Some(&Reverse((end, track))) = taken.peek()
            && end <= launch.time_ns()
        {
            taken.pop();
            free.push(Reverse(track));
        }
        let Reverse(track) = free.pop().unwrap_or(Reverse(tracks.len()));
        if track == tracks.len() {
            tracks.push(Vec::new());
        }
        taken.push(Reverse((launch.execution.end_unix_ns(), track)));
        tracks[track].push(launch);
    }
    tracks
}

impl Launched {
    /// Returns when it started or, if that is not known, when it was launched.
    pub fn time_ns(&self) -> u64 {
        self.execution.start_unix_ns.unwrap_or(self.execution.launched_unix_ns)
    }

    fn is_slice(&self) -> bool {
        !matches!(self.execution.state, LaunchState::Launched | LaunchState::Unobserved)
    }

    /// Returns its event, without the time and the track.
    pub fn event(&self) -> Value {
        let execution = &self.execution;
        let name = display_name(&execution.name);
        let name = match execution.state {
            LaunchState::Succeeded | LaunchState::Failed => name.into_owned(),
            state => format!("{name} ({})", state.name()),
        };
        let mut event = match self.is_slice() {
            true => json!({"ph": "X", "name": name, "dur": micros(execution.duration_ns)}),
            false => json!({"ph": "i", "s": "t", "name": name}),
        };
        event["cat"] = execution.operation.name().into();
        event["args"] = self.arguments();
        event
    }

    fn arguments(&self) -> Value {
        let execution = &self.execution;
        let mut arguments = json!({"ringtap.status": execution.state.name()});
        if execution.operation == Operation::Kernel {
            arguments["ringtap.kernel_id"] = (*execution.name).into();
        } else {
            arguments["ringtap.bytes"] = execution.bytes.into();
        }
        if let Some(direction) = execution.operation.direction() {
            arguments["ringtap.direction"] = direction.name().into();
        }
        if execution.thread.id != 0 {
            arguments["ringtap.thread"] = thread_name(&execution.thread).into();
            if let Some(start_ns) = execution.start_unix_ns {
                let queued_ns = start_ns.saturating_sub(execution.launched_unix_ns);
                arguments["ringtap.queued_ns"] = queued_ns.into();
            }
        }
        if let Some(range) = &self.host_range {
            arguments["ringtap.host_range"] = (**range).into();
        }
        arguments
    }
}
