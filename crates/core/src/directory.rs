//! The directory of rings: its default place, and the names of the files in it.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

/// The prefix of the name of a ring that is still being made. Readers skip such files.
pub const UNFINISHED_PREFIX: &str = ".ringtap-new-";

/// The suffix of the ring of the previous run, if a restart kept that ring.
pub const PREVIOUS_SUFFIX: &str = ".prev";
/// The suffix of the ring of the run that began a series of failures.
pub const FIRST_SUFFIX: &str = ".first";

/// Returns `/dev/shm/ringtap-<uid>`, the directory that is used when `RINGTAP_DIR` names none.
pub fn private_default() -> PathBuf {
    format!("/dev/shm/ringtap-{}", rustix::process::geteuid().as_raw()).into()
}

/// Returns whether a file's name marks a ring that is still being made.
pub fn is_unfinished(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(UNFINISHED_PREFIX.as_bytes())
}

/// Returns whether an unfinished ring that nobody has locked was abandoned by the process that was
/// making it.
///
/// That process locks the file at once, and only then gives it a length. So an unlocked file is
/// abandoned if it has a length, or is over ten seconds old.
pub fn is_stranded(metadata: &Metadata) -> bool {
    let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
    metadata.len() > 0 || age > Some(Duration::from_secs(10))
}

/// Returns whether a file's name is that of a directory's eviction record, which is not a ring.
pub fn is_eviction_record(name: &OsStr) -> bool {
    name == crate::evictions::FILE_NAME
}

/// Returns whether `file` lies on a file system that writes pages back to a disk. Such writeback
/// stalls a ring's writer.
pub fn is_disk_backed(file: impl AsFd) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    rustix::fs::fstatfs(file).is_ok_and(|stats| ![TMPFS, RAMFS].contains(&(stats.f_type as u32)))
}
