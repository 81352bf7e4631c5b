//! `ringtap serve`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use ringtap_collector::{Config, Error, Limits, Message, Server};
use ringtap_export::otlp::Signal;
use ringtap_reader::Access;
use ringtap_reader::clean::Policy;

use crate::live::{self, duration, interval};
use crate::otlp::OtlpArgs;
use crate::output::{notice, report};
use crate::signals::Interrupt;
use crate::sources::{Expectations, Paths};

const DEFAULT_PUSH_INTERVAL: Duration = Duration::from_secs(10);
/// The time that the server gets to stop, beyond its own longest shutdown. Then the signal ends it.
const STOPPING_MARGIN: Duration = Duration::from_secs(10);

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
    otlp: OtlpArgs,

    #[command(flatten)]
    limits: LimitArgs,

    /// Remove a ring's file when its series leave, if `ringtap clean` would
    #[arg(long)]
    clean: bool,

    /// With --clean, remove what `ringtap clean --force` would
    #[arg(long, requires = "clean")]
    force: bool,

    #[command(flatten)]
    expect: Expectations,
}

#[derive(clap::Args)]
struct LimitArgs {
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

pub fn run(args: Args) -> Result<()> {
    let mut settings = args.otlp.settings()?;
    if let Some(endpoint) = args.otlp_endpoint {
        settings.set("ENDPOINT", endpoint);
    }
    if let Some(protocol) = args.otlp_protocol {
        settings.set("PROTOCOL", protocol);
    }
    let LimitArgs { linger, idle, max_series, hostname } = args.limits;
    let config = Config {
        listen: args.listen,
        limits: Limits { linger, idle, max_series },
        hostname,
        metrics: settings.client(Signal::Metrics)?,
        spans: settings.client(Signal::Traces)?,
        push_interval: args
            .otlp_interval
            .or(settings.metric_interval()?)
            .unwrap_or(DEFAULT_PUSH_INTERVAL),
        clean: args.clean.then(|| Policy::new().force(args.force)),
    };

    let follower = live::follow(&args.paths.sources(&args.expect.options()), Access::Consume)?;
    let interrupt = Interrupt::listen(config.longest_shutdown() + STOPPING_MARGIN)?;
    let server = Server::start(config, print).map_err(|error| match error {
        Error::Listen { address, cause } => {
            anyhow!("can't listen on {address} (choose another HOST:PORT with --listen): {cause}")
        }
        other => other.into(),
    })?;
    Ok(server.run(follower, || interrupt.is_requested())?)
}

fn print(message: Message) {
    match message {
        Message::Notice(file_notice) => report(file_notice),
        Message::UnsentSpans(_) => notice(format_args!(
            "{message}; `ringtap trace export` sends those that their files still hold"
        )),
        _ => notice(message),
    }
}
