//! Keeps the layer from waiting for a lock after a `fork`, or in an `exit` that interrupts a call.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

thread_local! {
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// A mutex that a forked child can abandon, because its holder may exist only in the parent.
///
/// Never call the runtime while holding one. The runtime may call back with its own locks held.
pub(super) struct ForkSafe<T>(AtomicPtr<Mutex<T>>, PhantomData<Mutex<T>>);

impl<T: Default> ForkSafe<T> {
    pub(super) const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()), PhantomData)
    }

    fn mutex(&self) -> Option<&Mutex<T>> {
        // Acquire: pairs with the release in `lock`, and shows the mutex.
        // SAFETY: the pointer is null, or is from a box that is never freed.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        loop {
            if let Some(mutex) = self.mutex() {
                return mutex.lock().unwrap_or_else(PoisonError::into_inner);
            }
            // A thread that loses this race leaks one empty value.
            let new = Box::into_raw(Box::default());
            // Release: pairs with the acquire in `mutex`.
            let _ = self.0.compare_exchange(null_mut(), new, Ordering::Release, Ordering::Relaxed);
        }
    }

    /// Starts again with the default value. It is for a new child, which has only one thread.
    pub(super) fn abandon(&self) {
        self.0.store(null_mut(), Ordering::Relaxed);
    }

    pub(super) fn abandon_if_locked(&self) {
        if self.mutex().is_some_and(|it| matches!(it.try_lock(), Err(TryLockError::WouldBlock))) {
            self.abandon();
        }
    }
}

/// Marks the thread as being in a call that may hold the runtime's locks or the layer's.
pub(super) struct InCall {
    was_in_call: bool,
}

impl InCall {
    pub(super) fn mark() -> Self {
        Self { was_in_call: IS_IN_CALL.replace(true) }
    }

    pub(super) fn is_marked() -> bool {
        IS_IN_CALL.get()
    }
}

impl Drop for InCall {
    fn drop(&mut self) {
        IS_IN_CALL.set(self.was_in_call);
    }
}
