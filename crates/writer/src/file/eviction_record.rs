//! Adds removed rings to a directory's eviction record.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use ringtap_core::evictions::{Evictions, FILE_NAME, MAX_LEN, Record};
use ringtap_core::lock::Lock;
use ringtap_model::identity::Identity;
use ringtap_model::text::printable_path;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::directory::Directory;
use crate::system::fits_file_size_limit;
use crate::warning::WarnOnce;

/// How many times to try the record's lock. A writer holds it for microseconds, so a holder that
/// outlasts these attempts is assumed to be stopped.
const ATTEMPTS: u32 = 200;
const PAUSE: Duration = Duration::from_millis(1);

/// Counts the removal of the ring that `identity` describes. If that fails, it only warns.
pub(super) fn add(directory: &Directory, identity: &Identity, loss: &Evictions) {
    static UNCOUNTED: WarnOnce = WarnOnce::new();
    if let Err(error) = open(directory).and_then(|file| update(&file, identity, loss)) {
        let path = printable_path(&directory.path_of(OsStr::new(FILE_NAME)));
        UNCOUNTED.warn(format_args!("evicted {loss}, and can't count that in {path}: {error}"));
    }
}

fn open(directory: &Directory) -> io::Result<File> {
    let name = OsStr::new(FILE_NAME);
    let file = match directory.create_shared_file(name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            directory.open_file(name, OFlags::RDWR)?
        }
        result => result?,
    };
    // Refuse a file with several hard links, because it could be someone's unrelated file.
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.nlink() == 1 && metadata.len() <= MAX_LEN {
        Ok(file)
    } else {
        Err(io::Error::other("it is not an eviction record"))
    }
}

fn update(file: &File, identity: &Identity, loss: &Evictions) -> io::Result<()> {
    if !fits_file_size_limit(MAX_LEN) {
        return Err(Errno::FBIG.into());
    }
    for _ in 0..ATTEMPTS {
        if Lock::Disposal.try_acquire(file)? {
            let result = update_locked(file, identity, loss);
            // Unlock explicitly. If another thread has forked, the child shares this lock, and
            // closing the file would not release it.
            return Lock::Disposal.release(file).and(result);
        }
        std::thread::sleep(PAUSE);
    }
    Err(ErrorKind::TimedOut.into())
}

fn update_locked(file: &File, identity: &Identity, loss: &Evictions) -> io::Result<()> {
    let record = match Record::read(file) {
        Err(error) if error.kind() == ErrorKind::InvalidData => Record::default(),
        result => result?,
    };
    record.add(file, identity, loss)
}
