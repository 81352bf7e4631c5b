use std::io::{BufRead, BufReader, ErrorKind, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// This is far longer than any real row, whose longest column is a path.
const MAX_ROW_BYTES: usize = 16 << 10;

/// Reads lines that end in LF, CRLF or CR.
///
/// The LF of a CRLF is returned as a line of its own. Waiting to see whether an LF follows a CR
/// would delay a row that comes from a pipe.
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

    /// Returns the number of the line that was read last, counting from 1.
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// Appends the next line to `text`, with its line ending. A last line that has no ending gets
    /// an LF. Returns `false` at the end of the input.
    pub(super) fn append_next(&mut self, text: &mut Vec<u8>) -> Result<bool, String> {
        let start = text.len();
        self.number += 1;
        loop {
            let available = match self.input.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result.map_err(|error| error.to_string())?,
            };
            if available.is_empty() {
                let has_partial_line = text.len() > start;
                if has_partial_line {
                    self.ended_in_mid_line = true;
                    text.push(b'\n');
                }
                return Ok(has_partial_line);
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
                // The LF of a CRLF does not count as another line.
                if self.after_cr && text[start..] == *b"\n" {
                    self.number -= 1;
                }
                self.after_cr = text.ends_with(b"\r");
                return Ok(true);
            }
        }
    }
}
