//! The recorder, which writes what it reads from rings to a Parquet recording.
//!
//! The caller's thread appends each batch of events to the [`journal`], and then consumes it. The
//! [`sampling`] thread adds everything else that the rings hold. The [`publisher`] thread turns each closed
//! journal into Parquet files, in the steps that [`store`] describes.

mod append;
mod beside;
mod clock;
mod config;
mod convert;
mod event_totals;
mod follow;
mod journal;
mod publisher;
mod retention;
mod sampler;
mod sampling;
mod state;
mod store;

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ringtap_analysis::Loss;
use ringtap_model::text::printable_path;
use ringtap_reader::{Batch, Bookmark, Delivery, Followed, Follower, Gap};
use ringtap_recording::{Cause, Error, Origin, Tables, Text, layout};

pub(crate) use self::beside::ServerRecorder;
pub use self::config::RecorderConfig;
pub use self::follow::{RecordError, Stop};
use self::journal::{Journal, Rows, entry};
use self::publisher::Publisher;
use self::sampling::Request;
use self::state::{Claim, RingPlace, RingState, RowsState};
use self::store::Store;
use crate::Message;
use crate::log::Log;

/// Beside its file, a ring takes a descriptor for its claim, and one for each of up to two witnesses.
pub(crate) const DESCRIPTORS_PER_RING: usize = 3;
/// How often to try again for a ring that another recorder has claimed.
const CLAIM_EVERY: Duration = Duration::from_millis(50);

/// What a recorder has recorded.
#[derive(Debug, Clone, Copy, Default)]
pub struct Recorded {
    /// The number of rings.
    pub rings: u64,
    /// The number of events.
    pub rows: u64,
    /// The events that were missing.
    pub loss: Loss,
}

/// What the recorder's threads share.
struct Shared {
    store: Store,
    journal: Mutex<Journal>,
    log: Log,
    /// The first error of any thread, until it is reported.
    failure: Mutex<Option<Error>>,
    /// When the sampling thread last found new work in a ring.
    sampled_at: Mutex<Instant>,
}

/// Adds the rings that a follower reads to a recording.
pub struct Recorder {
    shared: Arc<Shared>,
    /// The key is the follower's id for the ring.
    rings: HashMap<u64, RecordedRing>,
    /// The key is the ring's id in the recording.
    claims: HashMap<Text, Weak<Claim>>,
    requests: Sender<Request>,
    sampling: JoinHandle<()>,
    publisher: JoinHandle<()>,
    /// The name of its directory of journals.
    id: String,
    journals_lock: File,
    /// The id under which it records the rows that were evicted unread, and how many gaps that has had.
    evictions: (Text, u64),
    recorded: Recorded,
}

struct RecordedRing {
    origin: Origin,
    place: RingPlace,
    /// It is `None` while another recorder is adding the ring to this recording.
    claim: Option<Arc<Claim>>,
    claim_at: Instant,
    rows: RowsState,
    /// Whether `rows` is an earlier recorder's, and the ring's reader has yet to be moved there.
    must_resume: bool,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn spawn(
        self: &Arc<Self>,
        name: &str,
        mut work: impl FnMut(&Self) -> Result<(), Error> + Send + 'static,
    ) -> Result<JoinHandle<()>, Error> {
        let shared = self.clone();
        // `work` owns its channel, which must stay open until the error that explains its end is noted.
        let run = move || {
            if let Err(error) = work(&shared) {
                locked(&shared.failure).get_or_insert(error);
            }
        };
        let thread = std::thread::Builder::new().name(name.into()).spawn(run);
        thread.map_err(Error::at(&self.store.config.directory))
    }
}

impl Recorder {
    /// Creates the recording if necessary, and adds to it whatever earlier recorders left in their journals.
    /// Any of its threads may call `log`.
    pub fn start(
        config: RecorderConfig,
        log: impl Fn(Message) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::start_with(config, Log(Arc::new(log)))
    }

