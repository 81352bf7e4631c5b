//! Reads the traces that touch a window from recordings.
//!
//! A span is filed under the time at which the recorder saw it end. So the spans in the window are read
//! first, and then the reading spreads both ways until it has passed the ends of their traces.

use std::collections::BTreeMap;
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use ringtap_export::TraceReader;
use ringtap_model::spans::{SpanId, SpanKind, SpanStatus, Trace, TraceId};
use ringtap_reader::{Cause, Error, Notice, Observer, Remark, Sources, Window};
use ringtap_recording::{
    LossRow, ProcessRow, Record, Recording, Resources, SpanRow, Table, Text, layout,
};

use super::origin::{self, Origin};
use super::{limit, touches};
use crate::recorded::{
    damaged, next_interval_end, read_error, removed_until, report_empty_window, report_removed,
    times_of_file,
};

/// How far beyond a trace's known spans to look for more of them.
const MARGIN_NS: u64 = 10_000_000_000;
/// How long after a span's end the recorder has usually seen it.
const POLL_NS: u64 = 1_000_000_000;
/// What [`times_of`] and the choice of a trace need.
const TIME_COLUMNS: &[&str] = &["trace_id", "start_unix_ns", "duration_ns"];

/// What the recordings say about the spans that were read from them.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) origins: Vec<Origin>,
    pub(super) errors: Vec<Error>,
    /// The periods whose spans were removed, or are in a file that could not be read.
    missing: Vec<Window>,
    has_unread_earlier: bool,
    has_unread_later: bool,
}

impl Findings {
    /// Returns whether the trace may have spans that were not read.
    pub(super) fn may_lack_spans_of(&self, trace: &Trace) -> bool {
        let (start, end) = trace.bounds();
        let is_missing = |period: &Window| period.overlaps(Window::new(start, end));
        // A server's caller and a client's callee run during their spans, and so would have been read.
        let has_earlier_parent = || {
            let ids = HashSet::from_iter(trace.spans.iter().map(|span| span.span_id));
            let others = trace.spans.iter().filter(|span| span.kind != SpanKind::Server);
            others.filter_map(|span| span.parent_id).any(|parent| !ids.contains(&parent))
        };
        let has_later_consumer = || {
            let parents = HashSet::from_iter(trace.spans.iter().filter_map(|span| span.parent_id));
            let mut producers = trace.spans.iter().filter(|span| span.kind == SpanKind::Producer);
            producers.any(|span| !parents.contains(&span.span_id))
        };
        self.missing.iter().any(is_missing)
            || (self.has_unread_earlier && has_earlier_parent())
            || (self.has_unread_later && has_later_consumer())
    }
}

/// Adds the recordings' spans to `reader`, which must already have those of the other sources. It fails only
/// if they need too much memory.
pub(super) fn read(
    sources: &Sources,
    reader: &mut TraceReader,
    with_attributes: bool,
    observer: &mut dyn Observer,
) -> Result<Findings, Error> {
    let window = sources.window();
    let mut columns = SpanRow::COLUMNS.to_vec();
    columns.retain(|&column| with_attributes || column != "attributes");
    let mut findings = Findings::default();
    let mut recordings = Vec::new();
    for path in sources.recordings() {
        match Recording::open(path) {
            Ok(recording) => recordings.push(recording),
            Err(error) => findings.errors.push(read_error(error)),
        }
    }
    if recordings.is_empty() {
        return Ok(findings);
    }
    let mut search = Search {
        window,
        columns,
        reader,
        observer,
        findings,
        chosen: HashSet::default(),
        extent: None,
        unreadable: HashSet::default(),
    };
    let mut hosts = Vec::new();
    for recording in &recordings {
        report_removed(recording, Table::Spans, window, search.observer);
        let first_host = hosts.len();
        for name in recording.hosts() {
            hosts.push(search.read_window(recording, name)?);
        }
        if hosts[first_host..].iter().all(|host| host.is_empty) {
            report_empty_window(recording, "spans", window, search.observer);
        }
    }
    if window != Window::ALL {
        search.complete_traces(&mut hosts)?;
    }
    search.add_open_spans(&mut hosts)?;
    for host in hosts {
        search.describe_rings(host)?;
    }
    Ok(search.findings)
}

/// One host's part of a recording.
struct Host<'a> {
    recording: &'a Recording,
    name: &'a str,
    /// The `observed_at` of the rows that have been read.
    read: Window,
    is_empty: bool,
    resources: Resources,
    /// The rings that have a span in the reader, by id.
    rings: HashMap<Text, Origin>,
}

struct Search<'a> {
    window: Window,
    columns: Vec<&'static str>,
    reader: &'a mut TraceReader,
    observer: &'a mut dyn Observer,
    findings: Findings,
    /// The traces that touch the window. Without a window, all do, and this stays empty.
    chosen: HashSet<TraceId>,
    /// From the earliest start to the latest end of those traces' known spans.
    extent: Option<Window>,
    unreadable: HashSet<PathBuf>,
}

