//! Recording in a lane's share of a kernel's totals. `ringtap_core::kernels::share` describes the
//! words, and how a reset reaches them.
//!
//! Only the lane's thread adds to a share, so each change is a load and a store.

use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release};
use ringtap_core::atomic::{AtomicU64, fence};
use ringtap_core::heap::{BLOCK_WORDS, Heap};
use ringtap_core::kernels::share::{BANK_WORDS, RETIRED_WORDS, SHARE_WORDS, ShareWord, State};
use ringtap_core::kernels::{
    COARSE_BUCKETS, EntryWord, GROUP_BUCKETS, Share, Totals, coarse_bucket,
};
use ringtap_core::mapping::WORD;
use ringtap_core::pointers::Pointers;
use ringtap_model::histogram::group_and_offset_of;

use crate::lanes::{Lane, Lanes};

/// Where one kernel's totals are. It is kept in private memory.
#[derive(Debug)]
pub(crate) struct KernelBlocks {
    /// The [`State`] of a share that is ready, which holds the number of resets. The file has that
    /// number too, but beside words that other threads change.
    ready: AtomicU64,
    /// Each lane's share.
    shares: Pointers<SHARE_WORDS>,
    totals: u64,
}

#[inline(always)]
fn add(word: &AtomicU64, amount: u64) {
    word.store(word.load(Relaxed).saturating_add(amount), Relaxed);
}

#[inline(always)]
pub(super) fn raise(word: &AtomicU64, value: u64) {
    if value > word.load(Relaxed) {
        word.store(value, Relaxed);
    }
}

/// Stores `value` unless the word has it already, as most words of a histogram do.
fn change(word: &AtomicU64, value: u64) {
    if word.load(Relaxed) != value {
        word.store(value, Relaxed);
    }
}

impl KernelBlocks {
    /// `totals` is the block of the kernel's shared totals.
    pub(crate) fn new(lanes: &Lanes, totals: u64) -> Self {
        let shares = Pointers::new(lanes.region().clone(), lanes.shape().max_lanes as usize);
        Self { ready: AtomicU64::new(State::new(0, 0).0), shares, totals }
    }

    #[inline]
    pub(crate) fn totals<'a>(&self, heap: Heap<'a>) -> Option<Totals<'a>> {
        Totals::at(heap, self.totals)
    }

    /// Returns the shares that the lanes have made so far.
    pub(super) fn shares<'a>(&'a self, lanes: &'a Lanes) -> impl Iterator<Item = Share<'a>> {
        let pointers = self.shares.entries().iter().take(lanes.places_used());
        pointers.filter_map(|pointer| Some(Share { words: pointer.words()? }))
    }

    /// Makes the shares stale. Call it after resetting the shared totals, on one thread at a time.
    pub(crate) fn note_reset(&self) {
        // Release: pairs with the acquire fence in `prepare_share`. A reader that sees a share of
        // the new period then sees that the shared totals were reset.
        self.ready.store(self.ready.load(Relaxed) + State::new(1, 0).0, Release);
    }

    /// Returns the share of the lane at `index`, if it exists and is not stale.
    #[inline(always)]
    pub(super) fn ready_share(&self, index: usize) -> Option<Share<'_>> {
        let share = Share { words: self.shares.entries().get(index)?.words()? };
        let state = State(share[ShareWord::State].load(Relaxed));
        state.is_ready(State(self.ready.load(Relaxed))).then_some(share)
    }

    /// Returns the lane's share, and first makes it ready if need be. Returns `None` if there is no
    /// room for that.
    #[inline(always)]
    pub(super) fn share(&self, lane: &Lane) -> Option<Share<'_>> {
        self.ready_share(lane.index()).or_else(|| self.prepare_share(lane.lanes(), lane.index()))
    }

    /// Adds an execution to the lane's share. Returns `false` if it must go to the shared totals.
    pub(crate) fn record_execution(&self, lane: &Lane, ns: u64, success: bool) -> bool {
        let Some(share) = self.share(lane) else { return false };
        add_group_for(lane.lanes(), share, ns);
        try_add_execution(lane.lanes(), share, ns, success)
    }

    /// Adds a message to the lane's share. Returns `false` if it must go to the shared totals.
    #[inline]
    pub(crate) fn record_message(&self, lane: &Lane, bytes: u64, now_ns: u64) -> bool {
        let Some(share) = self.share(lane) else { return false };
        share[ShareWord::LastMessageNs].store(now_ns, Relaxed);
        add(&share[ShareWord::MessageBytes], bytes);
        add(&share[ShareWord::Messages], 1);
        true
    }

    /// Makes the share of the lane at `index`, or retires its stale totals.
    #[cold]
    fn prepare_share(&self, lanes: &Lanes, index: usize) -> Option<Share<'_>> {
        let ready = State(self.ready.load(Relaxed));
        // Acquire: pairs with the release in `note_reset`.
        fence(Acquire);
        match self.shares.entries().get(index)?.words() {
            None => self.make_share(lanes, index, ready),
            Some(words) => retire(lanes, Share { words }, ready).map(|()| Share { words }),
        }
    }

    fn make_share(&self, lanes: &Lanes, index: usize, ready: State) -> Option<Share<'_>> {
        let newest = self.totals(lanes.heap())?.entry;
        let block = lanes.take_for_lane(SHARE_WORDS as u64 * WORD)?;
        let share = Share { words: self.shares.set(index, block as usize * BLOCK_WORDS)? };
        share[ShareWord::State].store(ready.0, Relaxed);
        step!(FilledShare);
        let link = |previous| {
            share[ShareWord::Previous].store(previous, Relaxed);
            Some(block)
        };
        // Release: pairs with the acquire in `heap::follow`, and shows this share. The exchange
        // continues the earlier releases, so it shows the earlier shares too.
        let _ = newest[EntryWord::NewestShare].fetch_update(Release, Relaxed, link);
        Some(share)
    }
}

