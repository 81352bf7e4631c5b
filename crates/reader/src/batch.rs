use ringtap_core::shared::SlotCopy;
use ringtap_model::{Category, Event, name};

use crate::Remark;

/// Events that are missing from a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    /// Exactly this many: dropped, evicted, unfinished at a crash, or taken by another reader.
    Lost(u64),
    /// Perhaps some. NIXL counts nothing when its ring is full.
    Unknown,
}

impl Gap {
    /// The row that marks it in a recording.
    pub fn to_event(self) -> Event {
        match self {
            Self::Lost(count) => Event::new(Category::SYSTEM, name!("ringtap.lost"), count),
            Self::Unknown => Event::new(Category::SYSTEM, name!("ringtap.loss_unknown"), 1),
        }
    }

    /// The gap that `event` marks, if it is such a row.
    pub fn from_event(event: &Event) -> Option<Self> {
        [Self::Lost(event.value), Self::Unknown].into_iter().find(|gap| gap.to_event() == *event)
    }
}

/// What one look at a ring found. Reuse it, and reading allocates nothing.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) gap: Option<Gap>,
    pub(crate) events: Vec<Event>,
    pub(crate) backlog: usize,
    pub(crate) remark: Option<Remark>,
    pub(crate) slots: Vec<SlotCopy>,
    pub(crate) bytes: Vec<u8>,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// What is missing just before the events.
    pub fn gap(&self) -> Option<Gap> {
        self.gap
    }

    /// The events, in the ring's order.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// How many of the first events were already there when the ring was opened.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// Takes what a person should be told about this look, if anything.
    pub fn take_remark(&mut self) -> Option<Remark> {
        self.remark.take()
    }

    /// Whether it has neither events nor a gap.
    pub fn is_empty(&self) -> bool {
        self.gap.is_none() && self.events.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.gap = None;
        self.events.clear();
        self.backlog = 0;
        self.remark = None;
    }

    /// Notes that the events start at `start`, and that those before `opened_at` are old.
    pub(crate) fn set_backlog(&mut self, start: u64, opened_at: u64) {
        self.backlog = opened_at.saturating_sub(start).min(self.events.len() as u64) as usize;
    }
}
