//! Tells a job's rings from the others in their directories.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ringtap_reader::Ring;

use crate::Recording;

/// A file's modification time can be this far behind the clock.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);

/// Where a job's rings will be, and how to know them.
#[derive(Debug, Clone)]
pub struct JobRings {
    directories: Vec<PathBuf>,
    launcher: String,
    /// It is `None` unless the job's NIXL agents write rings.
    nixl_since: Option<SystemTime>,
}

impl JobRings {
    /// Call it before the job starts. It returns `None` if there will be no rings.
    pub fn of(recording: &Recording) -> Option<Self> {
        let (directory, launcher) = recording.rings.clone()?;
        let mut directories = vec![directory];
        directories.extend(recording.nixl_directory.clone().filter(|it| *it != directories[0]));
        let nixl_since =
            recording.nixl_directory.as_ref().map(|_| SystemTime::now() - FILE_CLOCK_LAG);
        Some(Self { directories, launcher, nixl_since })
    }

    /// Returns the directories.
    pub fn directories(&self) -> &[PathBuf] {
        &self.directories
    }

    /// Returns whether `ring` is one of the job's. NIXL's rings don't name their processes, so each one that
    /// was made after the job's start counts.
    pub fn includes(&self, ring: &Ring) -> bool {
        if ring.identity().is_some() {
            return is_launched_by(ring, &self.launcher);
        }
        let modified = ring.metadata().ok().and_then(|metadata| metadata.modified().ok());
        self.nixl_since.is_some_and(|since| modified >= Some(since))
    }
}

/// Returns whether `ring` is that of a descendant of the launcher with this id, and not a snapshot of one.
pub(crate) fn is_launched_by(ring: &Ring, launcher: &str) -> bool {
    ring.identity().is_some_and(|it| it.role.launchers.split(',').any(|id| id == launcher))
        && matches!(ring.snapshot_info(), Ok(None))
}
