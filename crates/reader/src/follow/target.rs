//! One path that a follower was given, and the files that it stands for.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ringtap_core::directory::{FIRST_SUFFIX, PREVIOUS_SUFFIX};
use ringtap_core::file_id;
use ringtap_model::identity::FileId;

use crate::directory::{self, Entry};
use crate::evictions::EvictionWatch;
use crate::{Error, Notice};

/// A directory's change time is coarse, so it may not show a change just after a listing. The
/// directory is therefore listed again until this long after its last change.
const SETTLING_TIME: Duration = Duration::from_millis(1100);
/// An unchanged directory is listed this often, in case its file system keeps no change time.
const RELIST_INTERVAL: Duration = Duration::from_secs(30);
/// After a listing, the next one waits this many times as long as the listing took. That bounds
/// the share of time that a large directory costs.
const LISTING_DELAY_FACTOR: u32 = 20;
const MAX_LISTING_DELAY: Duration = Duration::from_millis(800);

#[derive(Debug)]
pub(super) struct Target {
    pub(super) path: PathBuf,
    /// Whether the path has ever been opened as a ring, or listed as a directory.
    pub(super) has_been_read: bool,
    /// Whether the user has been told that the path has no rings, or can't be listed.
    pub(super) has_reported_problem: bool,
    /// Whether the path was a directory at the last scan.
    pub(super) is_directory: bool,
    listing: Option<Listing>,
    /// The runs that restarts had moved aside before the first scan. It is `None` until that scan.
    older_runs: Option<Vec<FileId>>,
    evictions: EvictionWatch,
}

/// When a directory was last listed, and what state it was in.
#[derive(Debug)]
struct Listing {
    version: DirectoryVersion,
    /// When this version was first seen.
    changed_at: Instant,
    listed_at: Instant,
    /// The earliest time for the next listing.
    not_before: Instant,
}

/// Changes when a directory is replaced, or gains or loses an entry.
#[derive(Debug, PartialEq, Eq)]
struct DirectoryVersion {
    inode: u64,
    ctime: i64,
    ctime_nsec: i64,
}

/// What a scan found at a target's path.
pub(super) enum Contents {
    Missing,
    /// The path is a file. These are the runs that restarts have moved aside since the first scan,
    /// oldest first, and then the file itself.
    Runs(Vec<Entry>),
    Directory(Vec<Entry>),
    /// The path is a directory, and no new listing is due.
    Unchanged,
}

impl Target {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            has_been_read: false,
            has_reported_problem: false,
            is_directory: false,
            listing: None,
            older_runs: None,
            evictions: EvictionWatch::default(),
        }
    }

    pub(super) fn scan(&mut self, now: Instant) -> Result<Contents, Error> {
        let metadata = self.path.metadata();
        self.is_directory = metadata.as_ref().is_ok_and(Metadata::is_dir);
        match metadata {
            Ok(metadata) if self.is_directory => self.list_if_changed(&metadata, now),
            Ok(metadata) => {
                let mut runs = self.runs_moved_aside();
                runs.push(Entry { path: self.path.clone(), metadata });
                Ok(Contents::Runs(runs))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // If this is the first scan, the call records which runs are old.
                self.runs_moved_aside();
                Ok(Contents::Missing)
            }
            Err(error) => Err(Error::new(&self.path, error)),
        }
    }

    /// Returns a notice of any evictions since the last call. Call it after [`scan`](Self::scan).
    pub(super) fn new_evictions(&mut self, has_read: impl Fn(u64) -> bool) -> Option<Notice> {
        self.evictions.poll(&self.path, self.is_directory, has_read)
    }

    /// Returns the runs that restarts have moved aside since the first scan. A run can start and be
    /// moved aside between two scans, and its rows still belong to this path.
    fn runs_moved_aside(&mut self) -> Vec<Entry> {
        let run_with_suffix = |suffix| {
            let mut path = self.path.clone().into_os_string();
            path.push(suffix);
            let metadata = std::fs::symlink_metadata(&path).ok().filter(Metadata::is_file)?;
            Some(Entry { path: path.into(), metadata })
        };
        let suffixes = [FIRST_SUFFIX, PREVIOUS_SUFFIX];
        let mut runs: Vec<_> = suffixes.into_iter().filter_map(run_with_suffix).collect();
        let id = |run: &Entry| file_id(&run.metadata);
        let older = self.older_runs.get_or_insert_with(|| runs.iter().map(id).collect());
        runs.retain(|run| !older.contains(&id(run)));
        runs
    }

    pub(super) fn forget_listing(&mut self) {
        self.listing = None;
    }

    fn list_if_changed(&mut self, metadata: &Metadata, now: Instant) -> Result<Contents, Error> {
        let version = DirectoryVersion {
            inode: metadata.ino(),
            ctime: metadata.ctime(),
            ctime_nsec: metadata.ctime_nsec(),
        };
        let mut changed_at = now;
        if let Some(last) = &self.listing {
            let has_changed = last.version != version;
            let may_have_missed_change = last.listed_at < last.changed_at + SETTLING_TIME
                && now >= last.listed_at + SETTLING_TIME / 4;
            let is_stale = now >= last.listed_at + RELIST_INTERVAL;
            let is_due = has_changed || may_have_missed_change || is_stale;
            if now < last.not_before || !is_due {
                return Ok(Contents::Unchanged);
            }
            if !has_changed {
                changed_at = last.changed_at;
            }
        }
        let started = Instant::now();
        let entries = directory::list(&self.path);
        let not_before = now + (started.elapsed() * LISTING_DELAY_FACTOR).min(MAX_LISTING_DELAY);
        self.listing = Some(Listing { version, changed_at, listed_at: now, not_before });
        entries.map(Contents::Directory)
    }
}
