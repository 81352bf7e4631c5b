//! The HTTP endpoint that exports are sent to.

mod batches;
mod post;
mod reply;

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

pub use batches::Delivery;
use batches::SizeLimit;
pub(crate) use batches::{Item, Sender};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::tls::{PemItem, RootCerts, parse_pem};

use crate::Error;

/// An HTTP or HTTPS URL, with the settings for posting to it.
/// [`otlp::Settings`](crate::otlp::Settings) creates one from the `OTEL_*` variables.
///
/// Failed connections, timeouts and the statuses 429, 502, 503 and 504 are retried. The wait is the
/// time in `Retry-After` if the response has that header, and otherwise an exponential backoff with
/// jitter.
///
/// A request holds at most 768 KiB, unless a single span is larger. If the server finds a request too
/// large, the request is halved, and the endpoint and its clones remember the smaller size.
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    uri: Uri,
    headers: HeaderMap,
    timeout: Duration,
    retry_for: Duration,
    gzip: bool,
    roots: RootCerts,
    size_limit: SizeLimit,
    agent: OnceLock<ureq::Agent>,
}

impl Endpoint {
    /// Creates an endpoint for `url`. The URL is used as it is, with no path appended.
    pub fn new(url: &str) -> Result<Self, Error> {
        let is_http_url = |uri: &Uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.host().is_some_and(|host| !host.is_empty())
        };
        let Some(uri) = url.parse().ok().filter(is_http_url) else {
            return Err(Error::setting("endpoint", "expected a URL such as http://localhost:4318"));
        };
        Ok(Self {
            uri,
            headers: HeaderMap::new(),
            timeout: Duration::from_secs(10),
            retry_for: Duration::from_secs(10),
            gzip: false,
            roots: RootCerts::PlatformVerifier,
            size_limit: SizeLimit::default(),
            agent: OnceLock::new(),
        })
    }

    /// Adds a header to each request, replacing any earlier header with the same name.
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

    /// Sets how long one request may take. The default is ten seconds, and the limit is one day.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_secs(86_400)), agent: OnceLock::new(), ..self }
    }

    /// Sets for how long a request may be retried, counted from its first attempt. The default is
    /// ten seconds.
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    /// Sets whether request bodies are compressed with gzip. By default they are not.
    pub fn gzip(self, gzip: bool) -> Self {
        Self { gzip, ..self }
    }

    /// Trusts the certificates in a PEM file, instead of the system's certificates.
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

    /// Returns how long one request may take, which [`timeout`](Self::timeout) sets.
    pub fn request_timeout(&self) -> Duration {
        self.timeout
    }
}

/// Shows the URL without its user name, password and query, which might be secret.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let authority =
            self.uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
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
