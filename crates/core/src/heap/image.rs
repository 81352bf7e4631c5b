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

/// Adjacent words are gathered into writes of up to this many.
const WORDS_PER_WRITE: usize = 8192;

/// A copy of a heap section, up to the last word that is in use. It is written out as it is made.
pub struct Image<'a> {
    write: &'a mut dyn FnMut(usize, &[u64]),
    /// The words that are still to be written, and the index of the first.
    pending: Vec<u64>,
    pending_start: usize,
    len: usize,
}

impl Image<'_> {
    /// Copies the words of a heap section. The parts that are damaged are copied as they are.
    ///
    /// `write` gets runs of words, each with the index of its first word. A run replaces what earlier
    /// runs put there, and a word that is in no run is zero.
    pub fn stream(words: &[AtomicU64], mut write: impl FnMut(usize, &[u64])) {
        let mut image = Image { write: &mut write, pending: Vec::new(), pending_start: 0, len: 0 };
        let reserved = if words.is_empty() { words } else { Heap(words).reserved() };
        for run in reserved.chunks(WORDS_PER_WRITE) {
            image.put(image.len, &Vec::from_iter(run.iter().map(|word| word.load(Relaxed))));
        }
        if let Ok(heap) = Heap::open(words) {
            // The names come last, so that they cover everything that refers to them.
            let _ = image.copy_lanes(heap);
            let _ = heap.copy_collectives_into(&mut image);
            let _ = heap.copy_devices_into(&mut image);
            let _ = image.copy_names(heap);
            image.put(HeapWord::Reserved as usize, &[image.len as u64 * WORD]);
        }
        image.flush();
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
        self.len = self.len.max(start + words.len());
        if words.is_empty() {
            return;
        }
        let is_adjacent = start == self.pending_start + self.pending.len();
        if !is_adjacent || self.pending.len() + words.len() > WORDS_PER_WRITE {
            self.flush();
            self.pending_start = start;
        }
        if words.len() > WORDS_PER_WRITE {
            (self.write)(start, words);
        } else {
            self.pending.extend_from_slice(words);
        }
    }

    fn flush(&mut self) {
        (self.write)(self.pending_start, &self.pending);
        self.pending.clear();
    }
}
