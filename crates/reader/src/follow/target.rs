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
    /// Whether the path was a directory at the last look.
    pub(super) is_directory: bool,
    listing: Option<Listing>,
    /// The runs that restarts had moved aside before the first look, or `None` before that.
    older_runs: Option<Vec<FileId>>,
    evictions: EvictionWatch,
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
    /// Runs that a restart has moved aside since the first look, oldest first, and then the file.
    Runs(Vec<Entry>),
    Directory(Vec<Entry>),
    Unchanged,
}

impl Target {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            has_worked: false,
            has_said_so: false,
            is_directory: false,
            listing: None,
            older_runs: None,
            evictions: EvictionWatch::default(),
        }
    }

    pub(super) fn look(&mut self, now: Instant) -> Result<Contents, Error> {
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
                self.runs_moved_aside();
                Ok(Contents::Missing)
            }
            Err(error) => Err(Error::new(&self.path, error)),
        }
    }

    /// Tells of evictions that are new since the last call. Call it after [`look`](Self::look).
    pub(super) fn new_evictions(&mut self, has_read: impl Fn(u64) -> bool) -> Option<Notice> {
        self.evictions.look(&self.path, self.is_directory, has_read)
    }

    /// A run can begin and be moved aside between two looks, and its rows still belong to the name.
    fn runs_moved_aside(&mut self) -> Vec<Entry> {
        let at = |suffix| {
            let mut path = self.path.clone().into_os_string();
            path.push(suffix);
            let metadata = std::fs::symlink_metadata(&path).ok().filter(Metadata::is_file)?;
            Some(Entry { path: path.into(), metadata })
        };
        let mut runs: Vec<_> = [FIRST_SUFFIX, PREVIOUS_SUFFIX].into_iter().filter_map(at).collect();
        let id = |run: &Entry| file_id(&run.metadata);
        let older = self.older_runs.get_or_insert_with(|| runs.iter().map(id).collect());
        runs.retain(|run| !older.contains(&id(run)));
        runs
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
