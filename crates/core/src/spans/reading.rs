//! Reading the spans section: either a copy of all its spans, or a stream of the finished ones.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringtap_model::identity::Identity;
use ringtap_model::spans::{Cuts, Resource, SpanRecord, SpanStatus};
use ringtap_model::text;

use super::{ENTRY_HEAD_WORDS, SERVICE_START, SpanHeaderWord, Spans, record};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{fence, timeout};
use crate::clock::Epoch;
use crate::extension::BadExtension;
use crate::heap::Heap;
use crate::lanes::spans::SpanCursor;

/// How long a reader waits at an unfinished entry. After that, it assumes that the entry's thread
/// is stopped or that the entry is damaged.
const UNFINISHED_ENTRY_TIMEOUT: Duration = timeout(Duration::from_secs(1));

/// How many times a reader copies an open slot before it gives up on a record that keeps changing.
const SLOT_READ_ATTEMPTS: usize = 3;

/// A copy of a file's spans.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct StoredSpans {
    /// The newest finished spans, followed by the open spans.
    pub spans: Vec<SpanRecord>,
    /// How many of `spans` are open.
    pub open_count: usize,
    /// The number of finished spans that are no longer in the log.
    pub lost: u64,
    /// The Unix time by which every overwritten span had ended, or `None` if no log has overwritten
    /// any. Each lane has its own log, so `spans` may hold spans that are older than this.
    pub overwritten_until_ns: Option<u64>,
    /// What the tracer's limits cut.
    pub cuts: Cuts,
    /// The epoch that the spans' times were recorded under.
    pub epoch: Epoch,
}

/// A reader's place in the log.
#[derive(Debug, Clone, Copy, Default)]
pub struct LogCursor {
    position: u64,
    /// The number of entries before `position` that were read or counted as lost.
    accounted: u64,
    /// When the reader first found the entry at `position` unfinished.
    waiting_since: Option<Instant>,
    /// The end of the first span after the latest entries that were overwritten unread, or
    /// `u64::MAX` if no span followed them.
    resumed_at_ns: Option<u64>,
}

impl Spans<'_> {
    /// Returns the epoch that the section's times were recorded under.
    pub fn epoch(&self) -> Epoch {
        Epoch {
            domain: self[SpanHeaderWord::EpochDomain].load(Relaxed),
            offset_ns: self[SpanHeaderWord::EpochOffsetNs].load(Relaxed),
        }
    }

    /// Returns the counts of what the tracer's limits have cut.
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

    /// Returns the description of the writing process that its spans carry.
    pub fn resource(&self, identity: &Identity) -> Arc<Resource> {
        let bytes =
            self.header[SERVICE_START..].iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        let service: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        Arc::new(Resource::of(&text::decode(&service), identity))
    }

    /// Copies every span of this section and of the lanes in `heap`. An open span is shown as ending
    /// at `now_ns` on the writer's clock or, if that is `None`, at the latest time that any span shows.
    pub fn read(
        &self,
        heap: Option<Heap>,
        identity: &Identity,
        now_ns: Option<u64>,
    ) -> Result<StoredSpans, BadExtension> {
        let resource = self.resource(identity);
        let lanes = || heap.map_or(Ok(Vec::new()), |heap| heap.lanes());
        // All the slots are read before any log. A span that finishes meanwhile may then be found
        // twice, but it is never missed.
        let mut open = self.copy_open(heap, &resource)?;
        let mut spans = Vec::new();
        let mut cursor = LogCursor::default();
        let mut lost = cursor.read(*self, &resource, false, usize::MAX, &mut spans);
        let mut overwritten_until_ns = cursor.resumed_at_ns.filter(|_| lost > 0);
        for lane in lanes()? {
            let mut cursor = SpanCursor::default();
            let in_lane = cursor.read(&lane, &resource, usize::MAX, &mut spans)?;
            lost = lost.saturating_add(in_lane);
            overwritten_until_ns = overwritten_until_ns.max(cursor.resumed_at_ns);
        }
        let finished: HashSet<_> = spans.iter().map(|span| span.span_id).collect();
        open.retain(|span| !finished.contains(&span.span_id));

        let times = spans.iter().chain(&open).map(|span| span.end_unix_ns.max(span.start_unix_ns));
        let now = now_ns.map(|ns| ns.wrapping_add(self.epoch().offset_ns));
        let end = now.or(times.chain(open.iter().map(latest_event)).max()).unwrap_or(0);
        show_as_open(&mut open, end);
        let open_count = open.len();
        spans.append(&mut open);
        Ok(StoredSpans {
            spans,
            open_count,
            lost,
            overwritten_until_ns,
            cuts: self.cuts(),
            epoch: self.epoch(),
        })
    }

    /// Does what [`read`](Self::read) does for a live writer, but returns only the open spans.
    pub fn read_only_open(
        &self,
        heap: Option<Heap>,
        identity: &Identity,
        now_ns: u64,
    ) -> Result<Vec<SpanRecord>, BadExtension> {
        let mut open = self.copy_open(heap, &self.resource(identity))?;
        show_as_open(&mut open, now_ns.wrapping_add(self.epoch().offset_ns));
        Ok(open)
    }

    /// Copies the slots of this section and of the lanes in `heap`.
    fn copy_open(
        &self,
        heap: Option<Heap>,
        resource: &Arc<Resource>,
    ) -> Result<Vec<SpanRecord>, BadExtension> {
        let mut words = Vec::new();
        let mut open: Vec<_> = (0..self.open.len() / self.slot_words)
            .filter_map(|index| {
                let is_whole = (0..SLOT_READ_ATTEMPTS).any(|_| self.read_open(index, &mut words));
                let offered = self.offered.get(index).map_or(0, |word| word.load(Relaxed));
                record::decode_open(&words, offered, resource).filter(|_| is_whole)
            })
            .collect();
        for lane in heap.map_or(Ok(Vec::new()), |heap| heap.lanes())? {
            open.extend(lane.open_spans(resource)?);
        }
        Ok(open)
    }
}

