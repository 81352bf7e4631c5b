//! The names of kernels, marks and values. A record refers to a name by its block number, and so
//! holds no text.
//!
//! ```text
//! 8 words     NameWord
//! the rest    the name's bytes, padded to whole blocks
//! ```

use std::collections::HashMap;
use std::ops::Index;
use std::sync::Arc;

use ringtap_model::text;
use ringtap_model::timeline::Reading;

use super::{BLOCK, BLOCK_WORDS, Heap, HeapWord, damaged, follow};
use crate::atomic::Ordering::{Relaxed, Release};
use crate::atomic::{AtomicU64, acquire};
use crate::extension::BadExtension;
use crate::kernels::{MAX_ID_LEN, MAX_KERNELS};
use crate::mapping::{WORD, store_bytes};

/// The most marks that can have names in one ring. Values have the same limit.
pub const MAX_LABELS: u32 = 4096;
const MAX_NAMES: usize = (MAX_KERNELS + 1 + 2 * MAX_LABELS) as usize;

/// What a name is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameKind {
    /// The name is a kernel's id.
    Kernel = 1,
    /// The name is a mark's.
    Mark = 2,
    /// The name is a value's.
    Value = 3,
}

/// A word at the start of a name's block.
#[derive(Debug, Clone, Copy)]
pub enum NameWord {
    /// A link to the name that was added before this one.
    Previous = 0,
    /// The [`NameKind`].
    Kind = 1,
    /// The name's length in bytes.
    Len = 2,
    /// For a kernel, a link to its totals.
    Totals = 3,
    /// For a value, the bits of its latest reading.
    Reading = 4,
    /// For a value, the boot time of that reading, or 0 if there has been none.
    ReadAtNs = 5,
}

static_assertions::const_assert!((NameWord::ReadAtNs as usize) < BLOCK_WORDS);

/// Returns the bytes that a name of `len` bytes takes in the heap.
pub const fn block_len(len: usize) -> u64 {
    BLOCK + (len as u64).next_multiple_of(BLOCK)
}

/// A view of a name's block.
#[derive(Debug, Clone, Copy)]
pub struct Name<'a> {
    /// The name's block number.
    pub block: u64,
    words: &'a [AtomicU64; BLOCK_WORDS],
    text: &'a [AtomicU64],
}

impl<'a> Name<'a> {
    /// For the writer: views the block of a name of `len` bytes.
    #[inline]
    pub fn at(heap: Heap<'a>, block: u64, len: usize) -> Option<Self> {
        let start = block as usize * BLOCK_WORDS;
        let (words, rest) = heap.words().get(start..)?.split_first_chunk()?;
        Some(Self { block, words, text: rest.get(..len.div_ceil(WORD as usize))? })
    }

    /// Fills the block, and then shows it to readers as the newest name, after the one at
    /// `previous`. Only one thread at a time may add a name to a heap.
    pub fn publish(&self, heap: Heap, previous: u64, kind: NameKind, text: &str) {
        store_bytes(self.text, text.as_bytes());
        self[NameWord::Previous].store(previous, Relaxed);
        self[NameWord::Kind].store(kind as u64, Relaxed);
        self[NameWord::Len].store(text.len() as u64, Relaxed);
        // Release: pairs with the acquire in `follow`, and shows this name and its totals.
        heap[HeapWord::NewestName].store(self.block, Release);
    }

    /// Stores a value's latest reading.
    #[inline]
    pub fn set_reading(&self, value: f64, now_ns: u64) {
        self[NameWord::Reading].store(value.to_bits(), Relaxed);
        // Release: pairs with the acquire in `reading`, so a first reading never shows as zero.
        self[NameWord::ReadAtNs].store(now_ns, Release);
    }

    /// Returns whether the name is of this kind.
    pub fn is(&self, kind: NameKind) -> bool {
        self[NameWord::Kind].load(Relaxed) == kind as u64
    }

    /// Copies the name's text.
    pub fn text(&self) -> String {
        let words: Vec<u64> = self.text.iter().map(|word| word.load(Relaxed)).collect();
        let bytes: &[u8] = bytemuck::cast_slice(&words);
        let len = bytes.len().min(self[NameWord::Len].load(Relaxed) as usize);
        text::decode(&bytes[..len]).into_owned()
    }

    /// Returns the bits and the boot time of a value's latest reading, or `None` if it has none.
    pub fn reading(&self) -> Option<(u64, u64)> {
        // Acquire: pairs with the release in `set_reading`.
        let at_ns = acquire(&self[NameWord::ReadAtNs]);
        (at_ns != 0).then(|| (self[NameWord::Reading].load(Relaxed), at_ns))
    }

    /// Copies the whole block.
    pub(super) fn copy(&self) -> Vec<u64> {
        let reading = self.reading();
        let mut copy =
            Vec::from_iter(self.words.iter().chain(self.text).map(|it| it.load(Relaxed)));
        // Without a reading its word is left as it is, because a damaged link can lead into a lane.
        let (bits, at_ns) = reading.unwrap_or((copy[NameWord::Reading as usize], 0));
        copy[NameWord::Reading as usize] = bits;
        copy[NameWord::ReadAtNs as usize] = at_ns;
        copy
    }
}

impl Index<NameWord> for Name<'_> {
    type Output = AtomicU64;

    #[inline]
    fn index(&self, word: NameWord) -> &AtomicU64 {
        &self.words[word as usize]
    }
}

impl<'a> Heap<'a> {
    /// Returns every name, in the order of first use.
    pub fn names(&self) -> Result<Vec<Name<'a>>, BadExtension> {
        let mut names = Vec::new();
        let mut block = follow(&self[HeapWord::NewestName]);
        while block != 0 {
            if names.len() == MAX_NAMES {
                return Err(damaged(format!("has more than {MAX_NAMES} names")));
            }
            let words = self.checked::<BLOCK_WORDS>(block, "a name")?;
            let len = words[NameWord::Len as usize].load(Relaxed).min(MAX_ID_LEN as u64);
            let text = self.checked_words(block + 1, len.div_ceil(WORD), "a name's text")?;
            let name = Name { block, words, text };
            block = name[NameWord::Previous].load(Relaxed);
            names.push(name);
        }
        names.reverse();
        Ok(names)
    }

    /// Returns the text of every name, by its block.
    pub fn texts_of_names(&self) -> Result<HashMap<u64, Arc<str>>, BadExtension> {
        Ok(self.names()?.iter().map(|name| (name.block, name.text().into())).collect())
    }

    /// Returns the latest reading of each value, in the order of first use.
    pub fn readings(&self) -> Result<Vec<Reading>, BadExtension> {
        let offset_ns = self.epoch().offset_ns;
        let latest = |name: &Name| {
            let (bits, at_ns) = name.reading()?;
            let mut reading = Reading::default();
            reading.name = name.text();
            reading.value = f64::from_bits(bits);
            reading.unix_ns = at_ns.wrapping_add(offset_ns);
            Some(reading)
        };
        Ok(self
            .names()?
            .iter()
            .filter(|name| name.is(NameKind::Value))
            .filter_map(latest)
            .collect())
    }
}
