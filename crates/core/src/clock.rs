//! The clock of kernels and spans, which is `CLOCK_BOOTTIME`. All processes of a host share it, and
//! setting the wall clock does not move it.

use std::collections::HashMap;
use std::time::SystemTime;

use ringtap_model::text::stable_hash;
use ringtap_model::time::unix_ns;
use rustix::time::{ClockId, clock_gettime};

/// Returns the nanoseconds since the host started.
#[inline]
pub fn boot_ns() -> u64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The offset with which one process converts its host's boot clock to Unix time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Epoch {
    /// Identifies the boot clock. It is the same for processes of one boot and one time namespace.
    pub domain: u64,
    /// Unix time minus [`boot_ns`].
    pub offset_ns: u64,
}

impl Epoch {
    /// Returns this process's offset from the boot clock to Unix time, measured now.
    pub fn current() -> Self {
        let read = |path| std::fs::read(path).unwrap_or_default();
        let names = ["/proc/sys/kernel/random/boot_id", "/proc/self/timens_offsets"].map(read);
        let measure = |_| {
            let before = boot_ns();
            let wall = unix_ns(SystemTime::now());
            let after = boot_ns();
            (after - before, wall.wrapping_sub(before.midpoint(after)))
        };
        // The quickest measurement is the most accurate.
        let (_, offset_ns) = (0..8).map(measure).min().unwrap_or_default();
        Self { domain: stable_hash(&names.concat()) as u64, offset_ns }
    }
}

/// Puts all processes of a domain on one epoch, so that their spans line up even if the wall clock
/// was stepped between their starts.
#[derive(Debug)]
pub struct Alignment(HashMap<u64, u64>);

impl Alignment {
    /// Offsets that differ by less than this count as equal, because the difference is only an
    /// error of measurement.
    const NOISE_NS: u64 = 10_000;

    /// Creates an alignment. This host's spans are aligned to its wall clock as it is now. Another
    /// host's spans are aligned to the first epoch that is seen from that host.
    pub fn now() -> Self {
        let own = Epoch::current();
        Self(HashMap::from([(own.domain, own.offset_ns)]))
    }

    /// Returns the nanoseconds to add to times that were recorded under `epoch`.
    pub fn shift_ns(&mut self, epoch: Epoch) -> i64 {
        let common = *self.0.entry(epoch.domain).or_insert(epoch.offset_ns);
        let shift = common.wrapping_sub(epoch.offset_ns) as i64;
        if shift.unsigned_abs() < Self::NOISE_NS { 0 } else { shift }
    }
}
