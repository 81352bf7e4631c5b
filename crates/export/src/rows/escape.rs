//! Escapes text as a CSV field that is safe to open in a spreadsheet.

/// Returns whether a spreadsheet would run `text` as a formula, ignoring any leading apostrophes.
fn is_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
}

/// Returns `text` as one CSV field that [`RowReader`](super::RowReader) reads back unchanged.
///
/// Text that a spreadsheet would run as a formula gets a leading apostrophe.
pub fn csv_field(text: &str) -> String {
    let guarded = if is_formula(text) { format!("'{text}") } else { text.to_owned() };
    // Quotes also stop outer spaces from being trimmed. They stop `;` from splitting the cell too,
    // as it would in many European locales.
    if guarded.contains([',', '"', '\n', '\r', ';', '\t']) || guarded.trim() != guarded {
        format!("\"{}\"", guarded.replace('"', "\"\""))
    } else {
        guarded
    }
}

/// Removes the apostrophe that [`csv_field`] puts before a formula.
pub(super) fn unguard(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_guarded_reversibly() {
        for (text, cell) in
            [("=1+1", "'=1+1"), ("'=x", "''=x"), ("'tis", "'tis"), ("-", "'-"), ("a-b", "a-b")]
        {
            assert_eq!(csv_field(text), cell);
            assert_eq!(unguard(cell), text);
        }
    }
}
