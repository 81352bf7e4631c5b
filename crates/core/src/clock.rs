//! The clock of kernels and spans: `CLOCK_BOOTTIME`, which all processes of a host share and which
//! no step of the wall clock moves.

use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds since the host started.
#[inline]
pub fn boot_ns() -> u64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
