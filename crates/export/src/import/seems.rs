//! Guesses what text is from its start, and words that for a refusal.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::collected::quoted;
use super::json::{Json, Object};

/// Returns whether text that begins with `start` seems to hold a JSON array or object.
pub(super) fn is_json(start: &[u8]) -> bool {
    let mut text = Vec::new();
    // The bytes are in memory, so reading them can't fail.
    let _ = decoded(start).read_to_end(&mut text);
    // A log may have other lines first. CSV would double the quote.
    starts_as_json(&text)
        || text.windows(4).any(|it| matches!(it, [b'\n' | b'[', b'{', b'"', b'a'..=b'z']))
}

fn starts_as_json(text: &[u8]) -> bool {
    match text.trim_ascii_start() {
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'{' | b'[' | b']', ..]),
        other => other.starts_with(b"{"),
    }
}

pub(super) fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

pub(super) fn describe_text(start: &[u8]) -> String {
    let text = String::from_utf8_lossy(start);
    let line = text.lines().next().unwrap_or_default();
    if starts_as_json(start) {
        "JSON of another kind, or JSON that is not valid".into()
    } else if line.contains("event_name") {
        "a recording of rows, which `ringtap stats` reads".into()
    } else if line.starts_with('<') {
        "HTML or XML".into()
    } else {
        format!("text that starts with {}", quoted(line))
    }
}

pub(super) fn describe_object(object: &Object) -> String {
    let error = object.get("errors").objects().next().map(|error| error.get("msg"));
    if let Some(message) = error.map(Json::text) {
        format!("a server's reply with the error {}", quoted(&message))
    } else if object.has("event_name") {
        "a recording of rows, which `ringtap stats` reads".into()
    } else if object.has("binaryAnnotations") {
        "Zipkin v1 JSON".into()
    } else if object.get("context").object().has("traceId") {
        "the output of OpenTelemetry's console exporter, which is not OTLP".into()
    } else {
        let keys = object.members().take(4).map(|(key, _)| quoted(key));
        format!("JSON with no resourceSpans, and the keys {}", Vec::from_iter(keys).join(", "))
    }
}
