//! A shared mapping of a file. It is accessed only as atomic words, because another process may
//! write to any part of it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};

use crate::atomic::{AtomicU64, Ordering};
use crate::sparse;

/// The bytes in a word.
pub const WORD: u64 = 8;

/// The start of a file, mapped shared.
///
/// If the file is cut short, touching the lost pages raises SIGBUS; the reader guards against it.
#[derive(Debug)]
pub struct Mapping(MmapRaw);

impl Mapping {
    /// Maps `len` bytes of a file that is open for reading and writing.
    pub fn read_write(file: &File, len: u64) -> io::Result<Self> {
        MmapOptions::new().len(len as usize).map_raw(file).map(Self)
    }

    /// Maps `len` bytes read-only. Only relaxed loads may be used on the words, and a store would
    /// fault.
    pub fn read_only(file: &File, len: u64) -> io::Result<Self> {
        MmapOptions::new().len(len as usize).map_raw_read_only(file).map(Self)
    }

    /// Copies a part of a file into private memory. Unlike loads from a shared mapping, this does
    /// not allocate pages for the file's holes.
    pub fn copy_of(file: &File, offset: u64, len: u64) -> io::Result<Self> {
        let mut copy = MmapOptions::new().len(len as usize).no_reserve_swap().map_anon()?;
        sparse::read_data(file, offset..offset + len, |start, bytes| {
            copy[(start - offset) as usize..][..bytes.len()].copy_from_slice(bytes);
        })?;
        Ok(Self(copy.into()))
    }

    /// Returns every whole word of the mapping.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // Loom's atomics are not plain words, so its models keep their words on the heap.
        if cfg!(ringtap_loom) {
            return &[];
        }
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`. Any bits
        // are a valid `AtomicU64`, and atomics may change under a shared reference.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / WORD as usize) }
    }

    /// Returns the words of the `len` bytes at `offset`, or `None` if they are misaligned or
    /// outside the mapping.
    #[inline]
    pub fn words_at(&self, offset: u64, len: u64) -> Option<&[AtomicU64]> {
        let words = self.words().get((offset / WORD) as usize..)?.get(..(len / WORD) as usize)?;
        offset.is_multiple_of(WORD).then_some(words)
    }

    /// Returns the addresses that the mapping covers.
    pub fn addresses(&self) -> Range<usize> {
        let start = self.0.as_ptr().addr();
        start..start + self.0.len()
    }

    /// Faults in every page for writing, so that the first lap costs no more than later ones.
    pub fn touch(&self) {
        for word in self.words().iter().step_by(4096 / WORD as usize) {
            // No other process has the file yet, so this can't undo another's store.
            word.store(word.load(Ordering::Relaxed), Ordering::Relaxed);
        }
    }

    /// Leaves the mapping out of forked children, which therefore must not drop it.
    pub fn exclude_from_fork(&self) -> io::Result<()> {
        self.0.advise(memmap2::Advice::DontFork)
    }

    /// Replaces the mapping with private pages of zeroes, so that later stores don't reach the
    /// file. Returns whether that succeeded.
    ///
    /// It is one system call, so a signal handler or a fork handler may use it.
    pub fn detach(&self) -> bool {
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let start = self.0.as_mut_ptr().cast();
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: it replaces exactly the pages that `self` owns, in one step. References into
        // them are to atomics, for which this is no different from another process storing zeroes.
        unsafe { libc::mmap(start, self.0.len(), access, flags, -1, 0) != libc::MAP_FAILED }
    }
}

/// Stores `bytes` in `words`, as far as they fit. The last word is padded with zeroes.
pub fn store_bytes(words: &[AtomicU64], bytes: &[u8]) {
    for (word, chunk) in words.iter().zip(bytes.chunks(WORD as usize)) {
        let mut padded = [0; WORD as usize];
        padded[..chunk.len()].copy_from_slice(chunk);
        word.store(u64::from_le_bytes(padded), Ordering::Relaxed);
    }
}

/// A part of a mapping. It keeps the mapping alive.
#[derive(Debug, Clone)]
pub struct Region {
    mapping: Arc<Mapping>,
    words: Range<usize>,
}

impl Region {
    /// Returns the region of `len` bytes at `offset`, or `None` if they are misaligned or outside
    /// the mapping.
    pub fn new(mapping: Arc<Mapping>, offset: u64, len: u64) -> Option<Self> {
        let start = (offset / WORD) as usize;
        let count = mapping.words_at(offset, len)?.len();
        Some(Self { mapping, words: start..start + count })
    }

    /// Returns the region's words.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        self.mapping.words().get(self.words.clone()).unwrap_or_default()
    }
}
