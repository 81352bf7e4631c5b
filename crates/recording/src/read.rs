//! Reading one Parquet file of a table.

use std::any::Any;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescriptor;
use ringtap_model::time::Window;

use crate::pages::CheckedPages;
use crate::write::schema_of;
use crate::{Cause, Record, SCHEMA_VERSION, Timestamp, VERSION_KEY};

/// The most rows that are decoded at once.
const BATCH_ROWS: usize = 4096;

/// One open file of a table.
pub struct TableReader<R = File> {
    pub(crate) file: Arc<R>,
    pub(crate) metadata: ParquetMetaData,
}

/// How far the reading of a row group has got.
pub(crate) struct GroupCursor {
    columns: Vec<Option<Box<dyn Any + Send>>>,
    rows_left: usize,
}

/// The `parquet` crate panics on some damaged files.
pub(crate) fn guarded<T>(read: impl FnOnce() -> Result<T, Cause>) -> Result<T, Cause> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(Cause::Damaged("it is not valid Parquet".into())))
}

impl TableReader {
    /// Opens a file, and checks its schema version.
    pub fn open(path: &Path) -> Result<Self, Cause> {
        if !path.metadata()?.is_file() {
            return Err(Cause::Damaged("it is not a regular file".into()));
        }
        Self::new(File::open(path)?)
    }
}

impl TableReader<bytes::Bytes> {
    /// Opens a file that is in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Cause> {
        Self::new(bytes.into())
    }
}

impl<R: ChunkReader + 'static> TableReader<R> {
    fn new(file: R) -> Result<Self, Cause> {
        let metadata = guarded(|| Ok(ParquetMetaDataReader::new().parse_and_finish(&file)?))?;
        let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        match pairs.find(|pair| pair.key == VERSION_KEY).and_then(|pair| pair.value.as_ref()) {
            None => Err(Cause::NoVersion),
            Some(found) if found.parse() != Ok(SCHEMA_VERSION) => {
                Err(Cause::UnknownVersion(found.clone()))
            }
            Some(_) => Ok(Self { file: Arc::new(file), metadata }),
        }
    }

    /// Returns the number of row groups.
    pub fn groups(&self) -> usize {
        self.metadata.num_row_groups()
    }

    /// Returns the number of rows in a row group.
    pub fn rows_in(&self, group: usize) -> usize {
        self.metadata.row_group(group).num_rows().max(0) as usize
    }

    /// Returns the size of a row group before compression.
    pub fn bytes_in(&self, group: usize) -> usize {
        self.metadata.row_group(group).total_byte_size().max(0) as usize
    }

    /// Returns the earliest and the latest `observed_at` of a row group, as the footer gives them.
    pub fn window_of(&self, group: usize) -> Window {
        let mut columns = self.metadata.row_group(group).columns().iter();
        let column = columns.find(|column| column.column_descr().name() == "observed_at");
        let Some(Statistics::Int64(times)) = column.and_then(|column| column.statistics()) else {
            return Window::ALL;
        };
        match times.min_opt().zip(times.max_opt()) {
            Some((&first, &last)) => {
                Window::new(Timestamp(first).unix_ns(), Timestamp(last).unix_ns())
            }
            None => Window::ALL,
        }
    }

    /// Returns the same for the whole file, or `None` if it has no row group.
    pub fn window(&self) -> Option<Window> {
        (0..self.groups()).map(|group| self.window_of(group)).reduce(Window::union)
    }

    /// Returns false if the footer says that every value of a column of integers is less than `least`.
    pub(crate) fn may_reach(&self, group: usize, name: &str, least: u64) -> bool {
        let mut columns = self.metadata.row_group(group).columns().iter();
        let column = columns.find(|column| column.column_descr().name() == name);
        match column.and_then(|column| column.statistics()) {
            Some(Statistics::Int64(values)) => {
                values.max_opt().is_none_or(|&max| max as u64 >= least)
            }
            _ => true,
        }
    }

    /// Adds all the rows of a row group to `rows`.
    pub fn read_group<T: Record>(&self, group: usize, rows: &mut Vec<T>) -> Result<(), Cause> {
        let mut cursor = self.cursor(group, &self.find_columns::<T>(|_| true)?)?;
        while let Some(mut batch) = cursor.next_rows()? {
            rows.append(&mut batch);
        }
        Ok(())
    }

    /// Returns the place in the file of each of `T`'s columns that is wanted.
    pub(crate) fn find_columns<T: Record>(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Option<usize>>, Cause> {
        let expected = schema_of("row", &T::declare())?;
        let found = self.metadata.file_metadata().schema_descr().columns();
        let place = |column: &ColumnDescriptor| {
            let name = &column.path().parts()[0];
            if !is_wanted(name) {
                return Ok(None);
            }
            let is_same = |other: &Arc<ColumnDescriptor>| {
                other.path() == column.path()
                    && other.physical_type() == column.physical_type()
                    && other.max_def_level() == column.max_def_level()
                    && other.max_rep_level() == column.max_rep_level()
            };
            let missing = || Cause::Damaged(format!("it has no column {name} of the right type"));
            found.iter().position(is_same).map(Some).ok_or_else(missing)
        };
        expected.columns().iter().map(|column| place(column)).collect()
    }

    pub(crate) fn cursor(
        &self,
        group: usize,
        places: &[Option<usize>],
    ) -> Result<GroupCursor, Cause> {
        let rows_left = self.rows_in(group);
        let open = |place: usize| -> Result<Box<dyn Any + Send>, Cause> {
            let chunk = self.metadata.row_group(group).column(place);
            let pages = SerializedPageReader::new(self.file.clone(), chunk, rows_left, None)?;
            Ok(match get_column_reader(chunk.column_descr_ptr(), Box::new(CheckedPages(pages))) {
                ColumnReader::BoolColumnReader(typed) => Box::new(typed),
                ColumnReader::Int64ColumnReader(typed) => Box::new(typed),
                ColumnReader::DoubleColumnReader(typed) => Box::new(typed),
                ColumnReader::ByteArrayColumnReader(typed) => Box::new(typed),
                ColumnReader::FixedLenByteArrayColumnReader(typed) => Box::new(typed),
                other => Box::new(other),
            })
        };
        let columns = guarded(|| places.iter().map(|it| it.map(open).transpose()).collect())?;
        Ok(GroupCursor { columns, rows_left })
    }
}

impl GroupCursor {
    /// Returns the next rows, or `None` at the end of the row group.
    pub(crate) fn next_rows<T: Record>(&mut self) -> Result<Option<Vec<T>>, Cause> {
        if self.rows_left == 0 {
            return Ok(None);
        }
        let mut rows = vec![T::default(); self.rows_left.min(BATCH_ROWS)];
        self.rows_left -= rows.len();
        guarded(|| Ok(T::read(&mut rows, &mut self.columns)?))?;
        Ok(Some(rows))
    }
}
