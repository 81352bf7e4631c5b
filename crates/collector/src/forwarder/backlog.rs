//! The spans that wait, in memory and in their rings, and the counts of what became of the others.
//!
//! One lock guards all of it, so at every moment finished = forwarded + lost + queued + unread.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use ringtap_model::text::printable_path;
use ringtap_reader::{Alignment, Error, Notice, SpanOutbox, SpanRecord};
use rustix::process::{Resource, getrlimit};

use super::BATCH_SIZE;
use crate::log::Log;

const MAX_QUEUED: usize = 16_384;
/// The most ended rings that are kept open. A directory keeps no more dead rings than this.
const MAX_ENDED_RINGS: u64 = 10_000;
/// Ended rings may take one file descriptor in this many.
const SHARE_OF_DESCRIPTORS: u64 = 4;
/// How long an ended ring may exceed that share. When a server starts, all the dead rings end at once,
/// before the collector has had time to answer.
const DESCRIPTOR_GRACE: Duration = Duration::from_secs(5);
/// The most removed files that are kept open, because the queue has no room for their last spans.
/// Such a file takes space that no budget counts.
const MAX_REMOVED_RINGS: usize = 64;
/// How often the clock alignment is measured again.
const ALIGNMENT_INTERVAL: Duration = Duration::from_secs(10);

/// The values of the metrics of spans.
#[derive(Default, Clone, Copy)]
pub struct Counts {
    pub finished: u64,
    pub forwarded: u64,
    pub lost: u64,
    pub queued: u64,
    pub unread: u64,
}

impl Counts {
    fn add_ring(&mut self, outbox: &SpanOutbox) {
        self.finished = self.finished.saturating_add(outbox.finished());
        self.lost = self.lost.saturating_add(outbox.lost());
        self.unread = self.unread.saturating_add(outbox.unread());
    }

    fn add_lost(&mut self, spans: usize) {
        self.lost = self.lost.saturating_add(spans as u64);
    }
}

pub struct Backlog {
    /// The open rings that have a span section, by their ids in the follower.
    rings: BTreeMap<u64, SpanRing>,
    /// How many of `rings` have ended.
    ended_rings: u64,
    /// The spans that the sender has not got yet, each with its ring's id.
    waiting: VecDeque<(u64, SpanRecord)>,
    /// The ring's id for each span in the sender's batch.
    sending: Vec<u64>,
    /// What the collector has answered, and the counts of the rings that were closed.
    past: Counts,
    /// The lowest id that the ring with the next turn can have.
    next_turn: u64,
    alignment: Alignment,
    aligned_at: Instant,
    log: Log,
}

struct SpanRing {
    outbox: SpanOutbox,
    /// When the follower closed the ring.
    ended_at: Option<Instant>,
    has_reported_error: bool,
    has_reported_no_record: bool,
}

impl SpanRing {
    fn has_ended(&self) -> bool {
        self.ended_at.is_some()
    }

    /// Runs one of the outbox's methods. Only a ring's first failure is logged.
    fn attempt(&mut self, log: &Log, action: impl FnOnce(&mut SpanOutbox) -> Result<(), Error>) {
        if let Err(error) = action(&mut self.outbox)
            && !std::mem::replace(&mut self.has_reported_error, true)
        {
            log.notice(Notice::Skipped(error));
        }
    }
}

impl Backlog {
    pub fn new(log: Log) -> Self {
        Self {
            rings: BTreeMap::new(),
            ended_rings: 0,
            waiting: VecDeque::new(),
            sending: Vec::new(),
            past: Counts::default(),
            next_turn: 0,
            alignment: Alignment::now(),
            aligned_at: Instant::now(),
            log,
        }
    }

    pub fn add_ring(&mut self, id: u64, outbox: SpanOutbox) {
        let mut ring = SpanRing {
            outbox,
            ended_at: None,
            has_reported_error: false,
            has_reported_no_record: false,
        };
        ring.attempt(&self.log, SpanOutbox::try_take_over);
        if ring.outbox.is_standing_by() && !ring.has_reported_error {
            let path = printable_path(ring.outbox.ring().path());
            self.log.text(format_args!("{path}: another server is forwarding its spans"));
        }
        self.rings.insert(id, ring);
    }

    /// Keeps an ended ring open until its spans are settled. If too many are being kept already, its
    /// spans count as lost.
    pub fn end_ring(&mut self, id: u64) {
        let Some(ring) = self.rings.get_mut(&id) else { return };
        ring.attempt(&self.log, SpanOutbox::recount);
        ring.ended_at = Some(Instant::now());
        self.ended_rings += 1;
        self.close_if_settled(id);
        self.drop_if_over(MAX_ENDED_RINGS, id);
    }

    /// Counts all of an ended ring's waiting spans as lost, if more than `limit` ended rings are open.
    fn drop_if_over(&mut self, limit: u64, id: u64) {
        if self.ended_rings > limit && !self.sending.contains(&id) {
            let queued = self.waiting.len();
            self.waiting.retain(|(ring, _)| *ring != id);
            self.past.add_lost(queued - self.waiting.len());
            self.abandon(id);
        }
    }

