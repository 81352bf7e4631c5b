//! Turns the attributes that stand for a span's own fields back into those fields.

use ringtap_model::spans::{Resource, SpanKind, SpanRecord, SpanStatus, Value};

use super::collected::Attributes;
use crate::span_fields::{
    CORRELATION_KEY, DESCRIPTION_KEY, DEVICE_KEY, DROPPED_ATTRIBUTES_KEY, DROPPED_EVENTS_KEY,
    STATUS_CODE_KEY, STATUS_KEY, THREAD_KEY,
};

/// Returns a process with this service name, or else with the one among its attributes.
pub(super) fn resource(service: &str, attributes: Attributes) -> Resource {
    let mut resource = Resource::default();
    resource.attributes = attributes;
    resource.service = match service {
        "" => take(&mut resource.attributes, "service.name").unwrap_or("unknown_service".into()),
        _ => service.into(),
    };
    resource
}

/// Parses a kind's name in any format's spelling, such as `SPAN_KIND_SERVER` or `server`.
pub(super) fn kind(name: &str) -> Option<SpanKind> {
    SpanKind::from_name(name.trim().to_ascii_lowercase().trim_start_matches("span_kind_"))
}

/// Sets the device, the correlation id and any status that the formats lack.
pub(super) fn take_fields(span: &mut SpanRecord) {
    let attributes = &mut span.attributes;
    let device_keys = [DEVICE_KEY, "device_id", "gpu.id"];
    if let Some(device) = device_keys.iter().find_map(|key| take(attributes, key)) {
        span.device_id = device;
    }
    if let Some(id) = take(attributes, CORRELATION_KEY) {
        span.correlation_id = id;
    }
    if let Some(status) = take(attributes, STATUS_KEY).and_then(|it| SpanStatus::from_name(&it)) {
        span.status = status;
    }
}

/// Does what [`take_fields`] does, after it has read the tags that OpenTelemetry defines for formats
/// other than OTLP.
pub(super) fn take_tags(span: &mut SpanRecord) {
    let attributes = &mut span.attributes;
    if take(attributes, STATUS_CODE_KEY).is_some_and(|code| code.eq_ignore_ascii_case("error")) {
        span.status = SpanStatus::Error;
    }
    if let Some(message) = take(attributes, DESCRIPTION_KEY) {
        span.message = message;
    }
    span.dropped_attributes = take_number(attributes, DROPPED_ATTRIBUTES_KEY).unwrap_or(0);
    span.dropped_events = take_number(attributes, DROPPED_EVENTS_KEY).unwrap_or(0);
    span.thread_id = take_number(attributes, THREAD_KEY);
    take_fields(span);
}

/// Removes the last attribute with this key, and returns its value as text.
pub(super) fn take(attributes: &mut Attributes, key: &str) -> Option<String> {
    take_if(attributes, key, |value| Some(value.to_string()))
}

fn take_number(attributes: &mut Attributes, key: &str) -> Option<u32> {
    take_if(attributes, key, |value| value.to_string().parse().ok())
}

/// Removes the last attribute with this key, if `convert` accepts its value.
pub(super) fn take_if<T>(
    attributes: &mut Attributes,
    key: &str,
    convert: impl FnOnce(&Value) -> Option<T>,
) -> Option<T> {
    let index = attributes.iter().rposition(|(known, _)| known == key)?;
    let converted = convert(&attributes[index].1)?;
    attributes.remove(index);
    Some(converted)
}

/// Sets a span's times. With no duration, it is a span that was never finished.
pub(super) fn set_times(span: &mut SpanRecord, start_ns: u64, duration_ns: Option<u64>) {
    span.start_unix_ns = start_ns;
    span.end_unix_ns = start_ns.saturating_add(duration_ns.unwrap_or(0));
    if duration_ns.is_none() && span.status == SpanStatus::Ok {
        span.status = SpanStatus::Unfinished;
    }
}
