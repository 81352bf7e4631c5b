//! What a process has run on its devices, such as GPUs, as plain values.

use std::sync::Arc;

use crate::timeline::Thread;

/// Which way a copy moves its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// From the host's memory to the device's.
    HostToDevice,
    /// From the device's memory to the host's.
    DeviceToHost,
    /// Within the device's memory.
    DeviceToDevice,
    /// Between the memories of two devices.
    PeerToPeer,
    /// Within the host's memory, but in the order of a stream.
    HostToHost,
}

impl Direction {
    /// Every direction, in the order of their numbers in a file and in the C ABI.
    pub const ALL: &[Self] = &[
        Self::HostToDevice,
        Self::DeviceToHost,
        Self::DeviceToDevice,
        Self::PeerToPeer,
        Self::HostToHost,
    ];

    /// Returns the word that stands for it in text, such as `host_to_device`.
    pub fn name(self) -> &'static str {
        &self.kernel_id()["copy_".len()..]
    }

    /// Returns the id of the kernel whose totals count such copies, such as `copy_host_to_device`.
    pub fn kernel_id(self) -> &'static str {
        match self {
            Self::HostToDevice => "copy_host_to_device",
            Self::DeviceToHost => "copy_device_to_host",
            Self::DeviceToDevice => "copy_device_to_device",
            Self::PeerToPeer => "copy_peer_to_peer",
            Self::HostToHost => "copy_host_to_host",
        }
    }
}

/// What a device does in an execution.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
#[non_exhaustive]
pub enum Operation {
    /// It runs a kernel, or a graph of kernels.
    #[default]
    Kernel,
    /// It sets some memory to one value.
    Fill,
    /// It copies some memory.
    Copy(Direction),
}

impl Operation {
    /// The id of the kernel whose totals count fills.
    pub const FILL_ID: &str = "fill_memory";

    /// Returns `kernel`, `fill` or `copy`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Fill => "fill",
            Self::Copy(_) => "copy",
        }
    }

    /// Returns a copy's direction.
    pub fn direction(self) -> Option<Direction> {
        if let Self::Copy(direction) = self { Some(direction) } else { None }
    }
}

/// How far an execution on a device is known to have got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
#[non_exhaustive]
pub enum LaunchState {
    /// It has been launched. Unless its device [reports starts](Device::reports_starts), it may also
    /// be running, or have ended very recently.
    #[default]
    Launched,
    /// It has been seen running.
    Running,
    /// It succeeded.
    Succeeded,
    /// It failed.
    Failed,
    /// It is no longer watched, so its times and its outcome are not known.
    Unobserved,
}

impl LaunchState {
    /// Returns `launched`, `running`, `ok`, `failed` or `unobserved`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Launched => "launched",
            Self::Running => "running",
            Self::Succeeded => "ok",
            Self::Failed => "failed",
            Self::Unobserved => "unobserved",
        }
    }

    /// Returns whether the execution is not known to have ended.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Launched | Self::Running)
    }
}

/// One kernel, copy or fill on a device. Its times are on the host's clock, in nanoseconds of Unix time.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct DeviceExecution {
    /// The id of its kernel, as the runtime gave it. A C++ name is mangled.
    pub name: Arc<str>,
    /// What the device does.
    pub operation: Operation,
    /// The bytes of a copy or a fill.
    pub bytes: u64,
    /// The number of its stream, which OpenCL calls a command queue.
    pub stream: u32,
    /// How far it has got.
    pub state: LaunchState,
    /// The thread that launched it. The id is 0 if its launch was not seen.
    pub thread: Thread,
    /// When it was launched. If its launch was not seen, this is its start.
    pub launched_unix_ns: u64,
    /// When it began to run, or `None` if that has not been seen.
    pub start_unix_ns: Option<u64>,
    /// How long it ran. For a running execution, it is the time from its start to the
    /// [timeline's end](crate::timeline::Timeline::end_unix_ns). It is 0 if there is no start.
    pub duration_ns: u64,
}

impl DeviceExecution {
    /// Returns when it ended or was last known to be running, or else when it was launched.
    pub fn end_unix_ns(&self) -> u64 {
        self.start_unix_ns.unwrap_or(self.launched_unix_ns).saturating_add(self.duration_ns)
    }

