//! The stored rows of a ring, a directory or an archive, as columns.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use ringtap_reader::{Category, Name, Notice, Observer, Ring, Rows, Sources};

use crate::sources::{read_options, rows, without_gil};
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

    fn code(&mut self, value: T, label: impl FnOnce() -> String) -> u32 {
        *self.numbers.entry(value).or_insert_with(|| {
            self.labels.push(label());
            self.labels.len() as u32 - 1
        })
    }

    fn push(&mut self, value: T, label: impl FnOnce() -> String) {
        let code = self.code(value, label);
        self.codes.push(code);
    }

    fn into_column(self, py: Python<'_>) -> Column<'_> {
        (PyBytes::new(py, bytemuck::cast_slice(&self.codes)), self.labels)
    }
}

type Column<'py> = (Bound<'py, PyBytes>, Vec<String>);

/// The rows of the rings that have been read so far.
struct Table {
    categories: Coded<Category>,
    names: Coded<Name>,
    /// It is `None` if the path is a single ring.
    sources: Option<Coded<String>>,
    values: Vec<u64>,
    lost: Option<u64>,
}

impl Table {
    fn append(&mut self, py: Python, ring: &Ring, which: Rows, source: String) -> PyResult<()> {
        let mut stored = ring.stored(which).map_err(failed)?;
        while let Some(events) = stored.next_events().map_err(failed)? {
            for event in events {
                self.categories.push(event.category, || event.category.to_string());
                self.names.push(event.name, || event.name.to_text().into());
                self.values.push(event.value);
            }
            py.check_signals()?;
        }
        for remark in stored.remarks() {
            log(py, "warning", &Notice::Remark(ring.path().into(), remark.clone()))?;
        }
        if let Some(sources) = &mut self.sources {
            let code = sources.code(source.clone(), || source);
            sources.codes.resize(self.values.len(), code);
        }
        let lost = ring.status().map_err(failed)?.lost;
        self.lost = self.lost.zip(lost).map(|(earlier, lost)| earlier.saturating_add(lost));
        Ok(())
    }
}

type Columns<'py> =
    (Column<'py>, Column<'py>, Option<Column<'py>>, Bound<'py, PyBytes>, Option<u64>);

/// Returns the categories, the names, the sources, the values, and how many events were lost.
#[pyfunction]
pub fn read_columns(
    py: Python<'_>,
    path: PathBuf,
    history: bool,
    salvage: bool,
    expect_version: Option<u32>,
    layout: Option<String>,
) -> PyResult<Columns<'_>> {
    let options = read_options(expect_version, layout.as_deref())?.salvage(salvage);
    let sources = Sources::new([&path], &options);
    let mut table = Table {
        categories: Coded::new(),
        names: Coded::new(),
        sources: Some(Coded::new()),
        values: Vec::new(),
        lost: Some(0),
    };
    without_gil(py, |observer| {
        let read = |ring: Ring, _: &mut dyn Observer| {
            if ring.path() == path {
                table.sources = None;
            }
            let source = sources.label(ring.path());
            Ok(Python::attach(|py| table.append(py, &ring, rows(history), source)))
        };
        sources.read_rings(observer, read).try_for_each(|outcome| outcome.map_err(failed)?)
    })?;
    Ok((
        table.categories.into_column(py),
        table.names.into_column(py),
        table.sources.map(|sources| sources.into_column(py)),
        PyBytes::new(py, bytemuck::cast_slice(&table.values)),
        table.lost,
    ))
}
