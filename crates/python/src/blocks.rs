//! The open `with` blocks of one timer, and which of them an exit ends.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use ringtap_writer::kernel::Execution;

use crate::frame::FrameId;

/// Where a block is entered or left.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) frame: FrameId,
    pub(crate) thread: usize,
    /// The asyncio task. It is slow to find, so a timer's only block is entered without it.
    pub(crate) task: Option<NonZeroUsize>,
}

pub(crate) struct Block {
    pub(crate) entered_at: Place,
    pub(crate) execution: Execution<'static>,
}

#[derive(Default)]
pub(crate) struct OpenBlocks {
    /// The block that was entered while no other was open. Most timers never have another.
    first: Option<Block>,
    /// It is `None` whenever it would be empty.
    later: Option<Box<LaterBlocks>>,
}

#[derive(Default)]
struct LaterBlocks {
    /// The number in each key rises with each entry.
    by_frame: BTreeMap<(FrameId, u64), Block>,
    entries: u64,
}

impl OpenBlocks {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none() && self.later.is_none()
    }

    /// Whether [`take`](Self::take) has a choice to make.
    #[inline]
    pub(crate) fn may_have_several(&self) -> bool {
        self.later.is_some()
    }

    #[inline]
    pub(crate) fn add(&mut self, block: Block) {
        if self.is_empty() {
            self.first = Some(block);
        } else {
            self.later.get_or_insert_default().add(block);
        }
    }

    #[inline]
    pub(crate) fn take_first(&mut self) -> Option<Block> {
        self.first.take()
    }

    /// Takes the newest block that the same frame entered. `ExitStack` enters and leaves in
    /// different frames, so the next choices are the thread's or task's newest, and the newest of all.
    pub(crate) fn take(&mut self, left_at: Place) -> Option<Block> {
        let Some(later) = &mut self.later else { return self.first.take() };
        let first = self.first.as_ref().map(|block| block.entered_at);
        let key = if let Some(key) = later.newest_in_frame(left_at.frame) {
            key
        } else if first.is_some_and(|first| first.frame == left_at.frame) {
            return self.first.take();
        } else if let Some(key) =
            later.newest(|place| (place.thread, place.task) == (left_at.thread, left_at.task))
        {
            key
        } else if first.is_some_and(|first| first.thread == left_at.thread) {
            return self.first.take();
        } else {
            later.newest(|_| true)?
        };
        let block = later.by_frame.remove(&key);
        self.later.take_if(|later| later.by_frame.is_empty());
        block
    }
}

impl LaterBlocks {
    #[cold]
    fn add(&mut self, block: Block) {
        self.entries += 1;
        self.by_frame.insert((block.entered_at.frame, self.entries), block);
    }

    fn newest_in_frame(&self, frame: FrameId) -> Option<(FrameId, u64)> {
        self.by_frame.range((frame, 0)..=(frame, u64::MAX)).next_back().map(|(key, _)| *key)
    }

    fn newest(&self, is_wanted: impl Fn(Place) -> bool) -> Option<(FrameId, u64)> {
        let wanted = self.by_frame.iter().filter(|(_, block)| is_wanted(block.entered_at));
        wanted.map(|(key, _)| *key).max_by_key(|(_, entry)| *entry)
    }
}

/// A block that is garbage-collected before it is left counts as a failure.
impl Drop for OpenBlocks {
    #[inline]
    fn drop(&mut self) {
        if let Some(block) = self.first.take() {
            block.execution.abandon();
        }
        if let Some(later) = self.later.take() {
            for block in later.by_frame.into_values() {
                block.execution.abandon();
            }
        }
    }
}
