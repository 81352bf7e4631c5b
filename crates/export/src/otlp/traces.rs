//! Converts spans to an OTLP request.

use std::io::{self, Write};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1 as proto;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use prost::Message;
use ringtap_model::spans::{SpanRecord, SpanStatus};
use ringtap_model::text::non_finite_name;
use serde_json::{Value, json};

use super::{Protocol, key_value, scope, with_defaults};
use crate::span_fields::{attributes_of, by_process};
use crate::traces::json::{in_memory, write_array, write_value};

/// Protobuf puts a message's length before it, so a process's spans are encoded in parts of this many.
const SPANS_PER_PART: usize = 1024;

/// Returns the body of one request.
pub(crate) fn encode(
    protocol: Protocol,
    spans: &[&SpanRecord],
    defaults: &[(String, String)],
) -> Vec<u8> {
    in_memory(|body| write(body, protocol, spans.iter().copied(), defaults))
}

/// Writes one request for all the spans. `defaults` are resource attributes, which are added to each
/// process that lacks their keys.
pub(crate) fn write<'a>(
    output: &mut impl Write,
    protocol: Protocol,
    spans: impl IntoIterator<Item = &'a SpanRecord>,
    defaults: &[(String, String)],
) -> io::Result<()> {
    let groups = by_process(spans);
    let processes = groups.iter().map(|(resource, spans)| {
        let service = key_value("service.name", &resource.service.as_str().into());
        let own = resource.attributes.iter().map(|(key, value)| key_value(key, value));
        (with_defaults([service].into_iter().chain(own).collect(), defaults), spans)
    });
    if protocol == Protocol::Json {
        output.write_all(br#"{"resourceSpans":"#)?;
        write_array(output, processes, |output, (process, spans)| {
            write_json(output, &process, spans)
        })?;
        return output.write_all(b"}");
    }
    // Requests in a row are one request.
    for (attributes, spans) in processes {
        for spans in spans.chunks(SPANS_PER_PART) {
            let spans = spans.iter().copied().map(convert).collect();
            let part = proto::ResourceSpans {
                resource: Some(Resource { attributes: attributes.clone(), ..Default::default() }),
                scope_spans: vec![proto::ScopeSpans {
                    scope: scope(),
                    spans,
                    ..Default::default()
                }],
                ..Default::default()
            };
            output.write_all(
                &ExportTraceServiceRequest { resource_spans: vec![part] }.encode_to_vec(),
            )?;
        }
    }
    Ok(())
}

fn write_json(
    output: &mut impl Write,
    process: &[KeyValue],
    spans: &[&SpanRecord],
) -> io::Result<()> {
    output.write_all(br#"{"resource":"#)?;
    let attributes = attributes_json(process);
    write_value(
        output,
        &json!({"attributes": attributes, "droppedAttributesCount": 0, "entityRefs": []}),
    )?;
    output.write_all(br#","scopeSpans":[{"scope":"#)?;
    write_value(output, &scope())?;
    output.write_all(br#","spans":"#)?;
    write_array(output, spans, |output, span| write_value(output, &span_json(span)))?;
    output.write_all(br#","schemaUrl":""}],"schemaUrl":""}"#)
}

fn span_json(record: &SpanRecord) -> Value {
    let span = convert(record);
    let events = span.events.iter().map(|event| {
        json!({
            "timeUnixNano": event.time_unix_nano.to_string(),
            "name": event.name,
            "attributes": attributes_json(&event.attributes),
            "droppedAttributesCount": 0,
        })
    });
    let status = span.status.unwrap_or_default();
    json!({
        "traceId": record.trace_id.to_string(),
        "spanId": record.span_id.to_string(),
        "traceState": "",
        "parentSpanId": record.parent_id.map(|id| id.to_string()).unwrap_or_default(),
        "flags": 0,
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": span.start_time_unix_nano.to_string(),
        "endTimeUnixNano": span.end_time_unix_nano.to_string(),
        "attributes": attributes_json(&span.attributes),
        "droppedAttributesCount": span.dropped_attributes_count,
        "events": Value::from_iter(events),
        "droppedEventsCount": span.dropped_events_count,
        "links": [],
        "droppedLinksCount": 0,
        "status": {"message": status.message, "code": status.code},
    })
}

/// Protobuf's JSON has words for NaN and the infinities, which `serde_json` would write as null.
fn attributes_json(attributes: &[KeyValue]) -> Value {
    let convert = |pair: &KeyValue| {
        let word = match pair.value.as_ref().and_then(|value| value.value.as_ref()) {
            Some(any_value::Value::DoubleValue(float)) => non_finite_name(*float),
            _ => None,
        };
        let value = word.map_or_else(|| json!(pair.value), |word| json!({"doubleValue": word}));
        json!({"key": pair.key, "value": value})
    };
    attributes.iter().map(convert).collect()
}

fn convert(span: &SpanRecord) -> proto::Span {
    let code = match span.status {
        SpanStatus::Ok => StatusCode::Ok,
        status if status.is_failure() => StatusCode::Error,
        _ => StatusCode::Unset,
    };
    let events = span.events.iter().map(|event| proto::span::Event {
        time_unix_nano: event.unix_ns,
        name: event.name.clone(),
        attributes: event.attributes.iter().map(|(key, value)| key_value(key, value)).collect(),
        ..Default::default()
    });
    proto::Span {
        trace_id: span.trace_id.0.to_be_bytes().into(),
        span_id: span.span_id.0.to_be_bytes().into(),
        parent_span_id: span.parent_id.map(|id| id.0.to_be_bytes().into()).unwrap_or_default(),
        name: span.name.clone(),
        // OTLP has the same kinds in the same order, but numbers them from 1.
        kind: span.kind as i32 + 1,
        start_time_unix_nano: span.start_unix_ns,
        end_time_unix_nano: span.end_unix_ns,
        attributes: attributes_of(span).map(|(key, value)| key_value(key, &value)).collect(),
        dropped_attributes_count: span.dropped_attributes,
        events: events.collect(),
        dropped_events_count: span.dropped_events,
        status: Some(proto::Status { message: span.message.clone(), code: code.into() }),
        ..Default::default()
    }
}
