//! Parses rows from text: the CSV and JSON Lines that `dump` and `tail` print, and the CSV that
//! spreadsheets save.

mod columns;
mod escape;
mod fields;
mod lines;

use std::collections::HashMap;
use std::io::Read;

use ringtap_model::{Event, Name};
use serde::de::IgnoredAny;

use self::columns::Columns;
pub use self::escape::csv_field;
use self::escape::unguard;
use self::fields::Splitter;
use self::lines::Lines;
use crate::error::without_position;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MAX_TITLE_LINES: u32 = 20;
const EXPECTED_HEADER: &str = "expected the header category,event_name,value";

/// An error for a row that can't be parsed. Its message has the line number.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct BadRow {
    line: u64,
    problem: String,
}

/// One row of input.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The row's event.
    pub event: Event,
    /// The row's `source` column, if it has one.
    pub source: Option<String>,
}

/// Reads rows one at a time. It never waits for input beyond the end of the current row.
pub struct RowReader<R> {
    lines: Lines<R>,
    dialect: Option<Dialect>,
    /// Set while lines are being skipped in search of a header. It holds the error for the first
    /// skipped line, and the number of skipped lines.
    title: Option<(BadRow, u32)>,
    /// The text of the last row that was refused.
    refused: Vec<u8>,
}

enum Dialect {
    Csv(Box<Splitter>, Columns),
    Jsonl,
}

impl<R: Read> RowReader<R> {
    /// Creates a reader. The input must be UTF-8, or UTF-16 with a byte-order mark.
    pub fn new(input: R) -> Self {
        Self { lines: Lines::new(input), dialect: None, title: None, refused: Vec::new() }
    }

    /// Returns the next row, or `None` at the end of the input.
    pub fn next_row(&mut self) -> Result<Option<Row>, BadRow> {
        let mut text = Vec::new();
        loop {
            text.clear();
            let more = self.lines.append_next(&mut text);
            let line = self.lines.number();
            let bad = |problem| BadRow { line, problem };
            if !more.map_err(bad)? {
                return match self.title.take() {
                    // The input ended before any header was found.
                    Some((first, _)) => Err(first),
                    None => Ok(None),
                };
            }
            if text.trim_ascii().is_empty()
                || (self.dialect.is_none() && !self.detect_dialect(&text, line)?)
            {
                continue;
            }
            let row = match &mut self.dialect {
                Some(Dialect::Csv(splitter, columns)) => splitter
                    .read_record(&mut text, &mut self.lines)
                    .and_then(|fields| columns.row(&fields)),
                _ => json_row(&text).map(Some),
            };
            if row.is_err() {
                self.refused = text.clone();
            }
            if let Some(row) = row.map_err(bad)? {
                return Ok(Some(row));
            }
        }
    }

    /// Returns whether the input has ended without a line ending after its last line.
    pub fn ended_in_mid_line(&self) -> bool {
        self.lines.ended_in_mid_line
    }

    /// Returns whether the row that was just refused is the start of a row, at which the input has
    /// ended. A last row that is whole but not valid is not.
    pub fn ended_in_mid_row(&mut self) -> bool {
        if !self.ended_in_mid_line() {
            return false;
        }
        if let Err(error) = str::from_utf8(self.refused.trim_ascii_end()) {
            return error.error_len().is_none();
        }
        match &mut self.dialect {
            Some(Dialect::Csv(splitter, columns)) => match splitter.split(&self.refused) {
                Ok(Some(fields)) => columns.lacks_last_field(&fields),
                _ => true,
            },
            _ => {
                let row = self.refused.trim_ascii_end();
                !row.ends_with(b"}")
                    || serde_json::from_slice::<IgnoredAny>(row).is_err_and(|error| error.is_eof())
            }
        }
    }

