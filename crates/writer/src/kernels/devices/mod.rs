//! The handle to a device. `launch.rs` has the guard that records one execution on it.

mod busy;
mod launch;
mod table;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ringtap_core::devices::{DeviceWord, MAX_DEVICE_NAME_LEN, REPORTS_STARTS};
use ringtap_core::kernels::MAX_ID_LEN;
use ringtap_model::devices::{self, Direction, Operation};

pub use self::launch::Launch;
pub(super) use self::table::DeviceTable;
use self::table::Totals;
use super::{KernelState, Kernels, Shared};
use crate::clock;
use crate::shorten::shortened;

/// A device that runs work asynchronously, such as a GPU, from [`Kernels::device`].
///
/// Call [`launch`](Self::launch) just before you queue a kernel, and finish the [`Launch`] when you
/// learn that the kernel has ended. The launch is in the file at once, so it outlasts a crash.
///
/// A device records nothing in a forked child. A signal handler must not use one.
///
/// ```no_run
/// # let (now_on_device, start_on_device, end_on_device) = (0, 0, 0);
/// let kernels = ringtap_writer::Kernels::from_env_or_disabled();
/// let device = kernels.device("npu:0");
/// device.align_clock(now_on_device);
/// let launch = device.launch(0, "matmul");
/// // Queue the kernel on stream 0. Later, on any thread:
/// launch.finish_between(start_on_device, end_on_device, true);
/// ```
#[derive(Debug, Clone)]
pub struct Device(Option<Arc<DeviceState>>);

#[derive(Debug)]
struct DeviceState {
    ring: Arc<Shared>,
    /// It is `None` if the ring had no room for the device.
    totals: Option<Arc<Totals>>,
    memory_id: String,
    /// What to add to a time on the device's clock, modulo 2^64. It guards no other data.
    clock_offset_ns: AtomicU64,
}

/// What a device is asked to do.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub enum Work<'a> {
    /// It runs the kernel with this id.
    Kernel(&'a str),
    /// It copies this many bytes.
    Copy(Direction, u64),
    /// It sets this many bytes to one value.
    Fill(u64),
}

impl Work<'_> {
    /// Returns the kernel's id, the operation and the bytes.
    fn parts(&self) -> (Cow<'_, str>, Operation, u64) {
        match *self {
            // The names of C++ templates can be very long, and would all count as `(other)`.
            Self::Kernel(id) if id.len() > MAX_ID_LEN => {
                (shortened(id, MAX_ID_LEN, 0).into(), Operation::Kernel, 0)
            }
            Self::Kernel(id) => (id.into(), Operation::Kernel, 0),
            Self::Copy(direction, bytes) => {
                (direction.kernel_id().into(), Operation::Copy(direction), bytes)
            }
            Self::Fill(bytes) => (Operation::FILL_ID.into(), Operation::Fill, bytes),
        }
    }
}

/// Returns the time on the host's clock, which is `CLOCK_BOOTTIME`, in nanoseconds.
pub fn now_ns() -> u64 {
    clock::now_ns()
}

impl Kernels {
    /// Returns a handle to the device with this name, and adds the device to the ring if it is new.
    ///
    /// `name` is cut to 64 bytes. A ring has room for 256 devices. The executions on further devices
    /// count only in the kernel totals.
    pub fn device(&self, name: &str) -> Device {
        // In a forked child, a thread that exists only in the parent may hold the locks.
        let ring = self.0.clone().filter(|ring| !ring.registry.lanes.is_inherited());
        let name = &name[..name.floor_char_boundary(MAX_DEVICE_NAME_LEN)];
        Device(ring.map(|ring| {
            Arc::new(DeviceState {
                totals: ring.devices.device(&ring.registry.lanes, name),
                ring,
                memory_id: devices::Device::memory_id(name),
                clock_offset_ns: AtomicU64::new(0),
            })
        }))
    }
}

