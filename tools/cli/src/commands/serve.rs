//! `ringtap serve`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ringtap_collector::{Config, Error, Limits, Server};
use ringtap_export::otlp::Signal;
use ringtap_reader::Access;
use ringtap_reader::clean::Policy;

use crate::help;
use crate::live::{self, duration, interval};
use crate::otlp::{self, OtlpArgs};
use crate::recording::{self, RecordingArgs};
use crate::signals::Interrupt;
use crate::sources::{Expectations, Paths};

/// The heading of the flags that decide which series are exported, and for how long.
const RETENTION: &str = "Keeping and removing series";
const DEFAULT_PUSH_INTERVAL: Duration = Duration::from_secs(10);
/// The time that the server gets to stop, beyond its own longest shutdown. Then the signal ends it.
const STOPPING_MARGIN: Duration = Duration::from_secs(10);

const DESCRIPTION: &str = "\
The server follows the rings, consumes their rows, and exports them as time series. It runs until \
it is stopped. It also notes in each ring when it last saw the writer alive, and how it ended.

It can also push to a collector over the OpenTelemetry protocol (OTLP). The standard OTEL_* \
variables configure that, and a flag overrides the matching variable. A variable that can't be used \
is ignored with a warning.";

const EXAMPLES: &str = "\
# Serve every ring at http://127.0.0.1:9464/metrics
ringtap serve

# Also push metrics and spans to an OpenTelemetry collector
ringtap serve --otlp-endpoint http://localhost:4318

# Also keep the last week as Parquet tables
ringtap serve --record /data/telemetry --max-age 7d";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// The HOST:PORT on which to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9464")]
    listen: String,

    /// Push metrics and forward spans to this OTLP/HTTP collector, such as http://localhost:4318
    #[arg(long, value_name = "URL", help_heading = help::OTLP)]
    otlp_endpoint: Option<String>,

    /// How often to push metrics [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = interval, help_heading = help::OTLP)]
    otlp_interval: Option<Duration>,

    /// How to encode requests [default: http/protobuf]
    #[arg(long, value_name = "PROTOCOL", value_parser = ["http/protobuf", "http/json"], help_heading = help::OTLP)]
    otlp_protocol: Option<String>,

    #[command(flatten)]
    otlp: OtlpArgs,

    #[command(flatten)]
    limits: LimitArgs,

    /// When a ring's series are removed, also remove its file if `ringtap clean` would
    #[arg(long, help_heading = RETENTION)]
    clean: bool,

    /// With --clean, remove the file if `ringtap clean --force` would
    #[arg(long, requires = "clean", help_heading = RETENTION)]
    force: bool,

    /// Also keep everything as Parquet tables in DIR, as `ringtap record` does
    #[arg(id = recording::DIRECTORY, long = "record", value_name = "DIR", help_heading = help::RECORDING)]
    record: Option<PathBuf>,

    #[command(flatten)]
    recording: RecordingArgs,

    /// The hostname label for rings that don't record a host, such as NIXL's. It is also the host's name
    /// in a recording [default: this host's]
    #[arg(long, value_name = "NAME", help_heading = help::ADVANCED)]
    hostname: Option<String>,

    #[command(flatten)]
    expect: Expectations,
}

#[derive(clap::Args)]
struct LimitArgs {
    /// How long to keep a ring's series after its writer has ended or its file is removed
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m", help_heading = RETENTION)]
    linger: Duration,

    /// How long a NIXL ring may be inactive before its series are removed. For a ring that was
    /// never seen to be active, --linger applies if it is shorter
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1h", help_heading = RETENTION)]
    idle: Duration,

    /// The most series to export. Beyond it, new rings, events and kernels are summed under
    /// ring="(other)"
    #[arg(long, value_name = "N", default_value = "250000", help_heading = RETENTION)]
    max_series: usize,
}

pub fn run(args: Args) -> Result<()> {
    let mut settings = args.otlp.settings()?;
    if let Some(endpoint) = args.otlp_endpoint {
        settings.set("ENDPOINT", endpoint);
    }
    if let Some(protocol) = args.otlp_protocol {
        settings.set("PROTOCOL", protocol);
    }
    let LimitArgs { linger, idle, max_series } = args.limits;
    let sources = args.paths.sources(&args.expect.options());
    if let Some(directory) = &args.record {
        recording::check_directory(directory, sources.paths())?;
    }
    let record = args.record.map(|it| args.recording.config(it, args.hostname.clone()));
    let config = Config {
        record: record.map(|config| (config, sources.clone())),
        listen: args.listen,
        limits: Limits { linger, idle, max_series },
        hostname: args.hostname,
        metrics: settings.client(Signal::Metrics)?,
        spans: settings.client(Signal::Traces)?,
        push_interval: args
            .otlp_interval
            .or(settings.metric_interval()?)
            .unwrap_or(DEFAULT_PUSH_INTERVAL),
        clean: args.clean.then(|| Policy::new().force(args.force)),
    };
    otlp::print_warnings(&settings);

    let follower = live::follow(&sources, Access::Consume)?;
    let interrupt = Interrupt::listen(config.longest_shutdown() + STOPPING_MARGIN)?;
    let server = Server::start(config, live::print_message).map_err(|error| match error {
        Error::Listen { address, cause } => {
            anyhow!("can't listen on {address} (choose another HOST:PORT with --listen): {cause}")
        }
        other => other.into(),
    })?;
    server.run(follower, || interrupt.is_requested()).map_err(recording::plain_error)
}
