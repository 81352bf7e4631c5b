//! `ringtap trace export`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use ringtap_export::otlp::{Protocol, Signal};
use ringtap_export::{Cancellation, Export, Format};

use super::Selection;
use crate::exit::Usage;
use crate::otlp::{self, OtlpArgs};
use crate::output::{self, notice, units};
use crate::sources::output_file;

const DESCRIPTION: &str = "\
Use export to view traces in another tool, such as Perfetto, Jaeger or Zipkin.

With --endpoint, the standard OTEL_* variables configure the requests, as they do for serve.

A PATH may also be an OTLP/JSON file.";

const EXAMPLES: &str = "\
# Write a file that Perfetto's viewer can open
ringtap trace export --format perfetto -o trace.json

# Send every trace to an OpenTelemetry collector
ringtap trace export --endpoint http://localhost:4318";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    /// The format: otlp, otlp-json, zipkin, jaeger or perfetto [default: otlp to an endpoint, else
    /// otlp-json]
    #[arg(long)]
    format: Option<Format>,

    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Send the traces to this URL. If it has no path, ringtap adds /v1/traces, or /api/v2/spans
    /// for zipkin
    #[arg(long, value_name = "URL", conflicts_with = "output")]
    endpoint: Option<String>,

    #[command(flatten)]
    otlp: OtlpArgs,

    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args) -> Result<()> {
    let settings = args.otlp.settings()?;
    let format = match (args.format, &args.endpoint) {
        (Some(format), _) => format,
        (None, Some(_)) if settings.protocol(Signal::Traces)? == Protocol::Protobuf => Format::Otlp,
        (None, _) => Format::OtlpJson,
    };
    let endpoint = args
        .endpoint
        .map(|url| settings.endpoint(Signal::Traces, &with_default_path(url, format)))
        .transpose()?;
    otlp::print_warnings(&settings);
    let file = output_file(args.output)?;
    if format == Format::Otlp
        && endpoint.is_none()
        && file.is_none()
        && std::io::stdout().is_terminal()
    {
        bail!(Usage("otlp is binary; name a file with --output, or use --format otlp-json".into()));
    }
    args.selection.with_traces(|traces| {
        let spans: usize = traces.iter().map(|trace| trace.spans.len()).sum();
        let export = Export::new(format, traces.into_iter().map(Arc::new).collect());
        match (endpoint, file) {
            (Some(endpoint), _) => {
                export.send(&endpoint, &Cancellation::new())?;
                let spans = units::counted(spans as u64, "span", "spans");
                notice(format_args!("sent {spans} to {endpoint}"));
                Ok(())
            }
            (None, Some(path)) => Ok(export.write(path)?),
            (None, None) if format == Format::Otlp => output::write(export.to_bytes()),
            (None, None) => output::write_json_document(&export.to_bytes()),
        }
    })
}

/// Appends the format's usual path to a URL that has no path and no query.
fn with_default_path(url: String, format: Format) -> String {
    let base = url.trim_end_matches('/');
    if base.matches('/').count() > 2 || base.contains('?') {
        url
    } else if format == Format::Zipkin {
        format!("{base}/api/v2/spans")
    } else {
        format!("{base}/v1/traces")
    }
}
