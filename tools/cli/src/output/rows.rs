//! Events as rows of a table, CSV or JSON Lines.
//!
//! A ring has few kinds of event, and many events of each kind. So the text before the value, the
//! *prefix*, is filtered, escaped and formatted once for each kind, and then cached.

use std::io::{IsTerminal, stdout};
use std::time::SystemTime;

use ringtap_export::rows::csv_field;
use ringtap_model::text::printable;
use ringtap_reader::{Event, EventMap, Gap, Name};

use super::{cell, decimal, write};
use crate::filter::Filter;

/// The cache is emptied when it has this many prefixes, so a hostile ring can't use up memory.
const MAX_EVENT_KEYS: usize = 1 << 16;
const CATEGORY_WIDTH: usize = 11;
const VALUE_WIDTH: usize = 14;
const TIME_WIDTH: usize = 27;

/// How rows are printed.
#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Aligned columns
    Table,
    /// CSV with a header
    Csv,
    /// One JSON object on each line
    Jsonl,
}

/// The columns that follow `value`.
#[derive(Clone, Copy, Default)]
pub struct Columns {
    /// When the reader saw the row.
    pub observed_at: bool,
    /// Which ring it is from.
    pub source: bool,
}

/// Turns events into the bytes of their rows.
pub struct RowFormatter {
    format: Format,
    columns: Columns,
    filter: Filter,
    on_terminal: bool,
    /// The text before the value, or `None` for a kind of event that is filtered out.
    prefixes: EventMap<Option<Prefix>>,
    /// The text after the value, including the newline.
    suffix: Vec<u8>,
    buffer: Vec<u8>,
}

impl RowFormatter {
    /// Creates a formatter. The default format is a table on a terminal, and otherwise CSV.
    pub fn new(format: Option<Format>, columns: Columns, filter: Filter) -> Self {
        let on_terminal = stdout().is_terminal();
        let format = format.unwrap_or(if on_terminal { Format::Table } else { Format::Csv });
        Self {
            format,
            columns,
            filter,
            on_terminal,
            prefixes: EventMap::default(),
            suffix: Vec::new(),
            buffer: Vec::new(),
        }
    }

    /// Adds the line that names the columns, if the format has one.
    pub fn header(&mut self) {
        let Columns { observed_at, source } = self.columns;
        let optional = |wanted: bool, text| if wanted { text } else { "" };
        let header = match self.format {
            Format::Jsonl => return,
            Format::Csv => format!(
                "category,event_name,value{}{}",
                optional(observed_at, ",observed_at"),
                optional(source, ",source")
            ),
            Format::Table => format!(
                "{}{:>VALUE_WIDTH$}{}{}",
                table_prefix("CATEGORY", "EVENT"),
                "VALUE",
                optional(observed_at, "  OBSERVED AT                "),
                optional(source, "  SOURCE"),
            ),
        };
        self.buffer.extend(header.trim_end().as_bytes());
        self.buffer.push(b'\n');
    }

    /// Sets the `source` and `observed_at` columns of the rows that are added next.
    pub fn set_source(&mut self, source: &str, observed_at: Option<SystemTime>) {
        let time = observed_at.map(|time| humantime::format_rfc3339_micros(time).to_string());
        let mut suffix = String::new();
        if self.columns.observed_at {
            suffix += &match self.format {
                Format::Table => format!("  {:TIME_WIDTH$}", time.unwrap_or_default()),
                Format::Csv => format!(",{}", time.unwrap_or_default()),
                Format::Jsonl => format!(",\"observed_at\":{}", serde_json::Value::from(time)),
            };
        }
        if self.columns.source {
            suffix += &match self.format {
                Format::Table => format!("  {}", printable(source)),
                Format::Csv => format!(",{}", self.csv_cell(source)),
                Format::Jsonl => format!(",\"source\":{}", cell::json(source)),
            };
        }
        suffix += if self.format == Format::Jsonl { "}\n" } else { "\n" };
        self.suffix = suffix.into();
    }

