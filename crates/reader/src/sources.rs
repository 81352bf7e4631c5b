//! A list of rings, copies and directories, read one file at a time.

use std::path::{Path, PathBuf};

use ringtap_model::text;

use crate::directory::{self, Entry};
use crate::{
    Access, Error, Follower, Notice, Observer, Progress, ReadOptions, Remark, Ring, Source,
};

/// The paths to read, each of which is a ring, a copy of one, or a directory of them.
///
/// A path in the list that can't be read is an error. A file that is found in a directory and can't
/// be read is only a [`Notice`], because a directory may hold anything.
///
/// ```no_run
/// use ringtap_reader::{Notice, ReadOptions, Sources};
///
/// let sources = Sources::new(["/dev/shm/job7"], &ReadOptions::new());
/// let mut observer = |notice: Notice| eprintln!("{notice}");
/// for status in sources.read_rings(&mut observer, |ring, _| ring.status()) {
///     println!("{} unread", status?.unread);
/// }
/// # Ok::<(), ringtap_reader::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Sources {
    paths: Vec<PathBuf>,
    are_defaults: bool,
    options: ReadOptions,
    dash_is_stdin: bool,
}

/// Which files [`Sources::read_each`] opens as text, if that is what they hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TextFiles {
    /// Only those that are in the list themselves. A file in a directory must be a ring.
    Named,
    /// Those in directories too.
    All,
}

impl Sources {
    /// Creates the list. With no paths, it has the [default directories](directory::defaults).
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>, options: &ReadOptions) -> Self {
        let given: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        let are_defaults = given.is_empty();
        let paths = if are_defaults { directory::defaults() } else { given };
        Self { paths, are_defaults, options: *options, dash_is_stdin: false }
    }

    /// Sets whether the path `-` means standard input. By default it is a file's name.
    pub fn dash_is_stdin(self, dash_is_stdin: bool) -> Self {
        Self { dash_is_stdin, ..self }
    }

    /// Returns the paths in the list.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Returns whether `path` stands for standard input.
    pub fn is_stdin(&self, path: &Path) -> bool {
        self.dash_is_stdin && path.as_os_str() == "-"
    }

    /// Returns a short name for the file at `path`: its file name if the list has one path, and
    /// otherwise its whole path.
    pub fn label(&self, path: &Path) -> String {
        let shown = match path.file_name() {
            Some(name) if self.paths.len() == 1 => name,
            _ => path.as_os_str(),
        };
        text::decode(shown.as_encoded_bytes()).into_owned()
    }

    /// Returns the paths to read now. A default directory that does not exist yet is left out, with
    /// a notice.
    pub fn existing(&self, observer: &mut dyn Observer) -> Vec<PathBuf> {
        let mut existing = Vec::new();
        for path in &self.paths {
            if self.are_defaults && !path.exists() {
                observer.notice(Notice::Remark(path.clone(), Remark::NoDirectory));
            } else {
                existing.push(path.clone());
            }
        }
        existing
    }

    /// Starts to follow the paths live.
    pub fn follow(&self, access: Access) -> Follower {
        Follower::new(self.paths.clone(), &self.options, access)
    }

    /// Opens each ring in turn, and yields what `read` returns for it.
    ///
    /// After an error, the iterator goes on with the next path.
    pub fn read_rings<T>(
        &self,
        observer: &mut dyn Observer,
        mut read: impl FnMut(Ring, &mut dyn Observer) -> Result<T, Error>,
    ) -> impl Iterator<Item = Result<T, Error>> {
        self.walk(observer, move |path, _, observer| {
            read(self.open_ring(path, observer)?, observer)
        })
    }

    /// Does what [`read_rings`](Self::read_rings) does, but also opens text files.
    pub fn read_each<T>(
        &self,
        text_files: TextFiles,
        observer: &mut dyn Observer,
        mut read: impl FnMut(Source, &mut dyn Observer) -> Result<T, Error>,
    ) -> impl Iterator<Item = Result<T, Error>> {
        self.walk(observer, move |path, is_named, observer| {
            let source = if is_named || text_files == TextFiles::All {
                self.open_source(path, observer)?
            } else {
                Source::Ring(Box::new(self.open_ring(path, observer)?))
            };
            read(source, observer)
        })
    }

    /// Opens one ring with the list's options. It need not be in the list.
    pub fn open_ring(&self, path: &Path, observer: &mut dyn Observer) -> Result<Ring, Error> {
        with_progress(path, observer, |progress| {
            if self.is_stdin(path) {
                Ring::from_stream(path, std::io::stdin().lock(), &self.options, progress)
            } else {
                Ring::open_with_progress(path, &self.options, progress)
            }
        })
    }

    fn open_source(&self, path: &Path, observer: &mut dyn Observer) -> Result<Source, Error> {
        with_progress(path, observer, |progress| {
            if self.is_stdin(path) {
                Source::from_stream(path, std::io::stdin(), &self.options, progress)
            } else {
                Source::open(path, &self.options, progress)
            }
        })
    }

    /// Calls `visit` with each file's path, and with whether the list names that file itself.
    fn walk<T>(
        &self,
        observer: &mut dyn Observer,
        mut visit: impl FnMut(&Path, bool, &mut dyn Observer) -> Result<T, Error>,
    ) -> impl Iterator<Item = Result<T, Error>> {
        let mut paths = self.existing(observer).into_iter();
        let mut listing: Option<Listing> = None;
        std::iter::from_fn(move || {
            loop {
                if let Some(found) = listing.as_mut().and_then(|it| it.next(observer, &mut visit)) {
                    return Some(Ok(found));
                }
                listing = None;
                let path = paths.next()?;
                if !path.is_dir() {
                    return Some(visit(&path, true, observer));
                }
                match directory::list(&path) {
                    Ok(entries) => {
                        let entries = entries.into_iter();
                        listing = Some(Listing { path, entries, has_read_any: false });
                    }
                    Err(error) => return Some(Err(error)),
                }
            }
        })
    }
}

/// The directory that is being read.
struct Listing {
    path: PathBuf,
    entries: std::vec::IntoIter<Entry>,
    has_read_any: bool,
}

impl Listing {
    /// Visits entries until one can be read.
    fn next<T>(
        &mut self,
        observer: &mut dyn Observer,
        visit: &mut impl FnMut(&Path, bool, &mut dyn Observer) -> Result<T, Error>,
    ) -> Option<T> {
        for entry in &mut self.entries {
            match entry.into_file().and_then(|file| visit(&file, false, observer)) {
                Ok(found) => {
                    self.has_read_any = true;
                    return Some(found);
                }
                Err(error) => observer.notice(Notice::Skipped(error)),
            }
        }
        if !self.has_read_any {
            observer.notice(Notice::Remark(self.path.clone(), Remark::EmptyDirectory));
        }
        None
    }
}

fn with_progress<T>(
    path: &Path,
    observer: &mut dyn Observer,
    open: impl FnOnce(&mut dyn FnMut(u64)) -> T,
) -> T {
    let opened = open(&mut |bytes| observer.progress(path, Progress::Unpacked(bytes)));
    observer.progress(path, Progress::Finished);
    opened
}
