//! The HTML page behind `ringtap report`.
//!
//! [`report`] works in three steps. `gather` streams the rings and recordings into `figures`, whose size
//! does not depend on how long a recording is. `page` then words those, and `chart` draws them.

mod chart;
mod figures;
mod gather;
mod html;
mod page;
mod words;

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringtap_analysis::refuse_untimed;
use ringtap_model::text::printable_path;
use ringtap_reader::{Observer, Sources};

/// What to report on. By default it is the latest run.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Whether to add up every run.
    pub all: bool,
    /// The id of the run or of the job.
    pub run: Option<String>,
    /// How long a wait must last to be a hang.
    pub hang_after: Option<Duration>,
}

/// A finished page.
#[derive(Debug)]
pub struct Report {
    /// The page. It is always shorter than 10 MB.
    pub html: String,
    /// Whether no ring was found, so that the page says only that.
    pub is_empty: bool,
    /// What could not be read. The page has the rest, and lists these too.
    pub errors: Vec<ringtap_reader::Error>,
}

/// Why there is no page.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No run has the id that was asked for.
    #[error(transparent)]
    Run(ringtap_analysis::Error),

    /// A path can be read only once.
    #[error(
        "{}: a report reads each path several times, so it can't read a pipe; save it to a file first",
        printable_path(.0)
    )]
    Pipe(PathBuf),

    /// The sources have a window, and a path that is not a recording.
    #[error(transparent)]
    Untimed(ringtap_reader::Error),
}

/// Makes the page for the rings, archives and recordings in `sources`, within its window. It changes
/// nothing.
pub fn report(
    sources: &Sources,
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Report, Error> {
    let is_pipe = |path: &Path| path.metadata().is_ok_and(|it| it.file_type().is_fifo());
    if let Some(path) = sources.paths().iter().find(|it| sources.is_stdin(it) || is_pipe(it)) {
        return Err(Error::Pipe(path.clone()));
    }
    if let Some(error) = refuse_untimed(sources).into_iter().next() {
        return Err(Error::Untimed(error));
    }
    let content = gather::gather(sources, options, observer).map_err(Error::Run)?;
    Ok(Report {
        html: page::render(&content),
        is_empty: content.is_empty(),
        errors: content.problems.errors,
    })
}
