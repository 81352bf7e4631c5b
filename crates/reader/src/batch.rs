use ringtap_core::shared::SlotCopy;
use ringtap_model::{Category, Event, name};

use crate::Remark;

/// Events that are missing from a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    /// Exactly this many events are missing. They were dropped, overwritten, evicted, left
    /// unfinished by a crash, or taken by another reader.
    Lost(u64),
    /// Some events may be missing. For example, NIXL does not count what a full ring drops.
    Unknown,
}

impl Gap {
    /// Returns the row that marks this gap in a recording.
    pub fn to_event(self) -> Event {
        match self {
            Self::Lost(count) => Event::new(Category::SYSTEM, name!("ringtap.lost"), count),
            Self::Unknown => Event::new(Category::SYSTEM, name!("ringtap.loss_unknown"), 1),
        }
    }

    /// Returns the gap that `event` marks, or `None` if it is an ordinary event.
    pub fn from_event(event: &Event) -> Option<Self> {
        [Self::Lost(event.value), Self::Unknown].into_iter().find(|gap| gap.to_event() == *event)
    }
}

/// The result of one poll of a ring: some events, and perhaps a gap before them.
///
/// Reuse one batch for every poll, so that its buffers are not allocated again.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) gap: Option<Gap>,
    pub(crate) events: Vec<Event>,
    pub(crate) backlog: usize,
    pub(crate) remark: Option<Remark>,
    /// Scratch space for the slots of a ringtap ring.
    pub(crate) slots: Vec<SlotCopy>,
    /// Scratch space for the slots of a NIXL ring.
    pub(crate) bytes: Vec<u8>,
}

impl Batch {
    /// Creates an empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns the gap just before the events, or `None` if nothing is missing there.
    pub fn gap(&self) -> Option<Gap> {
        self.gap
    }

    /// Returns the events, oldest first.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Returns how many of the first events were already in the ring when it was opened.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// Removes and returns the message for the user about this poll, if there is one.
    pub fn take_remark(&mut self) -> Option<Remark> {
        self.remark.take()
    }

    /// Returns whether the batch has neither events nor a gap.
    pub fn is_empty(&self) -> bool {
        self.gap.is_none() && self.events.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.gap = None;
        self.events.clear();
        self.backlog = 0;
        self.remark = None;
    }

    /// Counts the events before the position `opened_at`. The first event is at position `start`.
    pub(crate) fn set_backlog(&mut self, start: u64, opened_at: u64) {
        self.backlog = opened_at.saturating_sub(start).min(self.events.len() as u64) as usize;
    }
}
