//! Walks through the outer arrays and objects of a JSON stream, and cuts out the values inside them.
//!
//! A JSON parser can't go on after an error, and real files have errors. PyTorch's profiler does not
//! escape the quotes in a name, and a killed collector leaves half a line. So this only finds where
//! each value ends, and leaves the parsing to `serde_json`.

use std::io::{self, Read};

use super::json::{Json, quote_non_finite};
use super::{ImportError, MAX_SPAN_BYTES};

const BOM: &[u8] = "\u{feff}".as_bytes();
/// The most lines of one object that are skipped.
pub(super) const MAX_BAD_LINES: usize = 20;
const CHUNK: u64 = 64 << 10;

/// Why a document can't be read to its end.
#[derive(Debug)]
pub(super) enum Stop {
    /// The input has ended, or the next document has begun.
    Cut,
    Expected(&'static str),
    Fatal(ImportError),
}

impl<E: Into<ImportError>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

pub(super) struct Scanner<'a> {
    input: &'a mut dyn Read,
    buffer: Vec<u8>,
    at: usize,
    /// The number of the line that the next byte is on, counting from 1.
    pub(super) line: u64,
    /// The number of the last line from which anything but white space has been taken.
    pub(super) last_used_line: u64,
    /// A line that starts with this begins a new document, even if the current one has not ended.
    pub(super) opener: Option<String>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(input: &'a mut dyn Read) -> Self {
        Self { input, buffer: Vec::new(), at: 0, line: 1, last_used_line: 0, opener: None }
    }

    /// Returns the next bytes. There are at least `wanted`, unless the input ends first.
    pub(super) fn ahead(&mut self, wanted: usize) -> io::Result<&[u8]> {
        if self.buffer.len() - self.at < wanted {
            self.buffer.drain(..self.at);
            self.at = 0;
            self.input.take(CHUNK).read_to_end(&mut self.buffer)?;
        }
        Ok(&self.buffer[self.at..])
    }

    /// Skips white space and commas, and returns the next byte without taking it.
    pub(super) fn peek(&mut self) -> Result<Option<u8>, Stop> {
        loop {
            match self.ahead(BOM.len())?.first().copied() {
                Some(b'\n') => self.take_newline()?,
                Some(b' ' | b'\t' | b'\r' | b',') => self.at += 1,
                // Files that were joined together have byte-order marks in the middle.
                Some(0xef) if self.buffer[self.at..].starts_with(BOM) => self.at += BOM.len(),
                next => return Ok(next),
            }
        }
    }

    /// Takes the next byte if it is `byte`, and returns whether it did.
    pub(super) fn take_if(&mut self, byte: u8) -> Result<bool, Stop> {
        let is_next = self.peek()?.ok_or(Stop::Cut)? == byte;
        if is_next {
            self.at += 1;
            self.last_used_line = self.line;
        }
        Ok(is_next)
    }

    /// Calls `read` at each item of an array. Null counts as an empty array.
    pub(super) fn each_item(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        if !self.take_if(b'[')? {
            return self.take_null("an array");
        }
        while !self.take_if(b']')? {
            read(self)?;
        }
        Ok(())
    }

    /// Calls `read` with each key of an object, at that key's value. Null counts as an empty object.
    pub(super) fn each_member(
        &mut self,
        mut read: impl FnMut(&mut Self, &str) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        if !self.take_if(b'{')? {
            return self.take_null("an object");
        }
        while let Some(key) = self.next_key()? {
            read(self, &key)?;
        }
        Ok(())
    }

    /// Does what [`each_member`](Self::each_member) does. But if a member on a line of its own is
    /// followed by something that is no key, it adds that line to `bad_lines` and goes on.
    pub(super) fn each_member_past(
        &mut self,
        bad_lines: &mut Vec<u64>,
        mut read: impl FnMut(&mut Self, &str) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.take_if(b'{')?;
        let mut key_line = self.line;
        let first_line = self.line;
        loop {
            match self.next_key() {
                Ok(None) => return Ok(()),
                Ok(Some(key)) => {
                    key_line = self.line;
                    read(self, &key)?;
                }
                Err(Stop::Expected(_))
                    if self.line == key_line
                        && key_line > first_line
                        && bad_lines.len() < MAX_BAD_LINES =>
                {
                    bad_lines.push(self.line);
                    self.skip_line()?;
                }
                Err(stop) => return Err(stop),
            }
        }
    }

    /// Takes a key and its colon, or else the end of the object.
    fn next_key(&mut self) -> Result<Option<String>, Stop> {
        if self.take_if(b'}')? {
            return Ok(None);
        }
        if self.peek()? != Some(b'"') {
            return Err(Stop::Expected("a key"));
        }
        let key = self.value()?.unwrap_or_default();
        match self.take_if(b':')? {
            true => Ok(Some(Json(&key).text().into())),
            false => Err(Stop::Expected("a colon")),
        }
    }

    fn take_null(&mut self, otherwise: &'static str) -> Result<(), Stop> {
        if !self.ahead(4)?.starts_with(b"null") {
            return Err(Stop::Expected(otherwise));
        }
        self.at += 4;
        Ok(())
    }

