//! Reads the standard `OTEL_*` environment variables.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::{Client, Protocol};
use crate::{Endpoint, Error};

const PREFIX: &str = "OTEL_EXPORTER_OTLP_";

/// A kind of telemetry, which OpenTelemetry calls a signal.
#[allow(missing_docs)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    Metrics,
    Traces,
}

impl Signal {
    fn name(self) -> &'static str {
        if self == Self::Metrics { "METRICS" } else { "TRACES" }
    }
}

/// A copy of the `OTEL_*` variables. It does not implement `Debug`, because headers may hold
/// secrets.
#[derive(Clone, Default)]
pub struct Settings(HashMap<String, String>);

impl Settings {
    /// Copies the `OTEL_*` variables that are set and not empty.
    pub fn from_env() -> Self {
        let texts = std::env::vars_os().map(|(name, value)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().trim().to_owned())
        });
        Self(texts.filter(|(name, value)| name.starts_with("OTEL_") && !value.is_empty()).collect())
    }

    /// Sets `OTEL_EXPORTER_OTLP_<option>`, as a command-line flag would. The value also overrides
    /// the forms of that variable for metrics alone and for traces alone.
    pub fn set(&mut self, option: &str, value: String) {
        for signal in [Signal::Metrics, Signal::Traces] {
            self.0.remove(&format!("{PREFIX}{}_{option}", signal.name()));
        }
        self.0.insert(format!("{PREFIX}{option}"), value);
    }

    /// Returns `OTEL_METRIC_EXPORT_INTERVAL`, or `None` if it is not set.
    pub fn metric_interval(&self) -> Result<Option<Duration>, Error> {
        const NAME: &str = "OTEL_METRIC_EXPORT_INTERVAL";
        self.0.get(NAME).map(|text| parse_milliseconds(NAME, text)).transpose()
    }

    /// Returns a client for `signal`, or `None` if the signal has no endpoint or is turned off.
    pub fn client(&self, signal: Signal) -> Result<Option<Client>, Error> {
        let is_set_to = |name: &str, value| {
            self.0.get(name).is_some_and(|text| text.eq_ignore_ascii_case(value))
        };
        let is_off = is_set_to("OTEL_SDK_DISABLED", "true")
            || is_set_to(&format!("OTEL_{}_EXPORTER", signal.name()), "none");
        let Some((name, url)) = self.option(signal, "ENDPOINT").filter(|_| !is_off) else {
            return Ok(None);
        };
        let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let path = format!("/v1/{}", signal.name().to_lowercase());
        // A signal's own endpoint is used as it is. The general endpoint gets the signal's path.
        let url = if name.contains(signal.name()) {
            url.to_owned()
        } else {
            let base = base.trim_end_matches('/').trim_end_matches(&path);
            format!("{base}{path}{query}")
        };
        let protocol = match self.option(signal, "PROTOCOL") {
            None | Some((_, "http/protobuf")) => Protocol::Protobuf,
            Some((_, "http/json")) => Protocol::Json,
            Some((name, other)) => {
                return Err(Error::setting(
                    name,
                    format!("{other:?} is neither http/protobuf nor http/json"),
                ));
            }
        };
        Ok(Some(Client {
            endpoint: self.endpoint(signal, &url)?,
            protocol,
            resource: self.resource()?,
        }))
    }

    /// Returns an endpoint for `url`, with the signal's headers, timeout, compression and
    /// certificate. No path is appended to the URL.
    pub fn endpoint(&self, signal: Signal, url: &str) -> Result<Endpoint, Error> {
        let mut endpoint = Endpoint::new(url)?;
        if let Some((name, text)) = self.option(signal, "HEADERS") {
            for (header, value) in parse_pairs(&name, text)? {
                endpoint = endpoint.header(&header, &value)?;
            }
        }
        if let Some((name, text)) = self.option(signal, "TIMEOUT") {
            let timeout = parse_milliseconds(&name, text)?;
            endpoint = endpoint.timeout(timeout).retry_for(timeout);
        }
        if let Some((_, path)) = self.option(signal, "CERTIFICATE") {
            endpoint = endpoint.certificate(Path::new(path))?;
        }
        match self.option(signal, "COMPRESSION") {
            None | Some((_, "none")) => Ok(endpoint),
            Some((_, "gzip")) => Ok(endpoint.gzip(true)),
            Some((name, other)) => {
                Err(Error::setting(name, format!("{other:?} is neither gzip nor none")))
            }
        }
    }

    /// Returns the name and value of the variable that sets `option`. The signal's own variable
    /// takes precedence over the general one.
    fn option(&self, signal: Signal, option: &str) -> Option<(String, &str)> {
        let names = [format!("{PREFIX}{}_{option}", signal.name()), format!("{PREFIX}{option}")];
        names.into_iter().find_map(|name| self.0.get(&name).map(|value| (name, &**value)))
    }

    /// Returns the resource attributes. If two have the same key, the first takes precedence.
    fn resource(&self) -> Result<Vec<(String, String)>, Error> {
        const NAME: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let mut attributes = Vec::new();
        if let Some(service) = self.0.get("OTEL_SERVICE_NAME") {
            attributes.push(("service.name".into(), service.clone()));
        }
        if let Some(text) = self.0.get(NAME) {
            attributes.extend(parse_pairs(NAME, text)?);
        }
        Ok(attributes)
    }
}

