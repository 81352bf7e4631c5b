//! Posts one request body, and retries by OTLP's rules.

use std::borrow::Cow;
use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use flate2::write::GzEncoder;

use super::connection::certificate_advice;
use super::{Endpoint, reply};
use crate::{Cancellation, Error};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const MAX_REPLY_MIB: u64 = 4;
const MAX_QUOTED_CHARACTERS: usize = 200;
/// No server's limit is this low, so a closed connection never costs an item this small.
const SMALLEST_LIMIT: usize = 4 << 10;

/// One request, with what is needed to find out whether it is too large.
pub(super) struct Request<'a> {
    pub(super) body: &'a [u8],
    /// A body in the same format, with no items.
    pub(super) empty_body: &'a [u8],
    pub(super) content_type: &'a str,
    /// Whether it holds several items, so that nothing is lost by calling it too large.
    pub(super) can_be_halved: bool,
}

/// What a server made of a request.
pub(super) enum Answer {
    /// It holds the body of the reply.
    Accepted(Vec<u8>),
    /// It holds how the server showed that.
    TooLarge(String),
}

/// Why an attempt got no [`Answer`]. Each variant holds the cause.
enum Failure {
    /// The connection was closed before a reply came.
    Closed(String),
    /// A failure that is worth retrying. It also holds any wait that the server asked for.
    Transient(String, Option<Duration>),
    /// No collector saw the request, and none will until a person mends something.
    Misconfigured(String),
    Permanent(String),
}

impl Endpoint {
    /// Posts a request, with retries.
    pub(super) fn post(
        &self,
        request: &Request,
        cancellation: &Cancellation,
    ) -> Result<Answer, Error> {
        let url = self.to_string();
        let started = Instant::now();
        let mut backoff = FIRST_PAUSE;
        loop {
            cancellation.check()?;
            let outcome = match self.attempt(request.body, request.content_type) {
                Err(Failure::Closed(cause)) => {
                    self.explain_closing(request, cause, cancellation)?
                }
                outcome => outcome,
            };
            let (cause, retry_after) = match outcome {
                Ok(answer) => return Ok(answer),
                Err(Failure::Permanent(cause)) => return Err(Error::Refused { url, cause }),
                Err(Failure::Misconfigured(cause)) => {
                    return Err(Error::Unavailable { url, cause, retry_after: None });
                }
                Err(Failure::Closed(cause)) => (cause, None),
                Err(Failure::Transient(cause, retry_after)) => (cause, retry_after),
            };
            let jittered = backoff.mul_f64(0.5 + fastrand::f64());
            let pause = retry_after.unwrap_or(jittered).max(FIRST_PAUSE / 2);
            if started.elapsed().saturating_add(pause) > self.retry_for {
                return Err(Error::Unavailable { url, cause, retry_after });
            }
            cancellation.sleep(pause)?;
            backoff = (backoff * 2).min(LONGEST_PAUSE);
        }
    }

    /// Finds out whether a server closed the connection because the request is too large, or
    /// because it is going down. Only in the first case does it answer empty requests in between.
    ///
    /// An item is lost if the verdict on it is wrong, so it gets more rounds. They grow longer, so
    /// that a load balancer which takes turns between a live and a dead server can't fit the pattern.
    fn explain_closing(
        &self,
        request: &Request,
        cause: String,
        cancellation: &Cancellation,
    ) -> Result<Result<Answer, Failure>, Error> {
        if !request.can_be_halved && request.body.len() <= SMALLEST_LIMIT {
            return Ok(Err(Failure::Closed(cause)));
        }
        let rounds = if request.can_be_halved { 1 } else { 3 };
        for round in 1..=rounds {
            for _ in 0..round {
                cancellation.check()?;
                match self.attempt(request.empty_body, request.content_type) {
                    Ok(_) | Err(Failure::Permanent(_)) => {}
                    outage => return Ok(outage),
                }
            }
            for _ in 0..round {
                cancellation.check()?;
                match self.attempt(request.body, request.content_type) {
                    Err(Failure::Closed(_)) => {}
                    outcome => return Ok(outcome),
                }
            }
        }
        Ok(Ok(Answer::TooLarge("the server closes the connection each time".into())))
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

    fn attempt(&self, body: &[u8], content_type: &str) -> Result<Answer, Failure> {
        let connections =
            self.connections().map_err(|cause| Failure::Misconfigured(cause.clone()))?;
        let mut request = connections.agent.post(self.uri.clone()).content_type(content_type);
        let mut body = Cow::Borrowed(body);
        if self.gzip {
            request = request.header("content-encoding", "gzip");
            body = gzip(&body).into();
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let response = request.send(&*body);
        self.interpret(response.map_err(|error| classify(error, connections.proxy_variable))?)
    }

    fn interpret(&self, response: ureq::http::Response<ureq::Body>) -> Result<Answer, Failure> {
        let (head, body) = response.into_parts();
        let mut reply = Vec::new();
        let mut reader = body.into_reader().take((MAX_REPLY_MIB << 20) + 1);
        // A request that got a status must not be repeated just because its reply was cut short.
        let _ = reader.read_to_end(&mut reply);
        let cause = |reply| {
            let text = self.quote(&reply::error_text(reply));
            format!("status {} {text}", head.status).trim_end().to_owned()
        };
        match head.status.as_u16() {
            200..300 if reply::is_web_page(&reply) => Err(Failure::Misconfigured(format!(
                "a web page answered, not a collector, so check the URL and any proxy: {}",
                cause(reply)
            ))),
            200..300 if reader.limit() == 0 => Err(Failure::Permanent(format!(
                "its reply has more than {MAX_REPLY_MIB} MiB, so what it accepted is not known"
            ))),
            200..300 => Ok(Answer::Accepted(reply)),
            413 => Ok(Answer::TooLarge(format!("status {}", head.status))),
            429 | 502 | 503 | 504 => {
                let retry_after = head
                    .headers
                    .get("retry-after")
                    .and_then(|value| reply::parse_retry_after(value.to_str().ok()?));
                Err(Failure::Transient(cause(reply), retry_after))
            }
            _ => Err(Failure::Permanent(cause(reply))),
        }
    }
}

fn classify(error: ureq::Error, proxy_variable: Option<&str>) -> Failure {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let mut cause = error.to_string();
    if let Some(name) = proxy_variable {
        cause += &format!(", through the proxy in {name}");
    }
    if let Some(advice) = certificate_advice(&cause) {
        return Failure::Misconfigured(format!("{cause}: {advice}"));
    }
    match error.into_io().kind() {
        // A body that fits in the socket's buffer is written whole, and the closing shows on reading.
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => Failure::Closed(cause),
        _ => Failure::Transient(cause, None),
    }
}

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    // Writing to a vector can't fail.
    encoder.write_all(body).and_then(|()| encoder.finish()).unwrap_or_default()
}
