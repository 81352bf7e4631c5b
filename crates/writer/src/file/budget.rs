//! Keeps a directory's rings from filling a file system that the workload needs too.

use std::ffi::OsStr;
use std::io::ErrorKind;

use ringtap_core::directory::is_unfinished;
use ringtap_core::lock::Lock;
use ringtap_core::remains::Remains;
use rustix::fs::OFlags;

use super::directory::Directory;
use super::succession::Abandoned;
use crate::Error;
use crate::error::During;

/// Makes room for a draft of `needed` bytes that is already in the directory at its full length.
pub(super) fn make_room(
    directory: &Directory,
    budget: Option<u64>,
    needed: u64,
) -> Result<(), Error> {
    let path = directory.path();
    let half =
        directory.file_system_len().during("inspect the file system", path)?.map(|len| len / 2);
    let Some(budget) = budget.or(half) else { return Ok(()) };
    let mut files = match directory.files() {
        // A drop box, which we may add to but not list, is bounded by its file system alone.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
        result => result.during("list the directory", path)?,
    };
    files.retain(|(name, len)| {
        !(is_unfinished(name) && *len > 0 && remove_if_stranded(directory, name))
    });
    let total =
        |files: &[(_, u64)]| files.iter().fold(0, |sum: u64, (_, len)| sum.saturating_add(*len));
    // Opening each file is worth it only when their lengths alone pass the budget.
    if total(&files) > budget {
        files.retain(|(name, _)| is_unfinished(name) || is_our_ring(directory, name));
    }
    let mut used = total(&files);
    for (name, len) in &files {
        if used > budget && needed <= budget && remove_if_spent(directory, name) {
            used = used.saturating_sub(*len);
        }
    }
    match used <= budget {
        true => Ok(()),
        false => Err(Error::OverBudget {
            path: path.into(),
            needed,
            used: used.saturating_sub(needed),
            budget,
        }),
    }
}

fn is_our_ring(directory: &Directory, name: &OsStr) -> bool {
    matches!(
        directory.open_file(name, OFlags::RDONLY).and_then(|file| Remains::of(&file)),
        Ok(Some(_))
    )
}

fn remove_if_spent(directory: &Directory, name: &OsStr) -> bool {
    matches!(Abandoned::find(directory, name), Ok(Some(old))
        if old.remains.is_spent() && old.lock_for_disposal(directory, name) && directory.remove(name).is_ok())
}

/// A draft is locked before it gets a length, so one with a length and no lock lost its maker.
fn remove_if_stranded(directory: &Directory, name: &OsStr) -> bool {
    let locked =
        directory.open_file(name, OFlags::RDONLY).and_then(|file| Lock::Writer.is_held(file));
    matches!(locked, Ok(false)) && directory.remove(name).is_ok()
}
