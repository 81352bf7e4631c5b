use std::fmt;
use std::path::{Path, PathBuf};

use ringtap_core::evictions::Evictions;
use ringtap_core::liveness::WriterState;
use ringtap_model::spans::Cuts;
use ringtap_model::text::printable_path;

use crate::{Error, Gap};

/// A message for the user about a path. Unlike an [`Error`], it does not stop the reading.
#[derive(Debug)]
#[non_exhaustive]
pub enum Notice {
    /// A file could not be read. A [`Follower`](crate::Follower) tries the file again later.
    Skipped(Error),
    /// Any other message, with the path that it is about.
    Remark(PathBuf, Remark),
}

impl Notice {
    /// Returns the path and the gap if this notice reports rows that were just evicted, and
    /// otherwise `None`. Every other gap arrives in a ring's [`Batch`](crate::Batch).
    pub fn gap(&self) -> Option<(&Path, Gap)> {
        match self {
            Self::Remark(path, Remark::Evicted(evicted)) if evicted.missed_rows() > 0 => {
                Some((path, Gap::Lost(evicted.missed_rows())))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Skipped(error) => write!(f, "skipping {error}"),
            Self::Remark(path, remark) => write!(f, "{}: {remark}", printable_path(path)),
        }
    }
}

/// What a [`Notice`] says about its path. Use `Display` to get the message.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Remark {
    #[error("does not exist yet; waiting for it")]
    Missing,
    #[error("no rings here yet; waiting for a ringtap writer or a NIXL agent to make one")]
    NoRings,
    #[error("{0}; waiting for it")]
    Waiting(String),
    #[error("another reader is consuming it; watching without consuming")]
    ConsumerBusy,
    #[error("no write permission; watching without consuming")]
    ReadOnly,
    #[error("the other consumer has left; consuming it now")]
    TookOver,
    #[error(
        "another consumer, which takes no lock, moved the cursor; the rows that it takes are marked as a gap"
    )]
    ForeignConsumer,
    #[error(
        "missed {} overwritten before being read",
        counted(*.0, "event, which was", "events, which were")
    )]
    Missed(u64),
    #[error(
        "the writer lapped this watcher or restarted, so an unknown number of events was missed"
    )]
    LostTrack,
    #[error(
        "its cursors went back to 0, as when NIXL restarts; any rows that were still unread are gone"
    )]
    Restarted,
    #[error(
        "the file was cut or made anew, as when NIXL restarts; any rows that were still unread are gone"
    )]
    Remade,
    #[error(
        "the ring was full, loss unknown: a full NIXL ring drops new events without counting them"
    )]
    WasFull,
    #[error("{} lost", counted(*.0, "event was", "events were"))]
    Lost(u64),
    #[error(
        "{0} unread events are missing: their slots are damaged, or a consumer has just taken them"
    )]
    Unreadable(u64),
    #[error("its writer has {0}, and every event is read")]
    WriterGone(WriterState),
    #[error("it was removed or replaced, and every event is read")]
    Removed,
    #[error("the ring is idle, so it is closed until its writer adds an event")]
    Resting,
    #[error(
        "it is on a disk-backed file system, where writeback stalls the writer; prefer /dev/shm"
    )]
    DiskBacked,
    #[error(
        "the first {} may be from an earlier run: NIXL neither clears old slots nor marks where a \
         run starts",
        counted(*.0, "row", "rows")
    )]
    MaybeEarlierRun(u64),
    #[error("slots that an earlier run left behind are not shown")]
    EarlierRunLeftOut,
    #[error(
        "salvaging: {damage}; {missing} of the events asked for {} missing",
        if *missing == 1 { "is" } else { "are" }
    )]
    Salvaged { damage: String, missing: u64 },
    #[error("later runs have just evicted {0} (evicted data is lost)")]
    Evicted(Evictions),
    #[error("earlier runs were evicted: {0} (evicted data is lost)")]
    EvictedEarlier(Evictions),
    #[error("no rings: the directory does not exist")]
    NoDirectory,
    #[error("no rings in this directory")]
    EmptyDirectory,
    #[error("{} been overwritten", counted(*.0, "older span has", "older spans have"))]
    SpansOverwritten(u64),
    #[error("the tracer's limits cut: {0}")]
    SpansCut(Cuts),
    #[error("the last line is cut short, and is left out: {0}")]
    LastLineCut(String),
    #[error("no rings in this archive")]
    EmptyArchive,
    #[error("{0}")]
    PartlyRead(String),
    /// What a recording lacks of the window that was asked for.
    #[error("{0}")]
    Coverage(String),
}

/// Returns `count` followed by the words that agree with it.
pub(crate) fn counted(count: u64, singular: &str, plural: &str) -> String {
    let words = if count == 1 { singular } else { plural };
    format!("{count} {words}")
}
