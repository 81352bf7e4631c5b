use std::io::Read;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::lines::Lines;

/// Splits CSV records. Unquoted fields are trimmed, and quoted ones are kept as they are.
pub(super) struct Splitter {
    reader: Reader,
    field: Vec<u8>,
}

impl Splitter {
    pub(super) fn new(delimiter: u8) -> Self {
        Self { reader: ReaderBuilder::new().delimiter(delimiter).build(), field: Vec::new() }
    }

    /// Returns the fields of the record that starts in `text`. While a quote is open, the record
    /// continues with the next line from `lines`.
    pub(super) fn read_record(
        &mut self,
        text: &mut Vec<u8>,
        lines: &mut Lines<impl Read>,
    ) -> Result<Vec<String>, String> {
        loop {
            if let Some(fields) = self.split(text)? {
                return Ok(fields);
            }
            if !lines.append_next(text)? {
                return Err("a quote is not closed".into());
            }
        }
    }

    /// Splits `text` into fields. Returns `None` if `text` ends inside quotes.
    pub(super) fn split(&mut self, text: &[u8]) -> Result<Option<Vec<String>>, String> {
        // Files that were joined together have byte-order marks in the middle.
        let mut text = str::from_utf8(text)
            .map_err(|_| "it is not UTF-8; save the file as CSV UTF-8")?
            .trim_start_matches('\u{feff}')
            .as_bytes();
        if text.trim_ascii().is_empty() {
            return Ok(Some(Vec::new()));
        }
        self.reader.reset();
        self.field.resize(text.len() + 1, 0);
        let mut fields = Vec::new();
        loop {
            let (result, read, written) = self.reader.read_field(text, &mut self.field);
            let ReadFieldResult::Field { record_end } = result else { return Ok(None) };
            let field = String::from_utf8_lossy(&self.field[..written]);
            fields.push(if text.starts_with(b"\"") { field.into() } else { trim(&field) });
            text = &text[read..];
            if record_end {
                return Ok(Some(fields));
            }
        }
    }
}

/// Trims an unquoted field, and removes any quotes that this reveals. People often type a space
/// before the opening quote, which hides that quote from a CSV parser.
fn trim(field: &str) -> String {
    let field = field.trim();
    match field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => field.into(),
    }
}
