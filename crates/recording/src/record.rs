//! What the rows of all tables have in common.

use std::any::Any;
use std::io::Write;

use parquet::errors::Result;
use parquet::file::writer::SerializedRowGroupWriter;

use crate::{Text, Timestamp};

/// The ring that a row is about. Every table has these columns.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The ring's name.
    pub source: Text,
    /// 16 hexadecimal digits that are different for each ring.
    pub ring_id: Text,
    /// The rank of the ring's process.
    pub rank: Option<u32>,
}

/// One row of a table.
pub trait Record: Default + Clone {
    /// The names of the columns.
    const COLUMNS: &[&str];

    /// Creates a row that has only the columns that all tables share.
    fn at(observed_at: Timestamp, origin: &Origin) -> Self;

    /// Returns when the recorder saw what the row describes.
    fn observed_at(&self) -> Timestamp;

    /// Returns the ring that the row is about.
    fn origin(&self) -> Origin;

    /// Returns the columns of `rows`.
    fn to_columns(rows: &[Self]) -> Vec<crate::Column>;

    /// Returns the columns in Parquet's schema language.
    #[doc(hidden)]
    fn declare() -> Vec<String>;

    #[doc(hidden)]
    fn write<W: Write + Send>(rows: &[Self], group: &mut SerializedRowGroupWriter<W>)
    -> Result<()>;

    /// `columns` has a typed reader for each of [`COLUMNS`](Self::COLUMNS) that is wanted.
    #[doc(hidden)]
    fn read(rows: &mut [Self], columns: &mut [Option<Box<dyn Any + Send>>]) -> Result<()>;
}

/// Defines a [`Record`]. Each field is a column, after those that all tables share.
macro_rules! record {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty,)* }) => {
        record! { @all $(#[$doc])* $name {
            /// When the recorder saw what the row describes. A table's files are in this order.
            observed_at: Timestamp,
            /// The ring's name.
            source: Text,
            /// 16 hexadecimal digits that are different for each ring.
            ring_id: Text,
            /// The rank of the ring's process.
            rank: Option<u32>,
            $($(#[$about])* $field: $type,)*
        } }
    };
    (@all $(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq)]
        #[allow(missing_docs, reason = "the manual describes each column")]
        pub struct $name { $($(#[$about])* pub $field: $type,)* }

        impl $crate::Record for $name {
            const COLUMNS: &[&str] = &[$(stringify!($field)),*];

            fn at(observed_at: Timestamp, origin: &$crate::Origin) -> Self {
                let $crate::Origin { source, ring_id, rank } = origin.clone();
                Self { observed_at, source, ring_id, rank, ..Self::default() }
            }

            fn observed_at(&self) -> Timestamp {
                self.observed_at
            }

            fn origin(&self) -> $crate::Origin {
                let Self { source, ring_id, rank, .. } = self;
                $crate::Origin { source: source.clone(), ring_id: ring_id.clone(), rank: *rank }
            }

            fn to_columns(rows: &[Self]) -> Vec<$crate::Column> {
                vec![$($crate::view::column(stringify!($field), &mut rows.iter().map(|row| &row.$field))),*]
            }

            fn declare() -> Vec<String> {
                vec![$(<$type as $crate::column::Field>::declare(stringify!($field))),*]
            }

            fn write<W: std::io::Write + Send>(
                rows: &[Self],
                group: &mut parquet::file::writer::SerializedRowGroupWriter<W>,
            ) -> parquet::errors::Result<()> {
                $(if let Some(column) = group.next_column()? {
                    $crate::column::write(column, &mut rows.iter().map(|row| &row.$field))?;
                })*
                Ok(())
            }

            fn read(
                rows: &mut [Self],
                columns: &mut [Option<Box<dyn std::any::Any + Send>>],
            ) -> parquet::errors::Result<()> {
                let mut columns = columns.iter_mut();
                $(if let Some(Some(column)) = columns.next() {
                    $crate::column::read(&mut **column, &mut rows.iter_mut().map(|row| &mut row.$field))?;
                })*
                Ok(())
            }
        }
    };
}

pub(crate) use record;
