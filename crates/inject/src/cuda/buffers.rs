//! The buffers that are lent to CUPTI for its records.
//!
//! CUPTI holds a buffer back until every record in it has ended. So a buffer is for a single record while
//! launches are rare, and no long kernel then hides the ends of others. As launches get more frequent,
//! buffers get larger, so that their number stays small.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::fast::FixedState;
use ringtap_writer::device::now_ns;

use super::locked;

const BUFFERS_PER_SECOND: f64 = 128.0;
const MAX_RECORDS: usize = 64;
/// This is about twice the largest record, so that later releases have room to grow.
const RECORD_BYTES: usize = 512;
const MIN_BYTES: usize = 4096;
/// Past this, CUPTI gets no buffer, and counts the records that it drops. If it can't be refused one, the
/// flusher stops the recording instead.
const MAX_LENT_BYTES: usize = 32 << 20;

pub(super) struct Buffers {
    may_refuse: bool,
    state: Mutex<State>,
    /// The number of the newest buffer. It guards no other data: a launching thread needs to see only
    /// the buffer that CUPTI has just written to, and CUPTI orders that.
    newest: AtomicU64,
}

#[derive(Default)]
struct State {
    /// Each buffer, by its address.
    lent: HashMap<usize, Buffer, FixedState>,
    lent_bytes: usize,
    returned: u64,
    /// About how many records were given room in the second before `last_request_ns`.
    recent_records: f64,
    last_request_ns: u64,
}

struct Buffer {
    number: u64,
    records: usize,
    memory: Vec<u64>,
}

pub(super) struct Loan {
    pub(super) start: *mut u8,
    pub(super) bytes: usize,
    pub(super) records: usize,
}

/// What CUPTI is holding back.
#[derive(Clone, Copy)]
pub(super) struct Withheld {
    /// Every buffer with a lower number has come back.
    pub(super) oldest: u64,
    /// Whether any of the buffers can have more than one record.
    pub(super) is_shared: bool,
}

impl Buffers {
    pub(super) fn new(may_refuse: bool) -> Self {
        Self { may_refuse, state: Mutex::default(), newest: AtomicU64::new(0) }
    }

    /// Returns `None` if CUPTI holds too much already.
    pub(super) fn lend(&self) -> Option<Loan> {
        let mut state = locked(&self.state);
        let now_ns = now_ns();
        let seconds = now_ns.saturating_sub(state.last_request_ns) as f64 / 1e9;
        state.last_request_ns = now_ns;
        state.recent_records *= (1.0 - seconds).max(0.0);
        let records = ((state.recent_records / BUFFERS_PER_SECOND) as usize).clamp(1, MAX_RECORDS);
        state.recent_records += records as f64;

        let bytes = (records * RECORD_BYTES).max(MIN_BYTES);
        if self.may_refuse && state.lent_bytes + bytes > MAX_LENT_BYTES {
            return None;
        }
        let mut memory = Vec::new();
        memory.try_reserve_exact(bytes / size_of::<u64>()).ok()?;
        let start = memory.as_mut_ptr() as *mut u8;
        let number = self.newest.fetch_add(1, Ordering::Relaxed) + 1;
        state.lent_bytes += bytes;
        state.lent.insert(start.addr(), Buffer { number, records, memory });
        Some(Loan { start, bytes, records })
    }

    /// Frees a buffer whose records have all been read.
    pub(super) fn take_back(&self, start: *mut u8) {
        let mut state = locked(&self.state);
        if let Some(buffer) = state.lent.remove(&start.addr()) {
            state.lent_bytes -= buffer.memory.capacity() * size_of::<u64>();
            state.returned += 1;
        }
    }

    /// Returns how many buffers have come back.
    pub(super) fn returned(&self) -> u64 {
        locked(&self.state).returned
    }

    pub(super) fn is_over_limit(&self) -> bool {
        locked(&self.state).lent_bytes > MAX_LENT_BYTES
    }

    pub(super) fn newest(&self) -> u64 {
        self.newest.load(Ordering::Relaxed)
    }

    pub(super) fn is_any_lent(&self) -> bool {
        locked(&self.state).lent_bytes > 0
    }

    pub(super) fn withheld(&self) -> Withheld {
        let state = locked(&self.state);
        Withheld {
            oldest: state.lent.values().map(|it| it.number).min().unwrap_or(self.newest() + 1),
            is_shared: state.lent.values().any(|it| it.records > 1),
        }
    }
}
