//! Rows one at a time, and dumps as columns.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use ringtap_reader::{
    Access, Event, Follower, Gap, Notice, ReadOptions, Ring, Rows, Update, WriterState, directory,
};

use crate::failed;

fn log(py: Python, level: &str, notice: Notice) -> PyResult<()> {
    let logger = py.import("logging")?.call_method1("getLogger", ("ringtap",))?;
    logger.call_method1(level, ("%s", notice.to_string())).map(drop)
}

fn source_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Whether there is a ring at `path`, and its writer is alive.
#[pyfunction]
pub fn is_alive(path: PathBuf) -> bool {
    let state = Ring::open(path, &ReadOptions::new()).and_then(|ring| ring.writer_state());
    matches!(state, Ok(WriterState::Alive))
}

#[pyclass(module = "ringtap._native")]
pub struct Tail {
    /// Nothing once it is closed.
    follower: Option<Follower>,
    /// What is left of the last delivery, with its gap first.
    rows: VecDeque<Event>,
    /// That delivery's ring and how many events it had.
    delivery: Option<(u64, usize)>,
    source: String,
}

impl Tail {
    /// Moves the cursor past the rows that have been handed on.
    fn commit(&mut self) {
        if let Some((follower, (id, events))) = self.follower.as_mut().zip(self.delivery.take()) {
            follower.commit(id, events.saturating_sub(self.rows.len()));
        }
    }
}

#[pymethods]
impl Tail {
    #[new]
    fn new(paths: Vec<PathBuf>, peek: bool) -> Self {
        let paths = if paths.is_empty() { directory::defaults() } else { paths };
        let follower = Follower::new(
            paths,
            &ReadOptions::new(),
            if peek { Access::Watch } else { Access::Consume },
        );
        Self {
            follower: Some(follower),
            rows: VecDeque::new(),
            delivery: None,
            source: String::new(),
        }
    }

    /// Gives nothing once it has waited for `patience`.
    fn next_row(
        &mut self,
        py: Python,
        patience: Option<Duration>,
    ) -> PyResult<Option<(String, String, u64, String)>> {
        let mut quiet_since = None;
        while self.rows.is_empty() {
            self.commit();
            let Some(follower) = &mut self.follower else { return Ok(None) };
            match follower.poll().map_err(failed)? {
                Update::Rows(delivery) => {
                    let (batch, from) = (delivery.batch(), delivery.from());
                    self.rows.extend(batch.gap().map(Gap::to_event).iter().chain(batch.events()));
                    self.delivery = Some((from.id(), batch.events().len()));
                    self.source = source_of(from.ring().path());
                }
                Update::Notice(notice) => {
                    if let Some((path, gap)) = notice.gap() {
                        self.rows.push_back(gap.to_event());
                        self.source = source_of(path);
                    }
                    let is_trouble = matches!(notice, Notice::Skipped(_)) || notice.gap().is_some();
                    log(py, if is_trouble { "warning" } else { "info" }, notice)?;
                }
                Update::RoundEnded(pause) => {
                    // The round that gave the last row proves nothing, and a whole one must follow.
                    if quiet_since
                        .zip(patience)
                        .is_some_and(|(since, patience): (Instant, _)| since.elapsed() >= patience)
                    {
                        return Ok(None);
                    }
                    quiet_since.get_or_insert_with(Instant::now);
                    py.detach(|| std::thread::sleep(pause));
                    py.check_signals()?;
                }
                _ => {}
            }
        }
        let row = |event: Event| {
            (
                event.category.to_string(),
                event.name.to_text().into(),
                event.value,
                self.source.clone(),
            )
        };
        Ok(self.rows.pop_front().map(row))
    }

    fn close(&mut self) {
        self.commit();
        (self.follower, self.rows) = (None, VecDeque::new());
    }
}

/// Each distinct value once, and for each row its number.
struct Coded<T> {
    numbers: HashMap<T, u32>,
    labels: Vec<String>,
    codes: Vec<u32>,
}

impl<T: Hash + Eq> Coded<T> {
    fn new() -> Self {
        Self { numbers: HashMap::new(), labels: Vec::new(), codes: Vec::new() }
    }

    fn push(&mut self, value: T, label: impl FnOnce() -> String) {
        self.codes.push(*self.numbers.entry(value).or_insert_with(|| {
            self.labels.push(label());
            self.labels.len() as u32 - 1
        }));
    }
}

type Column<'py> = (Bound<'py, PyBytes>, Vec<String>);

/// The categories, the names, the values, and how many events were lost.
#[pyfunction]
pub fn read_columns(
    py: Python<'_>,
    path: PathBuf,
    history: bool,
) -> PyResult<(Column<'_>, Column<'_>, Bound<'_, PyBytes>, Option<u64>)> {
    let ring = py.detach(|| Ring::open(&path, &ReadOptions::new())).map_err(failed)?;
    let mut stored =
        ring.stored(if history { Rows::History } else { Rows::Unread }).map_err(failed)?;
    let (mut categories, mut names, mut values) = (Coded::new(), Coded::new(), Vec::new());
    while let Some(events) = stored.next_events().map_err(failed)? {
        for event in events {
            categories.push(event.category, || event.category.to_string());
            names.push(event.name, || event.name.to_text().into());
            values.push(event.value);
        }
        py.check_signals()?;
    }
    for remark in stored.remarks() {
        log(py, "warning", Notice::Remark(path.clone(), remark.clone()))?;
    }
    let column = |codes: &[u32], labels| (PyBytes::new(py, bytemuck::cast_slice(codes)), labels);
    let (values, lost) =
        (PyBytes::new(py, bytemuck::cast_slice(&values)), ring.status().map_err(failed)?.lost);
    Ok((
        column(&categories.codes, categories.labels),
        column(&names.codes, names.labels),
        values,
        lost,
    ))
}
