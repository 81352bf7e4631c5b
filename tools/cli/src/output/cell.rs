//! Other people's text as one cell of JSON or a table.

use std::fmt::Write;

use ringtap_model::text::{printable, steers_terminal};
use unicode_width::UnicodeWidthStr;

pub fn json(text: &str) -> String {
    inert_json(&serde_json::Value::from(text).to_string())
}

/// Escapes what JSON allows raw but a terminal would obey.
pub fn inert_json(json: &str) -> String {
    let mut inert = String::with_capacity(json.len());
    for character in json.chars() {
        let _ = match steers_terminal(character) {
            true => write!(inert, "\\u{:04x}", u32::from(character)),
            false => inert.write_char(character),
        };
    }
    inert
}

/// Escaped, and padded to `width` columns of a terminal.
pub fn padded(text: &str, width: usize) -> String {
    let text = printable(text);
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_meaning_without_raw_controls() {
        let text = "a\x1b\u{9b}\u{2028}\"é";
        assert_eq!(json(text), r#""a\u001b\u009b\u2028\"é""#);
        assert_eq!(serde_json::from_str::<String>(&json(text)).unwrap(), text);
    }
}
