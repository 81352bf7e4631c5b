//! Ways to read one host's part of a recording.

use std::io::ErrorKind;

use foldhash::{HashMap, HashSet};
use ringtap_reader::Error;
use ringtap_recording::layout::{self, DataFile, Removed};
use ringtap_recording::{Cause, Record, Recording, Scan, Table, TableReader, Text, Window};

use super::SECOND;
use crate::read_error;

/// Rows that are this close together are read in one pass.
const NEAR: u64 = 10 * SECOND;

#[derive(Debug)]
pub(crate) struct Host {
    pub recording: Recording,
    pub name: Text,
    pub removed: Removed,
}

impl Host {
    pub fn scan<T: Record>(&self, table: Table, window: Window) -> Scan<T> {
        self.recording.scan(table, window).of_host(&self.name)
    }

    /// Passes each row in `window` to `visit`. It decodes only `columns`, or all of them if none is given.
    pub fn visit<T: Record>(
        &self,
        table: Table,
        window: Window,
        columns: &[&'static str],
        mut visit: impl FnMut(T),
    ) -> Result<(), Error> {
        let scan = self.scan(table, window);
        let scan = if columns.is_empty() { scan } else { scan.only(columns) };
        scan.visit(|_, row| visit(row)).map_err(read_error)
    }

    /// Lists a table's files that may have rows in `window`, without opening any.
    pub fn files(&self, table: Table, window: Window) -> Result<Vec<DataFile>, Error> {
        layout::files(self.recording.path(), table, &self.name, window).map_err(read_error)
    }

    /// Returns the rows that each of some rings has at a time, by the ring's id and that time.
    pub fn rows_at<T: Record>(
        &self,
        table: Table,
        wanted: &HashSet<(Text, u64)>,
    ) -> Result<HashMap<(Text, u64), Vec<T>>, Error> {
        let mut times = Vec::from_iter(wanted.iter().map(|(_, time)| *time));
        times.sort_unstable();
        let mut found = HashMap::<_, Vec<T>>::default();
        for near in times.chunk_by(|one, next| next - one <= NEAR) {
            self.visit(table, Window::new(near[0], near[near.len() - 1]), &[], |row: T| {
                let key = (row.origin().ring_id, row.observed_at().unix_ns());
                if wanted.contains(&key) {
                    found.entry(key).or_default().push(row);
                }
            })?;
        }
        Ok(found)
    }

    /// Passes a table's row groups to `reader`, the newest first, for as long as it wants any.
    pub fn read_backwards<T: Record>(
        &self,
        table: Table,
        reader: &mut impl Backwards<T>,
    ) -> Result<(), Error> {
        let days = layout::days(self.recording.path(), table, &self.name).map_err(read_error)?;
        for day in days.iter().rev() {
            if !reader.wants(day.window) {
                continue;
            }
            let mut files = layout::files_of(day).map_err(read_error)?;
            files.sort_by_key(|file| file.window.until_unix_ns);
            for DataFile { path, window } in files.iter().rev() {
                let failed = |cause| read_error(ringtap_recording::Error::at(path)(cause));
                if !reader.wants(*window) {
                    continue;
                }
                let file = match TableReader::open(path) {
                    // A recorder may have removed an old file since it was listed.
                    Err(Cause::Io(error)) if error.kind() == ErrorKind::NotFound => continue,
                    file => file.map_err(failed)?,
                };
                for group in (0..file.groups()).rev() {
                    if reader.wants(file.window_of(group)) {
                        let mut rows = Vec::new();
                        file.read_group(group, &mut rows).map_err(failed)?;
                        reader.take(file.window_of(group), rows)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// What [`Host::read_backwards`] passes rows to.
pub(crate) trait Backwards<T> {
    /// Returns whether to read rows that were observed in `window`.
    fn wants(&mut self, window: Window) -> bool;

    /// Takes rows that are in the order in which they were recorded.
    fn take(&mut self, window: Window, rows: Vec<T>) -> Result<(), Error>;
}
