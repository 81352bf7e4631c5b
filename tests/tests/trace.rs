//! `ringtap trace`. `tools/interop` sends each format to its real receiver.

use std::os::unix::fs::FileExt;
use std::path::Path;

use ringtap_core::extension::{Extension, Section, read_at};
use ringtap_core::spans::SpanHeaderWord;
use ringtap_tests::{Running, Scratch, json_lines, open, ringtap, run, run_with_input, workload};
use ringtap_writer::trace::SpanContext;
use ringtap_writer::{Options, Tracer};
use serde_json::{Value, json};

fn trace(words: &[&str], path: &Path) -> String {
    run(ringtap().arg("trace").args(words).arg(path)).success()
}

fn critical_path(analysis: &str) -> Value {
    let steps = json_lines(analysis).remove(0)["critical_path"].take();
    steps
        .as_array()
        .unwrap()
        .iter()
        .map(|step| json!([step["name"], step["exclusive_ns"]]))
        .collect()
}

/// A request of 1,000 ns in one ring, and work from 200 to 900 within it in another.
fn two_processes(scratch: &Scratch, wall_clock_step_ns: u64) {
    let [front, back] = ["front", "back"]
        .map(|name| Tracer::create(&Options::new().path(scratch.path(name))).unwrap());
    let mut request = front.span_for("req-7", "request", "");
    request.set_times(1000, 2000);
    let mut work = back.span(
        "work\x1b[2J",
        "gpu0",
        SpanContext::from_traceparent(&request.context().traceparent()),
    );
    work.set_times(1200 + wall_clock_step_ns, 1900 + wall_clock_step_ns);
    drop((work, request));
    let file =
        std::fs::OpenOptions::new().read(true).write(true).open(scratch.path("back")).unwrap();
    let section =
        Extension::read(&file, u64::MAX, 32_768).unwrap().unwrap().section(Section::SPANS).unwrap();
    let at = section.offset + 8 * SpanHeaderWord::EpochOffsetNs as u64;
    let front_epoch = open(&scratch.path("front")).spans().unwrap().unwrap().epoch;
    assert!(read_at::<u64>(&file, at).unwrap().abs_diff(front_epoch.offset_ns) < 1_000_000);
    file.write_all_at(&(front_epoch.offset_ns + wall_clock_step_ns).to_le_bytes(), at).unwrap();
}

#[test]
fn spans_of_two_processes_join_and_survive_a_round_trip_through_a_file() {
    let (scratch, out) = (Scratch::new(), Scratch::new());
    two_processes(&scratch, 0);
    let analysis = trace(&["analyze", "--json", "--trace=req-7"], scratch.dir());
    assert_eq!(critical_path(&analysis), json!([["request", 300], ["work\x1b[2J", 700]]));
    trace(&["export", "-o", out.path("t.json").to_str().unwrap()], scratch.dir());
    assert_eq!(trace(&["analyze", "--json"], out.dir()), analysis);
    let listed = json_lines(&trace(&["list", "--json"], scratch.dir()));
    assert!(
        listed.len() == 1 && listed[0]["correlation_id"] == "req-7" && listed[0]["span_count"] == 2
    );
    for command in ["list", "show", "analyze", "export"] {
        assert!(!trace(&[command], scratch.dir()).contains('\x1b'));
    }
    assert!(trace(&["show"], scratch.dir()).contains("700ns  ·····█████████████████··"));
    assert!(
        run(ringtap().args(["trace", "show", "--trace=other"]).arg(scratch.dir()))
            .failure(1)
            .contains("no trace has")
    );
    run(ringtap().args(["trace", "export", "-o"]).arg(scratch.path("front")).arg(scratch.dir()))
        .failure(2);
}

