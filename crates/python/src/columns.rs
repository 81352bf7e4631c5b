//! The stored rows of a ring, a directory, an archive or a recording, as columns.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use ringtap_analysis::{RowChoice, refuse_untimed, visit_recorded_rows};
use ringtap_reader::{Category, Event, Gap, Name, Notice, Observer, Ring, Rows, Sources};
use ringtap_recording::{ProcessRow, Recording, Table as RecordingTable};

use crate::sources::{read_options, rows, window, without_gil};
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
            self.push(events);
            py.check_signals()?;
        }
        for remark in stored.remarks() {
            log(py, "warning", &Notice::Remark(ring.path().into(), remark.clone()))?;
        }
        self.set_source(source);
        self.add_lost(ring.status().map_err(failed)?.lost);
        Ok(())
    }

    fn append_recording(
        &mut self,
        sources: &Sources,
        path: &Path,
        observer: &mut dyn Observer,
    ) -> PyResult<()> {
        let choice = RowChoice { keep: &|_, _| true, last: None };
        visit_recorded_rows(sources, path, choice, observer, &mut |rows| {
            let rows = rows.map_err(failed)?;
            self.push(rows.events);
            self.set_source(rows.source.into());
            for gap in rows.events.iter().filter_map(Gap::from_event) {
                self.add_lost(if let Gap::Lost(count) = gap { Some(count) } else { None });
            }
            Python::attach(|py| py.check_signals())
        })?;
        let statuses =
            Recording::open(path).map_err(failed)?.scan(RecordingTable::Status, sources.window());
        let forget_loss =
            |_: &_, status: ProcessRow| self.lost = self.lost.filter(|_| !status.is_nixl);
        statuses.only(&["is_nixl"]).visit(forget_loss).map_err(failed)
    }

    fn push(&mut self, events: &[Event]) {
        for event in events {
            self.categories.push(event.category, || event.category.to_string());
            self.names.push(event.name, || event.name.to_text().into());
            self.values.push(event.value);
        }
    }

    /// Sets the source of the rows that have none yet.
    fn set_source(&mut self, source: String) {
        if let Some(sources) = &mut self.sources {
            let code = sources.code(source.clone(), || source);
            sources.codes.resize(self.values.len(), code);
        }
    }

    fn add_lost(&mut self, lost: Option<u64>) {
        self.lost = self.lost.zip(lost).map(|(earlier, lost)| earlier.saturating_add(lost));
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
    times: (Option<String>, Option<String>),
) -> PyResult<Columns<'_>> {
    let options = read_options(expect_version, layout.as_deref())?.salvage(salvage);
    let window = window(times.0.as_deref(), times.1.as_deref())?;
    let sources = Sources::new([&path], &options).within(window);
    if let Some(error) = refuse_untimed(&sources).first() {
        return Err(failed(error));
    }
    let mut table = Table {
        categories: Coded::new(),
        names: Coded::new(),
        sources: Some(Coded::new()),
        values: Vec::new(),
        lost: Some(0),
    };
    without_gil(py, |observer| {
        if !sources.recordings().is_empty() {
            return table.append_recording(&sources, &path, observer);
        }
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
