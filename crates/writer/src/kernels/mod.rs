//! Exact totals for each kernel, kept in the ring's file.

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

/// Kernel telemetry by string id, from any thread. [`Kernels`] implements it.
///
/// Timestamps are the caller's nanoseconds, on any one clock for each kernel.
///
/// When a kernel's executions overlap, an end pairs with its own thread's oldest start, or else
/// with the oldest of all. The count and the total time are exact whichever start was really its
/// own; the minimum, the maximum and the percentiles are those of the pairs.
pub trait KernelProvider: Send + Sync {
    /// An execution began. Past 65,536 of one kernel in flight, it counts as an anomaly instead.
    fn record_execution_start(&self, kernel_id: &str, timestamp_ns: u64);

    /// An execution ended. With no start, or before its start, it counts as an anomaly instead.
    fn record_execution_end(&self, kernel_id: &str, timestamp_ns: u64, success: bool);

    /// The kernel took memory.
    fn record_memory_allocation(&self, kernel_id: &str, bytes: u64);

    /// It gave memory back. More than it holds frees what it holds, and counts as an anomaly.
    fn record_memory_deallocation(&self, kernel_id: &str, bytes: u64);

    /// A long-lived kernel handled a message of this many bytes.
    fn record_message_processed(&self, kernel_id: &str, message_size: u64);

    /// One kernel's figures. An unknown kernel's are empty.
    fn metrics(&self, kernel_id: &str) -> KernelMetrics;

    /// All kernels' figures together.
    fn aggregated_metrics(&self) -> KernelMetrics;

    /// Starts one kernel again from zero, but for executions in flight and memory still held.
    fn reset_metrics(&self, kernel_id: &str);

    /// Does so for every kernel.
    fn reset_all_metrics(&self);
}

/// A ring with a table of kernel totals, or the disabled provider. Clones share the ring.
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
    known: RwLock<Known>,
}

#[derive(Debug, Default)]
struct Known {
    by_id: HashMap<Box<str>, Arc<KernelState>>,
    stems: Stems,
}

impl Kernels {
    /// Records into the kernel table of `writer`'s ring. It is disabled if the ring has none.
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
            known: RwLock::default(),
        })))
    }

    /// Creates a ring as [`Options::from_env`] describes it.
    pub fn from_env() -> Result<Self, Error> {
        Self::create(&Options::from_env()?)
    }

    /// As [`from_env`](Self::from_env), but a failure gives a disabled provider and one warning.
    pub fn from_env_or_disabled() -> Self {
        env::or_disabled(Self::from_env(), Self::disabled)
    }

    /// A provider that discards everything, and whose snapshots are empty.
    pub const fn disabled() -> Self {
        Self(None)
    }

    /// The ring's writer, for rows of your own.
    pub fn writer(&self) -> &MpscWriter {
        static DISABLED: MpscWriter = MpscWriter::disabled();
        self.0.as_ref().map_or(&DISABLED, |shared| &shared.writer)
    }

    /// The handle for hot code: look it up once, and it records without lock or allocation.
    ///
    /// An id of over 1,024 bytes, or one past [`Options::max_kernels`], is summed under `(other)`.
    pub fn kernel(&self, kernel_id: &str) -> Kernel {
        Kernel(self.with_state(kernel_id, Arc::clone))
    }

    /// Nothing in a forked child, where another thread may have held the lock.
    fn known(&self) -> Option<(&Shared, RwLockReadGuard<'_, Known>)> {
        let shared = self.0.as_deref().filter(|shared| !shared.generation.is_inherited())?;
        Some((shared, shared.known.read().unwrap_or_else(PoisonError::into_inner)))
    }

    fn with_state<T>(&self, id: &str, work: impl FnOnce(&Arc<KernelState>) -> T) -> Option<T> {
        let (shared, known) = self.known()?;
        if let Some(state) =
            known.by_id.get(id).or_else(|| known.by_id.get(shared.admit(&known, id)))
        {
            return Some(work(state));
        }
        drop(known);
        shared.register(id).as_ref().map(work)
    }
}

impl Shared {
    /// The id under which a kernel that is not known is to be counted.
    fn admit<'a>(&self, known: &Known, id: &'a str) -> &'a str {
        let named = known.by_id.len() - usize::from(known.by_id.contains_key(OVERFLOW_ID));
        if id.len() <= MAX_ID_LEN && named < self.max_kernels { id } else { OVERFLOW_ID }
    }

    #[cold]
    fn register(&self, id: &str) -> Option<Arc<KernelState>> {
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        let admitted = self.admit(&known, id);
        if let Some(state) = known.by_id.get(id).or(known.by_id.get(admitted)) {
            return Some(state.clone());
        }
        let (table, index) = (Table::new(self.section.words())?, known.by_id.len());
        let (entry, stem) = (table.entry(index)?, known.stems.for_id(admitted));
        totals::publish(table, entry, index, admitted, &stem, clock::now_ns());
        let rows = RowNames::new(&stem).filter(|_| self.emits_rows);
        let state = Arc::new(KernelState::new(
            admitted,
            self.writer.clone(),
            self.section.clone(),
            index,
            rows,
        ));
        known.by_id.insert(admitted.into(), state.clone());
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
        self.with_state(kernel_id, |kernel| kernel.allocation(bytes));
    }

    fn record_memory_deallocation(&self, kernel_id: &str, bytes: u64) {
        self.with_state(kernel_id, |kernel| kernel.deallocation(bytes));
    }

    fn record_message_processed(&self, kernel_id: &str, message_size: u64) {
        self.with_state(kernel_id, |kernel| kernel.message(message_size));
    }

    fn metrics(&self, kernel_id: &str) -> KernelMetrics {
        let state = self.known().and_then(|(_, known)| known.by_id.get(kernel_id).cloned());
        state.and_then(|state| state.metrics()).unwrap_or_default()
    }

    fn aggregated_metrics(&self) -> KernelMetrics {
        let read = |shared: &Arc<Shared>| {
            KernelTable::read(shared.section.words(), Some(clock::now_ns())).ok()
        };
        self.0.as_ref().and_then(read).unwrap_or_default().aggregate()
    }

    fn reset_metrics(&self, kernel_id: &str) {
        let state = self.known().and_then(|(_, known)| known.by_id.get(kernel_id).cloned());
        state.inspect(|state| state.reset());
    }

    fn reset_all_metrics(&self) {
        let Some((shared, known)) = self.known() else { return };
        let states = Vec::from_iter(known.by_id.values().cloned());
        drop(known);
        states.iter().for_each(|state| state.reset());
        if let Some(table) = Table::new(shared.section.words()) {
            totals::lower_peak(&table[TableWord::Peak], &table[TableWord::InUse]);
        }
    }
}
