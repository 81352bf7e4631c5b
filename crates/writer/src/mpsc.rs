//! The multi-producer writer. An event or a batch normally costs one atomic read-modify-write.
//!
//! A thread claims positions, writes their slots, and commits them with a stamp. That is all that
//! ringtap's readers need.
//!
//! NIXL's readers look only at `write_pos`, which must advance in order. The thread whose claim
//! starts at `published` advances it. Any other thread stamps its slot as LEFT instead of waiting,
//! and whichever thread next calls [`help`] publishes that slot.
//!
//! With lanes on, all that is only the shared path, and a thread writes to its own lane instead.

use std::path::Path;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use ringtap_core::atomic::{AtomicU64, Ordering};
use ringtap_core::control::Control;
use ringtap_core::shared::SharedRing;
use ringtap_core::stamp::Stamp;

use crate::file::RingFile;
use crate::lanes::Lanes;
use crate::publish::{flush, help, publish};
use crate::{Category, Error, Event, Mode, Name, Options, Outcome, SpscWriter, env, protocol};

/// How many slots an emit publishes from a backlog that other threads caused.
const HELP_SLOTS: u64 = 64;
/// How many times a thread spins after it first loses the race for a claim. The number doubles with
/// each further loss, up to [`MAX_BACKOFF_SPINS`].
///
/// Each change of writing thread moves three cache lines, so the loser waits long enough for the
/// winner to write several events. crossbeam's backoff starts too short for that.
const FIRST_BACKOFF_SPINS: u32 = 128;
const MAX_BACKOFF_SPINS: u32 = 512;

/// A lock-free writer that any number of threads share. Clones write to the same ring.
///
/// Each thread's events keep their order. The ring is closed when the last clone is dropped, or
/// when the process exits.
#[derive(Debug, Clone)]
pub struct MpscWriter(Option<Arc<Shared>>);

#[derive(Debug)]
struct Shared {
    ring: SharedRing,
    /// The highest position at which a claim may end. Threads that race to refresh this limit can
    /// leave it too low, but never too high.
    limit: CachePadded<AtomicU64>,
    /// The ring's lanes, if rows go to them.
    row_lanes: Option<Arc<Lanes>>,
    file: Option<RingFile>,
}

