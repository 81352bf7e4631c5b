//! Removes the files of rings whose series have left, without ever waiting.

use std::path::PathBuf;

use ringtap_model::text::printable_path;
use ringtap_reader::Cause;
use ringtap_reader::clean::{Candidate, Policy};

use crate::log::Log;

pub struct Cleaner {
    policy: Policy,
    log: Log,
    /// Those whose cursors are still being watched.
    waiting: Vec<Candidate>,
}

impl Cleaner {
    pub fn new(policy: Policy, log: Log) -> Self {
        Self { policy, log, waiting: Vec::new() }
    }

    pub fn remove(&mut self, left: &[PathBuf]) {
        self.waiting.extend(
            left.iter().filter_map(|path| Candidate::inspect(path, self.policy).ok()?.ok()),
        );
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