    /// Adds `ns` to every time.
    #[doc(hidden)]
    pub fn shift(&mut self, ns: i64) {
        shift_known(self.start_unix_ns.iter_mut().chain([&mut self.launched_unix_ns]), ns);
    }
}

/// What one device has done under one kernel's id. A reset does not change these totals.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct DeviceKernel {
    /// The kernel's id.
    pub name: Arc<str>,
    /// The executions that succeeded or failed.
    pub executions: u64,
    /// The executions that failed.
    pub failed: u64,
    /// The sum of the executions' durations.
    pub total_ns: u64,
    /// The bytes of the copies or fills that succeeded.
    pub bytes: u64,
    /// The launches that ended [unobserved](LaunchState::Unobserved). The other totals leave them out.
    pub unobserved: u64,
}

/// One device, as one process has used it.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Device {
    /// Its name in the process, such as `cuda:0`.
    pub name: String,
    /// Whether its runtime says when each execution begins to run. If so, one that is only
    /// [launched](LaunchState::Launched) is still waiting for its turn.
    pub reports_starts: bool,
    /// When its first execution began, or 0 if none has.
    pub busy_since_unix_ns: u64,
    /// The latest time at which an execution is known to have been running, or 0.
    pub busy_until_unix_ns: u64,
    /// For how long it has run at least one of the process's executions. Overlaps count once.
    pub busy_ns: u64,
    /// The records that its runtime's profiler says it has dropped.
    pub dropped: u64,
    /// The totals of each kernel, in the order of their first ends.
    pub kernels: Vec<DeviceKernel>,
    /// Its open executions and its newest ended ones, in the order of their launches.
    pub executions: Vec<DeviceExecution>,
}

impl Device {
    /// Returns the id of the kernel whose memory totals count a device's allocations.
    pub fn memory_id(name: &str) -> String {
        format!("{name} memory")
    }

    /// Gives the running executions their durations up to `end_unix_ns`, and counts those as busy.
    #[doc(hidden)]
    pub fn run_until(&mut self, end_unix_ns: u64) {
        let mut earliest = u64::MAX;
        for execution in self.executions.iter_mut().filter(|it| it.state == LaunchState::Running) {
            let start = execution.start_unix_ns.unwrap_or(end_unix_ns);
            execution.duration_ns = end_unix_ns.saturating_sub(start);
            earliest = earliest.min(start);
        }
        if earliest >= end_unix_ns {
            return;
        }
        if self.busy_since_unix_ns == 0 {
            self.busy_since_unix_ns = earliest;
        }
        let uncounted = end_unix_ns.saturating_sub(earliest.max(self.busy_until_unix_ns));
        self.busy_ns = self.busy_ns.saturating_add(uncounted).max(end_unix_ns - earliest);
        self.busy_since_unix_ns = self.busy_since_unix_ns.min(earliest);
        self.busy_until_unix_ns = self.busy_until_unix_ns.max(end_unix_ns);
    }

    /// Returns the time from its first execution to `end_unix_ns`. That time stops early while a launch may
    /// be running unseen.
    #[doc(hidden)]
    pub fn window_ns(&self, end_unix_ns: u64) -> u64 {
        let open = self.executions.iter().filter(|it| it.state.is_open());
        let unknown_from =
            open.map(|it| it.launched_unix_ns).min().filter(|_| !self.reports_starts);
        let known_until = unknown_from.unwrap_or(end_unix_ns).max(self.busy_until_unix_ns);
        match self.busy_since_unix_ns {
            0 => 0,
            since => known_until.saturating_sub(since),
        }
    }

    /// Adds `ns` to every time.
    pub(crate) fn shift(&mut self, ns: i64) {
        for execution in &mut self.executions {
            execution.shift(ns);
        }
        shift_known([&mut self.busy_since_unix_ns, &mut self.busy_until_unix_ns], ns);
    }
}

/// A time that is not known keeps its 0.
fn shift_known<'a>(times: impl IntoIterator<Item = &'a mut u64>, ns: i64) {
    for time in times.into_iter().filter(|time| **time > 0) {
        *time = time.saturating_add_signed(ns);
    }
}
