//! Hands out the blocks of a ring's heap, and reserves more pages for it.
//!
//! Taking a block never waits and makes no system call. Only set-up reserves pages, so it reserves
//! some more than it needs, for the blocks that recording will take later. Everything here is
//! async-signal-safe.

use std::ffi::CString;

use ringtap_core::atomic::AtomicU64;
use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release};
use ringtap_core::heap::{BLOCK, Heap, HeapWord};
use ringtap_core::mapping::{Region, WORD, reserve_pages};
use ringtap_core::pointers::Prefix;
use ringtap_core::sparse::PAGE;

/// The heap grows by multiples of this, so that most new names need no system call.
const GROWTH_STEP: u64 = 64 << 10;

/// What stops a heap from growing, besides the length of its section.
#[derive(Debug, Clone, Default)]
pub(crate) struct GrowthLimits {
    /// The most bytes that the heap may reserve for the sake of lanes. Names may take it further.
    pub(crate) for_lanes: u64,
    /// The ring's directory.
    pub(crate) directory: CString,
    /// The bytes that must stay free in the directory's file system, for the workload's own files.
    pub(crate) keep_free: u64,
}

#[derive(Debug)]
pub(crate) struct Allocator {
    /// The words that have pages.
    with_pages: Prefix,
    /// The bytes that have been handed out. This and `reserved` are private, so that no bytes in
    /// the file can make the writer hand out a hole.
    used: AtomicU64,
    reserved: AtomicU64,
    limits: GrowthLimits,
}

impl Allocator {
    /// Takes over a new heap, whose first `reserved` bytes have pages.
    pub(crate) fn new(
        region: Region,
        first_block: u64,
        reserved: u64,
        limits: GrowthLimits,
    ) -> Self {
        let used = AtomicU64::new(first_block * BLOCK);
        let with_pages = Prefix::new(region);
        with_pages.extend_to((reserved / WORD) as usize);
        Self { with_pages, used, reserved: AtomicU64::new(reserved), limits }
    }

