//! Where exports go.

mod post;

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::tls::{PemItem, RootCerts, parse_pem};

use crate::Error;

/// An http or https URL, and how to post to it. [`otlp::Settings`](crate::otlp::Settings) makes one
/// from the `OTEL_*` variables.
///
/// A failed connection, a timeout and the statuses 429, 502, 503 and 504 are retried: after
/// `Retry-After` if there is one, and otherwise after a doubling pause with jitter.
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    uri: Uri,
    headers: HeaderMap,
    timeout: Duration,
    retry_for: Duration,
    gzip: bool,
    roots: RootCerts,
    agent: OnceLock<ureq::Agent>,
}

impl Endpoint {
    /// The URL is used as it is.
    pub fn new(url: &str) -> Result<Self, Error> {
        let is_web = |uri: &Uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.host().is_some_and(|host| !host.is_empty())
        };
        let uri = url.parse().ok().filter(is_web);
        Ok(Self {
            uri: uri.ok_or_else(|| {
                Error::setting("endpoint", "expected a URL such as http://localhost:4318")
            })?,
            headers: HeaderMap::new(),
            timeout: Duration::from_secs(10),
            retry_for: Duration::from_secs(10),
            gzip: false,
            roots: RootCerts::PlatformVerifier,
            agent: OnceLock::new(),
        })
    }

    /// Sends this header with each request, in place of any other of its name.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
        else {
            return Err(Error::setting(
                "header",
                "its name or its value has a character that HTTP forbids",
            ));
        };
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    /// How long one request may take; ten seconds by default, and a day at most.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_secs(86_400)), agent: OnceLock::new(), ..self }
    }

    /// For how long after its first attempt a request may be tried again; ten seconds by default.
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    /// Whether bodies are compressed.
    pub fn gzip(self, gzip: bool) -> Self {
        Self { gzip, ..self }
    }

    /// Trusts the certificates in a PEM file, in place of the system's.
    pub fn certificate(self, path: &Path) -> Result<Self, Error> {
        let pem = std::fs::read(path).map_err(|cause| Error::File { path: path.into(), cause })?;
        let certificates = Vec::from_iter(parse_pem(&pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        }));
        if certificates.is_empty() {
            return Err(Error::setting("certificate", format!("{path:?} has no PEM certificate")));
        }
        Ok(Self { roots: RootCerts::new_with_certs(&certificates), agent: OnceLock::new(), ..self })
    }

    /// What [`timeout`](Self::timeout) set.
    pub fn request_timeout(&self) -> Duration {
        self.timeout
    }
}

/// The URL, without anything that might be a secret.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let authority = self.uri.authority().and_then(|it| it.as_str().rsplit('@').next());
        write!(
            f,
            "{}://{}{}",
            self.uri.scheme_str().unwrap_or(""),
            authority.unwrap_or(""),
            self.uri.path()
        )
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({self})")
    }
}
