//! A ring's stored rows as columns.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use ringtap_reader::{Notice, Ring};

use crate::sources::{read_options, rows};
use crate::{failed, log};

/// A dictionary-encoded column: each distinct value once, and an index into those for each row.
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

/// Returns the categories, the names, the values, and how many events were lost.
#[pyfunction]
pub fn read_columns(
    py: Python<'_>,
    path: PathBuf,
    history: bool,
    salvage: bool,
    expect_version: Option<u32>,
    layout: Option<String>,
) -> PyResult<(Column<'_>, Column<'_>, Bound<'_, PyBytes>, Option<u64>)> {
    let options = read_options(expect_version, layout.as_deref())?.salvage(salvage);
    let ring = py.detach(|| Ring::open(&path, &options)).map_err(failed)?;
    let mut stored = ring.stored(rows(history)).map_err(failed)?;
    let mut categories = Coded::new();
    let mut names = Coded::new();
    let mut values = Vec::new();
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
    let values = PyBytes::new(py, bytemuck::cast_slice(&values));
    let lost = ring.status().map_err(failed)?.lost;
    Ok((
        column(&categories.codes, categories.labels),
        column(&names.codes, names.labels),
        values,
        lost,
    ))
}