#[test]
fn processes_line_up_though_the_wall_clock_was_stepped_between_their_starts() {
    let scratch = Scratch::new();
    two_processes(&scratch, 3_600_000_000_000);
    let traces = json_lines(&trace(&["list", "--json"], scratch.dir()));
    assert!(traces[0]["total_ns"].as_u64() < Some(20_000), "{traces:?}");
}

#[test]
fn after_a_kill_the_span_that_hung_ten_laps_ago_is_shown_open() {
    let scratch = Scratch::new();
    let writer = Running::start(
        workload("spans-hung", &scratch.path("ring")).env("RINGTAP_SPAN_LOG", "64K"),
    );
    writer.wait_for_stdout("hung\n");
    writer.kill();
    let shown = run(ringtap().args(["trace", "show", "--trace=req-7"]).arg(scratch.dir()));
    assert!(shown.stderr.contains("older spans have been overwritten"), "{}", shown.stderr);
    let shown = shown.success();
    let line = |name| shown.lines().find(|line| line.contains(name)).unwrap();
    assert!(
        line("request").ends_with("open") && line("all_reduce  gpu3").ends_with("open"),
        "{shown}"
    );
    assert!(line("matmul").ends_with("error: out of memory"), "{shown}");
    let stored = open(&scratch.path("ring")).spans().unwrap().unwrap();
    assert!(stored.lost >= 10 * stored.spans.len() as u64);
    assert!(stored.spans.iter().any(|span| span.attributes == [("bytes".into(), 4096.into())]));
}

#[test]
fn ids_differ_after_a_fork() {
    let scratch = Scratch::new();
    let printed = run(&mut workload("spans-fork", &scratch.path("ring"))).success();
    let ids = std::collections::HashSet::<_>::from_iter(
        printed.lines().flat_map(|line| line.split('-').skip(1).take(2)),
    );
    assert_eq!(ids.len(), 6, "{printed}");
    assert_eq!(open(&scratch.path("ring")).spans().unwrap().unwrap().spans.len(), 2);
}

#[test]
fn other_peoples_json_is_read_however_it_is_spelled() {
    let root = json!({"resourceSpans": [{"scopeSpans": [{"spans": [{
        "traceId": "0000000000000000000000000000ABCD", "spanId": "0000000000000001", "name": "root",
        "startTimeUnixNano": "100", "endTimeUnixNano": "200", "kind": 2,
    }]}]}]});
    let child = json!({"resource_spans": [{"scope_spans": [{"spans": [{
        "trace_id": "AAAAAAAAAAAAAAAAAACrzQ==", "span_id": "AAAAAAAAAAI=", "parent_span_id": "AAAAAAAAAAE=",
        "name": "child", "start_time_unix_nano": 120, "end_time_unix_nano": 150, "kind": "SPAN_KIND_CLIENT",
        "attributes": [{"key": "device.id", "value": {"intValue": 3}}, {"key": "x", "value": {"arrayValue": {}}}],
    }]}]}]});
    let analyze =
        |input: String| run_with_input(ringtap().args(["trace", "analyze", "--json", "-"]), input);
    for input in [
        format!("{root}\n{{\"resourceLogs\":[]}}\n{child}\n"),
        format!("\u{feff}{root:#}{child:#}"),
    ] {
        let analysis = analyze(input).success();
        assert_eq!(critical_path(&analysis), json!([["root", 70], ["child", 30]]));
        assert_eq!(json_lines(&analysis)[0]["devices"][0]["device_id"], "3");
    }
    let cut = analyze(format!("{root}\n{{\"resourceSpans\":["));
    assert_eq!(critical_path(&cut.stdout), json!([["root", 100]]));
    assert!(cut.stderr.contains("skipped 1 bad line (at line 2"), "{}", cut.stderr);
    cut.success();
    assert!(
        analyze(root.to_string().replace("ABCD", "0000"))
            .failure(3)
            .contains("\"root\" has no valid traceId")
    );
    assert!(analyze("{\"rows\": []}".into()).failure(3).contains("no resourceSpans"));
}
