//! The OpenTelemetry protocol (OTLP) over HTTP, encoded as protobuf or JSON.

mod metrics;
mod parse;
mod settings;
pub(crate) mod traces;

use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
pub use parse::read_json;
use ringtap_model::spans::{SpanRecord, Value};
pub use settings::{Settings, Signal};

pub use crate::http::Delivery;
use crate::http::{Item, Sender};
use crate::metrics::Snapshot;
use crate::{Cancellation, Endpoint, Error};

/// How requests are encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Protocol {
    /// `http/protobuf`.
    #[default]
    Protobuf,
    /// `http/json`.
    Json,
}

impl Protocol {
    fn content_type(self) -> &'static str {
        if self == Self::Json { "application/json" } else { "application/x-protobuf" }
    }
}

fn to_json(request: &impl serde::Serialize) -> serde_json::Value {
    // Serializing can't fail, because a request has no map with keys that JSON can't hold.
    let mut json = serde_json::to_value(request).unwrap_or_default();
    remove_nulls(&mut json);
    json
}

/// Removes null fields, because the OpenTelemetry Collector refuses a null for an unset field.
fn remove_nulls(json: &mut serde_json::Value) {
    match json {
        serde_json::Value::Object(object) => {
            object.retain(|_, value| !value.is_null());
            for value in object.values_mut() {
                remove_nulls(value);
            }
        }
        serde_json::Value::Array(items) => {
            for item in items {
                remove_nulls(item);
            }
        }
        _ => {}
    }
}

/// Sends one signal, metrics or traces, to one collector. [`Settings::client`] creates it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Client {
    /// Where requests are sent.
    pub endpoint: Endpoint,
    /// How requests are encoded.
    pub protocol: Protocol,
    /// The resource attributes from `OTEL_RESOURCE_ATTRIBUTES` and `OTEL_SERVICE_NAME`. The
    /// attributes of a span's own process override these.
    pub resource: Vec<(String, String)>,
}

impl Client {
    /// Sends every series, in as many requests as are needed. After a refusal or a partial success it
    /// still sends the remaining requests, and then returns an error that says how many data points
    /// arrived.
    pub fn send_metrics(
        &self,
        snapshot: &Snapshot,
        cancellation: &Cancellation,
    ) -> Result<(), Error> {
        let sender = Sender {
            endpoint: &self.endpoint,
            content_type: self.protocol.content_type(),
            encode: |points: &[metrics::Point]| {
                metrics::encode(self.protocol, points, snapshot.unix_ns, &self.resource)
            },
            cancellation,
        };
        sender.send_all(metrics::points(snapshot))
    }

    /// Sends as many of the first spans as fit in one request, and says what became of them. To send
    /// them all, call it again with the spans that are not settled.
    ///
    /// It settles at least one span, unless the collector is unavailable or the call is cancelled.
    pub fn deliver_spans(&self, spans: &[SpanRecord], cancellation: &Cancellation) -> Delivery {
        let first = Vec::from_iter(spans.iter().take(<&SpanRecord>::MAX_PER_REQUEST));
        span_sender(&self.endpoint, self.protocol, &self.resource, cancellation).send_first(&first)
    }

    /// Sends spans, in as many requests as are needed. If there are no spans, it sends nothing.
    ///
    /// Some spans may have arrived even if it fails. To retry without sending any span twice, use
    /// [`deliver_spans`](Self::deliver_spans).
    pub fn send_spans(
        &self,
        spans: &[SpanRecord],
        cancellation: &Cancellation,
    ) -> Result<(), Error> {
        span_sender(&self.endpoint, self.protocol, &self.resource, cancellation)
            .send_all(spans.iter())
    }
}

/// Returns a sender of spans. `resource` has the attributes to add to each process that lacks them.
pub(crate) fn span_sender<'a>(
    endpoint: &'a Endpoint,
    protocol: Protocol,
    resource: &'a [(String, String)],
    cancellation: &'a Cancellation,
) -> Sender<'a, impl Fn(&[&SpanRecord]) -> Vec<u8>> {
    let encode = move |spans: &[&SpanRecord]| traces::encode(protocol, spans, resource);
    Sender { endpoint, content_type: protocol.content_type(), encode, cancellation }
}

pub(crate) const SCOPE_NAME: &str = "ringtap";

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope {
        name: SCOPE_NAME.into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    })
}

fn key_value(key: &str, value: &Value) -> KeyValue {
    let value = match *value {
        Value::Integer(integer) => any_value::Value::IntValue(integer),
        Value::Float(float) => any_value::Value::DoubleValue(float),
        Value::Bool(bool) => any_value::Value::BoolValue(bool),
        _ => any_value::Value::StringValue(value.to_string()),
    };
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

/// Returns `own`, extended with each entry of `defaults` whose key is not yet present.
fn with_defaults(
    mut own: Vec<KeyValue>,
    defaults: &[(impl AsRef<str>, impl AsRef<str>)],
) -> Vec<KeyValue> {
    for (key, value) in defaults {
        if own.iter().all(|known| known.key != key.as_ref()) {
            own.push(key_value(key.as_ref(), &value.as_ref().into()));
        }
    }
    own
}
