//! Scans a follower's paths for rings to open, and remembers the files that it has already seen.
//!
//! A file is known by its [`FileId`] and not by its name, so a renamed ring is not delivered twice.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ringtap_core::file_id;
use ringtap_model::identity::FileId;
use rustix::process::{Resource, getrlimit};

use super::target::{Contents, Target};
use crate::directory::Entry;
use crate::{Access, Cause, Error, Notice, ReadOptions, Reader, Remark, Ring};

/// The time between scans grows with the number of targets, between these two limits.
const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(20);
const MAX_SCAN_INTERVAL: Duration = Duration::from_millis(500);
const SCAN_INTERVAL_PER_TARGET: Duration = Duration::from_micros(500);
/// How long a file must be unreadable or absent before that counts. A file that is being created or
/// copied looks damaged for a moment.
const GRACE: Duration = Duration::from_millis(500);
const MAX_RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How often to sweep while no file is waiting to be forgotten.
const IDLE_SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// Each ring is one mapping, and Linux allows a process 65,530 by default.
const MAX_RINGS: usize = 50_000;

/// One result of a scan.
pub(super) enum Found {
    Ring(FileId, Box<Reader>),
    Notice(Notice),
}

/// Says which rings to open. Its bounds keep the traits that a [`Follower`](super::Follower) has.
pub(super) struct Filter(pub Box<dyn Fn(&Ring) -> bool + Send + Sync + RefUnwindSafe + UnwindSafe>);

impl std::fmt::Debug for Filter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Filter")
    }
}

#[derive(Debug)]
pub(super) struct Scanner {
    pub(super) filter: Option<Filter>,
    pub(super) descriptors_per_ring: usize,
    targets: Vec<Target>,
    options: ReadOptions,
    access: Access,
    known: HashMap<FileId, KnownFile>,
    /// The details of the known files that are being skipped.
    skipped: HashMap<FileId, SkippedFile>,
    /// The files that each target had at its last listing.
    present: Vec<Vec<FileId>>,
    scan_at: Instant,
    sweep_at: Instant,
    is_first_scan: bool,
    /// How many more rings the current scan may open.
    room: usize,
}

#[derive(Debug)]
struct KnownFile {
    state: FileState,
    /// A listing can miss a file that is being renamed, so a short absence does not count.
    absent_since: Option<Instant>,
}

/// What the follower is doing with a file. A NIXL ring has no `ring_id`.
#[derive(Debug, PartialEq, Eq)]
enum FileState {
    /// The ring is open.
    Following { ring_id: Option<u64> },
    /// The ring was drained and closed. The file is opened again if its version changes.
    Finished { ring_id: Option<u64>, version: FileVersion },
    /// The file could not be opened as a ring, and is retried from time to time.
    Skipped,
}

impl FileState {
    fn ring_id(&self) -> Option<u64> {
        match *self {
            Self::Following { ring_id } | Self::Finished { ring_id, .. } => ring_id,
            Self::Skipped => None,
        }
    }
}

#[derive(Debug)]
struct SkippedFile {
    /// The index of the target at which the file was found.
    target: usize,
    path: PathBuf,
    /// The [`Cause::kind`] of the latest failure.
    kind: &'static str,
    version: FileVersion,
    /// When this version of the file first failed to open.
    since: Instant,
    retry_at: Instant,
    /// Whether the user has been told about the file.
    is_reported: bool,
}

/// Changes when a file's content or permissions change, except for stores through a mapping.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FileVersion {
    len: u64,
    mtime: i64,
    mtime_nsec: i64,
    mode: u32,
}

impl FileVersion {
    fn of(metadata: &Metadata) -> Self {
        Self {
            len: metadata.len(),
            mtime: metadata.mtime(),
            mtime_nsec: metadata.mtime_nsec(),
            mode: metadata.mode(),
        }
    }
}

