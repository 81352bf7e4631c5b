//! Writes JSON one piece at a time, because a tree of a whole document takes kilobytes for each span.

use std::io::{self, Write};

use ringtap_model::spans::Value;
use ringtap_model::text::steers_terminal;
use serde::Serialize;
use serde_json::ser::Formatter;
use serde_json::{Map, json};

/// Escapes the characters that are valid in JSON, but that a terminal would act on.
struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W>(&mut self, output: &mut W, mut text: &str) -> io::Result<()>
    where
        W: ?Sized + Write,
    {
        while let Some((at, character)) = text.char_indices().find(|it| steers_terminal(it.1)) {
            write!(output, "{}\\u{:04x}", &text[..at], u32::from(character))?;
            text = &text[at + character.len_utf8()..];
        }
        output.write_all(text.as_bytes())
    }
}

pub(crate) fn write_value(output: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(output, Inert))?)
}

/// Writes an array. `write` writes each of its items.
pub(crate) fn write_array<W: Write, T>(
    output: &mut W,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut W, T) -> io::Result<()>,
) -> io::Result<()> {
    output.write_all(b"[")?;
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            output.write_all(b",")?;
        }
        write(output, item)?;
    }
    output.write_all(b"]")
}

/// Returns the bytes that `write` writes.
pub(crate) fn in_memory(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Writing to a vector can't fail.
    let _ = write(&mut bytes);
    bytes
}

/// Converts an attribute's value to JSON. A number that JSON can't hold, or that JavaScript would
/// round, becomes a string.
pub(super) fn to_json(value: &Value) -> serde_json::Value {
    match *value {
        Value::Integer(integer) if integer.unsigned_abs() <= 1 << 53 => json!(integer),
        Value::Float(float) if float.is_finite() => json!(float),
        Value::Bool(bool) => json!(bool),
        _ => json!(value.to_string()),
    }
}

pub(super) fn to_object(attributes: &[(String, Value)]) -> Map<String, serde_json::Value> {
    attributes.iter().map(|(key, value)| (key.clone(), to_json(value))).collect()
}
