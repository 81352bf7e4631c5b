//! Exact totals for each kernel, kept in the ring's file. A kernel is any named, timed piece of
//! work, on a CPU or a device.

mod by_id;
mod collective_table;
mod collectives;
mod devices;
mod handle;
#[cfg(all(test, ringtap_loom))]
mod loom_models;
mod names;
mod pairing;
mod registry;
mod rows;
mod shares;
mod slot_table;
mod state;
mod totals;

use std::sync::Arc;

pub use collectives::{Collective, Group};
pub use devices::{Device, Launch, Work, now_ns};
pub use handle::{Execution, Kernel};
use ringtap_core::heap::HeapWord;
use ringtap_core::heap::names::{Name, NameKind};
use ringtap_core::kernels::KernelTable;
use ringtap_core::lanes::timeline::{Head, RecordKind};

use self::collective_table::CollectiveTable;
use self::devices::DeviceTable;
use self::registry::Registry;
pub(crate) use self::state::KernelState;
use crate::process::Generation;
use crate::{Error, KernelMetrics, MpscWriter, Options, clock, env};

/// Records and reads kernel totals by string id, from any thread. [`Kernels`] implements it.
///
/// A kernel is any named, timed piece of work, on a CPU or a device.
///
/// Timestamps are in nanoseconds. The caller may use any clock, but must use the same clock for all
/// timestamps of one kernel.
///
/// When a kernel's executions overlap, an end is paired with the oldest start from the same thread,
/// or else with the oldest start of all. The count and the total time are exact even if that was
/// not the end's real start. The minimum, the maximum and the percentiles are those of the chosen
/// pairs.
pub trait KernelProvider: Send + Sync {
    /// Records that an execution began. If the kernel already has 65,536 executions in flight, the
    /// call counts as an anomaly instead.
    fn record_execution_start(&self, kernel_id: &str, timestamp_ns: u64);

    /// Records that an execution ended. An end with no start, or one before its start, counts as an
    /// anomaly instead.
    fn record_execution_end(&self, kernel_id: &str, timestamp_ns: u64, success: bool);

    /// Records that the kernel allocated memory.
    fn record_memory_allocation(&self, kernel_id: &str, bytes: u64);

    /// Records that the kernel freed memory. Freeing more than the kernel holds frees all that it
    /// holds, and counts as an anomaly.
    fn record_memory_deallocation(&self, kernel_id: &str, bytes: u64);

    /// Records that a long-lived kernel handled a message of `message_size` bytes.
    fn record_message_processed(&self, kernel_id: &str, message_size: u64);

    /// Returns one kernel's figures, which are empty if the kernel is unknown.
    fn metrics(&self, kernel_id: &str) -> KernelMetrics;

    /// Returns the figures of all kernels together.
    fn aggregated_metrics(&self) -> KernelMetrics;

    /// Resets one kernel's figures to zero, except for its executions in flight and the memory that
    /// it still holds.
    fn reset_metrics(&self, kernel_id: &str);

    /// Resets every kernel, as [`reset_metrics`](Self::reset_metrics) does for one.
    fn reset_all_metrics(&self);
}

/// A ring with kernel totals and a timeline, or the disabled provider. Clones share the ring.
///
/// A kernel is any named, timed piece of work, on a CPU or a device.
///
/// ```no_run
/// use ringtap_writer::{KernelProvider, Kernels};
///
/// let kernels = Kernels::from_env_or_disabled();
/// let matmul = kernels.kernel("matmul");
/// {
///     let _timed = matmul.start();
///     // launch and wait
/// }
/// println!("p99: {} ns", kernels.metrics("matmul").latency.percentile(99.0));
/// ```
#[derive(Debug, Clone)]
pub struct Kernels(Option<Arc<Shared>>);

#[derive(Debug)]
struct Shared {
    registry: Registry,
    collectives: CollectiveTable,
    devices: DeviceTable,
    generation: Generation,
}

impl Kernels {
    /// Returns a provider that records into `writer`'s ring. The provider is disabled if the ring has
    /// no kernel totals.
    pub(crate) fn attach(writer: &MpscWriter, options: &Options) -> Self {
        let Some(lanes) = writer.lanes().filter(|lanes| lanes.shape().has_kernels()) else {
            return Self::disabled();
        };
        clock::prepare();
        let registry = Registry::new(writer.clone(), lanes.clone(), options.kernel_rows);
        let collectives = CollectiveTable::new(lanes.clone());
        let devices = DeviceTable::default();
        let generation = Generation::current();
        Self(Some(Arc::new(Shared { registry, collectives, devices, generation })))
    }

    /// Creates a ring as [`Options::from_env`] describes it.
    pub fn from_env() -> Result<Self, Error> {
        Self::create(&Options::from_env()?)
    }

    /// Like [`from_env`](Self::from_env), but on failure it logs one warning and returns a disabled
    /// provider.
    pub fn from_env_or_disabled() -> Self {
        env::or_disabled(Self::from_env(), Self::disabled)
    }

    /// Returns a provider that discards everything, and whose snapshots are empty.
    pub const fn disabled() -> Self {
        Self(None)
    }

    /// Returns the ring's writer, with which you can emit rows of your own.
    pub fn writer(&self) -> &MpscWriter {
        static DISABLED: MpscWriter = MpscWriter::disabled();
        self.0.as_ref().map_or(&DISABLED, |shared| &shared.registry.writer)
    }

