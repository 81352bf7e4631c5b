//! A hash table that only grows. It has no lock, so a fork can't leave it locked.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::fast::FixedState;
use once_cell::race::OnceBox;

/// Something that a [`Table`] can find.
pub(crate) trait Keyed {
    type Key<'a>: Hash + Copy;

    fn has_key(&self, key: Self::Key<'_>) -> bool;
}

/// `SLOTS` is a power of two. The table takes values until half of them are used.
pub(crate) struct Table<T, const SLOTS: usize> {
    slots: [OnceBox<T>; SLOTS],
    /// It guards no other data.
    len: AtomicUsize,
}

impl<T: Keyed, const SLOTS: usize> Table<T, SLOTS> {
    pub(crate) const fn new() -> Self {
        Self { slots: [const { OnceBox::new() }; SLOTS], len: AtomicUsize::new(0) }
    }

    /// Returns the slot that has `key`, or else the empty slot where it belongs.
    #[inline(always)]
    fn probe(&self, key: T::Key<'_>) -> (&OnceBox<T>, Option<&T>) {
        let mut index = FixedState::default().hash_one(key) as usize;
        loop {
            let slot = &self.slots[index % SLOTS];
            match slot.get() {
                Some(other) if !other.has_key(key) => index = index.wrapping_add(1),
                found => return (slot, found),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn find(&self, key: T::Key<'_>) -> Option<&T> {
        self.probe(key).1
    }

    /// Returns the value with this key, and adds what `make` returns if there is none. Returns `None` if
    /// the key is new and the table is full.
    pub(crate) fn find_or_add(&self, key: T::Key<'_>, make: impl Fn() -> T) -> Option<&T> {
        loop {
            let (slot, None) = self.probe(key) else { return self.find(key) };
            let admit = |len: usize| (len < SLOTS / 2).then_some(len + 1);
            self.len.fetch_update(Ordering::Relaxed, Ordering::Relaxed, admit).ok()?;
            if slot.set(Box::new(make())).is_err() {
                // Another thread has taken the slot.
                self.len.fetch_sub(1, Ordering::Relaxed);
            }
        }
    }
}
