//! The draining thread, from start-up to the last push.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use ringtap_export::metrics::Snapshot;
use ringtap_reader::clean::Policy;
use ringtap_reader::{Delivery, Followed, Follower, Notice, Remark, Sink, Until, WriterState};

use crate::cleaner::Cleaner;
use crate::forwarder::SpanForwarder;
use crate::http::{self, Heartbeat};
use crate::last_drain::drain_last;
use crate::log::Log;
use crate::push::MetricPusher;
use crate::recorder::{DESCRIPTORS_PER_RING, ServerRecorder};
use crate::registry::Registry;
use crate::shared::{SnapshotRequest, Snapshots};
use crate::witnesses::Witnesses;
use crate::{Config, Message, RecordError};

/// How often series are expired and files are removed.
const UPKEEP: Duration = Duration::from_millis(100);

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address could not be bound.
    #[error("can't listen on {address}: {cause}")]
    Listen {
        /// The address, as it was given.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refused a thread or another resource.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The recording could not be started.
    #[error(transparent)]
    Record(RecordError),
}

/// Serves the metrics of the rings that it drains, and pushes metrics and spans over OTLP.
pub struct Server {
    consumers: Consumers,
    requests: Receiver<SnapshotRequest>,
    heartbeat: Arc<Heartbeat>,
    last_push_time: Duration,
}

/// Everything that the draining thread feeds.
struct Consumers {
    log: Log,
    registry: Registry,
    pusher: Option<MetricPusher>,
    forwarder: Option<SpanForwarder>,
    cleaner: Option<Cleaner>,
    recorder: Option<ServerRecorder>,
    witnesses: Witnesses,
}

impl Server {
    /// Starts to listen, and starts the threads that push. Any of them may call `log`.
    ///
    /// The listener lasts as long as the process.
    pub fn start(
        config: Config,
        log: impl Fn(Message) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let log = Log(Arc::new(log));
        let last_push_time = config.last_push_time();
        let listener = std::net::TcpListener::bind(&config.listen)
            .map_err(|cause| Error::Listen { address: config.listen, cause })?;
        let start_recorder =
            |(config, sources)| ServerRecorder::start(config, sources, log.clone());
        let recorder = config.record.map(start_recorder).transpose();
        let recorder = recorder.map_err(|error| Error::Record(error.into()))?;
        log.text(format_args!("serving http://{}/metrics", listener.local_addr()?));
        let (snapshots, requests) = Snapshots::channel();
        let heartbeat = http::start(listener, snapshots.clone())?;
        let start_pusher =
            |client| MetricPusher::start(client, config.push_interval, snapshots, log.clone());
        let forwards_spans = config.spans.is_some();
        let start_cleaner =
            |policy: Policy| Cleaner::new(policy.keep_unforwarded(forwards_spans), log.clone());
        let start_forwarder = |client| SpanForwarder::start(client, log.clone());
        let consumers = Consumers {
            registry: Registry::new(config.limits, config.hostname, log.clone()),
            pusher: config.metrics.map(start_pusher).transpose()?,
            forwarder: config.spans.map(start_forwarder).transpose()?,
            cleaner: config.clean.map(start_cleaner),
            recorder,
            witnesses: Witnesses::new(),
            log,
        };
        Ok(Self { consumers, requests, heartbeat, last_push_time })
    }

    /// Drains the follower's rings until `should_stop` returns true. It then drains them once more,
    /// and pushes what is left.
    pub fn run(
        mut self,
        mut follower: Follower,
        should_stop: impl Fn() -> bool,
    ) -> Result<(), RecordError> {
        if self.consumers.recorder.is_some() {
            follower.reserve_descriptors(DESCRIPTORS_PER_RING);
        }
        let outcome = self.serve(&mut follower, should_stop).and_then(|()| {
            drain_last(&mut follower, &mut self.consumers, |it, pause| {
                it.collect_spans(pause).is_zero()
            })
        });
        self.heartbeat.stop();
        // Threads that wait for a snapshot now get none.
        drop(self.requests);
        let recorder = self.consumers.recorder.take();
        let recorded = recorder.map_or(Ok(()), |recorder| recorder.finish(follower.rings()));
        self.consumers.finish(&follower, self.last_push_time);
        outcome.map_err(RecordError::from).and(recorded)
    }

