//! What every command says of a recording: its rings' names, and what it lacks of a window.

use std::collections::BTreeSet;
use std::path::Path;

use ringtap_model::text::printable;
use ringtap_reader::{Cause, Error, Notice, Observer, Remark, Sources, Window};
use ringtap_recording::{Recording, Table, layout};

use crate::moment::format_time;

pub(super) const BAD_KEY: &str = "no ring could hold an event's category or name";

/// Returns the error for a row that no recorder could have written.
pub(crate) fn damaged(
    recording: &Recording,
    table: Table,
    problem: &str,
) -> ringtap_recording::Error {
    let cause = ringtap_recording::Cause::Damaged(problem.into());
    ringtap_recording::Error { path: recording.path().join(table.name()), cause }
}

/// Returns a recorded ring's name. It begins with the recording's path if `sources` has several paths.
#[doc(hidden)]
pub fn recorded_label(
    sources: &Sources,
    recording: &Recording,
    host: &str,
    source: &str,
) -> String {
    let label = recording.label(host, source);
    match sources.paths() {
        [_] => label,
        _ => format!("{}/{label}", sources.label(recording.path()).trim_end_matches('/')),
    }
}

/// Tells `observer` that the recording has no `what`, such as "rows", in the window, and which times it covers.
#[doc(hidden)]
pub fn report_empty_window(
    recording: &Recording,
    what: &str,
    window: Window,
    observer: &mut dyn Observer,
) {
    // A file that can't be read is outside the window, so it is no reason to fail.
    let times = [Table::Processes, Table::Status, Table::Rows].map(|it| recording.window_of(it));
    let is_empty = times.iter().all(|times| matches!(times, Ok(None)));
    let lack = format!("no {what}{}", describe(window));
    let message = match times.into_iter().flatten().flatten().reduce(Window::union) {
        Some(Window { since_unix_ns, until_unix_ns }) => {
            let [first, last] = [since_unix_ns, until_unix_ns].map(format_time);
            format!("{lack}; the recording covers {first} to {last}")
        }
        None if is_empty => "nothing has been recorded here yet".into(),
        None => lack,
    };
    observer.notice(Notice::Remark(recording.path().into(), Remark::Coverage(message)));
}

/// Tells `observer` if the recorder has removed rows of `table` from the window, and returns up to when it has.
/// It also says if some rows are only in a journal, or if a table is missing.
#[doc(hidden)]
pub fn report_removed(
    recording: &Recording,
    table: Table,
    window: Window,
    observer: &mut dyn Observer,
) -> Option<u64> {
    report_abandoned_journals(recording, observer);
    report_missing_tables(recording, observer);
    report_only_removed(recording, table, window, observer)
}

pub(super) fn report_only_removed(
    recording: &Recording,
    table: Table,
    window: Window,
    observer: &mut dyn Observer,
) -> Option<u64> {
    let of_hosts = recording.hosts().iter().map(|host| removed_until(recording, table, host));
    let until = of_hosts.max().filter(|&until| until > 0 && until >= window.since_unix_ns)?;
    let what = if table.is_detail() { "rows, spans and timeline records" } else { "figures" };
    let message = format!(
        "the recorder has removed {what} from before {}, to keep within its limits",
        format_time(until)
    );
    observer.notice(Notice::Remark(recording.path().into(), Remark::Coverage(message)));
    Some(until)
}

fn report_missing_tables(recording: &Recording, observer: &mut dyn Observer) {
    let missing = recording.hosts().iter().flat_map(|host| recording.missing_tables(host));
    let names = Vec::from_iter(BTreeSet::from_iter(missing).into_iter().map(Table::name));
    if !names.is_empty() {
        let message = format!(
            "the recorder wrote tables that are not here, so answers may be incomplete: {}",
            names.join(", ")
        );
        observer.notice(Notice::Remark(recording.path().into(), Remark::Coverage(message)));
    }
}

fn report_abandoned_journals(recording: &Recording, observer: &mut dyn Observer) {
    let hosts = recording.hosts_with_abandoned_journals();
    if !hosts.is_empty() {
        let message = format!(
            "a recorder on {} ended abruptly, and its last data are missing until the next one starts; \
             to add them now, run `ringtap record EMPTY_DIRECTORY --output RECORDING --hostname HOST --for 0`",
            printable(&hosts.join(", "))
        );
        observer.notice(Notice::Remark(recording.path().into(), Remark::Coverage(message)));
    }
}

/// Returns up to when the recorder has removed a host's rows of `table`, or 0 if it has removed none.
pub(crate) fn removed_until(recording: &Recording, table: Table, host: &str) -> u64 {
    let removed = recording.removed(host);
    if table.is_detail() { removed.detail_until_unix_ns } else { removed.figures_until_unix_ns }
}

/// Returns the times that the name of one of a host's files allows, or all of time if `path` is not one.
pub(crate) fn times_of_file(
    recording: &Recording,
    table: Table,
    host: &str,
    path: &Path,
) -> Window {
    let files = layout::files(recording.path(), table, host, Window::ALL).unwrap_or_default();
    files.iter().find(|file| file.path == path).map_or(Window::ALL, |file| file.window)
}

/// Returns whether `error` is the one with which a walk over rings passes a recording.
pub(crate) fn is_of_recording(error: &Error) -> bool {
    matches!(error.cause(), Cause::Recording)
}

/// Returns an error for each path that is not a recording, if `sources` has a window. It is for those
/// who read rows or totals.
#[doc(hidden)]
pub fn refuse_untimed(sources: &Sources) -> Vec<Error> {
    if sources.window() == Window::ALL {
        return Vec::new();
    }
    let refuse = |path: &Path| match path.metadata() {
        Err(error) if !sources.is_stdin(path) => Error::new(path, error),
        _ => {
            let problem = "not a recording: a window of time needs one, because a ring's rows and \
                           totals have no times";
            Error::new(path, Cause::Refused(problem.into()))
        }
    };
    let recordings = sources.recordings();
    sources.paths().iter().filter(|path| !recordings.contains(path)).map(|it| refuse(it)).collect()
}

/// Returns words such as ` since 2027-01-31T03:12:00.000Z`, or none for all of time.
fn describe(window: Window) -> String {
    match (window.since_unix_ns, window.until_unix_ns) {
        (0, u64::MAX) => String::new(),
        (0, until) => format!(" until {}", format_time(until)),
        (since, u64::MAX) => format!(" since {}", format_time(since)),
        (since, until) => format!(" from {} to {}", format_time(since), format_time(until)),
    }
}
