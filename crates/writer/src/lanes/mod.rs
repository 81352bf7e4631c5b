//! The writer's side of the lanes: finding the calling thread's lane, and marking it as busy.
//!
//! A lane has one thread at a time, so recording in it needs no atomic read-modify-write. Whoever
//! can't use a lane uses the *shared path* instead, which is slower but just as exact. That is a
//! thread that found no free lane, or a signal handler that interrupted its thread in mid-record.

#[cfg(all(test, ringtap_loom))]
mod loom_models;
#[cfg(all(test, ringtap_loom))]
pub(crate) mod loom_support;
mod row_window;
mod rows;
mod shape;
mod spans;
mod taking;
pub(crate) mod thread;
mod timeline;

use std::ops::Deref;

use ringtap_core::atomic::AtomicU64;
use ringtap_core::atomic::Ordering::Relaxed;
use ringtap_core::heap::{BLOCK, Heap, HeapWord, first_block};
use ringtap_core::lanes::{HEADER_WORDS, LaneHeader, open};
use ringtap_core::mapping::Region;
use ringtap_core::pointers::Pointers;
pub(crate) use shape::Shape;
pub(crate) use spans::SpanSlot;
pub(crate) use timeline::OpenSlot;

use self::thread::{Busy, Owner};
use crate::heap::{Allocator, GrowthLimits};
use crate::process::{self, Generation};

/// The low bits of [`Busy::current`], which hold a lane's index.
const INDEX_BITS: u32 = 16;
/// The index that a thread has in a ring where it got no lane.
const NO_LANE: u64 = (1 << INDEX_BITS) - 1;

/// The words at the start of a lane: its header and, if it has a timeline, its first segment.
const START_WORDS: usize = HEADER_WORDS + open::segment_words(0);

/// One ring's lanes, and the heap that they are in.
#[derive(Debug)]
pub(crate) struct Lanes {
    /// Differs from that of every other ring that the process has had, unlike an address. Its low
    /// [`INDEX_BITS`] are zeroes.
    key: u64,
    /// Each lane's first words, with its state.
    states: Pointers<START_WORDS, LaneState>,
    allocator: Allocator,
    shape: Shape,
    /// Each lane's [`Owner`], or 0.
    owners: Box<[AtomicU64]>,
    /// How many places at the start of `owners` may be in use.
    places_used: AtomicU64,
    /// How many lanes have got their header and their timeline.
    built: AtomicU64,
    /// The number of kernels, and the bytes that their shares and their shared groups have taken.
    /// They only decide how much room to keep.
    kernels: AtomicU64,
    shares_len: AtomicU64,
    groups_len: AtomicU64,
    generation: Generation,
}

/// What a lane's thread keeps in private memory. A place is the index of a word in the heap.
///
/// Only that thread uses these words, so relaxed accesses are enough. The fence in
/// [`Lanes::take_over`] passes them on to the next thread.
#[derive(Debug, Default)]
#[repr(align(128))]
struct LaneState {
    /// The place of the lane's header, or 0 before the lane is built.
    header: AtomicU64,
    thread_id: AtomicU64,
    /// The place of the slot to try first for the next open execution.
    open_hint: AtomicU64,
    searches_to_skip: AtomicU64,
    /// The places of the slots for open spans and of the span log. The log's is 0 if there is none.
    open_spans: AtomicU64,
    span_log: AtomicU64,
    /// The place of the first slot for rows, or 0.
    rows: AtomicU64,
    /// The place of each segment of open executions, or 0.
    segments: [AtomicU64; open::MAX_SEGMENTS],
}

/// A lane that the calling thread may write.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lane<'a> {
    lanes: &'a Lanes,
    start: Option<&'a [AtomicU64; START_WORDS]>,
    state: &'a LaneState,
    index: usize,
}

/// The calling thread's lane. The thread is marked as busy until this is dropped.
#[derive(Debug)]
pub(crate) struct Entered<'a> {
    lane: Lane<'a>,
    _busy: Busy,
}

