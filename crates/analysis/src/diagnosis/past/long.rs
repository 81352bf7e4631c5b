//! The longest executions of each kernel, as the intervals' figures show them. A collective is one too.

use std::cmp::Reverse;

use foldhash::HashMap;
use ringtap_reader::{Error, Window};
use ringtap_recording::{KernelRow, Table, Text};

use super::MOST_EXAMINED;
use crate::diagnosis::stuck::FAR_LONGER;
use crate::read_error;
use crate::recorded::replay::Host;

/// The longest execution of a kernel in one interval.
#[derive(Debug, Clone)]
pub(super) struct Long {
    pub ring: Text,
    pub kernel: Text,
    pub length: u64,
    /// The interval in which it ended, on its host's clock.
    pub interval: Window,
}

/// For each ring and kernel, a few executions, the longest first.
#[derive(Debug, Clone, Default)]
pub(super) struct Longs(HashMap<Text, HashMap<Text, Vec<Long>>>);

impl Longs {
    /// Adds those that ended in `window`, and that can be a hang of `least` or show that one is usual.
    pub fn read(&mut self, host: &Host, window: Window, least: u64) -> Result<(), Error> {
        let columns = ["ring_id", "interval_start", "kernel", "max_ns"];
        let least = least / FAR_LONGER;
        let scan = host.scan(Table::Kernels, window).only(&columns).reaching("max_ns", least);
        let add = |_: &Text, row: KernelRow| {
            if row.max_ns >= least {
                let interval = Window::new(row.interval_start.unix_ns(), row.observed_at.unix_ns());
                self.add(Long {
                    ring: row.ring_id,
                    kernel: row.kernel,
                    length: row.max_ns,
                    interval,
                });
            }
        };
        scan.visit(add).map_err(read_error)
    }

    pub fn add(&mut self, long: Long) {
        let kept = self.0.entry(long.ring.clone()).or_default().entry(long.kernel.clone());
        let kept = kept.or_default();
        if kept.iter().all(|known| known.interval != long.interval) {
            kept.push(long);
            kept.sort_by_key(|long| Reverse(long.length));
            kept.truncate(MOST_EXAMINED + 1);
        }
    }

    pub fn of_ring(&self, ring: &str) -> impl Iterator<Item = &Long> + use<'_> {
        self.0.get(ring).into_iter().flat_map(|kernels| kernels.values().flatten())
    }

    /// Returns the second longest of one kernel's executions of which `counts` is true, or 0.
    pub fn reached_twice(&self, like: &Long, counts: impl Fn(&Long) -> bool) -> u64 {
        let same = self.0.get(&like.ring).and_then(|kernels| kernels.get(&like.kernel));
        same.into_iter().flatten().filter(|it| counts(it)).nth(1).map_or(0, |long| long.length)
    }
}
