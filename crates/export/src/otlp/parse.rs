//! Parses OTLP/JSON from other tools.
//!
//! Those tools differ, so the parser is lenient. Numbers may be strings, enums may be names, keys
//! may be in snake case, and ids may be base64.

use std::io::BufRead;
use std::sync::Arc;

use base64::Engine;
use ringtap_model::spans::{
    Resource, SpanEvent, SpanId, SpanKind, SpanRecord, SpanStatus, TraceId, Value,
};
use serde_json::Value as Json;

use super::SCOPE_NAME;
use crate::Error;
use crate::span_fields::{CORRELATION_KEY, DEVICE_KEY, STATUS_KEY, THREAD_KEY};

type Attributes = Vec<(String, Value<'static>)>;

/// Parses OTLP/JSON, and appends its spans to `spans`.
///
/// The input is either one document, or one document on each line. After an error, the spans that
/// were parsed before it stay in `spans`.
pub fn read_json(mut input: impl BufRead, spans: &mut Vec<SpanRecord>) -> Result<(), Error> {
    if input.fill_buf().is_ok_and(|start| start.starts_with("\u{feff}".as_bytes())) {
        input.consume(3);
    }
    let documents = serde_json::Deserializer::from_reader(input).into_iter::<Json>();
    for (document, number) in documents.zip(1u64..) {
        let document = document.map_err(|error| Error::NotOtlp(error.to_string()))?;
        read_document(&document, spans)
            .map_err(|problem| Error::NotOtlp(format!("document {number}: {problem}")))?;
    }
    Ok(())
}

fn read_document(document: &Json, spans: &mut Vec<SpanRecord>) -> Result<(), String> {
    // A collector's file may also have lines of metrics and logs, which are skipped.
    let is_otlp = ["resourceSpans", "batches", "resourceMetrics", "resourceLogs"]
        .iter()
        .any(|key| field(document, key).is_array());
    let is_empty_object = document.as_object().is_some_and(|object| object.is_empty());
    if !is_otlp && !is_empty_object {
        return Err("it has no resourceSpans".into());
    }
    for group in list(document, "resourceSpans").chain(list(document, "batches")) {
        let mut resource = Resource::default();
        resource.attributes = parse_attributes(field(group, "resource"));
        resource.service =
            take(&mut resource.attributes, "service.name").unwrap_or("unknown_service".into());
        let resource = Arc::new(resource);
        let scopes = list(group, "scopeSpans").chain(list(group, "instrumentationLibrarySpans"));
        for scope in scopes {
            let is_ours = text(field(scope, "scope"), "name") == SCOPE_NAME;
            for json in list(scope, "spans") {
                let mut span = parse_span(json, &resource).map_err(|key| {
                    format!("the span {:?} has no valid {key}", text(json, "name"))
                })?;
                if is_ours {
                    take_thread(&mut span);
                }
                spans.push(span);
            }
        }
    }
    Ok(())
}

/// Moves the attribute that ringtap's export adds last back into the span's thread.
fn take_thread(span: &mut SpanRecord) {
    if let Some((key, Value::Integer(id))) = span.attributes.last()
        && key == THREAD_KEY
        && let Ok(id) = u32::try_from(*id)
    {
        span.thread_id = Some(id);
        span.attributes.pop();
    }
}

/// Parses one span. An error is the key whose value is missing or invalid.
fn parse_span(json: &Json, resource: &Arc<Resource>) -> Result<SpanRecord, &'static str> {
    let required_id =
        |key, bytes| parse_id(&text(json, key), bytes).filter(|&id| id != 0).ok_or(key);
    let number = |key| {
        let value = field(json, key);
        if value.is_null() { Ok(0) } else { as_u64(value).ok_or(key) }
    };
    let mut span = SpanRecord::default();
    span.trace_id = TraceId(required_id("traceId", 16)?);
    span.span_id = SpanId(required_id("spanId", 8)? as u64);
    let parent = parse_id(&text(json, "parentSpanId"), 8).ok_or("parentSpanId")?;
    span.parent_id = (parent != 0).then_some(SpanId(parent as u64));
    span.name = text(json, "name");
    span.resource = resource.clone();
    span.start_unix_ns = number("startTimeUnixNano")?;
    span.end_unix_ns = number("endTimeUnixNano")?;
    let named_kind =
        SpanKind::from_name(&text(json, "kind").trim_start_matches("SPAN_KIND_").to_lowercase());
    let numbered_kind = || SpanKind::from_number(as_u64(field(json, "kind"))?.checked_sub(1)?);
    span.kind = named_kind.or_else(numbered_kind).unwrap_or_default();
    span.attributes = parse_attributes(json);
    let device_keys = [DEVICE_KEY, "device_id", "gpu.id"];
    span.device_id =
        device_keys.iter().find_map(|key| take(&mut span.attributes, key)).unwrap_or_default();
    span.correlation_id = take(&mut span.attributes, CORRELATION_KEY).unwrap_or_default();
    let status = field(json, "status");
    let has_failed =
        as_u64(field(status, "code")) == Some(2) || text(status, "code") == "STATUS_CODE_ERROR";
    span.message = text(status, "message");
    let ringtap_status =
        take(&mut span.attributes, STATUS_KEY).and_then(|name| SpanStatus::from_name(&name));
    span.status = match ringtap_status {
        Some(status) => status,
        None if span.end_unix_ns == 0 && span.start_unix_ns > 0 => {
            span.end_unix_ns = span.start_unix_ns;
            SpanStatus::Unfinished
        }
        None if has_failed => SpanStatus::Error,
        None => SpanStatus::Ok,
    };
    let dropped = |key| number(key).map(|count| count.try_into().unwrap_or(u32::MAX));
    span.dropped_attributes = dropped("droppedAttributesCount")?;
    span.dropped_events = dropped("droppedEventsCount")?;
    span.events = list(json, "events").map(parse_event).collect();
    Ok(span)
}

