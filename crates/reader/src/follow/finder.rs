//! Finds the files to follow, and remembers those that need no second look.
//!
//! Files are known by their identity and not their name, so a rename delivers nothing twice.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ringtap_core::file_id;
use ringtap_model::identity::FileId;
use rustix::process::{Resource, getrlimit};

use super::target::{Contents, Target};
use crate::directory::Entry;
use crate::{Access, Cause, Error, Notice, ReadOptions, Reader, Remark, Ring};

const SCAN: Duration = Duration::from_millis(20);
/// A file that is being made or copied looks damaged for a moment.
const GRACE: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);
/// Each ring is one mapping, and Linux allows a process 65,530 by default.
const MAX_RINGS: usize = 50_000;

pub(super) enum Found {
    Ring(FileId, Box<Reader>),
    Notice(Notice),
}

#[derive(Debug)]
pub(super) struct Finder {
    targets: Vec<Target>,
    options: ReadOptions,
    access: Access,
    known: HashMap<FileId, Known>,
    skipped: HashMap<FileId, Skipped>,
    /// The files that each target had at its last listing.
    present: Vec<Vec<FileId>>,
    scan_at: Instant,
    sweep_at: Instant,
    is_first_scan: bool,
    room: usize,
}

#[derive(Debug)]
struct Known {
    state: State,
    /// A listing can miss a file that is being renamed, so absence has to last.
    absent_since: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
enum State {
    Following { ring_id: Option<u64> },
    Finished { ring_id: Option<u64>, version: Version },
    Skipped,
}

impl State {
    fn ring_id(&self) -> Option<u64> {
        match *self {
            Self::Following { ring_id } | Self::Finished { ring_id, .. } => ring_id,
            Self::Skipped => None,
        }
    }
}

#[derive(Debug)]
struct Skipped {
    target: usize,
    path: PathBuf,
    kind: &'static str,
    version: Version,
    since: Instant,
    retry_at: Instant,
    has_said_so: bool,
}

/// Changes when a file's content or permissions do, short of stores through a mapping.
type Version = (u64, i64, i64, u32);

fn version(metadata: &Metadata) -> Version {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec(), metadata.mode())
}