impl Lanes {
    /// Takes over a new heap, whose first `reserved` bytes have pages.
    pub(crate) fn new(region: Region, reserved: u64, limits: GrowthLimits, shape: Shape) -> Self {
        // The count guards no other data.
        static RINGS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        Self {
            key: RINGS.fetch_add(1, Relaxed) << INDEX_BITS,
            states: Pointers::new(region.clone(), shape.max_lanes as usize),
            allocator: Allocator::new(region, first_block(shape.max_lanes), reserved, limits),
            shape,
            owners: (0..shape.max_lanes).map(|_| AtomicU64::new(0)).collect(),
            places_used: AtomicU64::new(0),
            built: AtomicU64::new(0),
            kernels: AtomicU64::new(0),
            shares_len: AtomicU64::new(0),
            groups_len: AtomicU64::new(0),
            generation: Generation::current(),
        }
    }

    #[inline(always)]
    pub(crate) fn heap(&self) -> Heap<'_> {
        self.allocator.heap()
    }

    /// See [`Allocator::reserved_heap`].
    #[inline(always)]
    pub(crate) fn reserved_heap(&self) -> Heap<'_> {
        self.allocator.reserved_heap()
    }

    /// Reads the heap as another process would. Returns `None` if something has damaged it.
    pub(crate) fn read<T, E>(&self, read: impl Fn(Heap) -> Result<T, E>) -> Option<T> {
        loop {
            let heap = self.reserved_heap();
            let result = read(heap);
            // A link can lead past the part that was reserved when the reading began.
            if result.is_ok() || heap.words().len() == self.reserved_heap().words().len() {
                return result.ok();
            }
        }
    }

    pub(crate) fn region(&self) -> &Region {
        self.allocator.region()
    }

    /// Returns whether this process was forked from the one that created the ring. The answer is
    /// right even in a fork handler of the host's.
    pub(crate) fn is_inherited(&self) -> bool {
        process::detect_fork_early();
        self.generation.is_inherited()
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Returns how many lanes, counted from the first, may be in use.
    pub(crate) fn places_used(&self) -> usize {
        self.places_used.load(Relaxed) as usize
    }

    /// Returns the calling thread's lane, and takes one if this is the thread's first record.
    /// Returns `None` if the caller must use the shared path.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Option<Entered<'_>> {
        self.enter_again().or_else(|| if self.select() { self.enter_again() } else { None })
    }

    /// Returns the calling thread's lane if the thread used this ring last, and is not busy.
    #[inline(always)]
    pub(crate) fn enter_again(&self) -> Option<Entered<'_>> {
        let busy = Busy::mark()?;
        // Another ring's key and `NO_LANE` both give an index that is out of bounds.
        let lane = self.lane((busy.current() ^ self.key) as usize)?;
        Some(Entered { lane, _busy: busy })
    }

    /// Marks the calling thread as busy, and passes `work` the index that [`enter_again`] would use.
    /// The index is past [`Shape::max_lanes`] unless the thread has a lane in this ring, and used it last.
    ///
    /// [`enter_again`]: Self::enter_again
    #[inline(always)]
    pub(crate) fn with_index<T>(&self, work: impl FnOnce(usize) -> T) -> Option<T> {
        let busy = Busy::mark()?;
        Some(work((busy.current() ^ self.key) as usize))
    }

    #[inline(always)]
    fn lane(&self, index: usize) -> Option<Lane<'_>> {
        let entry = self.states.entries().get(index)?;
        Some(Lane { lanes: self, start: entry.words(), state: &entry.value, index })
    }

    /// Makes this the ring that the calling thread used last. Returns whether it has a lane here.
    #[inline(never)]
    fn select(&self) -> bool {
        process::detect_fork_early();
        let Some(busy) = Busy::mark().filter(|busy| busy.current() != self.key | NO_LANE) else {
            return false;
        };
        let serial = thread::serial();
        let is_own = |owner: &AtomicU64| Owner(owner.load(Relaxed)).serial() == serial;
        let index = self.owners.iter().take(self.places_used()).position(is_own);
        let index = index.or_else(|| self.set_up_thread());
        busy.set_current(self.key | index.map_or(NO_LANE, |index| index as u64));
        index.is_some()
    }

    /// Takes a lane for the calling thread. A thread that gets none never tries again, because that
    /// would take system calls, and would let its later rows overtake its earlier ones.
    #[cold]
    fn set_up_thread(&self) -> Option<usize> {
        if thread::was_refused(self.key) || self.is_inherited() {
            return None;
        }
        if self.shape.span_log_words > 0 {
            // A thread's first id takes a seed from Linux.
            crate::random::next_id();
        }
        let owner = Owner::of_this_thread();
        let index = owner.and_then(|it| self.take(it, thread::own_name(), thread::has_ended));
        if index.is_none() {
            thread::remember_refusal(self.key);
            self.count(HeapWord::ThreadsWithoutLane);
        }
        index
    }

    /// Adds 1 to one of the heap's counts of what there was no room for.
    #[cold]
    pub(crate) fn count(&self, counter: HeapWord) {
        // Relaxed: the count guards no other data.
        self.heap()[counter].fetch_add(1, Relaxed);
    }

    /// Takes a block for a name, and reserves room for what recording under that name will take.
    /// This is set-up, so it may make system calls.
    pub(crate) fn take_for_name(&self, len: u64, is_kernel: bool) -> Option<u64> {
        let kernels = self.kernels.load(Relaxed) + u64::from(is_kernel);
        // A kernel may use half of the room that is kept for kernels. Marks and values use none.
        let for_kernels = self.shape.left_for_kernels(kernels, self.groups_len.load(Relaxed));
        let leave = for_kernels / if is_kernel { 2 } else { 1 };
        let block = self.allocator.take_past_limit(len, BLOCK, leave)?;
        self.kernels.fetch_add(is_kernel.into(), Relaxed);
        self.top_up();
        Some(block)
    }

    /// Takes a block for a kernel's shared totals, with no system call.
    pub(crate) fn take_for_totals(&self, len: u64) -> Option<u64> {
        let block = self.allocator.take(len, BLOCK, 0)?;
        self.groups_len.fetch_add(len, Relaxed);
        Some(block)
    }

    /// Takes a block for a lane that is already in use, with no system call.
    pub(crate) fn take_for_lane(&self, len: u64) -> Option<u64> {
        let leave = self.left_for_kernels() + self.shape.left_by_shares(self.places_used() as u64);
        let block = self.allocator.take(len, BLOCK, leave)?;
        self.shares_len.fetch_add(len, Relaxed);
        Some(block)
    }

    fn left_for_kernels(&self) -> u64 {
        self.shape.left_for_kernels(self.kernels.load(Relaxed), self.groups_len.load(Relaxed))
    }

    fn top_up(&self) {
        let kernels = self.kernels.load(Relaxed);
        let lanes = self.places_used() as u64;
        let for_shares = self.shape.left_for_shares(kernels, lanes, self.shares_len.load(Relaxed));
        self.allocator
            .top_up(self.left_for_kernels(), for_shares + self.shape.left_by_shares(lanes));
    }
}

impl<'a> Lane<'a> {
    #[inline(always)]
    pub(crate) fn lanes(&self) -> &'a Lanes {
        self.lanes
    }

    #[inline(always)]
    pub(crate) fn heap(&self) -> Heap<'a> {
        self.lanes.heap()
    }

    /// Returns the lane's place in the lane table.
    #[inline(always)]
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    #[inline(always)]
    pub(crate) fn thread_id(&self) -> u32 {
        self.state.thread_id.load(Relaxed) as u32
    }

    #[inline(always)]
    fn header(&self) -> Option<LaneHeader<'a>> {
        self.start?.first_chunk().map(LaneHeader)
    }
}

/// Loads a place from a lane's private state. The cast lets the compiler drop checks for overflow.
#[inline(always)]
fn place(word: &AtomicU64) -> usize {
    word.load(Relaxed) as u32 as usize
}

impl<'a> Deref for Entered<'a> {
    type Target = Lane<'a>;

    #[inline(always)]
    fn deref(&self) -> &Lane<'a> {
        &self.lane
    }
}
