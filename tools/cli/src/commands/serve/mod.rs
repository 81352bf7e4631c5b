//! `ringtap serve`. One thread drains the rings and owns their totals; the others ask it for copies.

mod http;
mod kernels;
mod labels;
mod names;
mod nixl;
mod push;
mod registry;
mod source;
mod spans;
mod sweeper;

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtap_export::metrics::Snapshot;
use ringtap_export::otlp::Signal;
use ringtap_reader::{Access, Follower, Notice, Remark, Update, WriterState};

use self::push::MetricPusher;
use self::registry::Registry;
use self::spans::SpanForwarder;
use self::sweeper::Sweeper;
use crate::collector::CollectorArgs;
use crate::live::{self, duration, interval};
use crate::output::notice;
use crate::signals::Interrupt;
use crate::sources::{Expectations, Paths};

const UPKEEP: Duration = Duration::from_millis(100);
/// A writer that keeps up with the last drain can't hold it for longer.
const LAST_DRAIN: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "It consumes the rings. The standard OTEL_* variables set up OTLP too.")]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9464")]
    listen: String,

    /// Push metrics and forward spans to this OTLP/HTTP collector, such as http://localhost:4318
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,

    /// How often to push metrics [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    otlp_interval: Option<Duration>,

    /// How requests are encoded [default: http/protobuf]
    #[arg(long, value_name = "PROTOCOL", value_parser = ["http/protobuf", "http/json"])]
    otlp_protocol: Option<String>,

    #[command(flatten)]
    collector: CollectorArgs,

    #[command(flatten)]
    limits: Limits,

    /// Remove a ring's file when its series leave, if `ringtap clean` would
    #[arg(long)]
    clean: bool,

    /// With --clean, remove what `ringtap clean --force` would
    #[arg(long, requires = "clean")]
    force: bool,

    #[command(flatten)]
    expect: Expectations,
}

#[derive(clap::Args, Clone)]
struct Limits {
    /// How long a ring's series stay once it is gone or its writer has ended
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
    linger: Duration,

    /// How long one of NIXL's rings may stand still before its series leave. One that has never
    /// been seen to move gets --linger, if that is shorter
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1h")]
    idle: Duration,

    /// Past this many series, new rings, events and kernels are summed under ring="(other)"
    #[arg(long, value_name = "N", default_value = "250000")]
    max_series: usize,

    /// The hostname label of rings that record none, as NIXL's don't [default: this host's]
    #[arg(long, value_name = "NAME")]
    hostname: Option<String>,
}

/// Asks the draining thread for a snapshot.
#[derive(Clone)]
struct Snapshots(Sender<SyncSender<Snapshot>>);

impl Snapshots {
    /// Gives nothing once draining has ended.
    fn take(&self) -> Option<Snapshot> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.0.send(reply).ok()?;
        answer.recv().ok()
    }
}

struct Server {
    follower: Follower,
    registry: Registry,
    pusher: Option<MetricPusher>,
    forwarder: Option<SpanForwarder>,
    sweeper: Option<Sweeper>,
}

pub fn run(args: Args) -> Result<()> {
    let mut settings = args.collector.settings()?;
    for (option, value) in [("ENDPOINT", &args.otlp_endpoint), ("PROTOCOL", &args.otlp_protocol)] {
        value.iter().for_each(|value| settings.set(option, value.clone()));
    }
    let (metrics, traces) = (settings.client(Signal::Metrics)?, settings.client(Signal::Traces)?);
    let every =
        args.otlp_interval.or(settings.metric_interval()?).unwrap_or(Duration::from_secs(10));
    let timeouts = metrics.iter().chain(&traces).map(|client| client.endpoint.request_timeout());
    let last_push = timeouts.max().unwrap_or_default() + Duration::from_secs(1);

    let follower = live::follow(&args.paths.sources(&args.expect.options()), Access::Consume)?;
    let interrupt = Interrupt::listen(LAST_DRAIN + last_push + Duration::from_secs(10))?;
    let (asking, requests) = mpsc::channel();
    let snapshots = Snapshots(asking);
    let pulse = http::start(&args.listen, snapshots.clone())?;
    let mut server = Server {
        follower,
        registry: Registry::new(args.limits),
        pusher: metrics
            .map(|client| MetricPusher::start(client, every, snapshots.clone()))
            .transpose()?,
        forwarder: traces.map(SpanForwarder::start).transpose()?,
        sweeper: args.clean.then(|| Sweeper::new(args.force)),
    };
    let outcome = server.serve(&requests, &pulse, &interrupt);
    pulse.stop();
    drop(requests);
    server.finish(last_push);
    outcome
}

