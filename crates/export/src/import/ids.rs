//! Trace ids and span ids, however a file spells them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ringtap_model::spans::{SpanId, SpanRecord, TraceId};
use ringtap_model::text::stable_hash;

/// Sets a span's ids, of which only `parent` may be empty or zero. An error names the invalid one.
///
/// A trace id that is not a number becomes the correlation id of the trace's root, so that people can
/// still see it and select it.
pub(super) fn set(
    span: &mut SpanRecord,
    [trace, own, parent]: [&str; 3],
) -> Result<(), &'static str> {
    span.trace_id = trace_id(trace).ok_or("traceId")?;
    span.span_id = span_id(own).ok_or("spanId")?;
    span.parent_id = span_id(parent);
    if span.parent_id.is_none() && as_number(trace, 16).is_none() {
        span.correlation_id = trace.into();
    }
    Ok(())
}

pub(super) fn trace_id(text: &str) -> Option<TraceId> {
    let id = as_number(text, 16).map_or_else(|| TraceId::of_correlation(text), TraceId);
    (id.0 != 0).then_some(id)
}

fn span_id(text: &str) -> Option<SpanId> {
    let id = as_number(text, 8).map_or_else(|| hashed(text.as_bytes()), |id| SpanId(id as u64));
    (id.0 != 0).then_some(id)
}

/// Returns a span id that depends only on `bytes`.
pub(super) fn hashed(bytes: &[u8]) -> SpanId {
    let hash = stable_hash(bytes);
    SpanId(((hash >> 64) as u64 ^ hash as u64).max(1))
}

/// Parses an id of `bytes` bytes that is hex, or base64 as in protobuf's own JSON encoding. An empty
/// id is zero.
fn as_number(text: &str, bytes: usize) -> Option<u128> {
    let hex = text.strip_prefix("0x").unwrap_or(text);
    if hex.len() <= 2 * bytes && hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Some(u128::from_str_radix(hex, 16).unwrap_or(0));
    }
    // The padding tells base64 from other text of the same length.
    let unpadded = text.strip_suffix('=')?.trim_end_matches('=');
    let decoded = STANDARD_NO_PAD.decode(unpadded).ok()?;
    (decoded.len() == bytes).then(|| big_endian(&decoded))
}

/// Returns the id that protobuf holds as bytes, or a hash of them if there are more than `len`.
pub(super) fn of_bytes(bytes: &[u8], len: usize) -> u128 {
    if bytes.len() <= len { big_endian(bytes) } else { hashed(bytes).0.into() }
}

fn big_endian(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |id, &byte| id << 8 | u128::from(byte))
}
