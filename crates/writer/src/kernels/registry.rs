//! Finds a ring's kernels, marks and values by name, and gives a new name its place in the file.
//!
//! Finding a name takes no lock. A name's first use holds a mutex while it allocates, which only
//! another name's first use can wait for.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ringtap_core::heap::names::{self, MAX_LABELS, Name, NameKind, NameWord};
use ringtap_core::heap::{BLOCK, HeapWord};
use ringtap_core::kernels::totals::TOTALS_WORDS;
use ringtap_core::kernels::{EntryWord, MAX_ID_LEN, OVERFLOW_ID, Totals};
use ringtap_core::mapping::WORD;

use super::names::{NameTable, Named};
use super::rows::{RowNames, Stems};
use super::state::KernelState;
use crate::lanes::Lanes;
use crate::{MpscWriter, clock};

#[derive(Debug)]
pub(crate) struct Registry {
    pub(super) writer: MpscWriter,
    pub(super) lanes: Arc<Lanes>,
    pub(super) kernels: NameTable<Arc<KernelState>>,
    /// Whether new kernels go to `(other)`, which then exists.
    has_no_more_kernels: AtomicBool,
    marks: Labels,
    values: Labels,
    emits_rows: bool,
    additions: Mutex<Additions>,
}

/// The names of the marks or of the values.
#[derive(Debug, Default)]
struct Labels {
    table: OnceLock<NameTable<Box<Label>>>,
    is_full: AtomicBool,
}

#[derive(Debug)]
struct Label {
    name: Box<str>,
    block: u64,
}

/// What only the thread that is adding a name uses.
#[derive(Debug, Default)]
struct Additions {
    newest_name: u64,
    /// The block for `(other)`. It is taken with the ring, so that there is always room for it.
    overflow_block: Option<u64>,
    /// The number of kernels other than `(other)`, of marks and of values.
    kernels: u64,
    marks: u32,
    values: u32,
    stems: Stems,
}

impl Named for Arc<KernelState> {
    #[inline]
    fn name(&self) -> &str {
        &self.id
    }
}

impl Named for Box<Label> {
    #[inline]
    fn name(&self) -> &str {
        &self.name
    }
}

/// Returns the bytes of a kernel's name and of the shared totals that follow it.
fn kernel_len(id: &str) -> u64 {
    names::block_len(id.len()) + TOTALS_WORDS as u64 * WORD
}

impl Registry {
    pub(super) fn new(writer: MpscWriter, lanes: Arc<Lanes>, emits_rows: bool) -> Self {
        let overflow_block = lanes.take_for_totals(kernel_len(OVERFLOW_ID));
        Self {
            writer,
            kernels: NameTable::new(lanes.shape().max_kernels as usize),
            lanes,
            has_no_more_kernels: AtomicBool::new(false),
            marks: Labels::default(),
            values: Labels::default(),
            emits_rows,
            additions: Mutex::new(Additions { overflow_block, ..Additions::default() }),
        }
    }

    /// Returns the kernel to count `id` under, with its slot in the table.
    #[inline]
    pub(crate) fn kernel(&self, id: &str) -> Option<(usize, &Arc<KernelState>)> {
        match self.kernels.find(id) {
            (slot, Some(kernel)) => Some((slot, kernel)),
            (_, None) => self.unknown_kernel(id),
        }
    }

    #[inline(never)]
    fn unknown_kernel(&self, id: &str) -> Option<(usize, &Arc<KernelState>)> {
        let find = |id| self.known_kernel(id);
        // Acquire: pairs with the release below, so that every kernel that was added can be found.
        let is_overflow = self.has_no_more_kernels.load(Ordering::Acquire) || id.len() > MAX_ID_LEN;
        if is_overflow && let Some(found) = find(id).or_else(|| find(OVERFLOW_ID)) {
            return Some(found);
        }
        self.with_additions(|additions| find(id).or_else(|| self.place_kernel(additions, id)))
    }

    fn known_kernel(&self, id: &str) -> Option<(usize, &Arc<KernelState>)> {
        let (slot, kernel) = self.kernels.find(id);
        Some((slot, kernel?))
    }

