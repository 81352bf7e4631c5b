//! Pushes metrics. They are cumulative, so an outage needs no queue: the next push has it all.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_export::otlp::Client;
use ringtap_export::{Cancellation, Error};

use super::Snapshots;
use super::names::PUSH_FAILURES;
use crate::output::notice;

/// A collector can't put us off for longer.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Tells of trouble when it starts or changes, and when it ends.
#[derive(Default)]
pub struct Trouble(Option<std::mem::Discriminant<Error>>);

impl Trouble {
    /// Gives how long the collector has asked us to stay away.
    pub fn note(&mut self, work: &str, outcome: &Result<(), Error>) -> Duration {
        let kind = outcome.as_ref().err().map(std::mem::discriminant);
        match outcome {
            _ if kind == std::mem::replace(&mut self.0, kind) => {}
            Err(Error::Cancelled) => {}
            Err(error) => notice(format_args!("{work} fails: {error}")),
            Ok(()) => notice(format_args!("{work} works again")),
        }
        match outcome {
            Err(Error::Unavailable { retry_after: Some(asked), .. }) => LONGEST_WAIT.min(*asked),
            _ => Duration::ZERO,
        }
    }
}

pub struct MetricPusher {
    client: Client,
    cancellation: Cancellation,
    record: Arc<Mutex<Record>>,
}

struct Record {
    failures: u64,
    settled_until: Instant,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MetricPusher {
    pub fn start(client: Client, every: Duration, snapshots: Snapshots) -> std::io::Result<Self> {
        notice(format_args!(
            "pushing metrics to {} every {}",
            client.endpoint,
            humantime::format_duration(every)
        ));
        let record = Arc::new(Mutex::new(Record { failures: 0, settled_until: Instant::now() }));
        let pusher = Self {
            client: client.clone(),
            cancellation: Cancellation::new(),
            record: record.clone(),
        };
        let cancellation = pusher.cancellation.clone();
        std::thread::Builder::new().name("metrics".into()).spawn(move || {
            let (mut trouble, mut pause) = (Trouble::default(), every);
            while cancellation.sleep(pause).is_ok() {
                let started = Instant::now();
                let Some(snapshot) = snapshots.take() else { return };
                let outcome = client.send_metrics(&snapshot, &cancellation);
                pause = trouble
                    .note("pushing metrics", &outcome)
                    .max(every.saturating_sub(started.elapsed()));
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
            Trouble::default().note(
                "the last push of metrics",
                &client.send_metrics(&snapshot, &Cancellation::new()),
            );
            done.send(())
        });
        ended
    }
}
