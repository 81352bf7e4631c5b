//! The thread that turns closed journals into Parquet files, and removes old files.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use ringtap_recording::Error;

use super::clock;
use super::journal::ClosedJournal;
use super::retention::Retention;
use super::store::Store;

/// How often the state of rings that are gone is looked for.
const FORGET_EVERY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Publisher {
    retention: Retention,
    forgot_at: Option<Instant>,
}

impl Publisher {
    /// Publishes each journal, until the sender is dropped.
    pub(super) fn run(
        &mut self,
        store: &Store,
        journals: &Receiver<ClosedJournal>,
    ) -> Result<(), Error> {
        loop {
            match journals.recv_timeout(2 * store.config.flush_every) {
                Ok(journal) => {
                    store.publish(&journal.path, None)?;
                    journal.release_claims();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            self.tidy(store)?;
        }
    }

    /// Keeps the recording within its limits, and publishes what other recorders have left.
    pub(super) fn tidy(&mut self, store: &Store) -> Result<(), Error> {
        let lock = store.lock()?;
        // This comes first, because it may make the room that the rest needs.
        self.retention.apply(store, &lock, clock::now())?;
        store.recover(&lock)?;
        if self.forgot_at.is_none_or(|time| time.elapsed() >= FORGET_EVERY) {
            self.forgot_at = Some(Instant::now());
            store.forget_removed_rings(&lock)?;
        }
        Ok(())
    }
}
