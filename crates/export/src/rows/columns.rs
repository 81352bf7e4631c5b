use ringtap_model::Category;

use super::{Row, csv_row};

const REQUIRED: [&str; 3] = ["category", "event_name", "value"];

/// The positions of the columns in a CSV record. Unknown columns are ignored.
#[derive(PartialEq, Eq)]
pub(super) struct Columns {
    required: [usize; 3],
    source: Option<usize>,
    count: usize,
}

impl Columns {
    /// Reads the positions from a header. Returns `None` if `fields` is not a header.
    pub(super) fn from_header(fields: &[String]) -> Result<Option<Self>, String> {
        let [Some(category), Some(name), Some(value)] =
            REQUIRED.map(|column| find(fields, column).next())
        else {
            return Ok(None);
        };
        if let Some(column) = REQUIRED.iter().find(|column| find(fields, column).count() > 1) {
            return Err(format!("the header has more than one {column} column"));
        }
        let count = fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1);
        Ok(Some(Self {
            required: [category, name, value],
            source: find(fields, "source").next(),
            count,
        }))
    }

    /// If `fields` would be a header but for exactly one missing column, returns that column.
    pub(super) fn only_missing(fields: &[String]) -> Option<&'static str> {
        let mut missing =
            REQUIRED.into_iter().filter(|column| find(fields, column).next().is_none());
        let first = missing.next()?;
        missing.next().is_none().then_some(first)
    }

    /// Returns the default positions, if `fields` looks like a category, an event name and a value.
    pub(super) fn without_header(fields: &[String]) -> Option<Self> {
        let [category, name, value, ..] = fields else { return None };
        let is_row = category.parse::<Category>().is_ok() && !name.is_empty() && !value.is_empty();
        is_row.then_some(Self { required: [0, 1, 2], source: None, count: 3 })
    }

    /// Returns whether a record stops before its last field has begun.
    pub(super) fn lacks_last_field(&self, fields: &[String]) -> bool {
        fields.len() < self.count || fields[self.count - 1..] == [""]
    }

    /// Parses a record. Returns `None` for a blank record, and for a repeat of the header. Headers
    /// repeat where files were concatenated.
    pub(super) fn row(&self, fields: &[String]) -> Result<Option<Row>, String> {
        let field = |index: usize| fields.get(index).map(String::as_str);
        let wrong_count = || format!("found {} fields, expected {}", fields.len(), self.count);
        let row = match self.required.map(field) {
            // Extra fields most likely come from a number with an unquoted thousands separator.
            _ if fields.iter().skip(self.count).any(|extra| !extra.is_empty()) => {
                Err(wrong_count())
            }
            [Some(category), Some(name), Some(value)] => {
                csv_row(category, name, value, self.source.and_then(field))
            }
            _ => Err(wrong_count()),
        };
        match row {
            Err(_) if fields.iter().all(|field| field.trim().is_empty()) => Ok(None),
            Err(_) if Self::from_header(fields)?.as_ref() == Some(self) => Ok(None),
            row => row.map(Some),
        }
    }
}

/// Returns the indices of the fields that name `column`, ignoring case, spaces and punctuation.
fn find<'a>(fields: &'a [String], column: &'a str) -> impl Iterator<Item = usize> + 'a {
    let letters = |text: &str| {
        text.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase()
    };
    let matches = move |field: &str| {
        letters(field) == letters(column) || (column == "event_name" && letters(field) == "event")
    };
    (0..fields.len()).filter(move |&index| matches(&fields[index]))
}
