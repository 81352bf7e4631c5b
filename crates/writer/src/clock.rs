//! Reads `CLOCK_BOOTTIME` for about the cost of reading the CPU's cycle counter.
//!
//! Each thread reads the real clock every ten milliseconds, and counts cycles in between. So errors
//! never accumulate, and calibration needs no lock, background thread or pause. A new thread starts
//! from the rate that another thread has measured.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, compiler_fence};

use ringtap_core::clock::boot_ns;

/// How long a thread counts cycles before it reads the real clock again.
const WINDOW_NS: u64 = 10_000_000;
/// The shortest time over which the counter's rate is measured. This limits the error from one
/// reading to a few parts in 100,000.
const BASELINE_NS: u64 = 2_000_000;
/// The furthest that counted time can run ahead of the real clock in one window. A larger
/// difference means that the counter itself has jumped.
const MAX_ERROR_NS: u64 = 10_000;
/// A reading of the real clock that took more cycles than this was interrupted, so it is not used
/// as an anchor.
const UNDISTURBED_CYCLES: u64 = 1000;

/// Whether the cycle counter can be used as a clock. The flag guards no other data.
static COUNTER_IS_INVARIANT: AtomicBool = AtomicBool::new(false);

/// The latest [`Anchor::rate`] that any thread has confirmed, or 0. It guards no other data.
static KNOWN_RATE: AtomicU64 = AtomicU64::new(0);

/// A reading of the real clock and of the cycle counter at one moment. Later times are extrapolated
/// from it.
#[derive(Clone, Copy, Default)]
struct Anchor {
    cycles: u64,
    ns: u64,
    /// Nanoseconds per cycle, multiplied by 2^32.
    rate: u64,
    /// For how many cycles the anchor may be used. This is 0 until two consecutive rates agree.
    valid_for: u64,
    /// The latest time that the previous anchor could have returned. No earlier time is returned,
    /// so that a thread's time never goes backwards.
    floor: u64,
}

/// A thread's anchor. A signal handler may read or move it at any point, so each word is atomic, and
/// relaxed accesses between compiler fences are enough.
struct StoredAnchor {
    cycles: AtomicU64,
    ns: AtomicU64,
    rate: AtomicU64,
    valid_for: AtomicU64,
    floor: AtomicU64,
    is_moving: AtomicBool,
}

thread_local! {
    static ANCHOR: StoredAnchor = const {
        StoredAnchor {
            cycles: AtomicU64::new(0),
            ns: AtomicU64::new(0),
            rate: AtomicU64::new(0),
            valid_for: AtomicU64::new(0),
            floor: AtomicU64::new(0),
            is_moving: AtomicBool::new(false),
        }
    };
}

