//! A table of names that any thread can search without a lock. Names are only ever added.

use std::hash::BuildHasher;
use std::sync::OnceLock;

use foldhash::fast::FixedState;

/// Something that a [`NameTable`] can find.
pub(super) trait Named {
    fn name(&self) -> &str;
}

#[derive(Debug)]
pub(super) struct NameTable<T> {
    /// A hash table with linear probing. Its length is a power of two, and it is never full.
    slots: Box<[OnceLock<T>]>,
}

impl<T: Named> NameTable<T> {
    /// Creates a table for up to `limit + 1` names.
    pub(super) fn new(limit: usize) -> Self {
        Self {
            slots: (0..(2 * limit).max(4).next_power_of_two()).map(|_| OnceLock::new()).collect(),
        }
    }

    /// Returns the slot that has `name`, or else the empty slot where it belongs.
    #[inline]
    pub(super) fn find(&self, name: &str) -> (usize, Option<&T>) {
        let mask = self.slots.len() - 1;
        let mut index = FixedState::default().hash_one(name.as_bytes()) as usize & mask;
        loop {
            match self.get(index) {
                Some(other) if other.name() != name => index = (index + 1) & mask,
                found => return (index, found),
            }
        }
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        self.slots.get(index)?.get()
    }

    /// Adds a value whose name is new. Only one thread at a time may add one.
    pub(super) fn insert(&self, value: T) -> (usize, &T) {
        let (index, _) = self.find(value.name());
        (index, self.slots[index].get_or_init(|| value))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(OnceLock::get)
    }
}
