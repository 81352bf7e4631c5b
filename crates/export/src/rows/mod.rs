//! Rows from text: what `dump` and `tail` print, and CSV as spreadsheets save it.

mod columns;
mod escape;
mod fields;
mod lines;

use std::io::Read;

use ringtap_model::{Event, Name};

use self::columns::Columns;
pub use self::escape::csv_field;
use self::escape::unguard;
use self::fields::Splitter;
use self::lines::Lines;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MAX_TITLE_LINES: u32 = 20;
const EXPECTED_HEADER: &str = "expected the header category,event_name,value";

/// A row that can't be used.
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
    /// Its event.
    pub event: Event,
    /// Its `source` column, if it has one.
    pub source: Option<String>,
}

/// Reads rows one at a time, and never waits for more input than the row in hand.
pub struct RowReader<R> {
    lines: Lines<R>,
    dialect: Option<Dialect>,
    /// The first line that was passed over in search of a header, and how many were.
    title: Option<(BadRow, u32)>,
}

enum Dialect {
    Csv(Box<Splitter>, Columns),
    Jsonl,
}

impl<R: Read> RowReader<R> {
    /// Reads UTF-8, or UTF-16 with a byte-order mark.
    pub fn new(input: R) -> Self {
        Self { lines: Lines::new(input), dialect: None, title: None }
    }

    /// The next row, or nothing at the end.
    pub fn next_row(&mut self) -> Result<Option<Row>, BadRow> {
        let mut text = Vec::new();
        loop {
            text.clear();
            let more = self.lines.append_next(&mut text);
            let line = self.lines.number();
            let bad = |problem| BadRow { line, problem };
            if !more.map_err(bad)? {
                return self.title.take().map_or(Ok(None), |(first, _)| Err(first));
            }
            if text.trim_ascii().is_empty()
                || (self.dialect.is_none() && !self.find_dialect(&text, line)?)
            {
                continue;
            }
            let row = match &mut self.dialect {
                Some(Dialect::Csv(splitter, columns)) => splitter
                    .read_record(&mut text, &mut self.lines)
                    .and_then(|fields| columns.row(&fields)),
                _ => json_row(&text).map(Some),
            };
            if let Some(row) = row.map_err(bad)? {
                return Ok(Some(row));
            }
        }
    }

    /// Whether the input has ended, with no line ending after its last line.
    pub fn ended_in_mid_line(&self) -> bool {
        self.lines.ended_in_mid_line
    }

    /// Tells whether `text` settles the dialect. If not, it is taken for a title.
    fn find_dialect(&mut self, text: &[u8], line: u64) -> Result<bool, BadRow> {
        let bad = |problem| BadRow { line, problem };
        let mut headless = text.trim_ascii().starts_with(b"{").then_some(Dialect::Jsonl);
        let mut lacking = None;
        for delimiter in DELIMITERS {
            let mut splitter = Box::new(Splitter::new(delimiter));
            let Ok(Some(fields)) = splitter.split(text) else { continue };
            if fields.iter().all(String::is_empty) {
                return Ok(false);
            }
            if let Some(columns) = Columns::from_header(&fields).map_err(bad)? {
                (self.dialect, self.title) = (Some(Dialect::Csv(splitter, columns)), None);
                return Ok(true);
            }
            lacking = lacking.or(Columns::lacking(&fields));
            headless =
                headless
                    .or(Columns::without_header(&fields)
                        .map(|columns| Dialect::Csv(splitter, columns)));
        }
        // Without a header, a line that was passed over may have been a row with a typing error.
        match (self.title.take(), headless) {
            (None, Some(dialect)) => self.dialect = Some(dialect),
            (Some((first, count)), None) if count < MAX_TITLE_LINES => {
                self.title = Some((first, count + 1))
            }
            (Some((first, _)), _) => return Err(first),
            (None, None) => {
                let found: String = String::from_utf8_lossy(text).trim().chars().take(60).collect();
                let problem = match lacking {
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

fn json_row(text: &[u8]) -> Result<Row, String> {
    #[derive(serde::Deserialize)]
    struct JsonRow {
        category: String,
        event_name: String,
        value: u64,
        source: Option<String>,
    }
    let row: JsonRow = serde_json::from_slice(text).map_err(|error| {
        let position = format!(" at line {} column {}", error.line(), error.column());
        format!("not a row of JSON Lines: {}", error.to_string().trim_end_matches(&position))
    })?;
    Ok(Row { event: event(&row.category, &row.event_name, row.value)?, source: row.source })
}

fn csv_row(category: &str, name: &str, value: &str, source: Option<&str>) -> Result<Row, String> {
    let event = event(category.trim(), unguard(name), whole_number(value.trim())?)?;
    Ok(Row { event, source: source.map(|source| unguard(source).into()) })
}

fn event(category: &str, name: &str, value: u64) -> Result<Event, String> {
    let category = category.parse().map_err(|error| format!("{error}"))?;
    Ok(Event::new(category, Name::new(name).map_err(|error| format!("{name:?}: {error}"))?, value))
}

fn whole_number(text: &str) -> Result<u64, String> {
    // One or two zeroes are a fraction in every locale; three might be thousands.
    let without_fraction =
        [".0", ".00", ",0", ",00"].iter().find_map(|zeroes| text.strip_suffix(zeroes));
    let digits = without_fraction.filter(|digits| digits.len() <= 15).unwrap_or(text);
    digits.parse().map_err(|_| {
        let advice = match text.parse::<f64>() {
            _ if text.is_empty() => return "the value is missing".into(),
            Ok(_) if text.contains(['e', 'E']) => {
                "; a spreadsheet has rounded it, so format the column as text"
            }
            _ if text.contains([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']) => {
                "; write it with digits alone"
            }
            _ => "",
        };
        format!("value {text:?} is not a whole number from 0 to {}{advice}", u64::MAX)
    })
}

#[cfg(test)]
mod tests;
