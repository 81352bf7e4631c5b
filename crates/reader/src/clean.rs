//! Removing rings whose writer is surely gone.
//!
//! NIXL's files have no lock, and mapped writes leave a file's time alone, so nothing proves such
//! a writer dead. Removal therefore has two steps: [`Candidate::inspect`], and after
//! [`Candidate::wait`] has passed, [`Candidate::remove`], which sees whether the cursors moved.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ringtap_core::dead_ring::Failure;
use ringtap_core::directory::{is_eviction_record, is_stranded, is_unfinished};
use ringtap_core::file_id;
use ringtap_core::liveness::WriterState;
use ringtap_core::lock::Lock;
use ringtap_model::identity::FileId;
use rustix::fs::OFlags;

use crate::ring::{describe, open_file};
use crate::{Cause, Error, ReadOptions, Ring, Status};

/// Ten of NIXL's bursts.
const STANDSTILL: Duration = Duration::from_secs(1);

/// What may be removed. By default, only rings of successful runs that were read to the end.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct Policy {
    force: bool,
    named: bool,
    older_than: Duration,
}

impl Policy {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also failures, unread events, rings that were emptied or cut short, the eviction record, and
    /// files whose writer is unknown but whose cursors stand still.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Whether the user named this very file. If not, an empty file passes for an emptied ring only
    /// if it is closed to other users, as rings are by default.
    pub fn named(self, named: bool) -> Self {
        Self { named, ..self }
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
    #[error("its writer crashed")]
    Crashed,
    #[error("it has {0} unread events")]
    Unread(u64),
    #[error("nothing proves its writer gone")]
    Unproven,
    #[error("it is too recent")]
    Recent,
    #[error("it is in use")]
    InUse,
    #[error("its process failed")]
    Failed,
    #[error("its process left {0} spans or executions open")]
    LeftOpen(u64),
    #[error("it counts the rings that were evicted")]
    EvictionRecord,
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
    /// Judges one file. What is not a ring, and was not one, is an error and is never removed.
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
            if !ours || seen != self.seen || file_id(&self.path.symlink_metadata()?) != seen.file {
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
    let seen = |cursors, proven| Seen { file: file_id(&metadata), cursors, proven };
    if path.file_name().is_some_and(is_unfinished) {
        let is_stranded = is_stranded(&metadata);
        let may_go =
            (is_stranded || policy.force) && matches!(Lock::Writer.is_held(&file), Ok(false));
        return Ok(if may_go { Ok((file, seen((0, 0), is_stranded))) } else { Err(Kept::Alive) });
    }
    let age = metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
    let if_old_enough = |seen| if age < policy.older_than { Err(Kept::Recent) } else { Ok(seen) };
    if path.file_name().is_some_and(is_eviction_record) {
        let seen = policy.force.then(|| seen((0, 0), true)).ok_or(Kept::EvictionRecord);
        return Ok(seen.and_then(if_old_enough).map(|seen| (file, seen)));
    }
    let second = file.try_clone().map_err(|cause| error(cause.into()))?;
    let judged = match Ring::from_file(path, second, &ReadOptions::new(), false) {
        Ok(ring) => judge_ring(&ring, policy)?
            .map(|status| seen((status.write_mark, status.unread), status.writer.is_gone())),
        Err(cause) => {
            let is_private = metadata.mode() & 0o007 == 0;
            let was_emptied = metadata.len() == 0 && (policy.named || is_private);
            if !(policy.force && (was_emptied || matches!(cause, Cause::Cut { .. }))) {
                return Err(error(cause));
            }
            // NIXL's file is empty for a moment as it starts, so the length must stand still.
            match Lock::Writer.is_held(&file) {
                Ok(false) => Ok(seen((metadata.len(), 0), false)),
                _ => Err(Kept::Alive),
            }
        }
    };
    Ok(judged.and_then(if_old_enough).map(|seen| (file, seen)))
}

fn judge_ring(ring: &Ring, policy: Policy) -> Result<Result<Status, Kept>, Error> {
    let status = ring.status()?;
    let ending = ring.ending()?;
    Ok(match Failure::of(status.writer, &ending) {
        _ if status.writer == WriterState::Alive => Err(Kept::Alive),
        _ if policy.force => Ok(status),
        Some(Failure::Crashed) => Err(Kept::Crashed),
        Some(Failure::Unknown) => Err(Kept::Unproven),
        Some(Failure::Error) => Err(Kept::Failed),
        Some(Failure::LeftOpen(count)) => Err(Kept::LeftOpen(count)),
        None if status.unread > 0 => Err(Kept::Unread(status.unread)),
        None => Ok(status),
    })
}