fn parse_event(json: &Json) -> SpanEvent {
    let mut event = SpanEvent::default();
    event.name = text(json, "name");
    event.attributes = parse_attributes(json);
    event.unix_ns = as_u64(field(json, "timeUnixNano")).unwrap_or(0);
    event
}

fn parse_attributes(json: &Json) -> Attributes {
    list(json, "attributes")
        .map(|pair| (text(pair, "key"), parse_value(field(pair, "value"))))
        .collect()
}

/// Removes an attribute, and returns its value as text.
fn take(attributes: &mut Attributes, key: &str) -> Option<String> {
    let index = attributes.iter().position(|(known, _)| known == key)?;
    let (_, value) = attributes.remove(index);
    Some(value.to_string())
}

/// Parses an attribute's value. An array, a map or bytes become their JSON text.
fn parse_value(json: &Json) -> Value<'static> {
    fn number<T: std::str::FromStr>(json: &Json) -> Option<T> {
        json.as_str().map_or_else(|| json.to_string().parse().ok(), |text| text.parse().ok())
    }
    let text = field(json, "stringValue").as_str().map(|text| text.to_owned().into());
    text.or_else(|| field(json, "boolValue").as_bool().map(Value::Bool))
        .or_else(|| number(field(json, "intValue")).map(Value::Integer))
        .or_else(|| number(field(json, "doubleValue")).map(Value::Float))
        .unwrap_or_else(|| json.to_string().into())
}

/// Parses an id of `bytes` bytes. It may be hex, or base64 as in protobuf's own JSON encoding. An
/// empty id is zero.
fn parse_id(text: &str, bytes: usize) -> Option<u128> {
    if text.len() <= 2 * bytes && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Some(u128::from_str_radix(text, 16).unwrap_or(0));
    }
    let decoded = base64::engine::general_purpose::STANDARD.decode(text).ok()?;
    (decoded.len() == bytes).then(|| decoded.iter().fold(0, |id, &byte| id << 8 | u128::from(byte)))
}

/// Returns a `u64` from a JSON integer, string or float. A float's fraction is discarded.
pub(super) fn as_u64(json: &Json) -> Option<u64> {
    let float = || {
        json.as_f64()
            .filter(|float| (0.0..u64::MAX as f64).contains(float))
            .map(|float| float as u64)
    };
    json.as_u64().or_else(|| json.as_str()?.parse().ok()).or_else(float)
}

/// Returns the field with this camel-case name or its snake-case form, or null if there is none.
fn field<'a>(json: &'a Json, camel: &str) -> &'a Json {
    let is_snake =
        |key: &str| key.contains('_') && key.replace('_', "").eq_ignore_ascii_case(camel);
    let snake = || json.as_object()?.iter().find(|(key, _)| is_snake(key)).map(|(_, value)| value);
    json.get(camel).or_else(snake).unwrap_or(&Json::Null)
}

fn list<'a>(json: &'a Json, key: &str) -> std::slice::Iter<'a, Json> {
    field(json, key).as_array().map_or([].iter(), |items| items.iter())
}

fn text(json: &Json, key: &str) -> String {
    field(json, key).as_str().unwrap_or_default().into()
}
