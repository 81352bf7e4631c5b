//! What Linux says about a process: its parent, its start, its state, and how it ended.
#![allow(unsafe_code)]

use std::fmt::Display;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use ringtap_model::identity::Identity;

/// Bits of the flags in `/proc/PID/stat`.
const EXITING: u64 = 0x4;
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// The fields of `/proc/PID/stat` that ringtap uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProcessStat {
    /// The process's id, as the mounted `/proc` numbers it.
    pub pid: u32,
    /// Its parent's id, or 0 if the parent is in another namespace.
    pub parent_pid: u32,
    /// When it started, in clock ticks since the host booted.
    pub start_ticks: u64,
    /// Whether a signal or a debugger has stopped its main thread.
    pub is_stopped: bool,
    flags: u64,
    wait_status: i32,
}

impl ProcessStat {
    /// Reads the process with this id, or `self`. Returns `None` if it is gone or hidden.
    pub fn of(pid: impl Display) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    /// Reads the process that wrote a ring. Returns `None` if it is in another namespace, or has been
    /// reaped.
    pub fn of_writer(identity: &Identity) -> Option<Self> {
        let is_visible = identity.role.pid_namespace? == pid_namespace()?;
        let is_same = |stat: &Self| Some(stat.start_ticks) == identity.role.start_ticks;
        Self::of(identity.pid).filter(|stat| is_visible && is_same(stat))
    }

    fn parse(line: &str) -> Option<Self> {
        // The second field is the command's name in parentheses, and can hold any character.
        let (start, rest) = line.rsplit_once(") ")?;
        let field = |number: usize| rest.split_ascii_whitespace().nth(number - 3);
        Some(Self {
            pid: start.split(' ').next()?.parse().ok()?,
            parent_pid: field(4)?.parse().ok()?,
            start_ticks: field(22)?.parse().ok()?,
            is_stopped: matches!(field(3)?, "T" | "t"),
            flags: field(9)?.parse().ok()?,
            wait_status: field(52).and_then(|status| status.parse().ok()).unwrap_or(0),
        })
    }

    /// Returns whether the process still runs the program that it was forked from.
    pub fn is_forked(&self) -> bool {
        self.flags & FORKED_WITHOUT_EXEC != 0
    }

    /// Returns whether the process has begun to exit, or is waiting for its parent to reap it.
    pub fn is_exiting(&self) -> bool {
        self.flags & EXITING != 0
    }

    /// Returns an exiting process's wait status. A status of 0 is not returned, because Linux also
    /// shows 0 to a reader that may not see the status.
    pub fn failed_wait_status(&self) -> Option<i32> {
        (self.is_exiting() && self.wait_status != 0).then_some(self.wait_status)
    }
}

/// Returns the inode number of the namespace that numbers this process.
pub fn pid_namespace() -> Option<u64> {
    Some(std::fs::metadata("/proc/self/ns/pid").ok()?.ino())
}

/// Returns the wait status of a process that its parent has reaped. It needs Linux 6.15.
pub fn reaped_wait_status(pidfd: BorrowedFd) -> Option<i32> {
    /// The first version of Linux's `struct pidfd_info`.
    #[derive(Default)]
    #[repr(C)]
    struct Info {
        mask: u64,
        other_fields: [u32; 13],
        wait_status: i32,
    }
    const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u64 = 1 << 3;
    static_assertions::const_assert_eq!(size_of::<Info>(), 0x40);

    let mut info = Info { mask: PIDFD_INFO_EXIT, ..Info::default() };
    // SAFETY: the request holds the size of `Info`, so Linux writes no more than that.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO as _, &raw mut info) };
    (result == 0 && info.mask & PIDFD_INFO_EXIT != 0).then_some(info.wait_status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_looks_like_fields_is_skipped() {
        let zeroes = |count| "0 ".repeat(count);
        let line = format!("7 (a) R 1 (b) Z 5 {}68 {}900 {}9\n", zeroes(4), zeroes(12), zeroes(29));
        let stat = ProcessStat::parse(&line).unwrap();
        assert_eq!((stat.pid, stat.parent_pid, stat.start_ticks), (7, 5, 900));
        assert!(stat.is_forked() && stat.failed_wait_status() == Some(9));
    }
}
