use std::path::Path;

use ringtap_core::atomic::Ordering;
use ringtap_core::shared::SharedRing;
use ringtap_core::stamp::Stamp;

use crate::file::RingFile;
use crate::{Category, Error, Event, Mode, Name, Options, Outcome, env, protocol, uninterrupted};

/// The only writer of its ring, and the fastest: it needs no atomic read-modify-write.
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
    /// A ring with no room, if the writer is disabled. That spares each emit a check.
    ring: SharedRing,
    /// Events may end here or before with no look at the consumer, and nothing to evict.
    limit: u64,
    dropped: u64,
    file: Option<Box<RingFile>>,
}

impl SpscWriter {
    /// Creates a ring.
    pub fn create(options: &Options) -> Result<Self, Error> {
        if !options.enabled {
            return Ok(Self::disabled());
        }
        uninterrupted(|| {
            let file = RingFile::create(options, false, &[])?;
            let mut writer = Self::over(file.ring().clone());
            writer.file = Some(Box::new(file));
            Ok(writer)
        })
    }

    /// Creates a ring as [`Options::from_env`] describes it.
    pub fn from_env() -> Result<Self, Error> {
        Self::create(&Options::from_env()?)
    }

    /// As [`from_env`](Self::from_env), but a failure gives a disabled writer and one warning.
    pub fn from_env_or_disabled() -> Self {
        env::or_disabled(Self::from_env(), Self::disabled)
    }

    /// A writer that discards everything.
    pub fn disabled() -> Self {
        Self::over(SharedRing::in_memory(1, Mode::Drop))
    }

    /// A writer over a new ring that has no file, for models and tests.
    #[doc(hidden)]
    pub fn over(ring: SharedRing) -> Self {
        Self { limit: ring.mask(), ring, dropped: 0, file: None }
    }

    /// Writes one event.
    #[inline(always)]
    pub fn emit(&mut self, category: Category, name: Name, value: u64) -> Outcome {
        self.push(&Event::new(category, name, value), &[])
    }

    /// Writes events that arrive together or not at all. More than `capacity - 1` never fit.
    #[inline]
    pub fn emit_batch(&mut self, events: &[Event]) -> Outcome {
        match events.split_first() {
            Some((first, later)) => self.push(first, later),
            None if self.is_enabled() => Outcome::Written,
            None => Outcome::Disabled,
        }
    }

    /// How many events could be written now without a drop.
    pub fn room(&self) -> u64 {
        match self.ring.mode() {
            Mode::Overwrite => self.ring.mask(),
            _ => {
                let next = self.next();
                protocol::consumer_limit(&self.ring, next) - next
            }
        }
    }

    /// How many events have been dropped. Evictions in overwrite mode are counted by readers.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Whether it has a ring.
    #[inline(always)]
    pub fn is_enabled(&self) -> bool {
        self.ring.mask() != 0
    }

    /// Where its ring was made.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_deref().map(RingFile::path)
    }

    /// Only this writer stores it. A private copy would cost each push one more store.
    #[inline(always)]
    fn next(&self) -> u64 {
        self.ring.control().claim.load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn push(&mut self, first: &Event, later: &[Event]) -> Outcome {
        let start = self.next();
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
        // Release: pairs with a reader's acquire of `claim`, and shows the slots committed before.
        ring.control().claim.store(end, Ordering::Release);
        let slot = protocol::write_uncommitted(ring, start, first, later);
        slot.seal(first, Stamp::first(start));
        slot.prefetch_for_writing();
        step!(Committed);
        protocol::store_write_pos(ring, end);
        Outcome::Written
    }

    /// Moves the limit past `end`, or counts the events before it as dropped.
    #[cold]
    fn find_room(&mut self, start: u64, end: u64) -> bool {
        let count = end.wrapping_sub(start);
        let room = self.room();
        if count > room {
            self.dropped = self.dropped.wrapping_add(count);
            let control = self.ring.control();
            control.dropped_at.store(start, Ordering::Relaxed);
            // Release: pairs with a reader's acquire of `dropped`, and shows `dropped_at`.
            control.dropped.store(self.dropped, Ordering::Release);
            return false;
        }
        self.limit = start.saturating_add(room);
        true
    }
}
