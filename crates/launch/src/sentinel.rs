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

use crate::signals::{self, Blocked, Received};

/// How long a sender that signals each process in turn may take to reach the sentinel. A signal to the
/// launcher alone is passed on this late.
const PATIENCE: Duration = Duration::from_millis(100);
/// How long the sentinel may then take to get a turn on a CPU.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);
/// Once the launcher has had no signal for this long, the earlier reports are of signals that it never got.
const QUIET_TIME: Duration = Duration::from_secs(1);
const NAME: &std::ffi::CStr = c"signal-sentinel";

/// The signal, its sender or -1, and the time.
type Report = [i64; 3];

pub(crate) struct Sentinel {
    /// It is `None` once the process has been reaped.
    pid: Option<Pid>,
    reports: UnixStream,
    unmatched: Vec<Report>,
    /// The reports from before this time no longer count.
    stale_before_ns: i64,
}

impl Sentinel {
    pub(crate) fn start(signals: &Blocked) -> Option<Self> {
        let (reports, own_end) = UnixStream::pair().ok()?;
        let launcher = getpid();
        let arguments = argument_addresses();
        // SAFETY: the child makes only async-signal-safe calls, and never returns.
        match unsafe { libc::fork() } {
            0 => report_forever(signals, &own_end, launcher, arguments),
            pid @ 1.. => Some(Self {
                pid: Pid::from_raw(pid),
                reports,
                unmatched: Vec::new(),
                stale_before_ns: 0,
            }),
            _ => None,
        }
    }

    /// Waits for the launcher's next signal.
    ///
    /// A report's age alone does not make it stale, because the launcher may have been stopped since.
    pub(crate) fn next_of_launcher(&mut self, signals: &Blocked) -> Received {
        loop {
            let began_ns = now_ns();
            match signals.within(QUIET_TIME) {
                Some(received) => return received,
                None => self.stale_before_ns = began_ns,
            }
        }
    }

    /// Returns whether the sentinel has got the same signal from the same sender.
    pub(crate) fn also_got(&mut self, received: Received) -> bool {
        if self.take_report(received, self.stale_before_ns, PATIENCE) {
            return true;
        }
        // On a busy or throttled host, the sentinel may not have run yet. Linux delivers the highest
        // signal last, so the report of this one comes after any other.
        let Some(pid) = self.pid else { return false };
        let question =
            Received { signal: libc::SIGRTMAX(), sender: Some(getpid().as_raw_nonzero().get()) };
        let asked_at_ns = now_ns();
        signals::send(pid.as_raw_nonzero().get() as u32, question.signal);
        self.take_report(question, asked_at_ns, TIME_TO_ANSWER);
        self.take_report(received, self.stale_before_ns, Duration::ZERO)
    }

    /// Waits for a report of `received` that is no older than `since_ns`. Returns whether one came.
    fn take_report(&mut self, received: Received, since_ns: i64, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        let [signal, sender, _] = report_of(received);
        loop {
            self.unmatched.retain(|report| report[2] >= self.stale_before_ns);
            let is_it = |report: &Report| report[..2] == [signal, sender] && report[2] >= since_ns;
            if let Some(index) = self.unmatched.iter().position(is_it) {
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
    [received.signal.into(), received.sender.unwrap_or(-1).into(), now_ns()]
}

fn now_ns() -> i64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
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
