//! How much memory the spans that are read may take.

use std::path::Path;

use ringtap_export::{FileReport, ImportError, TraceReader};
use ringtap_model::text::parse_size;
use ringtap_reader::{Notice, Observer, Remark};
use rustix::process::{Resource, getrlimit};

const VARIABLE: &str = "RINGTAP_TRACE_MEMORY";
const DEFAULT_LIMIT: u64 = 4 << 30;
/// What the rest of the program needs under a limit on the process, besides a share of the spans' memory.
const RESERVE: u64 = 64 << 20;

/// Returns a reader with the user's limit. The default leaves room under any `ulimit`, because a failed
/// allocation would abort the process.
pub(crate) fn new_reader() -> Result<TraceReader, String> {
    let limit = match std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) {
        Some(text) => parse_size(text.to_string_lossy().trim())
            .map_err(|problem| format!("invalid {VARIABLE}: {problem}"))?,
        None => [Resource::As, Resource::Data]
            .into_iter()
            .filter_map(|resource| getrlimit(resource).current)
            .map(|bytes| bytes.saturating_sub(RESERVE).max(bytes / 4) / 5 * 4)
            .fold(DEFAULT_LIMIT, u64::min),
    };
    Ok(TraceReader::new(limit.try_into().unwrap_or(usize::MAX)))
}

/// Tells `observer` what was skipped in the file at `path`, and returns the file's error.
pub(crate) fn settle(
    report: FileReport,
    path: &Path,
    observer: &mut dyn Observer,
) -> Result<(), ImportError> {
    if !report.skipped.is_empty() {
        observer
            .notice(Notice::Remark(path.into(), Remark::PartlyRead(report.skipped.to_string())));
    }
    report.error.map_or(Ok(()), Err)
}

/// Returns an error's message, with what to do about the limit.
pub(crate) fn explain(error: &ImportError) -> String {
    match error {
        ImportError::OverLimit { .. } => {
            format!("{error}; read fewer files at once, or raise {VARIABLE} and any ulimit")
        }
        _ => error.to_string(),
    }
}
