//! The guard that records one execution on a device.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ringtap_core::heap::HeapWord;
use ringtap_core::lanes::timeline::{Head, RecordKind};
use ringtap_core::launches::{Launched, Progress, Slot};
use ringtap_model::devices::{LaunchState, Operation};

use super::{DeviceState, Work};
use crate::clock;
use crate::kernels::Shared;
use crate::kernels::slot_table::Ticket;
use crate::lanes::thread;

/// An execution that has been launched on a [`Device`](super::Device), and has not ended.
///
/// Finish it on any thread. Dropping it says that you can't observe its end: readers then show it as
/// `unobserved`, and it adds nothing to the kernel's totals.
#[derive(Debug)]
#[must_use = "dropping this ends the execution as unobserved"]
pub struct Launch(Option<Open>);

#[derive(Debug)]
struct Open {
    device: Arc<DeviceState>,
    /// The kernel's slot in the registry.
    kernel: usize,
    /// It is `None` if the execution has no slot, and so counts in the kernel's shared `in_flight`.
    ticket: Option<Ticket>,
    /// What goes in the slot. It is `None` if the ring had no room for the device.
    launched: Option<Launched>,
    /// The bytes of a copy or a fill.
    bytes: Option<u64>,
    launched_ns: u64,
    /// When it was seen running, or 0.
    start_ns: u64,
}

impl Launch {
    /// With `unseen_at_ns`, the launch was made at that time by a thread that is not known.
    pub(super) fn new(
        device: Option<&Arc<DeviceState>>,
        stream: u32,
        work: Work,
        unseen_at_ns: Option<u64>,
    ) -> Self {
        Self(device.and_then(|device| Open::new(device, stream, work, unseen_at_ns)))
    }

    /// Records that the execution has just begun to run.
    pub fn running(&mut self) {
        self.run_from(|_| clock::now_ns());
    }

    /// Records that the execution has been running since a time on the
    /// [device's clock](super::Device::align_clock).
    pub fn running_since(&mut self, start_ns: u64) {
        self.run_from(|open| open.on_host(start_ns).min(clock::now_ns()));
    }

    fn run_from(&mut self, start_ns: impl FnOnce(&Open) -> u64) {
        let Some(open) = self.0.as_mut().filter(|open| !open.is_inherited()) else { return };
        open.start_ns = start_ns(open).max(open.launched_ns);
        if open.ticket.is_none() {
            open.take_slot_late();
        }
        open.show(Progress {
            state: LaunchState::Running,
            start_ns: open.start_ns,
            duration_ns: 0,
        });
    }

    /// Ends the execution now, for a device that has no timer. Its duration is the time since it was seen
    /// running. If it never was, that is the time since its launch, which includes its wait in the stream.
    pub fn finish(self, success: bool) {
        let start_ns = self.0.as_ref().map_or(0, |open| open.start_ns.max(open.launched_ns));
        self.finish_on_host(start_ns, clock::now_ns(), success);
    }

    /// Ends an execution that ran between two times on the [device's clock](super::Device::align_clock).
    ///
    /// The duration is kept, up to the time since the host's boot. If the clocks are so far out that the
    /// execution would start before its launch or end after this call, it is moved. It never ends after
    /// this call, even if it is longer than the time since its launch.
    pub fn finish_between(self, start_ns: u64, end_ns: u64, success: bool) {
        let Some(open) = &self.0 else { return };
        let on_host = open.on_host(start_ns).min(clock::now_ns());
        self.finish_on_host(
            on_host,
            on_host.saturating_add(end_ns.saturating_sub(start_ns)),
            success,
        );
    }

    pub(super) fn finish_on_host(mut self, start_ns: u64, end_ns: u64, success: bool) {
        let Some(open) = self.0.take() else { return };
        // An end in the future would pass for a sign of life, and hide a later hang.
        let now_ns = clock::now_ns();
        let duration_ns = end_ns.saturating_sub(start_ns).min(now_ns.saturating_sub(1));
        let state = if success { LaunchState::Succeeded } else { LaunchState::Failed };
        let start_ns = start_ns.max(open.launched_ns).min(now_ns - duration_ns);
        open.end(Progress { state, start_ns, duration_ns });
    }

    /// Ends an execution that failed without running, as when the runtime refuses its launch.
    pub fn refuse(self) {
        let now_ns = clock::now_ns();
        self.finish_on_host(now_ns, now_ns, false);
    }

    /// Ends the record of an execution whose times and outcome will not be known. Dropping it does the same.
    pub fn finish_unobserved(self) {}

