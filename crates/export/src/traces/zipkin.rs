//! Converts spans to Zipkin's version 2 JSON.

use std::io::{self, Write};

use ringtap_model::spans::{SpanKind, SpanRecord};
use serde_json::{Map, Value, json};

use super::json::{in_memory, to_object, write_array, write_value};
use crate::span_fields::{DESCRIPTION_KEY, STATUS_CODE_KEY, tags_of};

pub(super) fn write<'a>(
    output: &mut impl Write,
    spans: impl Iterator<Item = &'a SpanRecord>,
) -> io::Result<()> {
    write_array(output, spans, |output, span| write_value(output, &convert(span)))
}

/// Returns the body of one request.
pub(super) fn encode(spans: &[&SpanRecord]) -> Vec<u8> {
    in_memory(|body| write(body, spans.iter().copied()))
}

fn convert(span: &SpanRecord) -> Value {
    let process = span.resource.attributes.iter().map(|(key, value)| (&**key, value.clone()));
    let mut tags: Map<_, _> = process
        .chain(tags_of(span))
        .map(|(key, value)| (key.into(), json!(value.to_string())))
        .collect();
    if span.status.is_failure() {
        let error = if span.message.is_empty() { span.status.name() } else { &span.message };
        tags.insert(STATUS_CODE_KEY.into(), json!("ERROR"));
        tags.insert("error".into(), json!(error));
    } else if !span.message.is_empty() {
        tags.insert(DESCRIPTION_KEY.into(), json!(span.message));
    }
    let annotations = span.events.iter().map(|event| {
        let value = if event.attributes.is_empty() {
            event.name.clone()
        } else {
            format!("{}: {}", json!(event.name), json!(to_object(&event.attributes)))
        };
        json!({"timestamp": event.unix_ns / 1000, "value": value})
    });
    let mut zipkin = json!({
        "traceId": span.trace_id.to_string(),
        "id": span.span_id.to_string(),
        "name": span.name,
        "timestamp": span.start_unix_ns / 1000,
        "duration": (span.duration_ns() / 1000).max(1),
        "localEndpoint": {"serviceName": span.resource.service},
        "annotations": Value::from_iter(annotations),
        "tags": tags,
    });
    if let Some(parent) = span.parent_id {
        zipkin["parentId"] = json!(parent.to_string());
    }
    if span.kind != SpanKind::Internal {
        zipkin["kind"] = json!(span.kind.name().to_uppercase());
    }
    zipkin
}
