//! Exact totals for each kernel, kept in the ring's file. A kernel is any named, timed piece of
//! work, on a CPU or a device.

mod handle;
#[cfg(all(test, ringtap_loom))]
mod loom_models;
mod pairing;
mod rows;
mod totals;

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

pub use handle::{Execution, Kernel};
use ringtap_core::extension::Section;
use ringtap_core::kernels::{KernelTable, MAX_ID_LEN, OVERFLOW_ID, Table, TableWord};
use ringtap_core::mapping::Region;

use self::handle::KernelState;
use self::rows::{RowNames, Stems};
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

/// A ring with a table of kernel totals, or the disabled provider. Clones share the ring.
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
    writer: MpscWriter,
    section: Region,
    max_kernels: usize,
    emits_rows: bool,
    generation: Generation,
    registry: RwLock<Registry>,
}

/// The kernels that have an entry in the table.
#[derive(Debug, Default)]
struct Registry {
    by_id: HashMap<Box<str>, Arc<KernelState>>,
    stems: Stems,
}

impl Kernels {
    /// Returns a provider that records into the kernel table of `writer`'s ring. The provider is
    /// disabled if the ring has no such table.
    pub(crate) fn attach(writer: &MpscWriter, options: &Options) -> Self {
        let Some(section) = writer.file().and_then(|file| file.section(Section::KERNELS)) else {
            return Self::disabled();
        };
        clock::prepare();
        Self(Some(Arc::new(Shared {
            writer: writer.clone(),
            section,
            max_kernels: options.max_kernels as usize,
            emits_rows: options.kernel_rows,
            generation: Generation::current(),
            registry: RwLock::default(),
        })))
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
        self.0.as_ref().map_or(&DISABLED, |shared| &shared.writer)
    }

    /// Returns a handle to one kernel, for hot code. Look the handle up once, and it then records
    /// without locking or allocating.
    ///
    /// A kernel is counted under `(other)` if its id has over 1,024 bytes, or if the table already
    /// has [`Options::max_kernels`] kernels.
    pub fn kernel(&self, kernel_id: &str) -> Kernel {
        Kernel(self.with_state(kernel_id, Arc::clone))
    }

    /// Locks the registry for reading. Returns `None` if the provider is disabled. It also returns
    /// `None` in a forked child, because another thread may have held the lock at the fork.
    fn read_registry(&self) -> Option<(&Shared, RwLockReadGuard<'_, Registry>)> {
        let shared = self.0.as_deref().filter(|shared| !shared.generation.is_inherited())?;
        Some((shared, shared.registry.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Calls `work` with the kernel's state, and registers the kernel first if it is new.
    fn with_state<T>(&self, id: &str, work: impl FnOnce(&Arc<KernelState>) -> T) -> Option<T> {
        let (shared, registry) = self.read_registry()?;
        let state = registry
            .by_id
            .get(id)
            .or_else(|| registry.by_id.get(shared.id_to_count_under(&registry, id)));
        if let Some(state) = state {
            return Some(work(state));
        }
        drop(registry);
        let state = shared.register(id)?;
        Some(work(&state))
    }
}

impl Shared {
    /// Returns the id under which to count a new kernel: its own id, or `OVERFLOW_ID`.
    fn id_to_count_under<'a>(&self, registry: &Registry, id: &'a str) -> &'a str {
        let named = registry.by_id.len() - usize::from(registry.by_id.contains_key(OVERFLOW_ID));
        if id.len() <= MAX_ID_LEN && named < self.max_kernels { id } else { OVERFLOW_ID }
    }

    #[cold]
    fn register(&self, id: &str) -> Option<Arc<KernelState>> {
        let mut registry = self.registry.write().unwrap_or_else(PoisonError::into_inner);
        let counted_id = self.id_to_count_under(&registry, id);
        if let Some(state) = registry.by_id.get(id).or(registry.by_id.get(counted_id)) {
            return Some(state.clone());
        }
        let table = Table::new(self.section.words())?;
        let index = registry.by_id.len();
        let entry = table.entry(index)?;
        let stem = registry.stems.for_id(counted_id);
        totals::publish(table, entry, index, counted_id, &stem, clock::now_ns());
        let rows = RowNames::new(&stem).filter(|_| self.emits_rows);
        let state = Arc::new(KernelState::new(
            counted_id,
            self.writer.clone(),
            self.section.clone(),
            index,
            rows,
        ));
        registry.by_id.insert(counted_id.into(), state.clone());
        Some(state)
    }
}

impl KernelProvider for Kernels {
    fn record_execution_start(&self, kernel_id: &str, timestamp_ns: u64) {
        self.with_state(kernel_id, |kernel| kernel.start_at(timestamp_ns));
    }

    fn record_execution_end(&self, kernel_id: &str, timestamp_ns: u64, success: bool) {
        self.with_state(kernel_id, |kernel| kernel.end_at(timestamp_ns, success));
    }

    fn record_memory_allocation(&self, kernel_id: &str, bytes: u64) {
        self.with_state(kernel_id, |kernel| kernel.record_allocation(bytes));
    }

    fn record_memory_deallocation(&self, kernel_id: &str, bytes: u64) {
        self.with_state(kernel_id, |kernel| kernel.record_deallocation(bytes));
    }

    fn record_message_processed(&self, kernel_id: &str, message_size: u64) {
        self.with_state(kernel_id, |kernel| kernel.record_message(message_size));
    }

    fn metrics(&self, kernel_id: &str) -> KernelMetrics {
        let state =
            self.read_registry().and_then(|(_, registry)| registry.by_id.get(kernel_id).cloned());
        state.and_then(|state| state.metrics()).unwrap_or_default()
    }

    fn aggregated_metrics(&self) -> KernelMetrics {
        let read = |shared: &Arc<Shared>| {
            KernelTable::read(shared.section.words(), Some(clock::now_ns())).ok()
        };
        self.0.as_ref().and_then(read).unwrap_or_default().aggregate()
    }

    fn reset_metrics(&self, kernel_id: &str) {
        let state =
            self.read_registry().and_then(|(_, registry)| registry.by_id.get(kernel_id).cloned());
        if let Some(state) = state {
            state.reset();
        }
    }

    fn reset_all_metrics(&self) {
        let Some((shared, registry)) = self.read_registry() else { return };
        let states = Vec::from_iter(registry.by_id.values().cloned());
        drop(registry);
        for state in &states {
            state.reset();
        }
        if let Some(table) = Table::new(shared.section.words()) {
            totals::lower_peak(&table[TableWord::Peak], &table[TableWord::InUse]);
        }
    }
}
