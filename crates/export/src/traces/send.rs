//! Sends an export to an endpoint.

use super::{Export, Format, zipkin};
use crate::otlp::{self, Protocol, send_each};
use crate::{Cancellation, Endpoint, Error};

/// Collectors refuse bodies of more than a few megabytes.
const MAX_SPANS_PER_REQUEST: usize = 512;

impl Export {
    /// Posts the traces to an endpoint, with up to 512 spans in each request.
    pub fn send(&self, endpoint: &Endpoint, cancellation: &Cancellation) -> Result<(), Error> {
        let otlp_protocol = match self.format {
            Format::Otlp | Format::Jaeger => Some(Protocol::Protobuf),
            Format::OtlpJson => Some(Protocol::Json),
            Format::Zipkin => None,
            Format::Perfetto => {
                return Err(Error::setting("format", "perfetto is for files, and has no endpoint"));
            }
        };
        let spans: Vec<_> = self.spans().collect();
        send_each(spans.chunks(MAX_SPANS_PER_REQUEST), |part| {
            if let Some(protocol) = otlp_protocol {
                let body = otlp::traces::encode(protocol, part, &[]);
                protocol.post(endpoint, &body, cancellation)
            } else {
                let body = zipkin::encode(part);
                endpoint.post(&body, "application/json", cancellation)?;
                Ok(())
            }
        })
    }
}