fn latest_event(span: &SpanRecord) -> u64 {
    span.events.last().map_or(0, |event| event.unix_ns)
}

fn show_as_open(spans: &mut [SpanRecord], end_unix_ns: u64) {
    for span in spans {
        span.status = SpanStatus::Open;
        span.end_unix_ns = end_unix_ns.max(span.start_unix_ns).max(latest_event(span));
    }
}

impl LogCursor {
    /// Returns a cursor at a [`place`](Self::place).
    pub fn at((position, accounted): (u64, u64)) -> Self {
        Self { position, accounted, ..Self::default() }
    }

    /// Returns the position, and the number of entries before it.
    pub fn place(&self) -> (u64, u64) {
        (self.position, self.accounted)
    }

    /// Returns the share of the log that is unread. It is more than 1 if the cursor has been lapped.
    pub fn fill(&self, spans: Spans) -> f64 {
        let unread = spans[SpanHeaderWord::Claim].load(Relaxed).saturating_sub(self.position);
        unread as f64 / spans.log.len() as f64
    }

    /// Returns a cursor at the place where the last forwarder left off.
    pub fn load(spans: Spans) -> Self {
        let position = spans[SpanHeaderWord::Forwarded].load(Relaxed);
        let accounted = spans[SpanHeaderWord::Accounted].load(Relaxed);
        Self { position, accounted, ..Self::default() }
    }

    /// Saves the cursor for the next forwarder. The forwarder's lock orders these stores before the
    /// next forwarder's loads.
    pub fn store(&self, spans: Spans) {
        spans[SpanHeaderWord::Forwarded].store(self.position, Relaxed);
        spans[SpanHeaderWord::Accounted].store(self.accounted, Relaxed);
    }

    /// Returns a cursor that will read the last `spans` spans again. The first is at `position`.
    pub fn rewound(&self, position: u64, spans: u64) -> Self {
        Self { position, accounted: self.accounted.saturating_sub(spans), ..Self::default() }
    }

    /// Returns the number of entries that were read or counted as lost.
    pub fn accounted(&self) -> u64 {
        self.accounted
    }

    /// Returns the number of finished spans that were neither read nor counted as lost.
    pub fn unread(&self, spans: Spans) -> u64 {
        spans[SpanHeaderWord::Finished].load(Relaxed).saturating_sub(self.accounted)
    }

    /// Returns whether there is nothing more to read.
    pub fn is_at_end(&self, spans: Spans) -> bool {
        self.position >= spans[SpanHeaderWord::Claim].load(Relaxed) && self.unread(spans) == 0
    }

