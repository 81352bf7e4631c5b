//! The recorder's work on the draining thread: claiming each ring, and journaling its batches.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ringtap_model::text::printable_path;
use ringtap_reader::{Batch, Bookmark, Delivery, Followed, Follower, Gap};
use ringtap_recording::{Error, Origin, Tables};

use super::journal::{Rows, entry};
use super::sampling::Request;
use super::state::{self, Claim, RingPlace, RingState, RowsState};
use super::{Recorder, clock, stopped};
use crate::shared::lock;

/// How often to try again for a ring that another recorder has claimed.
const CLAIM_EVERY: Duration = Duration::from_millis(50);

pub(super) struct RecordedRing {
    origin: Origin,
    place: RingPlace,
    /// It is `None` while another recorder is adding the ring to this recording.
    claim: Option<Arc<Claim>>,
    claim_at: Instant,
    rows: RowsState,
    /// Whether `rows` is an earlier recorder's, and the ring's reader has yet to be moved there.
    must_resume: bool,
}

impl Recorder {
    /// Starts to record a ring under the name `source`.
    pub(super) fn open(&mut self, followed: &Followed, source: &str) -> Result<(), Error> {
        let ring = followed.ring();
        // The follower reports a file that has gone bad.
        let Ok(metadata) = ring.metadata() else { return Ok(()) };
        let origin = Origin {
            source: source.into(),
            ring_id: state::ring_id(ring, &metadata, &self.shared.store.host).into(),
            rank: ring.identity().and_then(|identity| identity.role.rank),
        };
        let recorded = RecordedRing {
            origin,
            place: RingPlace::of(ring.path(), &metadata),
            claim: None,
            claim_at: Instant::now(),
            rows: RowsState::default(),
            must_resume: false,
        };
        self.rings.insert(followed.id(), recorded);
        if !self.claim(followed)? {
            let path = printable_path(ring.path());
            let log = &self.shared.log;
            log.text(format_args!("{path}: another recorder is adding it to this recording"));
        }
        Ok(())
    }

    /// Tries to claim a ring, if that is due. Returns whether this recorder has the claim.
    fn claim(&mut self, followed: &Followed) -> Result<bool, Error> {
        let Some(ring) = self.rings.get_mut(&followed.id()) else { return Ok(false) };
        if ring.claim.is_some() || Instant::now() < ring.claim_at {
            return Ok(ring.claim.is_some());
        }
        ring.claim_at = Instant::now() + CLAIM_EVERY;
        let ring_id = &ring.origin.ring_id;
        let claim = match self.claims.get(ring_id).and_then(Weak::upgrade) {
            Some(claim) => claim,
            None => {
                let Some(claim) = self.shared.store.claim(ring_id, &ring.place, &self.id)? else {
                    // If the other recorder ends before it has any rows, this one goes back to here.
                    if ring.rows.bookmark.is_empty() {
                        followed.reader().bookmark(None, &mut ring.rows.bookmark);
                    }
                    return Ok(false);
                };
                self.recorded.rings += 1;
                Arc::new(claim)
            }
        };
        if self.claims.len() == self.claims.capacity() {
            self.claims.retain(|_, claim| claim.strong_count() > 0);
        }
        self.claims.insert(ring_id.clone(), Arc::downgrade(&claim));
        if let Some(rows) = &lock(&claim.state).rows {
            ring.rows = rows.clone();
        }
        ring.must_resume = !ring.rows.bookmark.is_empty();
        let shared_ring = followed.reader().shared_ring();
        let request = Request::Open(
            followed.id(),
            shared_ring,
            ring.origin.clone(),
            claim.clone(),
            clock::now(),
        );
        // If that thread has ended, `check` says why.
        let _ = self.requests.send(request);
        ring.claim = Some(claim);
        Ok(true)
    }