impl Scanner {
    pub(super) fn new(
        paths: impl IntoIterator<Item = PathBuf>,
        options: &ReadOptions,
        access: Access,
    ) -> Self {
        let targets: Vec<_> = paths.into_iter().map(Target::new).collect();
        Self {
            filter: None,
            descriptors_per_ring: 1,
            present: vec![Vec::new(); targets.len()],
            targets,
            options: *options,
            access,
            known: HashMap::new(),
            skipped: HashMap::new(),
            scan_at: Instant::now(),
            sweep_at: Instant::now(),
            is_first_scan: true,
            room: 0,
        }
    }

    /// Scans every target if a scan is due, and returns the new rings and notices.
    pub(super) fn scan(&mut self, now: Instant, open_rings: usize) -> Result<Vec<Found>, Error> {
        let mut found = Vec::new();
        if now < self.scan_at {
            return Ok(found);
        }
        let interval = SCAN_INTERVAL_PER_TARGET * self.targets.len() as u32;
        self.scan_at = now + interval.clamp(MIN_SCAN_INTERVAL, MAX_SCAN_INTERVAL);
        self.room = max_rings(self.descriptors_per_ring).saturating_sub(open_rings);
        let mut listing_changed = false;
        for index in 0..self.targets.len() {
            listing_changed |= self.scan_target(index, now, &mut found)?;
            let read_ids: LazyCell<HashSet<u64>, _> = LazyCell::new(|| {
                self.known.values().filter_map(|known| known.state.ring_id()).collect()
            });
            if let Some(notice) = self.targets[index].new_evictions(|id| read_ids.contains(&id)) {
                found.push(Found::Notice(notice));
            }
        }
        self.retry_skipped(now, &mut found)?;
        if listing_changed || now >= self.sweep_at {
            self.sweep(now);
        }
        self.is_first_scan = false;
        Ok(found)
    }

    /// Returns whether a file is no longer at any of the paths.
    pub(super) fn is_removed(&self, file: FileId) -> bool {
        let Some(known) = self.known.get(&file) else { return true };
        known.absent_since.is_some_and(|since| since.elapsed() >= GRACE)
    }

    /// Makes later scans ignore a drained file, unless it changes.
    pub(super) fn mark_finished(&mut self, file: FileId, ring: &Ring) {
        if !self.is_removed(file)
            && let Some(known) = self.known.get_mut(&file)
            && let Ok(metadata) = ring.file.metadata()
        {
            let ring_id = ring.identity().map(|identity| identity.ring_id);
            known.state = FileState::Finished { ring_id, version: FileVersion::of(&metadata) };
        } else {
            self.known.remove(&file);
        }
    }

    /// Makes the next scan treat a file as new.
    pub(super) fn forget(&mut self, file: FileId) {
        self.known.remove(&file);
        self.scan_soon();
    }

    /// Makes the next scan treat a closed file as new, unless a scan has already reopened it.
    pub(super) fn forget_if_finished(&mut self, file: FileId) {
        if let Some(KnownFile { state: FileState::Finished { .. }, .. }) = self.known.get(&file) {
            self.forget(file);
        }
    }

    /// Makes a scan due now, with a new listing of every directory.
    pub(super) fn scan_soon(&mut self) {
        self.scan_at = self.scan_at.min(Instant::now());
        for target in &mut self.targets {
            target.forget_listing();
        }
    }

