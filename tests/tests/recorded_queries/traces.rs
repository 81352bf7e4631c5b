//! `trace`.

use std::path::Path;

use ringtap_recording::{LossRow, Origin, ProcessRow, Record, SpanRow, Table, Tables, Unsigned};
use ringtap_tests::{Scratch, json_lines, pick, ringtap, run};
use ringtap_writer::{Options, Tracer};
use serde_json::{Value, json};

use crate::ask;
use crate::job::{SECOND, at, files, note_removed, origin, spoil_all_but, status};

/// A span of a made-up trace. Its times are seconds after the start.
#[derive(Clone, Copy)]
struct Span {
    host: &'static str,
    trace: u8,
    id: u8,
    parent: Option<u8>,
    kind: &'static str,
    start: u64,
    end: u64,
}

fn root(trace: u8, start: u64, end: u64) -> Span {
    Span { host: "a", trace, id: 1, parent: None, kind: "internal", start, end }
}

impl Span {
    fn child(self, id: u8, host: &'static str, start: u64, end: u64) -> Self {
        Self { host, id, parent: Some(self.id), kind: "internal", start, end, ..self }
    }

    /// Returns the span's row as it is at `second`.
    fn row(self, second: u64, origin: &Origin) -> SpanRow {
        SpanRow {
            trace_id: format!("{:032x}", self.trace).into(),
            span_id: format!("{:016x}", self.id).into(),
            parent_id: self.parent.map(|id| format!("{id:016x}").into()),
            name: format!("trace{}", self.trace).into(),
            kind: self.kind.into(),
            start_unix_ns: at(self.start).unix_ns(),
            duration_ns: (second - self.start) * SECOND,
            status: if second < self.end { "open" } else { "ok" }.into(),
            resource: "{}".into(),
            attributes: r#"{"tokens":512}"#.into(),
            ..SpanRow::at(at(second), origin)
        }
    }
}

/// Records ten minutes of two hosts, with a file of each table for every 20 seconds.
fn record(spans: &[Span]) -> Scratch {
    let scratch = Scratch::new();
    for (rank, host) in [(0, "a"), (1, "b")] {
        let origin = &origin("ring", rank);
        let mut tables = Tables::default();
        for second in 1..=600 {
            for span in spans.iter().filter(|span| span.host == host) {
                if span.end == second {
                    tables.spans.push(span.row(second, origin));
                } else if second % 5 == 0 && (span.start..span.end).contains(&second) {
                    tables.open_spans.push(span.row(second, origin));
                }
            }
            if second % 5 == 0 {
                tables
                    .status
                    .push(ProcessRow { run: Some("run".into()), ..status(origin, second) });
            }
            if second % 20 == 0 {
                std::mem::take(&mut tables).save(scratch.dir(), host).unwrap();
            }
        }
    }
    scratch
}

/// Returns each trace's name, its numbers of spans and of open spans, and whether it may have lost some.
#[track_caller]
fn list(path: &Path, flags: &str) -> Value {
    let lines = json_lines(&ask("trace list --json", path, flags).success());
    let keys = ["name", "span_count", "open_spans", "may_have_lost_spans"];
    lines.iter().map(|line| pick(line, &keys)).collect()
}

/// It is from second 241 to second 243.
const WINDOW: &str = "--since 2026-01-31T03:14:01 --until 2026-01-31T03:14:03";

#[test]
fn a_trace_that_touches_the_window_comes_whole() {
    let long = root(1, 30, 500);
    let hung = root(2, 100, 9999);
    let chain = root(3, 240, 242);
    let recording = record(&[
        // None of this trace's spans starts or ends in the window.
        long,
        long.child(2, "b", 31, 32),
        long.child(3, "b", 490, 495),
        hung,
        hung.child(2, "b", 580, 590),
        // Each of these begins after the one before it has ended.
        chain,
        chain.child(2, "b", 249, 270),
        chain.child(3, "a", 277, 330),
        root(4, 238, 240),
        root(5, 244, 246),
    ]);
    let touched =
        json!([["trace1", 3, 0, false], ["trace2", 2, 1, false], ["trace3", 3, 0, false]]);
    assert_eq!(list(recording.dir(), WINDOW), touched);
    assert_eq!(list(recording.dir(), "").as_array().unwrap().len(), 5);
    for command in ["trace show --attributes", "trace analyze --json", "trace export"] {
        let whole =
            ask(command, recording.dir(), "--name trace1 --name trace2 --name trace3").success();
        assert_eq!(ask(command, recording.dir(), WINDOW).success(), whole, "{command}");
        assert!(whole.contains("tokens") || command.contains("analyze"), "{whole}");
    }
}

#[test]
fn only_the_files_near_the_traces_are_opened() {
    let recording = record(&Vec::from_iter(
        (1..60).map(|it| root(it, 10 * u64::from(it), 10 * u64::from(it) + 6)),
    ));
    for &table in Table::ALL {
        spoil_all_but(recording.dir(), table, &files(recording.dir(), table, 230, 256));
    }
    assert_eq!(ask("trace list", recording.dir(), WINDOW).stderr, "");
    assert_eq!(list(recording.dir(), WINDOW), json!([["trace24", 1, 0, false]]));
}

