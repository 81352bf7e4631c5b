//! The thread that finds the job's rings as they appear, and witnesses their writers.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use ringtap_reader::{Identity, ReadOptions, Ring, Witness};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::job_rings::is_launched_by;
use crate::{Ended, Recording};

const INTERVAL: Duration = Duration::from_millis(100);
/// A directory's modification time is coarse, so one this recent does not show that nothing is new.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

/// Witnesses the rings of one launcher's job.
pub struct Watch {
    thread: JoinHandle<Finder>,
    /// Closing it stops the thread.
    running: UnixStream,
    found: FoundRings,
}

/// The paths of the job's rings that have appeared so far.
#[derive(Debug, Clone, Default)]
pub struct FoundRings(Arc<Mutex<BTreeSet<PathBuf>>>);

impl FoundRings {
    /// Returns the paths.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.lock().iter().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<PathBuf>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The rings of a job that has ended.
#[derive(Debug, Default)]
pub struct Watched {
    /// Their directory.
    pub directory: PathBuf,
    /// Their paths, in the order of their starts.
    pub paths: Vec<PathBuf>,
    /// How many more rings the job had, which have been evicted or removed.
    pub removed: usize,
}

struct Finder {
    directory: PathBuf,
    launcher: String,
    /// The files that have been looked at, by their paths and inode numbers.
    known: HashSet<(PathBuf, u64)>,
    /// The directory's modification time at the latest listing, and since when it has had that time.
    listed: Option<(SystemTime, Instant)>,
    ring_ids: HashSet<u64>,
    found: FoundRings,
}

struct Witnessed {
    ring: Ring,
    witness: Witness,
    /// Its process's descriptor stays readable once that has ended, and would keep `poll` from waiting.
    has_process_ended: bool,
}

impl Watch {
    /// Starts the thread. Call it after the job has started, so that the job keeps its own limits.
    /// Returns `None` if there will be no rings.
    pub fn start(recording: &Recording) -> std::io::Result<Option<Self>> {
        let Some((directory, launcher)) = recording.rings.clone() else { return Ok(None) };
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let (running, stop) = UnixStream::pair()?;
        let found = FoundRings::default();
        let finder = Finder {
            directory,
            launcher,
            known: HashSet::new(),
            listed: None,
            ring_ids: HashSet::new(),
            found: found.clone(),
        };
        let thread = std::thread::Builder::new().name("witness".into());
        let thread = thread.spawn(move || witness_until(&stop, finder))?;
        Ok(Some(Self { thread, running, found }))
    }

    /// Returns a list of the job's rings that keeps up to date, for another thread to use.
    pub fn found_rings(&self) -> FoundRings {
        self.found.clone()
    }

    /// Takes a last look at each of the job's rings, and returns them.
    pub fn finish(self, ended: &Ended) -> Watched {
        drop(self.running);
        let Ok(mut finder) = self.thread.join() else { return Watched::default() };
        finder.known.clear();
        finder.listed = None;
        let own_namespace = std::fs::metadata("/proc/self/ns/pid").ok().map(|it| it.ino());
        let mut starts = HashMap::new();
        finder.visit_new(|ring, witness| {
            let _ = witness.observe(&ring);
            let is_of_command = |Identity { pid, role, .. }: &Identity| {
                *pid == ended.pid && role.pid_namespace == own_namespace
            };
            if ring.identity().is_some_and(is_of_command) {
                let _ = witness.note_exit(&ring, ended.status);
            }
            let start = ring.identity().map(|identity| identity.started_unix_ns);
            starts.insert(ring.path().to_owned(), start);
        });
        let mut paths = Vec::from_iter(starts.keys().cloned());
        paths.sort_by_key(|path| starts[path]);
        let removed = finder.ring_ids.len().saturating_sub(paths.len());
        Watched { directory: finder.directory, paths, removed }
    }
}

fn witness_until(stop: &UnixStream, mut finder: Finder) -> Finder {
    let mut rings: Vec<Witnessed> = Vec::new();
    let mut is_stopping = false;
    loop {
        // A ring that is done is closed, because an open file keeps its memory even after an eviction.
        let observe = |it: &Witnessed| it.witness.observe(&it.ring).unwrap_or(false);
        // A second look shows that the others outlived a writer that the first look found gone.
        let before = rings.len();
        rings.retain(observe);
        if rings.len() < before || rings.iter().any(|it| it.has_process_ended) {
            rings.retain(observe);
        }
        if is_stopping {
            return finder;
        }
        finder.visit_new(|ring, witness| {
            rings.extend(
                Some(Witnessed { ring, witness, has_process_ended: false }).filter(observe),
            );
        });
        is_stopping = wait_for_an_end(stop, &mut rings);
    }
}

/// Waits for the interval to pass, or for a writer's process to end. Returns whether to stop.
fn wait_for_an_end(stop: &UnixStream, rings: &mut [Witnessed]) -> bool {
    let mut indexes = Vec::new();
    let mut polled = vec![PollFd::new(stop, PollFlags::IN)];
    for (index, it) in rings.iter().enumerate().filter(|(_, it)| !it.has_process_ended) {
        if let Some(descriptor) = it.witness.process_descriptor() {
            indexes.push(index);
            polled.push(PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
        }
    }
    if poll(&mut polled, Timespec::try_from(INTERVAL).ok().as_ref()).is_err() {
        std::thread::sleep(INTERVAL);
    }
    let is_ready = Vec::from_iter(polled.iter().map(|it| !it.revents().is_empty()));
    for (index, &has_ended) in indexes.into_iter().zip(&is_ready[1..]) {
        rings[index].has_process_ended = has_ended;
    }
    is_ready[0]
}

impl Finder {
    /// Calls `visit` for each of the job's rings that has appeared since the last call.
    fn visit_new(&mut self, mut visit: impl FnMut(Ring, Witness)) {
        let Ok(modified) = self.directory.metadata().and_then(|it| it.modified()) else { return };
        match self.listed {
            Some((listed, since)) if listed == modified && since.elapsed() > SETTLED_AFTER => {
                return;
            }
            Some((listed, _)) if listed == modified => {}
            _ => self.listed = Some((modified, Instant::now())),
        }
        let entries = self.directory.read_dir().into_iter().flatten().flatten();
        let files = HashSet::from_iter(entries.map(|entry| (entry.path(), entry.ino())));
        for (path, _) in self.known.difference(&files) {
            self.found.lock().remove(path);
        }
        for (path, _) in files.difference(&self.known) {
            let Some((ring, ring_id)) = self.open_if_ours(path) else { continue };
            self.ring_ids.insert(ring_id);
            self.found.lock().insert(path.clone());
            if let Some(witness) = Witness::new(&ring) {
                visit(ring, witness);
            }
        }
        self.known = files;
    }

    fn open_if_ours(&self, path: &Path) -> Option<(Ring, u64)> {
        // A ring that is still being made has such a name, and so does the eviction record.
        if path.file_name()?.as_encoded_bytes().starts_with(b".ringtap-") {
            return None;
        }
        let ring = Ring::open_to_witness(path, &ReadOptions::new()).ok()?;
        let ring_id = ring.identity()?.ring_id;
        is_launched_by(&ring, &self.launcher).then_some((ring, ring_id))
    }
}
