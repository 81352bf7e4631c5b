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
mod intake;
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
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Instant;

use ringtap_analysis::Loss;
use ringtap_reader::Followed;
use ringtap_recording::{Cause, Error, Text, layout};

pub(crate) use self::beside::ServerRecorder;
pub use self::config::RecorderConfig;
pub use self::follow::{RecordError, Stop};
use self::intake::RecordedRing;
use self::journal::Journal;
use self::publisher::Publisher;
use self::sampling::Request;
use self::state::Claim;
use self::store::Store;
use crate::Message;
use crate::log::Log;
use crate::shared::lock;

/// Beside its file, a ring takes a descriptor for its claim, and one for each of up to two witnesses.
pub(crate) const DESCRIPTORS_PER_RING: usize = 3;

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
                lock(&shared.failure).get_or_insert(error);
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

    /// Ends each ring's interval, and publishes everything. `outcome` is how the reading ended.
    fn finish(mut self, rings: &[Followed], outcome: Result<(), Error>) -> Result<Recorded, Error> {
        let outcome = outcome.and_then(|()| rings.iter().try_for_each(|it| self.leave(it)));
        let Self { shared, requests, sampling, publisher, journals_lock, .. } = self;
        let directory = &shared.store.config.directory;
        drop(requests);
        let sampled = sampling.join();
        lock(&shared.journal).finish();
        let published = publisher.join();
        drop(journals_lock);
        // One thread's failure makes the others fail too, with errors that say less.
        let mut errors =
            Vec::from_iter(outcome.err().into_iter().chain(lock(&shared.failure).take()));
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
