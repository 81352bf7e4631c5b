//! Traces in each format, to a file or an endpoint.

mod jaeger;
mod perfetto;
mod zipkin;

use std::io::Write;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use ringtap_model::spans::{SpanRecord, Trace, TraceStore, Value};
use serde_json::{Map, json};

use crate::otlp::{self, Protocol, send_each};
use crate::{Cancellation, Endpoint, Error};

/// Collectors refuse bodies past a few megabytes.
const SPANS_A_REQUEST: usize = 512;

/// A format of traces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `otlp`: OpenTelemetry's protobuf.
    Otlp,
    /// `otlp-json`: OpenTelemetry's JSON.
    OtlpJson,
    /// `zipkin`: Zipkin's version 2 JSON.
    Zipkin,
    /// `jaeger`: in a file, the JSON that its UI loads. To an endpoint, OTLP.
    Jaeger,
    /// `perfetto`: Chrome's trace JSON, for a file alone.
    Perfetto,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match &*name.to_ascii_lowercase() {
            "otlp" | "opentelemetry" => Ok(Self::Otlp),
            "otlp-json" => Ok(Self::OtlpJson),
            "zipkin" => Ok(Self::Zipkin),
            "jaeger" => Ok(Self::Jaeger),
            "perfetto" => Ok(Self::Perfetto),
            _ => Err(Error::setting(
                "format",
                format!("{name:?} is none of otlp, otlp-json, zipkin, jaeger and perfetto"),
            )),
        }
    }
}

/// Gives a tracer its export.
pub trait ExportTraces {
    /// The completed traces with these correlation ids, or all that it still has. It keeps them, so
    /// a failed export can be made again.
    fn export_traces(
        &self,
        format: Format,
        correlation_ids: Option<&[&str]>,
        cancellation: &Cancellation,
    ) -> Result<Export, Error>;
}

impl<T: TraceStore> ExportTraces for T {
    fn export_traces(
        &self,
        format: Format,
        correlation_ids: Option<&[&str]>,
        cancellation: &Cancellation,
    ) -> Result<Export, Error> {
        cancellation.check()?;
        let is_unknown = |id: &&&str| self.recent_traces(Some(&[id])).is_empty();
        match correlation_ids.unwrap_or_default().iter().find(is_unknown) {
            Some(id) => Err(Error::UnknownTrace(id.to_string())),
            None => Ok(Export::new(format, self.recent_traces(correlation_ids))),
        }
    }
}

/// Some traces, ready to be written or sent.
#[derive(Debug, Clone)]
#[must_use = "nothing is exported until it is written or sent"]
pub struct Export {
    format: Format,
    traces: Vec<Arc<Trace>>,
}

impl Export {
    /// Traces from anywhere.
    pub fn new(format: Format, traces: Vec<Arc<Trace>>) -> Self {
        Self { format, traces }
    }

    /// One document with all of them.
    pub fn to_bytes(&self) -> Vec<u8> {
        let json = |document: serde_json::Value| format!("{document}\n").into_bytes();
        match self.format {
            Format::Otlp => Protocol::Protobuf.encode(&otlp::traces::request(self.spans(), &[])),
            Format::OtlpJson => {
                [Protocol::Json.encode(&otlp::traces::request(self.spans(), &[])), vec![b'\n']]
                    .concat()
            }
            Format::Zipkin => json(zipkin::document(self.spans())),
            Format::Jaeger => json(jaeger::document(&self.traces)),
            Format::Perfetto => json(perfetto::document(self.spans())),
        }
    }

    /// Writes that document to a file, which is replaced only once the new one is whole.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let write = || {
            if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
                return std::fs::write(path, self.to_bytes());
            }
            let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
            let mut draft = tempfile::Builder::new()
                .permissions(permissions)
                .tempfile_in(path.parent().unwrap_or(path))?;
            draft.write_all(&self.to_bytes())?;
            draft.persist(path).map(drop).map_err(|failure| failure.error)
        };
        write().map_err(|cause| Error::File { path: path.into(), cause })
    }

    /// Posts them, 512 spans to a request.
    pub fn send(&self, endpoint: &Endpoint, cancellation: &Cancellation) -> Result<(), Error> {
        let protocol = match self.format {
            Format::Otlp | Format::Jaeger => Some(Protocol::Protobuf),
            Format::OtlpJson => Some(Protocol::Json),
            Format::Zipkin => None,
            Format::Perfetto => {
                return Err(Error::setting("format", "perfetto is for files, and has no endpoint"));
            }
        };
        let spans: Vec<_> = self.spans().collect();
        send_each(spans.chunks(SPANS_A_REQUEST).map(|part| part.iter().copied()), |part| {
            match protocol {
                Some(protocol) => protocol.post(
                    endpoint,
                    &protocol.encode(&otlp::traces::request(part, &[])),
                    cancellation,
                ),
                None => endpoint
                    .post(
                        zipkin::document(part).to_string().as_bytes(),
                        "application/json",
                        cancellation,
                    )
                    .map(drop),
            }
        })
    }

    fn spans(&self) -> impl Iterator<Item = &SpanRecord> {
        self.traces.iter().flat_map(|trace| &trace.spans)
    }
}

/// A number that JSON can't hold, or that JavaScript would round, becomes text.
fn to_json(value: &Value) -> serde_json::Value {
    match *value {
        Value::Integer(integer) if integer.unsigned_abs() <= 1 << 53 => json!(integer),
        Value::Float(float) if float.is_finite() => json!(float),
        Value::Bool(bool) => json!(bool),
        _ => json!(value.to_string()),
    }
}

fn to_object(attributes: &[(String, Value)]) -> Map<String, serde_json::Value> {
    attributes.iter().map(|(key, value)| (key.clone(), to_json(value))).collect()
}
