//! A writer's own counts of what it has recorded. They are in a mapped file, so they survive a kill.

use std::fs::File;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use ringtap_core::atomic::AtomicU64;
use ringtap_core::mapping::Mapping;

const LEN: u64 = 4096;

#[derive(Debug, Clone, Copy)]
pub enum Count {
    /// The executions whose durations the writer chose.
    Executions,
    TotalNs,
    Failures,
    GuardsStarted,
    GuardsEnded,
    Resets,
    Interruptions,
}

/// Each count has a word for what has been begun, and one for what has been finished.
pub struct Tally(Mapping);

impl Tally {
    /// Creates the file if it is missing.
    pub fn open(path: &Path) -> Self {
        let file = File::options().read(true).append(true).create(true).open(path).unwrap();
        file.set_len(LEN).unwrap();
        Self(Mapping::read_write(&file, LEN).unwrap())
    }

    /// Counts `amounts` as begun, runs `work`, and counts them as finished. It is async-signal-safe.
    pub fn around<T>(&self, amounts: &[(Count, u64)], work: impl FnOnce() -> T) -> T {
        for &(count, amount) in amounts {
            self.begun(count).fetch_add(amount, SeqCst);
        }
        let result = work();
        for &(count, amount) in amounts {
            self.finished(count).fetch_add(amount, SeqCst);
        }
        result
    }

    /// What the ring may show. It is a single number unless some work was cut short.
    pub fn range(&self, count: Count) -> RangeInclusive<u64> {
        self.finished(count).load(SeqCst)..=self.begun(count).load(SeqCst)
    }

    fn begun(&self, count: Count) -> &AtomicU64 {
        &self.0.words()[2 * count as usize]
    }

    fn finished(&self, count: Count) -> &AtomicU64 {
        &self.0.words()[2 * count as usize + 1]
    }
}