    /// Returns the kind of cause for each skipped file that the user has been told about.
    pub(super) fn skipped(&self) -> impl Iterator<Item = &'static str> {
        self.skipped.values().filter(|skipped| skipped.is_reported).map(|skipped| skipped.kind)
    }

    /// Opens one target's new files, and returns whether its list of files has changed.
    fn scan_target(
        &mut self,
        index: usize,
        now: Instant,
        found: &mut Vec<Found>,
    ) -> Result<bool, Error> {
        let target = &mut self.targets[index];
        let (entries, remark_if_no_rings) = match target.scan(now) {
            Ok(Contents::Unchanged) => return Ok(false),
            Ok(Contents::Runs(entries)) => (entries, None),
            Ok(Contents::Missing) => (Vec::new(), Some(Remark::Missing)),
            Ok(Contents::Directory(entries)) => {
                target.has_been_read = true;
                (entries, Some(Remark::NoRings))
            }
            Err(error) if !target.has_been_read => return Err(error),
            Err(error) => {
                // The open rings stay open, because a failed listing does not show that any is gone.
                if !target.has_reported_problem {
                    target.has_reported_problem = true;
                    found.push(Found::Notice(Notice::Skipped(error)));
                }
                return Ok(false);
            }
        };
        let files: Vec<_> = entries.iter().map(|entry| file_id(&entry.metadata)).collect();
        for (entry, file) in entries.into_iter().zip(&files) {
            let is_new = match self.known.get(file).map(|known| &known.state) {
                Some(FileState::Finished { version, .. }) => {
                    *version != FileVersion::of(&entry.metadata)
                }
                Some(FileState::Skipped) => {
                    // The file may have been renamed, and `retry_skipped` needs its current path.
                    if let Some(skipped) = self.skipped.get_mut(file) {
                        skipped.path.clone_from(&entry.path);
                    }
                    false
                }
                Some(FileState::Following { .. }) => false,
                None => true,
            };
            if is_new {
                self.open(index, entry, now, found)?;
            }
        }

        let is_ring =
            |file| self.known.get(file).is_some_and(|known| known.state != FileState::Skipped);
        let has_rings = files.iter().any(is_ring);
        let target = &mut self.targets[index];
        if !has_rings
            && !target.has_reported_problem
            && let Some(remark) = remark_if_no_rings
        {
            found.push(Found::Notice(Notice::Remark(target.path.clone(), remark)));
        }
        target.has_reported_problem = !has_rings;

        let has_changed = files != self.present[index];
        self.present[index] = files;
        Ok(has_changed)
    }

    /// Opens a file and adds it to `found` if it is a new ring. Skips it if it can't be opened.
    fn open(
        &mut self,
        target: usize,
        entry: Entry,
        now: Instant,
        found: &mut Vec<Found>,
    ) -> Result<(), Error> {
        if self.passes_over(&entry) {
            return Ok(());
        }
        let opened = if self.room == 0 {
            Err(Error::new(
                &entry.path,
                Cause::TooManyRings { limit: max_rings(self.descriptors_per_ring) },
            ))
        } else {
            Reader::open(&entry.path, &self.options, self.access)
        };
        let mut reader = match opened {
            Ok(reader) => reader,
            Err(error) => return self.skip(target, entry, error, now, found),
        };
        // Another file may have taken the name since the listing. Follow the file that was opened,
        // because a writer that has seen this reader's lock leaves that file's rows to this reader.
        let metadata = reader.ring().file.metadata().unwrap_or(entry.metadata);
        let file = file_id(&metadata);
        if reader.is_evicted() {
            self.targets[target].forget_listing();
            return Ok(());
        }
        if !self.targets[target].is_directory {
            // A run that was moved aside is reported under the path that is being followed.
            reader.set_path(&self.targets[target].path);
        }
        self.skipped.remove(&file);
        self.targets[target].has_been_read = true;
        let id = reader.ring().identity().map(|identity| identity.ring_id);
        match self.known.get_mut(&file).map(|known| &mut known.state) {
            // The file's version has changed, but it is still the ring that was drained.
            Some(FileState::Finished { ring_id, version }) if id.is_some() && *ring_id == id => {
                *version = FileVersion::of(&metadata);
            }
            Some(FileState::Following { .. }) => {}
            _ => {
                self.room -= 1;
                let state = FileState::Following { ring_id: id };
                self.known.insert(file, KnownFile { state, absent_since: None });
                found.push(Found::Ring(file, Box::new(reader)));
            }
        }
        Ok(())
    }

    /// Returns whether the file is a ring that the filter refuses. If so, it counts as finished.
    fn passes_over(&mut self, entry: &Entry) -> bool {
        let Some(Filter(is_wanted)) = &self.filter else { return false };
        let reader = Reader::open(&entry.path, &self.options, Access::Watch);
        if !reader.is_ok_and(|reader| !is_wanted(reader.ring())) {
            return false;
        }
        let file = file_id(&entry.metadata);
        let state =
            FileState::Finished { ring_id: None, version: FileVersion::of(&entry.metadata) };
        self.skipped.remove(&file);
        self.known.insert(file, KnownFile { state, absent_since: None });
        true
    }

    /// Schedules a retry of a file that could not be opened, and reports the failure once.
    ///
    /// Returns `error` if the file is itself a target, has never been read, and is not likely to
    /// become a ring.
    fn skip(
        &mut self,
        target: usize,
        entry: Entry,
        error: Error,
        now: Instant,
        found: &mut Vec<Found>,
    ) -> Result<(), Error> {
        let is_not_found =
            matches!(error.cause(), Cause::Io(cause) if cause.kind() == ErrorKind::NotFound);
        // A file that was removed since the listing is no problem, but a dangling link is.
        if is_not_found && !entry.metadata.is_symlink() {
            return Ok(());
        }
        let file = file_id(&entry.metadata);
        let version = FileVersion::of(&entry.metadata);
        let kind = error.cause().kind();
        self.known
            .entry(file)
            .and_modify(|known| known.state = FileState::Skipped)
            .or_insert(KnownFile { state: FileState::Skipped, absent_since: None });
        let is_named = entry.path == self.targets[target].path;
        let skipped = self.skipped.entry(file).or_insert(SkippedFile {
            target,
            path: entry.path,
            kind,
            version,
            since: now,
            retry_at: now,
            is_reported: false,
        });
        if skipped.version != version {
            skipped.since = now;
        }
        let waited = now - skipped.since;
        skipped.kind = kind;
        skipped.version = version;
        skipped.retry_at = now + (waited / 2).min(MAX_RETRY_INTERVAL);

        if !self.is_first_scan && waited < GRACE {
            return Ok(());
        }
        let may_become_ready = matches!(error.cause(), Cause::NotReady(_) | Cause::Changed);
        if is_named && !may_become_ready && !self.targets[target].has_been_read {
            return Err(error);
        }
        if skipped.is_reported {
            return Ok(());
        }
        skipped.is_reported = true;
        let notice = if is_named {
            Notice::Remark(error.path().into(), Remark::Waiting(error.cause().to_string()))
        } else {
            Notice::Skipped(error)
        };
        found.push(Found::Notice(notice));
        Ok(())
    }

    /// Tries the skipped files again. A file can become a ring in place, and its directory's change
    /// time does not show that.
    fn retry_skipped(&mut self, now: Instant, found: &mut Vec<Found>) -> Result<(), Error> {
        let mut due = Vec::new();
        for (&file, skipped) in &mut self.skipped {
            if now < skipped.retry_at {
                continue;
            }
            skipped.retry_at = now + MAX_RETRY_INTERVAL;
            if let Ok(entry) = Entry::at(skipped.path.clone())
                && file_id(&entry.metadata) == file
            {
                due.push((skipped.target, entry));
            }
        }
        for (target, entry) in due {
            self.open(target, entry, now, found)?;
        }
        Ok(())
    }

    /// Records which files are absent. Forgets those that stay absent, unless they are open.
    fn sweep(&mut self, now: Instant) {
        let present: HashSet<_> = self.present.iter().flatten().collect();
        let mut any_absent = false;
        self.known.retain(|file, known| {
            if present.contains(file) {
                known.absent_since = None;
                return true;
            }
            let absent_since = *known.absent_since.get_or_insert(now);
            if matches!(known.state, FileState::Following { .. }) {
                return true;
            }
            any_absent = true;
            now - absent_since < 4 * GRACE
        });
        self.skipped.retain(|file, _| self.known.contains_key(file));
        let interval = if any_absent { GRACE } else { IDLE_SWEEP_INTERVAL };
        self.sweep_at = now + interval;
    }
}

/// Returns how many rings may be open at once. A few descriptors are reserved for listings and output.
fn max_rings(descriptors_per_ring: usize) -> usize {
    let descriptors =
        getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    (descriptors / descriptors_per_ring).saturating_sub(16).min(MAX_RINGS)
}
