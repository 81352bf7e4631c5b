//! A shared mapping of a file. It is accessed only as atomic words, because another process may
//! write to any part of it.
#![allow(unsafe_code)]

use std::any::Any;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};
use rustix::param::page_size;
use rustix::thread::futex;

use crate::atomic::{AtomicU64, Ordering};
use crate::sparse;

/// The bytes in a word.
pub const WORD: u64 = 8;
const PAGE_WORDS: usize = (sparse::PAGE / WORD) as usize;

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

    /// Faults in the first `len` bytes for writing, so that the first lap costs no more than later
    /// ones.
    pub fn touch(&self, len: u64) {
        for word in self.words_at(0, len).unwrap_or_default().iter().step_by(PAGE_WORDS) {
            // No other process has the file yet, so this can't undo another's store.
            word.store(word.load(Ordering::Relaxed), Ordering::Relaxed);
        }
    }

    /// Makes the pages after the first `len` bytes inaccessible, until [`reserve_pages`] is called
    /// for them. If they were accessible, `mlockall` would allocate every one of them.
    pub fn protect_hole(&self, len: u64) -> io::Result<()> {
        let start = (len as usize).next_multiple_of(page_size());
        let Some(hole_len @ 1..) = self.0.len().checked_sub(start) else { return Ok(()) };
        // SAFETY: the pages are within those that `self` owns. An access to one raises a signal, as
        // an access to a hole could already.
        let result = unsafe {
            libc::mprotect(self.0.as_mut_ptr().add(start).cast(), hole_len, libc::PROT_NONE)
        };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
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

/// Allocates the pages under `words`, which must start on a page, and makes them accessible. Returns
/// whether that succeeded. It changes no word, and is async-signal-safe.
///
/// A store to a hole raises SIGBUS if the file system is full. So Linux is asked to make the first
/// store, which then fails with an error. The futex call needs no descriptor and, unlike
/// `MADV_POPULATE_WRITE`, exists on every kernel and in every sandbox that has threads.
pub fn reserve_pages(words: &[AtomicU64]) -> bool {
    if cfg!(ringtap_loom) {
        return true;
    }
    // The machine's pages can be larger than the format's.
    let excess = words.as_ptr().addr() % page_size();
    let start = words.as_ptr().wrapping_byte_sub(excess).cast_mut().cast();
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: each of these pages holds some of `words`, so it is mapped and holds no code.
    let is_accessible = unsafe { libc::mprotect(start, excess + size_of_val(words), access) == 0 };
    is_accessible
        && words.iter().step_by(PAGE_WORDS).all(|word| {
            // SAFETY: the word is aligned and larger than a `u32`. Only Linux accesses the smaller
            // view, and it does so atomically.
            let word = unsafe { &*std::ptr::from_ref(word).cast::<std::sync::atomic::AtomicU32>() };
            let (or, flags) = (futex::WakeOp::Or, futex::Flags::PRIVATE);
            futex::wake_op(word, flags, 0, 0, word, or, futex::WakeOpCmp::Lt, 0, 0).is_ok()
        })
}

/// Some shared words, and the owner of the memory that they lie in.
#[derive(Debug, Clone)]
pub struct Region {
    words: NonNull<[AtomicU64]>,
    _memory: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the pointer stands for a shared reference to atomics, which `_memory` keeps alive.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}
impl std::panic::UnwindSafe for Region {}
impl std::panic::RefUnwindSafe for Region {}

impl Region {
    /// Returns the region of `len` bytes at `offset`, or `None` if they are misaligned or outside
    /// the mapping.
    pub fn new(mapping: Arc<Mapping>, offset: u64, len: u64) -> Option<Self> {
        Some(Self { words: mapping.words_at(offset, len)?.into(), _memory: mapping })
    }

    /// Creates a region of `len` bytes in private memory, for models and tests. It starts with
    /// `start`, and the rest is zeroes.
    pub fn in_memory(len: u64, start: &[u8]) -> Self {
        let start = start.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let values = start.chain(std::iter::repeat(0)).take((len / WORD) as usize);
        let memory: Arc<Vec<AtomicU64>> = Arc::new(values.map(AtomicU64::new).collect());
        Self { words: memory.as_slice().into(), _memory: memory }
    }

    /// Returns the region's words.
    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the pointer came from a reference into `_memory`, which never moves those words.
        unsafe { self.words.as_ref() }
    }
}
