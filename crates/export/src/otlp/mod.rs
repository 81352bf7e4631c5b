//! OTLP over HTTP, as protobuf or JSON.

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
            // It has no map whose keys could fail.
            Self::Json => {
                let mut json = serde_json::to_value(request).unwrap_or_default();
                remove_nulls(&mut json);
                json.to_string().into()
            }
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

/// The Collector refuses a null for a field that is not set.
fn remove_nulls(json: &mut serde_json::Value) {
    if let Some(object) = json.as_object_mut() {
        object.retain(|_, value| !value.is_null());
        object.values_mut().for_each(remove_nulls);
    }
    json.as_array_mut().into_iter().flatten().for_each(remove_nulls);
}

fn partial_success(reply: &[u8]) -> Option<(u64, String)> {
    let Ok(json) = serde_json::from_slice::<serde_json::Value>(reply) else {
        // The replies for both signals have the same fields.
        let partial = ExportTraceServiceResponse::decode(reply).ok()?.partial_success?;
        return Some((partial.rejected_spans.try_into().ok()?, partial.error_message));
    };
    let partial = json.get("partialSuccess")?;
    let rejected = partial.get("rejectedSpans").or(partial.get("rejectedDataPoints"))?;
    Some((parse::whole(rejected)?, partial["errorMessage"].as_str().unwrap_or_default().into()))
}

/// Sends one signal to one collector. [`Settings::client`] makes it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Client {
    /// Where to.
    pub endpoint: Endpoint,
    /// In which encoding.
    pub protocol: Protocol,
    /// From `OTEL_RESOURCE_ATTRIBUTES` and `OTEL_SERVICE_NAME`. A span's own process has the last word.
    pub resource: Vec<(String, String)>,
}

impl Client {
    /// Sends every series, in as many requests as it takes. It goes on after a partial success.
    pub fn send_metrics(
        &self,
        snapshot: &Snapshot,
        cancellation: &Cancellation,
    ) -> Result<(), Error> {
        let bodies = metrics::requests(snapshot, &self.resource)
            .map(|request| self.protocol.encode(&request));
        send_each(bodies, |body| self.protocol.post(&self.endpoint, &body, cancellation))
    }

    /// Sends spans in one request, unless there are none.
    pub fn send_spans(
        &self,
        spans: &[SpanRecord],
        cancellation: &Cancellation,
    ) -> Result<(), Error> {
        let body = || self.protocol.encode(&traces::request(spans, &self.resource));
        if spans.is_empty() {
            Ok(())
        } else {
            self.protocol.post(&self.endpoint, &body(), cancellation)
        }
    }
}

/// Stops at the first failure, but for partial ones, which it adds up.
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

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope {
        name: "ringtap".into(),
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

/// `own`, and those of `defaults` whose keys it lacks.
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
