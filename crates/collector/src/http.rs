//! The HTTP server, on a thread of its own so that no client can hold up draining.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use ringtap_export::prometheus;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::shared::Snapshots;

/// Past this the oldest is closed, so that idle clients can't keep a scraper out.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 << 10;
const HEADER_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(20);
/// A page is reused for this many times as long as it took to make, which bounds what a flood of
/// scrapes costs in time, and in pages that slow clients hold.
const REUSE: u32 = 10;
const STALLED: Duration = Duration::from_secs(30);

/// When the draining thread last ended a round, unless it has yet to start or is stopping.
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
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = at;
    }

    fn age(&self) -> Option<Duration> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).map(|at| at.elapsed())
    }
}

struct Site {
    heartbeat: Arc<Heartbeat>,
    snapshots: Snapshots,
    /// And until when it is good.
    page: Mutex<Option<(Bytes, Instant)>>,
}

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
    let site = Arc::new(Site { heartbeat: heartbeat.clone(), snapshots, page: Mutex::default() });
    std::thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(accept(listener, site)))?;
    Ok(heartbeat)
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let accepted = listener.accept().await;
        connections.retain(|connection| !connection.is_finished());
        // An error most likely means that descriptors have run out.
        if accepted.is_err() || connections.len() >= MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        match accepted {
            Ok((stream, _)) => connections.push_back(tokio::spawn(converse(stream, site.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn converse(stream: TcpStream, site: Arc<Site>) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(
            TokioIo::new(stream),
            service_fn(|request| answer(request, site.clone())),
        );
    // Whatever went wrong, it is the client's to retry.
    let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
}

async fn answer(
    request: Request<Incoming>,
    site: Arc<Site>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (age, unavailable) = (site.heartbeat.age(), StatusCode::SERVICE_UNAVAILABLE);
    let (status, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD\n".into())
        }
        "/metrics" => match tokio::task::spawn_blocking(move || site.page()).await {
            Ok(Some(page)) => (StatusCode::OK, page),
            _ => (unavailable, "stopping\n".into()),
        },
        "/healthz" | "/readyz" if age > Some(STALLED) => {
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
    Ok(response)
}

impl Site {
    fn page(&self) -> Option<Bytes> {
        let mut kept = self.page.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.as_ref().is_none_or(|(_, until)| Instant::now() >= *until) {
            *kept = None;
            let snapshot = self.snapshots.take()?;
            let started = Instant::now();
            let page = Bytes::from(prometheus::render(&snapshot));
            let is_large = page.len() > 256 << 10;
            let good_for = if is_large {
                (started.elapsed() * REUSE).min(Duration::from_secs(2))
            } else {
                Duration::ZERO
            };
            *kept = Some((page, Instant::now() + good_for));
        }
        kept.as_ref().map(|(page, _)| page.clone())
    }
}
