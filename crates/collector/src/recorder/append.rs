//! Chooses the file that a journal's rows of one table go to.
//!
//! A Parquet file can't be appended to, and several files can't be replaced by one in a single step. So a
//! small file grows by being written again with the new rows, and then renamed over its old version. At
//! every moment, a query finds each row once.

use std::fs::File;
use std::path::{Path, PathBuf};

use ringtap_recording::layout::{self, DataFile};
use ringtap_recording::{Cause, Error, Table, TableReader, TableWriter, Tables, Timestamp, Window};

use super::RecorderConfig;
use super::clock::{HOUR, nanoseconds, period_start, rest_of_period};

/// A row group with fewer rows and bytes than these is joined with its neighbours. Others are copied as they
/// are, so the work does not grow with the file.
const SMALL_GROUP_ROWS: usize = 1 << 13;
const SMALL_GROUP_BYTES: usize = 1 << 19;

/// Makes the file `staged` from `piece`, and returns the path that it must then be renamed to.
pub(super) fn stage(
    (config, host): (&RecorderConfig, &str),
    table: Table,
    piece: &Path,
    staged: &Path,
) -> Result<PathBuf, Error> {
    let new = TableReader::open(piece).map_err(Error::at(piece))?;
    let times = new.window().unwrap_or(Window::new(0, 0));
    let is_small = |path: &Path| path.metadata().is_ok_and(|it| it.len() < config.full_file_size());
    let mut last = Timestamp::from_unix_ns(times.until_unix_ns);
    let first = Timestamp::from_unix_ns(times.since_unix_ns);
    if is_small(piece) {
        // Only the latest file may grow. Readers take files in the order of their names, so new rows in an
        // earlier one would come before older rows.
        let so_far = Window::new(period_start(first, HOUR).unix_ns(), times.until_unix_ns);
        let files = layout::files(&config.directory, table, host, so_far)?;
        if let Some(DataFile { path, window }) = files.last()
            && window.contains(times.since_unix_ns)
            && window.contains(times.until_unix_ns)
            && is_small(path)
            // A file that is damaged, or that a later release wrote, is left as it is.
            && let Ok(old) = TableReader::open(path)
            && join(table, [&old, &new], staged).is_ok()
        {
            std::fs::remove_file(piece).map_err(Error::at(piece))?;
            return Ok(path.clone());
        }
        let span = nanoseconds(rest_of_period(first, HOUR).min(config.file_span()));
        last = last.max(Timestamp::from_unix_ns((times.since_unix_ns + span).saturating_sub(1)));
    }
    std::fs::rename(piece, staged).map_err(Error::at(piece))?;
    Ok(layout::new_file_path(&config.directory, table, host, first, last))
}

fn join(table: Table, files: [&TableReader; 2], output: &Path) -> Result<(), Cause> {
    let mut writer = TableWriter::new(table, File::create(output)?)?;
    let mut small = Tables::default();
    for file in files {
        if !writer.can_copy(file) {
            return Err(Cause::Damaged("it has other columns".into()));
        }
        for group in 0..file.groups() {
            if file.rows_in(group) < SMALL_GROUP_ROWS && file.bytes_in(group) < SMALL_GROUP_BYTES {
                small.read_group(table, file, group)?;
            } else {
                small.drain_into(&mut writer)?;
                writer.copy(file, group)?;
            }
        }
    }
    small.drain_into(&mut writer)?;
    writer.finish()
}
