//! Ends a stream at its first error, so that the parsers still get every byte that came before it.

use std::io::{self, Read};

pub(super) struct UntilError<R> {
    input: R,
    pub(super) error: Option<io::Error>,
}

impl<R> UntilError<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, error: None }
    }
}

impl<R: Read> Read for UntilError<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.error.is_none() {
            match self.input.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => self.error = Some(error),
                read => return read,
            }
        }
        Ok(0)
    }
}
