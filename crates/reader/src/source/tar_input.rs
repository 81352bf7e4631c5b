//! The uncompressed bytes of an archive, as the `tar` crate reads them.
//!
//! That crate takes the end of its input for the end of the archive, and keeps a member's headers in
//! memory however long they are. This reader makes both an error, and remembers the first error.

use std::cell::Cell;
use std::io::{self, Cursor, ErrorKind, Read};
use std::rc::Rc;

use ringtap_core::sparse::is_zeroes;

use super::decompress::Decompressor;
use super::spool::MAX_LEN;
use super::{Input, Stream};

/// The unit in which a tar file is laid out.
pub(super) const BLOCK: u64 = 512;

/// The most bytes in one member's headers, which is enough for a map of 170,000 holes.
const MAX_HEADERS_LEN: u64 = 4 << 20;

pub(super) struct TarInput {
    start: Cursor<Vec<u8>>,
    rest: Decompressor<Input>,
    position: u64,
    /// The position at which the headers that are being read become too long.
    headers_end: Rc<Cell<u64>>,
    damage: Option<String>,
}

/// Limits how much is read, until it is dropped.
pub(super) struct HeaderLimit(Rc<Cell<u64>>);

impl Drop for HeaderLimit {
    fn drop(&mut self) {
        self.0.set(u64::MAX);
    }
}

impl TarInput {
    pub(super) fn new(stream: Stream<Input>) -> Self {
        Self {
            start: Cursor::new(stream.start),
            rest: stream.rest,
            position: 0,
            headers_end: Rc::new(Cell::new(u64::MAX)),
            damage: None,
        }
    }

    /// Returns the first error that a read has met. Every later read fails too.
    pub(super) fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
    }

    pub(super) fn limit_headers(&self) -> HeaderLimit {
        self.headers_end.set(self.position + MAX_HEADERS_LEN);
        HeaderLimit(self.headers_end.clone())
    }

    /// Reads the padding after a member's data, and checks the member's checksum if it has one.
    pub(super) fn end_member(&mut self) -> io::Result<()> {
        let padding = self.position.next_multiple_of(BLOCK) - self.position;
        io::copy(&mut self.take(padding), &mut io::sink())?;
        self.rest.end_member().map_err(|error| self.fail(error))
    }

    /// Reads all that follows the block that ends the archive, and so checks the last checksum.
    pub(super) fn end_archive(&mut self) -> io::Result<()> {
        let mut chunk = vec![0; 64 << 10];
        let mut total = 0;
        loop {
            match self.rest.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(len) if total < MAX_LEN && is_zeroes(&chunk[..len]) => total += len as u64,
                Ok(_) => return Err(self.fail("more data follows the archive's end")),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.fail(error)),
            }
        }
    }

    fn fail(&mut self, problem: impl ToString) -> io::Error {
        let damage = self.damage.get_or_insert_with(|| problem.to_string());
        io::Error::new(ErrorKind::InvalidData, damage.clone())
    }
}

impl Read for TarInput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(damage) = self.damage.clone() {
            return Err(self.fail(damage));
        }
        if self.position >= self.headers_end.get() {
            return Err(self.fail(format_args!(
                "a member's headers are longer than the limit of {MAX_HEADERS_LEN} bytes"
            )));
        }
        loop {
            match (&mut self.start).chain(&mut self.rest).read(buffer) {
                Ok(0) if !buffer.is_empty() => return Err(self.fail("it ends too early")),
                Ok(len) => {
                    self.position += len as u64;
                    return Ok(len);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.fail(error)),
            }
        }
    }
}
