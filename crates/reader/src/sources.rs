//! A list of rings, copies, directories and archives, read one file at a time.

use std::path::{Path, PathBuf};

use ringtap_model::text;
use rustix::fs::OFlags;

use crate::directory::{self, Entry};
use crate::members::Members;
use crate::observer::with_progress;
use crate::ring::open_file;
use crate::source::{Content, Wanted};
use crate::{
    Access, Error, Follower, Notice, Observer, Opened, ReadOptions, Remark, Ring, Rings, Source,
    Window,
};

/// The paths to read, each of which is a ring, a copy of one, or a directory or an archive of them.
///
/// A path in the list that can't be read is an error. A file that is found in a directory or an
/// archive and can't be read is only a [`Notice`], because those may hold anything.
///
/// An archive in a directory is read too. A damaged archive of rings yields the rings before the
/// damage, and then an error. An archive's eviction record is a [`Remark::EvictedEarlier`].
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
    live_only: bool,
    skips_recordings: bool,
    window: Window,
}

/// Which files [`Sources::read_each`] opens as text, if that is what they hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TextFiles {
    /// Only those that are in the list themselves. A file in a directory must be a ring.
    Named,
    /// Those in directories and archives too.
    All,
}

impl Sources {
    /// Creates the list. With no paths, it has the [default directories](directory::defaults).
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>, options: &ReadOptions) -> Self {
        let given: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        let are_defaults = given.is_empty();
        let paths = if are_defaults { directory::defaults() } else { given };
        Self {
            paths,
            are_defaults,
            options: *options,
            dash_is_stdin: false,
            live_only: false,
            skips_recordings: false,
            window: Window::ALL,
        }
    }

    /// Sets whether the path `-` means standard input. By default it is a file's name.
    pub fn dash_is_stdin(self, dash_is_stdin: bool) -> Self {
        Self { dash_is_stdin, ..self }
    }

    /// Sets whether to read only what can be followed live. Archives, compressed copies and pipes are then
    /// refused at once, which suits a caller that reads the list again and again.
    pub fn live_only(self, live_only: bool) -> Self {
        Self { live_only, ..self }
    }

    /// Sets the window of time that the functions of `ringtap_analysis` look at. By default it is all of time.
    pub fn within(self, window: Window) -> Self {
        Self { window, ..self }
    }

    /// Returns the window that [`within`](Self::within) has set.
    pub fn window(&self) -> Window {
        self.window
    }

    /// Returns the paths that are [recordings](directory::is_recording).
    pub fn recordings(&self) -> Vec<PathBuf> {
        self.paths.iter().filter(|path| self.is_recording(path)).cloned().collect()
    }

    /// Returns a list that skips the recordings. Otherwise each of them is an error, because it has no rings.
    pub fn without_recordings(&self) -> Self {
        Self { skips_recordings: true, ..self.clone() }
    }

    fn is_recording(&self, path: &Path) -> bool {
        self.is_directory(path) && directory::is_recording(path)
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
    /// otherwise its whole path. For a member of an archive, the member's name replaces the file
    /// name. If the one path is the archive's directory, the archive's file name comes first.
    pub fn label(&self, path: &Path) -> String {
        let shown = match &self.paths[..] {
            [only] => match path.strip_prefix(only) {
                Ok(below) if below.file_name().is_some() => below.as_os_str(),
                _ => path.file_name().unwrap_or(path.as_os_str()),
            },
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
            } else if !(self.skips_recordings && self.is_recording(path)) {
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
        self.walk(None, observer, move |source, observer| read(*source.into_ring()?, observer))
    }

    /// Does what [`read_rings`](Self::read_rings) does, but also opens text files.
    pub fn read_each<T>(
        &self,
        text_files: TextFiles,
        observer: &mut dyn Observer,
        read: impl FnMut(Source, &mut dyn Observer) -> Result<T, Error>,
    ) -> impl Iterator<Item = Result<T, Error>> {
        self.walk(Some(text_files), observer, read)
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

    /// Opens a ring, a directory or an archive, to make a snapshot of it. It need not be in the list.
    pub fn open(&self, path: &Path, observer: &mut dyn Observer) -> Result<Opened, Error> {
        if self.is_directory(path) {
            return Ok(Opened::Rings(Box::new(Rings::in_directory(path, &self.options)?)));
        }
        Ok(match self.open_content(path, false, observer)? {
            Content::Source(source) => Opened::Ring(source.into_ring()?),
            Content::Archive(archive) => {
                Opened::Rings(Box::new(Rings::in_archive(archive, &self.options)))
            }
        })
    }

    fn is_directory(&self, path: &Path) -> bool {
        !self.is_stdin(path) && path.is_dir()
    }

    fn open_content(
        &self,
        path: &Path,
        text: bool,
        observer: &mut dyn Observer,
    ) -> Result<Content, Error> {
        if self.live_only {
            let ring = open_file(path, OFlags::RDONLY, false)
                .and_then(|file| Ring::from_file(path, file, &self.options, false))
                .map_err(|cause| Error::new(path, cause))?;
            return Ok(Content::Source(Source::Ring(Box::new(ring))));
        }
        let wanted = Wanted { options: &self.options, text };
        with_progress(path, observer, |progress| {
            if self.is_stdin(path) {
                Content::from_stream(path, Box::new(std::io::stdin()), wanted, progress)
            } else {
                Content::open(path, wanted, progress)
            }
        })
    }

    /// Calls `visit` with each source. With no `text_files`, each source is a ring.
    fn walk<T>(
        &self,
        text_files: Option<TextFiles>,
        observer: &mut dyn Observer,
        mut visit: impl FnMut(Source, &mut dyn Observer) -> Result<T, Error>,
    ) -> impl Iterator<Item = Result<T, Error>> {
        let mut walk = Walk {
            sources: self,
            text_files,
            paths: self.existing(observer).into_iter(),
            listing: None,
            members: None,
        };
        std::iter::from_fn(move || {
            let found = walk.next(observer, &mut visit)?;
            if let Some(listing) = &mut walk.listing {
                listing.has_read_any = true;
            }
            Some(found)
        })
    }
}

/// How far the reading of a list has got.
struct Walk<'a> {
    sources: &'a Sources,
    text_files: Option<TextFiles>,
    paths: std::vec::IntoIter<PathBuf>,
    listing: Option<Listing>,
    members: Option<Members>,
}

/// The directory that is being read.
struct Listing {
    path: PathBuf,
    entries: std::vec::IntoIter<Entry>,
    has_read_any: bool,
}

impl Walk<'_> {
    /// Visits sources until one can be read, or until there is an error that is more than a notice.
    fn next<T>(
        &mut self,
        observer: &mut dyn Observer,
        visit: &mut impl FnMut(Source, &mut dyn Observer) -> Result<T, Error>,
    ) -> Option<Result<T, Error>> {
        let all_text = self.text_files == Some(TextFiles::All);
        loop {
            if let Some(members) = &mut self.members {
                let wanted = Wanted { options: &self.sources.options, text: all_text };
                if let Some(found) = members.next(wanted, observer, visit) {
                    return Some(found);
                }
                self.members = None;
            }
            let file = self.next_file(observer)?;
            let is_named = self.listing.is_none();
            let text = if is_named { self.text_files.is_some() } else { all_text };
            let found = match file.and_then(|file| self.sources.open_content(&file, text, observer))
            {
                Ok(Content::Archive(archive)) => {
                    self.members = Some(Members::new(*archive, is_named));
                    continue;
                }
                Ok(Content::Source(source)) => visit(source, observer),
                Err(error) => Err(error),
            };
            match found {
                Err(error) if !is_named => observer.notice(Notice::Skipped(error)),
                found => return Some(found),
            }
        }
    }

    /// Returns the next file of the directory that is being read, or else of the list.
    fn next_file(&mut self, observer: &mut dyn Observer) -> Option<Result<PathBuf, Error>> {
        loop {
            if let Some(entry) = self.listing.as_mut().and_then(|listing| listing.entries.next()) {
                return Some(entry.into_file());
            }
            if let Some(Listing { path, has_read_any: false, .. }) = self.listing.take() {
                observer.notice(Notice::Remark(path, Remark::EmptyDirectory));
            }
            let path = self.paths.next()?;
            if !self.sources.is_directory(&path) {
                return Some(Ok(path));
            }
            match directory::list(&path) {
                Ok(entries) => {
                    let entries = entries.into_iter();
                    self.listing = Some(Listing { path, entries, has_read_any: false });
                }
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
