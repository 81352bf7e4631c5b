//! Removing rings whose writer is surely gone.
//!
//! NIXL's files have no lock, and mapped writes leave a file's time alone, so nothing proves such
//! a writer dead. Removal therefore has two steps: [`Candidate::inspect`], and after
//! [`Candidate::wait`] has passed, [`Candidate::remove`], which sees whether the cursors moved.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ringtap_core::directory::is_unfinished;
use ringtap_core::identity::FileId;
use ringtap_core::lock::Lock;
use ringtap_core::remains::WriterState;
use rustix::fs::OFlags;

use crate::ring::{describe, open_file};
use crate::{Cause, Error, ReadOptions, Ring};

/// Ten of NIXL's bursts.
const STANDSTILL: Duration = Duration::from_secs(1);

/// What may be removed. By default, only rings that exited and were read to the end.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct Policy {
    force: bool,
    older_than: Duration,
}

impl Policy {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also crashes, unread events, and files whose writer is unknown but whose cursors stand still.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Only files whose modification time is this old: a clean end, or else the ring's making.
    pub fn older_than(self, older_than: Duration) -> Self {
        Self { older_than, ..self }
    }
}

/// Why a ring stays.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Kept {
    #[error("its writer is alive")]
    Alive,
    #[error("its writer crashed; --force removes it")]
    Crashed,
    #[error("it has {0} unread events; --force removes it")]
    Unread(u64),
    #[error("nothing proves its writer gone; --force removes it if its cursors stand still")]
    Unproven,
    #[error("it is too recent")]
    Recent,
    #[error("it is in use")]
    InUse,
}

/// A ring that the policy allows to be removed. It holds no descriptor, so there may be many.
#[derive(Debug)]
pub struct Candidate {
    path: PathBuf,
    policy: Policy,
    seen: Seen,
    ready_at: Instant,
}

#[derive(Debug, PartialEq, Eq)]
struct Seen {
    file: FileId,
    cursors: (u64, u64),
    proven: bool,
}

impl Candidate {
    /// Judges one file. What is not a ring is an error, and is never removed.
    pub fn inspect(path: &Path, policy: Policy) -> Result<Result<Self, Kept>, Error> {
        Ok(judge(path, policy, OFlags::RDONLY)?.map(|(_, seen)| {
            let ready_at = Instant::now() + if seen.proven { Duration::ZERO } else { STANDSTILL };
            Self { path: path.into(), policy, seen, ready_at }
        }))
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How much longer its cursors must be left to move. [`remove`](Self::remove) sleeps for this.
    pub fn wait(&self) -> Duration {
        self.ready_at.saturating_duration_since(Instant::now())
    }

    /// Judges it again and, unless `dry_run`, removes it.
    pub fn remove(self, dry_run: bool) -> Result<Result<(), Kept>, Error> {
        std::thread::sleep(self.wait());
        // Only our writers rename files, and only they take the lock, which needs write access.
        let locks = self.seen.proven && !dry_run;
        let (file, seen) = match judge(
            &self.path,
            self.policy,
            if locks { OFlags::RDWR } else { OFlags::RDONLY },
        )? {
            Ok(judged) => judged,
            Err(kept) => return Ok(Err(kept)),
        };
        let remove = || {
            let ours = !locks || Lock::Disposal.try_acquire(&file)?;
            if !ours || seen != self.seen || FileId::of(&self.path.symlink_metadata()?) != seen.file
            {
                return Ok(Err(Kept::InUse));
            }
            if dry_run { Ok(Ok(())) } else { std::fs::remove_file(&self.path).map(Ok) }
        };
        remove().map_err(|error| Error::new(&self.path, error))
    }
}

fn judge(path: &Path, policy: Policy, access: OFlags) -> Result<Result<(File, Seen), Kept>, Error> {
    let error = |cause: Cause| Error::new(path, cause);
    let kind = path.symlink_metadata().map_err(|cause| error(cause.into()))?.file_type();
    if !kind.is_file() {
        return Err(error(Cause::NotAFile(describe(kind))));
    }
    let file = open_file(path, access, false).map_err(error)?;
    let metadata = file.metadata().map_err(|cause| error(cause.into()))?;
    let seen = |cursors, proven| Seen { file: FileId::of(&metadata), cursors, proven };
    if path.file_name().is_some_and(is_unfinished) {
        // A draft is locked before it gets a length, so one with a length and no lock lost its maker.
        let stranded = metadata.len() > 0 && matches!(Lock::Writer.is_held(&file), Ok(false));
        return Ok(if stranded { Ok((file, seen((0, 0), true))) } else { Err(Kept::Alive) });
    }
    let ring = Ring::from_file(path, file, &ReadOptions::new(), false).map_err(error)?;
    let status = ring.status()?;
    let age = metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
    Ok(match status.writer {
        WriterState::Alive => Err(Kept::Alive),
        WriterState::Crashed if !policy.force => Err(Kept::Crashed),
        WriterState::Unknown if !policy.force => Err(Kept::Unproven),
        _ if status.unread > 0 && !policy.force => Err(Kept::Unread(status.unread)),
        _ if age < policy.older_than => Err(Kept::Recent),
        writer => Ok((ring.file, seen((status.write_mark, status.unread), writer.is_gone()))),
    })
}
