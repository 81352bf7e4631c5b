//! One host's part of a recording, which several recorders may share.
//!
//! Each recorder has a directory of journals, which it keeps locked. Everything else is changed only under
//! the host's lock. A journal is *published* in three steps: its files are staged, a plan of renames is
//! saved, and the plan is carried out. Whoever takes the host's lock first finishes any saved plan, so a
//! journal's rows reach the tables exactly once.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirEntryExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use ringtap_recording::layout::{self, JOURNALS, LOCK, TABLES_FILE, names_in};
use ringtap_recording::{Cause, Error, Recording, Table};
use serde::{Deserialize, Serialize};

use super::convert::{Converted, convert, piece_path};
use super::state::{Claim, RingPlace, RingState};
use super::{RecorderConfig, append};
use crate::log::Log;

const PLAN: &str = "plan.json";
const STAGING: &str = "staging";
const RINGS: &str = "rings";
/// A ring's state is kept at least this long, in case the ring is only hidden from this process.
const STATE_AGE: Duration = Duration::from_secs(3600);

/// What remains to be done to publish a journal. Its paths are relative to the recording.
#[derive(Default, Serialize, Deserialize)]
struct Plan {
    journal: PathBuf,
    renames: Vec<(PathBuf, PathBuf)>,
}

/// Shows that the host's lock is held.
pub(super) struct HostLock {
    _file: File,
}

pub(super) struct Store {
    pub config: RecorderConfig,
    pub host: String,
    /// Where this host's recorders keep their state.
    pub directory: PathBuf,
    log: Log,
}

/// Makes it no error that a file is already gone.
pub(super) fn unless_gone(outcome: io::Result<()>, path: &Path) -> Result<(), Error> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::at(path)(error)),
        _ => Ok(()),
    }
}

/// Replaces a file in one step.
pub(super) fn save_json(path: &Path, content: &impl Serialize) -> Result<(), Error> {
    let new = path.with_extension("new");
    let save = || {
        fs::write(&new, serde_json::to_vec(content)?)?;
        File::open(&new)?.sync_data()?;
        fs::rename(&new, path)
    };
    save().map_err(Error::at(path))
}

