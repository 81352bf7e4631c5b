//! Events that show whether they were torn, doubled, reordered or split from their batch.

use std::collections::HashMap;

use ringtap_reader::{Category, Event, Name};

/// What a checked event's value says of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    pub thread: u8,
    /// Counts the thread's events.
    pub sequence: u64,
    /// How many events of its batch follow it.
    pub remaining: u8,
}

impl Mark {
    /// Every word of the event depends on the value.
    pub fn event(self) -> Event {
        let value = u64::from(self.thread) << 56 | u64::from(self.remaining) << 48 | self.sequence;
        let mixed = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut field = [0; 32];
        for (index, byte) in field[..31].iter_mut().enumerate() {
            *byte = b'a' + (mixed.rotate_left(7 * index as u32) >> 60) as u8;
        }
        Event::new(Category::from_number((mixed >> 61) as u32), Name::from_field(field), value)
    }

    #[track_caller]
    pub fn of(event: &Event) -> Self {
        let [.., remaining, thread] = event.value.to_le_bytes();
        let mark = Self { thread, sequence: event.value & ((1 << 48) - 1), remaining };
        assert_eq!(*event, mark.event(), "a torn event");
        mark
    }
}

/// `len` events that start at `sequence`.
pub fn batch(thread: u8, sequence: u64, len: u8) -> Vec<Event> {
    let mark =
        |index| Mark { thread, sequence: sequence + u64::from(index), remaining: len - 1 - index };
    (0..len).map(|index| mark(index).event()).collect()
}

/// Checks a stream as it arrives.
#[derive(Debug, Default)]
pub struct Checker {
    pub delivered: u64,
    pub lost: u64,
    /// Each thread's latest sequence number.
    pub latest: HashMap<u8, u64>,
    previous: Option<Mark>,
}

impl Checker {
    pub fn gap(&mut self, lost: u64) {
        self.lost += lost;
        self.previous = None;
    }

    #[track_caller]
    pub fn events(&mut self, events: &[Event]) {
        for mark in events.iter().map(Mark::of) {
            if let Some(previous) = self.previous.replace(mark).filter(|mark| mark.remaining > 0) {
                let expected = (previous.thread, previous.sequence + 1);
                assert_eq!((mark.thread, mark.sequence), expected, "a batch was split");
            }
            let latest = self.latest.insert(mark.thread, mark.sequence);
            assert!(latest < Some(mark.sequence), "{mark:?} came after {latest:?}");
            self.delivered += 1;
        }
    }

    pub fn ends_with_a_whole_batch(&self) -> bool {
        self.previous.is_none_or(|mark| mark.remaining == 0)
    }
}
