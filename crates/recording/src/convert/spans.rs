//! Spans, whose attributes and events are stored as JSON.

use std::sync::Arc;

use foldhash::HashMap;
use ringtap_model::spans::{
    Resource, SpanEvent, SpanId, SpanKind, SpanRecord, SpanStatus, TraceId, Value,
};
use ringtap_model::text::non_finite_name;
use serde_json::{Value as Json, json};

use crate::{SpanRow, Text};

type Attributes = Vec<(String, Value<'static>)>;

/// JSON has no NaN or infinity, so such a number is an object with this key.
const NON_FINITE_KEY: &str = "float";

fn to_json(attributes: &Attributes) -> Json {
    let convert = |value: &Value| match value {
        Value::Integer(integer) => json!(integer),
        Value::Bool(bool) => json!(bool),
        Value::Float(float) => match non_finite_name(*float) {
            Some(name) => json!({ NON_FINITE_KEY: name }),
            None => json!(float),
        },
        text => json!(text.to_string()),
    };
    attributes.iter().map(|(key, value)| (key.clone(), convert(value))).collect()
}

fn from_json(json: Json) -> Option<Attributes> {
    let convert = |json: Json| match json {
        Json::String(text) => Some(text.into()),
        Json::Bool(bool) => Some(bool.into()),
        Json::Number(number) => {
            number.as_i64().map(Value::from).or(number.as_f64().map(Value::from))
        }
        other => other.get(NON_FINITE_KEY)?.as_str()?.parse().ok().map(Value::Float),
    };
    let Json::Object(pairs) = json else { return None };
    pairs.into_iter().map(|(key, value)| Some((key, convert(value)?))).collect()
}

fn parse_event(mut json: Json) -> Option<SpanEvent> {
    let mut event = SpanEvent::default();
    event.name = json.get("name")?.as_str()?.into();
    event.unix_ns = json.get("unix_ns")?.as_u64()?;
    event.attributes = from_json(json.get_mut("attributes")?.take())?;
    Some(event)
}

/// Converts each ring's resource once, so that its spans share the result.
#[derive(Debug, Default)]
pub struct Resources {
    /// The key is the ring's id.
    decoded: HashMap<Text, Arc<Resource>>,
    last_encoded: Option<(Arc<Resource>, Text, Text)>,
}

impl Resources {
    /// Returns the columns `service` and `resource`.
    fn encode(&mut self, resource: &Arc<Resource>) -> (Text, Text) {
        self.last_encoded.take_if(|(known, ..)| !Arc::ptr_eq(known, resource));
        let (_, service, json) = self.last_encoded.get_or_insert_with(|| {
            let json = to_json(&resource.attributes).to_string();
            (resource.clone(), resource.service.as_str().into(), json.into())
        });
        (service.clone(), json.clone())
    }

    fn decode(&mut self, row: &SpanRow) -> Option<Arc<Resource>> {
        if let Some(known) = self.decoded.get(&row.ring_id) {
            return Some(known.clone());
        }
        let mut resource = Resource::default();
        resource.service = row.service.to_string();
        resource.attributes = from_json(serde_json::from_str(&row.resource).ok()?)?;
        Some(self.decoded.entry(row.ring_id.clone()).or_insert(resource.into()).clone())
    }
}

impl SpanRow {
    /// Fills in the row from a span.
    pub fn with_span(self, span: &SpanRecord, resources: &mut Resources) -> Self {
        let (service, resource) = resources.encode(&span.resource);
        let event = |SpanEvent { name, unix_ns, attributes, .. }: &SpanEvent| json!({ "name": name, "unix_ns": unix_ns, "attributes": to_json(attributes) });
        Self {
            trace_id: span.trace_id.to_string().into(),
            span_id: span.span_id.to_string().into(),
            parent_id: span.parent_id.map(|id| id.to_string().into()),
            name: span.name.as_str().into(),
            kind: span.kind.name().into(),
            start_unix_ns: span.start_unix_ns,
            duration_ns: span.duration_ns(),
            status: span.status.name().into(),
            message: span.message.as_str().into(),
            device_id: span.device_id.as_str().into(),
            correlation_id: span.correlation_id.as_str().into(),
            thread_id: span.thread_id,
            service,
            resource,
            attributes: to_json(&span.attributes).to_string().into(),
            events: Json::from_iter(span.events.iter().map(event)).to_string().into(),
            dropped_attributes: span.dropped_attributes,
            dropped_events: span.dropped_events,
            ..self
        }
    }

    /// Returns the span, or `None` if the row is damaged. The columns `attributes` and `events` need not
    /// have been read.
    pub fn span(&self, resources: &mut Resources) -> Option<SpanRecord> {
        let mut span = SpanRecord::of_resource(resources.decode(self)?);
        span.trace_id = TraceId::from_hex(&self.trace_id)?;
        span.span_id = SpanId::from_hex(&self.span_id)?;
        span.parent_id = self.parent_id.as_deref().and_then(SpanId::from_hex);
        span.name = self.name.to_string();
        span.device_id = self.device_id.to_string();
        span.correlation_id = self.correlation_id.to_string();
        span.kind = SpanKind::from_name(&self.kind)?;
        span.start_unix_ns = self.start_unix_ns;
        span.end_unix_ns = self.start_unix_ns.saturating_add(self.duration_ns);
        span.status = SpanStatus::from_name(&self.status)?;
        span.message = self.message.to_string();
        span.dropped_attributes = self.dropped_attributes;
        span.dropped_events = self.dropped_events;
        span.thread_id = self.thread_id;
        if !self.attributes.is_empty() {
            span.attributes = from_json(serde_json::from_str(&self.attributes).ok()?)?;
        }
        if !self.events.is_empty() {
            let events: Vec<Json> = serde_json::from_str(&self.events).ok()?;
            span.events = events.into_iter().map(parse_event).collect::<Option<_>>()?;
        }
        Some(span)
    }
}