    /// Takes over the rings that another server has left, and closes those that need not stay open.
    pub fn review(&mut self) {
        if self.aligned_at.elapsed() > ALIGNMENT_INTERVAL {
            self.alignment = Alignment::now();
            self.aligned_at = Instant::now();
        }
        let mut ended = Vec::new();
        for (&id, ring) in &mut self.rings {
            ring.attempt(&self.log, SpanOutbox::try_take_over);
            ended.extend(ring.ended_at.map(|ended_at| (id, ended_at)));
        }
        let mut removed_rings = 0;
        for &(id, _) in ended.iter().rev() {
            self.close_if_settled(id);
            let Some(SpanRing { outbox, .. }) = self.rings.get(&id) else { continue };
            if outbox.is_removed() {
                // No later server can find the file, so the queued spans don't need it.
                let is_needed = outbox.unread() > 0 || outbox.is_standing_by();
                removed_rings += usize::from(is_needed);
                if !is_needed || removed_rings > MAX_REMOVED_RINGS {
                    self.abandon(id);
                }
            }
        }
        let limit = descriptors_for_ended_rings();
        for (id, ended_at) in ended.into_iter().rev() {
            if ended_at.elapsed() > DESCRIPTOR_GRACE && self.rings.contains_key(&id) {
                self.drop_if_over(limit, id);
            }
        }
    }

    /// Queues one batch of spans from each ring, for as long as there is room. Returns whether any
    /// ring may have more already.
    pub fn collect(&mut self) -> bool {
        if !self.has_room() {
            return false;
        }
        let turns = self.rings.range(self.next_turn..).chain(self.rings.range(..self.next_turn));
        let may_have_spans =
            turns.filter(|(_, ring)| !ring.has_ended() || ring.outbox.unread() > 0);
        let mut has_more = false;
        for id in Vec::from_iter(may_have_spans.map(|(&id, _)| id)) {
            if !self.has_room() {
                self.next_turn = id;
                break;
            }
            has_more |= self.enqueue_batch(id) == BATCH_SIZE;
        }
        has_more
    }

    fn has_room(&self) -> bool {
        self.waiting.len() + BATCH_SIZE <= MAX_QUEUED
    }

    /// Returns how many of the ring's spans were queued.
    fn enqueue_batch(&mut self, id: u64) -> usize {
        let Some(ring) = self.rings.get_mut(&id) else { return 0 };
        let Some(epoch) = ring.outbox.epoch() else { return 0 };
        let mut spans = Vec::new();
        ring.attempt(&self.log, |outbox| outbox.take(BATCH_SIZE, &mut spans));
        let count = spans.len();
        if count == 0 {
            // An ended ring whose unread spans can't be read is damaged. It is given up once the
            // spans that it has queued are settled.
            if ring.has_ended() && ring.outbox.unsettled() == 0 {
                self.abandon(id);
            }
            return 0;
        }
        if !ring.outbox.is_recorded() && !std::mem::replace(&mut ring.has_reported_no_record, true)
        {
            let path = printable_path(ring.outbox.ring().path());
            self.log.text(format_args!(
                "{path}: no permission to write, so the next server will forward its spans again"
            ));
        }
        let shift = self.alignment.shift_ns(epoch);
        for mut span in spans {
            span.shift(shift);
            self.waiting.push_back((id, span));
        }
        count
    }

    /// Adds queued spans to the sender's batch until it is full.
    pub fn fill_batch(&mut self, batch: &mut Vec<SpanRecord>) {
        let count = self.waiting.len().min(BATCH_SIZE - batch.len());
        for (id, span) in self.waiting.drain(..count) {
            self.sending.push(id);
            batch.push(span);
        }
    }

    /// Settles the first spans of the sender's batch, which the collector has accepted or refused.
    pub fn settle(&mut self, forwarded: usize, refused: usize) {
        self.past.forwarded += forwarded as u64;
        self.past.add_lost(refused);
        let settled = Vec::from_iter(self.sending.drain(..forwarded + refused));
        for run in settled.chunk_by(u64::eq) {
            if let Some(ring) = self.rings.get_mut(&run[0]) {
                ring.attempt(&self.log, |outbox| outbox.settle(run.len()));
                self.close_if_settled(run[0]);
            }
        }
    }

    fn close_if_settled(&mut self, id: u64) {
        if self.rings.get(&id).is_some_and(|ring| ring.has_ended() && ring.outbox.is_empty()) {
            self.close(id);
        }
    }

    /// Closes an ended ring, and counts its unread spans as lost. Its queued spans are still sent.
    fn abandon(&mut self, id: u64) {
        if let Some(ring) = self.rings.get_mut(&id) {
            ring.attempt(&self.log, SpanOutbox::abandon);
            self.close(id);
        }
    }

    fn close(&mut self, id: u64) {
        if let Some(ring) = self.rings.remove(&id) {
            self.ended_rings -= 1;
            self.past.add_ring(&ring.outbox);
        }
    }

    /// Returns how many spans are in memory, including those that are being sent.
    pub fn queued(&self) -> usize {
        self.waiting.len() + self.sending.len()
    }

    /// Returns how many of the waiting spans are in files that a later server can open.
    pub fn left_in_files(&self) -> u64 {
        let outboxes = self.rings.values().map(|ring| &ring.outbox).filter(|it| !it.is_removed());
        let waiting = outboxes.map(|it| it.unread().saturating_add(it.unsettled() as u64));
        waiting.fold(0, u64::saturating_add)
    }

    /// Counts what the live rings have finished and overwritten, and returns the counts.
    pub fn recount(&mut self) -> Counts {
        for ring in self.rings.values_mut().filter(|ring| !ring.has_ended()) {
            ring.attempt(&self.log, SpanOutbox::recount);
        }
        self.counts()
    }

    /// Returns the counts as they were when each ring was last read.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts { queued: self.queued() as u64, ..self.past };
        for ring in self.rings.values() {
            counts.add_ring(&ring.outbox);
        }
        counts
    }
}

fn descriptors_for_ended_rings() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / SHARE_OF_DESCRIPTORS
}
