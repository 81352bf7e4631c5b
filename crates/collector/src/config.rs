use std::time::Duration;

use ringtap_export::Endpoint;
use ringtap_export::otlp::Client;
use ringtap_reader::Sources;
use ringtap_reader::clean::Policy;

use crate::RecorderConfig;

/// A writer that keeps up with the last drain can't prolong it past this.
pub(crate) const LAST_DRAIN: Duration = Duration::from_secs(2);
/// How long the last push may take if requests have no timeout.
const UNLIMITED_LAST_PUSH: Duration = Duration::from_secs(10);

/// What a [`Server`](crate::Server) does.
#[derive(Debug, Clone)]
pub struct Config {
    /// The `HOST:PORT` at which to serve `/metrics`, `/healthz` and `/readyz`.
    pub listen: String,
    /// How many series there may be, and how long they stay.
    pub limits: Limits,
    /// The `hostname` label of rings that record none. By default it is this host's name.
    pub hostname: Option<String>,
    /// Where to push metrics, if anywhere.
    pub metrics: Option<Client>,
    /// How often to push metrics.
    pub push_interval: Duration,
    /// Where to forward spans, if anywhere.
    pub spans: Option<Client>,
    /// Which files to remove when their series expire. With `None`, no file is removed.
    pub clean: Option<Policy>,
    /// What to record, if anything, and the paths that give the rings their names there.
    pub record: Option<(RecorderConfig, Sources)>,
}

/// How many series a server keeps, and for how long.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// How long a ring's series stay after its writer has ended or its file has gone.
    pub linger: Duration,
    /// How long one of NIXL's rings may have no new rows before its series expire. A ring that has
    /// never been seen to move expires after `linger`, if that is shorter.
    pub idle: Duration,
    /// Past this many series, new rings, events and kernels are summed under `ring="(other)"`.
    pub max_series: usize,
}

impl Config {
    /// Returns how long a server may take to drain and push for the last time, once told to stop.
    pub fn longest_shutdown(&self) -> Duration {
        LAST_DRAIN + self.last_push_time()
    }

    pub(crate) fn last_push_time(&self) -> Duration {
        let clients = self.metrics.iter().chain(&self.spans);
        let timeouts = clients.map(|client| match client.endpoint.request_timeout() {
            Endpoint::LONGEST_TIMEOUT => UNLIMITED_LAST_PUSH,
            timeout => timeout,
        });
        timeouts.max().unwrap_or_default() + Duration::from_secs(1)
    }
}

#[cfg(test)]
mod tests {
    use ringtap_export::otlp::{Settings, Signal};

    use super::*;

    #[test]
    fn a_server_stops_in_time_even_if_requests_have_no_timeout() {
        for (timeout, shutdown_seconds) in [("0", 13), ("60000", 63)] {
            let mut settings = Settings::default();
            settings.set("ENDPOINT", "http://collector".into());
            settings.set("TIMEOUT", timeout.into());
            let config = Config {
                listen: String::new(),
                limits: Limits { linger: Duration::ZERO, idle: Duration::ZERO, max_series: 0 },
                hostname: None,
                metrics: settings.client(Signal::Metrics).unwrap(),
                push_interval: Duration::ZERO,
                spans: None,
                clean: None,
                record: None,
            };
            assert_eq!(config.longest_shutdown().as_secs(), shutdown_seconds);
        }
    }
}