impl MpscWriter {
    pub(crate) fn with_file(file: RingFile) -> Self {
        Self::new(file.ring().clone(), Some(file))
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
    pub const fn disabled() -> Self {
        Self(None)
    }

    /// Returns a writer for a new ring that has no file. This is for loom models and tests.
    #[doc(hidden)]
    pub fn over(ring: SharedRing) -> Self {
        Self::new(ring, None)
    }

    fn new(ring: SharedRing, file: Option<RingFile>) -> Self {
        let limit = CachePadded::new(AtomicU64::new(ring.mask()));
        let lanes = file.as_ref().and_then(RingFile::lanes);
        let row_lanes = lanes.filter(|lanes| lanes.shape().row_slots > 0).cloned();
        Self(Some(Arc::new(Shared { ring, limit, row_lanes, file })))
    }

    /// Writes one event.
    #[inline(always)]
    pub fn emit(&self, category: Category, name: Name, value: u64) -> Outcome {
        let Some(shared) = &self.0 else { return Outcome::Disabled };
        let event = Event::new(category, name, value);
        match &shared.row_lanes {
            None => shared.push(&event, &[]),
            Some(lanes) if lanes.try_push_row(&event) => Outcome::Written,
            Some(lanes) => shared.push_to_lane(lanes, Event::new(category, name, value), &[]),
        }
    }

    /// Writes a batch of events. Readers see the whole batch or none of it, with no other thread's
    /// events in between.
    ///
    /// A batch of more than `capacity - 1` events never fits, so it is always dropped. With lanes on,
    /// the same goes for a batch of more events than a lane holds.
    #[inline]
    pub fn emit_batch(&self, events: &[Event]) -> Outcome {
        match (&self.0, events.split_first()) {
            (Some(shared), Some((first, later))) => match &shared.row_lanes {
                None => shared.push(first, later),
                Some(lanes) => shared.push_to_lane(lanes, *first, later),
            },
            (Some(_), None) => Outcome::Written,
            (None, _) => Outcome::Disabled,
        }
    }

    /// Does now the set-up that the calling thread's first record would do, so that no record of
    /// this thread makes a system call. Returns whether the thread has a lane.
    ///
    /// It covers the ring's kernels and spans too. A ring that holds only events, with lanes off,
    /// needs no set-up and has no lanes.
    pub fn prepare_thread(&self) -> bool {
        self.lanes().is_some_and(|lanes| lanes.enter().is_some())
    }

    /// Sets the name under which the calling thread appears in the ring's timeline. It is cut to 32
    /// bytes. The default is the name that Linux had for the thread at its first record.
    pub fn set_thread_name(&self, name: &str) {
        if let Some(lane) = self.lanes().and_then(|lanes| lanes.enter()) {
            lane.set_thread_name(name);
        }
    }

    /// Returns whether an emit takes a lane. The Python package then names the thread first.
    #[doc(hidden)]
    #[inline]
    pub fn has_row_lanes(&self) -> bool {
        self.0.as_ref().is_some_and(|shared| shared.row_lanes.is_some())
    }

    /// Creates a separate ring for one busy thread, so that it never contends with other threads.
    ///
    /// The new ring has this ring's options. Its name is this ring's name followed by `.t1`, `.t2`
    /// and so on. If this writer is disabled, the returned writer is disabled too.
    pub fn for_this_thread(&self) -> Result<SpscWriter, Error> {
        match self.file() {
            Some(file) => SpscWriter::create(&file.options_for_a_thread()),
            None => Ok(SpscWriter::disabled()),
        }
    }

    /// Brings `write_pos` up to date for NIXL's readers. ringtap's readers never need this.
    ///
    /// After a race between threads, `write_pos` can lag until the next emit, or until the ring is
    /// closed.
    pub fn flush(&self) {
        if let Some(shared) = &self.0 {
            flush(&shared.ring);
        }
    }

    /// Returns how many events could be written now without dropping any, provided that no other
    /// thread writes first. With lanes on, this is the room in the calling thread's lane.
    pub fn room(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| {
            let lane = shared.row_lanes.as_ref().and_then(|lanes| lanes.enter());
            if let Some(room) = lane.and_then(|lane| lane.room_for_rows()) {
                return room;
            }
            flush(&shared.ring);
            let claim = shared.load_claim();
            shared.refresh_limit(claim).saturating_sub(claim)
        })
    }

    /// Returns how many events have been dropped. This excludes the events that were overwritten in
    /// overwrite mode, which readers count.
    pub fn dropped(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| {
            let in_lanes = shared.row_lanes.as_ref().map_or(0, |lanes| lanes.dropped_rows());
            shared.ring.control().dropped.load(Ordering::Relaxed).saturating_add(in_lanes)
        })
    }

    /// Returns whether the writer has a ring. A disabled writer has none.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.0.is_some()
    }

    /// Returns whether this process inherited the writer through `fork`. An inherited writer
    /// discards everything.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.file().is_some_and(RingFile::is_inherited)
    }

    /// Returns the path at which the ring was created, or `None` if the writer is disabled.
    pub fn path(&self) -> Option<&Path> {
        self.file().map(RingFile::path)
    }

    pub(crate) fn count_abandoned(&self) {
        if let Some(file) = self.file() {
            file.count_abandoned();
        }
    }

    pub(crate) fn lanes(&self) -> Option<&Arc<Lanes>> {
        self.file()?.lanes()
    }

    pub(crate) fn file(&self) -> Option<&RingFile> {
        self.0.as_ref()?.file.as_ref()
    }
}