fn times_of(row: &SpanRow) -> Window {
    Window::new(row.start_unix_ns, row.start_unix_ns.saturating_add(row.duration_ns))
}

impl Search<'_> {
    /// Reads the host's finished spans that touch the window, and notes the traces of the open ones.
    fn read_window<'a>(
        &mut self,
        recording: &'a Recording,
        name: &'a str,
    ) -> Result<Host<'a>, Error> {
        let window = self.window;
        let mut host = Host {
            recording,
            name,
            read: window,
            is_empty: true,
            resources: Resources::default(),
            rings: HashMap::default(),
        };
        host.read.until_unix_ns = self.seen_by(&host, window.until_unix_ns);
        let times = host.read;
        let known = self.reader.spans().len();
        self.add_finished(&mut host, times, |_, row| times_of(row).overlaps(window))?;
        host.is_empty = self.reader.spans().len() == known;
        self.scan(&host.files(), Table::OpenSpans, times, TIME_COLUMNS, |search, row: SpanRow| {
            if times_of(&row).overlaps(window) {
                host.is_empty = false;
                if window != Window::ALL {
                    search.chosen.extend(TraceId::from_hex(&row.trace_id));
                }
            }
            Ok(())
        })?;
        Ok(host)
    }

    /// Returns the time by which the recorder had seen every span that began by `time`, finished or open.
    fn seen_by(&mut self, host: &Host, time: u64) -> u64 {
        next_interval_end(host.recording, host.name, time).unwrap_or_else(|error| {
            self.note_unreadable(&host.files(), Table::Status, error);
            time.saturating_add(MARGIN_NS)
        })
    }

    /// Reads the other finished spans of the traces that touch the window.
    fn complete_traces(&mut self, hosts: &mut [Host]) -> Result<(), Error> {
        let window = self.window;
        let spans = self.reader.spans();
        self.chosen.extend(spans.iter().filter(|it| touches(it, window)).map(|it| it.trace_id));
        let of_chosen = spans.iter().filter(|span| self.chosen.contains(&span.trace_id));
        let times = of_chosen.map(|span| Window::new(span.start_unix_ns, span.end_unix_ns));
        self.extent = times.reduce(Window::union);
        for host in hosts.iter_mut() {
            let times = host.read;
            self.add_finished(host, times, |search, row| {
                !times_of(row).overlaps(window) && search.follow(row)
            })?;
            self.follow_open(host, times)?;
        }
        let mut rounds = 0u32;
        let mut covered = None;
        while let Some(extent) = self.extent.filter(|_| self.extent != covered) {
            covered = Some(extent);
            // Most traces take two rounds. The step then doubles, so that one that goes on for days takes few.
            let step_ns = MARGIN_NS.saturating_mul(2u64.saturating_pow(rounds.saturating_sub(1)));
            rounds += 1;
            for host in hosts.iter_mut() {
                let Window { since_unix_ns: since, until_unix_ns: until } = host.read;
                if extent.since_unix_ns.saturating_sub(MARGIN_NS) < since {
                    let earlier =
                        Window::new(extent.since_unix_ns.saturating_sub(step_ns), since - 1);
                    self.spread(host, earlier)?;
                }
                if extent.until_unix_ns.saturating_add(MARGIN_NS) > until {
                    let end = extent.until_unix_ns.saturating_add(step_ns);
                    let end = end.max(self.seen_by(host, extent.until_unix_ns));
                    self.spread(host, Window::new(until + 1, end))?;
                }
            }
        }
        Ok(())
    }

    fn spread(&mut self, host: &mut Host, times: Window) -> Result<(), Error> {
        host.read = host.read.union(times);
        self.add_finished(host, times, Self::follow)?;
        self.follow_open(host, times)
    }

    fn is_chosen(&self, row: &SpanRow) -> bool {
        self.window == Window::ALL
            || TraceId::from_hex(&row.trace_id).is_some_and(|id| self.chosen.contains(&id))
    }

    /// Returns whether the span is of a chosen trace, and if so extends the search to it.
    fn follow(&mut self, row: &SpanRow) -> bool {
        let is_chosen = self.is_chosen(row);
        if is_chosen {
            self.extent = Some(self.extent.map_or(times_of(row), |it| it.union(times_of(row))));
        }
        is_chosen
    }

    fn follow_open(&mut self, host: &Host, times: Window) -> Result<(), Error> {
        self.scan(&host.files(), Table::OpenSpans, times, TIME_COLUMNS, |search, row: SpanRow| {
            search.follow(&row);
            Ok(())
        })
    }

    fn add_finished(
        &mut self,
        host: &mut Host,
        times: Window,
        is_wanted: impl Fn(&mut Self, &SpanRow) -> bool,
    ) -> Result<(), Error> {
        let columns = self.columns.clone();
        self.scan(&host.files(), Table::Spans, times, &columns, |search, row| {
            if is_wanted(search, &row) { search.add(host, Table::Spans, &row) } else { Ok(()) }
        })
    }

    /// Adds the latest snapshot of each span that was never seen to end.
    fn add_open_spans(&mut self, hosts: &mut [Host]) -> Result<(), Error> {
        let ended = self.reader.spans().iter().filter(|span| span.status != SpanStatus::Open);
        let ended = HashSet::from_iter(ended.map(|span| (span.trace_id, span.span_id)));
        let columns = self.columns.clone();
        for host in hosts {
            let mut latest = BTreeMap::new();
            self.scan(
                &host.files(),
                Table::OpenSpans,
                host.read,
                &columns,
                |search, row: SpanRow| {
                    let id = TraceId::from_hex(&row.trace_id).zip(SpanId::from_hex(&row.span_id));
                    if search.is_chosen(&row) && id.is_none_or(|id| !ended.contains(&id)) {
                        latest.insert((id, row.ring_id.clone()), row);
                    }
                    Ok(())
                },
            )?;
            latest.into_values().try_for_each(|row| self.add(host, Table::OpenSpans, &row))?;
        }
        Ok(())
    }

    fn add(&mut self, host: &mut Host, table: Table, row: &SpanRow) -> Result<(), Error> {
        let Some(span) = row.span(&mut host.resources) else {
            self.findings.missing.push(times_of(row));
            let error = damaged(host.recording, table, "a span has a column that is not valid");
            if self.unreadable.insert(error.path.clone()) {
                self.findings.errors.push(read_error(error));
            }
            return Ok(());
        };
        host.rings.entry(row.ring_id.clone()).or_default().add_recorded_span(&span);
        self.reader.add(vec![span]).map_err(|error| {
            Error::new(host.recording.path(), Cause::Refused(limit::explain(&error)))
        })
    }

    /// Notes who wrote the host's spans, and what is missing from them.
    fn describe_rings(&mut self, mut host: Host) -> Result<(), Error> {
        let files = host.files();
        let mut lost = 0u64;
        // A loss is recorded only at its interval's end.
        let mut times = host.read;
        if let Some(extent) = self.extent {
            times.until_unix_ns =
                times.until_unix_ns.max(self.seen_by(&host, extent.until_unix_ns));
        }
        self.scan(&files, Table::Loss, times, LossRow::COLUMNS, |search, row: LossRow| {
            if &*row.what == LossRow::SPANS {
                let period = Window::new(row.interval_start.unix_ns(), row.observed_at.unix_ns());
                if period.overlaps(search.window) {
                    lost = lost.saturating_add(row.count.map_or(0, |count| count.0));
                }
                host.rings.entry(row.ring_id).or_default().add_loss(period);
            }
            Ok(())
        })?;
        if !host.rings.is_empty() {
            self.scan(&files, Table::Status, times, origin::COLUMNS, |_, row: ProcessRow| {
                if let Some(origin) = host.rings.get_mut(&row.ring_id) {
                    origin.set_status(&row);
                }
                Ok(())
            })?;
        }
        if lost > 0 {
            let path = host.recording.path().into();
            self.observer.notice(Notice::Remark(path, Remark::SpansOverwritten(lost)));
        }
        if let until @ 1.. = removed_until(host.recording, Table::Spans, host.name) {
            self.findings.missing.push(Window::new(0, until));
        }
        let Window { since_unix_ns: since, until_unix_ns: until } = host.read;
        let has_spans = |times| {
            let files = layout::files(host.recording.path(), Table::Spans, host.name, times);
            !files.is_ok_and(|files| files.is_empty())
        };
        self.findings.has_unread_earlier |= since > 0 && has_spans(Window::new(0, since - 1));
        self.findings.has_unread_later |=
            until < u64::MAX && has_spans(Window::new(until + 1, u64::MAX));
        self.findings.origins.extend(host.rings.into_values());
        Ok(())
    }

    /// Passes each row to `visit`, and goes on past a file that can't be read.
    fn scan<T: Record>(
        &mut self,
        files: &Files,
        table: Table,
        times: Window,
        columns: &[&'static str],
        mut visit: impl FnMut(&mut Self, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for batch in files.recording.scan(table, times).of_host(files.host).only(columns) {
            match batch {
                Ok(batch) => batch.rows.into_iter().try_for_each(|row| visit(self, row))?,
                Err(error) => self.note_unreadable(files, table, error),
            }
        }
        Ok(())
    }

    /// A file of the window is an error. Any other is a notice, and marks the traces that it could belong to.
    fn note_unreadable(&mut self, files: &Files, table: Table, error: ringtap_recording::Error) {
        if !self.unreadable.insert(error.path.clone()) {
            return;
        }
        let times = times_of_file(files.recording, table, files.host, &error.path);
        let earliest_end = times.since_unix_ns.saturating_sub(POLL_NS);
        self.findings.missing.push(Window::new(earliest_end, times.until_unix_ns));
        if times.overlaps(self.window) {
            self.findings.errors.push(read_error(error));
        } else {
            self.observer.notice(Notice::Skipped(read_error(error)));
        }
    }
}

/// Where one host's files are.
struct Files<'a> {
    recording: &'a Recording,
    host: &'a str,
}

impl<'a> Host<'a> {
    fn files(&self) -> Files<'a> {
        Files { recording: self.recording, host: self.name }
    }
}
