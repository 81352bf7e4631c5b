//! The writer that threads share, at one read-modify-write for an event or a batch.
//!
//! A thread claims positions, writes their slots, and commits them with a stamp. Our readers need
//! no more. For NIXL's, `write_pos` must follow in order: the thread at `published` moves it, and
//! any other leaves its slot to a helper instead of waiting.

use std::path::Path;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use ringtap_core::atomic::{AtomicU64, Ordering};
use ringtap_core::control::Control;
use ringtap_core::shared::SharedRing;
use ringtap_core::stamp::Stamp;

use crate::file::RingFile;
use crate::publish::{flush, help, publish};
use crate::{Category, Error, Event, Mode, Name, Options, Outcome, SpscWriter, env, protocol};

/// How far an emit helps with a backlog that it did not cause.
const HELP_SLOTS: u64 = 64;
/// The pauses after a lost race. Each change of writer moves three cache lines, so the winner is
/// left to write a run of events; crossbeam's backoff starts too short for that. They double.
const FIRST_PAUSES: u32 = 128;
const MOST_PAUSES: u32 = 512;

/// A lock-free writer that any number of threads share. Clones write to the same ring.
///
/// Each thread's events keep their order. The ring is closed when the last clone is dropped, or
/// when the process exits.
#[derive(Debug, Clone)]
pub struct MpscWriter(Option<Arc<Shared>>);

#[derive(Debug)]
struct Shared {
    ring: SharedRing,
    /// Claims may end here or before. Racing refreshes can only leave it too low.
    limit: CachePadded<AtomicU64>,
    file: Option<RingFile>,
}

impl MpscWriter {
    pub(crate) fn with_file(file: RingFile) -> Self {
        Self::new(file.ring().clone(), Some(file))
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
    pub const fn disabled() -> Self {
        Self(None)
    }

    /// A writer over a new ring that has no file, for models and tests.
    #[doc(hidden)]
    pub fn over(ring: SharedRing) -> Self {
        Self::new(ring, None)
    }

    fn new(ring: SharedRing, file: Option<RingFile>) -> Self {
        let limit = CachePadded::new(AtomicU64::new(ring.mask()));
        Self(Some(Arc::new(Shared { ring, limit, file })))
    }

    /// Writes one event.
    #[inline(always)]
    pub fn emit(&self, category: Category, name: Name, value: u64) -> Outcome {
        match &self.0 {
            Some(shared) => shared.push(&Event::new(category, name, value), &[]),
            None => Outcome::Disabled,
        }
    }

    /// Writes events that arrive together or not at all, with no other thread's between them.
    /// More than `capacity - 1` never fit.
    #[inline]
    pub fn emit_batch(&self, events: &[Event]) -> Outcome {
        match (&self.0, events.split_first()) {
            (Some(shared), Some((first, later))) => shared.push(first, later),
            (Some(_), None) => Outcome::Written,
            (None, _) => Outcome::Disabled,
        }
    }

    /// Creates a ring for one hot thread, which then contends with no other. It has this ring's
    /// options, and its name followed by `.t1`, `.t2` and so on. A disabled writer gives another.
    pub fn for_this_thread(&self) -> Result<SpscWriter, Error> {
        match self.file() {
            Some(file) => SpscWriter::create(&file.options_for_a_thread()),
            None => Ok(SpscWriter::disabled()),
        }
    }

    /// Brings `write_pos` up to date for NIXL's readers. After a race between threads it can lag
    /// until the next emit or the close. ringtap's readers never need this.
    pub fn flush(&self) {
        if let Some(shared) = &self.0 {
            flush(&shared.ring);
        }
    }

    /// How many events could be written now without a drop, if no other thread wrote first.
    pub fn room(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| {
            flush(&shared.ring);
            let claim = shared.load_claim();
            shared.refresh_limit(claim).saturating_sub(claim)
        })
    }

    /// How many events have been dropped. Evictions in overwrite mode are counted by readers.
    pub fn dropped(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.ring.control().dropped.load(Ordering::Relaxed))
    }

    /// Whether it has a ring.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.0.is_some()
    }

    /// Whether this process is a forked child of the one that made it, and so writes to nothing.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.file().is_some_and(RingFile::is_inherited)
    }

    /// Where its ring was made.
    pub fn path(&self) -> Option<&Path> {
        self.file().map(RingFile::path)
    }

    pub(crate) fn count_abandoned(&self) {
        if let Some(file) = self.file() {
            file.count_abandoned();
        }
    }

    pub(crate) fn file(&self) -> Option<&RingFile> {
        self.0.as_ref()?.file.as_ref()
    }
}

