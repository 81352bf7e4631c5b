//! Reading a table's rows in a window of time, from all of a recording's files.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::ErrorKind;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use ringtap_model::time::Window;

use crate::layout::{
    self, DataFile, JOURNALS, LOCK, RECORDER_DIRECTORY, REMOVED_FILE, Removed, TABLES_FILE,
};
use crate::read::GroupCursor;
use crate::{Cause, Error, Record, Table, TableReader, Text};

/// A directory that `ringtap record` has written, or is still writing.
#[derive(Debug, Clone)]
pub struct Recording {
    path: PathBuf,
    hosts: Vec<Text>,
}

impl Recording {
    /// Lists the recording's hosts. It opens no file.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self, Error> {
        let path = path.into();
        let hosts = layout::hosts(&path, Table::ALL.iter().map(|table| table.name()))?
            .into_iter()
            .map(Text::from)
            .collect();
        Ok(Self { path, hosts })
    }

    /// Returns one host's part of a recording, without listing the other hosts.
    pub fn of_host(path: &Path, host: &str) -> Self {
        Self { path: path.into(), hosts: vec![host.into()] }
    }

    /// Returns the recording's directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the hosts that have written to it, in order.
    pub fn hosts(&self) -> &[Text] {
        &self.hosts
    }

    /// Returns a name for a ring. If the recording has several hosts, the name begins with the ring's host.
    pub fn label(&self, host: &str, source: &str) -> String {
        if self.hosts.len() > 1 { format!("{host}/{source}") } else { source.into() }
    }

    /// Returns the earliest and the latest `observed_at` of a table, or `None` if it is empty. It reads only
    /// the footers of each host's first and last files.
    pub fn window_of(&self, table: Table) -> Result<Option<Window>, Error> {
        let mut found = Vec::new();
        for host in &self.hosts {
            let days = layout::days(&self.path, table, host)?;
            found.extend(first_window(days.iter(), |files| files)?);
            found.extend(first_window(days.iter().rev(), |mut files| {
                files.sort_by_key(|file| std::cmp::Reverse(file.window.until_unix_ns));
                files
            })?);
        }
        Ok(found.into_iter().reduce(Window::union))
    }

    /// Returns up to when the recorder has removed a host's data, to keep within its limits.
    pub fn removed(&self, host: &str) -> Removed {
        let path = layout::recorder_directory(&self.path, host).join(REMOVED_FILE);
        serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).unwrap_or_default()
    }

    /// Returns the tables that a host's recorders have written.
    pub fn written_tables(&self, host: &str) -> BTreeSet<Table> {
        let path = layout::recorder_directory(&self.path, host).join(TABLES_FILE);
        let names: Vec<String> =
            serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).unwrap_or_default();
        names.iter().filter_map(|name| Table::from_name(name)).collect()
    }

    /// Returns those of them that are not there, as in a partial copy.
    pub fn missing_tables(&self, host: &str) -> BTreeSet<Table> {
        let mut tables = self.written_tables(host);
        tables.retain(|&table| !layout::host_directory(&self.path, table, host).exists());
        tables
    }

    /// Returns each host on which a recorder has ended and left data in its journals, which no table has yet.
    pub fn hosts_with_abandoned_journals(&self) -> Vec<String> {
        let is_abandoned = |directory: PathBuf| {
            layout::journals_in(&directory).is_ok_and(|journals| !journals.is_empty())
                && File::open(directory.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_ok())
        };
        let mut hosts = layout::hosts(&self.path, [RECORDER_DIRECTORY]).unwrap_or_default();
        hosts.retain(|host| {
            let all = layout::recorder_directory(&self.path, host).join(JOURNALS);
            layout::names_in(&all).unwrap_or_default().iter().any(|it| is_abandoned(all.join(it)))
        });
        hosts
    }

    /// Yields the rows of `table` whose `observed_at` is in `window`. `T` must be that table's type.
    ///
    /// The hosts come one after another. Each ring's rows are in the order in which they were recorded.
    /// After an error, the scan goes on with the next file.
    pub fn scan<T: Record>(&self, table: Table, window: Window) -> Scan<T> {
        assert_eq!(T::COLUMNS, table.columns());
        Scan {
            recording: self.path.clone(),
            table,
            window,
            only: None,
            least: None,
            hosts: self.hosts.iter().cloned().collect(),
            host: Text::default(),
            files: VecDeque::new(),
            open: None,
            row: PhantomData,
        }
    }
}

