//! Reading all of a file's kernels. The writer takes its own snapshots in the same way as another
//! process does.

use std::collections::HashMap;

use ringtap_model::kernels::{KernelEntry, KernelMetrics};

use super::share::ShareWord;
use super::{EntryWord, Totals, first_release};
use crate::atomic::Ordering::Relaxed;
use crate::atomic::{AtomicU64, acquire};
use crate::extension::BadExtension;
use crate::heap::names::{Name, NameKind, NameWord};
use crate::heap::{Heap, HeapWord, Visited};

/// A copy of a file's kernel totals. A kernel is any named, timed piece of work, on a CPU or a
/// device.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct KernelTable {
    /// The kernels, in the order of their first use.
    pub kernels: Vec<KernelEntry>,
    /// The most bytes that all kernels have held at once.
    peak_bytes: u64,
}

impl KernelTable {
    /// Copies the kernel section of a file of the first release. The period for rates ends at
    /// `now_ns` on the writer's clock or, if that is `None`, at each kernel's last message.
    pub fn read(words: &[AtomicU64], now_ns: Option<u64>) -> Result<Self, BadExtension> {
        let (kernels, peak_bytes) = first_release::read(words, now_ns)?;
        Ok(Self { kernels, peak_bytes })
    }

    /// Copies the kernels in a heap. `now_ns` is as for [`read`](Self::read).
    #[doc(hidden)]
    pub fn of_heap(heap: Heap, now_ns: Option<u64>) -> Result<Self, BadExtension> {
        let open = heap.count_open_executions()?;
        let mut visited = Visited::default();
        let mut kernels = Vec::new();
        for (name, totals) in heap.kernels()? {
            let open = open.get(&name.block).copied().unwrap_or(0);
            kernels.push(totals.copy(&mut visited)?.sum().into_entry(name.text(), open, now_ns));
        }
        Ok(Self { kernels, peak_bytes: heap[HeapWord::Peak].load(Relaxed) })
    }

    /// Returns what happened after `earlier`, which is an older copy of the same table.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut since = self.clone();
        for (kernel, earlier) in since.kernels.iter_mut().zip(&earlier.kernels) {
            kernel.metrics = kernel.metrics.since(&earlier.metrics);
        }
        since
    }

    /// Returns the figures of all kernels together. The peak is the most that they held at one
    /// time, and not the sum of their peaks.
    pub fn aggregate(&self) -> KernelMetrics {
        let mut all = KernelMetrics::default();
        for kernel in &self.kernels {
            all.merge(&kernel.metrics);
        }
        // The table's own peak may date from before a kernel's reset, so the lower figure is used.
        all.peak_bytes = all.peak_bytes.min(self.peak_bytes);
        all
    }
}

impl<'a> Heap<'a> {
    /// Copies the one kernel that has this name. `now_ns` is as for [`KernelTable::read`].
    pub fn kernel(&self, name: Name, now_ns: Option<u64>) -> Result<KernelEntry, BadExtension> {
        let open = self.count_open_executions()?.get(&name.block).copied().unwrap_or(0);
        let totals = Totals::checked(*self, name[NameWord::Totals].load(Relaxed))?;
        Ok(totals.copy(&mut Visited::default())?.sum().into_entry(name.text(), open, now_ns))
    }

    fn kernels(&self) -> Result<Vec<(Name<'a>, Totals<'a>)>, BadExtension> {
        let names = self.names()?.into_iter().filter(|name| name.is(NameKind::Kernel));
        names
            .map(|name| Ok((name, Totals::checked(*self, name[NameWord::Totals].load(Relaxed))?)))
            .collect()
    }

    /// Counts the executions that the lanes and the table of launches show as open, by the block of their
    /// kernel's name.
    ///
    /// Call it before reading the totals. An execution that ends meanwhile may then count as both
    /// open and ended, but it is never missed.
    fn count_open_executions(&self) -> Result<HashMap<u64, u64>, BadExtension> {
        let mut counts = HashMap::new();
        for lane in self.lanes()? {
            for execution in lane.open_executions()? {
                *counts.entry(execution.head.name()).or_default() += 1;
            }
        }
        for name in self.open_launches()? {
            *counts.entry(name).or_default() += 1;
        }
        Ok(counts)
    }

    /// Adds up the executions in flight, without copying any histogram.
    pub(crate) fn count_in_flight(&self) -> Result<u64, BadExtension> {
        let in_lanes = self.count_open_executions()?.into_values().sum();
        let others = self.open_without_thread()?.into_iter().map(|(_, count)| count);
        Ok(others.fold(in_lanes, u64::saturating_add))
    }

    /// Returns each kernel that has executions in flight which no lane shows, with their number.
    pub fn open_without_thread(&self) -> Result<Vec<(String, u64)>, BadExtension> {
        let mut found = Vec::new();
        let mut visited = Visited::default();
        for (name, totals) in self.kernels()? {
            let shares = totals.shares(&mut visited)?;
            // Acquire: pairs with the release with which a start moves to the shared count.
            let pending = shares.iter().filter(|it| acquire(&it.1[ShareWord::PendingStart]) != 0);
            let pending = pending.count() as u64;
            let shared = totals.entry[EntryWord::InFlight].load(Relaxed);
            if let count @ 1.. = shared.saturating_add(pending) {
                found.push((name.text(), count));
            }
        }
        Ok(found)
    }

    /// Returns how many executions are in the kernels' shared totals, and how many of those are
    /// counted only by their power of two.
    pub(crate) fn count_shared_executions(&self) -> Result<(u64, u64), BadExtension> {
        let mut shared: u64 = 0;
        let mut coarse: u64 = 0;
        let mut visited = Visited::default();
        for (_, totals) in self.kernels()? {
            let copy = totals.copy_shared(&mut visited)?;
            shared = shared.saturating_add(copy.executions());
            coarse = coarse.saturating_add(copy.coarse_executions());
        }
        Ok((shared, coarse))
    }
}
