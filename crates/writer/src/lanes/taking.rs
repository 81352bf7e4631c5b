//! Taking a lane: building a new one, or taking over one whose thread has ended.
//!
//! This is a thread's set-up. It makes system calls, but it never waits or allocates memory.

use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release};
use ringtap_core::atomic::fence;
use ringtap_core::heap::{BLOCK_WORDS, HeapWord};
use ringtap_core::lanes::timeline::{Head, RecordKind};
use ringtap_core::lanes::{HEADER_WORDS, LaneHeader, LaneWord, open, spans};
use ringtap_core::mapping::WORD;

use super::thread::{self, Owner, ThreadName};
use super::{Lane, Lanes, place};

/// A lane gets a span log only if this much is left afterwards. A span log is large, and timelines
/// for more threads are worth more.
const LEFT_BY_SPAN_LOG: u64 = 256 << 10;

impl Lanes {
    /// Gives `owner` a lane, and returns its index. `has_ended` tells whether a thread is gone.
    ///
    /// Reusing a lane saves memory. But its unread rows would leave the new thread less room, or be
    /// overwritten, so such a lane is the last choice.
    pub(super) fn take(
        &self,
        owner: Owner,
        name: ThreadName,
        has_ended: impl Fn(u32) -> bool,
    ) -> Option<usize> {
        let lane = self
            .take_over(owner, &has_ended, |lane| !lane.has_unread_rows())
            .or_else(|| self.take_new(owner))
            .or_else(|| self.take_over(owner, &has_ended, |_| true))?;
        lane.log_thread_name();
        lane.state.thread_id.store(owner.id().into(), Relaxed);
        lane.show_thread(name);
        Some(lane.index)
    }

    fn take_over(
        &self,
        owner: Owner,
        has_ended: &impl Fn(u32) -> bool,
        is_wanted: impl Fn(&Lane) -> bool,
    ) -> Option<Lane<'_>> {
        for (index, word) in self.owners.iter().enumerate().take(self.places_used()) {
            let old = Owner(word.load(Relaxed));
            let lane = self.lane(index)?;
            // No two live threads have the same id, so an owner with this thread's id has ended.
            if old.0 == 0 || !is_wanted(&lane) || !(old.id() == owner.id() || has_ended(old.id())) {
                continue;
            }
            // Acquire: pairs with the release with which Linux ends a thread, and shows all that the
            // old owner stored.
            fence(Acquire);
            // Relaxed: the exchange only chooses one of the threads that got here.
            if word.compare_exchange(old.0, owner.0, Relaxed, Relaxed).is_ok() {
                step!(OwnedLane);
                return self.built(lane);
            }
        }
        None
    }

    fn take_new(&self, owner: Owner) -> Option<Lane<'_>> {
        // Relaxed: a place with no owner has nothing stored in it.
        let try_own = |word: &ringtap_core::atomic::AtomicU64| {
            word.load(Relaxed) == 0 && word.compare_exchange(0, owner.0, Relaxed, Relaxed).is_ok()
        };
        let index = self.owners.iter().position(try_own)?;
        self.places_used.fetch_max(index as u64 + 1, Relaxed);
        step!(OwnedLane);
        self.built(self.lane(index)?)
    }

    /// Builds `lane` unless it has been built. If there is no room, this gives the place up again.
    fn built<'a>(&'a self, lane: Lane<'a>) -> Option<Lane<'a>> {
        if place(&lane.state.header) == 0 && lane.build().is_none() {
            self.owners[lane.index].store(0, Relaxed);
            return None;
        }
        self.top_up();
        self.lane(lane.index)
    }
}

