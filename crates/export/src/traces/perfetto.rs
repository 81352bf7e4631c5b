//! Converts spans to Chrome's trace JSON, with a track for each device of each process.
//!
//! Perfetto drops a slice that partly overlaps another slice on its track. So such spans are put on
//! extra tracks, which are called lanes here.
//!
//! Times are relative to the earliest span or event, because a float of microseconds since 1970
//! would lose its fraction.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::fmt;
use std::io::{self, Write};

use ringtap_model::spans::SpanRecord;
use serde_json::{Map, Value, json};

use super::json::{to_json, to_object, write_value};
use crate::span_fields::{by_process, tags_of};

pub(super) fn write<'a>(
    output: &mut impl Write,
    spans: impl Iterator<Item = &'a SpanRecord>,
) -> io::Result<()> {
    let processes = by_process(spans);
    let spans = processes.iter().flat_map(|(_, spans)| spans);
    let times = spans
        .flat_map(|span| span.events.iter().map(|event| event.unix_ns).chain([span.start_unix_ns]));
    let origin = times.min().unwrap_or(0);
    let mut last_track = processes.len();
    output.write_all(br#"{"traceEvents":["#)?;
    for ((resource, spans), pid) in processes.into_iter().zip(1..) {
        if pid > 1 {
            output.write_all(b",")?;
        }
        let arguments = json!({
            "name": resource.process_name(),
            "ringtap.service": resource.service,
            "ringtap.resource": to_object(&resource.attributes),
        });
        write_value(
            output,
            &json!({"ph": "M", "name": "process_name", "pid": pid, "args": arguments}),
        )?;
        let mut devices = BTreeMap::<_, Vec<_>>::new();
        for span in spans {
            devices.entry(&*span.device_id).or_default().push(span);
        }
        for (device, spans) in devices {
            for (lane, number) in assign_lanes(spans).into_iter().zip(1..) {
                last_track += 1;
                let device = if device.is_empty() { "host" } else { device };
                let name = if number == 1 { device.into() } else { format!("{device} ({number})") };
                output.write_all(b",")?;
                write_value(
                    output,
                    &json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": last_track, "args": {"name": name}}),
                )?;
                let track = format!(r#""pid":{pid},"tid":{last_track}"#);
                lane.into_iter().try_for_each(|span| write_span(output, span, &track, origin))?;
            }
        }
    }
    write!(output, r#"],"displayTimeUnit":"ns","otherData":{{"origin_unix_ns":"{origin}"}}}}"#)
}

const MIN_ROOMS: usize = 1024;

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
    let mut prune_at = MIN_ROOMS;
    for span in spans {
        if rooms.len() >= prune_at {
            // A span that has ended has no room for any that come later.
            rooms.retain(|_, room| room.until >= span.start_unix_ns);
            prune_at = MIN_ROOMS.max(2 * rooms.len());
        }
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

/// Writes a slice for the span, and then an instant for each of its events.
fn write_span(
    output: &mut impl Write,
    span: &SpanRecord,
    track: &str,
    origin: u64,
) -> io::Result<()> {
    let mut args: Map<_, _> =
        tags_of(span).map(|(key, value)| (key.into(), to_json(&value))).collect();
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
    let (kind, start) = (span.kind.name(), micros(span.start_unix_ns - origin));
    let duration = micros(span.duration_ns());
    let members = format_args!(r#""ph":"X","cat":"{kind}",{track},"ts":{start},"dur":{duration}"#);
    write_event(output, members, &span.name, args)?;
    span.events.iter().try_for_each(|event| {
        let time = micros(event.unix_ns - origin);
        let members = format_args!(r#""ph":"i","s":"t",{track},"ts":{time}"#);
        write_event(output, members, &event.name, to_object(&event.attributes))
    })
}

fn write_event(
    output: &mut impl Write,
    members: fmt::Arguments,
    name: &str,
    arguments: Map<String, Value>,
) -> io::Result<()> {
    write!(output, r#",{{{members},"name":"#)?;
    write_value(output, &name)?;
    output.write_all(br#","args":"#)?;
    write_value(output, &arguments)?;
    output.write_all(b"}")
}

/// Returns microseconds as exact decimal text, however many there are.
fn micros(ns: u64) -> String {
    format!("{}.{:03}", ns / 1000, ns % 1000)
}
