//! Tells a signal that was sent to the launcher alone from one that its whole process group got.
//!
//! Only the first kind must be passed on, because the job has the second already. Linux does not say
//! which kind a signal is. So an idle child in the same group reports the signals that it gets.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, kill_process, waitpid};
use rustix::time::{ClockId, clock_gettime};

use crate::descriptors::Inherited;
use crate::signals::{self, Blocked, Received};

/// How long a sender that signals each process in turn may take to reach the sentinel. A signal to the
/// launcher alone is passed on this late.
const PATIENCE: Duration = Duration::from_millis(100);
/// How long the sentinel may then take to get a turn on a CPU.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);
/// How much earlier than the launcher the sentinel may get a signal. After that, its report is dropped.
const MAX_LEAD: Duration = Duration::from_secs(1);
const NAME: &std::ffi::CStr = c"signal-sentinel";
/// It takes the place of `ringtap run` in the sentinel's command line, and is no longer than that.
const LABEL: &str = "(sentinel)";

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
    pub(crate) fn start(
        signals: &Blocked,
        job: &Command,
        inherited: Option<&Inherited>,
    ) -> Option<Self> {
        let (reports, own_end) = UnixStream::pair().ok()?;
        let launcher = getpid();
        let title = Title::like_that_of(job);
        // SAFETY: the child makes only async-signal-safe calls, and never returns.
        match unsafe { libc::fork() } {
            0 => {
                inherited.into_iter().for_each(Inherited::release);
                report_forever(signals, &own_end, launcher, title.as_ref())
            }
            pid @ 1.. => Some(Self {
                pid: Pid::from_raw(pid),
                reports,
                unmatched: Vec::new(),
                stale_before_ns: 0,
            }),
            _ => None,
        }
    }

    /// Call this once the job has started. The job did not get the group's earlier signals, so they must
    /// be passed on.
    pub(crate) fn forget_earlier_signals(&mut self) {
        self.catch_up();
        self.unmatched.clear();
    }

    /// Waits for the launcher's next signal.
    pub(crate) fn next_of_launcher(&mut self, signals: &Blocked) -> Received {
        loop {
            let looked_at_ns = now_ns();
            if let Some(received) = signals.waiting() {
                return received;
            }
            // Age alone does not make a report stale, because the launcher may have been stopped.
            self.stale_before_ns = looked_at_ns - MAX_LEAD.as_nanos() as i64;
            if let Some(received) = signals.within(MAX_LEAD) {
                return received;
            }
        }
    }

    /// Returns whether the sentinel has got the same signal from the same sender.
    pub(crate) fn also_got(&mut self, received: Received) -> bool {
        if self.find(received, 0, PATIENCE).is_none() && received.signal == libc::SIGCONT {
            // The sentinel may have been stopped with the rest of the group.
            self.send(libc::SIGCONT);
        }
        self.catch_up();
        let found = self.find(received, 0, Duration::ZERO);
        if received.signal >= libc::SIGRTMIN() {
            return found.map(|index| self.unmatched.remove(index)).is_some();
        }
        // Copies of a standard signal can merge in either process, so they don't pair off one by one.
        if !signals::is_waiting(received.signal) {
            self.unmatched.retain(|report| report[0] != received.signal.into());
        }
        found.is_some()
    }

    /// Waits until the sentinel has reported all that it has got. On a busy host, it may not have run yet.
    fn catch_up(&mut self) {
        // This sends it the highest signal, which Linux delivers last. So that report comes after any other.
        let question =
            Received { signal: libc::SIGRTMAX(), sender: Some(getpid().as_raw_nonzero().get()) };
        let asked_at_ns = now_ns();
        if self.send(question.signal)
            && let Some(index) = self.find(question, asked_at_ns, TIME_TO_ANSWER)
        {
            self.unmatched.remove(index);
        }
    }

    fn send(&self, signal: libc::c_int) -> bool {
        self.pid.is_some_and(|pid| signals::send(pid.as_raw_nonzero().get() as u32, signal))
    }

    /// Waits for a report of `received` that is no older than `since_ns`. Returns its index.
    fn find(&mut self, received: Received, since_ns: i64, patience: Duration) -> Option<usize> {
        let deadline = Instant::now() + patience;
        let [signal, sender, _] = report_of(received);
        loop {
            self.unmatched.retain(|report| report[2] >= self.stale_before_ns);
            let is_it = |report: &Report| report[..2] == [signal, sender] && report[2] >= since_ns;
            if let found @ Some(_) = self.unmatched.iter().position(is_it) {
                return found;
            }
            let mut bytes = [[0; 8]; 3];
            let left = deadline.saturating_duration_since(Instant::now());
            // This fails if no time is left.
            self.reports.set_read_timeout(Some(left)).ok()?;
            self.reports.read_exact(bytes.as_flattened_mut()).ok()?;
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

/// The sentinel's command line. `pkill -f train.py` matches both the job and the launcher. It must match
/// the sentinel too, or the launcher would pass a second signal on.
struct Title {
    /// Where Linux put the launcher's command line.
    address: usize,
    /// The new command line, cut or padded to the length of the launcher's.
    bytes: Vec<u8>,
}

impl Title {
    fn like_that_of(job: &Command) -> Option<Self> {
        let stat = std::fs::read("/proc/self/stat").ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(45);
        let mut next = || fields.next()?.parse::<usize>().ok().filter(|&address| address != 0);
        let (address, end) = (next()?, next()?);

        let words = [LABEL.as_ref(), job.get_program()].into_iter().chain(job.get_args());
        let mut bytes = Vec::from_iter(words.map(OsStr::as_encoded_bytes)).join(&0);
        bytes.resize(end.checked_sub(address + 1)?, 0);
        bytes.push(0);
        Some(Self { address, bytes })
    }
}

fn report_forever(
    signals: &Blocked,
    reports: &UnixStream,
    launcher: Pid,
    title: Option<&Title>,
) -> ! {
    // With the launcher's name, `pkill ringtap` would look like a signal to the whole group.
    let _ = rustix::thread::set_name(NAME);
    if let Some(Title { address, bytes }) = title {
        let start = std::ptr::with_exposed_provenance_mut::<u8>(*address);
        // SAFETY: Linux put as many bytes of arguments in this writable memory, and this process never
        // reads them.
        unsafe { start.copy_from(bytes.as_ptr(), bytes.len()) };
    }
    let ends_with_launcher = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    while ends_with_launcher.is_ok() && getppid() == Some(launcher) {
        let report = report_of(signals.next()).map(i64::to_ne_bytes);
        let _ = rustix::io::write(reports, report.as_flattened());
    }
    // SAFETY: the call has no conditions, and runs none of the launcher's exit handlers.
    unsafe { libc::_exit(0) }
}
