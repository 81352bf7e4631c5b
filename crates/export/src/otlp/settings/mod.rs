//! Reads the standard `OTEL_*` environment variables.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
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
pub struct Settings {
    values: HashMap<String, String>,
    /// The names of the values that [`set`](Self::set) gave.
    explicit: HashSet<String>,
    /// What has been ignored. With `None`, a value that can't be used is an error.
    warnings: Option<Arc<Mutex<BTreeSet<String>>>>,
}

impl Settings {
    /// Copies the `OTEL_*` variables that are set and not empty.
    pub fn from_env() -> Self {
        let texts = std::env::vars_os().map(|(name, value)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().trim().to_owned())
        });
        let values = texts.filter(|(name, value)| name.starts_with("OTEL_") && !value.is_empty());
        Self { values: values.collect(), ..Self::default() }
    }

    /// Treats a variable whose value can't be used as if it were not set, because it may be meant for
    /// another program. [`warnings`](Self::warnings) then names it. A bad value that was given to
    /// [`set`](Self::set) is still an error.
    #[must_use]
    pub fn lenient(self) -> Self {
        Self { warnings: Some(Arc::default()), ..self }
    }

    /// Returns a line for each variable that [lenient](Self::lenient) settings have ignored so far,
    /// or that has turned a signal off by naming another exporter. No line holds a URL or a header.
    pub fn warnings(&self) -> Vec<String> {
        let Some(warnings) = &self.warnings else { return Vec::new() };
        warnings.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    /// Sets `OTEL_EXPORTER_OTLP_<option>`, as a command-line flag would. The value also overrides
    /// the forms of that variable for metrics alone and for traces alone.
    pub fn set(&mut self, option: &str, value: String) {
        for signal in [Signal::Metrics, Signal::Traces] {
            self.values.remove(&format!("{PREFIX}{}_{option}", signal.name()));
        }
        self.values.insert(format!("{PREFIX}{option}"), value);
        self.explicit.insert(format!("{PREFIX}{option}"));
    }

    /// Returns `OTEL_METRIC_EXPORT_INTERVAL`, or `None` if it is not set.
    pub fn metric_interval(&self) -> Result<Option<Duration>, Error> {
        self.variable("OTEL_METRIC_EXPORT_INTERVAL", |name, text| parse_milliseconds(name, text, 1))
    }

    /// Returns how the signal's requests are to be encoded.
    pub fn protocol(&self, signal: Signal) -> Result<Protocol, Error> {
        let choices = [("http/protobuf", Protocol::Protobuf), ("http/json", Protocol::Json)];
        let protocol = self.option(signal, "PROTOCOL", |name, text| choose(name, text, choices))?;
        Ok(protocol.unwrap_or_default())
    }

    /// Returns a client for `signal`, or `None` if the signal has no endpoint or is turned off.
    pub fn client(&self, signal: Signal) -> Result<Option<Client>, Error> {
        if self.is_off(signal) {
            return Ok(None);
        }
        let endpoint = self.option(signal, "ENDPOINT", |name, url| {
            // A signal's own endpoint is used as it is. The general endpoint gets the signal's path.
            if name.contains(signal.name()) {
                return Endpoint::new(url);
            }
            let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
            let path = format!("/v1/{}", signal.name().to_lowercase());
            let base = base.trim_end_matches('/').trim_end_matches(&path);
            Endpoint::new(&format!("{base}{path}{query}"))
        })?;
        let Some(endpoint) = endpoint else { return Ok(None) };
        let own = |option| format!("{PREFIX}{}_{option}", signal.name());
        if self.values.get(&own("ENDPOINT")).is_some_and(|url| Endpoint::new(url).is_err()) {
            // The signal's own headers may hold a key, which is meant for the endpoint that is ignored.
            let mut general = self.clone();
            general.values.remove(&own("ENDPOINT"));
            if general.values.remove(&own("HEADERS")).is_some() {
                self.warn(format!("ignoring {}, because its endpoint is ignored", own("HEADERS")));
            }
            return general.client(signal);
        }
        Ok(Some(Client {
            protocol: self.protocol(signal)?,
            endpoint: self.configure(signal, endpoint)?,
            resource: self.resource()?,
        }))
    }

    /// Returns an endpoint for `url`, with the signal's headers, timeout, compression and
    /// certificate. No path is appended to the URL. An [`Export`](crate::Export) that is sent to it
    /// over OTLP also gets the resource attributes, if they are valid.
    pub fn endpoint(&self, signal: Signal, url: &str) -> Result<Endpoint, Error> {
        self.configure(signal, Endpoint::new(url)?)
    }

    fn configure(&self, signal: Signal, mut endpoint: Endpoint) -> Result<Endpoint, Error> {
        let with_headers = |name: &str, text: &str| self.add_headers(endpoint.clone(), name, text);
        if let Some(with_headers) = self.option(signal, "HEADERS", with_headers)? {
            endpoint = with_headers;
        }
        let trusting = |_: &str, path: &str| endpoint.clone().certificate(Path::new(path));
        if let Some(trusting) = self.option(signal, "CERTIFICATE", trusting)? {
            endpoint = trusting;
        }
        match self.option(signal, "TIMEOUT", |name, text| parse_milliseconds(name, text, 0))? {
            Some(Duration::ZERO) => endpoint = endpoint.timeout(Endpoint::LONGEST_TIMEOUT),
            Some(timeout) => endpoint = endpoint.timeout(timeout).retry_for(timeout),
            None => {}
        }
        let choices = [("gzip", true), ("none", false)];
        let gzip = self.option(signal, "COMPRESSION", |name, text| choose(name, text, choices))?;
        endpoint.resource = self.resource().unwrap_or_default();
        Ok(endpoint.gzip(gzip.unwrap_or(false)))
    }

    /// A bad entry is ignored alone, because the collector may refuse all that lacks the others.
    fn add_headers(
        &self,
        mut endpoint: Endpoint,
        name: &str,
        text: &str,
    ) -> Result<Endpoint, Error> {
        for (pair, number) in parse_pairs(name, text).zip(1..) {
            match pair.and_then(|(header, value)| endpoint.clone().header(&header, &value)) {
                Ok(with_header) => endpoint = with_header,
                Err(error) => self.forgive(name, &format!("entry {number} of {name}"), error)?,
            }
        }
        Ok(endpoint)
    }

    fn is_off(&self, signal: Signal) -> bool {
        let choices = [("true", true), ("false", false)];
        let is_disabled =
            self.variable("OTEL_SDK_DISABLED", |name, text| choose(name, text, choices));
        // Whoever passes a flag expects a push, and must learn why there is none.
        let is_asked_for = self.explicit.contains(&format!("{PREFIX}ENDPOINT"));
        if matches!(is_disabled, Ok(Some(true))) {
            if is_asked_for {
                self.warn("OTEL_SDK_DISABLED is true, so nothing is pushed".into());
            }
            return true;
        }
        let name = format!("OTEL_{}_EXPORTER", signal.name());
        let Some(exporters) = self.values.get(&name) else { return false };
        if exporters.split(',').any(|exporter| exporter.trim().eq_ignore_ascii_case("otlp")) {
            return false;
        }
        if is_asked_for || !exporters.eq_ignore_ascii_case("none") {
            let signal = signal.name().to_lowercase();
            self.warn(format!("{name} does not list otlp, so no {signal} are pushed"));
        }
        true
    }

    /// Returns the resource attributes. If two have the same key, the first takes precedence.
    fn resource(&self) -> Result<Vec<(String, String)>, Error> {
        let service = self.values.get("OTEL_SERVICE_NAME");
        let service = service.map(|service| ("service.name".into(), service.clone()));
        let others: Option<Vec<_>> = self
            .variable("OTEL_RESOURCE_ATTRIBUTES", |name, text| parse_pairs(name, text).collect())?;
        Ok(service.into_iter().chain(others.unwrap_or_default()).collect())
    }

    /// Parses the variable that sets `option`. The signal's own variable takes precedence over the
    /// general one.
    fn option<T>(
        &self,
        signal: Signal,
        option: &str,
        parse: impl Fn(&str, &str) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        match self.variable(&format!("{PREFIX}{}_{option}", signal.name()), &parse)? {
            None => self.variable(&format!("{PREFIX}{option}"), &parse),
            own => Ok(own),
        }
    }

    /// Calls `parse` with a variable's name and value. Returns `None` if it is not set or is ignored.
    fn variable<T>(
        &self,
        name: &str,
        parse: impl Fn(&str, &str) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let parsed = self.values.get(name).map(|text| parse(name, text)).transpose();
        parsed.or_else(|error| self.forgive(name, name, error).map(|()| None))
    }

    /// Turns an error in the variable `name` into a warning that `part` is ignored, or returns it.
    fn forgive(&self, name: &str, part: &str, error: Error) -> Result<(), Error> {
        if self.warnings.is_none() || self.explicit.contains(name) {
            return Err(error);
        }
        match error {
            Error::Setting { problem, .. } => self.warn(format!("ignoring {part}: {problem}")),
            other => self.warn(format!("ignoring {part}: {other}")),
        }
        Ok(())
    }

    fn warn(&self, warning: String) {
        if let Some(warnings) = &self.warnings {
            warnings.lock().unwrap_or_else(PoisonError::into_inner).insert(warning);
        }
    }
}