fn open_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// Returns `None` if another process holds the lock.
fn try_lock(path: &Path) -> Result<Option<File>, Error> {
    let file = open_lock(path).map_err(Error::at(path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(Error::at(path)(error)),
    }
}

impl Store {
    pub(super) fn open(config: RecorderConfig, log: Log) -> Result<Self, Error> {
        let host = config.host();
        let directory = layout::recorder_directory(&config.directory, &host);
        for path in [&config.directory, &directory.join(RINGS), &directory.join(JOURNALS)] {
            fs::create_dir_all(path).map_err(Error::at(path))?;
        }
        Ok(Self { config, host, directory, log })
    }

    /// Waits for the host's lock, and then finishes whatever its last holder left undone.
    pub(super) fn lock(&self) -> Result<HostLock, Error> {
        let path = self.directory.join(LOCK);
        let file = open_lock(&path).and_then(|file| file.lock().map(|()| file));
        let lock = HostLock { _file: file.map_err(Error::at(&path))? };
        let path = self.directory.join(PLAN);
        match fs::read(&path) {
            Ok(bytes) => self.carry_out(&Plan::parse(&bytes).map_err(Error::at(&path))?)?,
            Err(error) => unless_gone(Err(error), &path)?,
        }
        let staging = self.directory.join(STAGING);
        unless_gone(fs::remove_dir_all(&staging), &staging)?;
        Ok(lock)
    }

    /// Creates a directory for a new recorder's journals, and returns it with its lock.
    pub(super) fn add_recorder(&self, id: &str, _: &HostLock) -> Result<(PathBuf, File), Error> {
        let directory = self.directory.join(JOURNALS).join(id);
        let create = || {
            fs::create_dir(&directory)?;
            let lock = open_lock(&directory.join(LOCK))?;
            lock.lock().map(|()| lock)
        };
        let lock = create().map_err(Error::at(&directory))?;
        Ok((directory, lock))
    }

    /// Publishes the journals of recorders that have ended, and removes their directories.
    pub(super) fn recover(&self, lock: &HostLock) -> Result<(), Error> {
        let all = self.directory.join(JOURNALS);
        for directory in names_in(&all)?.into_iter().map(|name| all.join(name)) {
            if !directory.is_dir() || try_lock(&directory.join(LOCK))?.is_none() {
                continue;
            }
            for journal in layout::journals_in(&directory)? {
                self.publish(&journal, Some(lock))?;
            }
            fs::remove_dir_all(&directory).map_err(Error::at(&directory))?;
        }
        Ok(())
    }

    /// Adds a journal to the tables, and removes it. Unless `lock` is given, it takes the lock itself.
    pub(super) fn publish(&self, journal: &Path, lock: Option<&HostLock>) -> Result<(), Error> {
        let outcome = convert(journal).and_then(|converted| {
            let _lock = lock.is_none().then(|| self.lock()).transpose()?;
            let plan = self.stage(journal, converted).inspect_err(|_| {
                let _ = fs::remove_dir_all(self.directory.join(STAGING));
            })?;
            self.carry_out(&plan)
        });
        if outcome.is_err() {
            // The disk may be full, so nothing is left that can be made again.
            Table::ALL.iter().for_each(|&table| _ = fs::remove_file(piece_path(journal, table)));
        }
        outcome
    }

    /// Makes every file that publishing needs, and saves the plan.
    fn stage(&self, journal: &Path, converted: Converted) -> Result<Plan, Error> {
        let staging = self.directory.join(STAGING);
        fs::create_dir_all(&staging).map_err(Error::at(&staging))?;
        let relative =
            |path: &Path| path.strip_prefix(&self.config.directory).unwrap_or(path).into();
        let mut plan = Plan { journal: relative(journal), renames: Vec::new() };
        if converted.is_damaged {
            let kept = self.directory.join(format!("damaged-{}", layout::random_id()));
            fs::copy(journal, &kept).map_err(Error::at(&kept))?;
            let problem = "only the journal's first part could be added to the recording";
            self.log.text(Error::at(&kept)(Cause::Damaged(problem.into())));
        }
        for (ring_id, changes) in converted.states {
            let Ok(id) = u64::from_str_radix(&ring_id, 16) else { continue };
            let path = self.state_path(&format!("{id:016x}"));
            let mut state = self.load_state(&path)?;
            state.update(changes);
            let staged = staging.join(format!("{id:016x}"));
            let bytes = serde_json::to_vec(&state).map_err(io::Error::from);
            bytes.and_then(|bytes| fs::write(&staged, bytes)).map_err(Error::at(&staged))?;
            plan.renames.push((relative(&staged), relative(&path)));
        }
        let mut tables =
            Recording::of_host(&self.config.directory, &self.host).written_tables(&self.host);
        let known_tables = tables.len();
        for (table, piece) in converted.pieces {
            tables.insert(table);
            let staged = staging.join(table.name());
            let path = append::stage((&self.config, &self.host), table, &piece, &staged)?;
            // Otherwise a power failure could leave a name with no content.
            File::open(&staged).and_then(|file| file.sync_data()).map_err(Error::at(&staged))?;
            fs::create_dir_all(path.parent().unwrap_or(&path)).map_err(Error::at(&path))?;
            plan.renames.push((relative(&staged), relative(&path)));
        }
        if tables.len() > known_tables {
            let staged = staging.join(TABLES_FILE);
            save_json(&staged, &Vec::from_iter(tables.into_iter().map(Table::name)))?;
            plan.renames.push((relative(&staged), relative(&self.directory.join(TABLES_FILE))));
        }
        save_json(&self.directory.join(PLAN), &plan)?;
        Ok(plan)
    }

    /// Each step does nothing if it has been done before.
    fn carry_out(&self, plan: &Plan) -> Result<(), Error> {
        let root = &self.config.directory;
        let journal = root.join(&plan.journal);
        unless_gone(fs::remove_file(&journal), &journal)?;
        for (from, to) in plan.renames.iter().map(|(from, to)| (root.join(from), root.join(to))) {
            if from.try_exists().map_err(Error::at(&from))? {
                let directory = fs::create_dir_all(to.parent().unwrap_or(root));
                directory.and_then(|()| fs::rename(&from, &to)).map_err(Error::at(&to))?;
            }
        }
        let path = self.directory.join(PLAN);
        fs::remove_file(&path).map_err(Error::at(&path))
    }

    fn state_path(&self, ring_id: &str) -> PathBuf {
        self.directory.join(RINGS).join(ring_id).with_extension("json")
    }

    fn load_state(&self, path: &Path) -> Result<RingState, Error> {
        let bytes = match fs::read(path) {
            Ok(bytes) => bytes,
            Err(error) => return unless_gone(Err(error), path).map(|()| RingState::default()),
        };
        Ok(serde_json::from_slice(&bytes).unwrap_or_else(|error| {
            let problem = format!("{error}; what its ring still holds may be recorded twice");
            self.log.text(Error::at(path)(Cause::Damaged(problem)));
            RingState::default()
        }))
    }

    /// Claims a ring for the recorder with this id. Returns `None` if another is adding it to this recording.
    pub(super) fn claim(
        &self,
        ring_id: &str,
        place: &RingPlace,
        recorder: &str,
    ) -> Result<Option<Claim>, Error> {
        let state_path = self.state_path(ring_id);
        let path = state_path.with_extension(LOCK);
        let Some(lock) = try_lock(&path)? else { return Ok(None) };
        let text = fs::read(&path).map_err(Error::at(&path))?;
        let (_, last_recorder) = Claim::parse(&text);
        // Otherwise it does not wait for the host's lock, because rings could overflow meanwhile.
        if !last_recorder.is_empty() {
            self.recover(&self.lock()?)?;
            // A recorder that dies or fails can lose a claim before it loses the lock on its journals.
            let recorders = names_in(&self.directory.join(JOURNALS))?;
            if recorders.iter().any(|id| id.as_bytes() == last_recorder) {
                return Ok(None);
            }
        }
        let state = self.load_state(&state_path)?;
        Claim::new(lock, place, recorder, state).map(Some).map_err(Error::at(&path))
    }

    /// Removes the state of each ring whose file is gone.
    pub(super) fn forget_removed_rings(&self, _: &HostLock) -> Result<(), Error> {
        let rings = self.directory.join(RINGS);
        let mut inodes = foldhash::HashMap::default();
        for path in names_in(&rings)?.into_iter().map(|name| rings.join(name)) {
            let age =
                path.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            if path.extension() != Some(LOCK.as_ref()) || age < Some(STATE_AGE) {
                continue;
            }
            let place = fs::read(&path).ok().and_then(|text| Claim::parse(&text).0);
            let Some(RingPlace { directory, inode }) = place else { continue };
            let present = inodes.entry(directory).or_insert_with_key(|it| inodes_in(it));
            if present.as_ref().is_some_and(|present| !present.contains(&inode))
                && let Some(_lock) = try_lock(&path)?
            {
                for path in [path.with_extension("json"), path] {
                    unless_gone(fs::remove_file(&path), &path)?;
                }
            }
        }
        Ok(())
    }
}

/// Returns `None` if the directory exists but can't be listed.
fn inodes_in(directory: &Path) -> Option<foldhash::HashSet<u64>> {
    match directory.read_dir() {
        Ok(entries) => entries.map(|entry| Some(entry.ok()?.ino())).collect(),
        Err(error) => (error.kind() == ErrorKind::NotFound).then(Default::default),
    }
}

impl Plan {
    fn parse(bytes: &[u8]) -> Result<Self, Cause> {
        let plan: Self =
            serde_json::from_slice(bytes).map_err(|it| Cause::Damaged(it.to_string()))?;
        let renamed = plan.renames.iter().flat_map(|(from, to)| [from, to]);
        let is_inside =
            |path: &PathBuf| path.components().all(|it| matches!(it, Component::Normal(_)));
        if !renamed.chain([&plan.journal]).all(is_inside) {
            return Err(Cause::Damaged("it names a file outside the recording".into()));
        }
        Ok(plan)
    }
}
