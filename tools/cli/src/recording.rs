//! The flags that `record`, `run --record` and `serve --record` share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ringtap_collector::{RecordError, RecorderConfig};
use ringtap_model::text::parse_size;

use crate::exit::Usage;
use crate::help;
use crate::live::{duration, interval};

/// The id of each command's flag for the recording's directory.
pub const DIRECTORY: &str = "recording_directory";
const LONGEST_PERIOD: Duration = Duration::from_secs(3600);
const SMALLEST_SIZE: u64 = 256 << 10;
/// Its escaped form must fit in a file's name.
const LONGEST_HOSTNAME: usize = 80;

#[derive(clap::Args)]
pub struct RecordingArgs {
    /// Remove the oldest data to keep this host's part under SIZE, such as 20G. Detail goes before the
    /// intervals' figures
    #[arg(long, value_name = "SIZE", value_parser = size, requires = DIRECTORY, help_heading = help::RECORDING)]
    max_size: Option<u64>,

    /// Remove detail that is older than this, such as 7d. The intervals' figures are kept ten times as long
    #[arg(long, value_name = "DURATION", value_parser = age, requires = DIRECTORY, help_heading = help::RECORDING)]
    max_age: Option<Duration>,

    /// How much time each row of figures covers
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = "5s", requires = DIRECTORY, help_heading = help::RECORDING)]
    interval: Duration,

    /// How often new data reaches the Parquet files. Until then it is safe in a journal
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = "10s", requires = DIRECTORY, help_heading = help::RECORDING)]
    flush_every: Duration,
}

fn size(text: &str) -> Result<u64, String> {
    let size = parse_size(text)?;
    if size < SMALLEST_SIZE { Err("the size must be at least 256K".into()) } else { Ok(size) }
}

fn age(text: &str) -> Result<Duration, String> {
    // Elsewhere a bare number is seconds. Here, mistaking it for days would remove everything.
    if text.trim().parse::<f64>().is_ok() {
        return Err("the age must have a unit, as in 12h or 7d".into());
    }
    let age = duration(text)?;
    if age < Duration::from_secs(1) { Err("the age must be at least 1s".into()) } else { Ok(age) }
}

fn period(text: &str) -> Result<Duration, String> {
    duration(text)?;
    let period = interval(text).ok().filter(|&period| period <= LONGEST_PERIOD);
    period.ok_or_else(|| "the duration must be between 10ms and 1h".into())
}

pub fn hostname(text: &str) -> Result<String, String> {
    if !(1..=LONGEST_HOSTNAME).contains(&text.len()) {
        return Err(format!("the name must have 1 to {LONGEST_HOSTNAME} bytes"));
    }
    Ok(text.into())
}

impl RecordingArgs {
    pub fn config(&self, directory: PathBuf, hostname: Option<String>) -> RecorderConfig {
        let Self { max_size, max_age, interval, flush_every } = *self;
        RecorderConfig { directory, hostname, interval, flush_every, max_size, max_age }
    }
}

/// Unwraps the error for a path that could not be followed, because that has advice and its own exit status.
pub fn plain_error(error: RecordError) -> anyhow::Error {
    match error {
        RecordError::Read(error) => error.into(),
        error => error.into(),
    }
}

/// Fails if `directory` is a URL, or if it is a directory of rings, such as one of the `followed` paths.
pub fn check_directory(directory: &Path, followed: &[PathBuf]) -> anyhow::Result<()> {
    if directory.to_string_lossy().contains("://") {
        let problem = "a recording must be in a mounted directory, and not at a URL";
        return Err(Usage(problem.into()).into());
    }
    let resolve = |path: &Path| path.canonicalize().or(std::path::absolute(path)).ok();
    let mut ring_directories =
        followed.iter().cloned().chain(ringtap_reader::directory::defaults());
    if ring_directories.any(|path| resolve(&path) == resolve(directory)) {
        let problem =
            "the recording can't be in the rings' own directory; choose another directory";
        return Err(Usage(problem.into()).into());
    }
    Ok(())
}
