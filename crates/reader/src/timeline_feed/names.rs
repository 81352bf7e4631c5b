//! The names that a feed's records refer to. Each kind is read again only when the heap has a new one.

use std::collections::HashMap;
use std::sync::Arc;

use ringtap_core::collectives::Groups;
use ringtap_core::extension::BadExtension;
use ringtap_core::heap::{Heap, HeapWord, follow};
use ringtap_core::lanes::timeline::{Activities, add_ended_threads};

/// When it knows more threads than this, it forgets them. The heap still has those that matter.
const MAX_THREADS: usize = 16_384;

#[derive(Debug, Default)]
pub(super) struct Names {
    /// The names of kernels, marks and values, by their blocks.
    pub texts: HashMap<u64, Arc<str>>,
    pub groups: Groups,
    pub devices: HashMap<u64, Arc<str>>,
    /// It has only the threads' names.
    pub threads: Activities,
    newest_text: u64,
    newest_group: u64,
    newest_device: u64,
}

/// Calls `read` unless `link` still leads to the block `known`.
fn if_changed(
    heap: Heap,
    link: HeapWord,
    known: &mut u64,
    read: impl FnOnce() -> Result<(), BadExtension>,
) -> Result<(), BadExtension> {
    let newest = follow(&heap[link]);
    if newest != *known {
        read()?;
        *known = newest;
    }
    Ok(())
}

impl Names {
    /// Call it after copying the records, so that the names cover them. The same goes for the other updates.
    pub fn update_texts(&mut self, heap: Heap) -> Result<(), BadExtension> {
        if_changed(heap, HeapWord::NewestName, &mut self.newest_text, || {
            for name in heap.names()? {
                self.texts.entry(name.block).or_insert_with(|| name.text().into());
            }
            Ok(())
        })
    }

    pub fn update_groups(&mut self, heap: Heap) -> Result<(), BadExtension> {
        if_changed(heap, HeapWord::NewestGroup, &mut self.newest_group, || {
            self.groups = heap.groups()?;
            Ok(())
        })
    }

    pub fn update_devices(&mut self, heap: Heap) -> Result<(), BadExtension> {
        if_changed(heap, HeapWord::NewestDevice, &mut self.newest_device, || {
            self.devices = heap.names_of_devices()?;
            Ok(())
        })
    }

    /// Learns the names of the lanes' present threads, and searches the logs for any other thread in `ids`.
    pub fn update_threads(
        &mut self,
        heap: Heap,
        ids: impl Iterator<Item = u32> + Clone,
    ) -> Result<(), BadExtension> {
        let names = &mut self.threads.thread_names;
        if names.len() > MAX_THREADS {
            names.clear();
        }
        let lanes = heap.lanes()?;
        let owners = Vec::from_iter(lanes.iter().filter_map(|lane| lane.header.thread()));
        names.extend(owners.iter().map(|thread| (thread.id, thread.name.clone())));
        if ids.clone().all(|id| names.contains_key(&id)) {
            return Ok(());
        }
        // A thread that had left its lane when the owners were read had also logged its name.
        let mut copy = Vec::new();
        for lane in &lanes {
            if let Some(log) = lane.timeline_log()?.filter(|_| lane.name_records() > 0) {
                log.copy(0, u64::MAX, &mut copy);
                add_ended_threads(copy.as_chunks().0, names);
            }
        }
        names.extend(owners.into_iter().map(|thread| (thread.id, thread.name)));
        // A thread without a lane has no name, and must not cause a search each time.
        for id in ids {
            names.entry(id).or_default();
        }
        Ok(())
    }
}
