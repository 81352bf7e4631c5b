//! A ring's stored rows as columns.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use ringtap_reader::{Notice, ReadOptions, Ring, Rows, WriterState};

use crate::{failed, log};

/// Whether there is a ring at `path`, and its writer is alive.
#[pyfunction]
pub fn is_alive(path: PathBuf) -> bool {
    let state = Ring::open(path, &ReadOptions::new()).and_then(|ring| ring.writer_state());
    matches!(state, Ok(WriterState::Alive))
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
        log(py, "warning", &Notice::Remark(path.clone(), remark.clone()))?;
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
