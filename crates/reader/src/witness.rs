//! Noting in a ring when its writer was last seen alive, and how its process ended.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use ringtap_core::clock::{Epoch, boot_ns};
use ringtap_core::control::Control;
use ringtap_core::process::{ProcessStat, pid_namespace, reaped_wait_status};
use ringtap_model::time::unix_ns;
use rustix::fs::OFlags;
use rustix::process::{Pid, PidfdFlags, Resource, getrlimit, pidfd_open};

use crate::ring::open_file;
use crate::{Error, Identity, ReadOptions, Ring, WriterState};

/// Reading a process's state costs more than testing its lock, so it is done less often.
const STATE_INTERVAL_NS: u64 = 500_000_000;

/// Watches one ring's writer, and notes in the ring what it sees. [`Ring::ending`] returns the notes.
///
/// A process that is killed can't record its own end. With a witness, what it left open lasts until it
/// was last seen alive. Any number of witnesses may watch one ring.
#[derive(Debug)]
pub struct Witness {
    /// The writer's process, if it is in this process's namespace and was found there.
    process: Option<Process>,
    /// The writer's offset from this host's boot clock to Unix time. With it, the notes agree with the
    /// writer's own times even if the wall clock is stepped.
    offset_ns: Option<u64>,
    /// When the process's state was last read. It guards no other data.
    state_read_at: AtomicU64,
}

#[derive(Debug)]
struct Process {
    pid: u32,
    start_ticks: u64,
    descriptor: Option<OwnedFd>,
}

impl Ring {
    /// Opens a live ring with permission to write, so that a [`Witness`] can watch it.
    pub fn open_to_witness(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self, Error> {
        let path = path.as_ref();
        open_file(path, OFlags::RDWR, false)
            .and_then(|file| Self::from_file(path, file, &options.salvage(false), true))
            .map_err(|cause| Error::new(path, cause))
    }

    /// Returns whether the writer's process is stopped now, as by SIGSTOP or a debugger. Returns `None`
    /// unless the writer is alive and in this process's PID namespace.
    pub fn is_writer_stopped(&self) -> Result<Option<bool>, Error> {
        let is_alive = self.writer_state()? == WriterState::Alive;
        let stat = self.identity().filter(|_| is_alive).and_then(ProcessStat::of_writer);
        Ok(stat.map(|stat| stat.is_stopped))
    }
}

impl Witness {
    /// Starts to watch `ring`. Returns `None` for a NIXL ring, and for a ring that was not opened by
    /// [`Ring::open_to_witness`] or for consuming.
    pub fn new(ring: &Ring) -> Option<Self> {
        let identity = ring.identity().filter(|_| ring.is_writable)?;
        let epoch = ring.timeline_epoch().ok().flatten();
        let epoch = epoch.filter(|epoch| epoch.domain == Epoch::current().domain);
        Some(Self {
            process: Process::find(identity),
            offset_ns: epoch.map(|it| it.offset_ns),
            state_read_at: AtomicU64::new(0),
        })
    }

    /// Returns a descriptor that becomes readable when the writer's process ends. Calling
    /// [`observe`](Self::observe) at that moment gives the best chance to learn the signal.
    pub fn process_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.process.as_ref()?.descriptor.as_ref().map(AsFd::as_fd)
    }

    /// Looks at the writer of `ring`, which must be the ring that was passed to [`new`](Self::new), and
    /// notes what it finds. Returns whether a later look could find more.
    pub fn observe(&self, ring: &Ring) -> Result<bool, Error> {
        let before = self.now_unix_ns();
        let writer = ring.writer_state()?;
        if writer == WriterState::Alive {
            note(ring, |control| _ = control.seen_alive_at.fetch_max(before, Relaxed))?;
            // Only a timeline can later show that the stop mattered.
            if ring.has_timeline() && self.finds_process_stopped(before) {
                note(ring, |control| _ = control.seen_stopped_at.fetch_max(before, Relaxed))?;
            }
        }
        if !writer.is_gone() {
            return Ok(writer == WriterState::Alive);
        }
        let now = self.now_unix_ns();
        note(ring, |control| _ = control.seen_gone_at.compare_exchange(0, now, Relaxed, Relaxed))?;
        let Some(process) = &self.process else { return Ok(false) };
        let stat = process.stat();
        let reaped = || reaped_wait_status(self.process_descriptor()?);
        match stat.and_then(|stat| stat.failed_wait_status()).or_else(reaped) {
            Some(status) => self.note_exit(ring, ExitStatus::from_raw(status)).map(|()| false),
            None => Ok(stat.is_some_and(|stat| stat.is_exiting())),
        }
    }

    /// Notes how the writer's process ended, for a witness that is its parent.
    pub fn note_exit(&self, ring: &Ring, status: ExitStatus) -> Result<(), Error> {
        let word = Control::HAS_WAIT_STATUS | u64::from(status.into_raw() as u16);
        note(ring, |control| control.wait_status.store(word, Relaxed))
    }

    fn finds_process_stopped(&self, now_ns: u64) -> bool {
        if now_ns.abs_diff(self.state_read_at.load(Relaxed)) < STATE_INTERVAL_NS {
            return false;
        }
        self.state_read_at.store(now_ns, Relaxed);
        self.process.as_ref().and_then(Process::stat).is_some_and(|stat| stat.is_stopped)
    }

    fn now_unix_ns(&self) -> u64 {
        match self.offset_ns {
            Some(offset_ns) => boot_ns().wrapping_add(offset_ns),
            None => unix_ns(SystemTime::now()),
        }
    }
}

/// Changes a witness's words. Each stands by itself, so relaxed accesses are enough.
fn note(ring: &Ring, change: impl FnOnce(&Control)) -> Result<(), Error> {
    let Some(shared) = ring.shared.as_ref().filter(|_| ring.is_writable) else { return Ok(()) };
    ring.memory.run(|_| change(shared.control())).map_err(|cause| ring.error(cause))
}

impl Process {
    fn find(identity: &Identity) -> Option<Self> {
        if identity.role.pid_namespace? != pid_namespace()? {
            return None;
        }
        let pid = Pid::from_raw(identity.pid.try_into().ok()?)?;
        // Half of the descriptors are left for the rings themselves.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
        let descriptor = pidfd_open(pid, PidfdFlags::empty()).ok();
        let descriptor = descriptor.filter(|it| (it.as_raw_fd() as u64) < limit);
        let process =
            Self { pid: identity.pid, start_ticks: identity.role.start_ticks?, descriptor };
        // If the id still names the writer now, it did so when the descriptor was opened.
        process.stat().map(|_| process)
    }

    /// Returns `None` once the process has been reaped.
    fn stat(&self) -> Option<ProcessStat> {
        ProcessStat::of(self.pid).filter(|stat| stat.start_ticks == self.start_ticks)
    }
}
