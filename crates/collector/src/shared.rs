//! What the server's threads have in common.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ringtap_export::Error;
use ringtap_export::metrics::Snapshot;

use crate::jobs::Plan;

/// A receiver's `Retry-After` can't delay the next request for longer than this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// A request for a snapshot, which is the channel on which to send it.
pub(crate) type SnapshotRequest = SyncSender<(Snapshot, Plan)>;

/// Asks the draining thread for snapshots.
#[derive(Clone)]
pub(crate) struct Snapshots(Sender<SnapshotRequest>);

impl Snapshots {
    pub(crate) fn channel() -> (Self, Receiver<SnapshotRequest>) {
        let (sender, requests) = mpsc::channel();
        (Self(sender), requests)
    }

    /// Waits for a snapshot. Returns `None` once draining has ended.
    pub(crate) fn take(&self) -> Option<Snapshot> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.0.send(reply).ok()?;
        let (mut snapshot, plan) = answer.recv().ok()?;
        plan.report(&mut snapshot);
        Some(snapshot)
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns how long the receiver has asked us to wait before the next request.
pub(crate) fn retry_after(outcome: &Result<(), Error>) -> Duration {
    match outcome {
        Err(Error::Unavailable { retry_after: Some(asked), .. }) => LONGEST_RETRY_AFTER.min(*asked),
        _ => Duration::ZERO,
    }
}
