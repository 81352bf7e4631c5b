use std::io;
use std::path::PathBuf;

use ringtap_model::text::printable_path;

/// The reason why a ring could not be created.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    /// An option or an environment variable has a value that can't be used.
    #[error("invalid {setting}: {problem}")]
    Setting { setting: &'static str, problem: String },

    /// A live writer is using the ring's name.
    #[error("{}: the name is in use by a live writer", printable_path(path))]
    InUse { path: PathBuf },

    /// Something that is not a ringtap ring has the ring's name.
    #[error(
        "{shown}: exists and is not a ringtap ring, so it is left as it is; if it was a ring that has \
         been emptied or cut short, `ringtap clean --force {shown}` removes it",
        shown = printable_path(path)
    )]
    NotOurs { path: PathBuf },

    /// Another user controls the ring's directory, or a link on the path to it.
    #[error("{}: {problem}; set RINGTAP_DIR to a directory of your own", printable_path(path))]
    Untrusted { path: PathBuf, problem: String },

    /// The new ring would take the directory's rings over their budget.
    #[error(
        "{}: a ring of {needed} bytes would pass the directory's budget of {budget}, of which \
         {used} are taken by rings that are live or may not be evicted; lower RINGTAP_CAPACITY or \
         raise RINGTAP_BUDGET (with RINGTAP_EVICT=off, `ringtap clean --force` may free room)",
        printable_path(path)
    )]
    OverBudget { path: PathBuf, needed: u64, used: u64, budget: u64 },

    /// A system call failed, for example because the file system is full.
    #[error("{}: can't {action}: {cause}", printable_path(path))]
    Io { path: PathBuf, action: &'static str, cause: io::Error },
}

impl Error {
    pub(crate) fn setting(setting: &'static str, problem: impl ToString) -> Self {
        Self::Setting { setting, problem: problem.to_string() }
    }
}

/// Converts a system error to [`Error::Io`], adding the action that failed and its path.
pub(crate) trait IoContext<T> {
    fn io_context(self, action: &'static str, path: impl Into<PathBuf>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn io_context(self, action: &'static str, path: impl Into<PathBuf>) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { path: path.into(), action, cause: cause.into() })
    }
}
