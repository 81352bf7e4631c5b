//! Removing rings whose writer is gone.
//!
//! Only a clean end proves that a writer is gone. A NIXL writer has no lock, and a sandbox can hide a
//! ringtap writer's lock, which makes it look crashed. Stores through a mapping don't update the
//! file's modification time either. So removal has two steps. [`Candidate::inspect`] checks the file
//! and records its cursors. After [`Candidate::wait`] has passed, [`Candidate::remove`] checks the
//! file again, and keeps it if anything has moved.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ringtap_core::dead_ring::Failure;
use ringtap_core::directory::{is_eviction_record, is_stranded, is_unfinished};
use ringtap_core::extension::Section;
use ringtap_core::liveness::WriterState;
use ringtap_core::lock::Lock;
use ringtap_core::{file_id, sparse};
use ringtap_model::identity::FileId;
use rustix::fs::OFlags;

use crate::notice::counted;
use crate::ring::{describe_file_type, open_file};
use crate::source::holds_archive;
use crate::{Cause, Error, ReadOptions, Ring, Status};

/// How long a file must stay unchanged if nothing proves that its writer is gone. NIXL writes its
/// events in bursts, and this is the time of ten bursts.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

/// Which files may be removed. By default, only fully read rings of successful runs may be.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct Policy {
    force: bool,
    named: bool,
    older_than: Duration,
    keep_unforwarded: bool,
}

impl Policy {
    /// Creates the default policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether these files may be removed too:
    ///
    /// - rings of failed runs, rings with unread events, and rings whose spans a server is forwarding
    /// - rings that were emptied or truncated
    /// - rings whose writer's state is unknown
    /// - the eviction record
    ///
    /// A ring whose writer did not end cleanly is removed only if nothing in it moves.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Sets whether the user named the file itself, and not just its directory.
    ///
    /// An empty file that was not named counts as an emptied ring only if other users have no
    /// access to it, which is the default for rings.
    pub fn named(self, named: bool) -> Self {
        Self { named, ..self }
    }

    /// Keeps files that were modified more recently than this. A ring's modification time is that
    /// of its clean end, or otherwise that of its creation.
    pub fn older_than(self, older_than: Duration) -> Self {
        Self { older_than, ..self }
    }

    /// Sets whether every ring with spans that were not forwarded is kept, even with
    /// [`force`](Self::force). It is for the server that forwards them.
    #[doc(hidden)]
    pub fn keep_unforwarded(self, keep_unforwarded: bool) -> Self {
        Self { keep_unforwarded, ..self }
    }
}

/// Why a file is not removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Kept {
    #[error("its writer is alive")]
    Alive,
    #[error("its writer crashed")]
    Crashed,
    #[error("it has {}", counted(*.0, "unread event", "unread events"))]
    Unread(u64),
    #[error("nothing proves that its writer is gone")]
    Unproven,
    #[error("it is too recent")]
    Recent,
    #[error("it is in use")]
    InUse,
    #[error("its process failed")]
    Failed,
    #[error("its process left {0} spans or executions open")]
    LeftOpen(u64),
    #[error("it is the record of the rings that were evicted")]
    EvictionRecord,
    #[error("it has {} waiting to be forwarded", counted(*.0, "span", "spans"))]
    Unforwarded(u64),
}

/// A file that the policy allows to be removed.
///
/// A candidate holds no file descriptor, so a program can keep many of them.
#[derive(Debug)]
pub struct Candidate {
    path: PathBuf,
    policy: Policy,
    observation: Observation,
    ready_at: Instant,
}

/// What one check of a file found. The file is removed only if two checks find the same.
#[derive(Debug, PartialEq, Eq)]
struct Observation {
    file: FileId,
    activity: Activity,
    /// Whether the file seems to have no writer, so that a new writer may rename or remove it.
    is_writer_gone: bool,
}

/// The numbers that change while a file is in use.
#[derive(Debug, PartialEq, Eq)]
enum Activity {
    /// The cursors of a ring whose writer ended cleanly.
    Ended { write_mark: u64, unread: u64 },
    /// The cursors of any other ring, and a digest of all that it holds besides rows.
    Unproven { write_mark: u64, unread: u64, sections: u64 },
    /// The length of a ring that was emptied or truncated.
    Length(u64),
    /// An unfinished ring or the eviction record, neither of which has numbers to compare.
    Untracked,
}

impl Candidate {
    /// Checks whether `policy` allows the file to be removed. The inner error says why it does not.
    ///
    /// A file that is not a ring, and never was one, is an outer error. It is never removed.
    pub fn inspect(path: &Path, policy: Policy) -> Result<Result<Self, Kept>, Error> {
        Ok(check_file(path, policy, OFlags::RDONLY)?.map(|(_, observation)| {
            let may_have_writer = !observation.is_writer_gone
                || matches!(observation.activity, Activity::Unproven { .. });
            let wait = if may_have_writer { QUIET_PERIOD } else { Duration::ZERO };
            Self { path: path.into(), policy, observation, ready_at: Instant::now() + wait }
        }))
    }

    /// Returns the file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns how much longer the file must stay unchanged before it can be removed.
    /// [`remove`](Self::remove) sleeps for this time.
    pub fn wait(&self) -> Duration {
        self.ready_at.saturating_duration_since(Instant::now())
    }

