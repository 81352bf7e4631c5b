//! The fast way to write the table `rows`.
//!
//! The `parquet` crate looks up every text in its dictionary, which would take most of the recorder's time.
//! The recorder has numbered the texts already, so it hands that crate finished pages for those columns.

use std::io::Write;
use std::iter::repeat_n;

use bytes::Bytes;
use foldhash::HashMap;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{BoolType, DataType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use ringtap_model::{Category, Name};

use crate::{Cause, EventRow, Origin, Record, TableWriter, Timestamp};

const GROUP_ROWS: usize = 1 << 18;
/// How many values are passed to a column's writer at once.
const CHUNK_ROWS: usize = 4096;
/// The most values in a repeated run, and in a bit-packed run, whose header is one byte.
const REPEATED_RUN: usize = 63;
const PACKED_RUN: usize = 63 * 8;

/// Some consecutive rows of one ring.
struct Run {
    ring: u32,
    observed_at: Timestamp,
    first_sequence: u64,
    backlog: usize,
    len: usize,
}

/// Collects the rows of one row group of [`EventRow`]s. Rings and keys are numbered from 0, in the order in
/// which they are added.
#[derive(Default)]
pub struct EventColumns {
    rings: Vec<Origin>,
    /// Each key's category and name.
    texts: Vec<[String; 2]>,
    runs: Vec<Run>,
    keys: Vec<u16>,
    values: Vec<i64>,
}

impl EventColumns {
    /// Gives a ring the next number.
    pub fn add_ring(&mut self, origin: Origin) {
        self.rings.push(origin);
    }

    /// Gives a category and a name the next number.
    pub fn add_key(&mut self, category: Category, name: Name) {
        self.texts.push([category.to_string(), name.to_text().into()]);
    }

    /// Adds one row for each key and value. The first `backlog` of them are backlog.
    pub fn add(
        &mut self,
        ring: u32,
        observed_at: Timestamp,
        first_sequence: u64,
        backlog: u32,
        keys: &[u16],
        values: &[u64],
    ) {
        assert_eq!(keys.len(), values.len());
        let (len, backlog) = (keys.len(), keys.len().min(backlog as usize));
        self.runs.push(Run { ring, observed_at, first_sequence, backlog, len });
        self.keys.extend(keys);
        self.values.extend(values.iter().map(|&value| value as i64));
    }

    /// Returns whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Returns whether it has enough rows for a row group.
    pub fn is_full(&self) -> bool {
        self.keys.len() >= GROUP_ROWS
    }

    /// Writes the rows as one row group, and removes them. The rings and the keys keep their numbers.
    pub fn drain_into<W: Write + Send>(
        &mut self,
        writer: &mut TableWriter<W>,
    ) -> Result<(), Cause> {
        assert_eq!(writer.table().columns(), EventRow::COLUMNS);
        let columns = writer.file.schema_descr().columns().to_vec();
        let mut group = writer.file.next_row_group()?;
        for column in columns {
            self.write_column(&mut group, column)?;
        }
        group.close()?;
        self.runs.clear();
        self.keys.clear();
        self.values.clear();
        Ok(())
    }

    fn write_column<W: Write + Send>(
        &self,
        group: &mut SerializedRowGroupWriter<W>,
        column: ColumnDescPtr,
    ) -> Result<()> {
        let ring = |run: &Run| &self.rings[run.ring as usize];
        let texts = match column.name() {
            "source" => self.texts_of_runs(|run| &ring(run).source),
            "ring_id" => self.texts_of_runs(|run| &ring(run).ring_id),
            "category" => self.texts_of_keys(0),
            "event_name" => self.texts_of_keys(1),
            "observed_at" => {
                return self.write_runs::<Int64Type, _>(group, |run, values, _| {
                    values.extend(repeat_n(run.observed_at.0, run.len));
                });
            }
            "rank" => {
                return self.write_runs::<Int64Type, _>(group, |run, values, levels| {
                    let rank = ring(run).rank;
                    levels.extend(repeat_n(i16::from(rank.is_some()), run.len));
                    rank.into_iter().for_each(|it| values.extend(repeat_n(i64::from(it), run.len)));
                });
            }
            "sequence" => {
                return self.write_runs::<Int64Type, _>(group, |run, values, _| {
                    values.extend(
                        (0..run.len as u64).map(|it| run.first_sequence.wrapping_add(it) as i64),
                    );
                });
            }
            "backlog" => {
                return self.write_runs::<BoolType, _>(group, |run, values, _| {
                    values.extend((0..run.len).map(|place| place < run.backlog));
                });
            }
            "value" => {
                let mut rest = &self.values[..];
                return self.write_runs::<Int64Type, _>(group, |run, values, _| {
                    values.extend(rest.split_off(..run.len).unwrap_or_default());
                });
            }
            other => {
                return Err(ParquetError::General(format!("no writer for the column {other}")));
            }
        };
        let (bytes, chunk) = texts.into_chunk(column, self.keys.len())?;
        group.append_column(&bytes, chunk)
    }

    /// `add` appends a run's values and, if the column is optional, its definition levels.
    fn write_runs<T: DataType, W: Write + Send>(
        &self,
        group: &mut SerializedRowGroupWriter<W>,
        mut add: impl FnMut(&Run, &mut Vec<T::T>, &mut Vec<i16>),
    ) -> Result<()> {
        let Some(mut column) = group.next_column()? else { return Ok(()) };
        let (mut values, mut levels) = (Vec::new(), Vec::new());
        for (place, run) in self.runs.iter().enumerate() {
            add(run, &mut values, &mut levels);
            if values.len().max(levels.len()) >= CHUNK_ROWS || place + 1 == self.runs.len() {
                let definitions = (!levels.is_empty()).then_some(&levels[..]);
                column.typed::<T>().write_batch(&values, definitions, None)?;
                values.clear();
                levels.clear();
            }
        }
        column.close()
    }

    fn texts_of_runs<'a>(&'a self, text: impl Fn(&Run) -> &'a str) -> Texts<'a> {
        let mut texts = Texts::default();
        let numbers = Vec::from_iter(self.runs.iter().map(|run| texts.number(text(run))));
        let width = texts.start_numbers();
        for (run, number) in self.runs.iter().zip(numbers) {
            for start in (0..run.len).step_by(REPEATED_RUN) {
                texts.numbers.push(((run.len - start).min(REPEATED_RUN) << 1) as u8);
                texts.numbers.extend(&number.to_le_bytes()[..width.div_ceil(8)]);
            }
        }
        texts
    }

    fn texts_of_keys(&self, part: usize) -> Texts<'_> {
        let mut is_used = vec![false; self.texts.len()];
        self.keys.iter().for_each(|&key| is_used[usize::from(key)] = true);
        let mut texts = Texts::default();
        let keys = self.texts.iter().zip(is_used);
        let numbers = Vec::from_iter(
            keys.map(|(text, is_used)| if is_used { texts.number(&text[part]) } else { 0 }),
        );
        let width = texts.start_numbers();
        for run in self.keys.chunks(PACKED_RUN) {
            texts.numbers.push((run.len().div_ceil(8) << 1 | 1) as u8);
            for eight in run.chunks(8) {
                let pack = |bits: u128, &key| bits << width | u128::from(numbers[usize::from(key)]);
                texts.numbers.extend(&eight.iter().rfold(0, pack).to_le_bytes()[..width]);
            }
        }
        texts
    }
}