impl Server {
    fn serve(
        &mut self,
        requests: &Receiver<SyncSender<Snapshot>>,
        pulse: &http::Pulse,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let (mut asked, mut upkeep_at): (Option<SyncSender<_>>, _) = (None, Instant::now());
        while !interrupt.is_requested() {
            let pause = self.round()?;
            pulse.beat();
            if let Some(reply) = asked {
                let _ = reply.send(self.snapshot());
            }
            if Instant::now() >= upkeep_at {
                upkeep_at = Instant::now() + UPKEEP;
                self.upkeep();
            }
            asked = requests.recv_timeout(pause).ok();
        }
        self.follower.look_again();
        let deadline = Instant::now() + LAST_DRAIN;
        // A round may have been under way, or a ring waiting for an older one of its name.
        self.round()?;
        while self.round()?.is_zero() && Instant::now() < deadline {}
        Ok(())
    }

    /// Gives every ring a turn, and says how long to pause.
    fn round(&mut self) -> Result<Duration> {
        let pause = loop {
            match self.follower.poll()? {
                Update::Rows(delivery) => {
                    self.registry.fold(delivery.from().id(), delivery.batch());
                    delivery.commit_all();
                }
                Update::Opened(ring) => {
                    self.registry.open(ring);
                    self.forwarder.iter_mut().for_each(|forwarder| forwarder.open(ring));
                }
                Update::Closed(ring) => {
                    self.registry.close(&ring);
                    self.forwarder
                        .as_mut()
                        .into_iter()
                        .zip([ring])
                        .for_each(|(forwarder, ring)| forwarder.close(ring));
                }
                Update::Notice(Notice::Remark(
                    _,
                    Remark::WriterGone(WriterState::Exited) | Remark::Resting,
                )) => {}
                Update::Notice(message) => {
                    if let Notice::Remark(_, Remark::Evicted(new) | Remark::EvictedEarlier(new)) =
                        &message
                    {
                        self.registry.count_evictions(new);
                    }
                    crate::output::report(message);
                }
                Update::RoundEnded(pause) => break pause,
                _ => {}
            }
        };
        let has_more_spans =
            self.forwarder.as_mut().is_some_and(|it| it.collect(self.follower.rings()));
        Ok(if has_more_spans { Duration::ZERO } else { pause })
    }

    fn upkeep(&mut self) {
        for id in self.registry.standing_still() {
            self.follower.let_rest(id);
        }
        let left = self.registry.expire(self.pusher.as_ref().map(MetricPusher::settled_until));
        self.sweeper.iter_mut().for_each(|sweeper| sweeper.sweep(&left));
    }

    fn snapshot(&mut self) -> Snapshot {
        let mut snapshot = self.registry.snapshot(&self.follower);
        let origin = self.registry.origin();
        self.pusher.iter().for_each(|pusher| pusher.report(&mut snapshot, origin));
        self.forwarder.iter().for_each(|forwarder| forwarder.report(&mut snapshot, origin));
        snapshot
    }

    fn finish(mut self, patience: Duration) {
        let (snapshot, deadline) = (self.snapshot(), Instant::now() + patience);
        let pushing = self.pusher.map(|pusher| pusher.push_last(snapshot));
        self.forwarder
            .into_iter()
            .for_each(|forwarder| forwarder.finish(self.follower.rings(), deadline));
        if pushing.is_some_and(|done| {
            done.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_err()
        }) {
            notice("the last push of metrics did not end in time");
        }
    }
}
