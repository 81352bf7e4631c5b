//! Reads the members of a tar archive, one at a time. A member's name is only ever a label.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use ringtap_core::directory::{is_eviction_record, is_unfinished};
use ringtap_model::text::printable;
use tar::EntryType;

use super::spool::{MAX_LEN, spool, temporary_file_error};
use super::tar_input::{BLOCK, TarInput};
use super::{Input, Source, Stream, Text, Wanted, holds_ring_in_place};
use crate::directory::MAX_FILES;
use crate::{Cause, Error, ReadOptions, Ring};

const MAX_NAME_LEN: u64 = 4096;

/// Returns whether `start` is the header of a tar file's first member.
pub(super) fn is_tar_header(start: &[u8]) -> bool {
    start.len() as u64 == BLOCK && {
        let header = tar::Header::from_byte_slice(start);
        header.as_gnu().is_some() || header.as_ustar().is_some()
    }
}

/// An archive that is being read from its start to its end.
pub(crate) struct Archive {
    path: PathBuf,
    input: TarInput,
    is_snapshot: bool,
    members: usize,
    has_ended: bool,
}

/// What a member holds. Its path is the archive's path, followed by the member's name.
pub(crate) enum Member {
    Source(Source),
    EvictionRecord(PathBuf, File),
    Unreadable(Error),
    /// A directory, a ring that was still being made, or a header for the whole archive.
    Ignored,
}

