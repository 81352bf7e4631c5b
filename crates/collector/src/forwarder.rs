//! Forwards finished spans over OTLP.
//!
//! The draining thread copies spans into a queue, and another thread sends them. While the queue is
//! full, spans wait in their ring files, where the writer may overwrite the oldest.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_export::otlp::Client;
use ringtap_export::{Cancellation, Error};
use ringtap_reader::{Alignment, Followed, Notice, SpanFeed, SpanRecord};

use crate::Message;
use crate::log::{Log, OutageLog};
use crate::names::{SPANS_FORWARDED, SPANS_LOST, SPANS_QUEUED};
use crate::shared::{lock, retry_after};

const MAX_QUEUED: usize = 16_384;
/// The most spans that are read from one ring at a time, or sent in one request.
const BATCH_SIZE: usize = 512;
/// The most ended rings that are kept open because the queue has no room for their last spans.
const MAX_ENDED_RINGS: usize = 64;
/// How long the sender waits for more spans after a batch that was not full.
const BATCH_DELAY: Duration = Duration::from_millis(100);
/// How often the clock alignment is measured again.
const ALIGNMENT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<SpanRecord>,
    /// How many spans are in the request that is being sent.
    sending: usize,
    forwarded: u64,
    lost: u64,
}

pub struct SpanForwarder {
    queue: Arc<Mutex<Queue>>,
    /// The feed of each ring that has spans, by the ring's [`Followed::id`].
    feeds: HashMap<u64, SpanFeed>,
    /// The rings that the follower has closed and that may have spans left, oldest first.
    ended_rings: VecDeque<Box<Followed>>,
    alignment: Alignment,
    aligned_at: Instant,
    /// The index of the ring that had the first turn in the last `collect`.
    first_turn: usize,
    log: Log,
}

impl SpanForwarder {
    /// Starts the thread that sends spans.
    pub fn start(client: Client, log: Log) -> std::io::Result<Self> {
        log.text(format_args!("forwarding spans to {}", client.endpoint));
        let queue = Arc::<Mutex<Queue>>::default();
        let shared = queue.clone();
        let outages = OutageLog::new(log.clone(), "forwarding spans");
        std::thread::Builder::new()
            .name("spans".into())
            .spawn(move || send_forever(&client, &shared, outages))?;
        Ok(Self {
            queue,
            feeds: HashMap::new(),
            ended_rings: VecDeque::new(),
            alignment: Alignment::now(),
            aligned_at: Instant::now(),
            first_turn: 0,
            log,
        })
    }

    /// Starts to forward a ring's spans, if it has a span section.
    pub fn open(&mut self, followed: &Followed) {
        match SpanFeed::open(followed.ring()) {
            Ok(Some(feed)) => {
                self.feeds.insert(followed.id(), feed);
            }
            Ok(None) => {}
            Err(error) => self.log.notice(Notice::Skipped(error)),
        }
    }

    /// Queues a closed ring's last spans, and keeps the ring open if they don't all fit.
    ///
    /// If too many rings are then being kept, the oldest is dropped and its spans count as lost.
    pub fn close(&mut self, followed: Box<Followed>) {
        if self.feeds.contains_key(&followed.id()) {
            while self.enqueue_batch(&followed) == Some(BATCH_SIZE) {}
            self.ended_rings.push_back(followed);
            self.drain_ended_rings();
        }
        if self.ended_rings.len() > MAX_ENDED_RINGS
            && let Some(oldest) = self.ended_rings.pop_front()
            && let Some(mut feed) = self.feeds.remove(&oldest.id())
        {
            let mut abandoned = Vec::new();
            let lost = feed.poll(oldest.reader(), usize::MAX, &mut abandoned).unwrap_or(0);
            lock(&self.queue).count_lost(lost.saturating_add(abandoned.len() as u64));
        }
    }

