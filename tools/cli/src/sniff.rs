//! Tells text from a ring by its content, in a stream that can't be rewound.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use ringtap_reader::{ReadOptions, Ring};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use crate::sources::{self, is_standard_stream};

/// As long as a ring's header.
const SAMPLE: u64 = 40;
/// A zstd decoder gives nothing until it has a whole window, which is at most 128 MiB.
const MAX_READ_AHEAD: u64 = 129 << 20;

pub enum Opened {
    /// Unpacked.
    Text(Box<dyn Read>),
    Ring(Box<Ring>),
}

/// Opens a file that may be text, compressed or not; `-` is standard input.
pub fn open(path: &Path, options: &ReadOptions) -> Result<Opened, ringtap_reader::Error> {
    let input: Option<Box<dyn Read>> = match is_standard_stream(path) {
        true => Some(Box::new(io::stdin().lock())),
        false => File::open(path).ok().map(|file| Box::new(file) as _),
    };
    let ring = match input.map(sniff) {
        Some(Content::Text(text)) => return Ok(Opened::Text(text)),
        Some(Content::Other(bytes)) if is_standard_stream(path) || !path.is_file() => {
            Ring::from_stream(path, bytes, options, &mut |_| {})
        }
        _ => sources::open(path, options),
    };
    Ok(Opened::Ring(Box::new(ring?)))
}

enum Content<'a> {
    /// Unpacked.
    Text(Box<dyn Read + 'a>),
    /// Every byte as it came.
    Other(Box<dyn Read + 'a>),
}

fn sniff<'a>(mut input: impl Read + 'a) -> Content<'a> {
    let (mut seen, mut sample) = (Vec::new(), Vec::new());
    let noting = Noting { input: input.by_ref().take(MAX_READ_AHEAD), seen: &mut seen };
    // Whoever reads the stream again meets the same error, and reports it.
    let _ = unpacked(noting).take(SAMPLE).read_to_end(&mut sample);
    let whole = Cursor::new(seen).chain(input);
    if is_text(&sample) { Content::Text(unpacked(whole)) } else { Content::Other(Box::new(whole)) }
}

/// Every ring's version has three zero bytes in a row, which even UTF-16 text has not.
fn is_text(sample: &[u8]) -> bool {
    match sample {
        [] => false,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => !sample.windows(3).any(|bytes| bytes == [0; 3]),
        _ => sample.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace()),
    }
}

fn unpacked<'a>(mut input: impl Read + 'a) -> Box<dyn Read + 'a> {
    let mut magic = Vec::new();
    let _ = input.by_ref().take(4).read_to_end(&mut magic);
    let input = Cursor::new(magic.clone()).chain(input);
    match magic[..] {
        [0x1f, 0x8b, 0x08, _] => Box::new(MultiGzDecoder::new(input)),
        [0x28, 0xb5, 0x2f, 0xfd] => {
            Box::new(ZstdFrames { between: Some(BufReader::new(input)), frame: None })
        }
        _ => Box::new(input),
    }
}

struct Noting<'a, R> {
    input: R,
    seen: &'a mut Vec<u8>,
}

impl<R: Read> Read for Noting<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(buffer)?;
        self.seen.extend(&buffer[..len]);
        Ok(len)
    }
}

/// One frame after another, as in files that were joined. The input is in one of the two fields.
struct ZstdFrames<R: BufRead> {
    between: Option<R>,
    frame: Option<StreamingDecoder<R, FrameDecoder>>,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(mut input) = self.between.take()
                && !input.fill_buf()?.is_empty()
            {
                self.frame = Some(StreamingDecoder::new(input).map_err(io::Error::other)?);
            }
            let Some(frame) = &mut self.frame else { return Ok(0) };
            let len = frame.read(buffer)?;
            if len > 0 || buffer.is_empty() {
                return Ok(len);
            }
            let stored = frame.decoder.get_checksum_from_data();
            if stored.is_some() && stored != frame.decoder.get_calculated_checksum() {
                return Err(io::Error::other("the checksum of the zstd data does not match"));
            }
            self.between = self.frame.take().map(StreamingDecoder::into_inner);
        }
    }
}
