use ringtap_model::Category;

use super::{Row, csv_row};

const REQUIRED: [&str; 3] = ["category", "event_name", "value"];

/// Which field of a CSV record is which. Other columns are passed over.
#[derive(PartialEq, Eq)]
pub(super) struct Columns {
    required: [usize; 3],
    source: Option<usize>,
    count: usize,
}

impl Columns {
    /// Gives nothing if `fields` is not a header.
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

    /// The one column that keeps `fields` from being a header.
    pub(super) fn lacking(fields: &[String]) -> Option<&'static str> {
        let mut lacking =
            REQUIRED.into_iter().filter(|column| find(fields, column).next().is_none());
        lacking.next().filter(|_| lacking.next().is_none())
    }

    /// The usual order, if `fields` looks like a row in it.
    pub(super) fn without_header(fields: &[String]) -> Option<Self> {
        let [category, name, value, ..] = fields else { return None };
        let is_row = category.parse::<Category>().is_ok() && !name.is_empty() && !value.is_empty();
        is_row.then_some(Self { required: [0, 1, 2], source: None, count: 3 })
    }

    /// Gives nothing for a blank row or the header, which recurs where files were joined.
    pub(super) fn row(&self, fields: &[String]) -> Result<Option<Row>, String> {
        let field = |index: usize| fields.get(index).map(String::as_str);
        let miscounted = || format!("found {} fields, expected {}", fields.len(), self.count);
        let row = match self.required.map(field) {
            // Most likely a number with an unquoted thousands separator.
            _ if fields.iter().skip(self.count).any(|extra| !extra.is_empty()) => Err(miscounted()),
            [Some(category), Some(name), Some(value)] => {
                csv_row(category, name, value, self.source.and_then(field))
            }
            _ => Err(miscounted()),
        };
        match row {
            Err(_) if fields.iter().all(|field| field.trim().is_empty()) => Ok(None),
            Err(_) if Self::from_header(fields)?.as_ref() == Some(self) => Ok(None),
            row => row.map(Some),
        }
    }
}

/// The fields that name `column`, in any case and with any spacing.
fn find<'a>(fields: &'a [String], column: &'a str) -> impl Iterator<Item = usize> + 'a {
    let letters = |text: &str| {
        text.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase()
    };
    let matches = move |field: &str| {
        letters(field) == letters(column) || (column == "event_name" && letters(field) == "event")
    };
    (0..fields.len()).filter(move |&index| matches(&fields[index]))
}
