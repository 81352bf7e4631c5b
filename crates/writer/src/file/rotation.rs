//! Gives a new ring the name that an earlier run had, and keeps that run's ring if it matters.
//!
//! If the earlier run failed or has unread events, its ring becomes `NAME.prev`. If `NAME.prev`
//! already holds the first failure of a series, that ring becomes `NAME.first`. So a crash loop
//! uses three files, and the eviction record counts the runs that are removed.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::time::Duration;

use ringtap_core::dead_ring::DeadRingSummary;
use ringtap_core::directory::{FIRST_SUFFIX, PREVIOUS_SUFFIX};
use ringtap_core::liveness::WriterState;
use ringtap_model::identity::Identity;

use super::dead::{DeadRing, RemovalReason};
use super::directory::Directory;
use crate::Error;
use crate::error::IoContext;

/// How many times to try to take the name. Another writer or `ringtap clean` locks a ring for
/// microseconds, so one that outlasts these attempts is assumed to be stopped.
const ATTEMPTS: u32 = 100;
const PAUSE: Duration = Duration::from_millis(2);

/// Fails if anything other than a dead ring has the name. Otherwise records in `new` how many
/// consecutive runs under this name have just crashed or failed.
pub(super) fn check_name(
    directory: &Directory,
    name: &OsStr,
    new: &mut Identity,
) -> Result<(), Error> {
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

/// Returns whether the ring is that of a failed run. A copy of an unfinished run is kept like a
/// failure, but it was not a run under this name, so it doesn't count here.
fn has_failed(summary: &DeadRingSummary) -> bool {
    summary.shows_failure() && summary.writer.is_gone()
}

/// Renames `unfinished` to `name`. A dead ring with that name is first renamed or removed.
pub(super) fn take_name(
    directory: &Directory,
    unfinished: &OsStr,
    name: &OsStr,
) -> Result<(), Error> {
    let previous = suffixed(name, PREVIOUS_SUFFIX);
    let first = suffixed(name, FIRST_SUFFIX);
    let steps: [RotationStep; 3] = [
        (name, |old, _| !old.is_fully_read_success()),
        (&previous, |old, identity| has_failed(old) && identity.failures_before == 0),
        (&first, |_, _| false),
    ];
    for _ in 0..ATTEMPTS {
        if vacate(directory, &steps)? && rename(directory, unfinished, name)? {
            return Ok(());
        }
        std::thread::sleep(PAUSE);
    }
    Err(Error::InUse { path: directory.path_of(name) })
}

/// A name, and a test of whether the ring with that name should move to the next name. A ring that
/// fails the test is removed.
type RotationStep<'a> = (&'a OsStr, fn(&DeadRingSummary, &Identity) -> bool);

/// Frees the first name in `steps`. Returns `false` if another process is renaming or removing
/// the same rings.
fn vacate(directory: &Directory, steps: &[RotationStep]) -> Result<bool, Error> {
    let [(name, is_worth_keeping), older @ ..] = steps else { return Ok(true) };
    let Some(old) = DeadRing::find(directory, name)? else { return Ok(true) };
    if !old.lock_for_disposal() {
        return Ok(false);
    }
    match older.first() {
        Some((next, _)) if is_worth_keeping(&old.summary()?, &old.extension.identity) => {
            Ok(vacate(directory, older)? && rename(directory, name, next)?)
        }
        _ => {
            old.remove(RemovalReason::Restart)?;
            Ok(true)
        }
    }
}

/// Renames a ring. Returns `false` if another file has taken the new name in the meantime.
fn rename(directory: &Directory, from: &OsStr, to: &OsStr) -> Result<bool, Error> {
    match directory.rename(from, to) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        result => result.map(|()| true).io_context("name the ring", directory.path_of(to)),
    }
}

fn suffixed(name: &OsStr, suffix: &str) -> OsString {
    [name, OsStr::new(suffix)].into_iter().collect()
}
