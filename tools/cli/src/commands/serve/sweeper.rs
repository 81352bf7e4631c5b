//! Removes the files of rings whose series have left, without ever waiting.

use std::path::PathBuf;

use ringtap_model::text::printable_path;
use ringtap_reader::Cause;
use ringtap_reader::clean::{Candidate, Policy};

use crate::output::notice;

pub struct Sweeper {
    policy: Policy,
    /// Those whose cursors are still being watched.
    waiting: Vec<Candidate>,
}

impl Sweeper {
    pub fn new(force: bool) -> Self {
        Self { policy: Policy::new().force(force), waiting: Vec::new() }
    }

    pub fn sweep(&mut self, left: &[PathBuf]) {
        self.waiting.extend(
            left.iter().filter_map(|path| Candidate::inspect(path, self.policy).ok()?.ok()),
        );
        for candidate in self.waiting.extract_if(.., |candidate| candidate.wait().is_zero()) {
            let path = printable_path(candidate.path());
            match candidate.remove(false) {
                Ok(Ok(())) => notice(format_args!("removed {path}")),
                Err(error) if matches!(error.cause(), Cause::Io(_)) => {
                    notice(format_args!("can't remove {error}"))
                }
                _ => {}
            }
        }
    }
}
