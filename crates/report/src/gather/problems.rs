//! What could not be read, which both the caller and the page are told.

use std::collections::BTreeSet;
use std::path::Path;

use ringtap_reader::{Error, Notice, Observer, Progress, Remark};

/// How many notices the page repeats.
const MOST_NOTICES: usize = 20;

#[derive(Default)]
pub struct Problems {
    pub errors: Vec<Error>,
    pub notices: Vec<String>,
    pub more_notices: usize,
    /// Each file is read several times, but each of its problems is told once.
    told: BTreeSet<String>,
}

pub struct Listener<'a> {
    pub problems: Problems,
    pub observer: &'a mut dyn Observer,
}

impl Problems {
    /// Returns the value, or else keeps the error.
    pub fn check<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        match outcome {
            Ok(value) => return Some(value),
            Err(error) if self.told.insert(error.to_string()) => self.errors.push(error),
            Err(_) => {}
        }
        None
    }
}

impl Listener<'_> {
    pub fn tell(&mut self, notice: Notice) {
        let problems = &mut self.problems;
        if !problems.told.insert(notice.to_string()) {
            return;
        }
        if problems.notices.len() < MOST_NOTICES {
            problems.notices.push(notice.to_string());
        } else {
            problems.more_notices += 1;
        }
        self.observer.notice(notice);
    }

    /// Keeps the errors of one pass over the rings.
    pub fn keep(&mut self, errors: Vec<Error>) {
        for error in errors {
            self.problems.check::<()>(Err(error));
        }
    }
}

impl Observer for Listener<'_> {
    /// What the diagnosis lacks of a recording is not what the page lacks, so that is left to [`Self::tell`].
    fn notice(&mut self, notice: Notice) {
        if !matches!(notice, Notice::Remark(_, Remark::Coverage(_))) {
            self.tell(notice);
        }
    }

    fn progress(&mut self, path: &Path, progress: Progress) {
        self.observer.progress(path, progress);
    }
}
