//! Keeps a directory's rings within their budget, and makes room for a new one.
//!
//! Dead rings first give back the pages that they never used. If that is not enough, they are
//! evicted in the order of [`Worth`].

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;

use ringtap_core::dead_ring::DeadRingSummary;
use ringtap_core::directory::{is_eviction_record, is_stranded, is_unfinished};
use ringtap_core::evictions;
use ringtap_core::lock::Lock;
use ringtap_core::sparse::PAGE;
use rustix::fs::OFlags;

use super::dead::{DeadRing, Reason};
use super::directory::{Directory, Listed};
use super::foreign;
use crate::error::During;
use crate::{Error, Options};

/// Dead rings are small, so without this a large budget would let them slow every listing.
const MAX_DEAD_RINGS: usize = 10_000;
/// How many of the newest files at full size each new ring tries to shrink.
const SHRUNK_AT_ONCE: usize = 64;
/// Choosing means opening every ring, so an eviction takes at least one dead ring in this many.
const BATCH_DIVISOR: usize = 256;

/// Makes room for a new ring of `needed` bytes.
pub(super) fn make_room(
    directory: &Directory,
    options: &Options,
    needed: u64,
) -> Result<(), Error> {
    let path = directory.path();
    let mut files = match directory.files() {
        // A drop box, which we may add to but not list, is bounded by its file system alone.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
        result => result.during("list the directory", path)?,
    };
    files.retain(|file| !(is_unfinished(&file.name) && remove_if_stranded(directory, &file.name)));
    // Every ring and draft of ours is a whole number of pages.
    files.retain(|file| file.len > 0 && file.len.is_multiple_of(PAGE));
    files.retain(|file| !is_eviction_record(&file.name) && !foreign::is_spared(file.inode));
    shrink_newest(directory, &mut files, options.permissions);

    let space = || directory.space().during("inspect the file system", path);
    let budget = options.budget.or(space()?.map(|space| space.total / 2)).unwrap_or(u64::MAX);
    let lacks_space = || Ok(space()?.map_or(0, |space| needed.saturating_sub(space.available)));
    let past_budget = |used: u64| used.saturating_add(needed).saturating_sub(budget);
    // Opening each file is worth it only if there is too little room when all of them are counted.
    if past_budget(total(files.iter().map(cost))) == 0
        && lacks_space()? == 0
        && files.len() <= MAX_DEAD_RINGS
    {
        return Ok(());
    }

    let Survey { kept, evictable } = Survey::of(directory, files, options.evict);
    let refusal = |used| Error::OverBudget { path: path.into(), needed, used, budget };
    let freeable = total(evictable.iter().map(|ring| ring.used));
    let mut used = kept.saturating_add(freeable);
    if past_budget(kept) > 0 {
        return Err(refusal(kept));
    }
    // If evicting everything would still leave the file system too full, nothing goes for its sake.
    // The eviction record may need some room too.
    let for_space = Some(lacks_space()?).filter(|bytes| (1..=freeable).contains(bytes));
    let shortage = past_budget(used).max(for_space.map_or(0, |bytes| bytes + evictions::MAX_LEN));
    let surplus = evictable.len().saturating_sub(MAX_DEAD_RINGS);
    if shortage > 0 || surplus > 0 {
        let at_least = surplus + evictable.len() / BATCH_DIVISOR;
        used -= evict(directory, &evictable, shortage, at_least);
    }
    if past_budget(used) > 0 { Err(refusal(used)) } else { Ok(()) }
}

/// A draft is about to reserve its whole length.
fn cost(file: &Listed) -> u64 {
    if is_unfinished(&file.name) { file.len } else { file.used }
}

fn total(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}

/// Shrinks the rings of the latest runs that crashed, or that exited without closing them.
///
/// Files with other permissions than ours are probably not rings, and stay unopened for now.
fn shrink_newest(directory: &Directory, files: &mut [Listed], permissions: u32) {
    let is_likely = |it: &Listed| it.permissions == permissions && !is_unfinished(&it.name);
    let mut at_full_size: Vec<_> =
        files.iter_mut().filter(|it| it.used >= it.len && is_likely(it)).collect();
    at_full_size.sort_unstable_by_key(|file| Reverse(file.modified));
    for file in at_full_size.into_iter().take(SHRUNK_AT_ONCE) {
        if let Ok(Some(dead)) = DeadRing::find(directory, &file.name) {
            file.used = dead.shrink().unwrap_or(file.used);
        }
    }
}

/// What a dead ring is worth keeping for. The least goes first, and among equals the oldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Consumed,
    Success,
    Failure,
    /// Later failures are often its consequences.
    FirstFailure,
}

impl Worth {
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

struct Evictable {
    name: OsString,
    ring_id: u64,
    used: u64,
    worth: Worth,
    unix_ns: u64,
}

/// A directory's rings, once every dead one has been shrunk.
struct Survey {
    /// The bytes of those that we can't or may not remove.
    kept: u64,
    /// The others, in the order in which they go.
    evictable: Vec<Evictable>,
}

impl Survey {
    /// Unless `may_lose_data`, only rings of successful runs with no unread rows are evictable.
    fn of(directory: &Directory, files: Vec<Listed>, may_lose_data: bool) -> Self {
        let mut kept = Vec::new();
        let mut evictable = Vec::new();
        for file in files {
            if is_unfinished(&file.name) {
                kept.push(cost(&file));
                continue;
            }
            let dead = match DeadRing::find(directory, &file.name) {
                Ok(Some(dead)) => dead,
                Ok(None) | Err(Error::NotOurs { .. }) => continue,
                Err(error)
                    if matches!(error, Error::InUse { .. })
                        || is_our_ring(directory, &file.name) =>
                {
                    kept.push(file.used);
                    continue;
                }
                Err(_) => continue,
            };
            let used = dead.shrink().unwrap_or(file.used);
            match dead.summary() {
                Ok(summary) if may_lose_data || summary.is_fully_read_success() => {
                    evictable.push(Evictable {
                        name: file.name,
                        ring_id: dead.extension.identity.ring_id,
                        used,
                        worth: Worth::of(&summary),
                        unix_ns: summary.unix_ns,
                    })
                }
                _ => kept.push(used),
            }
        }
        let failures = evictable.iter_mut().filter(|ring| ring.worth == Worth::Failure);
        if let Some(first) = failures.min_by_key(|ring| ring.unix_ns) {
            first.worth = Worth::FirstFailure;
        }
        evictable.sort_unstable_by_key(|ring| (ring.worth, ring.unix_ns));
        Self { kept: total(kept.into_iter()), evictable }
    }
}

/// Evicts in order until both `bytes` and `rings` have gone, and returns the bytes that did.
fn evict(directory: &Directory, order: &[Evictable], bytes: u64, rings: usize) -> u64 {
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
                dead.remove(Reason::Budget).is_ok()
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

fn is_our_ring(directory: &Directory, name: &OsStr) -> bool {
    let file = directory.open_file(name, OFlags::RDONLY);
    matches!(file.and_then(foreign::recognize), Ok(Some(_)))
}

fn remove_if_stranded(directory: &Directory, name: &OsStr) -> bool {
    let stranded = directory
        .open_file(name, OFlags::RDONLY)
        .and_then(|file| Ok(is_stranded(&file.metadata()?) && !Lock::Writer.is_held(&file)?));
    matches!(stranded, Ok(true)) && directory.remove(name).is_ok()
}