    fn serve(
        &mut self,
        follower: &mut Follower,
        should_stop: impl Fn() -> bool,
    ) -> Result<(), ringtap_reader::Error> {
        // A request is answered after the round that follows it, so its snapshot is up to date.
        let mut request: Option<SnapshotRequest> = None;
        let mut upkeep_at = Instant::now();
        follower.run(&mut self.consumers, Until::new(), |consumers, follower, pause| {
            let pause = consumers.collect_spans(pause);
            self.heartbeat.beat();
            consumers.witnesses.observe_if_due();
            if let Some(reply) = request.take() {
                let _ = reply.send((consumers.snapshot(follower), consumers.registry.plan()));
            }
            if Instant::now() >= upkeep_at {
                upkeep_at = Instant::now() + UPKEEP;
                consumers.upkeep(follower);
            }
            request = self.requests.recv_timeout(pause).ok();
            Ok(if should_stop() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })
    }
}

impl Sink for Consumers {
    type Error = ringtap_reader::Error;

    fn rows(&mut self, delivery: Delivery) -> Result<(), Self::Error> {
        let delivery = match &mut self.recorder {
            Some(recorder) => recorder.add(delivery),
            None => Some(delivery),
        };
        let Some(delivery) = delivery else { return Ok(()) };
        self.registry.add_batch(delivery.from().id(), delivery.batch());
        delivery.commit_all();
        Ok(())
    }

    fn opened(&mut self, ring: &Followed) -> Result<(), Self::Error> {
        self.witnesses.open(ring.id(), &ring.reader().shared_ring());
        if let Some(recorder) = &mut self.recorder {
            recorder.open(ring);
        }
        self.registry.open(ring);
        if let Some(forwarder) = &mut self.forwarder {
            forwarder.open(ring);
        }
        Ok(())
    }

    fn closed(&mut self, ring: Box<Followed>) -> Result<(), Self::Error> {
        self.witnesses.close(ring.id());
        if let Some(recorder) = &mut self.recorder {
            recorder.close(&ring);
        }
        self.registry.close(&ring);
        if let Some(forwarder) = &mut self.forwarder {
            forwarder.close(&ring);
        }
        Ok(())
    }

    fn notice(&mut self, notice: Notice) -> Result<(), Self::Error> {
        if let Some(recorder) = &mut self.recorder {
            recorder.notice(&notice);
        }
        match &notice {
            // These are routine on a busy host, and would flood the log.
            Notice::Remark(_, Remark::WriterGone(WriterState::Exited) | Remark::Resting) => {
                return Ok(());
            }
            Notice::Remark(path, Remark::Evicted(new) | Remark::EvictedEarlier(new)) => {
                self.registry.count_evictions(path, new);
            }
            _ => {}
        }
        self.log.notice(notice);
        Ok(())
    }
}

impl Consumers {
    /// Queues each ring's new spans. Returns `pause`, or zero if more spans are waiting.
    fn collect_spans(&mut self, pause: Duration) -> Duration {
        let has_more = self.forwarder.as_mut().is_some_and(SpanForwarder::collect);
        if has_more { Duration::ZERO } else { pause }
    }

    fn upkeep(&mut self, follower: &mut Follower) {
        if let Some(recorder) = &mut self.recorder {
            recorder.upkeep(follower);
        }
        for id in self.registry.take_idle_rings() {
            follower.let_rest(id);
        }
        let expired = self.registry.expire(self.pusher.as_ref().map(MetricPusher::settled_until));
        if !expired.is_empty() {
            self.registry.expire_jobs(follower);
        }
        if let Some(cleaner) = &mut self.cleaner {
            cleaner.remove(&expired);
        }
    }

    fn snapshot(&mut self, follower: &Follower) -> Snapshot {
        let mut snapshot = self.registry.snapshot(follower);
        let origin = self.registry.origin();
        if let Some(pusher) = &self.pusher {
            pusher.report(&mut snapshot, origin);
        }
        if let Some(forwarder) = &self.forwarder {
            forwarder.report(&mut snapshot, origin);
        }
        if let Some(recorder) = &self.recorder {
            recorder.report(&mut snapshot, origin);
        }
        snapshot
    }

    /// Pushes the last metrics and the last spans at the same time, for at most `time_limit`.
    fn finish(mut self, follower: &Follower, time_limit: Duration) {
        for followed in follower.rings() {
            self.witnesses.close(followed.id());
        }
        let mut snapshot = self.snapshot(follower);
        if self.pusher.is_some() {
            self.registry.plan().report(&mut snapshot);
        }
        let deadline = Instant::now() + time_limit;
        let last_push = self.pusher.map(|pusher| pusher.push_last(snapshot));
        if let Some(forwarder) = self.forwarder {
            forwarder.finish(deadline);
        }
        if let Some(ended) = last_push
            && ended.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_err()
        {
            self.log.text("the last push of metrics did not end in time");
        }
    }
}
