//! Pushes metrics over OTLP. The metrics are cumulative, so an outage needs no queue: the next push
//! has the full totals.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_export::otlp::Client;
use ringtap_export::{Cancellation, Error};

use crate::log::{Log, OutageLog};
use crate::names::PUSH_FAILURES;
use crate::shared::{Snapshots, lock, retry_after};

/// The draining thread's handle to the thread that pushes metrics.
pub struct MetricPusher {
    client: Client,
    cancellation: Cancellation,
    status: Arc<Mutex<PushStatus>>,
    log: Log,
}

/// What the pushing thread tells the draining thread.
struct PushStatus {
    failures: u64,
    /// See [`MetricPusher::settled_until`].
    settled_until: Instant,
}

impl MetricPusher {
    /// Starts a thread that pushes a snapshot once in each `interval`.
    pub fn start(
        client: Client,
        interval: Duration,
        snapshots: Snapshots,
        log: Log,
    ) -> std::io::Result<Self> {
        log.text(format_args!(
            "pushing metrics to {} every {}",
            client.endpoint,
            humantime::format_duration(interval)
        ));
        let status =
            Arc::new(Mutex::new(PushStatus { failures: 0, settled_until: Instant::now() }));
        let pusher = Self {
            client: client.clone(),
            cancellation: Cancellation::new(),
            status: status.clone(),
            log: log.clone(),
        };
        let cancellation = pusher.cancellation.clone();
        std::thread::Builder::new().name("metrics".into()).spawn(move || {
            let mut outages = OutageLog::new(log, "pushing metrics");
            let mut pause = interval;
            while cancellation.sleep(pause).is_ok() {
                let started = Instant::now();
                let Some(snapshot) = snapshots.take() else { return };
                let outcome = client.send_metrics(&snapshot, &cancellation);
                outages.record(&outcome);
                pause = retry_after(&outcome).max(interval.saturating_sub(started.elapsed()));
                let mut status = lock(&status);
                if outcome.is_err() {
                    status.failures += 1;
                }
                if !matches!(outcome, Err(Error::Unavailable { .. })) {
                    status.settled_until = started;
                }
            }
        })?;
        Ok(pusher)
    }

    /// Returns the time up to which the collector has either accepted the metrics, or refused them
    /// with an error that is not retried.
    pub fn settled_until(&self) -> Instant {
        lock(&self.status).settled_until
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>) {
        let failures = lock(&self.status).failures;
        snapshot.add(&PUSH_FAILURES, origin, &[], Sample::Whole(failures.into()));
    }

    /// Starts the last push, and returns a channel that receives a message when the push ends.
    ///
    /// The push runs on a new thread, because the usual thread may be stuck in a request.
    pub fn push_last(self, snapshot: Snapshot) -> mpsc::Receiver<()> {
        self.cancellation.cancel();
        let (done, ended) = mpsc::channel();
        let _ = std::thread::Builder::new().spawn(move || {
            let mut client = self.client;
            client.endpoint = client.endpoint.retry_for(Duration::from_secs(2));
            let outcome = client.send_metrics(&snapshot, &Cancellation::new());
            OutageLog::new(self.log, "the last push of metrics").record(&outcome);
            done.send(())
        });
        ended
    }
}
