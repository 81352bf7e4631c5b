//! A thread that diagnoses some rings again and again, for the commands that watch a job.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtap_analysis::diagnosis::{Diagnosis, Options, diagnose};
use ringtap_reader::{Notice, Sources};

/// The thread rests for at least this many times as long as a diagnosis took.
const REST_FACTOR: u32 = 20;

/// Dropping it stops the thread.
pub struct Monitor {
    running: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Monitor {
    /// Passes the diagnoses of what `sources` returns to `take`, at once and then after each `interval`.
    pub fn start(
        interval: Duration,
        sources: impl Fn() -> Option<Sources> + Send + 'static,
        mut take: impl FnMut(Vec<Diagnosis>) + Send + 'static,
    ) -> Result<Self> {
        let (running, stop) = mpsc::channel();
        let watch = move || {
            loop {
                let started = Instant::now();
                take(sources().map_or(Vec::new(), |sources| diagnose_quietly(&sources)));
                let rest = (started.elapsed() * REST_FACTOR).max(interval);
                if stop.recv_timeout(rest) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        };
        let thread = std::thread::Builder::new().name("diagnosis".into()).spawn(watch);
        let thread = thread.context("can't start the thread that diagnoses the job")?;
        Ok(Self { running: Some(running), thread: Some(thread) })
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.running = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Diagnoses each run, and reports no unreadable ring. The calling command reports those itself.
pub fn diagnose_quietly(sources: &Sources) -> Vec<Diagnosis> {
    diagnose(sources, &Options::new().on_one_thread(true), &mut |_: Notice| {}).runs
}