impl Shared {
    /// Writes a batch to the calling thread's lane, or by the shared path if it can't use one.
    #[inline(never)]
    fn push_to_lane(&self, lanes: &Lanes, first: Event, later: &[Event]) -> Outcome {
        let outcome = lanes.enter().and_then(|lane| lane.push_rows(&first, later));
        outcome.unwrap_or_else(|| self.push(&first, later))
    }

    /// Writes a batch that consists of `first` and then `later`.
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
        // Acquire: pairs with the release in `publish`, so that `write_pos` is stored in order. No
        // helper can pass a slot before it is stamped. So if this slot is the next to be published,
        // only this thread can publish it.
        if ring.control().published.load(Ordering::Acquire) == start {
            slot.seal(first, Stamp::first(start));
            step!(Committed);
            let end = start.wrapping_add(count);
            publish(ring, end);
            // If later events were committed while this thread was delayed, publish them too.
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
        // Acquire: pairs with the release in `try_claim`. `refresh_limit` then sees the cursor
        // value that allowed this claim, or a later value.
        self.ring.control().claim.load(Ordering::Acquire)
    }

    #[inline(always)]
    fn cached_limit(&self) -> u64 {
        // Acquire: pairs with the release in `refresh_limit`. The thread that stored the limit saw
        // that the slots before it are free, and now this thread sees that too.
        self.limit.load(Ordering::Acquire)
    }

    #[inline(always)]
    fn try_claim(&self, start: u64, count: u64) -> bool {
        let claim = &self.ring.control().claim;
        let end = start.wrapping_add(count);
        // Release: pairs with the acquire in `load_claim`, and with a reader's acquire of `claim`.
        claim.compare_exchange(start, end, Ordering::Release, Ordering::Relaxed).is_ok()
    }

    /// Claims `count` positions after the fast path has lost a race or reached the limit.
    ///
    /// Returns the first position. If the ring is full, counts the events as dropped and returns
    /// `None`.
    #[cold]
    fn claim_slowly(&self, count: u64, mut lost_race: bool) -> Option<u64> {
        let mut helped = false;
        let mut spins = FIRST_BACKOFF_SPINS;
        loop {
            if lost_race {
                lost_race = false;
                for _ in 0..spins {
                    std::hint::spin_loop();
                }
                spins = (2 * spins).min(MAX_BACKOFF_SPINS);
            }
            let start = self.load_claim();
            let end = start.wrapping_add(count);
            if end <= self.cached_limit() || end <= self.refresh_limit(start) {
                if self.try_claim(start, count) {
                    return Some(start);
                }
                lost_race = true;
            } else if !helped {
                // The ring may be full only because LEFT slots have not been published. No later
                // emit could claim a slot and then help, so help now.
                help(&self.ring, HELP_SLOTS);
                helped = true;
            } else if self.load_claim() == start {
                let control = self.ring.control();
                control.dropped_at.store(start, Ordering::Relaxed);
                // Release: pairs with a reader's acquire of `dropped`, and makes `dropped_at`
                // visible.
                control.dropped.fetch_add(count, Ordering::Release);
                return None;
            }
        }
    }

    /// Recomputes the limit from the ring's cursors, caches it, and returns it.
    fn refresh_limit(&self, claim: u64) -> u64 {
        let limit = match self.ring.mode() {
            // Acquire: pairs with the release in `publish`. Only finished slots are overwritten.
            Mode::Overwrite => {
                let published = self.ring.control().published.load(Ordering::Acquire);
                (published & !Control::BUSY) + self.ring.mask()
            }
            _ => protocol::consumer_limit(&self.ring, claim),
        };
        // While the ring is full the limit doesn't change, and storing it again would only cause
        // contention for its cache line.
        if limit != self.limit.load(Ordering::Relaxed) {
            // Release: pairs with the acquire in `cached_limit`.
            self.limit.store(limit, Ordering::Release);
        }
        limit
    }
}
