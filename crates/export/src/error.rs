use std::path::PathBuf;

use ringtap_model::text::printable_path;

/// The reason why an export failed. No message contains a header's value, or a URL's password or
/// query.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error("invalid {setting}: {problem}")]
    Setting { setting: String, problem: String },

    #[error("the export was cancelled")]
    Cancelled,

    #[error(
        "no completed trace has the correlation id {0:?}: it is live, unsampled, too old or unknown"
    )]
    UnknownTrace(String),

    /// The endpoint is unavailable for now. Sending again later may work.
    #[error("{url} is unavailable: {cause}")]
    Unavailable { url: String, cause: String, retry_after: Option<std::time::Duration> },

    /// The endpoint refused the request. Sending the same request again would not help.
    #[error("{url} refused the export: {cause}")]
    Refused { url: String, cause: String },

    #[error("{url} rejected {rejected} of the items, and took the rest: {message}")]
    Partial { url: String, rejected: u64, message: String },

    #[error("{}: {cause}", printable_path(path))]
    File { path: PathBuf, cause: std::io::Error },

    #[error("not OTLP/JSON: {0}")]
    NotOtlp(String),
}

impl Error {
    pub(crate) fn setting(setting: impl ToString, problem: impl ToString) -> Self {
        Self::Setting { setting: setting.to_string(), problem: problem.to_string() }
    }
}

/// Returns a JSON parser's message without its position, which is that in one piece of the file.
pub(crate) fn without_position(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&position).into()
}
