use std::path::PathBuf;

use ringtap_export::rows::BadRow;
use ringtap_model::text::printable_path;

/// Why there is no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a directory could not be read.
    #[error(transparent)]
    Source(#[from] ringtap_reader::Error),

    /// A CSV or JSON Lines file of `tail`'s output has a row that can't be used.
    #[error("{}: {row}", printable_path(path))]
    Recording {
        /// The file.
        path: PathBuf,
        /// The row's line number, and what is wrong with it.
        row: BadRow,
    },

    /// No trace matches an id that was asked for.
    #[error("no trace has the id {0:?} (a trace id may be shortened to four digits or more)")]
    UnknownTrace(String),

    /// No run or job has an id that was asked for.
    #[error("no run or job has the id {0:?}")]
    UnknownRun(String),

    /// The selected runs have no ring of an attempt that was asked for.
    #[error("there is no ring of attempt {0}")]
    UnknownAttempt(u32),
}