    /// Returns a handle to one kernel, for hot code. Look the handle up once, and it then records
    /// without locking or allocating. This also [prepares](MpscWriter::prepare_thread) the calling
    /// thread.
    ///
    /// A kernel is counted under `(other)` if its id has over 1,024 bytes, or if the ring already
    /// has [`Options::max_kernels`] kernels.
    pub fn kernel(&self, kernel_id: &str) -> Kernel {
        let state = self.state(kernel_id);
        self.writer().prepare_thread();
        Kernel(state.cloned())
    }

    /// Times an execution of a kernel until the returned guard is dropped. It does what
    /// [`Kernel::start`] does, but looks the kernel up each time. That takes no lock.
    #[inline]
    pub fn time(&self, kernel_id: &str) -> Execution<'_> {
        Execution::start(self.state(kernel_id))
    }

    /// Records a named instant in the calling thread's timeline.
    ///
    /// A ring has room for the names of 4,096 marks, of up to 1,024 bytes each. A mark whose name
    /// finds no room is only counted.
    pub fn mark(&self, name: &str) {
        self.record_instant(NameKind::Mark, name, 0.0);
    }

    /// Records a reading of a named value, such as a loss, in the calling thread's timeline. The
    /// ring also keeps each value's latest reading, however old it is. NaN and the infinities are
    /// readings like any other.
    ///
    /// The limits on names are as for a [`mark`](Self::mark).
    pub fn record_value(&self, name: &str, value: f64) {
        self.record_instant(NameKind::Value, name, value);
    }

    #[inline]
    fn record_instant(&self, kind: NameKind, name: &str, value: f64) {
        let Some(registry) = self.registry() else { return };
        let lanes = &registry.lanes;
        let Some(block) = registry.label(kind, name) else {
            return lanes.count(HeapWord::MissedRecords);
        };
        let lane = lanes.enter();
        let now_ns = clock::now_ns();
        let mut record_kind = RecordKind::Mark;
        if kind == NameKind::Value
            && let Some(name) = Name::at(lanes.heap(), block, 0)
        {
            name.set_reading(value, now_ns);
            record_kind = RecordKind::Value;
        }
        match lane {
            Some(lane) => {
                lane.log(Head::new(record_kind, block, lane.thread_id()), now_ns, value.to_bits());
            }
            None => lanes.count(HeapWord::MissedRecords),
        }
    }

    /// Returns `None` if the provider is disabled. It also returns `None` in a forked child, because
    /// another thread may have held one of the registry's locks at the fork.
    #[inline]
    pub(crate) fn registry(&self) -> Option<&Registry> {
        let shared = self.0.as_deref().filter(|shared| !shared.generation.is_inherited())?;
        Some(&shared.registry)
    }

    /// Returns the kernel at a slot that [`Registry::kernel`] has returned.
    #[inline]
    pub(crate) fn at_slot(&self, slot: u32) -> Option<&Arc<KernelState>> {
        self.0.as_ref()?.registry.kernels.get(slot as usize)
    }

    /// Returns the kernel to count `id` under, and adds it first if it is new.
    #[inline]
    fn state(&self, id: &str) -> Option<&Arc<KernelState>> {
        Some(self.registry()?.kernel(id)?.1)
    }

    /// Returns the kernel with this id, or `None` if it has never been used.
    fn known_state(&self, id: &str) -> Option<&Arc<KernelState>> {
        self.registry()?.kernels.find(id).1
    }
}

impl KernelProvider for Kernels {
    fn record_execution_start(&self, kernel_id: &str, timestamp_ns: u64) {
        if let Some(kernel) = self.state(kernel_id) {
            kernel.start_at(timestamp_ns);
        }
    }

    fn record_execution_end(&self, kernel_id: &str, timestamp_ns: u64, success: bool) {
        if let Some(kernel) = self.state(kernel_id) {
            kernel.end_at(timestamp_ns, success);
        }
    }

    fn record_memory_allocation(&self, kernel_id: &str, bytes: u64) {
        if let Some(kernel) = self.state(kernel_id) {
            kernel.record_allocation(bytes);
        }
    }

    fn record_memory_deallocation(&self, kernel_id: &str, bytes: u64) {
        if let Some(kernel) = self.state(kernel_id) {
            kernel.record_deallocation(bytes);
        }
    }

    fn record_message_processed(&self, kernel_id: &str, message_size: u64) {
        if let Some(kernel) = self.state(kernel_id) {
            kernel.record_message(message_size);
        }
    }

    fn metrics(&self, kernel_id: &str) -> KernelMetrics {
        self.known_state(kernel_id).and_then(|kernel| kernel.metrics()).unwrap_or_default()
    }

    fn aggregated_metrics(&self) -> KernelMetrics {
        let read =
            |it: &Registry| it.lanes.read(|heap| KernelTable::of_heap(heap, Some(clock::now_ns())));
        self.registry().and_then(read).unwrap_or_default().aggregate()
    }

    fn reset_metrics(&self, kernel_id: &str) {
        if let Some(kernel) = self.known_state(kernel_id) {
            let mut patience = totals::RECORDING_TIMEOUT;
            kernel.reset(&mut patience);
        }
    }

    fn reset_all_metrics(&self) {
        let Some(registry) = self.registry() else { return };
        let mut patience = totals::RECORDING_TIMEOUT;
        for kernel in registry.kernels.iter() {
            kernel.reset(&mut patience);
        }
        let heap = registry.lanes.heap();
        totals::lower_peak(&heap[HeapWord::Peak], &heap[HeapWord::InUse]);
    }
}