/// A text column, as Parquet's dictionary encoding has it.
#[derive(Default)]
struct Texts<'a> {
    known: HashMap<&'a str, u32>,
    dictionary: Vec<u8>,
    /// Each row's number in the dictionary, in repeated or bit-packed runs.
    numbers: Vec<u8>,
}

impl<'a> Texts<'a> {
    fn number(&mut self, text: &'a str) -> u32 {
        let next = self.known.len() as u32;
        *self.known.entry(text).or_insert_with(|| {
            self.dictionary.extend((text.len() as u32).to_le_bytes());
            self.dictionary.extend(text.as_bytes());
            next
        })
    }

    /// Call it once the dictionary is complete. It returns how many bits each number takes.
    fn start_numbers(&mut self) -> usize {
        let width = self.known.len().next_power_of_two().ilog2().max(1) as u8;
        self.numbers.push(width);
        width.into()
    }

    fn into_chunk(self, column: ColumnDescPtr, rows: usize) -> Result<(Bytes, ColumnCloseResult)> {
        let compress =
            |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes).map(Bytes::from);
        let dictionary = Page::DictionaryPage {
            buf: compress(&self.dictionary)?,
            num_values: self.known.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let numbers = Page::DataPage {
            buf: compress(&self.numbers)?,
            num_values: rows as u32,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let mut bytes = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut bytes);
        let first = pages.write_page(CompressedPage::new(dictionary, self.dictionary.len()))?;
        let second = pages.write_page(CompressedPage::new(numbers, self.numbers.len()))?;
        let bytes = Bytes::from(bytes.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(
                (first.uncompressed_size + second.uncompressed_size) as i64,
            )
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(second.offset as i64)
            .build()?;
        Ok((bytes, crate::write::finished_column(metadata, rows)))
    }
}
