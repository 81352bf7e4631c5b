//! Turns a stream, compressed or not, into an unnamed temporary file that is read like any other.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use flate2::bufread::GzDecoder;
use ringtap_core::header::HEADER_LEN;
use ringtap_core::sparse::is_zeroes;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use crate::detect::parse_header;
use crate::{Cause, ReadOptions};

/// Above the largest ring: 2^28 slots of 56 bytes are 14 GiB.
const MAX_UNPACKED: u64 = 16 << 30;
const CHUNK: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Packing {
    Gzip,
    Zstd,
}

impl Packing {
    /// Tells by a file's first bytes. A ring's cursor may look like either magic number, so a
    /// valid header wins.
    pub(crate) fn of(start: &[u8]) -> Option<Self> {
        match start {
            _ if parse_header(start, &ReadOptions::new()).is_ok() => None,
            [0x1f, 0x8b, 0x08, ..] => Some(Self::Gzip),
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

/// Gives the file, and when salvaging, what was wrong with the compressed data.
pub(crate) fn unpack(
    mut input: impl Read,
    options: &ReadOptions,
    progress: &mut dyn FnMut(u64),
) -> Result<(File, Option<String>), Cause> {
    let mut start = Vec::new();
    input.by_ref().take(HEADER_LEN).read_to_end(&mut start)?;
    let packing = Packing::of(&start);
    let mut input = BufReader::with_capacity(CHUNK, start.as_slice().chain(input));
    let file = tempfile::tempfile().map_err(|error| {
        io::Error::new(error.kind(), format!("can't make a temporary file (see TMPDIR): {error}"))
    })?;
    let mut spool = Spool { file, len: 0, start: Vec::new(), options, progress };
    let result = match packing {
        None => spool.append(&mut input),
        Some(packing) => spool.append_frames(packing, &mut input),
    };
    spool.file.set_len(spool.len)?;
    match (result, packing) {
        (Ok(()), _) => Ok((spool.file, None)),
        (Err(Stop::Refused(cause)), _) => Err(cause),
        (Err(Stop::Input(error)), None) => Err(error.into()),
        (Err(Stop::Input(error)), Some(packing)) if options.salvage => Ok((
            spool.file,
            Some(format!("its {} data is damaged or cut ({error})", packing.name())),
        )),
        (Err(Stop::Input(cause)), Some(packing)) => {
            Err(Cause::BadPacking { format: packing.name(), unpacked: spool.len, cause })
        }
    }
}

enum Stop {
    Input(io::Error),
    Refused(Cause),
}

struct Spool<'a> {
    file: File,
    len: u64,
    /// The header, until it is whole.
    start: Vec<u8>,
    options: &'a ReadOptions,
    progress: &'a mut dyn FnMut(u64),
}

impl Spool<'_> {
    /// Both formats allow frames to follow each other, and a copy may end in zeroes.
    fn append_frames(&mut self, packing: Packing, input: &mut impl BufRead) -> Result<(), Stop> {
        while input.fill_buf().map_err(Stop::Input)?.first().is_some_and(|&byte| byte != 0) {
            match packing {
                Packing::Gzip => self.append(&mut GzDecoder::new(&mut *input))?,
                Packing::Zstd => self.append_zstd_frame(input)?,
            }
        }
        Ok(())
    }

    fn append_zstd_frame(&mut self, input: &mut impl BufRead) -> Result<(), Stop> {
        let mut frame = FrameDecoder::new();
        match StreamingDecoder::new_with_decoder(&mut *input, &mut frame) {
            Ok(mut decoder) => self.append(&mut decoder)?,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => {
                return io::copy(&mut input.take(length.into()), &mut io::sink())
                    .map(drop)
                    .map_err(Stop::Input);
            }
            Err(error) => return Err(Stop::Input(io::Error::other(error.to_string()))),
        }
        match frame.get_checksum_from_data() {
            Some(stored) if Some(stored) != frame.get_calculated_checksum() => {
                Err(Stop::Input(io::Error::other("the checksum does not match")))
            }
            _ => Ok(()),
        }
    }

    fn append(&mut self, input: &mut impl Read) -> Result<(), Stop> {
        let mut chunk = vec![0; CHUNK];
        loop {
            match input.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(len) => self.store(&chunk[..len]).map_err(Stop::Refused)?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Stop::Input(error)),
            }
        }
    }

    fn store(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        if self.len < HEADER_LEN {
            self.start.extend(bytes.iter().take((HEADER_LEN - self.len) as usize));
            if self.start.len() as u64 == HEADER_LEN {
                // What is no ring is refused at once, however much of it follows.
                parse_header(&self.start, self.options)?;
            }
        }
        if self.len + bytes.len() as u64 > MAX_UNPACKED {
            return Err(Cause::TooLarge { limit: MAX_UNPACKED });
        }
        // Zeroes stay a hole, so padding and unused slots take no space.
        if !is_zeroes(bytes) {
            self.file.write_all_at(bytes, self.len)?;
        }
        self.len += bytes.len() as u64;
        (self.progress)(self.len);
        Ok(())
    }
}
