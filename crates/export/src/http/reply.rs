//! Reads what a server's reply says.

use std::time::{Duration, SystemTime};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;

/// `google.rpc.Status`, which is the body of an error in OTLP's protobuf encoding.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

/// Returns the message in a protobuf error, or else the reply as it is.
pub(super) fn error_text(reply: Vec<u8>) -> Vec<u8> {
    match Status::decode(&*reply) {
        Ok(status) => status.message.into(),
        Err(_) => reply,
    }
}

/// Returns whether the reply begins with a tag. The content type can't tell, because web frameworks
/// call even an empty reply `text/html`.
pub(super) fn is_web_page(reply: &[u8]) -> bool {
    let text = reply.strip_prefix("\u{feff}".as_bytes()).unwrap_or(reply);
    // A protobuf reply can begin with a newline and `<`, but no letter follows them.
    matches!(text.trim_ascii_start(), [b'<', b'!' | b'?' | b'a'..=b'z' | b'A'..=b'Z', ..])
}

/// Returns the number of rejected items and the error message, if the reply reports a partial
/// success. The reply may be JSON or protobuf.
pub(super) fn partial_success(reply: &[u8]) -> Option<(u64, String)> {
    let Ok(json) = serde_json::from_slice::<serde_json::Value>(reply) else {
        // The replies for metrics and for traces have the same fields, so one type decodes both.
        let partial = ExportTraceServiceResponse::decode(reply).ok()?.partial_success?;
        return Some((partial.rejected_spans.try_into().ok()?, partial.error_message));
    };
    let partial = json.get("partialSuccess")?;
    let rejected = partial.get("rejectedSpans").or(partial.get("rejectedDataPoints"))?;
    let rejected = rejected.as_u64().or_else(|| rejected.as_str()?.parse().ok())?;
    Some((rejected, partial["errorMessage"].as_str().unwrap_or_default().into()))
}

/// Parses a `Retry-After` header, which is either a number of seconds or a date.
pub(super) fn parse_retry_after(text: &str) -> Option<Duration> {
    if let Ok(seconds) = text.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}