#[test]
fn a_trace_that_may_go_on_beyond_what_was_read_is_marked() {
    let producer = Span { kind: "producer", ..root(1, 241, 242) };
    let early = root(2, 10, 11);
    let called = Span { kind: "server", parent: Some(9), ..root(3, 242, 243) };
    let recording = record(&[
        producer,
        producer.child(2, "b", 500, 501),
        early,
        early.child(2, "b", 241, 243),
        called,
    ]);
    let marked = json!([["trace1", 1, 0, true], ["trace2", 1, 0, true], ["trace3", 1, 0, false]]);
    assert_eq!(list(recording.dir(), WINDOW), marked);
    let whole = json!([["trace2", 2, 0, false], ["trace1", 2, 0, false], ["trace3", 1, 0, false]]);
    assert_eq!(list(recording.dir(), ""), whole);
}

#[test]
fn lost_removed_and_unreadable_spans_mark_the_traces_of_their_time() {
    let long = root(1, 100, 242);
    let spans = [long, long.child(2, "b", 110, 111), root(2, 241, 243), root(3, 300, 301)];
    let marks = |recording: &Scratch, flags| {
        Value::from_iter(
            list(recording.dir(), flags).as_array().unwrap().iter().map(|it| it[3].clone()),
        )
    };

    let lossy = record(&spans);
    let status = status(&origin("ring", 1), 130);
    let loss = LossRow {
        interval_start: status.interval_start,
        what: LossRow::SPANS.into(),
        count: Some(Unsigned(3)),
        ..LossRow::at(status.observed_at, &status.origin())
    };
    Tables { loss: vec![loss], ..Tables::default() }.save(lossy.dir(), "b").unwrap();
    assert_eq!(marks(&lossy, ""), json!([true, false, false]));
    assert_eq!(marks(&lossy, WINDOW), json!([true, false]));
    assert!(
        ask("trace list", lossy.dir(), "").stderr.contains("3 older spans have been overwritten")
    );

    let pruned = record(&spans);
    note_removed(pruned.dir(), "b", 120, None);
    assert_eq!(marks(&pruned, WINDOW), json!([true, false]));

    let damaged = record(&spans);
    let file = &files(damaged.dir(), Table::Spans, 111, 111)[0];
    std::fs::write(file, "garbage").unwrap();
    assert_eq!(marks(&damaged, WINDOW), json!([true, false]));
    let named = format!("{}: damaged", file.display());
    assert!(ask("trace list", damaged.dir(), WINDOW).stderr.contains(&named));
    assert!(ask("trace list", damaged.dir(), "").failure(3).contains(&named));
}

#[test]
fn roots_from_two_attempts_mix_runs() {
    let scratch = Scratch::new();
    let mut tables = Tables::default();
    for attempt in 0..2 {
        let origin = &origin("ring", attempt);
        let span = Span { id: attempt as u8 + 1, ..root(1, 241, 242) };
        tables.spans.push(span.row(242, origin));
        let run = Some("run".into());
        tables.status.push(ProcessRow { run, attempt: Some(attempt), ..status(origin, 245) });
    }
    tables.save(scratch.dir(), "a").unwrap();
    for flags in ["", WINDOW] {
        let lines = json_lines(&ask("trace list --json", scratch.dir(), flags).success());
        assert_eq!(lines[0]["mixes_runs"], true);
    }
}

#[test]
fn the_memory_limit_counts_only_the_windows_traces() {
    let recording = record(&Vec::from_iter(
        (1..250).map(|it| root(it, 2 * u64::from(it), 2 * u64::from(it) + 1)),
    ));
    let limited = |flags: &str| {
        let mut command = ringtap();
        command.args(["trace", "list"]).arg(recording.dir()).args(flags.split_whitespace());
        run(command.env("RINGTAP_TRACE_MEMORY", "20000"))
    };
    let refused = limited("");
    assert_eq!(refused.stdout, "");
    assert!(refused.failure(3).contains("RINGTAP_TRACE_MEMORY"));
    assert!(limited(WINDOW).success().contains("trace121"));
}

#[test]
fn a_window_selects_traces_from_rings_and_trace_files() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let tracer = Tracer::create(&Options::new().path(&ring)).unwrap();
    drop(tracer.span("earlier", "", None));
    let whole = tracer.span("across", "", None);
    drop(whole.child("part", ""));
    std::thread::sleep(std::time::Duration::from_millis(100));
    drop(whole);
    let file = scratch.path("traces.json");
    std::fs::write(&file, ask("trace export", &ring, "").success()).unwrap();

    let across = &json_lines(&ask("trace list --json --name across", &file, "").success())[0];
    let start =
        ringtap_analysis::parse_time(across["started_at"].as_str().unwrap(), std::time::UNIX_EPOCH);
    let since = ringtap_model::time::unix_ns(start.unwrap()) + across["total_ns"].as_u64().unwrap()
        - 50_000_000;
    for path in [&ring, &file] {
        assert_eq!(list(path, &format!("--since {since}")), json!([["across", 2, 0, false]]));
        assert_eq!(list(path, "--until 1h"), json!([]));
    }
}