    #[inline(always)]
    pub(crate) fn heap(&self) -> Heap<'_> {
        Heap::of_writer(self.region().words())
    }

    /// Returns the part of the heap that has pages. A link that comes from the file must be followed
    /// within this, because another process can make it lead to a hole. Call it after loading the link.
    #[inline(always)]
    pub(crate) fn reserved_heap(&self) -> Heap<'_> {
        Heap::of_writer(self.with_pages.words())
    }

    #[inline(always)]
    pub(crate) fn region(&self) -> &Region {
        self.with_pages.region()
    }

    /// Takes `len` bytes of zeroes at a multiple of `align`, and returns their block number. Returns
    /// `None` if that would leave fewer than `leave` reserved bytes.
    pub(crate) fn take(&self, len: u64, align: u64, leave: u64) -> Option<u64> {
        self.take_within(len, align, leave, u64::MAX)
    }

    /// Does what [`take`](Self::take) does, as if no more than `most` bytes were reserved.
    fn take_within(&self, len: u64, align: u64, leave: u64, most: u64) -> Option<u64> {
        // Acquire: pairs with the release in `grow`. A reader that follows a link to this block then
        // sees a `Reserved` that covers it.
        let reserved = self.reserved.load(Acquire).min(most);
        let bump = |used: u64| {
            let end = used.next_multiple_of(align) + len.next_multiple_of(BLOCK);
            (end + leave <= reserved).then_some(end)
        };
        // Relaxed: the blocks were never used, so there is nothing to see.
        let used = self.used.fetch_update(Relaxed, Relaxed, bump).ok()?;
        Some(used.next_multiple_of(align) / BLOCK)
    }

    /// Does what [`take`](Self::take) does, but first reserves more pages if they are needed and
    /// the limit for lanes allows it.
    pub(crate) fn take_for_lane(&self, len: u64, align: u64, leave: u64) -> Option<u64> {
        self.take_growing(len, align, leave, self.limits.for_lanes, u64::MAX)
    }

    /// Does what [`take_for_lane`](Self::take_for_lane) does, if later lanes could then still take
    /// `keep` bytes. Unlike the bytes of `leave`, those need not be reserved yet.
    pub(crate) fn take_keeping(&self, len: u64, leave: u64, keep: u64) -> Option<u64> {
        let most = self.limits.for_lanes.max(self.reserved.load(Relaxed)).saturating_sub(keep);
        self.take_growing(len, BLOCK, leave, self.limits.for_lanes, most)
    }

    /// Does what [`take_for_lane`](Self::take_for_lane) does, without that limit.
    pub(crate) fn take_past_limit(&self, len: u64, align: u64, leave: u64) -> Option<u64> {
        self.take_growing(len, align, leave, u64::MAX, u64::MAX)
    }

    /// Returns whether names have taken the heap past the limit for lanes, and `len` bytes by
    /// themselves would be within that limit.
    pub(crate) fn is_past_limit_that_holds(&self, len: u64) -> bool {
        (len..self.reserved.load(Relaxed)).contains(&self.limits.for_lanes)
    }

    /// Does what [`take_within`](Self::take_within) does, and reserves pages for that up to `limit`.
    fn take_growing(&self, len: u64, align: u64, leave: u64, limit: u64, most: u64) -> Option<u64> {
        // A retry means that another thread has taken the new pages, which can't go on for ever.
        loop {
            if let Some(block) = self.take_within(len, align, leave, most) {
                return Some(block);
            }
            let needed = self.used.load(Relaxed) + align + len + BLOCK + leave;
            if needed > most || needed > self.ceiling(limit) || !self.grow(needed, limit) {
                return None;
            }
        }
    }

    /// Reserves pages until `for_names` bytes are unused, and then `for_lanes` bytes more, as far as
    /// the limits allow.
    pub(crate) fn top_up(&self, for_names: u64, for_lanes: u64) {
        let needed = self.used.load(Relaxed) + for_names;
        let usual = self.limits.for_lanes;
        let limit = if needed <= usual { usual } else { needed.next_multiple_of(GROWTH_STEP) };
        if needed + for_lanes > self.reserved.load(Relaxed) {
            let limit = self.ceiling(limit);
            self.grow((needed + for_lanes).min(limit), limit);
        }
    }

    /// Returns how far the heap could grow now.
    fn ceiling(&self, limit: u64) -> u64 {
        let reserved = self.reserved.load(Relaxed);
        let limit = limit.min(self.region().words().len() as u64 * WORD);
        if limit <= reserved {
            return reserved;
        }
        // Some file systems don't report their size. `reserve_pages` still fails cleanly on those.
        let space = rustix::fs::statvfs(&*self.limits.directory).ok().filter(|it| it.f_blocks > 0);
        let available = space.map_or(u64::MAX, |it| it.f_bavail.saturating_mul(it.f_frsize));
        let allowed = available.saturating_sub(self.limits.keep_free);
        limit.min(reserved.saturating_add(allowed)) / PAGE * PAGE
    }

    /// Reserves pages up to at least `needed` bytes, and returns whether that succeeded. Threads may
    /// race here, because reserving a page twice is harmless.
    fn grow(&self, needed: u64, limit: u64) -> bool {
        let words = self.region().words();
        let start = self.reserved.load(Relaxed);
        let limit = limit.min(words.len() as u64 * WORD) / PAGE * PAGE;
        let end = needed.next_multiple_of(GROWTH_STEP).min(limit);
        if end > start {
            let new = words.get((start / WORD) as usize..(end / WORD) as usize);
            if !new.is_some_and(reserve_pages) {
                return false;
            }
            self.heap()[HeapWord::Reserved].fetch_max(end, Relaxed);
            self.with_pages.extend_to((end / WORD) as usize);
            // Release: pairs with the acquire in `take`.
            self.reserved.fetch_max(end, Release);
        }
        end.max(start) >= needed
    }
}
