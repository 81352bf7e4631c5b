//! The list of a recording's tables.

use std::io::Write;
use std::path::Path;

use parquet::file::reader::ChunkReader;

use crate::schema::*;
use crate::{
    Cause, Column, Error, Record, Recording, TableReader, TableWriter, Text, Timestamp, Window,
    layout,
};

macro_rules! tables {
    ($($(#[$doc:meta])* $variant:ident $field:ident: $row:ty,)*) => {
        /// One of a recording's tables.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Table { $($(#[$doc])* $variant,)* }

        /// Some rows for each table.
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct Tables { $($(#[$doc])* pub $field: Vec<$row>,)* }

        impl Table {
            /// Every table.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Returns the name of the table's directory.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($field),)* }
            }

            /// Returns the names of the table's columns.
            pub fn columns(self) -> &'static [&'static str] {
                match self { $(Self::$variant => <$row>::COLUMNS,)* }
            }

            /// Returns the table's columns with no rows, which show their types.
            pub fn empty_columns(self) -> Vec<Column> {
                match self { $(Self::$variant => <$row>::to_columns(&[]),)* }
            }

            /// Does what [`Recording::scan`] does, but yields each batch as its host and its columns.
            pub fn scan_columns(
                self,
                recording: &Recording,
                window: Window,
            ) -> Box<dyn Iterator<Item = Result<(Text, Vec<Column>), Error>> + Send> {
                match self {
                    $(Self::$variant => Box::new(recording.scan::<$row>(self, window).map(|batch| {
                        batch.map(|batch| (batch.host, Record::to_columns(&batch.rows)))
                    })),)*
                }
            }

            pub(crate) fn declare(self) -> Vec<String> {
                match self { $(Self::$variant => <$row>::declare(),)* }
            }
        }

        impl Tables {
            /// Returns how many rows it has for `table`.
            pub fn len_of(&self, table: Table) -> usize {
                match table { $(Table::$variant => self.$field.len(),)* }
            }

            /// Moves all of `other`'s rows to the end of these.
            pub fn append(&mut self, other: &mut Self) {
                $(self.$field.append(&mut other.$field);)*
            }

            /// Returns the earliest and the latest `observed_at` of the rows for `table`.
            pub fn times_of(&self, table: Table) -> Option<(Timestamp, Timestamp)> {
                match table { $(Table::$variant => times_of(&self.$field),)* }
            }

            /// Writes its rows of the writer's table as one row group, and removes them.
            pub fn drain_into<W: Write + Send>(&mut self, writer: &mut TableWriter<W>) -> Result<(), Cause> {
                match writer.table() {
                    $(Table::$variant => writer.write(&std::mem::take(&mut self.$field)),)*
                }
            }

            /// Adds all the rows of one row group of a file of `table`.
            pub fn read_group<R: ChunkReader + 'static>(
                &mut self,
                table: Table,
                file: &TableReader<R>,
                group: usize,
            ) -> Result<(), Cause> {
                match table { $(Table::$variant => file.read_group(group, &mut self.$field),)* }
            }
        }
    };
}

tables! {
    /// Every event.
    Rows rows: EventRow,
    /// Every execution, mark, value, collective and execution on a device that has ended.
    Timeline timeline: TimelineRow,
    /// Every span that has ended.
    Spans spans: SpanRow,
    /// What each thread and device was in at the end of each interval.
    OpenTimeline open_timeline: TimelineRow,
    /// The spans that were open at the end of each interval.
    OpenSpans open_spans: SpanRow,
    /// Each kernel's figures for each interval.
    Kernels kernels: KernelRow,
    /// Each event's figures for each interval.
    Events events: EventTotalsRow,
    /// Each named value's figures for each interval.
    Values values: ValueRow,
    /// Each group's figures for each interval.
    Groups groups: GroupRow,
    /// Each device's figures for each interval.
    Devices devices: DeviceRow,
    /// Each kernel's figures on each device for each interval.
    DeviceKernels device_kernels: DeviceKernelRow,
    /// What was lost in each interval.
    Loss loss: LossRow,
    /// Each ring's process when it was first seen, and again when it had ended.
    Processes processes: ProcessRow,
    /// Each ring's process at the end of each interval. It is last, because a reader that sees an
    /// interval's status must also find the interval's other rows.
    Status status: ProcessRow,
}

fn times_of(rows: &[impl Record]) -> Option<(Timestamp, Timestamp)> {
    let times = rows.iter().map(Record::observed_at);
    times.clone().min().zip(times.max())
}

impl Table {
    /// Returns the table that has this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|table| table.name() == name)
    }

    /// Returns whether the table is detail, which is removed before the intervals' figures are.
    pub fn is_detail(self) -> bool {
        matches!(
            self,
            Self::Rows | Self::Timeline | Self::Spans | Self::OpenTimeline | Self::OpenSpans
        )
    }
}

impl Tables {
    /// Returns how many rows it has in all.
    pub fn len(&self) -> usize {
        Table::ALL.iter().map(|&table| self.len_of(table)).sum()
    }

    /// Returns whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds the rows to the recording in `directory`, in one new file for each table. Each table's rows
    /// must be of one day.
    ///
    /// It is for tests and benchmarks. Unlike the recorder, it is not safe against a crash.
    pub fn save(mut self, directory: &Path, host: &str) -> Result<(), Error> {
        for &table in Table::ALL {
            let Some((first, last)) = self.times_of(table) else { continue };
            let path = layout::new_file_path(directory, table, host, first, last);
            let mut save = || {
                std::fs::create_dir_all(path.parent().unwrap_or(directory))?;
                let mut writer = TableWriter::new(table, std::fs::File::create_new(&path)?)?;
                self.drain_into(&mut writer)?;
                writer.finish()
            };
            save().map_err(Error::at(&path))?;
        }
        Ok(())
    }
}