    /// Checks the file again, and removes it unless `dry_run` is set. The inner error says why the
    /// file must be kept after all.
    pub fn remove(self, dry_run: bool) -> Result<Result<(), Kept>, Error> {
        std::thread::sleep(self.wait());
        // The disposal lock needs write access. Only ringtap's writers rename files, and only they
        // take that lock, so other files can do without it.
        let needs_lock = self.observation.is_writer_gone && !dry_run;
        let access = if needs_lock { OFlags::RDWR } else { OFlags::RDONLY };
        let (file, observation) = match check_file(&self.path, self.policy, access)? {
            Ok(checked) => checked,
            Err(kept) => return Ok(Err(kept)),
        };
        let remove = || -> std::io::Result<_> {
            if needs_lock && !Lock::Disposal.try_acquire(&file)? {
                return Ok(Err(Kept::InUse));
            }
            let is_unchanged = observation == self.observation
                && file_id(&self.path.symlink_metadata()?) == observation.file;
            if !is_unchanged {
                return Ok(Err(Kept::InUse));
            }
            if !dry_run {
                std::fs::remove_file(&self.path)?;
            }
            Ok(Ok(()))
        };
        remove().map_err(|error| Error::new(&self.path, error))
    }
}

/// Opens the file, and returns it with its observed state if `policy` allows its removal.
fn check_file(
    path: &Path,
    policy: Policy,
    access: OFlags,
) -> Result<Result<(File, Observation), Kept>, Error> {
    let error = |cause: Cause| Error::new(path, cause);
    let kind = path.symlink_metadata().map_err(|cause| error(cause.into()))?.file_type();
    if !kind.is_file() {
        return Err(error(Cause::NotAFile(describe_file_type(kind))));
    }
    let file = open_file(path, access, false).map_err(error)?;
    let metadata = file.metadata().map_err(|cause| error(cause.into()))?;
    let observe = |activity, is_writer_gone| Observation {
        file: file_id(&metadata),
        activity,
        is_writer_gone,
    };
    let is_unlocked = || matches!(Lock::Writer.is_held(&file), Ok(false));

    if path.file_name().is_some_and(is_unfinished) {
        let is_stranded = is_stranded(&metadata);
        if (is_stranded || policy.force) && is_unlocked() {
            return Ok(Ok((file, observe(Activity::Untracked, is_stranded))));
        }
        return Ok(Err(Kept::Alive));
    }
    let age = metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
    let observation = if path.file_name().is_some_and(is_eviction_record) {
        if !policy.force {
            return Ok(Err(Kept::EvictionRecord));
        }
        observe(Activity::Untracked, true)
    } else {
        let duplicate = file.try_clone().map_err(|cause| error(cause.into()))?;
        match Ring::from_file(path, duplicate, &ReadOptions::new(), false) {
            Ok(ring) => match check_ring(&ring, policy)? {
                Ok(Status { write_mark, unread, writer: WriterState::Exited, .. }) => {
                    observe(Activity::Ended { write_mark, unread }, true)
                }
                Ok(Status { write_mark, unread, writer, .. }) => {
                    let sections = digest_sections(&ring).map_err(|cause| error(cause.into()))?;
                    observe(Activity::Unproven { write_mark, unread, sections }, writer.is_gone())
                }
                Err(kept) => return Ok(Err(kept)),
            },
            Err(_) if holds_archive(&file) => return Err(error(Cause::Archive)),
            Err(cause) => {
                let is_private = metadata.mode() & 0o007 == 0;
                let was_emptied = metadata.len() == 0 && (policy.named || is_private);
                let was_a_ring = was_emptied || matches!(cause, Cause::Cut { .. });
                if !(policy.force && was_a_ring) {
                    return Err(error(cause));
                }
                if !is_unlocked() {
                    return Ok(Err(Kept::Alive));
                }
                // NIXL's file is empty for a moment as NIXL starts, so the length must not change.
                observe(Activity::Length(metadata.len()), false)
            }
        }
    };
    if age < policy.older_than {
        return Ok(Err(Kept::Recent));
    }
    Ok(Ok((file, observation)))
}

/// Returns the ring's status if `policy` allows its removal, whatever its age.
fn check_ring(ring: &Ring, policy: Policy) -> Result<Result<Status, Kept>, Error> {
    let status = ring.status()?;
    if status.writer != WriterState::Alive
        && (policy.keep_unforwarded || (!policy.force && ring.has_forwarder()))
        // Damage must not stop a ring from being removed.
        && let Ok(spans @ 1..) = ring.count_unforwarded_spans()
    {
        return Ok(Err(Kept::Unforwarded(spans)));
    }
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

/// Returns a number that changes with the ring's kernel totals, spans, lanes and timeline.
fn digest_sections(ring: &Ring) -> std::io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    let kinds = [Section::KERNELS, Section::SPANS, Section::HEAP];
    for section in kinds.into_iter().filter_map(|kind| ring.section(kind)) {
        // Pages of zeroes are left out, because another writer may turn them into holes.
        let start = section.offset / sparse::PAGE * sparse::PAGE;
        sparse::read_data(&ring.file, start..section.offset + section.len, |offset, bytes| {
            let offsets = (offset..).step_by(sparse::PAGE as usize);
            for (offset, page) in offsets.zip(bytes.chunks(sparse::PAGE as usize)) {
                if !sparse::is_zeroes(page) {
                    let before_section = section.offset.saturating_sub(offset) as usize;
                    (offset, page.get(before_section..)).hash(&mut hasher);
                }
            }
        })?;
    }
    Ok(hasher.finish())
}
