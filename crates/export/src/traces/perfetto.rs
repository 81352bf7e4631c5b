//! Converts spans to Chrome's trace JSON, with a track for each device of each process.
//!
//! Perfetto drops a slice that partly overlaps another slice on its track. So such spans are put on
//! extra tracks, which are called lanes here.
//!
//! Times are relative to the earliest span or event, because a float of microseconds since 1970
//! would lose its fraction.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use ringtap_model::spans::SpanRecord;
use serde_json::{Map, Value, json};

use super::{to_json, to_object};
use crate::span_fields::{attributes_of, by_process};

pub(super) fn document<'a>(spans: impl Iterator<Item = &'a SpanRecord>) -> Value {
    let processes = by_process(spans);
    let spans = processes.iter().flat_map(|(_, spans)| spans);
    let times = spans
        .flat_map(|span| span.events.iter().map(|event| event.unix_ns).chain([span.start_unix_ns]));
    let origin = times.min().unwrap_or(0);
    let mut events = Vec::new();
    let mut last_track = processes.len();
    for ((resource, spans), pid) in processes.into_iter().zip(1..) {
        events.push(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": resource.process_name()}}));
        let mut devices = BTreeMap::<_, Vec<_>>::new();
        for span in spans {
            devices.entry(&*span.device_id).or_default().push(span);
        }
        for (device, spans) in devices {
            for (lane, number) in assign_lanes(spans).into_iter().zip(1..) {
                last_track += 1;
                let device = if device.is_empty() { "host" } else { device };
                let name = if number == 1 { device.into() } else { format!("{device} ({number})") };
                events.push(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": last_track, "args": {"name": name}}));
                events.extend(
                    lane.into_iter().flat_map(|span| convert(span, pid, last_track, origin)),
                );
            }
        }
    }
    json!({"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"origin_unix_ns": origin.to_string()}})
}

/// The part of a span's time that is still free for its children.
struct Room {
    lane: usize,
    from: u64,
    until: u64,
}

/// Distributes one device's spans over lanes. A span goes in its parent's lane if it fits inside
/// the parent without overlapping a sibling. Otherwise it goes in a lane that is free.
fn assign_lanes(mut spans: Vec<&SpanRecord>) -> Vec<Vec<&SpanRecord>> {
    spans.sort_by_key(|span| (span.start_unix_ns, Reverse(span.end_unix_ns)));
    let mut lanes: Vec<Vec<_>> = Vec::new();
    // The time at which each lane becomes free, and that lane. The earliest is on top.
    let mut free_from = BinaryHeap::<Reverse<(u64, usize)>>::new();
    let mut rooms = HashMap::<_, Room>::new();
    for span in spans {
        let start = span.start_unix_ns;
        let end = start + span.duration_ns();
        let lane = match span.parent_id.and_then(|parent| rooms.get_mut(&(span.trace_id, parent))) {
            Some(room) if room.from <= start && end <= room.until => {
                room.from = end;
                room.lane
            }
            _ => {
                let lane = match free_from.peek() {
                    Some(&Reverse((from, lane))) if from <= start => {
                        free_from.pop();
                        lane
                    }
                    _ => lanes.len(),
                };
                free_from.push(Reverse((end, lane)));
                lane
            }
        };
        rooms.insert((span.trace_id, span.span_id), Room { lane, from: start, until: end });
        if lane == lanes.len() {
            lanes.push(Vec::new());
        }
        lanes[lane].push(span);
    }
    lanes
}

/// Returns a slice for the span, followed by an instant for each of its events.
fn convert(span: &SpanRecord, pid: u32, tid: usize, origin: u64) -> impl Iterator<Item = Value> {
    let micros = |ns: u64| ns as f64 / 1000.0;
    let mut args: Map<_, _> =
        attributes_of(span).map(|(key, value)| (key.into(), to_json(&value))).collect();
    let fields = [
        ("trace_id", span.trace_id.to_string()),
        ("span_id", span.span_id.to_string()),
        ("parent_id", span.parent_id.map(|id| id.to_string()).unwrap_or_default()),
        ("status", span.status.name().into()),
        ("message", span.message.clone()),
    ];
    for (key, text) in fields {
        if !text.is_empty() {
            args.insert(format!("ringtap.{key}"), json!(text));
        }
    }
    let slice = json!({
        "ph": "X", "name": span.name, "cat": span.kind.name(), "pid": pid, "tid": tid,
        "ts": micros(span.start_unix_ns - origin), "dur": micros(span.duration_ns()), "args": args,
    });
    let instants = span.events.iter().map(move |event| {
        json!({
            "ph": "i", "s": "t", "name": event.name, "pid": pid, "tid": tid,
            "ts": micros(event.unix_ns - origin), "args": to_object(&event.attributes),
        })
    });
    std::iter::once(slice).chain(instants)
}
