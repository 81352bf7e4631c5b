//! Taking a name that an earlier run had, without losing what that run left.
//!
//! A ring that failed or has unread events becomes `NAME.prev`. When that is taken by the failure
//! that began a series of failures, that one becomes `NAME.first`. So a crash loop fills three
//! files, and the eviction record counts the runs between them.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::time::Duration;

use ringtap_core::dead_ring::DeadRingSummary;
use ringtap_core::directory::{FIRST_SUFFIX, PREVIOUS_SUFFIX};
use ringtap_core::liveness::WriterState;
use ringtap_model::identity::Identity;

use super::dead::{DeadRing, Reason};
use super::directory::Directory;
use crate::Error;
use crate::error::During;

/// Another writer or `clean` holds a name for microseconds; longer, and it is stopped.
const ATTEMPTS: u32 = 100;
const PAUSE: Duration = Duration::from_millis(2);

/// Refuses a name that can't be had, and notes how many runs in a row have just failed under it.
pub(super) fn check(directory: &Directory, name: &OsStr, new: &mut Identity) -> Result<(), Error> {
    let Some(old) = DeadRing::find(directory, name)? else { return Ok(()) };
    let Identity { crashes_before, failures_before, .. } = old.extension.identity;
    if old.writer == WriterState::Crashed {
        new.crashes_before = crashes_before.saturating_add(1);
    }
    if has_failed(&old.summary()?) {
        new.failures_before = failures_before.saturating_add(1);
    }
    Ok(())
}

/// A copy is kept as evidence too, but it was not a run under this name.
fn has_failed(summary: &DeadRingSummary) -> bool {
    summary.shows_failure() && summary.writer.is_gone()
}

/// Renames `draft` to `name`, first moving aside whatever ring of ours is there.
pub(super) fn take_name(directory: &Directory, draft: &OsStr, name: &OsStr) -> Result<(), Error> {
    let previous = suffixed(name, PREVIOUS_SUFFIX);
    let first = suffixed(name, FIRST_SUFFIX);
    let places: [Place; 3] = [
        (name, |old, _| !old.is_fully_read_success()),
        (&previous, |old, identity| has_failed(old) && identity.failures_before == 0),
        (&first, |_, _| false),
    ];
    for _ in 0..ATTEMPTS {
        if vacate(directory, &places)? && rename(directory, draft, name)? {
            return Ok(());
        }
        std::thread::sleep(PAUSE);
    }
    Err(Error::InUse { path: directory.path_of(name) })
}

/// A name, and whether a ring found there deserves the next one.
type Place<'a> = (&'a OsStr, fn(&DeadRingSummary, &Identity) -> bool);

/// Frees the first of these names. Returns false if someone else is at the same work.
fn vacate(directory: &Directory, places: &[Place]) -> Result<bool, Error> {
    let [(name, deserves_next), older @ ..] = places else { return Ok(true) };
    let Some(old) = DeadRing::find(directory, name)? else { return Ok(true) };
    if !old.lock_for_disposal() {
        return Ok(false);
    }
    match older.first() {
        Some((next, _)) if deserves_next(&old.summary()?, &old.extension.identity) => {
            Ok(vacate(directory, older)? && rename(directory, name, next)?)
        }
        _ => old.remove(Reason::Restart).map(|()| true),
    }
}

/// Returns false if the new name was taken meanwhile.
fn rename(directory: &Directory, from: &OsStr, to: &OsStr) -> Result<bool, Error> {
    match directory.rename(from, to) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        result => result.map(|()| true).during("name the ring", directory.path_of(to)),
    }
}

fn suffixed(name: &OsStr, suffix: &str) -> OsString {
    [name, OsStr::new(suffix)].into_iter().collect()
}
