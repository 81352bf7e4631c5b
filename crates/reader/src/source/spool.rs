//! Copies a ring from a stream into an unnamed temporary file, which is then read like any other.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use ringtap_core::sparse::is_zeroes;

use super::decompress::Compression;
use crate::{Cause, ReadOptions};

/// This is above the largest ring: 2^28 slots of 56 bytes are 14 GiB.
pub(super) const MAX_LEN: u64 = 16 << 30;
const CHUNK: usize = 64 << 10;

pub(super) struct Spooled {
    pub(super) file: File,
    /// What was wrong with the compressed data. It is only ever set when salvaging.
    pub(super) damage: Option<String>,
}

pub(crate) fn temporary_file() -> io::Result<File> {
    tempfile::tempfile().map_err(temporary_file_error)
}

pub(super) fn temporary_file_error(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("can't make a temporary file (see TMPDIR): {error}"))
}

/// Copies `input`, which has been decompressed from the format `compression`.
pub(super) fn spool(
    mut input: impl Read,
    compression: Option<Compression>,
    options: &ReadOptions,
    progress: &mut dyn FnMut(u64),
) -> Result<Spooled, Cause> {
    let file = temporary_file()?;
    let mut chunk = vec![0; CHUNK];
    let mut len = 0;
    let input_error = loop {
        let bytes = match input.read(&mut chunk) {
            Ok(0) => break None,
            Ok(read) => &chunk[..read],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => break Some(error),
        };
        if len + bytes.len() as u64 > MAX_LEN {
            return Err(Cause::TooLarge { limit: MAX_LEN });
        }
        // Zeroes stay a hole, so padding and unused slots take no space.
        if !is_zeroes(bytes) {
            file.write_all_at(bytes, len)?;
        }
        len += bytes.len() as u64;
        progress(len);
    };
    file.set_len(len)?;

    let Some(cause) = input_error else { return Ok(Spooled { file, damage: None }) };
    let Some(format) = compression.map(Compression::name) else { return Err(cause.into()) };
    if !options.salvage {
        return Err(Cause::BadPacking { format, unpacked: len, cause });
    }
    Ok(Spooled { file, damage: Some(format!("its {format} data is damaged or cut ({cause})")) })
}
