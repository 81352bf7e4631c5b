//! The thread that sends spans.

use std::sync::Mutex;
use std::time::Duration;

use ringtap_export::Cancellation;
use ringtap_export::otlp::Client;

use super::BATCH_SIZE;
use super::backlog::Backlog;
use crate::log::OutageLog;
use crate::shared::{lock, retry_after};

/// How long to wait for more spans after a batch that was not full.
const BATCH_DELAY: Duration = Duration::from_millis(100);
/// The least time to wait after the client has given up on an unavailable collector.
const OUTAGE_DELAY: Duration = Duration::from_secs(1);

/// Sends the backlog's spans until it is cancelled. Each request's spans are settled in their files
/// before the next request starts.
pub fn run(
    client: &Client,
    backlog: &Mutex<Backlog>,
    cancellation: &Cancellation,
    mut outages: OutageLog,
) {
    let mut batch = Vec::new();
    let mut pause = Duration::ZERO;
    while cancellation.sleep(pause).is_ok() {
        lock(backlog).fill_batch(&mut batch);
        pause = BATCH_DELAY;
        if batch.is_empty() {
            continue;
        }
        let delivery = client.deliver_spans(&batch, cancellation);
        let settled = delivery.delivered + delivery.lost;
        lock(backlog).settle(delivery.delivered, delivery.lost);
        let outcome = delivery.error.map_or(Ok(()), Err);
        outages.record(&outcome);
        if settled == 0 {
            pause = retry_after(&outcome).max(OUTAGE_DELAY);
        } else if settled < batch.len() || batch.len() == BATCH_SIZE {
            pause = Duration::ZERO;
        }
        batch.drain(..settled);
    }
}
