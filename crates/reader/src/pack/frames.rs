//! Compresses each member of an archive by itself, so that each has a checksum of its own.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use flate2::{Compression, GzBuilder};

use crate::source::MEMBER_COMMENT;

/// Output is held until there is this much, which is more than a whole eviction record.
const BUFFER_LEN: usize = 64 << 10;

/// Writes gzip frames. Dropping it ends no frame, so an archive that failed never looks complete.
pub(super) struct Frames<W> {
    frame: GzEncoder<Vec<u8>>,
    out: W,
}

impl<W: Write> Frames<W> {
    pub(super) fn new(out: W) -> Self {
        Self { frame: start_frame(Vec::new()), out }
    }

    pub(super) fn end_frame(&mut self) -> io::Result<()> {
        self.frame.try_finish()?;
        self.frame = start_frame(std::mem::take(self.frame.get_mut()));
        Ok(())
    }

    fn write_held(&mut self) -> io::Result<()> {
        self.out.write_all(&std::mem::take(self.frame.get_mut()))
    }
}

impl<W: Write> Write for Frames<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.frame.get_ref().len() >= BUFFER_LEN {
            self.write_held()?;
        }
        self.frame.write(bytes)
    }

    /// Writes out every frame that has ended.
    fn flush(&mut self) -> io::Result<()> {
        self.write_held()?;
        self.out.flush()
    }
}

/// The sooner the last ring is copied, the closer in time the copies are, so speed beats size.
fn start_frame(held: Vec<u8>) -> GzEncoder<Vec<u8>> {
    GzBuilder::new().comment(MEMBER_COMMENT).write(held, Compression::fast())
}
