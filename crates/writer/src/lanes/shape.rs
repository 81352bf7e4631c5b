//! The sizes of a ring's lanes, and how much heap they and the names need.

use ringtap_core::heap::{BLOCK, MAX_LEN, first_block};
use ringtap_core::lanes::rows::ROW_WORDS;
use ringtap_core::lanes::timeline::RECORD_WORDS;
use ringtap_core::lanes::{HEADER_WORDS, open, spans};
use ringtap_core::mapping::WORD;
use ringtap_core::sparse::PAGE;

use crate::{Mode, Options};

/// The first this many kernels have room reserved with the ring, unless the options name a limit.
const RESERVED_KERNELS: u64 = 128;
/// What is reserved for each of those. It is enough for a whole histogram, and most of it goes to
/// lanes instead.
const RESERVED_KERNEL_LEN: u64 = 9344;
/// What a kernel's name and shared totals usually take.
const KERNEL_LEN: u64 = 1280;
/// What lanes leave for each kernel's shared histogram, which is eight groups.
const SHARED_GROUPS_LEN: u64 = 1024;
/// What a lane's share of one kernel usually takes, with its groups.
const SHARE_LEN: u64 = 1024;
/// The least and the most that set-up reserves for shares that have not been made yet.
const MIN_SHARES_LEN: u64 = 64 << 10;
const MAX_SHARES_LEN: u64 = 16 << 20;
/// What shares leave for the names of a hundred marks and values.
const LEFT_FOR_LABELS: u64 = 16 << 10;
/// Shares leave room for the timelines of this many threads, because a share only saves time.
const RESERVED_LANES: u64 = 5;
const MAX_LEFT_FOR_LANES: u64 = 256 << 10;
/// What a ring's first lane needs for shares, however few kernels there are.
const SPARE_LANE_LEN: u64 = 8 << 10;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Shape {
    pub(crate) max_lanes: u32,
    /// The records in a timeline, which is a power of two. It is 0 in a ring without kernels.
    pub(crate) timeline_records: u64,
    /// The slots for rows, which is one more than a lane holds. It is 0 if rows don't go to lanes.
    pub(crate) row_slots: u64,
    pub(crate) drops_rows: bool,
    /// The words in a span log, which is a power of two. It is 0 in a ring without spans.
    pub(crate) span_log_words: u64,
    pub(crate) open_span_slots: u64,
    /// The kernels for which room is kept even if the heap can't grow.
    pub(crate) reserved_kernels: u64,
    pub(crate) max_kernels: u64,
}

impl Shape {
    pub(crate) fn of(options: &Options, has_kernels: bool, has_spans: bool) -> Self {
        let mut shape = Self { max_lanes: options.max_lanes, ..Self::default() };
        if options.lanes {
            shape.row_slots = options.rows_in_a_lane() + 1;
            shape.drops_rows = options.mode == Mode::Drop;
        }
        if has_kernels {
            shape.timeline_records = options.timeline_records;
            shape.reserved_kernels = options.max_kernels.map_or(RESERVED_KERNELS, u64::from);
            shape.max_kernels = options.kernel_limit().into();
        }
        if has_spans {
            shape.span_log_words = options.tracing.log_bytes / WORD;
            let slots = u64::from(options.tracing.max_open_spans) / 8;
            shape.open_span_slots = slots.min(spans::MAX_SLOTS);
        }
        shape
    }

    pub(crate) fn has_kernels(&self) -> bool {
        self.timeline_records > 0
    }

    pub(crate) fn needs_heap(&self) -> bool {
        self.has_kernels() || self.row_slots > 0
    }

    /// Returns the bytes of the parts that every lane has: its header, its first open slots and its
    /// timeline, in that order.
    pub(super) fn core_len(&self) -> u64 {
        let open_words = if self.has_kernels() { open::segment_words(0) } else { 0 };
        ((HEADER_WORDS + open_words) as u64 + self.timeline_records * RECORD_WORDS as u64) * WORD
    }

    pub(super) fn rows_len(&self) -> u64 {
        self.row_slots * ROW_WORDS as u64 * WORD
    }

    /// Returns the bytes of a lane's open spans and its span log, in that order.
    pub(super) fn spans_len(&self) -> u64 {
        (self.open_span_slots * spans::SLOT_WORDS as u64 + self.span_log_words) * WORD
    }

    /// Returns the reserved bytes that lanes must leave for the kernels' shared totals, given that
    /// the groups of those have `taken` bytes.
    pub(super) fn left_for_kernels(&self, kernels: u64, taken: u64) -> u64 {
        let unnamed = self.reserved_kernels.saturating_sub(kernels);
        unnamed * (KERNEL_LEN + SHARED_GROUPS_LEN)
            + (kernels * SHARED_GROUPS_LEN).saturating_sub(taken)
    }

    /// Returns the bytes that shares must leave for later marks, values and threads.
    pub(super) fn left_by_shares(&self, lanes: u64) -> u64 {
        if !self.has_kernels() {
            return 0;
        }
        let unbuilt = RESERVED_LANES.min(self.max_lanes.into()).saturating_sub(lanes);
        let aligned_len = self.core_len() + HEADER_WORDS as u64 * WORD;
        LEFT_FOR_LABELS + (unbuilt * aligned_len).min(MAX_LEFT_FOR_LANES)
    }

    /// Returns the bytes that the rows and the spans of the newest of `lanes` lanes must leave for the
    /// timelines of later threads. A thread without a timeline can't show where it hangs.
    pub(super) fn left_for_timelines(&self, lanes: u64) -> u64 {
        if !self.has_kernels() || lanes <= RESERVED_LANES {
            return 0;
        }
        u64::from(self.max_lanes).saturating_sub(lanes) * self.core_len()
    }

    /// Returns the bytes that set-up reserves for more shares, given that shares have `taken` bytes.
    pub(super) fn left_for_shares(&self, kernels: u64, lanes: u64, taken: u64) -> u64 {
        if !self.has_kernels() {
            return 0;
        }
        let expected = (kernels * lanes * SHARE_LEN).saturating_sub(taken);
        expected.clamp(MIN_SHARES_LEN, MAX_SHARES_LEN) + lanes * SPARE_LANE_LEN
    }

    /// Returns the bytes of heap that are reserved with the ring. They hold the reserved kernels and
    /// one lane with its rows.
    pub(crate) fn initial_len(&self) -> u64 {
        let first_lane = self.core_len() + self.rows_len() + self.left_for_shares(0, 1, 0);
        let table = first_block(self.max_lanes) * BLOCK + PAGE;
        let least = table + self.left_for_kernels(0, 0) + first_lane;
        let usual = (self.reserved_kernels.min(RESERVED_KERNELS) + 1) * RESERVED_KERNEL_LEN;
        least.max(if self.has_kernels() { usual } else { 0 }).next_multiple_of(PAGE)
    }

    /// Returns the length of a heap with room for every lane and every kernel.
    pub(crate) fn full_len(&self) -> u64 {
        let lanes = u64::from(self.max_lanes);
        let lane_len = self.core_len() + self.rows_len() + self.spans_len() + PAGE;
        let kernels_len = self.max_kernels * (KERNEL_LEN + 2 * SHARED_GROUPS_LEN);
        // Marks and values have names too, and they need room even if there are few kernels.
        let labels_len = if self.has_kernels() { 1 << 20 } else { 0 };
        let shares_len = self.left_for_shares(self.max_kernels, lanes, 0);
        (self.initial_len() + lanes * lane_len + kernels_len + labels_len + shares_len).min(MAX_LEN)
    }
}
