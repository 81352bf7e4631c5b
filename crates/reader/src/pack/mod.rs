//! Packs a snapshot of each ring of a directory, or of another archive, into one archive.

mod frames;

use std::fs::{File, Permissions};
use std::io::{Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, vec};

use ringtap_core::evictions::FILE_NAME;
use ringtap_core::sparse::free_zero_pages;

use self::frames::Frames;
use crate::directory::{self, Entry};
use crate::observer::with_progress;
use crate::save::{is_same_file, save};
use crate::source::{Archive, Member, Wanted, temporary_file};
use crate::{Cause, Error, Notice, Observer, ReadOptions, Ring, SaveError, Source, evictions};

/// What [`Sources::open`](crate::Sources::open) found at a path.
#[derive(Debug)]
pub enum Opened {
    /// A ring, or a copy of one.
    Ring(Box<Ring>),
    /// A directory or an archive.
    Rings(Box<Rings>),
}

/// The rings of a directory or an archive, which can be packed into a new archive.
///
/// ```no_run
/// use std::path::Path;
///
/// use ringtap_reader::{Notice, ReadOptions, Rings};
///
/// let mut observer = |notice: Notice| eprintln!("{notice}");
/// let rings = Rings::in_directory("/dev/shm/job7", &ReadOptions::new())?;
/// rings.save_archive(Path::new("job7.tar.gz"), false, &mut observer)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Rings {
    path: PathBuf,
    options: ReadOptions,
    origin: Origin,
}

enum Origin {
    Directory { entries: vec::IntoIter<Entry>, has_copied_record: bool },
    Archive(Box<Archive>),
}

impl Rings {
    /// Lists a directory. No ring is opened yet.
    pub fn in_directory(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self, Error> {
        let path = path.as_ref();
        let entries = directory::list(path)?.into_iter();
        let origin = Origin::Directory { entries, has_copied_record: false };
        Ok(Self { path: path.into(), options: *options, origin })
    }

    pub(crate) fn in_archive(archive: Box<Archive>, options: &ReadOptions) -> Self {
        Self { path: archive.path().into(), options: *options, origin: Origin::Archive(archive) }
    }

    /// Does what [`write_archive`](Self::write_archive) does, to a file that appears at `path` only
    /// once it is complete.
    ///
    /// With `replace`, it replaces a regular file, unless that is a live ring or is being copied.
    pub fn save_archive(
        self,
        path: &Path,
        replace: bool,
        observer: &mut dyn Observer,
    ) -> Result<(), SaveError> {
        let is_original = self.includes(path);
        save(path, replace, is_original, |file| self.write_archive(file, observer))
    }

    /// Writes a gzip-compressed tar archive with the eviction record and a
    /// [snapshot](Ring::snapshot) of each ring. It copies one ring at a time, through `$TMPDIR`.
    ///
    /// A file that is not a ring is a notice. If there is no ring at all, that is an error.
    pub fn write_archive(
        mut self,
        out: impl Write,
        observer: &mut dyn Observer,
    ) -> Result<(), SaveError> {
        let mut tar = tar::Builder::new(Frames::new(out));
        let mut has_ring = false;
        while let Some(member) = self.next(observer).map_err(SaveError::Copy)? {
            match member {
                Member::Source(Source::Ring(ring)) => {
                    let copy = temporary_file()?;
                    match ring.snapshot(&copy) {
                        Ok(()) => {
                            self.append(&mut tar, ring.path(), copy)?;
                            has_ring = true;
                        }
                        Err(error) if error.is_refusal() => observer.notice(Notice::Skipped(error)),
                        Err(error) => return Err(SaveError::Copy(error)),
                    }
                }
                Member::EvictionRecord(path, copy) => self.append(&mut tar, &path, copy)?,
                Member::Unreadable(error) => observer.notice(Notice::Skipped(error)),
                Member::Source(_) | Member::Ignored => {}
            }
        }
        if !has_ring {
            return Err(SaveError::Copy(Error::new(self.path, Cause::NoRings)));
        }
        let mut frames = tar.into_inner()?;
        frames.end_frame()?;
        Ok(frames.flush()?)
    }

    /// Returns whether the file at `path` is the archive that is read, or one of the rings.
    fn includes(&self, path: &Path) -> bool {
        let Origin::Directory { entries, .. } = &self.origin else {
            return is_same_file(path, &self.path);
        };
        path.is_file()
            && entries.as_slice().iter().any(|entry| is_same_file(path, &entry.path))
            && Ring::open(path, &ReadOptions::new()).is_ok()
    }

    fn next(&mut self, observer: &mut dyn Observer) -> Result<Option<Member>, Error> {
        let Self { path, options, origin } = self;
        with_progress(path, observer, |progress| {
            let member = match origin {
                Origin::Archive(archive) => {
                    return archive.next(Wanted { options, text: false }, progress);
                }
                Origin::Directory { has_copied_record: has_copied @ false, .. } => {
                    *has_copied = true;
                    evictions::copy_record(path).map(|copy| match copy {
                        Some(copy) => Member::EvictionRecord(path.join(FILE_NAME), copy),
                        None => Member::Ignored,
                    })
                }
                Origin::Directory { entries, .. } => {
                    let Some(entry) = entries.next() else { return Ok(None) };
                    let open = |path| Ring::open_with_progress(path, options, progress);
                    let ring = entry.into_file().and_then(open);
                    ring.map(|ring| Member::Source(Source::Ring(Box::new(ring))))
                }
            };
            Ok(Some(member.unwrap_or_else(Member::Unreadable)))
        })
    }

    /// Adds `copy`, which was made from the file at `path`.
    fn append(
        &self,
        tar: &mut tar::Builder<Frames<impl Write>>,
        path: &Path,
        mut copy: File,
    ) -> std::io::Result<()> {
        // Pages of zeroes become holes too. Where that fails, they are only compressed.
        let _ = free_zero_pages(&copy, 0..copy.metadata()?.len());
        copy.set_permissions(Permissions::from_mode(0o600))?;
        copy.rewind()?;
        tar.append_file(path.strip_prefix(&self.path).unwrap_or(path), &mut copy)?;
        tar.get_mut().end_frame()
    }
}

impl fmt::Debug for Rings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rings").field("path", &self.path).finish_non_exhaustive()
    }
}
