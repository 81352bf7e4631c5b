//! The flags that `serve` and `trace export` share for reaching a collector.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use ringtap_export::otlp::Settings;

use crate::exit::Usage;
use crate::live::interval;

#[derive(clap::Args)]
pub struct OtlpArgs {
    /// A header for each request; repeat it for several. Other users can see a command line, so
    /// give secrets in OTEL_EXPORTER_OTLP_HEADERS
    #[arg(long = "otlp-header", value_name = "KEY=VALUE")]
    headers: Vec<String>,

    /// How long a request, and then its retries, may take [default: 10s]
    #[arg(long = "otlp-timeout", value_name = "DURATION", value_parser = interval)]
    timeout: Option<Duration>,

    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long = "otlp-certificate", value_name = "FILE")]
    certificate: Option<PathBuf>,
}

impl OtlpArgs {
    /// The `OTEL_*` variables, overridden by the flags.
    pub fn settings(&self) -> Result<Settings> {
        if self.headers.iter().any(|header| !header.contains('=')) {
            bail!(Usage("each --otlp-header must be KEY=VALUE".into()));
        }
        let escaped =
            self.headers.iter().map(|header| header.replace('%', "%25").replace(',', "%2C"));
        let flags = [
            ("HEADERS", Some(Vec::from_iter(escaped).join(",")).filter(|text| !text.is_empty())),
            ("TIMEOUT", self.timeout.map(|timeout| timeout.as_millis().to_string())),
            ("CERTIFICATE", self.certificate.as_ref().map(|path| path.to_string_lossy().into())),
        ];
        let mut settings = Settings::from_env();
        for (option, value) in flags {
            value.into_iter().for_each(|value| settings.set(option, value));
        }
        Ok(settings)
    }
}
