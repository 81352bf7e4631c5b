//! Sends an export to an endpoint.

use ringtap_model::spans::{SpanRecord, Value};

use super::{Export, Format, zipkin};
use crate::http::{Item, Sender};
use crate::otlp::{Protocol, span_sender};
use crate::{Cancellation, Endpoint, Error};

impl Export {
    /// Posts the traces to an endpoint, in as many requests as are needed.
    ///
    /// If the endpoint refuses a request, the remaining requests are still sent. The error says how
    /// many spans arrived.
    pub fn send(&self, endpoint: &Endpoint, cancellation: &Cancellation) -> Result<(), Error> {
        let protocol = match self.format {
            Format::Otlp | Format::Jaeger => Protocol::Protobuf,
            Format::OtlpJson => Protocol::Json,
            Format::Zipkin => {
                let content_type = "application/json";
                let sender =
                    Sender { endpoint, content_type, encode: zipkin::encode, cancellation };
                return sender.send_all(self.spans());
            }
            Format::Perfetto => {
                return Err(Error::setting("format", "perfetto is for files, and has no endpoint"));
            }
        };
        span_sender(endpoint, protocol, &endpoint.resource, cancellation).send_all(self.spans())
    }
}

impl Item for &SpanRecord {
    const PLURAL: &'static str = "spans";
    const MAX_PER_REQUEST: usize = 512;

    fn weight(&self) -> usize {
        const IDS_AND_TIMES: usize = 64;
        let texts = [&self.name, &self.message, &self.device_id, &self.correlation_id];
        let events = self.events.iter().map(|event| event.name.len() + weigh(&event.attributes));
        IDS_AND_TIMES
            + weigh(&self.attributes)
            + texts.iter().map(|text| text.len()).chain(events).sum::<usize>()
    }
}

fn weigh(attributes: &[(String, Value)]) -> usize {
    const FRAMING: usize = 16;
    let length = |value: &Value| if let Value::Text(text) = value { text.len() } else { 0 };
    FRAMING
        + attributes.iter().map(|(key, value)| FRAMING + key.len() + length(value)).sum::<usize>()
}