/// Adds an execution to a share that is ready. Returns `false` if the share lacks its group.
#[inline(always)]
pub(super) fn try_add_execution(lanes: &Lanes, share: Share, ns: u64, success: bool) -> bool {
    let (group, offset) = group_and_offset_of(ns);
    let Some((link, shift)) = share.group_link(group) else { return false };
    let block = u64::from((link.load(Relaxed) >> shift) as u32);
    if block == 0 {
        return false;
    }
    let heap = lanes.reserved_heap();
    let Some(count) = heap.words().get(block as usize * BLOCK_WORDS + offset) else {
        return false;
    };
    // A sum that would overflow is left to the shared totals, which is quicker than saturating it.
    let Some(total_ns) = share[ShareWord::TotalNs].load(Relaxed).checked_add(ns) else {
        return false;
    };
    share[ShareWord::TotalNs].store(total_ns, Relaxed);
    raise(&share[ShareWord::FlippedMinNs], !ns);
    raise(&share[ShareWord::MaxNs], ns);
    if !success {
        add(&share[ShareWord::Failed], 1);
    }
    step!(AddedTime);
    // Release: pairs with the acquire fence after a reader copies the groups, and shows the time.
    count.store(count.load(Relaxed).wrapping_add(1), Release);
    step!(CountedExecution);
    true
}

/// Gives a share the group for a duration of `ns`, if it lacks that group and there is room.
fn add_group_for(lanes: &Lanes, share: Share, ns: u64) {
    if let Some((link, shift)) = share.group_link(group_and_offset_of(ns).0)
        && (link.load(Relaxed) >> shift) as u32 == 0
        && let Some(block) = lanes.take_for_lane(GROUP_BUCKETS as u64 * WORD)
    {
        // Release: pairs with the acquire in `heap::follow`, and shows that the block is reserved.
        link.store(link.load(Relaxed) | block << shift, Release);
    }
}

/// Moves a stale share's live totals into its retired ones, and starts the period of `ready`.
/// Without room for the banks the share stays stale, and readers go on taking it as retired.
fn retire(lanes: &Lanes, share: Share, ready: State) -> Option<()> {
    let mut block = share[ShareWord::Retired].load(Relaxed);
    if block == 0 {
        block = lanes.take_for_lane(2 * BANK_WORDS as u64 * WORD)?;
        // Release: pairs with the acquire in `heap::follow`, and shows that the block is reserved.
        share[ShareWord::Retired].store(block, Release);
    }
    let heap = lanes.reserved_heap();
    let old_bank = State(share[ShareWord::State].load(Relaxed)).bank();
    let bank_at = |bank: usize| {
        heap.words_at::<BANK_WORDS>(block as u32 as usize * BLOCK_WORDS + bank * BANK_WORDS)
    };
    let old = bank_at(old_bank)?;
    let new = bank_at(1 - old_bank)?;
    let groups = || {
        let words = |(group, block)| Some((group, heap.block::<GROUP_BUCKETS>(block)?));
        share.groups().filter_map(words)
    };

    let mut sums = old.each_ref().map(|word| word.load(Relaxed));
    let mut add_to = |index: usize, live: &AtomicU64| {
        sums[index] = sums[index].saturating_add(live.load(Relaxed));
    };
    for (group, counts) in groups() {
        for (bucket, count) in (group * GROUP_BUCKETS..).zip(counts) {
            add_to(coarse_bucket(bucket), count);
        }
    }
    for (index, (live, ..)) in (COARSE_BUCKETS..).zip(RETIRED_WORDS) {
        add_to(index, &share[live]);
    }
    // A reader may still be copying this bank from before the last switch. The fence after that
    // switch makes such a reader see it.
    for (word, sum) in new.iter().zip(sums) {
        change(word, sum);
    }
    step!(FilledBank);

    let ready = ready.0 | (1 - old_bank) as u64;
    // Release: pairs with the acquire in `Share::copy`, and shows the new bank.
    share[ShareWord::State].store(ready | State::CLEARING, Release);
    // Release: pairs with the acquire fence in `Share::copy`. A reader that has copied any of the
    // zeroes below sees the switch.
    fence(Release);
    step!(SwitchedBank);
    for count in groups().flat_map(|(_, counts)| counts) {
        change(count, 0);
    }
    step!(ClearedBuckets);
    let extremes = [ShareWord::FlippedMinNs, ShareWord::MaxNs];
    for word in RETIRED_WORDS.map(|(live, ..)| live).into_iter().chain(extremes) {
        change(&share[word], 0);
    }
    // Release: pairs with the acquire in `Share::copy`, and shows the zeroes.
    share[ShareWord::State].store(ready, Release);
    Some(())
}
