use std::io;
use std::path::{Path, PathBuf};

use parquet::errors::ParquetError;
use ringtap_model::text::{printable, printable_path};

use crate::SCHEMA_VERSION;

/// The error for a part of a recording that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", printable_path(path))]
pub struct Error {
    /// The file or the directory.
    pub path: PathBuf,
    /// What went wrong.
    pub cause: Cause,
}

impl Error {
    /// Returns a function for `map_err` that adds `path` to a cause.
    pub fn at<C: Into<Cause>>(path: &Path) -> impl Fn(C) -> Self {
        move |cause| Self { path: path.into(), cause: cause.into() }
    }
}

/// Why a part of a recording could not be read or written.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),

    #[error("damaged: {}", printable(.0))]
    Damaged(String),

    #[error("not one of a recording's files: it has no schema version")]
    NoVersion,

    #[error(
        "found schema version {}, expected {SCHEMA_VERSION}; a later release of ringtap wrote it",
        printable(.0)
    )]
    UnknownVersion(String),

    #[error("the recorder has stopped")]
    Stopped,
}

impl From<ParquetError> for Cause {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(inner) => match inner.downcast::<io::Error>() {
                // Decoders report bad data as I/O errors too, but those have no number.
                Ok(error) if error.raw_os_error().is_some() => Self::Io(*error),
                Ok(error) => Self::Damaged(error.to_string()),
                Err(other) => Self::Damaged(other.to_string()),
            },
            other => Self::Damaged(other.to_string()),
        }
    }
}
