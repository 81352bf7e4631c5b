//! Ids, without a lock or a system call after a thread's first.

use std::cell::Cell;

use crate::file::{Generation, random};

thread_local! {
    static STATE: Cell<Option<(u64, Generation)>> = const { Cell::new(None) };
}

/// Never zero. A forked child seeds itself anew.
#[inline]
pub(super) fn next_id() -> u64 {
    let (state, generation) = match STATE.get() {
        Some((state, generation)) if !generation.is_inherited() => (state, generation),
        _ => (random(), Generation::current()),
    };
    let state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    STATE.set(Some((state, generation)));
    mix(state).max(1)
}

/// SplitMix64's finaliser, which is one to one: a thread repeats no id.
#[inline]
pub(super) fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
