//! Removes the files of rings whose series have expired. It runs on the draining thread, so it
//! never sleeps.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ringtap_model::text::printable_path;
use ringtap_reader::Cause;
use ringtap_reader::clean::{Candidate, Kept, Policy};

use crate::log::Log;

/// How many of the files that wait for their spans to be forwarded are checked at a time.
const RETRIES_PER_CALL: usize = 16;

pub struct Cleaner {
    policy: Policy,
    log: Log,
    /// The files that must stay unchanged for a while longer before they can be removed.
    waiting: Vec<Candidate>,
    /// The path and the inode of each file that is kept until its spans are forwarded.
    forwarding: VecDeque<(PathBuf, u64)>,
}

impl Cleaner {
    pub fn new(policy: Policy, log: Log) -> Self {
        Self { policy, log, waiting: Vec::new(), forwarding: VecDeque::new() }
    }

    /// Queues each `expired` file that the policy allows to be removed. Then removes the queued
    /// files that have waited long enough.
    pub fn remove(&mut self, expired: &[PathBuf]) {
        for _ in 0..self.forwarding.len().min(RETRIES_PER_CALL) {
            // A later ring may have taken the name.
            if let Some((path, inode)) = self.forwarding.pop_front()
                && inode_of(&path) == Some(inode)
            {
                self.inspect(&path);
            }
        }
        for path in expired {
            self.inspect(path);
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

    fn inspect(&mut self, path: &Path) {
        match Candidate::inspect(path, self.policy) {
            Ok(Ok(candidate)) => self.waiting.push(candidate),
            Ok(Err(Kept::Unforwarded(_))) => {
                self.forwarding.extend(inode_of(path).map(|inode| (path.into(), inode)));
            }
            _ => {}
        }
    }
}

fn inode_of(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|metadata| metadata.ino())
}
