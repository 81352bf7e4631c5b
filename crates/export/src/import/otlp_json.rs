//! Reads OTLP/JSON. Enums may be names or numbers, and ids may be hex or base64.

use ringtap_model::spans::{Resource, SpanEvent, SpanRecord, Value};

use super::collected::{Attributes, Collected, Line, no_valid};
use super::json::{Json, Object, is_key};
use super::otlp_protobuf::{finish_span, kind_of_number, take_threads};
use super::scanner::{Scanner, Stop};
use super::{conventions, ids};

pub(super) const SCOPES_KEYS: [&str; 2] = ["scopeSpans", "instrumentationLibrarySpans"];

/// Reads the spans of one process.
pub(super) fn read_resource_spans(
    scanner: &mut Scanner,
    collected: &mut Collected,
) -> Result<(), Stop> {
    let first = collected.len();
    let mut process = None;
    let outcome = scanner.each_member(|scanner, key| {
        if SCOPES_KEYS.iter().any(|wanted| is_key(key, wanted)) {
            return read_scopes(scanner, collected);
        } else if key != "resource" {
            return scanner.skip_value();
        }
        let text = scanner.value()?.filter(|text| text == "null" || Object::parse(text).is_ok());
        process = Some(resource(Json(&text.ok_or(Stop::Expected("a valid resource"))?)));
        Ok(())
    });
    if let Some(process) = process {
        collected.assign(first, process)?;
    }
    outcome
}

pub(super) fn resource(json: Json) -> Resource {
    conventions::resource("", attributes(&json.object()))
}

pub(super) fn read_scopes(scanner: &mut Scanner, collected: &mut Collected) -> Result<(), Stop> {
    scanner.each_item(|scanner| {
        let first = collected.len();
        let mut scope = String::new();
        let outcome = scanner.each_member(|scanner, key| match key {
            "scope" => {
                scope = Json(&scanner.value()?.unwrap_or_default()).object().text("name").into();
                Ok(())
            }
            "spans" => scanner.each_item(|scanner| {
                let (line, text) = scanner.span()?;
                let span = Object::of_span(&text).and_then(|json| parse_span(&json, collected));
                Ok(collected.add_or_skip(span, Line(line))?)
            }),
            _ => scanner.skip_value(),
        });
        take_threads(&scope, &mut collected.spans[first..]);
        outcome
    })
}

fn parse_span(json: &Object, collected: &Collected) -> Result<SpanRecord, String> {
    let mut span = collected.new_span();
    let name = json.text("name");
    let [trace, own, parent] = ["traceId", "spanId", "parentSpanId"].map(|key| json.text(key));
    ids::set(&mut span, [&trace, &own, &parent]).map_err(|key| no_valid(&name, key))?;
    let number = |key| integer(json.get(key)).ok_or_else(|| no_valid(&name, key));
    let dropped = |key| number(key).map(|count| count.try_into().unwrap_or(u32::MAX));
    span.start_unix_ns = number("startTimeUnixNano")?;
    span.end_unix_ns = number("endTimeUnixNano")?;
    span.dropped_attributes = dropped("droppedAttributesCount")?;
    span.dropped_events = dropped("droppedEventsCount")?;
    span.name = name.into();
    let kind = json.get("kind");
    span.kind = match kind.whole() {
        Some(number) => kind_of_number(number),
        None => conventions::kind(&kind.text()).unwrap_or_default(),
    };
    span.attributes = attributes(json);
    span.events = json.get("events").objects().map(|event| parse_event(&event)).collect();
    let status = json.get("status").object();
    span.message = status.text("message").into();
    let has_failed =
        ["2", "STATUS_CODE_ERROR"].contains(&&*status.get("code").word().to_ascii_uppercase());
    Ok(finish_span(span, has_failed))
}

fn parse_event(json: &Object) -> SpanEvent {
    let mut event = SpanEvent::default();
    event.name = json.text("name").into();
    event.attributes = attributes(json);
    event.unix_ns = integer(json.get("timeUnixNano")).unwrap_or(0);
    event
}

/// Parses a 64-bit integer, which is 0 if it is missing. Some JavaScript SDKs write its two halves.
fn integer(json: Json) -> Option<u64> {
    if json.is_null() {
        return Some(0);
    }
    json.whole().or_else(|| {
        let halves = json.object();
        let half = |key| Some(u64::from(halves.text(key).parse::<i64>().ok()? as u32));
        Some(half("high")? << 32 | half("low")?)
    })
}

fn attributes(owner: &Object) -> Attributes {
    let pairs = owner.get("attributes").objects();
    let mut attributes: Attributes =
        pairs.map(|pair| (pair.text("key").into(), parse_value(pair.get("value")))).collect();
    attributes.shrink_to_fit();
    attributes
}

/// Parses an attribute's value. An array, a map or bytes become their JSON text.
fn parse_value(json: Json) -> Value<'static> {
    let variants = json.object();
    let mut set = variants.members().filter(|(_, value)| !value.is_null());
    let typed = set.find_map(|(key, value)| match value.text() {
        text if is_key(key, "stringValue") => Some(text.into_owned().into()),
        text if is_key(key, "boolValue") => text.parse().map(Value::Bool).ok(),
        _ if is_key(key, "intValue") => value.word().parse().map(Value::Integer).ok(),
        text if is_key(key, "doubleValue") => text.parse().map(Value::Float).ok(),
        _ => None,
    });
    typed.unwrap_or_else(|| json.text().into_owned().into())
}
