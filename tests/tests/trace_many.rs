//! `ringtap trace` with many traces or ranks: filters, order, the summary and attributes.

use ringtap_tests::{Finished, Scratch, json_lines, pick, ringtap, run};
use ringtap_writer::trace::SpanStatus;
use ringtap_writer::{Options, Tracer};
use serde_json::json;

fn trace(scratch: &Scratch, words: &str) -> Finished {
    run(ringtap().arg("trace").args(words.split(' ')).arg(scratch.dir()))
}

/// Requests 1 to 40, each of which decodes for 100 µs plus its number. Requests 7 and 30 first spend
/// 900 µs in a queue. Request 5 fails, and so does only the decoding of request 9.
fn requests() -> Scratch {
    let scratch = Scratch::new();
    let options = Options::new().path(scratch.path("ring"));
    let tracer =
        Tracer::create(&options.tracing(|tracing| tracing.service = "llm".into())).unwrap();
    for number in 1..=40u64 {
        let start = number * 10_000_000;
        let dequeued = start + if [7, 30].contains(&number) { 900_000 } else { 10_000 };
        let end = dequeued + (100 + number) * 1000;
        let status = |failing| if number == failing { SpanStatus::Error } else { SpanStatus::Ok };
        let mut request = tracer.span_for(&number.to_string(), "request", "");
        request.set_attribute("prompt", "two\nlines\x1b[2J");
        request.child("queue", "").set_times(start, dequeued);
        let mut decode = request.child("decode", "");
        decode.set_attribute("tokens", number);
        decode.record_event("first token", &[("cached", true.into())]);
        decode.set_times(dequeued, end);
        decode.finish(status(9), None);
        request.set_times(start, end);
        request.finish(status(5), None);
    }
    scratch
}

#[test]
fn traces_are_filtered_then_sorted_and_then_limited() {
    let scratch = requests();
    for (flags, expected) in [
        ("--sort duration --limit 3", "30 7 40"),
        ("--min-duration 150us", "7 30 40"),
        ("--max-duration 112us", "1 2"),
        ("--min-duration 1ms --last 1", "30"),
        ("--last 3 --sort duration", "40 39 38"),
        ("--status error,timeout", "5"),
        ("--status failed", "5 9"),
        ("--status incomplete", ""),
        ("--sort status --limit 3", "5 9 1"),
        ("--name request --limit 1", "1"),
        ("--name decode", ""),
    ] {
        let lines = json_lines(&trace(&scratch, &format!("list --json {flags}")).success());
        let ids = Vec::from_iter(lines.iter().map(|line| line["correlation_id"].as_str().unwrap()));
        assert_eq!(ids.join(" "), expected, "{flags}");
    }
    assert!(trace(&scratch, "list --min-duration 1h").stderr.contains("no traces selected, of 40"));
    assert!(trace(&scratch, "list --status slow").failure(2).contains("partial_failure"));
    let exported = json_lines(&trace(&scratch, "export --format zipkin --status error").success());
    assert_eq!(exported[0].as_array().unwrap().len(), 3);
}

#[test]
fn the_summary_names_the_stage_that_the_slowest_traces_spend_more_on() {
    let scratch = requests();
    let [summary] = &json_lines(&trace(&scratch, "analyze --summary --json").success())[..] else {
        panic!("one operation")
    };
    assert_eq!(
        pick(summary, &["name", "service", "traces", "failed"]),
        json!(["request", "llm", 40, 2])
    );
    assert_eq!(pick(&summary["durations"], &["p50_ns", "max_ns"]), json!([131_000, 1_030_000]));
    assert_eq!(
        pick(&summary["stages"][0], &["name", "typical_ns", "slowest_ns"]),
        json!(["queue", 10_000, 900_000])
    );
    let text = trace(&scratch, "analyze --summary").success();
    let queue = text.lines().find(|line| line.starts_with("queue")).unwrap();
    assert!(queue.ends_with("+890µs") && text.lines().count() < 10, "{text}");
}

#[test]
fn many_analyses_come_with_a_pointer_to_the_summary() {
    let scratch = requests();
    let each = trace(&scratch, "analyze");
    assert!(each.stderr.contains("40 traces; --summary"), "{}", each.stderr);
    assert_eq!(each.success().matches("ON THE CRITICAL PATH").count(), 40);
    assert_eq!(json_lines(&trace(&scratch, "analyze --json").success()).len(), 40);
    for flags in ["--each", "--last 20"] {
        assert_eq!(trace(&scratch, &format!("analyze {flags}")).stderr, "");
    }
}

#[test]
fn attributes_and_events_are_printed_under_their_spans_as_text() {
    let scratch = requests();
    assert!(!trace(&scratch, "show --trace 7").success().contains("prompt"));
    let shown = trace(&scratch, "show --trace 7 --attributes").success();
    let lines = Vec::from_iter(shown.lines().map(str::trim));
    assert_eq!((lines[3], lines[6]), (r"prompt = two\nlines\x1b[2J", "tokens = 7"), "{shown}");
    assert!(
        lines[7].starts_with("event first token at +") && lines[7].ends_with(": cached = true")
    );
}

#[test]
fn the_rings_of_a_job_name_its_late_rank() {
    let scratch = Scratch::new();
    for rank in 0..3 {
        let options = Options::new().path(scratch.path(format!("rank{rank}"))).rank(rank, 3);
        let tracer = Tracer::create(&options).unwrap();
        let arrival = if rank == 1 { 1900 } else { 1100 };
        let mut step = tracer.span_for("step-1", "step", "");
        step.child("compute", "").set_times(1000, arrival);
        step.child("all_reduce", "").set_times(arrival, 2000);
        step.set_times(1000, 2000);
    }
    let text = trace(&scratch, "analyze").success();
    let worst = Vec::from_iter(text.lines().nth(2).unwrap().split_whitespace());
    assert_eq!(worst, ["compute", "1", "900ns", "90%", "1"], "{text}");
    assert!(text.contains("rank 1 keeps the others waiting in all_reduce for 80%"), "{text}");
}
