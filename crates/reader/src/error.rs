use std::io;
use std::path::{Path, PathBuf};

use ringtap_core::Layout;
use ringtap_core::extension::BadExtension;
use ringtap_core::header::ImpossibleHeader;
use ringtap_model::text::printable_path;

/// The error for a path that could not be read. The file is left unchanged.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", printable_path(path))]
pub struct Error {
    path: PathBuf,
    cause: Cause,
}

impl Error {
    /// Creates an error from its parts.
    #[doc(hidden)]
    pub fn new(path: impl Into<PathBuf>, cause: impl Into<Cause>) -> Self {
        Self { path: path.into(), cause: cause.into() }
    }

    /// Returns the path of the file or directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns why the path could not be read.
    pub fn cause(&self) -> &Cause {
        &self.cause
    }

    /// Returns whether the file was refused for its type or content. Returns `false` for an I/O
    /// error, or for a limit on the number of files.
    pub fn is_refusal(&self) -> bool {
        !matches!(
            self.cause,
            Cause::Io(_) | Cause::TooManyFiles { .. } | Cause::TooManyRings { .. }
        )
    }
}

/// Why a file was not read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),

    #[error("not a ring: found {0}, expected a regular file")]
    NotAFile(&'static str),

    #[error("not a ring, or not ready yet: {0}, expected a header with version 1 to 4")]
    NotReady(&'static str),

    #[error("not a ring, or cut short: {found} bytes, expected at least a 40-byte header")]
    NoHeader { found: u64 },

    #[error("not a ring, or one of an unknown version: found version {found}, expected 1 to 4")]
    UnknownVersion { found: u32 },

    #[error("not a ring: it seems to be {seems}")]
    Foreign { seems: &'static str },

    #[error("found version {found}, expected version {expected}")]
    UnexpectedVersion { found: u32, expected: u32 },

    #[error("found {found}, expected layout {expected}")]
    UnexpectedLayout { found: String, expected: Layout },

    #[error(transparent)]
    Impossible(#[from] ImpossibleHeader),

    #[error("cut short: {found} bytes, expected {expected} for {what}")]
    Cut { found: u64, expected: u64, what: String },

    #[error(
        "can't detect the layout from the content or the length: {found} bytes, expected {named} \
         for layout v2 or {coded} for v2-coded"
    )]
    Ambiguous { found: u64, named: u64, coded: u64 },

    #[error("damaged: {0}")]
    Damaged(String),

    #[error(transparent)]
    Unsupported(BadExtension),

    #[error("found {0} data, expected a live ring")]
    Packed(&'static str),

    #[error("damaged or cut {format} data after {unpacked} unpacked bytes: {cause}")]
    BadPacking { format: &'static str, unpacked: u64, cause: io::Error },

    #[error("{0}")]
    Refused(String),

    #[error("the uncompressed data is larger than the limit of {limit} bytes")]
    TooLarge { limit: u64 },

    #[error("the file was cut short or recreated while it was being read")]
    Changed,

    #[error("the directory has more than the limit of {limit} files")]
    TooManyFiles { limit: usize },

    #[error("too many rings are open: the limit is {limit}")]
    TooManyRings { limit: usize },

    #[error("found an archive, expected a single ring")]
    Archive,

    #[error("found an archive, which can't be followed live")]
    ArchiveNotLive,

    #[error("damaged or cut archive: {0}")]
    BadArchive(String),

    #[error("the archive has more than the limit of {limit} {what}")]
    ArchiveOverLimit { limit: u64, what: &'static str },

    #[error("it has no rings")]
    NoRings,

    #[error("found a recording, expected rings")]
    Recording,
}

impl Cause {
    /// Every value that [`kind`](Self::kind) can return.
    pub const KINDS: &[&str] = &[
        "unreadable",
        "not_a_ring",
        "not_ready",
        "unknown_version",
        "unexpected_version",
        "cut",
        "damaged",
        "over_limit",
    ];

    /// Returns a short name for this kind of cause, which is suitable as a metric's label.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Io(_) => "unreadable",
            Self::NotAFile(_)
            | Self::NoHeader { .. }
            | Self::Foreign { .. }
            | Self::Packed(_)
            | Self::Refused(_)
            | Self::Archive
            | Self::ArchiveNotLive
            | Self::Recording
            | Self::NoRings => "not_a_ring",
            Self::NotReady(_) => "not_ready",
            Self::UnknownVersion { .. } | Self::Unsupported(_) => "unknown_version",
            Self::UnexpectedVersion { .. } | Self::UnexpectedLayout { .. } => "unexpected_version",
            Self::Cut { .. } | Self::Changed => "cut",
            Self::Impossible(_)
            | Self::Ambiguous { .. }
            | Self::Damaged(_)
            | Self::BadPacking { .. }
            | Self::BadArchive(_) => "damaged",
            Self::TooLarge { .. }
            | Self::TooManyFiles { .. }
            | Self::TooManyRings { .. }
            | Self::ArchiveOverLimit { .. } => "over_limit",
        }
    }

    /// Converts an error from reading bytes that the file had a moment ago. An early end of the
    /// file then means that the file has changed.
    pub(crate) fn from_read(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Changed,
            _ => Self::Io(error),
        }
    }
}