/// Returns the window of the first file that has any rows.
fn first_window<'a>(
    days: impl Iterator<Item = &'a DataFile>,
    order: impl Fn(Vec<DataFile>) -> Vec<DataFile>,
) -> Result<Option<Window>, Error> {
    for day in days {
        for file in order(layout::files_of(day)?) {
            if let Some(window) = open_unless_removed(&file.path)?.and_then(|it| it.window()) {
                return Ok(Some(window));
            }
        }
    }
    Ok(None)
}

/// A recorder may have removed an old file since it was listed.
fn open_unless_removed(path: &Path) -> Result<Option<TableReader>, Error> {
    match TableReader::open(path) {
        Err(Cause::Io(error)) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
            Ok(None)
        }
        opened => opened.map(Some).map_err(Error::at(path)),
    }
}

/// Some consecutive rows of one host.
#[derive(Debug, Clone)]
pub struct Batch<T> {
    /// The host whose recorder wrote them.
    pub host: Text,
    /// The rows. There is at least one.
    pub rows: Vec<T>,
}

/// What [`Recording::scan`] returns.
#[must_use]
pub struct Scan<T> {
    recording: PathBuf,
    table: Table,
    window: Window,
    only: Option<Vec<&'static str>>,
    least: Option<(&'static str, u64)>,
    hosts: VecDeque<Text>,
    host: Text,
    files: VecDeque<DataFile>,
    open: Option<OpenFile>,
    row: PhantomData<T>,
}

struct OpenFile {
    path: PathBuf,
    reader: TableReader,
    places: Vec<Option<usize>>,
    next_group: usize,
    cursor: Option<GroupCursor>,
}

impl<T: Record> Scan<T> {
    /// Decodes only `observed_at` and these columns, which is faster. The others keep their defaults.
    pub fn only(self, columns: &[&'static str]) -> Self {
        assert!(columns.iter().all(|column| T::COLUMNS.contains(column)), "{columns:?}");
        Self { only: Some([columns, &["observed_at"]].concat()), ..self }
    }

    /// Skips the row groups in which, by the footer, no value of this column of integers reaches `least`.
    pub fn reaching(self, column: &'static str, least: u64) -> Self {
        Self { least: Some((column, least)), ..self }
    }

    /// Reads only one host's files.
    pub fn of_host(mut self, host: &str) -> Self {
        self.hosts.retain(|known| **known == *host);
        self
    }

    /// Passes each row to `visit`, with its host. It stops at the first error.
    pub fn visit(self, mut visit: impl FnMut(&Text, T)) -> Result<(), Error> {
        for batch in self {
            let Batch { host, rows } = batch?;
            rows.into_iter().for_each(|row| visit(&host, row));
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch<T>>, Error> {
        loop {
            if let Some(mut open) = self.open.take() {
                if let Some(rows) =
                    open.next_rows(self.window, self.least).map_err(Error::at(&open.path))?
                {
                    self.open = Some(open);
                    return Ok(Some(Batch { host: self.host.clone(), rows }));
                }
            } else if let Some(file) = self.files.pop_front() {
                self.open = self.open_file(file.path)?;
            } else if let Some(host) = self.hosts.pop_front() {
                self.files = layout::files(&self.recording, self.table, &host, self.window)?.into();
                self.host = host;
            } else {
                return Ok(None);
            }
        }
    }

    fn open_file(&self, path: PathBuf) -> Result<Option<OpenFile>, Error> {
        let Some(reader) = open_unless_removed(&path)? else { return Ok(None) };
        let is_wanted = |name: &str| self.only.as_ref().is_none_or(|only| only.contains(&name));
        let places = reader.find_columns::<T>(is_wanted).map_err(Error::at(&path))?;
        Ok(Some(OpenFile { path, reader, places, next_group: 0, cursor: None }))
    }
}

impl OpenFile {
    fn next_rows<T: Record>(
        &mut self,
        window: Window,
        least: Option<(&str, u64)>,
    ) -> Result<Option<Vec<T>>, Cause> {
        loop {
            while let Some(cursor) = &mut self.cursor
                && let Some(mut rows) = cursor.next_rows::<T>()?
            {
                rows.retain(|row| window.contains(row.observed_at().unix_ns()));
                if !rows.is_empty() {
                    return Ok(Some(rows));
                }
            }
            let is_wanted = |&group: &usize| {
                self.reader.window_of(group).overlaps(window)
                    && least
                        .is_none_or(|(column, least)| self.reader.may_reach(group, column, least))
            };
            let mut groups = self.next_group..self.reader.groups();
            let Some(group) = groups.find(is_wanted) else {
                return Ok(None);
            };
            self.next_group = group + 1;
            self.cursor = Some(self.reader.cursor(group, &self.places)?);
        }
    }
}

impl<T: Record> Iterator for Scan<T> {
    type Item = Result<Batch<T>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