impl Archive {
    pub(super) fn new(path: &Path, stream: Stream<Input>) -> Self {
        Self {
            path: path.into(),
            is_snapshot: stream.rest.is_snapshot(),
            input: TarInput::new(stream),
            members: 0,
            has_ended: false,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns whether ringtap wrote the archive.
    pub(crate) fn is_snapshot(&self) -> bool {
        self.is_snapshot
    }

    /// Returns the next member, or `None` at the end. An error ends the archive.
    pub(crate) fn next(
        &mut self,
        wanted: Wanted,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Option<Member>, Error> {
        if self.has_ended {
            return Ok(None);
        }
        let member = self.read_member(wanted, progress);
        self.has_ended = !matches!(member, Ok(Some(_)));
        member.map_err(|cause| Error::new(&self.path, self.input.damage().map_or(cause, damaged)))
    }

    fn read_member(
        &mut self,
        wanted: Wanted,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Option<Member>, Cause> {
        let header_limit = self.input.limit_headers();
        // A list of entries borrows its `tar::Archive` and can't be kept, so each member gets its own.
        let mut tar = tar::Archive::new(&mut self.input);
        tar.set_preserve_mtime(false);
        let Some(mut entry) = tar.entries()?.next().transpose().map_err(damaged)? else {
            self.input.end_archive()?;
            return Ok(None);
        };
        drop(header_limit);
        self.members += 1;
        check_limit(self.members as u64, MAX_FILES as u64, "members")?;
        check_limit(entry.size(), MAX_LEN, "bytes in a member")?;
        check_limit(entry.path_bytes().len() as u64, MAX_NAME_LEN, "bytes in a member's name")?;

        let path = self.path.join(relative_name(&entry.path_bytes()));
        let mut member = match open_entry(&mut entry, &path, wanted, progress) {
            Ok(member) => member,
            // The member may well be a ring, so it must not be passed over.
            Err(cause @ (Cause::Io(_) | Cause::BadArchive(_))) => return Err(cause),
            Err(cause) => Member::Unreadable(Error::new(path, cause)),
        };
        let ended = skip_rest(entry).and_then(|()| self.input.end_member());
        match (ended, &mut member) {
            (Ok(()), _) => {}
            // The input repeats its error at the next member.
            (Err(error), Member::Source(Source::Ring(ring))) if wanted.options.salvage => {
                ring.set_damage(format!("its archive is damaged or cut ({error})"));
            }
            (Err(error), _) => return Err(error.into()),
        }
        Ok(Some(member))
    }
}

fn open_entry(
    entry: &mut tar::Entry<impl Read>,
    path: &Path,
    wanted: Wanted,
    progress: &mut dyn FnMut(u64),
) -> Result<Member, Cause> {
    let sparse_file = match entry.header().entry_type() {
        EntryType::GNUSparse => Some(unpack_sparse(entry, wanted.options)?),
        EntryType::Regular | EntryType::Continuous => None,
        EntryType::Directory | EntryType::XGlobalHeader => return Ok(Member::Ignored),
        EntryType::Link | EntryType::Symlink => return Err(Cause::NotAFile("a link")),
        EntryType::Char | EntryType::Block => return Err(Cause::NotAFile("a device")),
        EntryType::Fifo => return Err(Cause::NotAFile("a FIFO")),
        _ => return Err(Cause::NotAFile("a member of an unknown type")),
    };
    if is_pax_sparse(entry)? {
        return Err(Cause::Refused(
            "pax sparse members can't be read; make the archive with `tar --format=gnu`".into(),
        ));
    }
    let name = path.file_name().unwrap_or_default();
    if is_unfinished(name) {
        return Ok(Member::Ignored);
    }
    if is_eviction_record(name) {
        let start = entry.take(ringtap_core::evictions::MAX_LEN);
        let file = match sparse_file {
            Some(file) => file,
            None => spool(start, None, wanted.options, progress)?.file,
        };
        return Ok(Member::EvictionRecord(path.into(), file));
    }
    let source = match sparse_file {
        Some(file) if holds_ring_in_place(&file, wanted) => {
            Source::Ring(Box::new(Ring::from_file(path, file, wanted.options, false)?))
        }
        Some(file) => copy_source(path, file, wanted, progress)?,
        None if wanted.options.salvage => copy_source(path, UntilError(entry), wanted, progress)?,
        None => copy_source(path, entry, wanted, progress)?,
    };
    Ok(Member::Source(source))
}

/// Ends a member where the archive is damaged, so that its start can be salvaged.
struct UntilError<R>(R);

impl<R: Read> Read for UntilError<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).or(Ok(0))
    }
}

/// Copies a ring or text out of the archive. Anything else is refused by its first bytes.
fn copy_source(
    path: &Path,
    input: impl Read,
    wanted: Wanted,
    progress: &mut dyn FnMut(u64),
) -> Result<Source, Cause> {
    let stream = Stream::new(input)?;
    if !(wanted.text && stream.is_text()) {
        return Ok(Source::Ring(Box::new(stream.into_ring(path, wanted.options, progress)?)));
    }
    let compression = stream.rest.compression();
    let file = spool(stream.into_bytes(), compression, &ReadOptions::new(), progress)?.file;
    Ok(Source::Text(Text { path: path.into(), bytes: Box::new(file) }))
}

/// Returns an unnamed file with the member's data. Reading the entry would yield its holes as
/// zeroes, and only `unpack` seeks over them.
fn unpack_sparse(entry: &mut tar::Entry<impl Read>, options: &ReadOptions) -> Result<File, Cause> {
    if entry.path_bytes().ends_with(b"/") {
        return Err(damaged("a sparse file has the name of a directory"));
    }
    let private = Permissions::from_mode(0o700);
    let directory =
        tempfile::Builder::new().permissions(private).tempdir().map_err(temporary_file_error)?;
    let path = directory.path().join("member");
    if let Err(error) = entry.unpack(&path) {
        let is_salvaged = options.salvage && error.kind() == ErrorKind::InvalidData;
        if !is_salvaged {
            return Err(temporary_file_error(error.kind().into()).into());
        }
    }
    // The member's own mode may not allow reading.
    std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok(File::open(&path)?)
}

fn is_pax_sparse(entry: &mut tar::Entry<impl Read>) -> io::Result<bool> {
    let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")))
}

fn skip_rest(mut entry: tar::Entry<impl Read>) -> io::Result<()> {
    io::copy(&mut entry, &mut io::sink()).map(drop)
}

/// Returns a member's name without any root, `.` or `..`, so that it stays below the archive's path.
fn relative_name(name: &[u8]) -> PathBuf {
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    let parts = Path::new(OsStr::from_bytes(name)).components();
    let name: PathBuf = parts.filter(|part| matches!(part, Component::Normal(_))).collect();
    if name.as_os_str().is_empty() { "unnamed".into() } else { name }
}

fn check_limit(found: u64, limit: u64, what: &'static str) -> Result<(), Cause> {
    if found > limit { Err(Cause::ArchiveOverLimit { limit, what }) } else { Ok(()) }
}

/// The `tar` crate's messages quote the archive's bytes, so they are escaped.
fn damaged(problem: impl ToString) -> Cause {
    Cause::BadArchive(printable(&problem.to_string()).into())
}
