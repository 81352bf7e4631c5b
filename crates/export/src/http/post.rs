//! One body, posted by OTLP's rules for retries.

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
const QUOTED_CHARACTERS: usize = 200;

enum Failure {
    /// With how long the server asked us to wait.
    Passing(String, Option<Duration>),
    Lasting(String),
}

impl Endpoint {
    /// Gives the body of the reply that accepted it.
    pub(crate) fn post(
        &self,
        body: &[u8],
        content_type: &str,
        cancellation: &Cancellation,
    ) -> Result<Vec<u8>, Error> {
        let body = if self.gzip { Cow::Owned(gzip(body)) } else { Cow::Borrowed(body) };
        let (started, mut backoff) = (Instant::now(), FIRST_PAUSE);
        loop {
            cancellation.check()?;
            let (cause, asked) = match self.attempt(&body, content_type) {
                Ok(reply) => return Ok(reply),
                Err(Failure::Lasting(cause)) => {
                    return Err(Error::Refused { url: self.to_string(), cause });
                }
                Err(Failure::Passing(cause, asked)) => (cause, asked),
            };
            let pause =
                asked.unwrap_or(backoff.mul_f64(0.5 + fastrand::f64())).max(FIRST_PAUSE / 2);
            if started.elapsed().saturating_add(pause) > self.retry_for {
                return Err(Error::Unavailable {
                    url: self.to_string(),
                    cause,
                    retry_after: asked,
                });
            }
            cancellation.sleep(pause)?;
            backoff = (backoff * 2).min(LONGEST_PAUSE);
        }
    }

    /// A server's words, made short and safe to show. One might echo our headers.
    pub(crate) fn quote(&self, reply: &[u8]) -> String {
        let values = self.headers.values().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let secrets: Vec<String> = values
            .flat_map(|value| Vec::from_iter(value.split_whitespace().map(String::from)))
            .collect();
        let text =
            secrets.iter().fold(String::from_utf8_lossy(reply).into_owned(), |text, secret| {
                text.replace(secret, "*")
            });
        let shown =
            text.chars().filter(|character| !ringtap_model::text::steers_terminal(*character));
        shown.take(QUOTED_CHARACTERS).collect::<String>().trim().into()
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
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let (head, body) = request
            .send(body)
            .map_err(|error| Failure::Passing(error.to_string(), None))?
            .into_parts();
        let mut reply = Vec::new();
        // The status has settled the outcome, whatever becomes of the body.
        let _ = body.into_reader().take(MAX_REPLY_BYTES).read_to_end(&mut reply);
        let cause =
            || format!("status {} {}", head.status, self.quote(&reply)).trim_end().to_owned();
        match head.status.as_u16() {
            200..300 => Ok(reply),
            429 | 502 | 503 | 504 => {
                let asked = head
                    .headers
                    .get("retry-after")
                    .and_then(|value| retry_after(value.to_str().ok()?));
                Err(Failure::Passing(cause(), asked))
            }
            _ => Err(Failure::Lasting(cause())),
        }
    }

    fn new_agent(&self) -> ureq::Agent {
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            // A redirect would hand our headers to another host.
            .max_redirects(0)
            .user_agent(concat!("ringtap/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(self.roots.clone()).build());
        config.build().into()
    }
}

fn retry_after(text: &str) -> Option<Duration> {
    let until = || {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    text.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    // Writing to a vector can't fail.
    encoder.write_all(body).and_then(|()| encoder.finish()).unwrap_or_default()
}
