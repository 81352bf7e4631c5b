//! The single-producer writer.

use std::path::Path;

use ringtap_core::atomic::Ordering;
use ringtap_core::shared::SharedRing;
use ringtap_core::stamp::Stamp;

use crate::file::RingFile;
use crate::{Category, Error, Event, Mode, Name, Options, Outcome, env, protocol, uninterrupted};

/// A single-producer writer. It is the fastest writer, because it needs no atomic
/// read-modify-write.
///
/// It can move between threads, but can't be cloned or used through a shared reference.
///
/// ```compile_fail,E0596
/// # use ringtap_writer::{Category, SpscWriter, name};
/// fn shared(writer: &SpscWriter) {
///     writer.emit(Category::CUSTOM, name!("no"), 1);
/// }
/// ```
#[derive(Debug)]
pub struct SpscWriter {
    /// A disabled writer has a ring with no room, so that an emit needs no separate check.
    ring: SharedRing,
    /// The highest position at which a batch may end without checking the consumer's cursor or
    /// overwriting old events.
    limit: u64,
    dropped: u64,
    file: Option<Box<RingFile>>,
}

impl SpscWriter {
    /// Creates a ring that holds only events.
    pub fn create(options: &Options) -> Result<Self, Error> {
        if !options.enabled {
            return Ok(Self::disabled());
        }
        uninterrupted(|| {
            let file = RingFile::create(options, false, &[], None)?;
            let mut writer = Self::over(file.ring().clone());
            writer.file = Some(Box::new(file));
            Ok(writer)
        })
    }

    /// Creates a ring with the options from [`Options::from_env`].
    pub fn from_env() -> Result<Self, Error> {
        Self::create(&Options::from_env()?)
    }

    /// Creates a ring like [`from_env`](Self::from_env), but returns a disabled writer if that
    /// fails. The first such failure in a process causes a warning.
    pub fn from_env_or_disabled() -> Self {
        env::or_disabled(Self::from_env(), Self::disabled)
    }

    /// Returns a writer that discards everything.
    pub fn disabled() -> Self {
        Self::over(SharedRing::in_memory(1, Mode::Drop))
    }

    /// Returns a writer for a new ring that has no file. This is for loom models and tests.
    #[doc(hidden)]
    pub fn over(ring: SharedRing) -> Self {
        Self { limit: ring.mask(), ring, dropped: 0, file: None }
    }

    /// Writes one event.
    #[inline(always)]
    pub fn emit(&mut self, category: Category, name: Name, value: u64) -> Outcome {
        self.push(&Event::new(category, name, value), &[])
    }

    /// Writes a batch of events. Readers see the whole batch or none of it.
    ///
    /// A batch of more than `capacity - 1` events never fits, so it is always dropped.
    #[inline]
    pub fn emit_batch(&mut self, events: &[Event]) -> Outcome {
        match events.split_first() {
            Some((first, later)) => self.push(first, later),
            None if self.is_enabled() => Outcome::Written,
            None => Outcome::Disabled,
        }
    }

    /// Returns how many events could be written now without dropping any.
    pub fn room(&self) -> u64 {
        match self.ring.mode() {
            Mode::Overwrite => self.ring.mask(),
            _ => {
                let next = self.next_position();
                protocol::consumer_limit(&self.ring, next) - next
            }
        }
    }

    /// Returns how many events have been dropped. This excludes the events that were overwritten in
    /// overwrite mode, which readers count.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Returns whether the writer has a ring. A disabled writer has none.
    #[inline(always)]
    pub fn is_enabled(&self) -> bool {
        self.ring.mask() != 0
    }

    /// Returns the path at which the ring was created, or `None` if the writer is disabled.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_deref().map(RingFile::path)
    }

    /// Returns the next position to write. It is read from `claim`, which only this writer stores.
    /// Keeping a private copy would cost each push one more store.
    #[inline(always)]
    fn next_position(&self) -> u64 {
        self.ring.control().claim.load(Ordering::Relaxed)
    }

    /// Writes a batch that consists of `first` and then `later`.
    #[inline(always)]
    fn push(&mut self, first: &Event, later: &[Event]) -> Outcome {
        let start = self.next_position();
        let end = start.wrapping_add(1 + later.len() as u64);
        if end > self.limit {
            if !self.is_enabled() {
                return Outcome::Disabled;
            }
            if self.ring.mode() == Mode::Overwrite && (later.len() as u64) < self.ring.mask() {
                protocol::evict_for(&self.ring, end);
            } else if !self.find_room(start, end) {
                return Outcome::Dropped;
            }
        }
        let ring = &self.ring;
        // Release: pairs with a reader's acquire of `claim`, and makes the slots that were
        // committed earlier visible.
        ring.control().claim.store(end, Ordering::Release);
        let slot = protocol::write_uncommitted(ring, start, first, later);
        slot.seal(first, Stamp::first(start));
        slot.prefetch_for_writing();
        step!(Committed);
        protocol::store_write_pos(ring, end);
        Outcome::Written
    }

    /// Raises the limit to at least `end`, and returns `true`. If the ring has no room, counts the
    /// events from `start` to `end` as dropped, and returns `false`.
    #[cold]
    fn find_room(&mut self, start: u64, end: u64) -> bool {
        let count = end.wrapping_sub(start);
        let room = self.room();
        if count > room {
            self.dropped = self.dropped.wrapping_add(count);
            let control = self.ring.control();
            control.dropped_at.store(start, Ordering::Relaxed);
            // Release: pairs with a reader's acquire of `dropped`, and makes `dropped_at` visible.
            control.dropped.store(self.dropped, Ordering::Release);
            return false;
        }
        self.limit = start.saturating_add(room);
        true
    }
}
