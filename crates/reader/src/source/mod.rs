//! The one way to open a source: a file or a stream, compressed or not, that holds a ring or text.

mod decompress;
mod spool;

use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ringtap_core::header::HEADER_LEN;
use rustix::fs::OFlags;

use self::decompress::{Compression, Decompressor};
use self::spool::spool;
use crate::detect::{Damage, parse_header};
use crate::ring::open_file;
use crate::{Cause, Error, ReadOptions, Ring};

/// What a file or a stream turned out to hold. Its content decides that, and not its name.
#[derive(Debug)]
#[non_exhaustive]
pub enum Source {
    /// A ring, or a copy of one.
    Ring(Box<Ring>),
    /// Text, such as a CSV recording or an OTLP/JSON file.
    Text(Text),
}

/// A text file or stream. Reading it yields the uncompressed bytes.
pub struct Text {
    path: PathBuf,
    bytes: Box<dyn Read + Send>,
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
        let path = path.as_ref();
        // Text often comes through a pipe whose writer starts later, so this open may wait.
        let file = File::open(path)
            .or_else(|_| open_file(path, OFlags::RDONLY, true))
            .map_err(|cause| Error::new(path, cause))?;
        if uncompressed_start(&file).is_some_and(|start| !is_text(&start)) {
            return Ok(Self::Ring(Box::new(Ring::in_place(path, file, options)?)));
        }
        Self::from_stream(path, file, options, progress)
    }

    /// Reads a ring or text from `input`, which may be gzip or zstd. Messages call it `name`.
    pub fn from_stream(
        name: impl AsRef<Path>,
        input: impl Read + Send + 'static,
        options: &ReadOptions,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, Error> {
        let path = name.as_ref();
        let stream = Stream::new(input).map_err(|cause| Error::new(path, cause))?;
        if is_text(&stream.start) {
            return Ok(Self::Text(Text {
                path: path.into(),
                bytes: Box::new(stream.into_bytes()),
            }));
        }
        let ring = stream.into_ring(path, options, progress);
        Ok(Self::Ring(Box::new(ring.map_err(|cause| Error::new(path, cause))?)))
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
        let path = path.as_ref();
        let file =
            open_file(path, OFlags::RDONLY, true).map_err(|cause| Error::new(path, cause))?;
        match uncompressed_start(&file) {
            Some(_) => Self::in_place(path, file, options),
            None => Self::from_stream(path, file, options, progress),
        }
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
}

/// A stream whose first uncompressed bytes have been read, to see what it holds.
struct Stream<R: Read> {
    /// As many bytes as a ring's header has, or all of them if there are fewer.
    start: Vec<u8>,
    rest: Decompressor<R>,
}

impl<R: Read> Stream<R> {
    fn new(input: R) -> io::Result<Self> {
        let mut rest = Decompressor::new(input)?;
        let mut start = Vec::new();
        // The decompressor repeats an error, so whoever reads the rest reports it.
        let _ = rest.by_ref().take(HEADER_LEN).read_to_end(&mut start);
        Ok(Self { start, rest })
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
        if self.start.len() as u64 == HEADER_LEN {
            // What is not a ring is refused at once, however much of it follows.
            parse_header(&self.start, options)?;
        }
        let compression = self.rest.compression();
        let spooled = spool(self.into_bytes(), compression, options, progress)?;
        let mut ring = Ring::from_file(path, spooled.file, options, false)?;
        if let Some(description) = spooled.damage {
            let earlier = ring.format.damage.take();
            let whole_slots = earlier.map_or(ring.capacity(), |damage| damage.whole_slots);
            ring.format.damage = Some(Damage { description, whole_slots });
        }
        Ok(ring)
    }
}

/// Returns how a regular file is compressed. It fails for a pipe.
pub(crate) fn compression_of(file: &File) -> io::Result<Option<Compression>> {
    Ok(Compression::of(&read_start(file)?))
}

/// Returns the first bytes of a regular file that is not compressed, and otherwise `None`.
fn uncompressed_start(file: &File) -> Option<Vec<u8>> {
    let is_regular = file.metadata().ok()?.is_file();
    read_start(file).ok().filter(|start| is_regular && Compression::of(start).is_none())
}

fn read_start(file: &File) -> io::Result<Vec<u8>> {
    let mut start = vec![0; HEADER_LEN as usize];
    let len = file.read_at(&mut start, 0)?;
    start.truncate(len);
    Ok(start)
}

/// Every ring's version has three zero bytes in a row, which not even UTF-16 text has.
fn is_text(start: &[u8]) -> bool {
    match start {
        [] => false,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => !start.windows(3).any(|bytes| bytes == [0; 3]),
        _ => start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace()),
    }
}
