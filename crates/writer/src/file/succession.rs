//! Taking a name that an earlier run had, without losing what that run left.
//!
//! A ring that crashed or has unread events becomes `NAME.prev`. When that is taken by the crash
//! that began a run of crashes, that one becomes `NAME.first`. So a crash loop fills three files.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::time::Duration;

use ringtap_core::lock::Lock;
use ringtap_core::remains::{Remains, WriterState};
use rustix::fs::{FileType, OFlags};

use super::directory::{Directory, file_type};
use crate::Error;
use crate::error::During;

/// Another writer or `clean` holds a name for microseconds; longer, and it is stopped.
const ATTEMPTS: u32 = 100;
const PAUSE: Duration = Duration::from_millis(2);

/// Refuses a name that can't be had, and gives how many runs in a row have just crashed under it.
pub(super) fn check(directory: &Directory, name: &OsStr) -> Result<u32, Error> {
    Ok(match Abandoned::find(directory, name)? {
        Some(old) if old.remains.writer == WriterState::Crashed => {
            old.remains.crashes_before.saturating_add(1)
        }
        _ => 0,
    })
}

/// Renames `draft` to `name`, first moving aside whatever ring of ours is there.
pub(super) fn take_name(directory: &Directory, draft: &OsStr, name: &OsStr) -> Result<(), Error> {
    let (previous, first) = (suffixed(name, ".prev"), suffixed(name, ".first"));
    let began_crashes =
        |old: &Remains| old.writer == WriterState::Crashed && old.crashes_before == 0;
    let generations: [Generation; 3] =
        [(name, |old| !old.is_spent()), (&previous, began_crashes), (&first, |_| false)];
    for _ in 0..ATTEMPTS {
        if vacate(directory, &generations)? && rename(directory, draft, name)? {
            return Ok(());
        }
        std::thread::sleep(PAUSE);
    }
    Err(Error::InUse { path: directory.path_of(name) })
}

/// A name, and whether a ring found there deserves the next one.
type Generation<'a> = (&'a OsStr, fn(&Remains) -> bool);

/// Frees the first of these names. It is false if someone else is at the same work.
fn vacate(directory: &Directory, generations: &[Generation]) -> Result<bool, Error> {
    let [(name, deserves_next), older @ ..] = generations else { return Ok(true) };
    let Some(old) = Abandoned::find(directory, name)? else { return Ok(true) };
    if !old.lock_for_disposal(directory, name) {
        return Ok(false);
    }
    match older.first() {
        Some((next, _)) if deserves_next(&old.remains) => {
            Ok(vacate(directory, older)? && rename(directory, name, next)?)
        }
        _ => directory
            .remove(name)
            .map(|()| true)
            .during("remove the old ring", directory.path_of(name)),
    }
}

/// It is false if the new name was taken meanwhile.
fn rename(directory: &Directory, from: &OsStr, to: &OsStr) -> Result<bool, Error> {
    match directory.rename(from, to) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        result => result.map(|()| true).during("name the ring", directory.path_of(to)),
    }
}

fn suffixed(name: &OsStr, suffix: &str) -> OsString {
    [name, OsStr::new(suffix)].into_iter().collect()
}

/// A ring of ours that has no live writer.
pub(super) struct Abandoned {
    file: File,
    pub(super) remains: Remains,
}

impl Abandoned {
    /// Gives nothing if the name is free, and an error if it is anything else's.
    pub(super) fn find(directory: &Directory, name: &OsStr) -> Result<Option<Self>, Error> {
        let path = directory.path_of(name);
        let opened = match directory.stat(name) {
            Ok(stat) if file_type(&stat) != FileType::RegularFile => {
                return Err(Error::NotOurs { path });
            }
            result => result.and_then(|_| directory.open_file(name, OFlags::RDWR)),
        };
        let file = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.during("open what has this name", &path)?,
        };
        match Remains::of(&file).during("read what has this name", &path)? {
            None => Err(Error::NotOurs { path }),
            Some(remains) if remains.writer == WriterState::Alive => Err(Error::InUse { path }),
            Some(remains) => Ok(Some(Self { file, remains })),
        }
    }

    /// Once this is true, `name` means this file until we rename or remove it.
    pub(super) fn lock_for_disposal(&self, directory: &Directory, name: &OsStr) -> bool {
        Lock::Disposal.try_acquire(&self.file).unwrap_or(false)
            && directory.still_names(name, &self.file)
    }
}

impl Drop for Abandoned {
    fn drop(&mut self) {
        // Closing would not be enough if another thread has forked meanwhile.
        let _ = Lock::Disposal.release(&self.file);
    }
}
