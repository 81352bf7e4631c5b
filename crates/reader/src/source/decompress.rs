//! The one decoder of gzip and zstd, for rings and for text alike.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use flate2::bufread::GzDecoder;
use ringtap_core::header::HEADER_LEN;
use ringtap_core::sparse::is_zeroes;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use crate::ReadOptions;
use crate::detect::parse_header;

const BUFFER_LEN: usize = 64 << 10;

/// The comment of a gzip frame that holds exactly one member of an archive, or the archive's end.
pub(crate) const MEMBER_COMMENT: &[u8] = b"ringtap member";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// Recognises a format by a file's first bytes. A ring's cursor may look like either magic
    /// number, so a valid header takes precedence.
    pub(crate) fn of(start: &[u8]) -> Option<Self> {
        match start {
            _ if parse_header(start, &ReadOptions::new()).is_ok() => None,
            [0x1f, 0x8b, 0x08, ..] => Some(Self::Gzip),
            // The second pattern is a skippable frame, which `pzstd` puts first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }
}

/// The input, with the bytes that were read to recognise it put back in front.
type Input<R> = BufReader<Chain<Cursor<Vec<u8>>, R>>;

/// Reads a stream that may be compressed, and yields its uncompressed bytes.
///
/// Both formats allow several frames in a row, as when files are concatenated. Zeroes after the
/// last frame are padding. Data after such zeroes is an error, because the zeroes may have replaced
/// a frame.
pub(super) struct Decompressor<R: Read> {
    compression: Option<Compression>,
    state: State<R>,
    is_snapshot: bool,
}

enum State<R: Read> {
    Uncompressed(Input<R>),
    BetweenFrames(Input<R>),
    Gzip(Box<GzDecoder<Input<R>>>),
    Zstd(Box<StreamingDecoder<Input<R>, FrameDecoder>>),
    Padding(Input<R>),
    /// Every later read repeats the error, so that damage is never taken for the end of the data.
    Failed(io::ErrorKind, String),
    Ended,
}

impl<R: Read> Decompressor<R> {
    pub(super) fn new(mut input: R) -> io::Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(HEADER_LEN).read_to_end(&mut start)?;
        let compression = Compression::of(&start);
        let input = BufReader::with_capacity(BUFFER_LEN, Cursor::new(start).chain(input));
        let state = match compression {
            Some(_) => State::BetweenFrames(input),
            None => State::Uncompressed(input),
        };
        Ok(Self { compression, state, is_snapshot: false })
    }

    pub(super) fn compression(&self) -> Option<Compression> {
        self.compression
    }

    /// Returns whether the frames so far show that this is an archive that ringtap wrote.
    pub(super) fn is_snapshot(&self) -> bool {
        self.is_snapshot
    }

    fn is_in_member(&self) -> bool {
        let State::Gzip(frame) = &self.state else { return false };
        frame.header().is_some_and(|header| header.comment() == Some(MEMBER_COMMENT))
    }

    /// Checks the checksum of the archive member that has just been read, if it has one.
    pub(super) fn end_member(&mut self) -> io::Result<()> {
        if self.is_in_member()
            && let State::Gzip(frame) = &mut self.state
            && io::copy(&mut frame.take(1), &mut io::sink())? > 0
        {
            return Err(io::Error::other("a member is longer than its header says"));
        }
        Ok(())
    }

    fn decode(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = match &mut self.state {
                State::Uncompressed(input) => return input.read(buffer),
                State::Failed(kind, message) => return Err(io::Error::new(*kind, message.clone())),
                State::Ended => return Ok(0),
                State::Padding(input) => return skip_padding(input).map(|()| 0),
                State::BetweenFrames(input) => {
                    // An interrupted read must be retried from this state, so it comes first.
                    input.fill_buf()?;
                    0
                }
                State::Gzip(frame) => frame.read(buffer)?,
                State::Zstd(frame) => frame.read(buffer).map_err(|_| {
                    // The decoder's own message is a dump of its internal types.
                    io::Error::other("a zstd block is not valid, or ends too early")
                })?,
            };
            if len > 0 {
                return Ok(len);
            }
            self.state = match std::mem::replace(&mut self.state, State::Ended) {
                State::BetweenFrames(input) => self.start_frame(input)?,
                State::Gzip(frame) => State::BetweenFrames(frame.into_inner()),
                State::Zstd(frame) => {
                    verify_checksum(&frame.decoder)?;
                    State::BetweenFrames(frame.into_inner())
                }
                other => other,
            };
            self.is_snapshot |= self.is_in_member();
        }
    }

    fn start_frame(&self, mut input: Input<R>) -> io::Result<State<R>> {
        match input.buffer().first() {
            None => return Ok(State::Ended),
            Some(0) => return Ok(State::Padding(input)),
            Some(_) => {}
        }
        if self.compression == Some(Compression::Gzip) {
            return Ok(State::Gzip(Box::new(GzDecoder::new(input))));
        }
        // A skippable frame's magic number starts with one of these bytes.
        if let Some(0x50..=0x5f) = input.buffer().first() {
            skip_frame(&mut input)?;
            return Ok(State::BetweenFrames(input));
        }
        let frame = StreamingDecoder::new(input).map_err(zstd_error)?;
        Ok(State::Zstd(Box::new(frame)))
    }
}

impl<R: Read> Read for Decompressor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let result = self.decode(buffer);
        if let Err(error) = &result
            && error.kind() != io::ErrorKind::Interrupted
        {
            self.state = State::Failed(error.kind(), error.to_string());
        }
        result
    }
}

fn skip_padding(input: &mut impl BufRead) -> io::Result<()> {
    loop {
        let bytes = input.fill_buf()?;
        if bytes.is_empty() {
            return Ok(());
        }
        if !is_zeroes(bytes) {
            return Err(io::Error::other("a run of zeroes is followed by more data"));
        }
        let len = bytes.len();
        input.consume(len);
    }
}

fn skip_frame(input: &mut impl Read) -> io::Result<()> {
    let len = match FrameDecoder::new().init(&mut *input) {
        Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
            length,
            ..
        })) => u64::from(length),
        result => return result.map_err(zstd_error),
    };
    if io::copy(&mut input.take(len), &mut io::sink())? < len {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a skippable frame is cut short"));
    }
    Ok(())
}

fn verify_checksum(frame: &FrameDecoder) -> io::Result<()> {
    match frame.get_checksum_from_data() {
        Some(stored) if Some(stored) != frame.get_calculated_checksum() => {
            Err(io::Error::other("the checksum of the zstd data does not match"))
        }
        _ => Ok(()),
    }
}

fn zstd_error(error: FrameDecoderError) -> io::Error {
    io::Error::other(error.to_string())
}
