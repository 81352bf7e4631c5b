//! Tells a signal that was sent to the launcher alone from one that its whole process group got.
//!
//! Only the first kind must be passed on, because the job has the second already. Linux does not say
//! which kind a signal is. So an idle child in the same group reports the signals that it gets.
#![allow(unsafe_code)]

use std::io::Read;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, kill_process, waitpid};
use rustix::time::{ClockId, clock_gettime};

use crate::signals::{Blocked, Received};

/// How long the sentinel may take to report. A signal to the launcher alone is passed on this late.
const PATIENCE: Duration = Duration::from_millis(100);
/// A report that is older than this is of a signal that the launcher never got.
const MAX_AGE_NS: i64 = 1_000_000_000;
const NAME: &std::ffi::CStr = c"signal-sentinel";

/// The signal, its sender or -1, and the time.
type Report = [i64; 3];

pub(crate) struct Sentinel {
    /// It is `None` once the process has been reaped.
    pid: Option<Pid>,
    reports: UnixStream,
    unmatched: Vec<Report>,
}

impl Sentinel {
    pub(crate) fn start(signals: &Blocked) -> Option<Self> {
        let (reports, own_end) = UnixStream::pair().ok()?;
        let launcher = getpid();
        let arguments = argument_addresses();
        // SAFETY: the child makes only async-signal-safe calls, and never returns.
        match unsafe { libc::fork() } {
            0 => report_forever(signals, &own_end, launcher, arguments),
            pid @ 1.. => Some(Self { pid: Pid::from_raw(pid), reports, unmatched: Vec::new() }),
            _ => None,
        }
    }

    /// Returns whether the sentinel has just got the same signal from the same sender.
    pub(crate) fn also_got(&mut self, received: Received) -> bool {
        let deadline = Instant::now() + PATIENCE;
        let [signal, sender, now_ns] = report_of(received);
        loop {
            self.unmatched.retain(|report| now_ns - report[2] < MAX_AGE_NS);
            if let Some(index) = self.unmatched.iter().position(|it| it[..2] == [signal, sender]) {
                self.unmatched.remove(index);
                return true;
            }
            let mut bytes = [[0; 8]; 3];
            let left = deadline.saturating_duration_since(Instant::now());
            let read = self.reports.set_read_timeout(Some(left));
            if read.and_then(|()| self.reports.read_exact(bytes.as_flattened_mut())).is_err() {
                return false;
            }
            self.unmatched.push(bytes.map(i64::from_ne_bytes));
        }
    }

    /// Notes that a child of the launcher has been reaped, so that its id may name another process.
    pub(crate) fn note_reaped(&mut self, pid: Pid) {
        self.pid = self.pid.filter(|&own| own != pid);
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            let _ = kill_process(pid, Signal::KILL);
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }
}

fn report_of(received: Received) -> Report {
    let now = clock_gettime(ClockId::Monotonic);
    let sender = received.sender.unwrap_or(-1);
    [received.signal.into(), sender.into(), now.tv_sec * 1_000_000_000 + now.tv_nsec]
}

/// Returns where the command line that `ps` shows is in this process's memory.
fn argument_addresses() -> Option<Range<usize>> {
    let stat = std::fs::read("/proc/self/stat").ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(45);
    let mut next = || fields.next()?.parse().ok();
    Some(next()?..next()?).filter(|range| range.start != 0 && range.len() > NAME.count_bytes())
}

fn report_forever(
    signals: &Blocked,
    reports: &UnixStream,
    launcher: Pid,
    arguments: Option<Range<usize>>,
) -> ! {
    // With the launcher's name, `pkill ringtap` would look like a signal to the whole group.
    let _ = rustix::thread::set_name(NAME);
    if let Some(arguments) = arguments {
        let start = std::ptr::with_exposed_provenance_mut::<u8>(arguments.start);
        // SAFETY: Linux put the arguments in this writable memory, and this process never reads them.
        // The name is shorter than they are.
        unsafe {
            start.write_bytes(0, arguments.len());
            start.copy_from(NAME.as_ptr().cast(), NAME.count_bytes());
        }
    }
    let ends_with_launcher = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    while ends_with_launcher.is_ok() && getppid() == Some(launcher) {
        let report = report_of(signals.next()).map(i64::to_ne_bytes);
        let _ = rustix::io::write(reports, report.as_flattened());
    }
    // SAFETY: the call has no conditions, and runs none of the launcher's exit handlers.
    unsafe { libc::_exit(0) }
}
