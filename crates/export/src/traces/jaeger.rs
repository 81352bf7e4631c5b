//! Converts traces to the JSON of Jaeger's query API, which is what its UI loads from a file.

use std::sync::Arc;

use ringtap_model::spans::{Attribute, SpanRecord, Trace};
use serde_json::{Map, Value, json};

use super::to_json;
use crate::span_fields::{attributes_of, by_process};

pub(super) fn document(traces: &[Arc<Trace>]) -> Value {
    // Parts of one trace may have been completed separately. Jaeger needs them as one trace.
    let traces = Trace::group(traces.iter().flat_map(|trace| trace.spans.iter().cloned()));
    json!({"data": Value::from_iter(traces.iter().map(convert_trace))})
}

fn convert_trace(trace: &Trace) -> Value {
    let mut processes = Map::new();
    let mut spans = Vec::new();
    for ((resource, process_spans), number) in by_process(&trace.spans).into_iter().zip(1..) {
        let id = format!("p{number}");
        spans.extend(process_spans.into_iter().map(|span| convert_span(span, &id)));
        let tags = tags(resource.attributes.iter().map(|(key, value)| (&**key, value.clone())));
        processes.insert(id, json!({"serviceName": resource.service, "tags": tags}));
    }
    json!({"traceID": trace.trace_id.to_string(), "spans": spans, "processes": processes})
}

fn convert_span(span: &SpanRecord, process: &str) -> Value {
    let trace_id = span.trace_id.to_string();
    let parent = span
        .parent_id
        .map(|id| json!({"refType": "CHILD_OF", "traceID": trace_id, "spanID": id.to_string()}));
    let standard = [
        Some(("span.kind", span.kind.name().into())),
        span.status.is_failure().then_some(("error", true.into())),
        (!span.message.is_empty())
            .then(|| ("otel.status_description", span.message.as_str().into())),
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
        "tags": tags(attributes_of(span).chain(standard.into_iter().flatten())),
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
