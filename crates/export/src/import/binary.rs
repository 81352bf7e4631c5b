//! Tells text from protobuf, and takes apart the records of the OpenTelemetry Collector's files.

use std::io::{self, Read};

use ruzstd::decoding::StreamingDecoder;

use super::{ImportError, TraceReader, documents, otlp_protobuf};

/// How many bytes decide a stream's encoding.
const START_LEN: u64 = 512;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Text,
    Otlp,
    /// Protobuf that starts as OTLP does, but with other fields inside.
    OtherProtobuf,
    /// Each record follows its length, as four big-endian bytes. The Collector's file exporter writes
    /// that unless its output is plain JSON.
    Records,
}

impl Encoding {
    pub(super) fn of(start: &[u8]) -> Self {
        let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        match start {
            [0..=7, _, _, _, b'{' | 0x0a | 0x28, ..] => Self::Records,
            // This is both the tag of the first field and a line feed. The tag of the second is not text.
            [0x0a, rest @ ..] if rest.iter().any(is_control) => {
                let mut after_length = rest.iter().skip_while(|byte| **byte >= 0x80).skip(1);
                match after_length.next() {
                    None | Some(0x0a | 0x12 | 0x1a) => Self::Otlp,
                    Some(_) => Self::OtherProtobuf,
                }
            }
            _ => Self::Text,
        }
    }
}

pub(super) fn read_file(input: &mut dyn Read, reader: &mut TraceReader) -> Result<(), ImportError> {
    let start = read_up_to(input, START_LEN)?;
    let mut input = start.chain(input);
    match Encoding::of(&start) {
        Encoding::Records => read_records(&mut input, reader),
        _ => read_plain(&mut input, reader),
    }
}

fn read_plain(input: &mut dyn Read, reader: &mut TraceReader) -> Result<(), ImportError> {
    let start = read_up_to(input, START_LEN)?;
    let mut input = start.chain(input);
    match Encoding::of(&start) {
        Encoding::Otlp => otlp_protobuf::read(&mut input, &mut reader.collected),
        Encoding::OtherProtobuf => Err(ImportError::NotTraces(
            "protobuf that is not OTLP, such as a Perfetto trace, which `traceconv json` converts"
                .into(),
        )),
        Encoding::Text | Encoding::Records => documents::read(&mut input, reader),
    }
}

/// Reads every record. A damaged one is an error, but the records after it are still read.
fn read_records(input: &mut dyn Read, reader: &mut TraceReader) -> Result<(), ImportError> {
    let mut damage = None;
    for number in 1u64.. {
        let damaged = |problem: &str| ImportError::Damaged(format!("record {number}: {problem}"));
        let len = match read_up_to(input, 4)?.try_into() {
            Ok(bytes) => u32::from_be_bytes(bytes),
            Err(rest) if rest.is_empty() => break,
            Err(_) => return Err(damage.unwrap_or_else(|| damaged("its length is cut short"))),
        };
        let mut record = input.take(len.into());
        let outcome = read_record(&mut record, reader);
        if let Err(error @ ImportError::OverLimit { .. }) = outcome {
            return Err(error);
        }
        io::copy(&mut record, &mut io::sink())?;
        let problem = match outcome {
            _ if record.limit() > 0 => "the file ends inside it".into(),
            Ok(()) => continue,
            Err(ImportError::Damaged(problem)) => problem,
            Err(error) => error.to_string(),
        };
        damage.get_or_insert_with(|| damaged(&problem));
    }
    damage.map_or(Ok(()), Err)
}

fn read_record(input: &mut dyn Read, reader: &mut TraceReader) -> Result<(), ImportError> {
    let start = read_up_to(input, ZSTD_MAGIC.len() as u64)?;
    let mut input = start.chain(input);
    if start != ZSTD_MAGIC {
        return read_plain(&mut input, reader);
    }
    let bad_frame = || ImportError::Damaged("its zstd data is not valid".into());
    let mut frame = StreamingDecoder::new(input).map_err(|_| bad_frame())?;
    match read_plain(&mut frame, reader) {
        Err(ImportError::Io(_)) => return Err(bad_frame()),
        outcome => outcome?,
    }
    match frame.decoder.get_checksum_from_data() {
        Some(stored) if Some(stored) != frame.decoder.get_calculated_checksum() => {
            Err(ImportError::Damaged("the checksum of its zstd data does not match".into()))
        }
        _ => Ok(()),
    }
}

fn read_up_to(input: &mut dyn Read, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}