    /// Returns when it was launched, on the [host's clock](super::now_ns). It is 0 if nothing is being
    /// recorded.
    pub fn launched_ns(&self) -> u64 {
        self.0.as_ref().map_or(0, |open| open.launched_ns)
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        if let Some(open) = self.0.take() {
            let start_ns = open.start_ns;
            open.end(Progress { state: LaunchState::Unobserved, start_ns, duration_ns: 0 });
        }
    }
}

impl Open {
    fn new(
        device: &Arc<DeviceState>,
        stream: u32,
        work: Work,
        unseen_at_ns: Option<u64>,
    ) -> Option<Self> {
        let registry = &device.ring.registry;
        let (id, operation, bytes) = work.parts();
        let (index, kernel) = registry.kernel(&id)?;
        let thread_id = match unseen_at_ns {
            Some(_) => 0,
            None => {
                // The lane gives readers the thread's name.
                drop(registry.lanes.enter());
                thread::known_id()
            }
        };
        // The clock is read after any set-up, so that the set-up is not part of the wait.
        let now_ns = clock::now_ns();
        let launched_ns = unseen_at_ns.map_or(now_ns, |at_ns| at_ns.min(now_ns));
        let launched = device.totals.as_ref().map(|totals| Launched {
            number: 0,
            head: Head::new(RecordKind::Execution, kernel.name, thread_id),
            device: totals.block,
            stream,
            operation,
            bytes,
            launched_ns,
        });
        let ticket = launched.and_then(|launched| take_slot(&device.ring, launched));
        if ticket.is_none() {
            registry.lanes.count(HeapWord::MissedLaunches);
            kernel.add_shared_in_flight();
        }
        let bytes = (operation != Operation::Kernel).then_some(bytes);
        Some(Self {
            device: device.clone(),
            kernel: index,
            ticket,
            launched,
            bytes,
            launched_ns,
            start_ns: 0,
        })
    }

    /// The queue may have drained since the launch, and a kernel that is running may be one that hangs.
    #[cold]
    fn take_slot_late(&mut self) {
        let ring = &self.device.ring;
        let Some(kernel) = ring.registry.kernels.get(self.kernel) else { return };
        self.ticket = self.launched.and_then(|launched| take_slot(ring, launched));
        if self.ticket.is_some() {
            kernel.subtract_shared_in_flight();
            // The count guards no other data.
            ring.registry.lanes.heap()[HeapWord::MissedLaunches].fetch_sub(1, Ordering::Relaxed);
        }
    }

    fn is_inherited(&self) -> bool {
        self.device.ring.registry.lanes.is_inherited()
    }

    /// A time before the host's boot becomes 0.
    fn on_host(&self, device_ns: u64) -> u64 {
        let host_ns = device_ns.wrapping_add(self.device.clock_offset_ns.load(Ordering::Relaxed));
        (host_ns as i64).max(0) as u64
    }

    fn show(&self, progress: Progress) {
        let ring = &self.device.ring;
        if let (Some(ticket), Some(table)) = (self.ticket, ring.devices.launches())
            && let Some(words) = table.words(&ring.registry.lanes, ticket)
        {
            Slot(words).advance(ticket.number, progress);
        }
    }

    /// The totals come before the slot, so that a reader never finds the execution in neither.
    fn end(self, ended: Progress) {
        let ring = &self.device.ring;
        let kernel = ring.registry.kernels.get(self.kernel);
        let Some(kernel) = kernel.filter(|_| !self.is_inherited()) else { return };
        if ended.state != LaunchState::Unobserved {
            kernel.record_execution(ended.duration_ns, ended.state == LaunchState::Succeeded);
        }
        if let (Some(bytes), LaunchState::Succeeded) = (self.bytes, ended.state) {
            kernel.record_message(bytes);
        }
        if let Some(totals) = &self.device.totals {
            totals.count(&ring.registry.lanes, kernel.name, self.bytes.unwrap_or(0), ended);
        }
        self.show(ended);
        match (self.ticket, ring.devices.launches()) {
            (Some(ticket), Some(table)) => table.free(ticket),
            _ => kernel.subtract_shared_in_flight(),
        }
    }
}

fn take_slot(ring: &Shared, launched: Launched) -> Option<Ticket> {
    let table = ring.devices.launches()?;
    let ticket = table.take()?;
    let slot = Slot(table.words(&ring.registry.lanes, ticket)?);
    slot.fill(&Launched { number: ticket.number, ..launched });
    Some(ticket)
}
