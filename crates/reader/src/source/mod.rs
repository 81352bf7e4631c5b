//! The one way to open a source: a file or a stream, compressed or not, that holds a ring, text
//! or an archive.

mod archive;
mod decompress;
mod spool;
mod tar_input;

use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ringtap_core::header::HEADER_LEN;
use rustix::fs::OFlags;

use self::archive::is_tar_header;
pub(crate) use self::archive::{Archive, Member};
pub(crate) use self::decompress::MEMBER_COMMENT;
use self::decompress::{Compression, Decompressor};
use self::spool::spool;
pub(crate) use self::spool::temporary_file;
use self::tar_input::BLOCK;
use crate::detect::{Damage, parse_header};
use crate::foreign::is_for_parser;
use crate::ring::open_file;
use crate::{Cause, Error, ReadOptions, Ring};

type Input = Box<dyn Read + Send>;

/// What a file or a stream turned out to hold. Its content decides that, and not its name.
#[derive(Debug)]
#[non_exhaustive]
pub enum Source {
    /// A ring, or a copy of one.
    Ring(Box<Ring>),
    /// Text, such as a CSV recording or a trace file. A trace file in protobuf counts as text too.
    Text(Text),
}

/// A text file or stream. Reading it yields the uncompressed bytes.
pub struct Text {
    path: PathBuf,
    bytes: Input,
}

impl Text {
    /// Returns the path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the error with which a parser refuses this text.
    pub fn refuse(&self, problem: impl fmt::Display) -> Error {
        Error::new(&self.path, Cause::Refused(problem.to_string()))
    }
}

impl Read for Text {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Text").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Source {
    /// Returns the error with which a caller refuses a kind of source that it has no use for.
    pub fn refuse(&self, problem: impl fmt::Display) -> Error {
        match self {
            Self::Ring(ring) => ring.error(Cause::Refused(problem.to_string())),
            Self::Text(text) => text.refuse(problem),
        }
    }