    /// Adds a new kernel, or returns `(other)` if there is no room for it.
    fn place_kernel(
        &self,
        additions: &mut Additions,
        id: &str,
    ) -> Option<(usize, &Arc<KernelState>)> {
        if id.len() <= MAX_ID_LEN && id != OVERFLOW_ID {
            let may_add = additions.kernels < self.lanes.shape().max_kernels
                && !self.has_no_more_kernels.load(Ordering::Relaxed);
            if may_add && let Some(block) = self.take(kernel_len(id), NameKind::Kernel) {
                additions.kernels += 1;
                return self.add_kernel(additions, id, block);
            }
            // It stays so even if room appears, or one kernel's totals would be in two places.
            self.has_no_more_kernels.store(true, Ordering::Release);
        }
        self.known_kernel(OVERFLOW_ID).or_else(|| {
            let block = additions.overflow_block.take()?;
            self.add_kernel(additions, OVERFLOW_ID, block)
        })
    }

    fn add_kernel(
        &self,
        additions: &mut Additions,
        id: &str,
        block: u64,
    ) -> Option<(usize, &Arc<KernelState>)> {
        let heap = self.lanes.heap();
        let totals = block + names::block_len(id.len()) / BLOCK;
        let entry = Totals::at(heap, totals)?.entry;
        let stem = additions.stems.for_id(id);
        entry.set_stem(&stem);
        entry[EntryWord::SinceNs].store(clock::now_ns(), Ordering::Relaxed);
        let name = Name::at(heap, block, id.len())?;
        name[NameWord::Totals].store(totals, Ordering::Relaxed);
        self.publish(additions, name, NameKind::Kernel, id);
        let rows = RowNames::new(&stem).filter(|_| self.emits_rows);
        let state =
            KernelState::new(id, block, totals, self.writer.clone(), self.lanes.clone(), rows);
        Some(self.kernels.insert(Arc::new(state)))
    }

    /// Returns the block of a mark's or a value's name, or `None` if there is no room for the name.
    #[inline]
    pub(super) fn label(&self, kind: NameKind, name: &str) -> Option<u64> {
        let labels = if kind == NameKind::Mark { &self.marks } else { &self.values };
        labels.find(name).or_else(|| self.unknown_label(labels, kind, name))
    }

    #[cold]
    fn unknown_label(&self, labels: &Labels, kind: NameKind, text: &str) -> Option<u64> {
        // Acquire: pairs with the release below, so that every name that was added can be found.
        if labels.is_full.load(Ordering::Acquire) || text.len() > MAX_ID_LEN {
            return labels.find(text);
        }
        self.with_additions(|additions| {
            labels.find(text).or_else(|| self.add_label(additions, labels, kind, text))
        })
    }

    fn add_label(
        &self,
        additions: &mut Additions,
        labels: &Labels,
        kind: NameKind,
        text: &str,
    ) -> Option<u64> {
        let count =
            if kind == NameKind::Mark { &mut additions.marks } else { &mut additions.values };
        let block = (*count < MAX_LABELS).then(|| self.take(names::block_len(text.len()), kind));
        let Some(block) = block.flatten() else {
            labels.is_full.store(true, Ordering::Release);
            return None;
        };
        *count += 1;
        self.publish(additions, Name::at(self.lanes.heap(), block, text.len())?, kind, text);
        let table = labels.table.get_or_init(|| NameTable::new(MAX_LABELS as usize));
        table.insert(Box::new(Label { name: text.into(), block }));
        Some(block)
    }

    fn take(&self, len: u64, kind: NameKind) -> Option<u64> {
        let block = self.lanes.take_for_name(len, kind == NameKind::Kernel);
        if block.is_none() {
            self.lanes.heap()[HeapWord::IsOutOfRoomForNames].store(1, Ordering::Relaxed);
        }
        block
    }

    fn publish(&self, additions: &mut Additions, name: Name, kind: NameKind, text: &str) {
        step!(TookName);
        name.publish(self.lanes.heap(), additions.newest_name, kind, text);
        additions.newest_name = name.block;
    }

    /// Runs `add` under the lock. Returns `None` instead if the lock might never be free. That is so in
    /// a forked child, and for an allocator that records while this thread is adding a name.
    fn with_additions<T>(&self, add: impl FnOnce(&mut Additions) -> Option<T>) -> Option<T> {
        thread_local!(static IS_ADDING: Cell<bool> = const { Cell::new(false) });
        if self.lanes.is_inherited() || IS_ADDING.replace(true) {
            return None;
        }
        let added = add(&mut self.additions.lock().unwrap_or_else(PoisonError::into_inner));
        IS_ADDING.set(false);
        added
    }
}

impl Labels {
    #[inline]
    fn find(&self, name: &str) -> Option<u64> {
        Some(self.table.get()?.find(name).1?.block)
    }
}
