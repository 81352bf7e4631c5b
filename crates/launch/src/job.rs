//! Runs the command as a child, in the launcher's own process group and with its descriptors.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use libc::{
    SIGCHLD, SIGCONT, SIGINT, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH, c_int,
};
use rustix::process::{Pid, WaitOptions, getpid, wait, waitpid};

use crate::Recording;
use crate::descriptors::Inherited;
use crate::sentinel::Sentinel;
use crate::signals::{self, Blocked, Received};

/// The signals that a terminal sends to a whole process group.
const OF_TERMINAL: [c_int; 6] = [SIGINT, SIGQUIT, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU];
/// The signals that stop a process, and that it can block.
const STOPS: [c_int; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];
/// How long a command's own handler for Ctrl-Z may take to stop the command with SIGSTOP.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

/// The program that the launcher is a part of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// The `ringtap` executable.
    Native,
    /// Python, whose start-up makes changes that the job must not inherit.
    Python,
}

/// A running command. The calling thread's signals are blocked until it has ended.
pub struct Job {
    pid: Pid,
    sentinel: Option<Sentinel>,
    signals: Blocked,
    stopped_by: Option<c_int>,
    /// The signal that has asked the launcher to stop, as Ctrl-Z does, since it was last continued.
    stop_request: Option<(c_int, Instant)>,
    has_had_ctrl_c: bool,
}

/// How a command ended.
#[derive(Debug, Clone, Copy)]
pub struct Ended {
    /// The command's process id.
    pub pid: u32,
    /// Its exit code or its signal.
    pub status: ExitStatus,
    is_by_ctrl_c: bool,
}

impl Job {
    /// Starts a command. Start any other thread only after this, so that it has signals blocked too.
    pub fn start(
        program: &OsStr,
        arguments: &[OsString],
        recording: &Recording,
        host: Host,
    ) -> io::Result<Self> {
        let mut command = Command::new(program);
        command.args(arguments).envs(recording.variables.iter().cloned());
        if host == Host::Python {
            undo_locale_change(&mut command);
        }
        let signals = Blocked::new();
        signals.undo_for(&mut command, host);
        // Without `/proc`, a pipe's other end just sees it close later.
        let inherited = Inherited::list().ok();
        // The job starts last, so that `pgrep -nf` finds it and not the sentinel.
        let mut sentinel = Sentinel::start(&signals, &command, inherited.as_ref());
        let pid = Pid::from_child(&command.spawn()?);
        inherited.iter().for_each(Inherited::release);
        sentinel.iter_mut().for_each(Sentinel::forget_earlier_signals);
        Ok(Self {
            pid,
            sentinel,
            signals,
            stopped_by: None,
            stop_request: None,
            has_had_ctrl_c: false,
        })
    }

    /// Passes signals on until the command ends.
    pub fn wait(mut self) -> io::Result<Ended> {
        loop {
            if let Some(status) = self.reap()? {
                let is_by_ctrl_c = self.has_had_ctrl_c && status.signal() == Some(SIGINT);
                return Ok(Ended { pid: self.raw_pid(), status, is_by_ctrl_c });
            }
            // The shell takes the terminal back only when its own child, the launcher, stops. A job
            // that a debugger has stopped is another matter, because nothing would continue the launcher.
            if let Some(stopped_by) = self.stopped_by
                && let Some((signal, asked_at)) = self.stop_request.take()
                && (stopped_by != SIGSTOP || asked_at.elapsed() < TIME_TO_STOP)
                && !is_cancelled(signal)
            {
                self.signals.suffer(signal);
            }
            let received = match &mut self.sentinel {
                Some(sentinel) => sentinel.next_of_launcher(&self.signals),
                None => self.signals.next(),
            };
            if received.signal != SIGCHLD {
                self.handle(received);
            }
        }
    }

    fn raw_pid(&self) -> u32 {
        self.pid.as_raw_nonzero().get() as u32
    }

    /// Takes every change in the state of the command. Returns its status if it has ended.
    fn reap(&mut self) -> io::Result<Option<ExitStatus>> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        loop {
            // The first process of a container inherits every orphan, and must reap those too.
            let changed =
                if getpid().is_init() { wait(options) } else { waitpid(Some(self.pid), options) };
            let Some((pid, status)) = changed? else { return Ok(None) };
            let has_ended = status.exited() || status.signaled();
            match &mut self.sentinel {
                _ if pid == self.pid && has_ended => {
                    self.take_waiting_ctrl_c();
                    return Ok(Some(ExitStatus::from_raw(status.as_raw())));
                }
                _ if pid == self.pid => self.stopped_by = status.stopping_signal(),
                Some(sentinel) if has_ended => sentinel.note_reaped(pid),
                _ => {}
            }
        }
    }

    /// The command can die of a Ctrl-C before the launcher has looked at its own signal.
    fn take_waiting_ctrl_c(&mut self) {
        while let Some(received) = self.signals.waiting() {
            self.has_had_ctrl_c |= received == Received { signal: SIGINT, sender: None };
        }
    }

    fn handle(&mut self, received: Received) {
        let Received { signal, sender } = received;
        let is_of_terminal = sender.is_none() && OF_TERMINAL.contains(&signal);
        self.has_had_ctrl_c |= is_of_terminal && signal == SIGINT;
        match signal {
            _ if STOPS.contains(&signal) => self.stop_request = Some((signal, Instant::now())),
            SIGCONT => self.stop_request = None,
            _ => {}
        }
        // A command that signals its parent does not expect the signal back.
        if [self.pid, getpid()].iter().any(|pid| sender == Some(pid.as_raw_nonzero().get())) {
            return;
        }
        let has_it = signals::shares_process_group(self.raw_pid())
            && (is_of_terminal || self.sentinel.as_mut().is_some_and(|it| it.also_got(received)));
        if !has_it && !is_cancelled(signal) {
            signals::send(self.raw_pid(), signal);
        }
    }
}

/// Returns whether a later signal has undone this one. Linux discards a waiting stop at a SIGCONT, and
/// the reverse, so passing the earlier signal on could leave the job stopped for good.
fn is_cancelled(signal: c_int) -> bool {
    match signal {
        SIGCONT => STOPS.into_iter().any(signals::is_waiting),
        _ => STOPS.contains(&signal) && signals::is_waiting(SIGCONT),
    }
}

impl Ended {
    /// Returns the command's exit code, or 128 plus its signal.
    ///
    /// After a Ctrl-C in a shell, it instead ends this process with SIGINT. The shell shows that as 130
    /// too, but only then does it stop its script or its loop.
    pub fn into_exit_code(self) -> u8 {
        if self.is_by_ctrl_c && signals::shares_session_with_parent() {
            Blocked::new().suffer(SIGINT);
        }
        self.status.code().or(self.status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
    }
}

/// In the C locale, Python sets `LC_CTYPE` for itself and its children.
fn undo_locale_change(command: &mut Command) {
    use std::os::unix::ffi::OsStrExt;

    let Ok(initial) = std::fs::read("/proc/self/environ") else { return };
    match initial.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(b"LC_CTYPE=")) {
        Some(value) => command.env("LC_CTYPE", OsStr::from_bytes(value)),
        None => command.env_remove("LC_CTYPE"),
    };
}
