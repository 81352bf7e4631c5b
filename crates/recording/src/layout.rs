//! Where a recording's files are, and what their names say.
//!
//! A file's path is `TABLE/host=HOST/date=YYYY-MM-DD/FIRST-LAST-ID.parquet`. `FIRST` and `LAST` are times
//! of that day in UTC, and every `observed_at` in the file is between them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ringtap_model::time::{Window, unix_ns};

use crate::{Error, Table, Timestamp};

/// The directory in which recorders keep their own state. Query engines skip a name like this.
pub const RECORDER_DIRECTORY: &str = "_recorder";
/// The file, in a host's own part of that directory, which has a [`Removed`] as JSON.
pub const REMOVED_FILE: &str = "removed.json";
/// The file there that lists the tables which the host has written, as JSON.
pub const TABLES_FILE: &str = "tables.json";
/// The directory there that has a subdirectory for each recorder's journals.
pub const JOURNALS: &str = "journals";
/// The suffix of a journal's name. The rest is its number, which sorts as text.
pub const JOURNAL_SUFFIX: &str = ".journal";
/// The name of a file whose lock guards its directory.
pub const LOCK: &str = "lock";

const DAY_NS: u64 = 86_400 * 1_000_000_000;
const ESCAPED_IN_HOST: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Up to when a recorder has removed one host's data, to keep within its limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Removed {
    /// Some [detail](Table::is_detail) from before this time is gone. It is 0 if none is.
    pub detail_until_unix_ns: u64,
    /// The same for the other tables.
    pub figures_until_unix_ns: u64,
}

/// One of a table's files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DataFile {
    /// Its path.
    pub path: PathBuf,
    /// The times that its path allows its rows to have.
    pub window: Window,
}

/// Returns 16 hexadecimal digits that no other process or host will choose.
pub fn random_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

fn host_partition(host: &str) -> String {
    format!("host={}", utf8_percent_encode(host, ESCAPED_IN_HOST))
}

/// Returns the directory in which the recorders of `host` keep their state.
pub fn recorder_directory(recording: &Path, host: &str) -> PathBuf {
    recording.join(RECORDER_DIRECTORY).join(host_partition(host))
}

/// Returns the directory of one host's days of a table.
pub fn host_directory(recording: &Path, table: Table, host: &str) -> PathBuf {
    recording.join(table.name()).join(host_partition(host))
}

/// Returns the date and the time of day, as in `2027-01-31` and `031200.000000`.
fn date_and_time(time: Timestamp) -> (String, String) {
    let time = UNIX_EPOCH + Duration::from_nanos(time.unix_ns());
    let text = humantime::format_rfc3339_micros(time).to_string();
    (text[..10].into(), text[11..26].replace(':', ""))
}

fn parse_time(date: &str, time: &str) -> Option<u64> {
    let (hour, minute, second) = (time.get(..2)?, time.get(2..4)?, time.get(4..)?);
    humantime::parse_rfc3339(&format!("{date}T{hour}:{minute}:{second}Z")).ok().map(unix_ns)
}

/// Returns a new path for a file whose rows are from `first` to `last`, which must be of one day.
pub fn new_file_path(
    recording: &Path,
    table: Table,
    host: &str,
    first: Timestamp,
    last: Timestamp,
) -> PathBuf {
    let (date, first) = date_and_time(first);
    let (_, last) = date_and_time(last);
    let name = format!("date={date}/{first}-{last}-{}.parquet", random_id());
    host_directory(recording, table, host).join(name)
}

/// Returns the names in a directory, in order. A directory that does not exist has none.
pub fn names_in(directory: &Path) -> Result<Vec<String>, Error> {
    let entries = match directory.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::at(directory))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        names.extend(entry.map_err(Error::at(directory))?.file_name().into_string());
    }
    names.sort_unstable();
    Ok(names)
}

/// Returns the hosts that have a directory in any of these `parts` of the recording, in order.
pub fn hosts<'a>(
    recording: &Path,
    parts: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<String>, Error> {
    let mut hosts = BTreeSet::new();
    for part in parts {
        let names = names_in(&recording.join(part))?;
        let escaped = names.iter().filter_map(|name| name.strip_prefix("host="));
        hosts.extend(escaped.map(|host| percent_decode_str(host).decode_utf8_lossy().into_owned()));
    }
    Ok(hosts.into_iter().collect())
}

/// Returns the journals in one recorder's directory, oldest first.
pub fn journals_in(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    let names = names_in(directory)?.into_iter().filter(|name| name.ends_with(JOURNAL_SUFFIX));
    Ok(names.map(|name| directory.join(name)).collect())
}

/// Returns the days that have a directory for this table and host, oldest first.
pub fn days(recording: &Path, table: Table, host: &str) -> Result<Vec<DataFile>, Error> {
    let directory = host_directory(recording, table, host);
    let day = |name: String| {
        let start = parse_time(name.strip_prefix("date=")?, "000000")?;
        let window = Window::new(start, start.saturating_add(DAY_NS - 1));
        Some(DataFile { path: directory.join(name), window })
    };
    Ok(names_in(&directory)?.into_iter().filter_map(day).collect())
}

/// Returns the files of one of the [`days`], oldest first. A file that has been given another name may
/// hold any time of its day.
pub fn files_of(day: &DataFile) -> Result<Vec<DataFile>, Error> {
    let (date, _) = date_and_time(Timestamp::from_unix_ns(day.window.since_unix_ns));
    let window_of = |name: &str| {
        let mut times = name.split('-').map(|time| parse_time(&date, time));
        Some(Window::new(times.next()??, times.next()??))
    };
    let mut names = names_in(&day.path)?;
    names.retain(|name| name.ends_with(".parquet") && !name.starts_with(['.', '_']));
    let file = |name: String| DataFile {
        window: window_of(&name).unwrap_or(day.window),
        path: day.path.join(name),
    };
    Ok(names.into_iter().map(file).collect())
}

/// Returns the files of a table and host that may have rows in `window`, oldest first.
pub fn files(
    recording: &Path,
    table: Table,
    host: &str,
    window: Window,
) -> Result<Vec<DataFile>, Error> {
    let mut files = Vec::new();
    for day in days(recording, table, host)?.iter().filter(|day| day.window.overlaps(window)) {
        files.extend(files_of(day)?.into_iter().filter(|file| file.window.overlaps(window)));
    }
    Ok(files)
}
