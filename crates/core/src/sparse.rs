//! Files with holes. A dead ring's unused pages are freed, and then read as zeroes.
//!
//! On tmpfs, loading from a hole through a mapping allocates the page again, and `pread` does not.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;

/// The unit, in bytes, in which a ring's file is laid out and freed.
pub const PAGE: u64 = 4096;

const CHUNK: u64 = 16 * PAGE;

/// Reads the parts of `range` that are not holes, and passes each chunk with its offset to `visit`.
pub fn read_data(
    file: &File,
    range: Range<u64>,
    mut visit: impl FnMut(u64, &[u8]),
) -> io::Result<()> {
    let mut buffer = Vec::new();
    let mut offset = range.start;
    while let Some(data) = next_data(file, offset..range.end)? {
        for start in data.clone().step_by(CHUNK as usize) {
            buffer.resize(CHUNK.min(data.end - start) as usize, 0);
            file.read_exact_at(&mut buffer, start)?;
            visit(start, &buffer);
        }
        offset = data.end;
    }
    Ok(())
}

/// Returns the first part of `range` that is not a hole, or `None` if there is none.
fn next_data(file: &File, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
    if range.is_empty() {
        return Ok(None);
    }
    let start = match seek(file, SeekFrom::Data(range.start)) {
        Ok(start) if start < range.end => start,
        Ok(_) => return Ok(None),
        // The rest is a hole, unless the file has been cut short.
        Err(Errno::NXIO) => return file.read_exact_at(&mut [0], range.end - 1).map(|()| None),
        Err(error) => return Err(error.into()),
    };
    let end = seek(file, SeekFrom::Hole(start))?;
    Ok(Some(start..end.clamp(start + 1, range.end)))
}

/// Returns whether every byte is zero.
pub fn is_zeroes(bytes: &[u8]) -> bool {
    static ZEROES: [u8; PAGE as usize] = [0; PAGE as usize];
    bytes.chunks(ZEROES.len()).all(|chunk| *chunk == ZEROES[..chunk.len()])
}

/// Frees the whole pages of `range` that hold only zeroes, and returns whether there were any.
/// Nobody may be writing to those pages.
pub fn free_zero_pages(file: &File, range: Range<u64>) -> io::Result<bool> {
    let pages = range.start.next_multiple_of(PAGE)..range.end / PAGE * PAGE;
    let mut runs: Vec<Range<u64>> = Vec::new();
    read_data(file, pages, |offset, bytes| {
        for (start, page) in (offset..).step_by(PAGE as usize).zip(bytes.chunks(PAGE as usize)) {
            if !is_zeroes(page) {
                continue;
            }
            let end = start + page.len() as u64;
            match runs.last_mut() {
                Some(run) if run.end == start => run.end = end,
                _ => runs.push(start..end),
            }
        }
    })?;
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    for run in &runs {
        fallocate(file, punch, run.start, run.end - run.start)?;
    }
    Ok(!runs.is_empty())
}
