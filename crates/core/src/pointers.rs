//! Pointers into a region whose bounds are checked when they are set, and not each time they are used.
//! Those checks would otherwise be a third of the instructions in a record.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::atomic::AtomicU64;
use crate::mapping::Region;

/// A table of pointers to `N` words of one region. Each has a value of the caller's beside it.
#[derive(Debug)]
pub struct Pointers<const N: usize, T = ()> {
    entries: Box<[Pointer<N, T>]>,
    region: Region,
}

/// An entry of [`Pointers`]. It exists only inside that table, which keeps the region alive.
#[derive(Debug)]
pub struct Pointer<const N: usize, T> {
    words: AtomicPtr<[AtomicU64; N]>,
    /// The caller's value.
    pub value: T,
}

impl<const N: usize, T: Default> Pointers<N, T> {
    /// Creates `len` pointers that are not set.
    pub fn new(region: Region, len: usize) -> Self {
        let unset = |_| Pointer { words: AtomicPtr::default(), value: T::default() };
        Self { entries: (0..len).map(unset).collect(), region }
    }

    /// Returns all the entries.
    #[inline(always)]
    pub fn entries(&self) -> &[Pointer<N, T>] {
        &self.entries
    }

    /// Points the entry at `index` to the words from `start` on, and returns them. Returns `None` if
    /// the entry or the words are out of bounds.
    pub fn set(&self, index: usize, start: usize) -> Option<&[AtomicU64; N]> {
        let words = self.region.words().get(start..)?.first_chunk()?;
        // Release: pairs with the acquire in `Pointer::words`, and shows the stores that came before.
        self.entries.get(index)?.words.store(std::ptr::from_ref(words).cast_mut(), Release);
        Some(words)
    }
}

impl<const N: usize, T> Pointer<N, T> {
    /// Returns the words, or `None` if the pointer has not been set.
    #[inline(always)]
    pub fn words(&self) -> Option<&[AtomicU64; N]> {
        // SAFETY: the pointer is null, or `Pointers::set` made it from a reference into the region.
        // That region outlives `self`, because callers only ever borrow an entry from its table.
        // Acquire: pairs with the release in `Pointers::set`.
        unsafe { self.words.load(Acquire).as_ref() }
    }
}

/// The start of a region, whose length can grow while other threads use it.
#[derive(Debug)]
pub struct Prefix {
    /// It is never more than the region's length.
    len: AtomicUsize,
    region: Region,
}

impl Prefix {
    /// Creates an empty prefix.
    pub fn new(region: Region) -> Self {
        Self { len: AtomicUsize::new(0), region }
    }

    /// Returns the whole region.
    #[inline(always)]
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Makes the prefix at least `len` words long, as far as the region has them.
    pub fn extend_to(&self, len: usize) {
        // Relaxed: the caller orders this before anything that needs the new words.
        self.len.fetch_max(len.min(self.region.words().len()), Relaxed);
    }

    /// Returns the prefix's words.
    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: `extend_to` keeps `len` within the region.
        unsafe { self.region.words().get_unchecked(..self.len.load(Relaxed)) }
    }
}
