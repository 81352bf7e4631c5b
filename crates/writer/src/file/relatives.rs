//! Finds the ring of one of this process's ancestors.

use std::ffi::OsStr;

use ringtap_core::extension::Extension;
use ringtap_core::process::{ProcessStat, pid_namespace};
use ringtap_model::identity::Identity;
use rustix::fs::{FileType, OFlags};

use super::directory::{Directory, file_type};
use super::posix_locks;
use crate::system::Inode;

/// The most files that are opened, so that a large directory does not slow a rank's start.
const MAX_OPENED: usize = 256;

/// Returns the extension of the nearest ancestor that has a ring in `directory` and belongs to a rank.
pub(super) fn nearest(directory: &Directory, ancestors: &[ProcessStat]) -> Option<Box<Extension>> {
    if ancestors.is_empty() {
        return None;
    }
    let is_ancestor = |pid| ancestors.iter().any(|ancestor| ancestor.pid == pid);
    let mut names = directory.names().ok()?;
    names.retain(|name| pid_in_default_name(name).is_none_or(is_ancestor));
    names.sort_by_cached_key(|name| pid_in_default_name(name).is_none());
    let namespace = pid_namespace();
    let ranked = names.iter().take(MAX_OPENED).filter_map(|name| {
        let extension = extension_of(directory, name)?;
        let identity @ Identity { role, .. } = &extension.identity;
        let is_writer =
            |it: &ProcessStat| it.pid == identity.pid && Some(it.start_ticks) == role.start_ticks;
        let distance = ancestors.iter().position(is_writer)?;
        let is_ranked = role.rank.or(role.child_of_rank).is_some();
        (is_ranked && role.pid_namespace == namespace).then_some((distance, extension))
    });
    ranked.min_by_key(|(distance, _)| *distance).map(|(_, extension)| extension)
}

/// Returns the process id in a name of the form `<program>-<pid>-<random>`.
fn pid_in_default_name(name: &OsStr) -> Option<u32> {
    let (rest, random) = name.to_str()?.rsplit_once('-')?;
    let is_random = random.len() == 8 && random.bytes().all(|byte| byte.is_ascii_hexdigit());
    // A chosen name can end in a date, as `rank-3-20260102` does.
    let may_be_date = random.bytes().all(|byte| byte.is_ascii_digit());
    rest.rsplit_once('-').filter(|_| is_random && !may_be_date)?.1.parse().ok()
}

fn extension_of(directory: &Directory, name: &OsStr) -> Option<Box<Extension>> {
    let stat = directory.stat(name).ok()?;
    if file_type(&stat) != FileType::RegularFile || posix_locks::is_kept_open(Inode::of(&stat)) {
        return None;
    }
    let file = directory.open_file(name, OFlags::RDONLY).ok()?;
    Some(posix_locks::recognize_ring(file).ok()??.1)
}