    /// Adds the row that marks a gap, whatever the filter.
    pub fn gap(&mut self, gap: Gap) {
        let event = gap.to_event();
        let prefix = self.prefix(&event);
        append_row(&mut self.buffer, self.format, &prefix, event.value, &self.suffix);
    }

    /// Adds up to `allowance` rows that pass the filter, and subtracts their number from it.
    ///
    /// Returns the number of events that were processed, including those that were filtered out.
    pub fn events(&mut self, events: &[Event], allowance: &mut u64) -> usize {
        // Locals stay in registers. Fields would be reloaded after each store to the buffer,
        // because the store might alias them.
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut left = *allowance;
        let mut taken = 0;
        while let Some(event) = events.get(taken).filter(|_| left > 0) {
            match self.prefixes.get_mut(event) {
                Some(Some(prefix)) => {
                    append_row(&mut buffer, self.format, prefix, event.value, &self.suffix);
                    left -= 1;
                    taken += 1;
                }
                Some(None) => taken += 1,
                None => self.cache_prefix(event),
            }
        }
        self.buffer = buffer;
        *allowance = left;
        taken
    }

    /// Calls [`flush`](Self::flush) if the buffer holds enough to be worth a system call.
    pub fn flush_if_large(&mut self) -> anyhow::Result<()> {
        if self.buffer.len() < 1 << 16 { Ok(()) } else { self.flush() }
    }

    /// Writes what has been added to standard output.
    pub fn flush(&mut self) -> anyhow::Result<()> {
        let written = write(&self.buffer);
        self.buffer.clear();
        written
    }

    #[cold]
    fn cache_prefix(&mut self, event: &Event) {
        if self.prefixes.len() == MAX_EVENT_KEYS {
            self.prefixes = EventMap::default();
        }
        let prefix = self.filter.allows(event.category, &event.name).then(|| self.prefix(event));
        self.prefixes.get_or_insert(event, || prefix);
    }

    fn prefix(&self, event: &Event) -> Prefix {
        let category = event.category;
        let name = event.name.to_text();
        Prefix::new(match self.format {
            Format::Table => table_prefix(&category.to_string(), &name),
            Format::Csv => format!("{category},{},", self.csv_cell(&name)),
            Format::Jsonl => format!(
                "{{\"category\":\"{category}\",\"event_name\":{},\"value\":",
                cell::json(&name)
            ),
        })
    }

    fn csv_cell(&self, text: &str) -> String {
        if self.on_terminal { csv_field(&printable(text)) } else { csv_field(text) }
    }
}

fn table_prefix(category: &str, name: &str) -> String {
    format!("{category:CATEGORY_WIDTH$}  {}  ", cell::padded(name, Name::MAX_LEN))
}

/// Text that is padded to whole blocks, because copying a fixed length needs no call to `memcpy`.
struct Prefix {
    blocks: Box<[[u8; 64]]>,
    len: usize,
}

impl Prefix {
    fn new(text: String) -> Self {
        let mut blocks = vec![[0; 64]; text.len().div_ceil(64)];
        blocks.as_flattened_mut()[..text.len()].copy_from_slice(text.as_bytes());
        Self { blocks: blocks.into(), len: text.len() }
    }
}

#[inline(always)]
fn append_row(buffer: &mut Vec<u8>, format: Format, prefix: &Prefix, value: u64, suffix: &[u8]) {
    let end = buffer.len() + prefix.len;
    prefix.blocks.iter().for_each(|block| buffer.extend_from_slice(block));
    buffer.truncate(end);
    if format == Format::Table {
        let digits = value.checked_ilog10().unwrap_or(0) as usize + 1;
        buffer.resize(end + VALUE_WIDTH.saturating_sub(digits), b' ');
    }
    decimal::append(buffer, value);
    match suffix {
        [only] => buffer.push(*only),
        _ => buffer.extend_from_slice(suffix),
    }
}