    /// Opens a file or a pipe that holds a ring or text, either of which may be gzip or zstd.
    ///
    /// While a ring is copied out of a stream, `progress` is told how many bytes have been copied.
    pub fn open(
        path: impl AsRef<Path>,
        options: &ReadOptions,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, Error> {
        Content::open(path.as_ref(), Wanted { options, text: true }, progress)?.into_source()
    }

    /// Reads a ring or text from `input`, which may be gzip or zstd. Messages call it `name`.
    pub fn from_stream(
        name: impl AsRef<Path>,
        input: impl Read + Send + 'static,
        options: &ReadOptions,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, Error> {
        let wanted = Wanted { options, text: true };
        Content::from_stream(name.as_ref(), Box::new(input), wanted, progress)?.into_source()
    }

    /// Returns the ring of a source that was opened with no text wanted.
    pub(crate) fn into_ring(self) -> Result<Box<Ring>, Error> {
        match self {
            Self::Ring(ring) => Ok(ring),
            Self::Text(text) => Err(text.refuse("found text, expected a ring")),
        }
    }
}

/// What a caller accepts.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub(crate) options: &'a ReadOptions,
    /// Whether text is a source. Otherwise it is refused as a ring would be.
    pub(crate) text: bool,
}

/// All that a file or a stream can hold.
pub(crate) enum Content {
    Source(Source),
    Archive(Box<Archive>),
}

impl Content {
    pub(crate) fn open(
        path: &Path,
        wanted: Wanted,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, Error> {
        // Text often comes through a pipe whose writer starts later, so this open may wait.
        let file = match wanted.text.then(|| File::open(path)) {
            Some(Ok(file)) => file,
            _ => open_file(path, OFlags::RDONLY, true).map_err(|cause| Error::new(path, cause))?,
        };
        if holds_ring_in_place(&file, wanted) {
            let ring = Ring::in_place(path, file, wanted.options)?;
            return Ok(Self::Source(Source::Ring(Box::new(ring))));
        }
        Self::from_stream(path, Box::new(file), wanted, progress)
    }

    pub(crate) fn from_stream(
        path: &Path,
        input: Input,
        wanted: Wanted,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, Error> {
        let stream = Stream::new(input).map_err(|cause| Error::new(path, cause))?;
        if stream.is_archive() {
            return Ok(Self::Archive(Box::new(Archive::new(path, stream))));
        }
        if wanted.text && stream.is_text() {
            let text = Text { path: path.into(), bytes: Box::new(stream.into_bytes()) };
            return Ok(Self::Source(Source::Text(text)));
        }
        let ring = stream.into_ring(path, wanted.options, progress);
        let ring = ring.map_err(|cause| Error::new(path, cause))?;
        Ok(Self::Source(Source::Ring(Box::new(ring))))
    }

    fn into_source(self) -> Result<Source, Error> {
        match self {
            Self::Source(source) => Ok(source),
            Self::Archive(archive) => Err(Error::new(archive.path(), Cause::Archive)),
        }
    }
}

impl Ring {
    /// Opens a ring, a gzip or zstd copy of one, or a pipe that carries either.
    pub fn open(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self, Error> {
        Self::open_with_progress(path, options, &mut |_| {})
    }

    /// Does what [`open`](Self::open) does, and tells `progress` how many bytes have been
    /// decompressed so far.
    pub fn open_with_progress(
        path: impl AsRef<Path>,
        options: &ReadOptions,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, Error> {
        let content = Content::open(path.as_ref(), Wanted { options, text: false }, progress)?;
        Ok(*content.into_source()?.into_ring()?)
    }

    /// Reads a copy from `input`, compressed or not, into a temporary file. Messages call it `name`.
    pub fn from_stream(
        name: impl AsRef<Path>,
        input: impl Read,
        options: &ReadOptions,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, Error> {
        let path = name.as_ref();
        let stream = Stream::new(input).map_err(|cause| Error::new(path, cause))?;
        stream.into_ring(path, options, progress).map_err(|cause| Error::new(path, cause))
    }

    fn in_place(path: &Path, file: File, options: &ReadOptions) -> Result<Self, Error> {
        Self::from_file(path, file, options, false).map_err(|cause| Error::new(path, cause))
    }

    /// Notes the damage to the stream that the ring was salvaged from.
    fn set_damage(&mut self, description: String) {
        let earlier = self.format.damage.take();
        let whole_slots = earlier.map_or(self.capacity(), |damage| damage.whole_slots);
        self.format.damage = Some(Damage { description, whole_slots });
    }
}

/// A stream whose first uncompressed bytes have been read, to see what it holds.
struct Stream<R: Read> {
    /// As many bytes as a tar header has, or all of them if there are fewer.
    start: Vec<u8>,
    rest: Decompressor<R>,
}

impl<R: Read> Stream<R> {
    fn new(input: R) -> io::Result<Self> {
        let mut rest = Decompressor::new(input)?;
        let mut start = Vec::new();
        // The decompressor repeats an error, so whoever reads the rest reports it.
        let _ = rest.by_ref().take(BLOCK).read_to_end(&mut start);
        Ok(Self { start, rest })
    }

    fn is_archive(&self) -> bool {
        self.rest.is_snapshot() || starts_archive(&self.start)
    }

    fn is_text(&self) -> bool {
        !self.is_archive() && is_for_parser(ring_header(&self.start))
    }

    fn into_bytes(self) -> impl Read {
        Cursor::new(self.start).chain(self.rest)
    }

    fn into_ring(
        self,
        path: &Path,
        options: &ReadOptions,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Ring, Cause> {
        if self.is_archive() {
            return Err(Cause::Archive);
        }
        if self.start.len() as u64 >= HEADER_LEN {
            // What is not a ring is refused at once, however much of it follows.
            parse_header(ring_header(&self.start), options)?;
        }
        let compression = self.rest.compression();
        let spooled = spool(self.into_bytes(), compression, options, progress)?;
        let mut ring = Ring::from_file(path, spooled.file, options, false)?;
        if let Some(description) = spooled.damage {
            ring.set_damage(description);
        }
        Ok(ring)
    }
}

/// Returns how a regular file is compressed. It fails for a pipe.
pub(crate) fn compression_of(file: &File) -> io::Result<Option<Compression>> {
    Ok(Compression::of(ring_header(&read_start(file)?)))
}

/// Returns whether `path` is a regular file that holds a tar archive, compressed or not.
pub fn is_archive(path: impl AsRef<Path>) -> bool {
    open_file(path.as_ref(), OFlags::RDONLY, false).is_ok_and(|file| holds_archive(&file))
}

/// Returns whether a regular file holds an archive. It may move the file's position.
pub(crate) fn holds_archive(mut file: &File) -> bool {
    match read_start(file) {
        Ok(start) if Compression::of(ring_header(&start)).is_none() => starts_archive(&start),
        _ => file.rewind().and_then(|()| Stream::new(file)).is_ok_and(|stream| stream.is_archive()),
    }
}

/// Returns whether `file` is a regular file that can only be read as an uncompressed ring.
fn holds_ring_in_place(file: &File, wanted: Wanted) -> bool {
    let is_other = |start: &[u8]| {
        Compression::of(ring_header(start)).is_some()
            || starts_archive(start)
            || (wanted.text && is_for_parser(ring_header(start)))
    };
    file.metadata().is_ok_and(|metadata| metadata.is_file())
        && read_start(file).is_ok_and(|start| !is_other(&start))
}

/// A ring's slots may look like a tar header, so a valid ring header takes precedence.
fn starts_archive(start: &[u8]) -> bool {
    is_tar_header(start) && parse_header(ring_header(start), &ReadOptions::new()).is_err()
}

/// Returns as many of the first bytes as a ring's header has.
fn ring_header(start: &[u8]) -> &[u8] {
    start.get(..HEADER_LEN as usize).unwrap_or(start)
}

fn read_start(file: &File) -> io::Result<Vec<u8>> {
    let mut start = vec![0; BLOCK as usize];
    let len = file.read_at(&mut start, 0)?;
    start.truncate(len);
    Ok(start)
}
