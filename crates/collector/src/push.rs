//! Pushes metrics. They are cumulative, so an outage needs no queue: the next push has it all.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_export::otlp::Client;
use ringtap_export::{Cancellation, Error};

use crate::log::{Log, OutageLog};
use crate::names::PUSH_FAILURES;
use crate::shared::{Snapshots, lock, retry_after};

pub struct MetricPusher {
    client: Client,
    cancellation: Cancellation,
    record: Arc<Mutex<Record>>,
    log: Log,
}

struct Record {
    failures: u64,
    settled_until: Instant,
}

impl MetricPusher {
    pub fn start(
        client: Client,
        every: Duration,
        snapshots: Snapshots,
        log: Log,
    ) -> std::io::Result<Self> {
        log.text(format_args!(
            "pushing metrics to {} every {}",
            client.endpoint,
            humantime::format_duration(every)
        ));
        let record = Arc::new(Mutex::new(Record { failures: 0, settled_until: Instant::now() }));
        let pusher = Self {
            client: client.clone(),
            cancellation: Cancellation::new(),
            record: record.clone(),
            log: log.clone(),
        };
        let cancellation = pusher.cancellation.clone();
        std::thread::Builder::new().name("metrics".into()).spawn(move || {
            let mut outages = OutageLog::new(log, "pushing metrics");
            let mut pause = every;
            while cancellation.sleep(pause).is_ok() {
                let started = Instant::now();
                let Some(snapshot) = snapshots.take() else { return };
                let outcome = client.send_metrics(&snapshot, &cancellation);
                outages.record(&outcome);
                pause = retry_after(&outcome).max(every.saturating_sub(started.elapsed()));
                let mut record = lock(&record);
                record.failures += u64::from(outcome.is_err());
                if !matches!(outcome, Err(Error::Unavailable { .. })) {
                    record.settled_until = started;
                }
            }
        })?;
        Ok(pusher)
    }

    /// Whatever happened before this has been taken by the collector, or refused for good.
    pub fn settled_until(&self) -> Instant {
        lock(&self.record).settled_until
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>) {
        snapshot.add(
            &PUSH_FAILURES,
            origin,
            &[],
            Sample::Whole(lock(&self.record).failures.into()),
        );
    }

    /// Starts the last push, on a new thread since the other may be stuck. It signals its end.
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
