//! Lets go of the launcher's copies of the job's descriptors.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use libc::c_int;

/// The descriptors that the job inherits, except standard error.
pub(crate) struct Inherited {
    descriptors: Vec<c_int>,
    null: File,
}

impl Inherited {
    pub(crate) fn list() -> io::Result<Self> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        let entries = std::fs::read_dir("/proc/self/fd")?;
        let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        // SAFETY: the call only reads the descriptor's flags.
        let is_kept_at_exec = |descriptor| unsafe { libc::fcntl(descriptor, libc::F_GETFD) == 0 };
        let descriptors = numbers.filter(|&it| it != libc::STDERR_FILENO && is_kept_at_exec(it));
        Ok(Self { descriptors: descriptors.collect(), null })
    }

    /// Makes each refer to `/dev/null` in this process. The other end of a pipe then sees it close when
    /// the job closes it. This is async-signal-safe.
    pub(crate) fn release(&self) {
        for &descriptor in &self.descriptors {
            // SAFETY: Rust opens its own descriptors with `CLOEXEC`, so no object here owns this one, and
            // it stays open.
            unsafe { libc::dup2(self.null.as_raw_fd(), descriptor) };
        }
    }
}
