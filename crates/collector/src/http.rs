//! The HTTP server. It has its own thread, so that no client can hold up the draining of rings.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::read::GzEncoder;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT_ENCODING, ALLOW, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, VARY};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use ringtap_export::prometheus;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::shared::{Snapshots, lock};

/// Beyond this many connections the oldest is closed, so idle clients can't keep a scraper out.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(20);
/// A metrics page is cached only if it has more bytes than this.
const LARGE_PAGE_BYTES: usize = 256 << 10;
/// A large page is cached for this many times as long as it took to render. That limits the time
/// that a flood of scrapes can take, and the number of pages that slow clients can hold in memory.
const CACHE_TIME_FACTOR: u32 = 10;
const MAX_CACHE_TIME: Duration = Duration::from_secs(2);
/// The health checks fail if the draining thread has not ended a round for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// When the draining thread last ended a round. It is `None` while the server starts or stops.
#[derive(Default)]
pub struct Heartbeat(Mutex<Option<Instant>>);

impl Heartbeat {
    pub fn beat(&self) {
        self.set(Some(Instant::now()));
    }

    pub fn stop(&self) {
        self.set(None);
    }

    fn set(&self, at: Option<Instant>) {
        *lock(&self.0) = at;
    }

    fn age(&self) -> Option<Duration> {
        lock(&self.0).map(|at| at.elapsed())
    }
}

/// What all connections share.
struct HttpState {
    heartbeat: Arc<Heartbeat>,
    snapshots: Snapshots,
    cached_page: Mutex<Option<CachedPage>>,
}

struct CachedPage {
    body: Bytes,
    /// It is `None` until a client asks for it.
    gzipped: Option<Bytes>,
    expires_at: Instant,
}

/// Starts the HTTP thread. Returns the heartbeat, which the draining thread must keep up to date.
pub fn start(
    listener: std::net::TcpListener,
    snapshots: Snapshots,
) -> std::io::Result<Arc<Heartbeat>> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .build()?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let heartbeat = Arc::<Heartbeat>::default();
    let state = Arc::new(HttpState {
        heartbeat: heartbeat.clone(),
        snapshots,
        cached_page: Mutex::default(),
    });
    std::thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(accept_connections(listener, state)))?;
    Ok(heartbeat)
}

async fn accept_connections(listener: TcpListener, state: Arc<HttpState>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let accepted = listener.accept().await;
        connections.retain(|connection| !connection.is_finished());
        // An error most likely means that file descriptors have run out, so make room then too.
        let needs_room = accepted.is_err() || connections.len() >= MAX_CONNECTIONS;
        if needs_room && let Some(oldest) = connections.pop_front() {
            oldest.abort();
        }
        match accepted {
            Ok((stream, _)) => {
                connections.push_back(tokio::spawn(serve_connection(stream, state.clone())))
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn serve_connection(stream: TcpStream, state: Arc<HttpState>) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(
            TokioIo::new(stream),
            service_fn(|request| respond(request, state.clone())),
        );
    // Errors are ignored, because only the client can retry.
    let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
}

async fn respond(
    request: Request<Incoming>,
    state: Arc<HttpState>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let age = state.heartbeat.age();
    let unavailable = StatusCode::SERVICE_UNAVAILABLE;
    let gzip = accepts_gzip(&request);
    let mut is_gzipped = false;
    let (status, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD\n".into())
        }
        "/metrics" => match tokio::task::spawn_blocking(move || state.metrics_page(gzip)).await {
            Ok(Some(page)) => {
                is_gzipped = gzip;
                (StatusCode::OK, page)
            }
            _ => (unavailable, "stopping\n".into()),
        },
        "/healthz" | "/readyz" if age > Some(STALL_TIMEOUT) => {
            (unavailable, "draining has stalled\n".into())
        }
        "/readyz" if age.is_none() => (unavailable, "starting or stopping\n".into()),
        "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "ringtap serves /metrics, /healthz and /readyz\n".into()),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::CONTENT_TYPE));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response.headers_mut().insert(VARY, ACCEPT_ENCODING.into());
    if is_gzipped {
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    Ok(response)
}

/// Returns whether the request's `Accept-Encoding` names gzip, with a weight other than 0.
fn accepts_gzip(request: &Request<Incoming>) -> bool {
    let values = request.headers().get_all(ACCEPT_ENCODING).iter();
    let mut codings = values.filter_map(|value| value.to_str().ok()).flat_map(|it| it.split(','));
    codings.any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, "q=1"));
        let is_refused = weight.split_once('=').is_some_and(|(_, q)| q.trim().parse() == Ok(0.0));
        name.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}

impl HttpState {
    /// Returns the body for `/metrics`, or `None` if the server is stopping.
    fn metrics_page(&self, gzip: bool) -> Option<Bytes> {
        let mut cached = lock(&self.cached_page);
        // An old page is dropped before the new one is rendered.
        let page = match cached.take().filter(|page| Instant::now() < page.expires_at) {
            Some(page) => cached.insert(page),
            None => cached.insert(self.render_page()?),
        };
        if !gzip {
            return Some(page.body.clone());
        }
        if page.gzipped.is_none() {
            let mut gzipped = Vec::new();
            GzEncoder::new(&page.body[..], Compression::fast()).read_to_end(&mut gzipped).ok()?;
            page.gzipped = Some(gzipped.into());
        }
        page.gzipped.clone()
    }

    fn render_page(&self) -> Option<CachedPage> {
        let snapshot = self.snapshots.take()?;
        let started = Instant::now();
        let body = Bytes::from(prometheus::render(&snapshot));
        let cache_time = if body.len() > LARGE_PAGE_BYTES {
            (started.elapsed() * CACHE_TIME_FACTOR).min(MAX_CACHE_TIME)
        } else {
            Duration::ZERO
        };
        Some(CachedPage { body, gzipped: None, expires_at: Instant::now() + cache_time })
    }
}