    /// Makes a batch safe from `kill -9`, and returns it to be committed. Returns `None` if the batch must
    /// be discarded, because an earlier recorder has handled some of it, or because another one is to consume it.
    pub(super) fn add<'a>(
        &mut self,
        delivery: Delivery<'a>,
    ) -> Result<Option<Delivery<'a>>, Error> {
        self.claim(delivery.from())?;
        let Some(ring) = self.rings.get_mut(&delivery.from().id()) else {
            return Ok(Some(delivery));
        };
        if ring.claim.is_none() {
            if !delivery.from().reader().is_consuming() {
                return Ok(Some(delivery));
            }
            delivery.hold_back();
            return Ok(None);
        }
        if ring.must_resume {
            let followed = delivery.resume(&ring.rows.bookmark);
            return self.add_gap_since_last_recorder(followed).map(|()| None);
        }
        let batch = delivery.batch();
        self.write(delivery.from(), batch.gap(), Some(batch)).map(|()| Some(delivery))
    }

    /// Marks the rows that another consumer took while no recorder was running.
    fn add_gap_since_last_recorder(&mut self, followed: &Followed) -> Result<(), Error> {
        let ring = self.rings.get_mut(&followed.id()).filter(|ring| ring.must_resume);
        let gap = ring.and_then(|ring| {
            ring.must_resume = false;
            followed.reader().gap_since(&ring.rows.bookmark)
        });
        gap.map_or(Ok(()), |gap| self.write(followed, Some(gap), None))
    }

    fn write(
        &mut self,
        followed: &Followed,
        gap: Option<Gap>,
        batch: Option<&Batch>,
    ) -> Result<(), Error> {
        let Some(ring) = self.rings.get_mut(&followed.id()) else { return Ok(()) };
        followed.reader().bookmark(batch, &mut ring.rows.bookmark);
        let rows = Rows {
            observed_at: clock::now(),
            first_sequence: ring.rows.next_sequence,
            gap,
            events: batch.map_or(&[], Batch::events),
            backlog: batch.map_or(0, Batch::backlog),
            bookmark: &ring.rows.bookmark,
        };
        lock(&self.shared.journal).add_rows(&ring.origin, ring.claim.as_ref(), &rows)?;
        ring.rows.next_sequence = rows.first_sequence.saturating_add(rows.len() as u64);
        self.recorded.rows += rows.events.len() as u64;
        gap.into_iter().for_each(|gap| self.recorded.loss.add_gap(gap));
        Ok(())
    }

    /// Marks the rows that were evicted, unread, from the directory that is named `source`.
    pub(super) fn add_eviction(&mut self, source: &str, gap: Gap) -> Result<(), Error> {
        let (ring_id, gaps) = &mut self.evictions;
        let origin = Origin { source: source.into(), ring_id: ring_id.clone(), rank: None };
        let rows = Rows {
            observed_at: clock::now(),
            first_sequence: *gaps,
            gap: Some(gap),
            events: &[],
            backlog: 0,
            bookmark: &Bookmark::new(),
        };
        *gaps += 1;
        self.recorded.loss.add_gap(gap);
        lock(&self.shared.journal).add_rows(&origin, None, &rows)
    }

    /// Call it when no more of a ring will be read.
    pub(super) fn leave(&mut self, followed: &Followed) -> Result<(), Error> {
        self.add_gap_since_last_recorder(followed)?;
        let is_claimed = self.rings.get(&followed.id()).is_some_and(|ring| ring.claim.is_some());
        // No later recorder can know that NIXL's ring was full.
        if is_claimed && followed.reader().has_unreported_gap() {
            self.write(followed, Some(Gap::Unknown), None)?;
        }
        let Some(RecordedRing { origin, claim: Some(claim), rows, .. }) =
            self.rings.get_mut(&followed.id())
        else {
            return Ok(());
        };
        if !followed.reader().mark_consumed(&mut rows.bookmark) {
            return Ok(());
        }
        let state = RingState { rows: Some(rows.clone()), ..RingState::default() };
        let entry =
            entry::of_samples(Tables::default(), [(origin.ring_id.to_string(), state)].into());
        let entry = entry.map_err(Error::at(&self.shared.store.directory))?;
        let claims = [(origin.ring_id.clone(), claim.clone())];
        lock(&self.shared.journal).add_samples(clock::now(), claims, &entry)
    }

    pub(super) fn close(&mut self, followed: &Followed) -> Result<(), Error> {
        self.leave(followed)?;
        if let Some(RecordedRing { claim: Some(claim), rows, .. }) =
            self.rings.remove(&followed.id())
        {
            lock(&claim.state).update(RingState { rows: Some(rows), ..RingState::default() });
            let _ = self.requests.send(Request::Close(followed.id()));
        }
        Ok(())
    }

    /// Call it between rounds. It fails if another thread has failed, and goes on from other recorders.
    pub(super) fn check(&mut self, follower: &mut Follower) -> Result<(), Error> {
        if self.sampling.is_finished() || self.publisher.is_finished() {
            return Err(stopped(&self.shared.store.config.directory));
        }
        for index in 0..follower.rings().len() {
            let id = follower.rings()[index].id();
            self.claim(&follower.rings()[index])?;
            let Some(ring) = self.rings.get(&id) else { continue };
            // A consumer can't go back, so rows that it took without the claim would be in no recording.
            follower.hold_back(id, ring.claim.is_none());
            if ring.must_resume {
                follower.resume(id, &ring.rows.bookmark);
                self.add_gap_since_last_recorder(&follower.rings()[index])?;
            }
        }
        Ok(())
    }
}
