//! The `random` flag of W3C Trace Context level 2, which says that a trace's id is random.
//!
//! Programs build [`SpanContext`] and C's `ringtap_context` field by field, so neither can gain a
//! field for the flag. An open span keeps the flag in a [`FlaggedContext`]. While only a
//! `SpanContext` is being passed on, the flag is in a process-wide table of recent trace ids.
//! That table takes no lock, and nothing touches it until the process has seen the flag.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::{SpanContext, SpanId, TraceId};

const BUCKETS: usize = 4096;
/// With its count, a bucket fills one cache line.
const BUCKET_ENTRIES: usize = 7;
/// A trace that is used again is added again, unless it is among this many of its bucket's newest.
const FRESH_ENTRIES: usize = 3;

// Relaxed, throughout: no word guards another. Whatever hands a context to another thread also
// orders the stores that were made for that context.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);
static TABLE: [Bucket; BUCKETS] = [const { Bucket::new() }; BUCKETS];

/// The fingerprints of the newest flagged traces that belong in one place. Zero is an empty entry.
#[repr(align(64))]
struct Bucket {
    added: AtomicU64,
    entries: [AtomicU64; BUCKET_ENTRIES],
}

impl Bucket {
    const fn new() -> Self {
        Self { added: AtomicU64::new(0), entries: [const { AtomicU64::new(0) }; BUCKET_ENTRIES] }
    }

    /// Returns a trace's bucket and its fingerprint.
    fn of(TraceId(id): TraceId) -> (&'static Self, u64) {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = (((id >> 64) as u64).wrapping_mul(ODD) ^ id as u64).wrapping_mul(ODD);
        (&TABLE[(mixed >> (u64::BITS - BUCKETS.ilog2())) as usize], mixed.max(1))
    }

    fn entry(&self, number: u64) -> &AtomicU64 {
        &self.entries[(number % BUCKET_ENTRIES as u64) as usize]
    }

    fn add(&self, fingerprint: u64) {
        let mut fresh = (0..self.added.load(Relaxed)).rev().take(FRESH_ENTRIES);
        if !fresh.any(|number| self.entry(number).load(Relaxed) == fingerprint) {
            self.entry(self.added.fetch_add(1, Relaxed)).store(fingerprint, Relaxed);
        }
    }

    fn remove(&self, fingerprint: u64) {
        for entry in self.entries.iter().filter(|entry| entry.load(Relaxed) == fingerprint) {
            let _ = entry.compare_exchange(fingerprint, 0, Relaxed, Relaxed);
        }
    }
}

/// Returns whether the table has the flag for this trace.
#[inline(always)]
fn is_flagged(trace: TraceId) -> bool {
    #[cold]
    fn look_up(trace: TraceId) -> bool {
        let (bucket, fingerprint) = Bucket::of(trace);
        trace.0 != 0 && bucket.entries.iter().any(|entry| entry.load(Relaxed) == fingerprint)
    }
    IS_IN_USE.load(Relaxed) && look_up(trace)
}

#[cold]
fn set_flag(trace: TraceId, is_random: bool) {
    let (bucket, fingerprint) = Bucket::of(trace);
    if !is_random {
        return bucket.remove(fingerprint);
    }
    bucket.add(fingerprint);
    if !IS_IN_USE.load(Relaxed) {
        IS_IN_USE.store(true, Relaxed);
    }
}

/// A [`SpanContext`] with the random flag, which it keeps for any length of time.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct FlaggedContext {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub sampled: bool,
    pub is_random: bool,
}

impl FlaggedContext {
    /// The same as [`SpanContext::INVALID`].
    pub const INVALID: Self =
        Self { trace_id: TraceId(0), span_id: SpanId(0), sampled: false, is_random: false };

    /// Takes the flag from the process's table.
    #[inline(always)]
    pub fn of(SpanContext { trace_id, span_id, sampled }: SpanContext) -> Self {
        Self { trace_id, span_id, sampled, is_random: is_flagged(trace_id) }
    }

    /// Leaves the flag in the process's table, for whoever is handed the result.
    #[inline(always)]
    pub fn hand_on(self) -> SpanContext {
        let Self { trace_id, span_id, sampled, is_random } = self;
        if is_random || IS_IN_USE.load(Relaxed) {
            set_flag(trace_id, is_random);
        }
        SpanContext { trace_id, span_id, sampled }
    }

    /// Returns the context as a W3C `traceparent` header.
    pub fn traceparent(self) -> String {
        let flags = u8::from(self.sampled) | u8::from(self.is_random) << 1;
        format!("00-{}-{}-{flags:02x}", self.trace_id, self.span_id)
    }
}