impl Lane<'_> {
    fn build(&self) -> Option<()> {
        let Lanes { allocator, shape, .. } = self.lanes;
        let heap = self.heap();
        let leave = self.lanes.left_for_kernels() + shape.left_for_shares(0, 0, 0);
        // In a ring without kernels, a lane with no rows would be of no use.
        let core_len = shape.core_len() + if shape.has_kernels() { 0 } else { shape.rows_len() };
        let align = HEADER_WORDS as u64 * WORD;
        // Thousands of names must not leave every later thread without a timeline.
        let lanes = self.index as u64 + 1;
        let block = if shape.has_kernels() && allocator.is_past_limit_that_holds(lanes * core_len) {
            allocator.take_past_limit(core_len, align, self.lanes.left_for_kernels())?
        } else {
            allocator.take_for_lane(core_len, align, self.lanes.left_for_kernels())?
        };
        let header = LaneHeader(heap.block(block)?);
        let link = |word: LaneWord, place: usize, capacity: u64| {
            header[word].store((place / BLOCK_WORDS) as u64, Relaxed);
            header.0[word as usize + 1].store(capacity, Relaxed);
        };
        // The index won't do here, because lanes with lower ones may still be waiting for their pages.
        // The count guards no other data.
        let for_timelines = shape.left_for_timelines(self.lanes.built.fetch_add(1, Relaxed) + 1);
        let take = |len, leave| {
            Some(allocator.take_keeping(len, leave, for_timelines)? as usize * BLOCK_WORDS)
        };
        let after_header = block as usize * BLOCK_WORDS + HEADER_WORDS;
        self.lanes.states.set(self.index, block as usize * BLOCK_WORDS)?;
        self.state.header.store(block * BLOCK_WORDS as u64, Relaxed);

        let mut is_partial = false;
        if shape.has_kernels() {
            self.lanes.lane(self.index)?.add_segment(0, after_header);
            let timeline = after_header + open::segment_words(0);
            link(LaneWord::Timeline, timeline, shape.timeline_records);
        }
        if shape.row_slots > 0 {
            match if shape.has_kernels() {
                take(shape.rows_len(), leave)
            } else {
                Some(after_header)
            } {
                Some(rows) => {
                    link(LaneWord::Rows, rows, shape.row_slots);
                    self.state.rows.store(rows as u64, Relaxed);
                }
                None => is_partial = true,
            }
        }
        if shape.span_log_words > 0 {
            match take(shape.spans_len(), leave + LEFT_BY_SPAN_LOG) {
                Some(slots) => {
                    let log = slots + shape.open_span_slots as usize * spans::SLOT_WORDS;
                    link(LaneWord::OpenSpans, slots, shape.open_span_slots);
                    link(LaneWord::SpanLog, log, shape.span_log_words);
                    self.state.open_spans.store(slots as u64, Relaxed);
                    self.state.span_log.store(log as u64, Relaxed);
                }
                None => is_partial = true,
            }
        }
        if is_partial {
            self.lanes.count(HeapWord::PartialLanes);
        }
        heap[HeapWord::Lanes].fetch_max(self.index as u64 + 1, Relaxed);
        step!(BuiltLane);
        // Release: pairs with the acquire in `heap::follow`, and shows the header.
        heap.lane_link(self.index)?.store(block, Release);
        Some(())
    }

    /// Keeps the name of the lane's previous thread, if it had one, for that thread's records.
    fn log_thread_name(&self) {
        let Some(header) = self.header() else { return };
        if self.thread_id() == 0 || !self.lanes.shape.has_kernels() {
            return;
        }
        for (half, words) in header.thread_name().chunks(2).enumerate() {
            let count = &header[LaneWord::NameRecords];
            count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
            let head = Head::new(RecordKind::ThreadName, half as u64, self.thread_id());
            self.log(head, words[0].load(Relaxed), words[1].load(Relaxed));
        }
    }

    /// Shows the lane's thread to readers under `name`.
    fn show_thread(&self, name: ThreadName) {
        let Some(header) = self.header() else { return };
        let owner = &header[LaneWord::Owner];
        let changed = (owner.load(Relaxed) >> 32).wrapping_add(1) << 32;
        owner.store(changed, Relaxed);
        // Release: pairs with the acquire fence in `LaneHeader::copy_owner`. A reader that sees any
        // of the new name also sees that the old thread has left.
        fence(Release);
        step!(ClearedOwner);
        for (word, part) in header.thread_name().iter().zip(name) {
            word.store(part, Relaxed);
        }
        // Release: pairs with the acquire in `LaneHeader::copy_owner`, and shows the name.
        owner.store(changed | u64::from(self.thread_id()), Release);
    }

    /// Renames the lane's thread. The name is cut to the whole characters that fit in 32 bytes.
    pub(crate) fn set_thread_name(&self, name: &str) {
        let len = name.floor_char_boundary(size_of::<ThreadName>());
        self.show_thread(thread::encode_name(&name.as_bytes()[..len]));
    }
}