impl Device {
    /// Records that the calling thread launches a kernel on the stream with this number.
    ///
    /// An id of over 1,024 bytes is cut, and ends with a hash of the whole id.
    pub fn launch(&self, stream: u32, kernel_id: &str) -> Launch {
        self.launch_work(stream, Work::Kernel(kernel_id))
    }

    /// Records the launch of a copy. It is an execution of a kernel that is named after its direction,
    /// such as `copy_host_to_device`, whose totals count the bytes as one message.
    pub fn copy(&self, stream: u32, direction: Direction, bytes: u64) -> Launch {
        self.launch_work(stream, Work::Copy(direction, bytes))
    }

    /// Records the launch of a fill, such as a `memset`. It is an execution of the kernel `fill_memory`.
    pub fn fill(&self, stream: u32, bytes: u64) -> Launch {
        self.launch_work(stream, Work::Fill(bytes))
    }

    /// Records the launch of any kind of work.
    #[doc(hidden)]
    pub fn launch_work(&self, stream: u32, work: Work) -> Launch {
        Launch::new(self.state(), stream, work, None)
    }

    /// Records work whose launch was not seen, and which ran between two times on the host's clock.
    #[doc(hidden)]
    pub fn record_work(&self, stream: u32, work: Work, start_ns: u64, end_ns: u64) {
        Launch::new(self.state(), stream, work, Some(start_ns))
            .finish_on_host(start_ns, end_ns, true);
    }

    /// Records an allocation of the device's memory, in the totals of the kernel `NAME memory`.
    pub fn record_allocation(&self, bytes: u64) {
        if let Some(memory) = self.memory() {
            memory.record_allocation(bytes);
        }
    }

    /// Records that some of the device's memory was freed.
    pub fn record_deallocation(&self, bytes: u64) {
        if let Some(memory) = self.memory() {
            memory.record_deallocation(bytes);
        }
    }

    /// Says that the device's clock now reads `device_now_ns`. The times that this handle's launches
    /// are given from then on are on that clock. Until then they are on the [host's](now_ns).
    ///
    /// Two clocks drift apart, so call it again now and then. Clones of the handle share the clock.
    pub fn align_clock(&self, device_now_ns: u64) {
        if let Some(state) = &self.0 {
            let offset_ns = clock::now_ns().wrapping_sub(device_now_ns);
            state.clock_offset_ns.store(offset_ns, Ordering::Relaxed);
        }
    }

    /// Says that you call [`Launch::running`] for every execution that begins to run. Readers then know
    /// that the other open launches are only waiting for their turn.
    pub fn report_starts(&self) {
        self.set_reports_starts(true);
    }

    /// Does what [`report_starts`](Self::report_starts) does, or undoes it.
    #[doc(hidden)]
    pub fn set_reports_starts(&self, is_on: bool) {
        self.with_word(DeviceWord::Flags, |word| match is_on {
            true => word.fetch_or(REPORTS_STARTS, Ordering::Relaxed),
            false => word.fetch_and(!REPORTS_STARTS, Ordering::Relaxed),
        });
    }

    /// Counts records that the runtime's profiler has dropped.
    #[doc(hidden)]
    pub fn count_dropped(&self, records: u64) {
        self.with_word(DeviceWord::Dropped, |word| word.fetch_add(records, Ordering::Relaxed));
    }

    fn with_word(
        &self,
        word: DeviceWord,
        change: impl Fn(&ringtap_core::atomic::AtomicU64) -> u64,
    ) {
        if let Some(state) = self.state()
            && let Some(totals) = &state.totals
            && let Some(words) = totals.words(&state.ring.registry.lanes)
        {
            change(&words[word]);
        }
    }

    fn memory(&self) -> Option<&KernelState> {
        let state = self.state()?;
        Some(state.ring.registry.kernel(&state.memory_id)?.1)
    }

    fn state(&self) -> Option<&Arc<DeviceState>> {
        self.0.as_ref().filter(|state| !state.ring.registry.lanes.is_inherited())
    }
}
