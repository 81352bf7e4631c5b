//! Removes the files of rings whose series have expired. It runs on the draining thread, so it
//! never sleeps.

use std::path::PathBuf;

use ringtap_model::text::printable_path;
use ringtap_reader::Cause;
use ringtap_reader::clean::{Candidate, Policy};

use crate::log::Log;

pub struct Cleaner {
    policy: Policy,
    log: Log,
    /// The files that must stay unchanged for a while longer before they can be removed.
    waiting: Vec<Candidate>,
}

impl Cleaner {
    pub fn new(policy: Policy, log: Log) -> Self {
        Self { policy, log, waiting: Vec::new() }
    }

    /// Queues each `expired` file that the policy allows to be removed. Then removes the queued
    /// files that have waited long enough.
    pub fn remove(&mut self, expired: &[PathBuf]) {
        for path in expired {
            if let Ok(Ok(candidate)) = Candidate::inspect(path, self.policy) {
                self.waiting.push(candidate);
            }
        }
        for candidate in self.waiting.extract_if(.., |candidate| candidate.wait().is_zero()) {
            let path = printable_path(candidate.path());
            match candidate.remove(false) {
                Ok(Ok(())) => self.log.text(format_args!("removed {path}")),
                Err(error) if matches!(error.cause(), Cause::Io(_)) => {
                    self.log.text(format_args!("can't remove {error}"))
                }
                _ => {}
            }
        }
    }
}
