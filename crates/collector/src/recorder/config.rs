//! What a recorder does, and the sizes that follow from its limits.

use std::path::PathBuf;
use std::time::Duration;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// The intervals' figures are kept this many times as long as the detail.
const FIGURES_AGE_FACTOR: u32 = 10;

/// What a [`Recorder`](super::Recorder) does.
#[derive(Debug, Clone)]
pub struct RecorderConfig {
    /// The recording's directory. It is created if necessary.
    pub directory: PathBuf,
    /// The name under which this host's files go. By default it is this host's name.
    pub hostname: Option<String>,
    /// How much time each row of figures covers.
    pub interval: Duration,
    /// How often new data reaches the Parquet files.
    pub flush_every: Duration,
    /// The most bytes that this host's part of the recording may take.
    pub max_size: Option<u64>,
    /// How long detail is kept.
    pub max_age: Option<Duration>,
}

impl RecorderConfig {
    pub(super) fn host(&self) -> String {
        self.hostname.clone().unwrap_or_else(crate::own_hostname)
    }

    /// Returns the size at which a journal is closed early.
    pub(super) fn journal_size(&self) -> u64 {
        (self.max_size.unwrap_or(u64::MAX) / 32).clamp(256 * KIB, 32 * MIB)
    }

    /// Returns the size at which a Parquet file stops growing. Each addition rewrites the file.
    pub(super) fn full_file_size(&self) -> u64 {
        (self.max_size.unwrap_or(u64::MAX) / 32).min(2 * MIB)
    }

    /// Returns the longest time for which a Parquet file may grow, which is also how late its first rows
    /// may be removed.
    pub(super) fn file_span(&self) -> Duration {
        self.max_age.map_or(Duration::MAX, |age| age / 8)
    }

    /// Returns how many bytes the tables may take. The rest is for journals and unfinished files.
    pub(super) fn tables_size(&self) -> Option<u64> {
        self.max_size.map(|size| size - self.working_space())
    }

    fn working_space(&self) -> u64 {
        (self.max_size.unwrap_or(u64::MAX) / 4).min(24 * self.journal_size())
    }

    /// Returns how many closed journals may wait. Past that, the recorder stops reading, and the rings count
    /// what they lose.
    pub(super) fn waiting_journals(&self) -> usize {
        // The open journal and the one that is being published take room too, and so do the latter's files.
        (self.working_space() / self.journal_size()).saturating_sub(6).max(1) as usize
    }

    pub(super) fn figures_age(&self) -> Option<Duration> {
        self.max_age.map(|age| age.saturating_mul(FIGURES_AGE_FACTOR))
    }
}
