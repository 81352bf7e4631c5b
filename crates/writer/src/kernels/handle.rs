//! The handle to one kernel, and the guard that times an execution.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::state::{Ended, KernelState};
use crate::lanes::OpenSlot;

/// A handle to one kernel, from [`Kernels::kernel`](crate::Kernels::kernel). Any thread may record
/// through it, without a lock or an allocation. Only a thread's first record makes system calls.
///
/// A kernel is any named, timed piece of work, on a CPU or a device.
#[derive(Debug, Clone)]
pub struct Kernel(pub(super) Option<Arc<KernelState>>);

impl Kernel {
    /// Records an execution that has already ended, such as one that a device's timer measured.
    #[inline]
    pub fn record(&self, duration: Duration, success: bool) {
        if let Some(state) = &self.0 {
            state.record_execution(duration.as_nanos().try_into().unwrap_or(u64::MAX), success);
        }
    }

    /// Times an execution until the returned guard is dropped. If a panic drops the guard, the
    /// execution counts as a failure.
    #[inline]
    pub fn start(&self) -> Execution<'_> {
        Execution::start(self.0.as_ref())
    }

    /// Records that the kernel allocated memory.
    pub fn record_allocation(&self, bytes: u64) {
        if let Some(state) = &self.0 {
            state.record_allocation(bytes);
        }
    }

    /// Records that the kernel freed memory.
    pub fn record_deallocation(&self, bytes: u64) {
        if let Some(state) = &self.0 {
            state.record_deallocation(bytes);
        }
    }

    /// Records a message of this many bytes.
    pub fn record_message(&self, bytes: u64) {
        if let Some(state) = &self.0 {
            state.record_message(bytes);
        }
    }

    pub(crate) fn id(&self) -> &str {
        self.0.as_ref().map_or("", |state| &state.id)
    }

    /// Records a successful execution that allocated `memory_bytes` and then freed them.
    pub(crate) fn record_with_memory(&self, duration: Duration, memory_bytes: u64) {
        self.record(duration, true);
        if memory_bytes > 0 {
            self.record_allocation(memory_bytes);
            self.record_deallocation(memory_bytes);
        }
    }
}

/// An execution of a kernel that is in flight. The file shows it with its thread and its start.
/// Dropping this guard, on any thread, adds the execution to the totals and the timeline.
#[derive(Debug)]
#[must_use = "the execution ends when this is dropped"]
pub struct Execution<'a> {
    kernel: Option<Cow<'a, Arc<KernelState>>>,
    started_ns: u64,
    slot: OpenSlot,
    success: bool,
    /// Whether the thread was already panicking at the start. Work that a destructor does during an
    /// earlier panic has not failed.
    was_panicking: bool,
}

impl<'a> Execution<'a> {
    #[inline(always)]
    pub(crate) fn start(kernel: Option<&'a Arc<KernelState>>) -> Self {
        let was_panicking = std::thread::panicking();
        let (started_ns, slot) = match kernel {
            Some(kernel) => kernel.start(),
            None => (0, OpenSlot::NONE),
        };
        Self { kernel: kernel.map(Cow::Borrowed), started_ns, slot, success: true, was_panicking }
    }
}

impl Execution<'_> {
    /// Returns the boot time of the start, or `None` if nothing is being recorded.
    pub(crate) fn started_ns(&self) -> Option<u64> {
        self.kernel.as_ref().map(|_| self.started_ns)
    }

    /// Records that the execution's kernel handled a message of this many bytes.
    pub fn record_message(&self, bytes: u64) {
        if let Some(kernel) = &self.kernel {
            kernel.record_message(bytes);
        }
    }

    /// Ends the execution at `now_ns`. With `own_ns`, the totals count that duration instead.
    pub(crate) fn finish_at(mut self, now_ns: u64, own_ns: Option<u64>, success: bool) {
        if let Some(kernel) = self.kernel.take() {
            let lasted_ns = now_ns.saturating_sub(self.started_ns);
            let counted_ns = own_ns.unwrap_or(lasted_ns);
            kernel.end(
                self.slot,
                Ended { started_ns: self.started_ns, lasted_ns, counted_ns, success },
            );
        }
    }

    /// Ends the execution now, as a success or a failure.
    #[inline]
    pub fn finish(mut self, success: bool) {
        self.success = success;
    }

    /// Abandons the execution, as when a garbage collector finds it unfinished. It counts as a
    /// failure, and the ring is kept as evidence.
    pub fn abandon(self) {
        if let Some(kernel) = &self.kernel {
            kernel.writer.count_abandoned();
        }
        self.finish(false);
    }

    /// Returns a guard that does not borrow the handle, for example to move into a completion
    /// callback.
    pub fn into_owned(mut self) -> Execution<'static> {
        let Self { started_ns, slot, success, was_panicking, .. } = self;
        let kernel = self.kernel.take().map(|kernel| Cow::Owned(kernel.into_owned()));
        Execution { kernel, started_ns, slot, success, was_panicking }
    }
}

impl Drop for Execution<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(kernel) = &self.kernel {
            let success = self.success && (self.was_panicking || !std::thread::panicking());
            kernel.end_now(self.slot, self.started_ns, success);
        }
    }
}
