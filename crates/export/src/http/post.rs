//! Posts one request body, and retries by OTLP's rules.

use std::borrow::Cow;
use std::io::{Read, Write};
use std::time::{Duration, Instant, SystemTime};

use flate2::write::GzEncoder;
use ureq::tls::TlsConfig;

use super::Endpoint;
use crate::{Cancellation, Error};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: u64 = 64 << 10;
const MAX_QUOTED_CHARACTERS: usize = 200;

enum Failure {
    /// A failure that is worth retrying. It holds the cause, and any wait that the server asked
    /// for.
    Transient(String, Option<Duration>),
    Permanent(String),
}

impl Endpoint {
    /// Posts `body`, with retries. Returns the body of the successful response.
    pub(crate) fn post(
        &self,
        body: &[u8],
        content_type: &str,
        cancellation: &Cancellation,
    ) -> Result<Vec<u8>, Error> {
        let body = if self.gzip { Cow::Owned(gzip(body)) } else { Cow::Borrowed(body) };
        let started = Instant::now();
        let mut backoff = FIRST_PAUSE;
        loop {
            cancellation.check()?;
            let (cause, retry_after) = match self.attempt(&body, content_type) {
                Ok(reply) => return Ok(reply),
                Err(Failure::Permanent(cause)) => {
                    return Err(Error::Refused { url: self.to_string(), cause });
                }
                Err(Failure::Transient(cause, retry_after)) => (cause, retry_after),
            };
            let jittered = backoff.mul_f64(0.5 + fastrand::f64());
            let pause = retry_after.unwrap_or(jittered).max(FIRST_PAUSE / 2);
            if started.elapsed().saturating_add(pause) > self.retry_for {
                return Err(Error::Unavailable { url: self.to_string(), cause, retry_after });
            }
            cancellation.sleep(pause)?;
            backoff = (backoff * 2).min(LONGEST_PAUSE);
        }
    }

    /// Returns a server's reply as text that is short and safe to show.
    ///
    /// The server might echo the request's headers, so every word of their values is masked.
    pub(crate) fn quote(&self, reply: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(reply).into_owned();
        for value in self.headers.values() {
            for secret in String::from_utf8_lossy(value.as_bytes()).split_whitespace() {
                text = text.replace(secret, "*");
            }
        }
        let shown =
            text.chars().filter(|character| !ringtap_model::text::steers_terminal(*character));
        shown.take(MAX_QUOTED_CHARACTERS).collect::<String>().trim().into()
    }

    fn attempt(&self, body: &[u8], content_type: &str) -> Result<Vec<u8>, Failure> {
        let mut request = self
            .agent
            .get_or_init(|| self.new_agent())
            .post(self.uri.clone())
            .content_type(content_type);
        if self.gzip {
            request = request.header("content-encoding", "gzip");
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let response =
            request.send(body).map_err(|error| Failure::Transient(error.to_string(), None))?;
        let (head, body) = response.into_parts();
        let mut reply = Vec::new();
        // The status alone decides the outcome, so an error in reading the body is ignored.
        let _ = body.into_reader().take(MAX_REPLY_BYTES).read_to_end(&mut reply);
        let cause =
            || format!("status {} {}", head.status, self.quote(&reply)).trim_end().to_owned();
        match head.status.as_u16() {
            200..300 => Ok(reply),
            429 | 502 | 503 | 504 => {
                let retry_after = head
                    .headers
                    .get("retry-after")
                    .and_then(|value| parse_retry_after(value.to_str().ok()?));
                Err(Failure::Transient(cause(), retry_after))
            }
            _ => Err(Failure::Permanent(cause())),
        }
    }

    fn new_agent(&self) -> ureq::Agent {
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            // A redirect could send the headers, which may be secret, to another host.
            .max_redirects(0)
            .user_agent(concat!("ringtap/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(self.roots.clone()).build());
        config.build().into()
    }
}

/// Parses a `Retry-After` header, which is either a number of seconds or a date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    if let Ok(seconds) = text.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    // Writing to a vector can't fail.
    encoder.write_all(body).and_then(|()| encoder.finish()).unwrap_or_default()
}
