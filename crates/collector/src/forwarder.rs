//! Forwards finished spans. When the queue is full they wait in their files, oldest at risk.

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
const AT_ONCE: usize = 512;
/// Ended rings that are held open because the queue has no room for their last spans.
const MAX_HELD: usize = 64;
const GATHERING: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<SpanRecord>,
    sending: usize,
    forwarded: u64,
    lost: u64,
}

pub struct SpanForwarder {
    queue: Arc<Mutex<Queue>>,
    /// By the follower's id.
    feeds: HashMap<u64, SpanFeed>,
    held: VecDeque<Box<Followed>>,
    alignment: (Alignment, Instant),
    first_turn: usize,
    log: Log,
}

impl SpanForwarder {
    pub fn start(client: Client, log: Log) -> std::io::Result<Self> {
        log.text(format_args!("forwarding spans to {}", client.endpoint));
        let queue = Arc::<Mutex<Queue>>::default();
        let shared = queue.clone();
        let outages = OutageLog::new(log.clone(), "forwarding spans");
        std::thread::Builder::new()
            .name("spans".into())
            .spawn(move || send_for_ever(&client, &shared, outages))?;
        Ok(Self {
            queue,
            feeds: HashMap::new(),
            held: VecDeque::new(),
            alignment: (Alignment::now(), Instant::now()),
            first_turn: 0,
            log,
        })
    }

    pub fn open(&mut self, followed: &Followed) {
        match SpanFeed::open(followed.ring()) {
            Ok(feed) => self.feeds.extend(feed.map(|feed| (followed.id(), feed))),
            Err(error) => self.log.notice(Notice::Skipped(error)),
        }
    }

    pub fn close(&mut self, followed: Box<Followed>) {
        if self.feeds.contains_key(&followed.id()) {
            while self.take(&followed) == Some(AT_ONCE) {}
            self.held.push_back(followed);
            self.release_drained();
        }
        if self.held.len() > MAX_HELD
            && let Some(oldest) = self.held.pop_front()
            && let Some(mut feed) = self.feeds.remove(&oldest.id())
        {
            let mut given_up = Vec::new();
            let lost = feed.poll(oldest.reader(), usize::MAX, &mut given_up).unwrap_or(0);
            lock(&self.queue).lose(lost.saturating_add(given_up.len() as u64));
        }
    }

    /// Gives each ring a turn, and tells whether any has more to give now.
    pub fn collect(&mut self, rings: &[Followed]) -> bool {
        if self.feeds.is_empty() {
            return false;
        }
        if self.alignment.1.elapsed() > Duration::from_secs(10) {
            self.alignment = (Alignment::now(), Instant::now());
        }
        self.release_drained();
        // Whoever comes first gets what room there is.
        self.first_turn = (self.first_turn + 1) % rings.len().max(1);
        let (later, sooner) = rings.split_at(self.first_turn);
        sooner.iter().chain(later).filter(|ring| self.take(ring) == Some(AT_ONCE)).count() > 0
    }

    fn release_drained(&mut self) {
        for ring in std::mem::take(&mut self.held) {
            match self.take(&ring) {
                Some(0) => drop(self.feeds.remove(&ring.id())),
                _ => self.held.push_back(ring),
            }
        }
    }

    /// Gives how many spans it queued, or nothing if there was no room.
    fn take(&mut self, followed: &Followed) -> Option<usize> {
        let Some(feed) = self.feeds.get_mut(&followed.id()) else { return Some(0) };
        if lock(&self.queue).waiting.len() + AT_ONCE > MAX_QUEUED {
            return None;
        }
        let mut spans = Vec::new();
        let lost = feed.poll(followed.reader(), AT_ONCE, &mut spans).unwrap_or(0);
        let (shift, count) = (self.alignment.0.shift_ns(feed.epoch()), spans.len());
        spans.iter_mut().for_each(|span| span.shift(shift));
        let mut queue = lock(&self.queue);
        queue.lose(lost);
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

    /// Waits until all is sent, or says what was not.
    pub fn finish(mut self, rings: &[Followed], deadline: Instant) {
        while Instant::now() < deadline && (self.collect(rings) || lock(&self.queue).len() > 0) {
            std::thread::sleep(Duration::from_millis(5));
        }
        if let unsent @ 1.. = lock(&self.queue).len() {
            self.log.send(Message::UnsentSpans(unsent));
        }
    }
}

impl Queue {
    fn len(&self) -> usize {
        self.waiting.len() + self.sending
    }

    fn lose(&mut self, spans: u64) {
        self.lost = self.lost.saturating_add(spans);
    }
}

fn send_for_ever(client: &Client, queue: &Mutex<Queue>, mut outages: OutageLog) {
    let never = Cancellation::new();
    loop {
        let mut locked = lock(queue);
        let count = locked.waiting.len().min(AT_ONCE);
        let spans: Vec<_> = locked.waiting.drain(..count).collect();
        locked.sending = count;
        drop(locked);
        let refused = loop {
            let outcome = client.send_spans(&spans, &never);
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
        locked.lose(refused);
        (locked.sending, locked.forwarded) = (0, locked.forwarded + count as u64 - refused);
        drop(locked);
        if count < AT_ONCE {
            std::thread::sleep(GATHERING);
        }
    }
}
