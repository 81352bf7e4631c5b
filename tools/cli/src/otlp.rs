//! The flags that `serve` and `trace export` share for reaching a collector.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use ringtap_export::otlp::Settings;

use crate::exit::Usage;
use crate::help;
use crate::live::interval;
use crate::output::notice;

#[derive(clap::Args)]
pub struct OtlpArgs {
    /// Add this header to each request. For several, repeat the flag. Other users can see a command
    /// line, so put secrets in OTEL_EXPORTER_OTLP_HEADERS instead
    #[arg(long = "otlp-header", value_name = "KEY=VALUE", help_heading = help::OTLP)]
    headers: Vec<String>,

    /// The time limit for a request, and then again for its retries [default: 10s]
    #[arg(long = "otlp-timeout", value_name = "DURATION", value_parser = interval, help_heading = help::OTLP)]
    timeout: Option<Duration>,

    /// Trust the certificates in this PEM file instead of the system's
    #[arg(long = "otlp-certificate", value_name = "FILE", help_heading = help::OTLP)]
    certificate: Option<PathBuf>,
}

impl OtlpArgs {
    /// Returns the settings from the `OTEL_*` variables. A flag overrides the matching variable.
    ///
    /// Once they have been used, pass them to [`print_warnings`].
    pub fn settings(&self) -> Result<Settings> {
        if self.headers.iter().any(|header| !header.contains('=')) {
            bail!(Usage("each --otlp-header must be KEY=VALUE".into()));
        }
        let mut settings = Settings::from_env().lenient();
        if !self.headers.is_empty() {
            let escape = |header: &String| header.replace('%', "%25").replace(',', "%2C");
            let escaped: Vec<_> = self.headers.iter().map(escape).collect();
            settings.set("HEADERS", escaped.join(","));
        }
        if let Some(timeout) = self.timeout {
            settings.set("TIMEOUT", timeout.as_millis().to_string());
        }
        if let Some(path) = &self.certificate {
            settings.set("CERTIFICATE", path.to_string_lossy().into_owned());
        }
        Ok(settings)
    }
}

/// Names the variables that were ignored.
pub fn print_warnings(settings: &Settings) {
    for warning in settings.warnings() {
        notice(warning);
    }
}