    fn start_with(config: RecorderConfig, log: Log) -> Result<Self, Error> {
        let store = Store::open(config, log.clone())?;
        let mut publisher = Publisher::default();
        publisher.tidy(&store)?;
        let id = layout::random_id();
        let (directory, journals_lock) = store.add_recorder(&id, &store.lock()?)?;
        let (closed, journals) = mpsc::sync_channel(store.config.waiting_journals());
        let shared = Arc::new(Shared {
            journal: Mutex::new(Journal::new(directory, &store.config, closed)),
            store,
            log,
            failure: Mutex::default(),
            sampled_at: Mutex::new(Instant::now()),
        });
        let (requests, receiver) = mpsc::channel();
        Ok(Self {
            sampling: shared.spawn("sampling", move |it| sampling::run(it, &receiver))?,
            publisher: shared.spawn("publisher", move |it| publisher.run(&it.store, &journals))?,
            shared,
            rings: HashMap::new(),
            claims: HashMap::new(),
            requests,
            id,
            journals_lock,
            evictions: (layout::random_id().into(), 0),
            recorded: Recorded::default(),
        })
    }

    /// Starts to record a ring under the name `source`.
    fn open(&mut self, followed: &Followed, source: &str) -> Result<(), Error> {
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
        if let Some(rows) = &locked(&claim.state).rows {
            ring.rows = rows.clone();
        }
        ring.must_resume = !ring.rows.bookmark.is_empty();
        let shared_ring = followed.reader().shared_ring();
        let request = Request::Open(followed.id(), shared_ring, ring.origin.clone(), claim.clone());
        // If that thread has ended, `check` says why.
        let _ = self.requests.send(request);
        ring.claim = Some(claim);
        Ok(true)
    }

    /// Makes a batch safe from `kill -9`, and returns it to be committed. Returns `None` if the batch must
    /// be discarded, because an earlier recorder has handled some of it, or because another one is to consume it.
    fn add<'a>(&mut self, delivery: Delivery<'a>) -> Result<Option<Delivery<'a>>, Error> {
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
        locked(&self.shared.journal).add_rows(&ring.origin, ring.claim.as_ref(), &rows)?;
        ring.rows.next_sequence = rows.first_sequence.saturating_add(rows.len() as u64);
        self.recorded.rows += rows.events.len() as u64;
        gap.into_iter().for_each(|gap| self.recorded.loss.add_gap(gap));
        Ok(())
    }

    /// Marks the rows that were evicted, unread, from the directory that is named `source`.
    fn add_eviction(&mut self, source: &str, gap: Gap) -> Result<(), Error> {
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
        locked(&self.shared.journal).add_rows(&origin, None, &rows)
    }

    /// Call it when no more of a ring will be read.
    fn leave(&mut self, followed: &Followed) -> Result<(), Error> {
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
        locked(&self.shared.journal).add_samples(clock::now(), claims, &entry)
    }

    fn close(&mut self, followed: &Followed) -> Result<(), Error> {
        self.leave(followed)?;
        if let Some(RecordedRing { claim: Some(claim), rows, .. }) =
            self.rings.remove(&followed.id())
        {
            locked(&claim.state).update(RingState { rows: Some(rows), ..RingState::default() });
            let _ = self.requests.send(Request::Close(followed.id()));
        }
        Ok(())
    }

    /// Call it between rounds. It fails if another thread has failed, and goes on from other recorders.
    fn check(&mut self, follower: &mut Follower) -> Result<(), Error> {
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

    /// Ends each ring's interval, and publishes everything. `outcome` is how the reading ended.
    fn finish(mut self, rings: &[Followed], outcome: Result<(), Error>) -> Result<Recorded, Error> {
        let outcome = outcome.and_then(|()| rings.iter().try_for_each(|it| self.leave(it)));
        let Self { shared, requests, sampling, publisher, journals_lock, .. } = self;
        let directory = &shared.store.config.directory;
        drop(requests);
        let sampled = sampling.join();
        locked(&shared.journal).finish();
        let published = publisher.join();
        drop(journals_lock);
        // One thread's failure makes the others fail too, with errors that say less.
        let mut errors =
            Vec::from_iter(outcome.err().into_iter().chain(locked(&shared.failure).take()));
        errors.extend(sampled.and(published).err().map(|_| stopped(directory)));
        match errors.into_iter().min_by_key(|error| matches!(error.cause, Cause::Stopped)) {
            Some(error) => Err(error),
            None => shared.store.recover(&shared.store.lock()?).map(|()| self.recorded),
        }
    }
}

/// Returns the error for something that can't be done because of an earlier error.
fn stopped(path: &Path) -> Error {
    Error { path: path.into(), cause: Cause::Stopped }
}
