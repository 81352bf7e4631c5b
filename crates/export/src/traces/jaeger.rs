//! Converts traces to the JSON of Jaeger's query API, which is what its UI loads from a file.

use std::cmp::Reverse;
use std::io::{self, Write};

use ringtap_model::spans::{Attribute, SpanRecord};
use serde_json::{Map, Value, json};

use super::json::{to_json, write_array, write_value};
use crate::span_fields::{DESCRIPTION_KEY, by_process, tags_of};

pub(super) fn write<'a>(
    output: &mut impl Write,
    spans: impl Iterator<Item = &'a SpanRecord>,
) -> io::Result<()> {
    // Parts of one trace may have been completed separately. Jaeger needs them as one trace.
    let mut spans = Vec::from_iter(spans);
    spans.sort_by_key(|it| (it.trace_id, it.start_unix_ns, Reverse(it.end_unix_ns), it.span_id));
    let mut traces = Vec::from_iter(spans.chunk_by(|one, next| one.trace_id == next.trace_id));
    traces.sort_by_key(|trace| trace[0].start_unix_ns);
    output.write_all(br#"{"data":"#)?;
    write_array(output, traces, write_trace)?;
    output.write_all(b"}")
}

fn write_trace(output: &mut impl Write, trace: &[&SpanRecord]) -> io::Result<()> {
    let groups = by_process(trace.iter().copied());
    let ids = Vec::from_iter((1..=groups.len()).map(|number| format!("p{number}")));
    let spans =
        groups.iter().zip(&ids).flat_map(|((_, spans), id)| spans.iter().map(move |it| (it, id)));
    write!(output, r#"{{"traceID":"{}","spans":"#, trace[0].trace_id)?;
    write_array(output, spans, |output, (span, id)| write_value(output, &convert_span(span, id)))?;
    let processes = groups.iter().zip(ids).map(|((resource, _), id)| {
        let tags = tags(resource.attributes.iter().map(|(key, value)| (&**key, value.clone())));
        (id, json!({"serviceName": resource.service, "tags": tags}))
    });
    output.write_all(br#","processes":"#)?;
    write_value(output, &Map::from_iter(processes))?;
    output.write_all(b"}")
}

fn convert_span(span: &SpanRecord, process: &str) -> Value {
    let trace_id = span.trace_id.to_string();
    let parent = span
        .parent_id
        .map(|id| json!({"refType": "CHILD_OF", "traceID": trace_id, "spanID": id.to_string()}));
    let standard = [
        Some(("span.kind", span.kind.name().into())),
        span.status.is_failure().then_some(("error", true.into())),
        (!span.message.is_empty()).then(|| (DESCRIPTION_KEY, span.message.as_str().into())),
    ];
    let logs = span.events.iter().map(|event| {
        let own = event.attributes.iter().map(|(key, value)| (&**key, value.clone()));
        let fields = tags([("event", event.name.as_str().into())].into_iter().chain(own));
        json!({"timestamp": event.unix_ns / 1000, "fields": fields})
    });
    json!({
        "traceID": trace_id,
        "spanID": span.span_id.to_string(),
        "operationName": span.name,
        "references": Value::from_iter(parent),
        "startTime": span.start_unix_ns / 1000,
        "duration": span.duration_ns() / 1000,
        "tags": tags(tags_of(span).chain(standard.into_iter().flatten())),
        "logs": Value::from_iter(logs),
        "processID": process,
    })
}

fn tags<'a>(attributes: impl Iterator<Item = Attribute<'a>>) -> Value {
    let tag = |(key, value): Attribute| {
        let value = to_json(&value);
        let kind = match &value {
            Value::Bool(_) => "bool",
            Value::Number(number) if number.is_f64() => "float64",
            Value::Number(_) => "int64",
            _ => "string",
        };
        json!({"key": key, "type": kind, "value": value})
    };
    attributes.map(tag).collect()
}
