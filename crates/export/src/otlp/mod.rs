//! The OpenTelemetry protocol (OTLP) over HTTP, encoded as protobuf or JSON.

mod metrics;
mod parse;
mod settings;
pub(crate) mod traces;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
pub use parse::read_json;
use prost::Message;
use ringtap_model::spans::{SpanRecord, Value};
pub use settings::{Settings, Signal};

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
    pub(crate) fn encode(self, request: &(impl Message + serde::Serialize)) -> Vec<u8> {
        match self {
            Self::Protobuf => request.encode_to_vec(),
            Self::Json => to_json(request).to_string().into(),
        }
    }

    /// Posts one request. A partial success is an error, and is not retried.
    pub(crate) fn post(
        self,
        endpoint: &Endpoint,
        body: &[u8],
        cancellation: &Cancellation,
    ) -> Result<(), Error> {
        let content_type =
            if self == Self::Json { "application/json" } else { "application/x-protobuf" };
        let reply = endpoint.post(body, content_type, cancellation)?;
        match partial_success(&reply).filter(|(rejected, _)| *rejected > 0) {
            Some((rejected, message)) => Err(Error::Partial {
                url: endpoint.to_string(),
                rejected,
                message: endpoint.quote(message.as_bytes()),
            }),
            None => Ok(()),
        }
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

/// Returns the number of rejected items and the error message, if the reply reports a partial
/// success. The reply may be JSON or protobuf.
fn partial_success(reply: &[u8]) -> Option<(u64, String)> {
    let Ok(json) = serde_json::from_slice::<serde_json::Value>(reply) else {
        // The replies for metrics and for traces have the same fields, so one type decodes both.
        let partial = ExportTraceServiceResponse::decode(reply).ok()?.partial_success?;
        return Some((partial.rejected_spans.try_into().ok()?, partial.error_message));
    };
    let partial = json.get("partialSuccess")?;
    let rejected = partial.get("rejectedSpans").or(partial.get("rejectedDataPoints"))?;
    let message = partial["errorMessage"].as_str().unwrap_or_default();
    Some((parse::as_u64(rejected)?, message.into()))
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

/// What became of the spans in one request. The first `delivered + lost` spans are settled, and must
/// not be sent again.
#[derive(Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// How many spans the collector accepted.
    pub delivered: usize,
    /// How many spans the collector refused for good.
    pub lost: usize,
    /// Why spans were lost, or why none were settled.
    pub error: Option<Error>,
}

impl Client {
    /// Sends every series, in as many requests as are needed. After a partial success it still
    /// sends the remaining requests, and then returns [`Error::Partial`].
    pub fn send_metrics(
        &self,
        snapshot: &Snapshot,
        cancellation: &Cancellation,
    ) -> Result<(), Error> {
        let bodies = metrics::requests(snapshot, &self.resource)
            .map(|request| metrics::encode(self.protocol, &request));
        send_each(bodies, |body| self.protocol.post(&self.endpoint, &body, cancellation))
    }

    /// Sends as many of the first spans as fit in one request, and says what became of them. To send
    /// them all, call it again with the spans that are not settled.
    pub fn deliver_spans(&self, spans: &[SpanRecord], cancellation: &Cancellation) -> Delivery {
        let error = self.send_spans(spans, cancellation).err();
        let (delivered, lost) = match &error {
            None => (spans.len(), 0),
            Some(Error::Unavailable { .. } | Error::Cancelled) => (0, 0),
            Some(Error::Partial { rejected, .. }) => {
                let lost = (*rejected).min(spans.len() as u64) as usize;
                (spans.len() - lost, lost)
            }
            Some(_) => (0, spans.len()),
        };
        Delivery { delivered, lost, error }
    }

    /// Sends spans in one request. If there are no spans, it sends nothing.
    pub fn send_spans(
        &self,
        spans: &[SpanRecord],
        cancellation: &Cancellation,
    ) -> Result<(), Error> {
        if spans.is_empty() {
            return Ok(());
        }
        let body = traces::encode(self.protocol, &Vec::from_iter(spans), &self.resource);
        self.protocol.post(&self.endpoint, &body, cancellation)
    }
}

/// Sends each part, and stops at the first failure. A partial success does not stop it. The
/// rejected items of all partial successes are summed in one [`Error::Partial`].
pub(crate) fn send_each<T>(
    parts: impl Iterator<Item = T>,
    mut send: impl FnMut(T) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut outcome = Ok(());
    for part in parts {
        match (send(part), &mut outcome) {
            (Err(Error::Partial { rejected: more, .. }), Err(Error::Partial { rejected, .. })) => {
                *rejected = rejected.saturating_add(more);
            }
            (partial @ Err(Error::Partial { .. }), _) => outcome = partial,
            (other, _) => other?,
        }
    }
    outcome
}

const SCOPE_NAME: &str = "ringtap";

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