impl Finder {
    pub(super) fn new(
        paths: impl IntoIterator<Item = PathBuf>,
        options: &ReadOptions,
        access: Access,
    ) -> Self {
        let targets: Vec<_> = paths.into_iter().map(Target::new).collect();
        Self {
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

    pub(super) fn scan(&mut self, now: Instant, open_rings: usize) -> Result<Vec<Found>, Error> {
        let mut found = Vec::new();
        if now < self.scan_at {
            return Ok(found);
        }
        self.scan_at = now
            + SCAN.max(SLOWEST_RETRY.min(Duration::from_micros(500) * self.targets.len() as u32));
        self.room = max_rings().saturating_sub(open_rings);
        let mut listing_changed = false;
        for index in 0..self.targets.len() {
            listing_changed |= self.scan_target(index, now, &mut found)?;
            let read_ids = LazyCell::new(|| {
                HashSet::<_>::from_iter(self.known.values().filter_map(|it| it.state.ring_id()))
            });
            let has_read = |id| read_ids.contains(&id);
            found.extend(self.targets[index].new_evictions(has_read).map(Found::Notice));
        }
        self.retry_skipped(now, &mut found)?;
        if listing_changed || now >= self.sweep_at {
            self.sweep(now);
        }
        self.is_first_scan = false;
        Ok(found)
    }

    /// Whether a file is no longer at any of the paths.
    pub(super) fn has_left(&self, file: FileId) -> bool {
        self.known
            .get(&file)
            .is_none_or(|known| known.absent_since.is_some_and(|since| since.elapsed() >= GRACE))
    }

    /// Leaves a drained file alone from now on, unless it changes.
    pub(super) fn finish(&mut self, file: FileId, ring: &Ring) {
        let has_left = self.has_left(file);
        match (self.known.get_mut(&file), ring.file.metadata()) {
            (Some(known), Ok(metadata)) if !has_left => {
                let ring_id = ring.identity().map(|identity| identity.ring_id);
                known.state = State::Finished { ring_id, version: version(&metadata) };
            }
            _ => drop(self.known.remove(&file)),
        }
    }

    /// Has the next scan treat a file as new.
    pub(super) fn forget(&mut self, file: FileId) {
        self.known.remove(&file);
        self.look_again();
    }

    /// As [`forget`](Self::forget), unless a scan has opened it again already.
    pub(super) fn wake(&mut self, file: FileId) {
        if self.known.get(&file).is_some_and(|known| matches!(known.state, State::Finished { .. }))
        {
            self.forget(file);
        }
    }

    pub(super) fn look_again(&mut self) {
        self.scan_at = self.scan_at.min(Instant::now());
        self.targets.iter_mut().for_each(Target::forget_listing);
    }

    pub(super) fn skipped(&self) -> impl Iterator<Item = &'static str> {
        self.skipped.values().filter(|skipped| skipped.has_said_so).map(|skipped| skipped.kind)
    }

    /// Tells whether the target's files are others than before.
    fn scan_target(
        &mut self,
        index: usize,
        now: Instant,
        found: &mut Vec<Found>,
    ) -> Result<bool, Error> {
        let target = &mut self.targets[index];
        let remark = |target: &Target, remark| Notice::Remark(target.path.clone(), remark);
        let (entries, if_fruitless) = match target.look(now) {
            Ok(Contents::Unchanged) => return Ok(false),
            Ok(Contents::Runs(entries)) => (entries, None),
            Ok(Contents::Missing) => (Vec::new(), Some(remark(target, Remark::Missing))),
            Ok(Contents::Directory(entries)) => {
                target.has_worked = true;
                (entries, Some(remark(target, Remark::NoRings)))
            }
            Err(error) if !target.has_worked => return Err(error),
            Err(error) => {
                // What is open stays so: a listing that failed proves nothing gone.
                if !std::mem::replace(&mut target.has_said_so, true) {
                    found.push(Found::Notice(Notice::Skipped(error)));
                }
                return Ok(false);
            }
        };
        let files: Vec<_> = entries.iter().map(|entry| file_id(&entry.metadata)).collect();
        for (entry, &file) in entries.into_iter().zip(&files) {
            let is_new = match self.known.get(&file).map(|known| &known.state) {
                Some(State::Finished { version: old, .. }) => *old != version(&entry.metadata),
                Some(State::Skipped) => {
                    self.skipped
                        .entry(file)
                        .and_modify(|skipped| skipped.path.clone_from(&entry.path));
                    false
                }
                Some(State::Following { .. }) => false,
                None => true,
            };
            if is_new {
                self.open(index, entry, now, found)?;
            }
        }
        let has_rings = files
            .iter()
            .any(|file| self.known.get(file).is_some_and(|known| known.state != State::Skipped));
        if !std::mem::replace(&mut self.targets[index].has_said_so, !has_rings) && !has_rings {
            found.extend(if_fruitless.map(Found::Notice));
        }
        Ok(std::mem::replace(&mut self.present[index], files) != self.present[index])
    }

    fn open(
        &mut self,
        target: usize,
        entry: Entry,
        now: Instant,
        found: &mut Vec<Found>,
    ) -> Result<(), Error> {
        let opened = match self.room {
            0 => Err(Error::new(&entry.path, Cause::TooManyRings { limit: max_rings() })),
            _ => Reader::open(&entry.path, &self.options, self.access),
        };
        let mut reader = match opened {
            Ok(reader) => reader,
            Err(error) => return self.skip(target, entry, error, now, found),
        };
        // The name may have just passed to another file. That one is kept, because a writer that
        // has seen our lock on it leaves its rows to us.
        let metadata = reader.ring().file.metadata().unwrap_or(entry.metadata);
        let file = file_id(&metadata);
        if reader.came_too_late() {
            self.targets[target].forget_listing();
            return Ok(());
        }
        if !self.targets[target].is_directory {
            reader.rename(&self.targets[target].path);
        }
        self.skipped.remove(&file);
        self.targets[target].has_worked = true;
        let id = reader.ring().identity().map(|identity| identity.ring_id);
        match self.known.get_mut(&file).map(|known| &mut known.state) {
            Some(State::Finished { ring_id, version: old }) if id.is_some() && *ring_id == id => {
                *old = version(&metadata);
            }
            Some(State::Following { .. }) => {}
            _ => {
                self.room -= 1;
                let state = State::Following { ring_id: id };
                self.known.insert(file, Known { state, absent_since: None });
                found.push(Found::Ring(file, Box::new(reader)));
            }
        }
        Ok(())
    }

    fn skip(
        &mut self,
        target: usize,
        entry: Entry,
        error: Error,
        now: Instant,
        found: &mut Vec<Found>,
    ) -> Result<(), Error> {
        if matches!(error.cause(), Cause::Io(cause) if cause.kind() == std::io::ErrorKind::NotFound)
            && !entry.metadata.is_symlink()
        {
            return Ok(());
        }
        let (file, version, kind) =
            (file_id(&entry.metadata), version(&entry.metadata), error.cause().kind());
        self.known
            .entry(file)
            .or_insert(Known { state: State::Skipped, absent_since: None })
            .state = State::Skipped;
        let is_named = entry.path == self.targets[target].path;
        let new = Skipped {
            target,
            path: entry.path,
            kind,
            version,
            since: now,
            retry_at: now,
            has_said_so: false,
        };
        let skipped = self.skipped.entry(file).or_insert(new);
        if skipped.version != version {
            skipped.since = now;
        }
        let waited = now - skipped.since;
        (skipped.kind, skipped.version, skipped.retry_at) =
            (kind, version, now + (waited / 2).min(SLOWEST_RETRY));

        let may_become_ready = matches!(error.cause(), Cause::NotReady(_) | Cause::Changed);
        if !self.is_first_scan && waited < GRACE {
            return Ok(());
        }
        if is_named && !may_become_ready && !self.targets[target].has_worked {
            return Err(error);
        }
        if std::mem::replace(&mut skipped.has_said_so, true) {
            return Ok(());
        }
        found.push(Found::Notice(match is_named {
            true => Notice::Remark(error.path().into(), Remark::Waiting(error.cause().to_string())),
            false => Notice::Skipped(error),
        }));
        Ok(())
    }

    /// A file can become a ring in place, which no directory's time shows.
    fn retry_skipped(&mut self, now: Instant, found: &mut Vec<Found>) -> Result<(), Error> {
        let mut due = Vec::new();
        for (&file, skipped) in
            self.skipped.iter_mut().filter(|(_, skipped)| skipped.retry_at <= now)
        {
            skipped.retry_at = now + SLOWEST_RETRY;
            let entry = Entry::at(skipped.path.clone())
                .ok()
                .filter(|entry| file_id(&entry.metadata) == file);
            due.extend(entry.map(|entry| (skipped.target, entry)));
        }
        due.into_iter().try_for_each(|(target, entry)| self.open(target, entry, now, found))
    }

    /// Notes which files have gone, and forgets those that are not open.
    fn sweep(&mut self, now: Instant) {
        let present: HashSet<_> = self.present.iter().flatten().collect();
        let mut any_absent = false;
        self.known.retain(|file, known| {
            known.absent_since =
                (!present.contains(file)).then(|| known.absent_since.unwrap_or(now));
            let is_leaving =
                known.absent_since.is_some() && !matches!(known.state, State::Following { .. });
            any_absent |= is_leaving;
            !is_leaving || known.absent_since.is_some_and(|since| now - since < 4 * GRACE)
        });
        self.skipped.retain(|file, _| self.known.contains_key(file));
        self.sweep_at = now + if any_absent { GRACE } else { Duration::from_secs(30) };
    }
}

/// Each ring takes a descriptor, and listing and output need some too.
fn max_rings() -> usize {
    let descriptors =
        getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    descriptors.saturating_sub(16).min(MAX_RINGS)
}
