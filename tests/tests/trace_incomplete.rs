//! What `ringtap trace` says of traces that are open, have lost spans, or mix runs.

use std::path::Path;

use ringtap_tests::{Running, Scratch, json_lines, open, ringtap, run, workload};
use ringtap_writer::trace::{SpanKind, SpanStatus};
use ringtap_writer::{Options, Tracer};

fn trace(words: &[&str], path: &Path) -> String {
    run(ringtap().arg("trace").args(words).arg(path)).success()
}

/// Returns how long `backward` is shown as open, after checking that the timeline agrees, and that the
/// span is on the critical path and in every export.
fn open_ns(path: &Path) -> u64 {
    let ring = open(path);
    let spans = ring.spans().unwrap().unwrap().spans;
    let end = ring.timeline().unwrap().unwrap().end_unix_ns;
    let still_open = spans.iter().filter(|span| span.status == SpanStatus::Open);
    assert_eq!(Vec::from_iter(still_open.map(|span| span.end_unix_ns)), [end; 2]);
    let ns = spans.iter().find(|span| span.name == "backward").unwrap().duration_ns();

    let analysis = json_lines(&trace(&["analyze", "--json"], path)).remove(0);
    let last = analysis["critical_path"].as_array().unwrap().last().unwrap();
    assert!(last["name"] == "backward" && last["exclusive_ns"] == ns, "{analysis}");
    for format in ["otlp-json", "zipkin", "jaeger", "perfetto"] {
        assert!(trace(&["export", "--format", format], path).contains("\"backward\""), "{format}");
    }
    ns
}

#[test]
fn an_open_span_lasts_until_the_last_sign_of_life() {
    for then in ["mark", "value", "event", "exit", "copy", "nothing"] {
        let scratch = Scratch::new();
        let mut path = scratch.path("ring");
        let writer = Running::start(workload("spans-stuck", &path).arg(then));
        if then == "exit" {
            writer.finish().failure(1);
        } else {
            writer.wait_for_stdout("stuck\n");
            if then == "copy" {
                open(&path).save_snapshot(&scratch.path("copy"), false).unwrap();
                path = scratch.path("copy");
            }
            writer.kill();
        }
        if then == "nothing" {
            assert_eq!(open_ns(&path), 0);
            let shown = trace(&["show"], &path);
            assert!(
                shown.lines().any(|it| it.starts_with("*   backward") && it.contains(" 0+ ")),
                "{shown}"
            );
        } else {
            assert!(open_ns(&path) > 1_000_000, "{then}");
        }
    }
}

fn tracer(scratch: &Scratch, name: &str, max_lanes: u32) -> Tracer {
    let options = Options::new().path(scratch.path(name)).max_lanes(max_lanes);
    Tracer::create(&options.tracing(|tracing| tracing.log_bytes = 1 << 16)).unwrap()
}

fn wrap_log(tracer: &Tracer) {
    for _ in 0..2000 {
        drop(tracer.span("other work", "", None));
    }
}

/// Returns the correlation ids of the traces that `trace list` marks with `key`.
fn marked(key: &str, path: &Path) -> Vec<String> {
    let lines = json_lines(&trace(&["list", "--json"], path));
    let marked = lines.iter().filter(|line| line[key].as_bool().unwrap());
    marked.filter_map(|line| Some(line["correlation_id"].as_str()?.into())).collect()
}

#[test]
fn only_traces_that_began_before_the_log_lost_a_span_are_marked() {
    for max_lanes in [0, 4] {
        let scratch = Scratch::new();
        let tracer = tracer(&scratch, "ring", max_lanes);
        let long = tracer.span_for("long", "request", "");
        // The thread's lane wraps, while this thread's lane keeps all its spans.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                drop(long.child("lost", ""));
                wrap_log(&tracer);
            });
        });
        drop(tracer.span_for("whole", "request", "").child("kept", ""));
        drop(long);
        assert_eq!(marked("may_have_lost_spans", scratch.dir()), ["long"]);
        for command in ["list", "show", "analyze"] {
            let warns = |id| {
                trace(&[command, "--trace", id], scratch.dir()).contains("may have lost spans")
            };
            assert!(warns("long") && !warns("whole"), "{command}");
        }
        let analysis = json_lines(&trace(&["analyze", "--json", "--trace=long"], scratch.dir()));
        assert_eq!(analysis[0]["problems"][0]["kind"], "may_have_lost_spans");
    }
}

#[test]
fn a_loss_marks_the_traces_of_other_rings_only_if_they_could_have_reached_it() {
    let scratch = Scratch::new();
    let [front, back, apart] = ["front", "back", "apart"].map(|name| tracer(&scratch, name, 4));
    let request = |id| {
        let root = front.span_for(id, "request", "");
        drop(back.span("work", "", Some(root.context())));
    };
    request("old");
    drop(apart.span_for("unrelated", "request", ""));
    apart.span_for("unanswered", "call", "").set_kind(SpanKind::Client);
    wrap_log(&back);
    request("new");
    assert_eq!(marked("may_have_lost_spans", scratch.dir()), ["old", "unanswered"]);
}

/// Returns whether two processes' trace is said to mix runs. Each has a root's name and its variables.
fn mix_runs(processes: [(&str, &[(&str, &str)]); 2], at_once: bool) -> bool {
    let scratch = Scratch::new();
    let mut running = Vec::new();
    for ((name, variables), ring) in processes.into_iter().zip(["first", "second"]) {
        let mut command = workload("spans-root", &scratch.path(ring));
        let mut process = Running::start(command.arg(name).envs(variables.iter().copied()));
        process.wait_for_stdout("recorded\n");
        if at_once {
            running.push(process);
        } else {
            process.close_input();
            process.finish().success();
        }
    }
    for mut process in running {
        process.close_input();
        process.finish().success();
    }
    let is_marked = marked("mixes_runs", scratch.dir()) == ["req-7"];
    let shown = run(ringtap().args(["trace", "show"]).arg(scratch.dir()));
    assert_eq!(shown.stderr.contains("the same correlation id, such as req-7"), is_marked);
    assert_eq!(shown.success().contains("warning: separate runs"), is_marked);
    is_marked
}

#[test]
fn a_correlation_id_that_two_runs_used_is_told_from_one_that_processes_share() {
    let run = ("RINGTAP_RUN", "job");
    let rank = |rank| [run, ("RANK", rank), ("WORLD_SIZE", "2")];
    assert!(mix_runs([("step", &[]), ("step", &[])], false));
    assert!(mix_runs([("step", &rank("0")), ("step", &rank("0"))], false));
    assert!(mix_runs([("a", &[run]), ("b", &[run, ("TORCHELASTIC_RESTART_COUNT", "1")])], true));

    assert!(!mix_runs([("step", &[]), ("step", &[])], true));
    assert!(!mix_runs([("prefill", &[]), ("decode", &[])], false));
    assert!(!mix_runs([("step", &rank("0")), ("step", &rank("1"))], false));
    assert!(!mix_runs([("step", &[run]), ("step", &[run])], false));
}