impl StoredAnchor {
    /// Returns `None` if a signal handler moved the anchor during the loads.
    #[inline(always)]
    fn load(&self) -> Option<Anchor> {
        let cycles = self.cycles.load(Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        let [ns, rate, valid_for, floor] = [&self.ns, &self.rate, &self.valid_for, &self.floor]
            .map(|word| word.load(Ordering::Relaxed));
        compiler_fence(Ordering::SeqCst);
        let anchor = Anchor { cycles, ns, rate, valid_for, floor };
        (self.cycles.load(Ordering::Relaxed) == cycles).then_some(anchor)
    }

    /// The anchor is invalid while its words change, so a signal handler reads the real clock.
    fn store(&self, anchor: Anchor) {
        self.valid_for.store(0, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        self.cycles.store(anchor.cycles, Ordering::Relaxed);
        self.ns.store(anchor.ns, Ordering::Relaxed);
        self.rate.store(anchor.rate, Ordering::Relaxed);
        self.floor.store(anchor.floor, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        self.valid_for.store(anchor.valid_for, Ordering::Relaxed);
    }
}

/// Enables the cycle counter if Linux itself keeps time with it. Linux does so only if it has found
/// the counter to be steady, and the same on all cores.
pub(crate) fn prepare() {
    let source =
        std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    let is_invariant =
        source.is_ok_and(|source| matches!(source.trim(), "tsc" | "arch_sys_counter"));
    COUNTER_IS_INVARIANT.store(is_invariant, Ordering::Relaxed);
}

/// Returns the nanoseconds since the host booted.
#[inline(always)]
pub(crate) fn now_ns() -> u64 {
    counted_ns().unwrap_or_else(|| ANCHOR.with(read_and_anchor))
}

/// Returns what [`now_ns`] does, or `None` if that takes more than the fast path.
#[inline(always)]
pub(crate) fn counted_ns() -> Option<u64> {
    let (ns, floor) = ANCHOR.with(|stored| {
        // An anchor never becomes valid unless the counter can be used.
        if stored.valid_for.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let cycles = cycles();
        let anchor = stored.load()?;
        Some((anchor.count_to(cycles)?, anchor.floor))
    })?;
    // A branch on the floor costs less than taking the maximum, because later instructions wait only
    // for the time.
    (ns >= floor).then_some(ns)
}

/// Reads the real clock, and moves this thread's anchor to that reading, unless the anchor is valid.
#[cold]
fn read_and_anchor(stored: &StoredAnchor) -> u64 {
    if !COUNTER_IS_INVARIANT.load(Ordering::Relaxed) {
        return boot_ns();
    }
    let valid = stored.load().filter(|anchor| anchor.valid_for != 0);
    if let Some(ns) = valid.and_then(|anchor| anchor.time_at(cycles())) {
        return ns;
    }
    // A signal handler that has interrupted a move leaves the anchor alone.
    if stored.is_moving.swap(true, Ordering::Relaxed) {
        return boot_ns();
    }
    compiler_fence(Ordering::SeqCst);
    let before = cycles();
    let ns = boot_ns();
    let took = cycles().wrapping_sub(before);
    let anchor = stored.load().unwrap_or_default();
    if took <= UNDISTURBED_CYCLES {
        let cycles = before.wrapping_add(took / 2);
        let known_rate = KNOWN_RATE.load(Ordering::Relaxed);
        if anchor.ns == 0 && known_rate != 0 {
            stored.store(Anchor {
                cycles,
                ns,
                rate: known_rate,
                valid_for: cycles_in(BASELINE_NS, known_rate),
                floor: 0,
            });
        } else {
            let moved = anchor.moved_to(cycles, ns);
            if moved.cycles == cycles && moved.valid_for != 0 {
                KNOWN_RATE.store(moved.rate, Ordering::Relaxed);
            }
            stored.store(moved);
        }
    }
    compiler_fence(Ordering::SeqCst);
    stored.is_moving.store(false, Ordering::Relaxed);
    anchor.not_before_latest(ns)
}

/// Returns how many cycles take `ns`, up to what [`Anchor::count_to`] can count.
fn cycles_in(ns: u64, rate: u64) -> u64 {
    ((ns << 32) / rate).min(u32::MAX.into())
}

impl Anchor {
    /// Returns the time at a cycle count, or `None` if the anchor is not valid for that count.
    fn time_at(&self, cycles: u64) -> Option<u64> {
        self.count_to(cycles).map(|ns| ns.max(self.floor))
    }

    /// Does what [`time_at`](Self::time_at) does, but ignores the floor.
    #[inline(always)]
    fn count_to(&self, cycles: u64) -> Option<u64> {
        // The low half is the whole difference when it is valid, and x86-64 has that half sooner.
        let elapsed = u64::from((cycles as u32).wrapping_sub(self.cycles as u32));
        (cycles.wrapping_sub(self.cycles) < self.valid_for)
            .then(|| self.ns + ((elapsed * self.rate) >> 32))
    }

    /// Returns `ns`, raised to the latest time that this anchor could have returned. It is raised
    /// by at most [`MAX_ERROR_NS`].
    fn not_before_latest(&self, ns: u64) -> u64 {
        let latest = (self.ns + ((self.valid_for * self.rate) >> 32)).max(self.floor);
        latest.clamp(ns, ns + MAX_ERROR_NS)
    }

    /// Returns the anchor for a new reading, or `self` if it is too soon to measure a rate.
    fn moved_to(self, cycles: u64, ns: u64) -> Self {
        let elapsed_ns = ns.saturating_sub(self.ns);
        if elapsed_ns < BASELINE_NS {
            return self;
        }
        let elapsed_cycles = u128::from(cycles.wrapping_sub(self.cycles).max(1));
        let rate = u64::try_from((u128::from(elapsed_ns) << 32) / elapsed_cycles).unwrap_or(0);
        // A suspend or a migration spoils one rate, which then differs from the previous rate.
        let agrees = rate.abs_diff(self.rate) < rate / 4096;
        let valid_for = if agrees { cycles_in(WINDOW_NS, rate) } else { 0 };
        Self { cycles, ns, rate, valid_for, floor: self.not_before_latest(ns) }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn cycles() -> u64 {
    let cycles;
    // SAFETY: Linux lets a process read the virtual counter, and that touches no memory.
    unsafe {
        std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) cycles, options(nomem, nostack))
    };
    cycles
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates a 2.5 GHz counter, whose rate Linux adjusts by 100 parts per million each hour.
    #[test]
    fn it_follows_the_real_clock_for_days_and_through_a_suspend() {
        let mut anchor = Anchor::default();
        let mut cycles = 77;
        let mut ns = 1e12;
        let mut counted = 0;
        for step in 0..2_000_000u64 {
            let pause: u64 = if step % 100 == 0 { 40_000_000_000 } else { 3_000_000 };
            cycles += pause;
            ns += pause as f64 * if ns % 7.2e12 < 3.6e12 { 0.4 } else { 0.40004 };
            ns += if step == 5000 { 8e12 } else { 0.0 };
            match anchor.time_at(cycles) {
                Some(time) => {
                    counted += 1;
                    assert!(time.abs_diff(ns as u64) < 2000, "{time} for {ns} at step {step}");
                }
                None => anchor = anchor.moved_to(cycles, ns as u64),
            }
        }
        assert!(ns > 3.0 * 86_400e9 && counted > 1_500_000, "{ns} {counted}");
    }

    #[test]
    fn it_keeps_to_the_real_clock_and_never_goes_back() {
        prepare();
        let start = boot_ns();
        let mut last = 0;
        while last < start + 5 * WINDOW_NS {
            let before = boot_ns();
            let now = now_ns();
            let after = boot_ns();
            assert!(now >= last && (before - 20_000..after + 20_000).contains(&now));
            last = now;
        }
    }
}
