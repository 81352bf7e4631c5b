//! The Parquet tables of a recording, which `ringtap record` writes.
//!
//! A recording is a directory with a subdirectory for each [`Table`]. [`Recording`] reads one, and
//! opens only the files that a window of time needs.
//!
//! ```no_run
//! use ringtap_model::time::Window;
//! use ringtap_recording::{KernelRow, Recording, Table};
//!
//! let recording = Recording::open("/data/job7")?;
//! for batch in recording.scan::<KernelRow>(Table::Kernels, Window::ALL) {
//!     let executions: u64 = batch?.rows.iter().map(|row| row.executions).sum();
//!     println!("{executions}");
//! }
//! # Ok::<(), ringtap_recording::Error>(())
//! ```
//!
//! The files' format is promised, but this crate's API is not.

mod column;
mod convert;
mod error;
mod event_columns;
pub mod layout;
mod pages;
mod read;
mod record;
mod recording;
mod schema;
mod table;
mod view;
mod write;

pub use column::{Text, Timestamp, Unsigned};
pub use convert::{DEVICE_EXECUTION, Resources};
pub use error::{Cause, Error};
pub use event_columns::EventColumns;
pub use read::TableReader;
pub use record::{Origin, Record};
pub use recording::{Batch, Recording, Scan};
pub use ringtap_model::time::Window;
pub use schema::*;
pub use table::{Table, Tables};
pub use view::{Column, Shape, Values};
pub use write::TableWriter;

/// The version of the tables. Adding a table or a column does not change it, because readers skip
/// those that they don't know.
pub const SCHEMA_VERSION: u32 = 1;
/// The key of [`SCHEMA_VERSION`] in each file's metadata.
const VERSION_KEY: &str = "ringtap.schema_version";
