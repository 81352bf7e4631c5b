use std::io;
use std::path::PathBuf;

use ringtap_model::text::printable_path;

/// Why a ring could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    /// An option or an environment variable has a value that can't be used.
    #[error("invalid {setting}: {problem}")]
    Setting { setting: &'static str, problem: String },

    /// Another writer has this name.
    #[error("{}: the name is in use by a live writer", printable_path(path))]
    InUse { path: PathBuf },

    /// Something else has this name.
    #[error(
        "{shown}: exists and is not a ringtap ring, so it is left as it is; if it was a ring that has \
         been emptied or cut short, `ringtap clean --force {shown}` removes it",
        shown = printable_path(path)
    )]
    NotOurs { path: PathBuf },

    /// The way to the ring is under another user's control.
    #[error("{}: {problem}; set RINGTAP_DIR to a directory of your own", printable_path(path))]
    Untrusted { path: PathBuf, problem: String },

    /// The directory's rings would take too much of its file system.
    #[error(
        "{}: a ring of {needed} bytes would pass the directory's budget of {budget}, of which \
         {used} are taken by rings that are live or may not be evicted; lower RINGTAP_CAPACITY or \
         raise RINGTAP_BUDGET (with RINGTAP_EVICT=off, `ringtap clean --force` may free room)",
        printable_path(path)
    )]
    OverBudget { path: PathBuf, needed: u64, used: u64, budget: u64 },

    /// The system refused, as when the file system is full.
    #[error("{}: can't {action}: {cause}", printable_path(path))]
    Io { path: PathBuf, action: &'static str, cause: io::Error },
}

impl Error {
    pub(crate) fn setting(setting: &'static str, problem: impl ToString) -> Self {
        Self::Setting { setting, problem: problem.to_string() }
    }
}

/// Gives a system error its path and purpose.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: impl Into<PathBuf>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str, path: impl Into<PathBuf>) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { path: path.into(), action, cause: cause.into() })
    }
}
