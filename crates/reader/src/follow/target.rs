//! One path that a follower was given, and the files that it stands for.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::Error;
use crate::directory::{self, Entry};

/// A directory's time is coarse, so a change just after a listing may not show in it.
const SETTLING: Duration = Duration::from_millis(1100);
/// A listing that nothing called for, in case a file system keeps no such time.
const ROUTINE: Duration = Duration::from_secs(30);
/// Listing takes no more than one part in this many of the time, however big the directory.
const DUTY: u32 = 20;

#[derive(Debug)]
pub(super) struct Target {
    pub(super) path: PathBuf,
    /// Whether it has ever given a ring or a listing.
    pub(super) has_worked: bool,
    /// Whether we have said what it is waiting for.
    pub(super) has_said_so: bool,
    listing: Option<Listing>,
}

#[derive(Debug)]
struct Listing {
    version: (u64, i64, i64),
    changed_at: Instant,
    listed_at: Instant,
    not_before: Instant,
}

pub(super) enum Contents {
    Missing,
    File(Entry),
    Directory(Vec<Entry>),
    Unchanged,
}

impl Target {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, has_worked: false, has_said_so: false, listing: None }
    }

    pub(super) fn look(&mut self, now: Instant) -> Result<Contents, Error> {
        match self.path.metadata() {
            Ok(metadata) if metadata.is_dir() => self.list_if_changed(&metadata, now),
            Ok(metadata) => Ok(Contents::File(Entry { path: self.path.clone(), metadata })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Contents::Missing),
            Err(error) => Err(Error::new(&self.path, error)),
        }
    }

    pub(super) fn forget_listing(&mut self) {
        self.listing = None;
    }

    fn list_if_changed(&mut self, metadata: &Metadata, now: Instant) -> Result<Contents, Error> {
        let version = (metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        let mut changed_at = now;
        if let Some(last) = &self.listing {
            let same = last.version == version;
            let unsettled =
                last.listed_at < last.changed_at + SETTLING && now >= last.listed_at + SETTLING / 4;
            if now < last.not_before || (same && !unsettled && now < last.listed_at + ROUTINE) {
                return Ok(Contents::Unchanged);
            }
            changed_at = if same { last.changed_at } else { now };
        }
        let started = Instant::now();
        let entries = directory::list(&self.path);
        let not_before = now + (started.elapsed() * DUTY).min(Duration::from_millis(800));
        self.listing = Some(Listing { version, changed_at, listed_at: now, not_before });
        entries.map(Contents::Directory)
    }
}