    /// Tries to detect the dialect from the line `text`, and returns whether it did. If not, the
    /// line is skipped as a title.
    fn detect_dialect(&mut self, text: &[u8], line: u64) -> Result<bool, BadRow> {
        let bad = |problem| BadRow { line, problem };
        let mut headerless = text.trim_ascii().starts_with(b"{").then_some(Dialect::Jsonl);
        let mut missing = None;
        for delimiter in DELIMITERS {
            let mut splitter = Box::new(Splitter::new(delimiter));
            let Ok(Some(fields)) = splitter.split(text) else { continue };
            if fields.iter().all(String::is_empty) {
                return Ok(false);
            }
            if let Some(columns) = Columns::from_header(&fields).map_err(bad)? {
                self.dialect = Some(Dialect::Csv(splitter, columns));
                self.title = None;
                return Ok(true);
            }
            missing = missing.or(Columns::only_missing(&fields));
            if headerless.is_none()
                && let Some(columns) = Columns::without_header(&fields)
            {
                headerless = Some(Dialect::Csv(splitter, columns));
            }
        }
        // Titles are allowed only before a header. Without a header, a skipped line may have been a
        // row with a typing error.
        match (self.title.take(), headerless) {
            (None, Some(dialect)) => self.dialect = Some(dialect),
            (Some((first, count)), None) if count < MAX_TITLE_LINES => {
                self.title = Some((first, count + 1))
            }
            (Some((first, _)), _) => return Err(first),
            (None, None) => {
                let found: String = String::from_utf8_lossy(text).trim().chars().take(60).collect();
                let problem = match missing {
                    Some(column) => format!("the header has no {column} column; {EXPECTED_HEADER}"),
                    None => format!(
                        "found {found:?}, {EXPECTED_HEADER} or a row such as TRANSFER,tx_bytes,4096"
                    ),
                };
                self.title = Some((bad(problem), 1));
            }
        }
        Ok(self.dialect.is_some())
    }
}

/// Returns whether the first line of a file that begins with `start` is a row of JSON Lines, even one
/// that is not valid.
#[doc(hidden)]
pub fn starts_json_rows(start: &[u8]) -> bool {
    let mut lines = Lines::new(start);
    let mut text = Vec::new();
    while text.trim_ascii().is_empty() && lines.append_next(&mut text) == Ok(true) {}
    serde_json::from_slice::<HashMap<String, IgnoredAny>>(&text)
        .is_ok_and(|row| ["category", "event_name"].iter().any(|key| row.contains_key(*key)))
}

fn json_row(text: &[u8]) -> Result<Row, String> {
    #[derive(serde::Deserialize)]
    struct JsonRow {
        category: String,
        event_name: String,
        value: u64,
        source: Option<String>,
    }
    let row: JsonRow = serde_json::from_slice(text)
        .map_err(|error| format!("not a row of JSON Lines: {}", without_position(&error)))?;
    Ok(Row { event: event(&row.category, &row.event_name, row.value)?, source: row.source })
}

fn csv_row(category: &str, name: &str, value: &str, source: Option<&str>) -> Result<Row, String> {
    let event = event(category.trim(), unguard(name), whole_number(value.trim())?)?;
    Ok(Row { event, source: source.map(|source| unguard(source).into()) })
}

fn event(category: &str, name: &str, value: u64) -> Result<Event, String> {
    let category = category.parse().map_err(|error| format!("{error}"))?;
    let name = Name::new(name).map_err(|error| format!("{name:?}: {error}"))?;
    Ok(Event::new(category, name, value))
}

fn whole_number(text: &str) -> Result<u64, String> {
    // One or two zeroes after the separator are a fraction in every locale. Three zeroes might be a
    // group of thousands.
    let without_fraction =
        [".0", ".00", ",0", ",00"].iter().find_map(|zeroes| text.strip_suffix(zeroes));
    let digits = without_fraction.filter(|digits| digits.len() <= 15).unwrap_or(text);
    digits.parse().map_err(|_| {
        if text.is_empty() {
            return "the value is missing".into();
        }
        let advice = if text.parse::<f64>().is_ok() && text.contains(['e', 'E']) {
            "; a spreadsheet has rounded it, so format the column as text"
        } else if text.contains([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']) {
            "; write it with digits alone"
        } else {
            ""
        };
        format!("value {text:?} is not a whole number from 0 to {}{advice}", u64::MAX)
    })
}

#[cfg(test)]
mod tests;