impl Shared {
    #[inline(always)]
    fn push(&self, first: &Event, later: &[Event]) -> Outcome {
        let count = 1 + later.len() as u64;
        let start = self.load_claim();
        let has_room = start.wrapping_add(count) <= self.cached_limit();
        let start = if has_room && self.try_claim(start, count) {
            start
        } else {
            match self.claim_slowly(count, has_room) {
                Some(start) => start,
                None => return Outcome::Dropped,
            }
        };
        let ring = &self.ring;
        let slot = protocol::write_uncommitted(ring, start, first, later);
        // Acquire: pairs with the release in `publish`, so that `write_pos` is stored in order.
        // Until the slot is stamped no helper can pass it, so if it is next, it is ours alone.
        if ring.control().published.load(Ordering::Acquire) == start {
            slot.seal(first, Stamp::first(start));
            step!(Committed);
            let end = start.wrapping_add(count);
            publish(ring, end);
            // If this thread was held up, all that the others wrote meanwhile is waiting on it.
            let behind = ring.control().claim.load(Ordering::Relaxed).wrapping_sub(end);
            if behind != 0 {
                help(ring, behind);
            }
        } else {
            slot.seal(first, Stamp::left(start));
            step!(Committed);
            help(ring, HELP_SLOTS);
        }
        Outcome::Written
    }

    #[inline(always)]
    fn load_claim(&self) -> u64 {
        // Acquire: pairs with the release in `try_claim`. The cursor that allowed this claim, or
        // a later one, is what `refresh_limit` then sees.
        self.ring.control().claim.load(Ordering::Acquire)
    }

    #[inline(always)]
    fn cached_limit(&self) -> u64 {
        // Acquire: pairs with the release in `refresh_limit`, which passes on that slots are free.
        self.limit.load(Ordering::Acquire)
    }

    #[inline(always)]
    fn try_claim(&self, start: u64, count: u64) -> bool {
        let (claim, end) = (&self.ring.control().claim, start.wrapping_add(count));
        // Release: pairs with the acquire in `load_claim`, and with a reader's acquire of `claim`.
        claim.compare_exchange(start, end, Ordering::Release, Ordering::Relaxed).is_ok()
    }

    /// Claims after a lost race or at the limit, or counts the events as dropped.
    #[cold]
    fn claim_slowly(&self, count: u64, mut lost_race: bool) -> Option<u64> {
        let (mut helped, mut pauses) = (false, FIRST_PAUSES);
        loop {
            if std::mem::take(&mut lost_race) {
                (0..pauses).for_each(|_| std::hint::spin_loop());
                pauses = (2 * pauses).min(MOST_PAUSES);
            }
            let start = self.load_claim();
            let end = start.wrapping_add(count);
            if end <= self.cached_limit() || end <= self.refresh_limit(start) {
                if self.try_claim(start, count) {
                    return Some(start);
                }
                lost_race = true;
            } else if !helped {
                // Room may be waiting on slots that were left, and no later emit would get in.
                help(&self.ring, HELP_SLOTS);
                helped = true;
            } else if self.load_claim() == start {
                let control = self.ring.control();
                control.dropped_at.store(start, Ordering::Relaxed);
                // Release: pairs with a reader's acquire of `dropped`, and shows `dropped_at`.
                control.dropped.fetch_add(count, Ordering::Release);
                return None;
            }
        }
    }

    fn refresh_limit(&self, claim: u64) -> u64 {
        let limit = match self.ring.mode() {
            // Acquire: pairs with the release in `publish`. Only finished slots are lapped.
            Mode::Overwrite => {
                let published = self.ring.control().published.load(Ordering::Acquire);
                (published & !Control::BUSY) + self.ring.mask()
            }
            _ => protocol::consumer_limit(&self.ring, claim),
        };
        // A full ring gives the same limit each time; a store would only contend for the line.
        if limit != self.limit.load(Ordering::Relaxed) {
            // Release: pairs with the acquire in `cached_limit`.
            self.limit.store(limit, Ordering::Release);
        }
        limit
    }
}