    /// Queues one batch of spans from each ring. Returns whether any ring may have more already.
    pub fn collect(&mut self, rings: &[Followed]) -> bool {
        if self.feeds.is_empty() {
            return false;
        }
        if self.aligned_at.elapsed() > ALIGNMENT_INTERVAL {
            self.alignment = Alignment::now();
            self.aligned_at = Instant::now();
        }
        self.drain_ended_rings();
        // The first ring may take all the room in the queue, so the rings take turns to be first.
        self.first_turn = (self.first_turn + 1) % rings.len().max(1);
        let (later, sooner) = rings.split_at(self.first_turn);
        let mut has_more = false;
        for ring in sooner.iter().chain(later) {
            has_more |= self.enqueue_batch(ring) == Some(BATCH_SIZE);
        }
        has_more
    }

    /// Queues one batch from each ended ring, and drops the rings that have no spans left.
    fn drain_ended_rings(&mut self) {
        for ring in std::mem::take(&mut self.ended_rings) {
            if self.enqueue_batch(&ring) == Some(0) {
                self.feeds.remove(&ring.id());
            } else {
                self.ended_rings.push_back(ring);
            }
        }
    }

    /// Returns how many of the ring's spans were queued, or `None` if a full batch would not fit.
    fn enqueue_batch(&mut self, followed: &Followed) -> Option<usize> {
        let Some(feed) = self.feeds.get_mut(&followed.id()) else { return Some(0) };
        if lock(&self.queue).waiting.len() + BATCH_SIZE > MAX_QUEUED {
            return None;
        }
        let mut spans = Vec::new();
        let lost = feed.poll(followed.reader(), BATCH_SIZE, &mut spans).unwrap_or(0);
        let shift = self.alignment.shift_ns(feed.epoch());
        for span in &mut spans {
            span.shift(shift);
        }
        let count = spans.len();
        let mut queue = lock(&self.queue);
        queue.count_lost(lost);
        queue.waiting.extend(spans);
        Some(count)
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>) {
        let queue = lock(&self.queue);
        for (metric, value) in [
            (SPANS_FORWARDED, queue.forwarded),
            (SPANS_LOST, queue.lost),
            (SPANS_QUEUED, queue.len() as u64),
        ] {
            snapshot.add(&metric, origin, &[], Sample::Whole(value.into()));
        }
    }

    /// Waits until every span is sent or `deadline` has passed. Logs how many are still queued.
    pub fn finish(mut self, rings: &[Followed], deadline: Instant) {
        while Instant::now() < deadline && (self.collect(rings) || lock(&self.queue).len() > 0) {
            std::thread::sleep(Duration::from_millis(5));
        }
        let unsent = lock(&self.queue).len();
        if unsent > 0 {
            self.log.send(Message::UnsentSpans(unsent));
        }
    }
}

impl Queue {
    fn len(&self) -> usize {
        self.waiting.len() + self.sending
    }

    fn count_lost(&mut self, spans: u64) {
        self.lost = self.lost.saturating_add(spans);
    }
}

/// Sends the queue's spans in batches. A batch is retried while the collector is unavailable.
fn send_forever(client: &Client, queue: &Mutex<Queue>, mut outages: OutageLog) {
    let never_cancelled = Cancellation::new();
    loop {
        let mut locked = lock(queue);
        let count = locked.waiting.len().min(BATCH_SIZE);
        let spans: Vec<_> = locked.waiting.drain(..count).collect();
        locked.sending = count;
        drop(locked);
        let refused = loop {
            let outcome = client.send_spans(&spans, &never_cancelled);
            if count > 0 {
                outages.record(&outcome);
            }
            match outcome {
                Ok(()) => break 0,
                Err(Error::Unavailable { .. }) => {
                    std::thread::sleep(retry_after(&outcome).max(Duration::from_secs(1)))
                }
                Err(Error::Partial { rejected, .. }) => break rejected.min(count as u64),
                Err(_) => break count as u64,
            }
        };
        let mut locked = lock(queue);
        locked.count_lost(refused);
        locked.sending = 0;
        locked.forwarded += count as u64 - refused;
        drop(locked);
        if count < BATCH_SIZE {
            std::thread::sleep(BATCH_DELAY);
        }
    }
}
