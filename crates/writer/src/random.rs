//! Generates random ids. It takes no lock, and makes system calls only for a thread's first id.

use std::cell::Cell;
use std::time::SystemTime;

use ringtap_model::time::unix_ns;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::process::Generation;

thread_local! {
    static STATE: Cell<Option<(u64, Generation)>> = const { Cell::new(None) };
}

/// Returns fresh random bits. Unlike the standard library's random keys, they differ after a fork,
/// and getting them is not a cancellation point.
#[cold]
pub(crate) fn seed() -> u64 {
    let mut bytes = [0; 8];
    // A sandbox may refuse the call, so the thread's id and the time are mixed in too.
    let _ = getrandom(&mut bytes, GetRandomFlags::NONBLOCK);
    let thread = rustix::thread::gettid().as_raw_nonzero().get() as u64;
    u64::from_le_bytes(bytes) ^ mix(mix(thread) ^ unix_ns(SystemTime::now()))
}

/// Returns a random id, which is never zero. A forked child takes a new seed.
#[inline]
pub(crate) fn next_id() -> u64 {
    let (state, generation) = match STATE.get() {
        Some((state, generation)) if !generation.is_inherited() => (state, generation),
        // Only a tracer with a ring calls this, so the fork handlers are already installed, and a
        // later fork changes the generation.
        _ => (seed(), Generation::current()),
    };
    let state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    STATE.set(Some((state, generation)));
    mix(state).max(1)
}

/// Applies SplitMix64's finaliser. It is a one-to-one function, so a thread never repeats an id.
#[inline]
pub(crate) fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
