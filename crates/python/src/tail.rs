//! Rows one at a time, from live rings.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pyo3::prelude::*;
use ringtap_reader::{
    Access, Delivery, Event, Follower, Gap, Notice, ReadOptions, Sink, Sources, Until,
};

use crate::{failed, log};

#[pyclass(module = "ringtap._native")]
pub struct Tail {
    /// `None` once it is closed.
    follower: Option<Follower>,
    pending: Pending,
}

/// The rows that have been read and not yet yielded.
#[derive(Default)]
struct Pending {
    /// What is left of the last delivery, with its gap first.
    rows: VecDeque<Event>,
    /// The id of that delivery's ring, and how many events the delivery had.
    delivery: Option<(u64, usize)>,
    source: String,
}

/// A Python exception, which the reader's errors convert to.
struct Raised(PyErr);

impl From<ringtap_reader::Error> for Raised {
    fn from(error: ringtap_reader::Error) -> Self {
        Self(failed(error))
    }
}

impl From<Raised> for PyErr {
    fn from(Raised(error): Raised) -> Self {
        error
    }
}

impl Sink for Pending {
    type Error = Raised;

    fn rows(&mut self, delivery: Delivery) -> Result<(), Raised> {
        let batch = delivery.batch();
        self.rows.extend(batch.gap().map(Gap::to_event));
        self.rows.extend(batch.events());
        self.delivery = Some((delivery.from().id(), batch.events().len()));
        self.source = source_of(delivery.from().ring().path());
        Ok(())
    }

    fn notice(&mut self, notice: Notice) -> Result<(), Raised> {
        if let Some((path, gap)) = notice.gap() {
            self.rows.push_back(gap.to_event());
            self.source = source_of(path);
        }
        let is_warning = matches!(notice, Notice::Skipped(_)) || notice.gap().is_some();
        Python::attach(|py| log(py, if is_warning { "warning" } else { "info" }, &notice))
            .map_err(Raised)
    }

    fn is_full(&self) -> bool {
        !self.rows.is_empty()
    }
}

fn source_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Tail {
    /// Moves the cursor past the rows that have been yielded.
    fn commit(&mut self) {
        if let Some(follower) = &mut self.follower
            && let Some((id, events)) = self.pending.delivery.take()
        {
            follower.commit(id, events.saturating_sub(self.pending.rows.len()));
        }
    }
}

#[pymethods]
impl Tail {
    #[new]
    fn new(paths: Vec<PathBuf>, peek: bool) -> Self {
        let access = if peek { Access::Watch } else { Access::Consume };
        let follower = Sources::new(paths, &ReadOptions::new()).follow(access);
        Self { follower: Some(follower), pending: Pending::default() }
    }

    /// Returns `None` once no row has arrived for `idle_exit`.
    fn next_row(
        &mut self,
        py: Python,
        idle_exit: Option<Duration>,
    ) -> PyResult<Option<(String, String, u64, String)>> {
        if self.pending.rows.is_empty() {
            self.commit();
            let Some(follower) = &mut self.follower else { return Ok(None) };
            follower.run(&mut self.pending, Until::new().idle(idle_exit), |_, _, pause| {
                py.detach(|| std::thread::sleep(pause));
                py.check_signals().map(ControlFlow::Continue)
            })?;
        }
        let Some(event) = self.pending.rows.pop_front() else { return Ok(None) };
        let name = event.name.to_text().into();
        Ok(Some((event.category.to_string(), name, event.value, self.pending.source.clone())))
    }

    fn close(&mut self) {
        self.commit();
        self.follower = None;
        self.pending = Pending::default();
    }
}
