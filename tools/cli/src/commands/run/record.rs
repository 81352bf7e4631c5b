//! `ringtap run --record`.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ringtap_collector::{Message, RecordError, Recorder, RecorderConfig, Stop};
use ringtap_launch::JobRings;
use ringtap_model::text::{decode, printable_path};
use ringtap_reader::{Access, Follower, ReadOptions};

use crate::output::notice;

/// NIXL reuses an agent's file, and its directory does not show that.
const RELIST_EVERY: Duration = Duration::from_millis(200);

/// The thread that records the job's rings. Its failure is reported, and never affects the job.
pub struct JobRecorder {
    running: Sender<()>,
    thread: JoinHandle<Option<PathBuf>>,
}

impl JobRecorder {
    pub fn start(config: RecorderConfig, rings: JobRings) -> Option<Self> {
        let (running, stop) = mpsc::channel();
        let record = move || {
            let directory = config.directory.clone();
            let should_stop = || stop.try_recv() == Err(TryRecvError::Disconnected);
            let outcome = record(config, rings, should_stop);
            outcome
                .map_err(|error| notice(format_args!("{error}; the job is not affected")))
                .ok()?;
            Some(directory)
        };
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(record);
        let thread = thread.map_err(|error| notice(format_args!("can't record: {error}"))).ok()?;
        Some(Self { running, thread })
    }

    /// Waits until everything is in the recording. Returns a sentence that says so, unless it failed.
    pub fn finish(self) -> Option<String> {
        drop(self.running);
        let directory = printable_path(&self.thread.join().ok()??);
        Some(format!("the recording is in {directory}; `ringtap report` makes a page of it"))
    }
}

fn record(
    config: RecorderConfig,
    rings: JobRings,
    should_stop: impl Fn() -> bool,
) -> Result<(), RecordError> {
    // The job shares this terminal, so the routine notices about its rings are left out.
    let print = |message| {
        if !matches!(message, Message::Notice(_)) {
            notice(message);
        }
    };
    let recorder = Recorder::start(config, print)?;
    let directories = rings.directories().to_vec();
    let mut follower = Follower::new(directories.clone(), &ReadOptions::new(), Access::Consume);
    follower.only(move |ring| rings.includes(ring));
    // An eviction names a directory, and may be of another job's rings.
    let label = |path: &Path| {
        let name = path.file_name().filter(|_| !directories.iter().any(|it| it == path))?;
        Some(decode(name.as_encoded_bytes()).into_owned())
    };
    let mut listed_at = Instant::now();
    let between_rounds = |follower: &mut Follower| {
        if listed_at.elapsed() >= RELIST_EVERY {
            listed_at = Instant::now();
            follower.look_again();
        }
        if should_stop() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    recorder.run(follower, label, Stop::default(), between_rounds).map(drop)
}
