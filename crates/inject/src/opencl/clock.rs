//! Puts a device's profiling times on the host's clock.
//!
//! Many runtimes can't read both clocks at once, so each command bounds the offset between them instead.
//! A command was queued after its launch was recorded, and it ended before its end was noticed. The
//! estimate moves only as far as these bounds force it to, so it settles quickly and then follows drift.

use std::sync::atomic::{AtomicI64, Ordering};

/// A command's profiling times, on its device's clock.
#[derive(Clone, Copy)]
pub(super) struct Times {
    pub(super) queued: u64,
    pub(super) start: u64,
    pub(super) end: u64,
}

pub(super) struct Clock {
    /// What to add to a time on the device's clock. It guards no other data.
    offset_ns: AtomicI64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { offset_ns: AtomicI64::new(i64::MIN) }
    }
}

impl Clock {
    /// Returns a command's start and end on the host's clock.
    pub(super) fn on_host(&self, times: Times, launched_ns: u64, noticed_ns: u64) -> (u64, u64) {
        let least = launched_ns.wrapping_sub(times.queued.min(times.start)) as i64;
        let most = noticed_ns.wrapping_sub(times.end) as i64;
        let offset_ns = self.offset_ns.load(Ordering::Relaxed).max(least).min(most);
        self.offset_ns.store(offset_ns, Ordering::Relaxed);
        (times.start.wrapping_add_signed(offset_ns), times.end.wrapping_add_signed(offset_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_follows_drift_and_ignores_slow_calls() {
        for (origin, drift_per_ms) in [(0, 50), (1 << 60, -50), (u64::MAX - 5_000_000, 0)] {
            let clock = Clock::default();
            for ms in 1..10_000 {
                let queued = ms * 1_000_000;
                let on_device =
                    |ns: u64| ns.wrapping_add(origin).wrapping_add_signed(ms as i64 * drift_per_ms);
                let [start, end] = [queued + 7000, queued + 9000];
                let times = Times {
                    queued: on_device(queued),
                    start: on_device(start),
                    end: on_device(end),
                };
                let delay = if ms % 10 == 1 { 1000 } else { 400_000 };
                let found = clock.on_host(times, queued - delay, end + delay);
                assert!(found.0.abs_diff(start) <= 1500, "{found:?} at {ms} ms");
                assert_eq!(found.1 - found.0, end - start);
            }
        }
    }
}
