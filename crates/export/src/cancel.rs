use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::Error;

/// Lets another thread stop an export: between traces, between requests, or in a wait to retry.
/// A request that is under way runs to its timeout. Clones share their state.
#[derive(Debug, Clone, Default)]
pub struct Cancellation(Arc<(Mutex<bool>, Condvar)>);

impl Cancellation {
    /// One that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels, for good.
    pub fn cancel(&self) {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.0.1.notify_all();
    }

    /// Fails if it has been cancelled.
    pub fn check(&self) -> Result<(), Error> {
        self.sleep(Duration::ZERO)
    }

    /// Sleeps, but fails as soon as it is cancelled.
    pub fn sleep(&self, duration: Duration) -> Result<(), Error> {
        let (state, changed) = &*self.0;
        let state = state.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = changed.wait_timeout_while(state, duration, |is_cancelled| !*is_cancelled);
        if *waited.unwrap_or_else(PoisonError::into_inner).0 {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }
}
