//! The clock of kernels and spans: `CLOCK_BOOTTIME`, which all processes of a host share and which
//! no step of the wall clock moves.

use std::collections::HashMap;
use std::time::SystemTime;

use ringtap_model::text::stable_hash;
use ringtap_model::time::unix_ns;
use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds since the host started.
#[inline]
pub fn boot_ns() -> u64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// How one process turned its host's clock into Unix time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Epoch {
    /// The same for processes that share the clock: one boot, and one time namespace.
    pub domain: u64,
    /// Unix time less [`boot_ns`].
    pub offset_ns: u64,
}

impl Epoch {
    /// This process's, as the wall clock stands now.
    pub fn current() -> Self {
        let read = |path| std::fs::read(path).unwrap_or_default();
        let names = ["/proc/sys/kernel/random/boot_id", "/proc/self/timens_offsets"].map(read);
        let reading = |_| {
            let (before, wall, after) = (boot_ns(), unix_ns(SystemTime::now()), boot_ns());
            (after - before, wall.wrapping_sub(before.midpoint(after)))
        };
        let (_, offset_ns) = (0..8).map(reading).min().unwrap_or_default();
        Self { domain: stable_hash(&names.concat()) as u64, offset_ns }
    }
}

/// Puts all processes of a domain on one epoch, so that their spans line up even if the wall clock
/// was stepped between their starts.
#[derive(Debug)]
pub struct Alignment(HashMap<u64, u64>);

impl Alignment {
    /// Epochs that differ by less were only read at different moments.
    const NOISE_NS: u64 = 10_000;

    /// This host's spans go by its wall clock as it stands now; another's, by the first seen.
    pub fn now() -> Self {
        let own = Epoch::current();
        Self(HashMap::from([(own.domain, own.offset_ns)]))
    }

    /// What to add to times that were recorded under `epoch`.
    pub fn shift_ns(&mut self, epoch: Epoch) -> i64 {
        let common = *self.0.entry(epoch.domain).or_insert(epoch.offset_ns);
        let shift = common.wrapping_sub(epoch.offset_ns) as i64;
        if shift.unsigned_abs() < Self::NOISE_NS { 0 } else { shift }
    }
}
