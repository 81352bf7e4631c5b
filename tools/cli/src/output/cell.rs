//! Other people's text as one cell of CSV, JSON or a table.

use std::fmt::Write;

use ringtap_model::text::{printable, steers_terminal};
use unicode_width::UnicodeWidthStr;

/// Whether a spreadsheet would run `text`, or would once its apostrophes were taken off.
fn is_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
}

pub fn csv(text: &str) -> String {
    let guarded = if is_formula(text) { format!("'{text}") } else { text.to_owned() };
    // Quotes also keep outer spaces from being trimmed, and `;` from splitting the cell in Europe.
    if guarded.contains([',', '"', '\n', '\r', ';', '\t']) || guarded.trim() != guarded {
        format!("\"{}\"", guarded.replace('"', "\"\""))
    } else {
        guarded
    }
}

/// Takes off the apostrophe that [`csv`] puts before a formula.
pub fn unguard(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(text)
}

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
    fn formulas_are_guarded_reversibly() {
        for (text, cell) in
            [("=1+1", "'=1+1"), ("'=x", "''=x"), ("'tis", "'tis"), ("-", "'-"), ("a-b", "a-b")]
        {
            assert_eq!(csv(text), cell);
            assert_eq!(unguard(cell), text);
        }
    }

    #[test]
    fn json_keeps_its_meaning_without_raw_controls() {
        let text = "a\x1b\u{9b}\u{2028}\"é";
        assert_eq!(json(text), r#""a\u001b\u009b\u2028\"é""#);
        assert_eq!(serde_json::from_str::<String>(&json(text)).unwrap(), text);
    }
}
