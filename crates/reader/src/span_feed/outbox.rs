//! Taking a ring's spans to forward them. The file's cursors move only once the spans are settled,
//! which means delivered or given up.

use std::collections::{HashMap, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use ringtap_core::clock::Epoch;
use ringtap_core::extension::Section;
use ringtap_core::lock::Lock;
use ringtap_model::spans::SpanRecord;

use super::{LogId, Place, SpanFeed};
use crate::{Error, Reader, Ring};

/// The spans of one ring that are yet to be forwarded.
///
/// Only one outbox at a time has a ring's spans, whoever consumes its rows. Any other *stands by*,
/// and has no spans until it [takes over](Self::try_take_over). An outbox keeps the file open.
#[derive(Debug)]
pub struct SpanOutbox {
    ring: Arc<Ring>,
    /// It is `None` while the outbox stands by.
    feed: Option<SpanFeed>,
    /// The log of each span that was taken and is not settled, oldest first.
    unsettled: VecDeque<LogId>,
    /// The positions of those spans, by their log.
    positions: HashMap<LogId, VecDeque<u64>>,
    taken: u64,
    lost: u64,
    unread: u64,
}

impl SpanOutbox {
    /// Returns an outbox that stands by, or `None` if the ring has no span section.
    pub fn new(reader: &Reader) -> Option<Self> {
        reader.ring().section(Section::SPANS)?;
        Some(Self {
            ring: reader.ring.clone(),
            feed: None,
            unsettled: VecDeque::new(),
            positions: HashMap::new(),
            taken: 0,
            lost: 0,
            unread: 0,
        })
    }

    /// Returns the ring.
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// Returns whether the file can record which spans are settled. If it can't, nothing keeps
    /// another outbox from taking the same spans.
    pub fn is_recorded(&self) -> bool {
        self.ring.is_writable
    }

    /// Returns whether the file has been removed, so that no later reader can open it.
    pub fn is_removed(&self) -> bool {
        self.ring.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    /// Returns whether the outbox has yet to take over.
    pub fn is_standing_by(&self) -> bool {
        self.feed.is_none()
    }

    /// Returns the epoch of the spans' times, or `None` while the outbox stands by.
    pub fn epoch(&self) -> Option<Epoch> {
        self.feed.as_ref().map(SpanFeed::epoch)
    }

    /// Stops standing by if no other outbox has the ring's spans, and goes on from the file's
    /// cursors.
    pub fn try_take_over(&mut self) -> Result<(), Error> {
        if !self.is_standing_by() {
            return Ok(());
        }
        let ring = &self.ring;
        let is_free = if self.is_recorded() {
            Lock::Forwarder.try_acquire(&ring.file).map_err(|error| ring.error(error))?
        } else {
            !ring.has_forwarder()
        };
        if is_free {
            self.feed = SpanFeed::open(ring)?;
        }
        self.advance(|_, _| Ok(()))
    }

    /// Appends up to `max` spans to `found`. The next outbox gets them too, unless they are
    /// [settled](Self::settle).
    pub fn take(&mut self, max: usize, found: &mut Vec<SpanRecord>) -> Result<(), Error> {
        let Some(feed) = &mut self.feed else { return Ok(()) };
        let accounted = feed.accounted();
        let before = found.len();
        let outcome = feed.read(&self.ring, max, |Place { log, position }, span| {
            self.unsettled.push_back(log);
            self.positions.entry(log).or_default().push_back(position);
            found.push(span);
        });
        if feed.accounted() == accounted && found.len() == before {
            return outcome;
        }
        self.count_progress(accounted, (found.len() - before) as u64).and(outcome)
    }

    /// Brings [`lost`](Self::lost) and [`unread`](Self::unread) up to date, without taking a span.
    pub fn recount(&mut self) -> Result<(), Error> {
        self.advance(SpanFeed::skip_overwritten)
    }

    /// Records that the oldest `count` spans that were taken must not be taken again.
    pub fn settle(&mut self, count: usize) -> Result<(), Error> {
        for log in self.unsettled.drain(..count.min(self.unsettled.len())) {
            self.positions.get_mut(&log).and_then(VecDeque::pop_front);
        }
        self.store()
    }

    /// Settles every span that was taken, and counts the unread spans as lost. The ring's writer
    /// must be gone.
    pub fn abandon(&mut self) -> Result<(), Error> {
        let outcome = self.advance(|feed, ring| feed.read(ring, usize::MAX, |_, _| {}));
        self.lost = self.lost.saturating_add(std::mem::take(&mut self.unread));
        outcome.and(self.settle(usize::MAX))
    }

    /// Returns whether every span that the ring has finished is settled, by this outbox or another.
    pub fn is_empty(&self) -> bool {
        match self.feed {
            Some(_) => self.unread == 0 && self.unsettled.is_empty(),
            None => self.ring.count_unforwarded_spans().unwrap_or(0) == 0,
        }
    }

    /// Returns how many spans this outbox has had: those that were taken, are lost or are unread.
    pub fn finished(&self) -> u64 {
        self.taken.saturating_add(self.lost).saturating_add(self.unread)
    }

    /// Returns how many spans were overwritten or damaged before they could be taken.
    pub fn lost(&self) -> u64 {
        self.lost
    }

    /// Returns how many spans were taken and are not settled.
    pub fn unsettled(&self) -> usize {
        self.unsettled.len()
    }

    /// Returns how many spans were left to take, when that was last counted.
    pub fn unread(&self) -> u64 {
        self.unread
    }

    /// Lets `skip` move the feed's cursors, and counts the spans that they pass as lost.
    fn advance(
        &mut self,
        skip: impl FnOnce(&mut SpanFeed, &Ring) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(feed) = &mut self.feed else { return Ok(()) };
        let accounted = feed.accounted();
        let outcome = skip(feed, &self.ring);
        self.count_progress(accounted, 0).and(outcome)
    }

    /// Counts the spans that the feed has passed since it had `accounted`, of which some were `taken`.
    fn count_progress(&mut self, accounted: u64, taken: u64) -> Result<(), Error> {
        let Some(feed) = &mut self.feed else { return Ok(()) };
        let passed = feed.accounted().wrapping_sub(accounted);
        let lost = passed.saturating_sub(taken);
        self.taken += taken;
        self.lost = self.lost.saturating_add(lost);
        // This count stands if the file can't be read any more.
        self.unread = self.unread.saturating_sub(passed);
        self.unread = feed.count_unread(&self.ring)?;
        // A loss is stored at once, so that the next outbox does not count it again.
        if lost > 0 { self.store() } else { Ok(()) }
    }

    fn store(&mut self) -> Result<(), Error> {
        let Some(feed) = self.feed.as_mut().filter(|_| self.ring.is_writable) else {
            return Ok(());
        };
        feed.store(&self.ring, |log| {
            let positions = self.positions.get(&log)?;
            Some((*positions.front()?, positions.len() as u64))
        })
    }
}

impl Drop for SpanOutbox {
    fn drop(&mut self) {
        // The reader may still have the file open, and the lock would last as long.
        let _ = Lock::Forwarder.release(&self.ring.file);
    }
}
