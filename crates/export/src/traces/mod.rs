//! Exports traces in each format, to a file or to an endpoint.

mod jaeger;
pub(crate) mod json;
mod perfetto;
mod send;
mod zipkin;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use ringtap_model::spans::{SpanRecord, Trace, TraceStore};

use crate::otlp::{self, Protocol};
use crate::{Cancellation, Error, file};

const BUFFER_LEN: usize = 64 << 10;
/// A request with one process and no spans. With no bytes at all, nothing would show that a file is OTLP.
const EMPTY_OTLP: &[u8] = &[0x0a, 0];

/// A format in which traces can be exported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `otlp`: OpenTelemetry's protobuf.
    Otlp,
    /// `otlp-json`: OpenTelemetry's JSON.
    OtlpJson,
    /// `zipkin`: Zipkin's version 2 JSON.
    Zipkin,
    /// `jaeger`: the JSON that Jaeger's UI loads from a file. An endpoint gets OTLP instead.
    Jaeger,
    /// `perfetto`: Chrome's trace JSON. It can be written to a file, but not sent to an endpoint.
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
                format!("{name:?} is not one of otlp, otlp-json, zipkin, jaeger or perfetto"),
            )),
        }
    }
}

/// Adds the method [`export_traces`](Self::export_traces) to a tracer.
pub trait ExportTraces {
    /// Returns an export of the completed traces with these correlation ids. With `None`, it
    /// exports all the completed traces that the tracer still has.
    ///
    /// The tracer keeps the traces, so a failed export can be repeated.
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
        for &id in correlation_ids.unwrap_or_default() {
            if self.recent_traces(Some(&[id])).is_empty() {
                return Err(Error::UnknownTrace(id.to_string()));
            }
        }
        Ok(Export::new(format, self.recent_traces(correlation_ids)))
    }
}

/// A set of traces and a format, ready to be written or sent.
#[derive(Debug, Clone)]
#[must_use = "nothing is exported until it is written or sent"]
pub struct Export {
    format: Format,
    traces: Vec<Arc<Trace>>,
}

impl Export {
    /// Creates an export of any traces, such as those that were read from a file.
    pub fn new(format: Format, traces: Vec<Arc<Trace>>) -> Self {
        Self { format, traces }
    }

    /// Returns one document that holds all the traces.
    pub fn to_bytes(&self) -> Vec<u8> {
        json::in_memory(|bytes| self.write_to(bytes))
    }

    /// Writes the document from [`to_bytes`](Self::to_bytes) to `output`, a little at a time.
    pub fn write_to(&self, output: impl Write) -> io::Result<()> {
        let output = &mut BufWriter::with_capacity(BUFFER_LEN, output);
        match self.format {
            Format::Otlp if self.spans().next().is_none() => output.write_all(EMPTY_OTLP),
            Format::Otlp => otlp::traces::write(output, Protocol::Protobuf, self.spans(), &[]),
            Format::OtlpJson => otlp::traces::write(output, Protocol::Json, self.spans(), &[]),
            Format::Zipkin => zipkin::write(output, self.spans()),
            Format::Jaeger => jaeger::write(output, self.spans()),
            Format::Perfetto => perfetto::write(output, self.spans()),
        }?;
        if self.format != Format::Otlp {
            output.write_all(b"\n")?;
        }
        output.flush()
    }

    /// Writes the document from [`to_bytes`](Self::to_bytes) to a file. An existing regular file is
    /// replaced only once the new file is complete.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        file::replace(path.as_ref(), |file| self.write_to(file))
    }

    fn spans(&self) -> impl Iterator<Item = &SpanRecord> {
        self.traces.iter().flat_map(|trace| &trace.spans)
    }
}
