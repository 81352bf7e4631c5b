//! Writing one Parquet file of a table.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::{Compression, Encoding, Type as PhysicalType};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::ChunkReader;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;

use crate::read::guarded;
use crate::{Cause, Record, SCHEMA_VERSION, Table, TableReader, VERSION_KEY};

/// Returns the schema that has these lines in Parquet's schema language.
pub(crate) fn schema_of(name: &str, columns: &[String]) -> Result<SchemaDescriptor, Cause> {
    let message = format!("message {name} {{ {} }}", columns.concat());
    Ok(SchemaDescriptor::new(Arc::new(parse_message_type(&message)?)))
}

/// Describes a column that is already encoded.
pub(crate) fn finished_column(metadata: ColumnChunkMetaData, rows: usize) -> ColumnCloseResult {
    ColumnCloseResult {
        bytes_written: metadata.compressed_size() as u64,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    }
}

/// Writes one file of a table, a row group at a time.
pub struct TableWriter<W: Write> {
    table: Table,
    pub(crate) file: SerializedFileWriter<W>,
}

impl<W: Write + Send> TableWriter<W> {
    /// Starts a file.
    pub fn new(table: Table, sink: W) -> Result<Self, Cause> {
        let schema = schema_of(table.name(), &table.declare())?;
        let version = KeyValue::new(VERSION_KEY.into(), SCHEMA_VERSION.to_string());
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata(Some(vec![version]));
        // Times and counts seldom repeat, but each is near the one before it.
        for column in schema.columns().iter().filter(|it| it.physical_type() == PhysicalType::INT64)
        {
            properties = properties
                .set_column_dictionary_enabled(column.path().clone(), false)
                .set_column_encoding(column.path().clone(), Encoding::DELTA_BINARY_PACKED);
        }
        let file = SerializedFileWriter::new(
            sink,
            schema.root_schema_ptr(),
            Arc::new(properties.build()),
        )?;
        Ok(Self { table, file })
    }

    /// Returns the file's table.
    pub fn table(&self) -> Table {
        self.table
    }

    /// Adds a row group, unless there are no rows. They must be of the table's own type.
    pub fn write<T: Record>(&mut self, rows: &[T]) -> Result<(), Cause> {
        assert_eq!(T::COLUMNS, self.table.columns());
        if !rows.is_empty() {
            let mut group = self.file.next_row_group()?;
            T::write(rows, &mut group)?;
            group.close()?;
        }
        Ok(())
    }

    /// Returns whether `other` has exactly this file's columns, so that nothing is lost in a copy.
    pub fn can_copy<R: ChunkReader + 'static>(&self, other: &TableReader<R>) -> bool {
        self.file.schema_descr().root_schema() == other.metadata.file_metadata().schema()
    }

    /// Adds one of `other`'s row groups, without decoding it.
    pub fn copy<R: ChunkReader + 'static>(
        &mut self,
        other: &TableReader<R>,
        group: usize,
    ) -> Result<(), Cause> {
        let original = other.metadata.row_group(group);
        let mut copy = self.file.next_row_group()?;
        for column in original.columns() {
            let column = finished_column(column.clone(), other.rows_in(group));
            guarded(|| Ok(copy.append_column(&*other.file, column)?))?;
        }
        copy.close()?;
        Ok(())
    }

    /// Writes the file's footer.
    pub fn finish(self) -> Result<(), Cause> {
        self.file.close()?;
        Ok(())
    }
}