    /// Appends up to `max` finished spans to `found`, and returns how many more spans are now known
    /// to be lost.
    ///
    /// With `may_wait`, it returns early at an entry that is still being written, so that a later
    /// call can read that entry. After a second, it skips the entry.
    pub fn read(
        &mut self,
        spans: Spans,
        resource: &Arc<Resource>,
        may_wait: bool,
        max: usize,
        found: &mut Vec<SpanRecord>,
    ) -> u64 {
        self.read_each(spans, resource, may_wait, max, |_, span| found.push(span))
    }

    /// Does what [`read`](Self::read) does, but passes each span to `found` with its position.
    pub fn read_each(
        &mut self,
        spans: Spans,
        resource: &Arc<Resource>,
        may_wait: bool,
        max: usize,
        mut found: impl FnMut(u64, SpanRecord),
    ) -> u64 {
        let finished = spans[SpanHeaderWord::Finished].load(Relaxed);
        // Acquire: pairs with the release of `Finished`. Each entry that it counts lies before `end`.
        fence(Acquire);
        let end = spans[SpanHeaderWord::Claim].load(Relaxed);
        let oldest = end.saturating_sub(spans.log.len() as u64);
        // A reader that was lapped may land inside an entry, and must search for the next head.
        let mut is_at_an_entry = self.position >= oldest;
        self.position = self.position.max(oldest);
        let mut words = Vec::new();
        let mut remaining = max;
        while self.position < end {
            if remaining == 0 {
                return 0;
            }
            if spans.read_entry(self.position, &mut words) {
                if let Some(span) = record::decode(&words, resource) {
                    if oldest > 0 && !is_at_an_entry {
                        self.resumed_at_ns = Some(span.end_unix_ns);
                    }
                    found(self.position, span);
                }
                self.position = self.position.saturating_add(ENTRY_HEAD_WORDS + words.len() as u64);
                self.accounted = self.accounted.saturating_add(1);
                self.waiting_since = None;
                is_at_an_entry = true;
                remaining -= 1;
            } else if may_wait
                && is_at_an_entry
                && self.waiting_since.get_or_insert_with(Instant::now).elapsed()
                    < UNFINISHED_ENTRY_TIMEOUT
            {
                return 0;
            } else {
                is_at_an_entry = false;
                self.waiting_since = None;
                self.position += 1;
            }
        }
        if oldest > 0 && remaining == max && !is_at_an_entry {
            self.resumed_at_ns = Some(u64::MAX);
        }
        let lost = finished.saturating_sub(self.accounted);
        self.accounted += lost;
        lost
    }

    /// Moves past the spans that were overwritten unread, and returns how many more are now known
    /// to be lost.
    ///
    /// Entries have no numbers, so [`read`](Self::read) can count a loss only at the log's end. This
    /// counts the entries that are left instead, and so takes time in proportion to them.
    pub fn skip_overwritten(&mut self, spans: Spans) -> u64 {
        let unread = self.unread(spans);
        // Acquire: pairs with the release of `Finished`. Each entry that it counts lies before `end`.
        fence(Acquire);
        let claim = || spans[SpanHeaderWord::Claim].load(Relaxed);
        let end = claim();
        let mut position = self.position;
        let mut is_lapped = false;
        let mut whole_entries: u64 = 0;
        let mut other_words: u64 = 0;
        let mut words = Vec::new();
        while position < end {
            let oldest = claim().max(end).saturating_sub(spans.log.len() as u64);
            if position < oldest {
                position = oldest.min(end);
                is_lapped = true;
                whole_entries = 0;
                other_words = 0;
            } else if spans.read_entry(position, &mut words) {
                if std::mem::take(&mut is_lapped) {
                    self.position = position;
                    self.waiting_since = None;
                }
                whole_entries += 1;
                position = position.saturating_add(ENTRY_HEAD_WORDS + words.len() as u64);
            } else {
                other_words += u64::from(!is_lapped);
                position += 1;
            }
        }
        if is_lapped {
            self.position = end;
            self.waiting_since = None;
        }
        // The other words may be entries that are still being written.
        let shortest_entry = ENTRY_HEAD_WORDS + record::FIXED_WORDS as u64;
        let lost = unread.saturating_sub(whole_entries + other_words.div_ceil(shortest_entry));
        self.accounted += lost;
        lost
    }
}
