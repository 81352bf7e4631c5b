//! Escapes untrusted text for use as a JSON string or as a cell of a table.

use std::fmt::Write;

use ringtap_model::text::{printable, steers_terminal};
use unicode_width::UnicodeWidthStr;

/// Returns `text` as a JSON string that is safe to print on a terminal.
pub fn json(text: &str) -> String {
    inert_json(&serde_json::Value::from(text).to_string())
}

/// Escapes the control characters that are valid in JSON but that a terminal would act on.
pub fn inert_json(json: &str) -> String {
    let mut inert = String::with_capacity(json.len());
    for character in json.chars() {
        if steers_terminal(character) {
            let _ = write!(inert, "\\u{:04x}", u32::from(character));
        } else {
            inert.push(character);
        }
    }
    inert
}

/// Returns `text`, escaped and padded to `width` columns of a terminal.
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
