//! Keeps a directory's rings within their budget, and makes room for a new one.
//!
//! First, dead rings release the pages that they never used. If that is not enough, they are
//! evicted in the order of [`RetentionPriority`].

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;

use ringtap_core::dead_ring::DeadRingSummary;
use ringtap_core::directory::{is_eviction_record, is_stranded, is_unfinished};
use ringtap_core::evictions;
use ringtap_core::lock::Lock;
use ringtap_core::sparse::PAGE;
use rustix::fs::OFlags;

use super::dead::{DeadRing, RemovalReason};
use super::directory::{Directory, ListedFile};
use super::posix_locks;
use crate::error::IoContext;
use crate::{Error, Options};

/// The most dead rings that a directory keeps. Dead rings are small, so a large budget alone would
/// allow enough of them to slow down every listing.
const MAX_DEAD_RINGS: usize = 10_000;
/// The most files that a writer tries to shrink before it checks the budget.
const MAX_SHRUNK_AT_ONCE: usize = 64;
/// An eviction removes at least one in this many of the dead rings. Choosing what to evict means
/// opening every ring, so this lets the next few writers skip that work.
const BATCH_DIVISOR: usize = 256;
/// A ring with a heap reserves at least this much, and its length says nothing about that.
const MIN_SPARSE_RING_LEN: u64 = 64 << 10;

/// What a new ring could grow into, in bytes.
pub(super) struct Room {
    pub(super) budget: u64,
    /// What is left of the budget, with the new ring counted.
    pub(super) spare: u64,
    /// How much of the file system the budget leaves to other files.
    pub(super) outside_budget: u64,
}

/// Makes room for a new ring of `needed` bytes.
pub(super) fn make_room(
    directory: &Directory,
    options: &Options,
    needed: u64,
) -> Result<Room, Error> {
    let path = directory.path();
    let space = || directory.space().io_context("inspect the file system", path);
    let total_space = space()?.map(|space| space.total);
    let budget = options.budget.or(total_space.map(|total| total / 2)).unwrap_or(u64::MAX);
    let room = |used: u64| Room {
        budget,
        spare: budget.saturating_sub(used.saturating_add(needed)),
        outside_budget: total_space.unwrap_or(0).saturating_sub(budget),
    };
    let mut files = match directory.files() {
        // This user may add files to the directory, but may not list it. Only the file system's
        // size limits such a directory.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(room(0)),
        result => result.io_context("list the directory", path)?,
    };
    files.retain(|file| !(is_unfinished(&file.name) && remove_if_stranded(directory, &file.name)));
    // The length of a ringtap ring, finished or not, is a whole number of pages.
    files.retain(|file| file.len > 0 && file.len.is_multiple_of(PAGE));
    files.retain(|file| !is_eviction_record(&file.name) && !posix_locks::is_kept_open(file.inode));
    shrink_newest(directory, &mut files, options.permissions);

    let missing_space = || Ok(space()?.map_or(0, |space| needed.saturating_sub(space.available)));
    let over_budget = |used: u64| used.saturating_add(needed).saturating_sub(budget);
    // Opening each file is slow. Skip that if there is room even when every file is counted as a
    // ring.
    let most_used = total(files.iter().map(budgeted_bytes));
    if over_budget(most_used) == 0 && missing_space()? == 0 && files.len() <= MAX_DEAD_RINGS {
        return Ok(room(most_used));
    }

    let Survey { kept, evictable } = Survey::of(directory, files, options.evict);
    let refusal = |used| Error::OverBudget { path: path.into(), needed, used, budget };
    let freeable = total(evictable.iter().map(|ring| ring.used));
    let mut used = kept.saturating_add(freeable);
    if over_budget(kept) > 0 {
        return Err(refusal(kept));
    }
    // If the file system would be too full even after evicting everything, evict nothing to free
    // its space. Otherwise free a little extra, because the eviction record may need some.
    let missing = missing_space()?;
    let to_free_space =
        if (1..=freeable).contains(&missing) { missing + evictions::MAX_LEN } else { 0 };
    let shortage = over_budget(used).max(to_free_space);
    let surplus = evictable.len().saturating_sub(MAX_DEAD_RINGS);
    if shortage > 0 || surplus > 0 {
        let at_least = surplus + evictable.len() / BATCH_DIVISOR;
        used -= evict(directory, &evictable, shortage, at_least);
    }
    if over_budget(used) > 0 { Err(refusal(used)) } else { Ok(room(used)) }
}

/// Returns the bytes that a file counts for in the budget. An unfinished ring with no pages counts
/// for its whole length, because its writer is about to reserve that much.
fn budgeted_bytes(file: &ListedFile) -> u64 {
    if is_unfinished(&file.name) && file.used == 0 { file.len } else { file.used }
}

fn total(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}

