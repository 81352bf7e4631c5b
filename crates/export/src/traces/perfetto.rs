//! Chrome's trace JSON, with a track for each device of each process.
//!
//! Perfetto drops a slice that partly overlaps another on its track, so such spans get further
//! lanes. Times count from the earliest span, since microseconds since 1970 would lose their fraction.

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
    let (mut events, mut last_track) = (Vec::new(), processes.len());
    for ((resource, spans), pid) in processes.into_iter().zip(1..) {
        events.push(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": resource.service}}));
        let mut devices = BTreeMap::<_, Vec<_>>::new();
        spans.into_iter().for_each(|span| devices.entry(&*span.device_id).or_default().push(span));
        for (device, spans) in devices {
            for (lane, number) in lanes(spans).into_iter().zip(1..) {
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

/// A span nests under its parent if it fits there alone, and otherwise takes a lane that is free.
fn lanes(mut spans: Vec<&SpanRecord>) -> Vec<Vec<&SpanRecord>> {
    spans.sort_by_key(|span| (span.start_unix_ns, Reverse(span.end_unix_ns)));
    let mut lanes: Vec<Vec<_>> = Vec::new();
    let mut free_from = BinaryHeap::<Reverse<(u64, usize)>>::new();
    // For each span: its lane, from when it has room for a child, and until when.
    let mut room = HashMap::<_, (usize, u64, u64)>::new();
    for span in spans {
        let (start, end) = (span.start_unix_ns, span.start_unix_ns + span.duration_ns());
        let lane = match span.parent_id.and_then(|parent| room.get_mut(&(span.trace_id, parent))) {
            Some((lane, from, until)) if *from <= start && end <= *until => {
                *from = end;
                *lane
            }
            _ => {
                let is_free = free_from.peek().is_some_and(|Reverse((from, _))| *from <= start);
                let lane = is_free
                    .then(|| free_from.pop())
                    .flatten()
                    .map_or(lanes.len(), |Reverse((_, lane))| lane);
                free_from.push(Reverse((end, lane)));
                lane
            }
        };
        room.insert((span.trace_id, span.span_id), (lane, start, end));
        lanes.resize_with(lanes.len().max(lane + 1), Vec::new);
        lanes[lane].push(span);
    }
    lanes
}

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
    args.extend(
        fields
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(key, text)| (format!("ringtap.{key}"), json!(text))),
    );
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
