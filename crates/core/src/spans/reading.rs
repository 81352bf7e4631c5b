//! Reading the section: all that it holds now, or its finished spans as they come.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringtap_model::identity::Identity;
use ringtap_model::spans::{Cuts, Resource, SpanRecord, SpanStatus};
use ringtap_model::text;

use super::{ENTRY_HEAD_WORDS, SERVICE, SpanHeaderWord, Spans, record};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{fence, timeout};
use crate::clock::Epoch;

/// An entry that is unfinished for this long has a stopped thread, or was damaged.
const HOLE_PATIENCE: Duration = timeout(Duration::from_secs(1));

/// A copy of a file's spans.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct StoredSpans {
    /// The newest finished ones, and then the open ones.
    pub spans: Vec<SpanRecord>,
    /// The finished ones that are no longer there.
    pub lost: u64,
    /// What the tracer's limits cut.
    pub cuts: Cuts,
    /// What their times go by.
    pub epoch: Epoch,
}

/// A reader's place in the log.
#[derive(Debug, Clone, Copy, Default)]
pub struct LogCursor {
    position: u64,
    /// The entries before `position` that were delivered, or counted as lost.
    accounted: u64,
    waiting_since: Option<Instant>,
}

impl Spans<'_> {
    /// What the times in it go by.
    pub fn epoch(&self) -> Epoch {
        Epoch {
            domain: self[SpanHeaderWord::EpochDomain].load(Relaxed),
            offset_ns: self[SpanHeaderWord::EpochOffsetNs].load(Relaxed),
        }
    }

    /// What the tracer's limits have cut.
    pub fn cuts(&self) -> Cuts {
        let mut cuts = Cuts::default();
        cuts.attributes = self[SpanHeaderWord::CutAttributes].load(Relaxed);
        cuts.events = self[SpanHeaderWord::CutEvents].load(Relaxed);
        cuts.texts = self[SpanHeaderWord::CutTexts].load(Relaxed);
        cuts.spans = self[SpanHeaderWord::CutSpans].load(Relaxed);
        cuts.traces = self[SpanHeaderWord::CutTraces].load(Relaxed);
        cuts.unlisted = self[SpanHeaderWord::Unlisted].load(Relaxed);
        cuts
    }

    /// Describes the writer.
    pub fn resource(&self, identity: &Identity) -> Arc<Resource> {
        let bytes = self.header[SERVICE..].iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        let service: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        Arc::new(Resource::of(&text::decode(&service), identity))
    }

    /// Copies every span. Open ones end at `now_ns` on the writer's clock, or at the latest time in the file.
    pub fn read(&self, identity: &Identity, now_ns: Option<u64>) -> StoredSpans {
        let (resource, mut words) = (self.resource(identity), Vec::new());
        // The slots come first, so that a span that finishes meanwhile is seen twice and not never.
        let mut open: Vec<_> = (0..self.open.len() / self.slot_words)
            .filter_map(|index| {
                let is_whole = (0..3).any(|_| self.read_open(index, &mut words));
                let offered = self.offered.get(index).map_or(0, |word| word.load(Relaxed));
                record::decode_open(&words, offered, &resource).filter(|_| is_whole)
            })
            .collect();
        let mut spans = Vec::new();
        let lost = LogCursor::default().read(*self, &resource, false, usize::MAX, &mut spans);
        let finished: HashSet<_> = spans.iter().map(|span| span.span_id).collect();
        open.retain(|span| !finished.contains(&span.span_id));

        let times = spans.iter().chain(&open).map(|span| span.end_unix_ns.max(span.start_unix_ns));
        let now = now_ns.map(|ns| ns.wrapping_add(self.epoch().offset_ns));
        let end = now.or(times.max()).unwrap_or(0);
        for span in &mut open {
            let latest_event = span.events.last().map_or(0, |event| event.unix_ns);
            (span.status, span.end_unix_ns) =
                (SpanStatus::Open, end.max(span.start_unix_ns).max(latest_event));
        }
        spans.append(&mut open);
        StoredSpans { spans, lost, cuts: self.cuts(), epoch: self.epoch() }
    }
}

impl LogCursor {
    /// Where the last consumer left off.
    pub fn load(spans: Spans) -> Self {
        let [position, accounted] = [SpanHeaderWord::Forwarded, SpanHeaderWord::Accounted]
            .map(|word| spans[word].load(Relaxed));
        Self { position, accounted, waiting_since: None }
    }

    /// Leaves it for the next consumer, whom the consumer's lock orders after this one.
    pub fn store(&self, spans: Spans) {
        spans[SpanHeaderWord::Forwarded].store(self.position, Relaxed);
        spans[SpanHeaderWord::Accounted].store(self.accounted, Relaxed);
    }

    /// Whether there is nothing to read.
    pub fn is_at_end(&self, spans: Spans) -> bool {
        self.position >= spans[SpanHeaderWord::Claim].load(Relaxed)
            && self.accounted >= spans[SpanHeaderWord::Finished].load(Relaxed)
    }

    /// Appends up to `max` finished spans, and gives how many more it now knows to be lost. With
    /// `may_wait`, it stops for a while at an entry that is still being written.
    pub fn read(
        &mut self,
        spans: Spans,
        resource: &Arc<Resource>,
        may_wait: bool,
        max: usize,
        found: &mut Vec<SpanRecord>,
    ) -> u64 {
        let finished = spans[SpanHeaderWord::Finished].load(Relaxed);
        // Acquire: pairs with the release of `Finished`. Each entry that it counts lies before `end`.
        fence(Acquire);
        let end = spans[SpanHeaderWord::Claim].load(Relaxed);
        let oldest = end.saturating_sub(spans.log.len() as u64);
        let mut is_at_an_entry = self.position >= oldest;
        self.position = self.position.max(oldest);
        let (mut words, mut left) = (Vec::new(), max);
        while self.position < end {
            if left == 0 {
                return 0;
            }
            if spans.read_entry(self.position, &mut words) {
                found.extend(record::decode(&words, resource));
                self.position = self.position.saturating_add(ENTRY_HEAD_WORDS + words.len() as u64);
                (self.accounted, self.waiting_since) = (self.accounted.saturating_add(1), None);
                (is_at_an_entry, left) = (true, left - 1);
            } else if may_wait
                && is_at_an_entry
                && self.waiting_since.get_or_insert_with(Instant::now).elapsed() < HOLE_PATIENCE
            {
                return 0;
            } else {
                (is_at_an_entry, self.waiting_since) = (false, None);
                self.position += 1;
            }
        }
        let lost = finished.saturating_sub(self.accounted);
        self.accounted += lost;
        lost
    }
}
