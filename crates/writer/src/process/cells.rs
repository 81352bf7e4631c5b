//! Containers whose values a signal handler can visit while any thread adds or removes values. No
//! operation here waits for another thread.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// A cell that holds one boxed value, or none. Dropping the cell does not drop the value, so the
/// cell belongs in a `static` or a [`CellList`].
pub(super) struct SignalSafeCell<T> {
    value: AtomicPtr<T>,
    visitors: AtomicUsize,
    /// Threads share the value and any of them may drop it, so the cell needs the same `Send` and
    /// `Sync` bounds as an `Arc`.
    owns: PhantomData<std::sync::Arc<T>>,
}

impl<T> SignalSafeCell<T> {
    pub(super) const fn new() -> Self {
        Self { value: AtomicPtr::new(null_mut()), visitors: AtomicUsize::new(0), owns: PhantomData }
    }

    /// Calls `visit` with the value, if there is one. It is async-signal-safe if `visit` is.
    pub(super) fn visit(&self, visit: impl FnOnce(&T)) {
        // SeqCst: pairs with `replace`. Either `replace` sees this visitor, or this visitor sees
        // the new value.
        self.visitors.fetch_add(1, SeqCst);
        // SAFETY: the pointer is null or comes from a `Box`, which `replace` frees only if it sees
        // no visitor after it has taken the pointer away.
        if let Some(value) = unsafe { self.value.load(SeqCst).as_ref() } {
            visit(value);
        }
        // SeqCst: pairs with the load in `replace`, and shows that this visit is over.
        self.visitors.fetch_sub(1, SeqCst);
    }

    /// Stores `value`, and drops the old value.
    ///
    /// If the cell is being visited, the old value is leaked instead. Waiting for the visitor could
    /// deadlock, because the visitor may be the code that this thread interrupted.
    pub(super) fn replace(&self, value: Option<Box<T>>) {
        // SeqCst: both accesses pair with those in `visit`.
        let old = self.value.swap(value.map_or(null_mut(), Box::into_raw), SeqCst);
        if !old.is_null() && self.visitors.load(SeqCst) == 0 {
            // SAFETY: the pointer came from a `Box`, the swap made this thread its only owner, and
            // no visitor is using it.
            drop(unsafe { Box::from_raw(old) });
        }
    }
}

impl<T> fmt::Debug for SignalSafeCell<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignalSafeCell").finish_non_exhaustive()
    }
}

/// A list of cells that only grows. Empty cells are reused.
pub(super) struct CellList<T: 'static> {
    cell: SignalSafeCell<T>,
    next: AtomicPtr<Self>,
}

impl<T> CellList<T> {
    pub(super) const fn new() -> Self {
        Self { cell: SignalSafeCell::new(), next: AtomicPtr::new(null_mut()) }
    }

    fn next(&self) -> Option<&'static Self> {
        // SAFETY: the pointer is null or comes from a `Box` that `append` leaked. SeqCst pairs with
        // the exchange there, and makes the node visible.
        unsafe { self.next.load(SeqCst).as_ref() }
    }

    /// Puts `value` in an empty cell, and returns that cell.
    pub(super) fn insert(&'static self, value: Box<T>) -> &'static SignalSafeCell<T> {
        let value = Box::into_raw(value);
        let mut node = self;
        // SeqCst: pairs with the load in `SignalSafeCell::visit`, and makes the value visible.
        while node.cell.value.compare_exchange(null_mut(), value, SeqCst, SeqCst).is_err() {
            node = node.next().unwrap_or_else(|| node.append());
        }
        &node.cell
    }

    /// Adds a node at the end of the list. Returns the node that follows `self`, which another
    /// thread may have added first.
    fn append(&'static self) -> &'static Self {
        let new: &'static Self = Box::leak(Box::new(Self::new()));
        let pointer = std::ptr::from_ref(new).cast_mut();
        let mut last = self;
        // SeqCst: pairs with the load in `next`.
        while last.next.compare_exchange(null_mut(), pointer, SeqCst, SeqCst).is_err() {
            last = last.next().unwrap_or(last);
        }
        self.next().unwrap_or(new)
    }

    /// Calls `visit` with each value. It is async-signal-safe if `visit` is.
    pub(super) fn visit_all(&'static self, visit: impl Fn(&T)) {
        for node in std::iter::successors(Some(self), |node| node.next()) {
            node.cell.visit(&visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_visitor_sees_only_whole_values_while_threads_add_and_remove_them() {
        static LIST: CellList<Vec<u8>> = CellList::new();
        let churn = || {
            for round in 0..20_000 {
                let cell = LIST.insert(Box::new(vec![round as u8; 64]));
                cell.visit(|value| assert_eq!(value[0], round as u8));
                cell.replace(None);
            }
        };
        std::thread::scope(|scope| {
            let threads = [(); 3].map(|()| scope.spawn(churn));
            while !threads.iter().all(|thread| thread.is_finished()) {
                LIST.visit_all(|value| assert_eq!(*value, [value[0]; 64]));
            }
        });
        LIST.visit_all(|_| panic!("every value was removed"));
    }

    #[test]
    fn a_value_is_dropped_unless_it_is_being_visited() {
        let cell = SignalSafeCell::new();
        let value = Arc::new(());
        cell.replace(Some(Box::new(value.clone())));
        cell.replace(Some(Box::new(value.clone())));
        assert_eq!(Arc::strong_count(&value), 2);
        cell.visit(|_| cell.replace(None));
        assert_eq!(Arc::strong_count(&value), 2);
    }
}