/// Shrinks the rings of the latest runs that crashed, or that exited without closing them.
///
/// A file whose permissions differ from the new ring's is probably not a ring, so this does not
/// open it.
fn shrink_newest(directory: &Directory, files: &mut [ListedFile], permissions: u32) {
    let is_likely_ring =
        |file: &ListedFile| file.permissions == permissions && !is_unfinished(&file.name);
    let may_be_full_size = |file: &ListedFile| file.used >= file.len.min(MIN_SPARSE_RING_LEN);
    let mut candidates: Vec<_> =
        files.iter_mut().filter(|file| may_be_full_size(file) && is_likely_ring(file)).collect();
    candidates.sort_unstable_by_key(|file| Reverse(file.modified));
    for file in candidates.into_iter().take(MAX_SHRUNK_AT_ONCE) {
        if let Ok(Some(dead)) = DeadRing::find(directory, &file.name)
            && !dead.has_shrunk()
        {
            file.used = dead.shrink().unwrap_or(file.used);
        }
    }
}

/// How important it is to keep a dead ring. The lowest priority is evicted first. Within one
/// priority, the oldest ring is evicted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RetentionPriority {
    /// A successful run whose rows have all been consumed, and whose spans have all been forwarded.
    Consumed,
    /// Any other successful run.
    Success,
    /// A failed run.
    Failure,
    /// The oldest failed run. It is often the cause of the later failures.
    FirstFailure,
}

impl RetentionPriority {
    fn of(summary: &DeadRingSummary) -> Self {
        if summary.shows_failure() {
            Self::Failure
        } else if summary.loss.rows == 0 && summary.loss.spans == 0 {
            Self::Consumed
        } else {
            Self::Success
        }
    }
}

struct EvictableRing {
    name: OsString,
    ring_id: u64,
    used: u64,
    priority: RetentionPriority,
    unix_ns: u64,
}

/// A directory's rings, once every dead one has been shrunk.
struct Survey {
    /// The bytes used by the rings that this writer can't or may not remove.
    kept: u64,
    /// The other rings, in the order of their eviction.
    evictable: Vec<EvictableRing>,
}

impl Survey {
    /// Opens each file, and shrinks it if it is a dead ring. If `may_lose_data` is false, only the
    /// rings of successful runs with no unread rows are evictable.
    fn of(directory: &Directory, files: Vec<ListedFile>, may_lose_data: bool) -> Self {
        let mut kept = Vec::new();
        let mut evictable = Vec::new();
        for file in files {
            if is_unfinished(&file.name) {
                kept.push(budgeted_bytes(&file));
                continue;
            }
            let dead = match DeadRing::find(directory, &file.name) {
                Ok(Some(dead)) => dead,
                Ok(None) | Err(Error::NotOurs { .. }) => continue,
                Err(error)
                    if matches!(error, Error::InUse { .. })
                        || is_ringtap_ring(directory, &file.name) =>
                {
                    kept.push(file.used);
                    continue;
                }
                Err(_) => continue,
            };
            let used = dead.shrink().unwrap_or(file.used);
            match dead.summary() {
                Ok(summary) if may_lose_data || summary.is_fully_read_success() => {
                    evictable.push(EvictableRing {
                        name: file.name,
                        ring_id: dead.extension.identity.ring_id,
                        used,
                        priority: RetentionPriority::of(&summary),
                        unix_ns: summary.unix_ns,
                    })
                }
                _ => kept.push(used),
            }
        }
        let failures =
            evictable.iter_mut().filter(|ring| ring.priority == RetentionPriority::Failure);
        if let Some(first) = failures.min_by_key(|ring| ring.unix_ns) {
            first.priority = RetentionPriority::FirstFailure;
        }
        evictable.sort_unstable_by_key(|ring| (ring.priority, ring.unix_ns));
        Self { kept: total(kept.into_iter()), evictable }
    }
}

/// Evicts rings in order, until at least `bytes` are freed and at least `rings` are removed.
/// Returns the bytes that were freed.
fn evict(directory: &Directory, order: &[EvictableRing], bytes: u64, rings: usize) -> u64 {
    let mut freed = 0;
    let mut count = 0;
    for ring in order {
        if freed >= bytes && count >= rings {
            break;
        }
        let is_gone = match DeadRing::find(directory, &ring.name) {
            Ok(Some(dead))
                if dead.extension.identity.ring_id == ring.ring_id && dead.lock_for_disposal() =>
            {
                dead.remove(RemovalReason::Budget).is_ok()
            }
            // Someone else has removed it, or is doing so.
            Ok(_) => true,
            Err(_) => false,
        };
        if is_gone {
            freed += ring.used;
            count += 1;
        }
    }
    freed
}

fn is_ringtap_ring(directory: &Directory, name: &OsStr) -> bool {
    let file = directory.open_file(name, OFlags::RDONLY);
    matches!(file.and_then(posix_locks::recognize_ring), Ok(Some(_)))
}

/// Removes an unfinished ring if the process that was creating it has gone. Returns whether the
/// file was removed.
fn remove_if_stranded(directory: &Directory, name: &OsStr) -> bool {
    let stranded = directory
        .open_file(name, OFlags::RDONLY)
        .and_then(|file| Ok(is_stranded(&file.metadata()?) && !Lock::Writer.is_held(&file)?));
    matches!(stranded, Ok(true)) && directory.remove(name).is_ok()
}
