//! Puts the library and the Python hooks where the job can load them.
//!
//! The files must outlast the launcher, so they are cached. They can't be beside the rings, because
//! `/dev/shm` is often mounted `noexec`.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ringtap_inject::files::{BUILD_PROBLEM, FILES};
use ringtap_model::text::{printable_path, stable_hash};
use rustix::fs::StatVfsMountFlags;
use rustix::process::{getegid, geteuid};

const VARIABLE: &str = "RINGTAP_HOOK_DIR";

/// Installs the files unless they are in place, and returns their directory. An error says why no
/// directory will do.
pub(crate) fn install() -> Result<PathBuf, String> {
    if !BUILD_PROBLEM.is_empty() {
        return Err(format!("this ringtap was built without its library ({BUILD_PROBLEM})"));
    }
    let describe = |path: &Path, error: io::Error| format!("{}: {error}", printable_path(path));
    if let Some(chosen) = path_from(VARIABLE) {
        let installed = std::path::absolute(&chosen).and_then(install_in);
        return installed.map_err(|error| format!("{VARIABLE} is {}", describe(&chosen, error)));
    }
    // Each build has a directory of its own, so an upgrade doesn't change a running job's files.
    let hash =
        FILES.iter().fold(0u128, |hash, (_, bytes)| hash.rotate_left(7) ^ stable_hash(bytes));
    let build = format!("hooks-{:016x}", hash as u64 ^ (hash >> 64) as u64);
    let mut problems = Vec::new();
    for base in usual_places() {
        match make_private(&base).and_then(|()| install_in(base.join(&build))) {
            Ok(directory) => return Ok(directory),
            Err(error) => problems.push(describe(&base, error)),
        }
    }
    Err(format!("{}; set {VARIABLE} to another directory", problems.join("; ")))
}

fn path_from(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The cache comes first, because a cluster's hosts often share the home directory.
fn usual_places() -> Vec<PathBuf> {
    let cache = path_from("XDG_CACHE_HOME").or_else(|| Some(path_from("HOME")?.join(".cache")));
    let own_name = format!("ringtap-hooks-{}", geteuid().as_raw());
    let mut places = Vec::from_iter(cache.map(|cache| cache.join("ringtap")));
    places.extend([std::env::temp_dir(), "/var/tmp".into()].map(|it| it.join(&own_name)));
    places.retain(|place| place.is_absolute());
    places
}

/// Creates `directory`, and checks that no other user can change it. The job runs the code in it.
fn make_private(directory: &Path) -> io::Result<()> {
    let user = geteuid().as_raw();
    // After `sudo`, the home directory can be another user's.
    let parent = directory.ancestors().skip(1).find_map(|path| path.metadata().ok());
    if parent.as_ref().is_some_and(|parent| ![0, user].contains(&parent.uid())) {
        return Err(io::Error::other("it is in another user's directory"));
    }
    if parent.is_some_and(|parent| lets_others_rename(&parent)) {
        return Err(io::Error::other("another user can replace it"));
    }
    DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
    let metadata = directory.symlink_metadata()?;
    if metadata.uid() != user || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("it is a link, or another user can change it"));
    }
    Ok(())
}

/// The user's own group is trusted, because many systems give each user a group and a umask of 002.
fn lets_others_rename(directory: &fs::Metadata) -> bool {
    const STICKY: u32 = 0o1000;
    let others = if directory.gid() == getegid().as_raw() { 0o002 } else { 0o022 };
    directory.mode() & STICKY == 0 && directory.mode() & others != 0
}

fn install_in(directory: PathBuf) -> io::Result<PathBuf> {
    if directory.as_os_str().as_encoded_bytes().contains(&b':') {
        return Err(io::Error::other("PYTHONPATH can't hold a path with a colon"));
    }
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o755).create(&directory)?;
    if rustix::fs::statvfs(&directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("its file system is mounted noexec"));
    }
    for &(name, bytes) in FILES {
        let path = directory.join(name);
        if fs::read(&path).is_ok_and(|existing| existing == bytes) {
            continue;
        }
        let parent = path.parent().unwrap_or(&directory);
        builder.create(parent)?;
        write_whole(parent, &path, bytes)?;
    }
    Ok(directory)
}

/// Other launchers may be writing the same file, and their jobs may be loading it.
fn write_whole(parent: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A write past this limit would end the launcher with SIGXFSZ.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    if limit.is_some_and(|limit| limit < bytes.len() as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut file = tempfile::NamedTempFile::new_in(parent)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    // A network file system may report a full disk only now, and a cut library would crash the job.
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
