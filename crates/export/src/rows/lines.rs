use std::io::{BufRead, BufReader, ErrorKind, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// Far above any row, whose longest column is a path.
const MAX_ROW_BYTES: usize = 16 << 10;

/// Lines that end in LF, CRLF or CR. The LF of a CRLF comes as a line of its own, since waiting
/// to see whether one follows would hold up a row from a pipe.
pub(super) struct Lines<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    number: u64,
    after_cr: bool,
    pub(super) ended_in_mid_line: bool,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self {
            input: BufReader::new(decoded),
            number: 0,
            after_cr: false,
            ended_in_mid_line: false,
        }
    }

    /// The number of the last line read, from 1.
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// Appends a line with its ending, which the last one is given. It is false at the end.
    pub(super) fn append_next(&mut self, text: &mut Vec<u8>) -> Result<bool, String> {
        let start = text.len();
        self.number += 1;
        loop {
            let available = match self.input.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result.map_err(|error| error.to_string())?,
            };
            if available.is_empty() {
                self.ended_in_mid_line |= text.len() > start;
                text.extend((text.len() > start).then_some(b'\n'));
                return Ok(text.len() > start);
            }
            let ending = available.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let taken = ending.map_or(available.len(), |index| index + 1);
            text.extend(&available[..taken]);
            self.input.consume(taken);
            if text.len() > MAX_ROW_BYTES {
                return Err(format!(
                    "the row is longer than the limit of {MAX_ROW_BYTES} bytes, or a quote is not closed"
                ));
            }
            if ending.is_some() {
                self.number -= u64::from(self.after_cr && text[start..] == *b"\n");
                self.after_cr = text.ends_with(b"\r");
                return Ok(true);
            }
        }
    }
}
