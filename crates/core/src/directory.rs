//! Where rings live.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

/// Starts the name of a ring that is still being made. Readers pass over it.
pub const UNFINISHED_PREFIX: &str = ".ringtap-new-";

/// Ends the name of the run before the current one, if a restart kept it.
pub const PREVIOUS_SUFFIX: &str = ".prev";
/// Ends the name of the run that began a series of failures.
pub const FIRST_SUFFIX: &str = ".first";

/// `/dev/shm/ringtap-<uid>`, the directory when `RINGTAP_DIR` names none.
pub fn private_default() -> PathBuf {
    format!("/dev/shm/ringtap-{}", rustix::process::geteuid().as_raw()).into()
}

/// Whether a file's name marks a ring that is still being made.
pub fn is_unfinished(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(UNFINISHED_PREFIX.as_bytes())
}

/// Whether an unfinished ring that nobody has locked has lost its maker.
///
/// A maker locks it at once, and only then gives it a length.
pub fn is_stranded(metadata: &Metadata) -> bool {
    let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
    metadata.len() > 0 || age > Some(Duration::from_secs(10))
}

/// Whether a file's name is that of a directory's eviction record, which is not a ring.
pub fn is_eviction_record(name: &OsStr) -> bool {
    name == crate::evictions::FILE_NAME
}

/// Whether `file` lies on a file system that writes pages back, which stalls a ring's writer.
pub fn is_disk_backed(file: impl AsFd) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    rustix::fs::fstatfs(file).is_ok_and(|stats| ![TMPFS, RAMFS].contains(&(stats.f_type as u32)))
}