/// Returns the value of the choice that `text` names, in any case.
fn choose<T: Copy>(name: &str, text: &str, choices: [(&str, T); 2]) -> Result<T, Error> {
    let [(first, _), (second, _)] = choices;
    match choices.iter().find(|(word, _)| text.eq_ignore_ascii_case(word)) {
        Some(&(_, value)) => Ok(value),
        None => Err(Error::setting(name, format!("{text:?} is neither {first} nor {second}"))),
    }
}

fn parse_milliseconds(name: &str, text: &str, least: u32) -> Result<Duration, Error> {
    match text.parse::<u32>() {
        Ok(millis) if millis >= least => Ok(Duration::from_millis(millis.into())),
        _ => {
            let problem =
                format!("{text:?} is not a number of milliseconds from {least} to {}", u32::MAX);
            Err(Error::setting(name, problem))
        }
    }
}

/// Parses `key=value,key=value`, with percent escapes. An error never quotes the text, which may
/// hold secrets.
fn parse_pairs(name: &str, text: &str) -> impl Iterator<Item = Result<(String, String), Error>> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let entries = text.split(',').filter(|entry| !entry.trim().is_empty()).zip(1..);
    let pair = move |(entry, number): (&str, u32)| match entry.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((decode(key), decode(value))),
        _ => Err(Error::setting(name, format!("entry {number} is not KEY=VALUE"))),
    };
    entries.map(pair)
}

#[cfg(test)]
mod tests;
