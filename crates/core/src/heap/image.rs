//! A consistent copy of a heap that its writer is still changing, for a snapshot.
//!
//! Copying the words in order is not enough: a log can be lapped during the copy, and a link can
//! lead to a block that was copied before it was filled. So each part is copied again in the way that
//! a reader copies it, and those copies replace the first one.

use std::collections::HashSet;

use super::names::{NameKind, NameWord};
use super::{BLOCK_WORDS, HEADER_WORDS, Heap, HeapWord, Visited};
use crate::atomic::AtomicU64;
use crate::atomic::Ordering::Relaxed;
use crate::extension::BadExtension;
use crate::kernels::Totals;
use crate::mapping::WORD;

/// The words of a heap section, up to the last one that is in use.
#[derive(Debug)]
pub struct Image(Vec<u64>);

impl Image {
    /// Copies the words of a heap section. The parts that are damaged are copied as they are.
    pub fn of(words: &[AtomicU64], is_live: bool) -> Self {
        let reserved = if words.is_empty() { words } else { Heap(words).reserved() };
        let mut image = Self(reserved.iter().map(|word| word.load(Relaxed)).collect());
        let (Ok(heap), true) = (Heap::open(words), is_live) else { return image };
        // The names come last, so that they cover everything that refers to them.
        let _ = image.copy_lanes(heap);
        let _ = heap.copy_collectives_into(&mut image);
        let _ = heap.copy_devices_into(&mut image);
        let _ = image.copy_names(heap);
        let len = image.0.len() as u64 * WORD;
        image.put(HeapWord::Reserved as usize, &[len]);
        image
    }

    /// Returns the copy.
    pub fn words(&self) -> &[u64] {
        &self.0
    }

    fn copy_lanes(&mut self, heap: Heap) -> Result<(), BadExtension> {
        // What is open comes first. If it ends meanwhile, then some lane's log has it.
        let mut copied = HashSet::new();
        for lane in heap.lanes()? {
            lane.copy_open_into(self)?;
            copied.insert(lane.block);
        }
        let mut table = Vec::new();
        for lane in heap.lanes()? {
            if !copied.contains(&lane.block) {
                lane.copy_open_into(self)?;
            }
            lane.copy_logs_into(self)?;
            table.resize(lane.index, 0);
            table.push(lane.block);
        }
        self.put(HeapWord::Lanes as usize, &[table.len() as u64]);
        self.put(HEADER_WORDS, &table);
        Ok(())
    }

    fn copy_names(&mut self, heap: Heap) -> Result<(), BadExtension> {
        let names = heap.names()?;
        let mut visited = Visited::default();
        for name in &names {
            self.put_block(name.block, &name.copy());
            if name.is(NameKind::Kernel) {
                let totals = Totals::checked(heap, name[NameWord::Totals].load(Relaxed))?;
                totals.copy(&mut visited)?.write_into(self);
            }
        }
        self.put(HeapWord::NewestName as usize, &[names.last().map_or(0, |name| name.block)]);
        Ok(())
    }

    /// Replaces the words at `block`.
    pub(crate) fn put_block(&mut self, block: u64, words: &[u64]) {
        self.put(block as usize * BLOCK_WORDS, words);
    }

    /// Replaces the words from the word `start` on.
    pub(crate) fn put(&mut self, start: usize, words: &[u64]) {
        let end = start + words.len();
        self.0.resize(self.0.len().max(end), 0);
        self.0[start..end].copy_from_slice(words);
    }
}
