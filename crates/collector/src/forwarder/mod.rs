//! Forwards finished spans over OTLP.
//!
//! The draining thread copies spans into a queue, and another thread sends them. While the queue is
//! full, spans wait in their ring files, where the writer may overwrite the oldest. A file's cursors
//! pass a span only when the collector has answered for it, so a server that stops leaves the rest
//! to the next one.

mod backlog;
mod sender;

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ringtap_export::Cancellation;
use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_export::otlp::Client;
use ringtap_reader::{Followed, SpanOutbox};

use self::backlog::Backlog;
use crate::Message;
use crate::log::{Log, OutageLog};
use crate::names::{SPANS_FINISHED, SPANS_FORWARDED, SPANS_LOST, SPANS_QUEUED, SPANS_UNREAD};
use crate::shared::lock;

/// The most spans that are read from one ring at a time, or sent in one request.
const BATCH_SIZE: usize = 512;
/// How often to check for rings that another server has left, and for files that were removed.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// The draining thread's handle to the spans that wait, and to the thread that sends them.
pub struct SpanForwarder {
    backlog: Arc<Mutex<Backlog>>,
    sender: JoinHandle<()>,
    cancellation: Cancellation,
    reviewed_at: Instant,
    log: Log,
}

impl SpanForwarder {
    /// Starts the thread that sends spans.
    pub fn start(client: Client, log: Log) -> std::io::Result<Self> {
        log.text(format_args!("forwarding spans to {}", client.endpoint));
        let backlog = Arc::new(Mutex::new(Backlog::new(log.clone())));
        let cancellation = Cancellation::new();
        let sender = std::thread::Builder::new().name("spans".into()).spawn({
            let backlog = backlog.clone();
            let cancellation = cancellation.clone();
            let outages = OutageLog::new(log.clone(), "forwarding spans");
            move || sender::run(&client, &backlog, &cancellation, outages)
        })?;
        Ok(Self { backlog, sender, cancellation, reviewed_at: Instant::now(), log })
    }

    /// Starts to forward a ring's spans, if it has a span section.
    pub fn open(&mut self, followed: &Followed) {
        if let Some(outbox) = SpanOutbox::new(followed.reader()) {
            lock(&self.backlog).add_ring(followed.id(), outbox);
        }
    }

    /// Notes that a ring gets no more spans. Its file stays open until its last span is settled.
    pub fn close(&mut self, followed: &Followed) {
        lock(&self.backlog).end_ring(followed.id());
    }

    /// Queues one batch of spans from each ring. Returns whether any ring may have more already.
    pub fn collect(&mut self) -> bool {
        let mut backlog = lock(&self.backlog);
        if self.reviewed_at.elapsed() > REVIEW_INTERVAL {
            backlog.review();
            self.reviewed_at = Instant::now();
        }
        backlog.collect()
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>) {
        let counts = lock(&self.backlog).recount();
        for (metric, value) in [
            (SPANS_FINISHED, counts.finished),
            (SPANS_FORWARDED, counts.forwarded),
            (SPANS_LOST, counts.lost),
            (SPANS_QUEUED, counts.queued),
            (SPANS_UNREAD, counts.unread),
        ] {
            snapshot.add(&metric, origin, &[], Sample::Whole(value.into()));
        }
    }

    /// Sends the spans that wait, and returns by `deadline`. Logs how many are left.
    ///
    /// No request starts in the second half of the time. The next server would repeat a request
    /// whose answer this one did not wait for.
    pub fn finish(mut self, deadline: Instant) {
        let pause = || std::thread::sleep(Duration::from_millis(5));
        let last_start = deadline - deadline.saturating_duration_since(Instant::now()) / 2;
        while Instant::now() < last_start && (self.collect() || lock(&self.backlog).queued() > 0) {
            pause();
        }
        self.cancellation.cancel();
        while Instant::now() < deadline && !self.sender.is_finished() {
            pause();
        }
        let backlog = lock(&self.backlog);
        let counts = backlog.counts();
        let unsent = backlog.left_in_files();
        let in_removed_files = counts.queued.saturating_add(counts.unread).saturating_sub(unsent);
        let lost = counts.lost.saturating_add(in_removed_files);
        if unsent > 0 {
            self.log.send(Message::UnsentSpans(unsent as usize));
        }
        if lost > 0 {
            self.log.text(format_args!("{lost} spans were lost in all"));
        }
    }
}
