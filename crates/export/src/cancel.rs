use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::Error;

/// Lets another thread stop an export. Clones share their state.
///
/// An export can stop between traces, between requests, or while it waits to retry. A request that
/// is already under way continues until it completes or times out.
#[derive(Debug, Clone, Default)]
pub struct Cancellation(Arc<(Mutex<bool>, Condvar)>);

impl Cancellation {
    /// Returns a cancellation that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels every export that uses this cancellation. This can't be undone.
    pub fn cancel(&self) {
        let (state, changed) = &*self.0;
        *state.lock().unwrap_or_else(PoisonError::into_inner) = true;
        changed.notify_all();
    }

    /// Returns [`Error::Cancelled`] if [`cancel`](Self::cancel) has been called.
    pub fn check(&self) -> Result<(), Error> {
        self.sleep(Duration::ZERO)
    }

    /// Sleeps for `duration`, but returns [`Error::Cancelled`] as soon as [`cancel`](Self::cancel)
    /// has been called.
    pub fn sleep(&self, duration: Duration) -> Result<(), Error> {
        let (state, changed) = &*self.0;
        let state = state.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = changed.wait_timeout_while(state, duration, |is_cancelled| !*is_cancelled);
        let (is_cancelled, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if *is_cancelled { Err(Error::Cancelled) } else { Ok(()) }
    }
}