fn parse_milliseconds(name: &str, text: &str) -> Result<Duration, Error> {
    match text.parse::<u32>() {
        Ok(millis) if millis > 0 => Ok(Duration::from_millis(millis.into())),
        _ => {
            let problem =
                format!("{text:?} is not a number of milliseconds from 1 to {}", u32::MAX);
            Err(Error::setting(name, problem))
        }
    }
}

/// Parses `key=value,key=value`, with percent escapes. An error never quotes the text, which may
/// hold secrets.
fn parse_pairs(name: &str, text: &str) -> Result<Vec<(String, String)>, Error> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let entries = text.split(',').filter(|entry| !entry.trim().is_empty()).zip(1..);
    let pair = |(entry, number): (&str, u32)| match entry.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((decode(key), decode(value))),
        _ => Err(Error::setting(name, format!("entry {number} is not KEY=VALUE"))),
    };
    entries.map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(options: &[(&str, &str)]) -> Settings {
        Settings(
            options
                .iter()
                .map(|(option, value)| (format!("{PREFIX}{option}"), value.to_string()))
                .collect(),
        )
    }

    #[test]
    fn only_the_general_endpoint_gets_a_path_and_a_flag_overrides_both() {
        let mut settings = settings(&[
            ("ENDPOINT", "http://me:secret@a:1/base/?key=k"),
            ("TRACES_ENDPOINT", "https://b/own"),
        ]);
        let urls = |settings: &Settings| {
            [Signal::Metrics, Signal::Traces]
                .map(|signal| settings.client(signal).unwrap().unwrap().endpoint.to_string())
        };
        assert_eq!(urls(&settings), ["http://a:1/base/v1/metrics", "https://b/own"]);
        settings.set("ENDPOINT", "http://c".into());
        assert_eq!(urls(&settings), ["http://c/v1/metrics", "http://c/v1/traces"]);
        settings.0.insert("OTEL_TRACES_EXPORTER".into(), "none".into());
        assert!(settings.client(Signal::Traces).unwrap().is_none());
    }

    #[test]
    fn a_bad_value_is_named_and_a_header_is_never_quoted() {
        for (option, value, message) in [
            ("PROTOCOL", "grpc", "OTEL_EXPORTER_OTLP_PROTOCOL: \"grpc\" is neither"),
            ("METRICS_TIMEOUT", "5s", "OTEL_EXPORTER_OTLP_METRICS_TIMEOUT: \"5s\" is not a number"),
            ("COMPRESSION", "zstd", "neither gzip nor none"),
            ("METRICS_ENDPOINT", "localhost:4318", "expected a URL"),
            ("HEADERS", "a=b,secret", "entry 2 is not KEY=VALUE"),
            ("HEADERS", "a=secret%0A", "a character that HTTP forbids"),
        ] {
            let error = settings(&[("ENDPOINT", "http://a"), (option, value)])
                .client(Signal::Metrics)
                .unwrap_err()
                .to_string();
            assert!(error.contains(message) && !error.contains("secret"), "{error}");
        }
    }
}