    /// Takes one span, and returns its line with its text, or with why it has none.
    pub(super) fn span(&mut self) -> Result<(u64, Result<String, String>), Stop> {
        self.peek()?;
        let line = self.line;
        let too_long = || format!("the span is over the limit of {} MiB", MAX_SPAN_BYTES >> 20);
        Ok((line, self.value()?.ok_or_else(too_long)))
    }

    /// Takes one value, and returns its text. Returns `None` if it is longer than a span may be.
    pub(super) fn value(&mut self) -> Result<Option<String>, Stop> {
        let mut text = Vec::new();
        let has_bare_word = self.take_value(|bytes| {
            if text.len() <= MAX_SPAN_BYTES {
                text.extend_from_slice(bytes);
            }
        })?;
        let text = text.trim_ascii_end();
        let text = (text.len() < MAX_SPAN_BYTES).then(|| String::from_utf8_lossy(text));
        Ok(text.map(|text| if has_bare_word { quote_non_finite(&text) } else { text.into() }))
    }

    pub(super) fn skip_value(&mut self) -> Result<(), Stop> {
        self.take_value(|_| {}).map(drop)
    }

    /// Passes a value's bytes to `keep`. Returns whether it may have NaN or an infinity outside a string.
    fn take_value(&mut self, mut keep: impl FnMut(&[u8])) -> Result<bool, Stop> {
        if matches!(self.peek()?.ok_or(Stop::Cut)?, b']' | b'}') {
            return Err(Stop::Expected("a value"));
        }
        let mut nesting = Nesting::default();
        loop {
            let bytes = self.ahead(1)?;
            let is_at_newline = *bytes.first().ok_or(Stop::Cut)? == b'\n';
            if is_at_newline && nesting.depth == 0 {
                return if nesting.in_string { Err(Stop::Cut) } else { Ok(nesting.has_bare_word) };
            }
            if is_at_newline {
                keep(b"\n");
                self.take_newline()?;
                // A value that its line broke off ends where the next one begins.
                if matches!(self.peek_past_spaces()?, Some(b'{' | b'[')) && !nesting.wants_value() {
                    return Ok(nesting.has_bare_word);
                }
                nesting.end_line();
                continue;
            }
            let (len, has_ended) = nesting.scan(bytes);
            keep(&bytes[..len]);
            self.at += len;
            self.last_used_line = self.line;
            if has_ended {
                return Ok(nesting.has_bare_word);
            }
        }
    }

    fn peek_past_spaces(&mut self) -> io::Result<Option<u8>> {
        while let Some(b' ' | b'\t' | b'\r') = self.ahead(1)?.first() {
            self.at += 1;
        }
        Ok(self.ahead(1)?.first().copied())
    }

    fn take_newline(&mut self) -> Result<(), Stop> {
        self.at += 1;
        self.line += 1;
        let Some(len) = self.opener.as_ref().map(String::len) else { return Ok(()) };
        self.ahead(len)?;
        let rest = &self.buffer[self.at..];
        match self.opener.take_if(|opener| rest.starts_with(opener.as_bytes())) {
            Some(_) => Err(Stop::Cut),
            None => Ok(()),
        }
    }

    /// Takes the rest of the current line, with its ending.
    pub(super) fn skip_line(&mut self) -> io::Result<()> {
        loop {
            let bytes = self.ahead(1)?;
            let (len, ending) = (bytes.len(), bytes.iter().position(|byte| *byte == b'\n'));
            self.at += ending.map_or(len, |index| index + 1);
            self.line += u64::from(ending.is_some());
            if ending.is_some() || len == 0 {
                return Ok(());
            }
        }
    }
}

/// Where the scan of a value has got to.
#[derive(Default)]
struct Nesting {
    depth: u64,
    /// One bit for each open level, which is set for an object. The innermost is the lowest.
    objects: u64,
    in_string: bool,
    is_escaped: bool,
    /// The last byte outside a string that is not white space.
    last: u8,
    has_bare_word: bool,
}

impl Nesting {
    /// Scans up to the end of the value or of the line. Returns how many bytes that is, and whether
    /// the value has ended.
    fn scan(&mut self, bytes: &[u8]) -> (usize, bool) {
        for (index, &byte) in bytes.iter().enumerate() {
            if byte == b'\n' {
                return (index, false);
            }
            if self.in_string {
                self.in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                if !self.in_string && self.depth == 0 {
                    return (index + 1, true);
                }
                continue;
            }
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => {
                    self.depth += 1;
                    self.objects = self.objects << 1 | u64::from(byte == b'{');
                }
                b'}' | b']' | b',' if self.depth == 0 => return (index, true),
                b'}' | b']' if self.depth == 1 => return (index + 1, true),
                b'}' | b']' => {
                    self.depth -= 1;
                    self.objects >>= 1;
                }
                b' ' | b'\t' | b'\r' => continue,
                b'N' | b'I' | b'n' | b'i' => self.has_bare_word = true,
                _ => {}
            }
            self.last = byte;
        }
        (bytes.len(), false)
    }

    /// Returns whether valid JSON could have an array or an object next.
    fn wants_value(&self) -> bool {
        let is_in_array = self.objects & 1 == 0;
        !self.in_string && (matches!(self.last, b':' | b'[') || (self.last == b',' && is_in_array))
    }

    /// No valid string has a line ending in it.
    fn end_line(&mut self) {
        self.in_string = false;
        self.is_escaped = false;
    }
}
