//! The HTTP endpoint that exports are sent to.

mod batches;
mod connection;
mod post;
mod reply;

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

pub use batches::Delivery;
use batches::SizeLimit;
pub(crate) use batches::{Item, Sender};
use connection::Connections;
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
///
/// Requests go through the proxy in `http_proxy`, `https_proxy` or `all_proxy`, unless `no_proxy` lists
/// the host.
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
    connections: OnceLock<Result<Connections, String>>,
    /// The resource attributes that an export over OTLP adds to each process that lacks them.
    pub(crate) resource: Vec<(String, String)>,
}

impl Endpoint {
    /// The limit of [`timeout`](Self::timeout), which stands for having no timeout.
    pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(86_400);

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
            connections: OnceLock::new(),
            resource: Vec::new(),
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
        Self { timeout: timeout.min(Self::LONGEST_TIMEOUT), connections: OnceLock::new(), ..self }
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
        Ok(Self {
            roots: RootCerts::new_with_certs(&certificates),
            connections: OnceLock::new(),
            ..self
        })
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
