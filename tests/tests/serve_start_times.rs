//! In OTLP, a total that a restarted server reads again keeps its start time.

use std::time::Duration;

use ringtap_tests::collector::{Answer, Collector};
use ringtap_tests::{Running, Scratch, Serve, crash, open, ring_with, workload};
use ringtap_writer::{Kernels, Options};
use serde_json::Value;

/// Runs a server until its page has `series`, and returns the metrics of its last push.
fn push(scratch: &Scratch, flags: &[&str], series: &str) -> Vec<Value> {
    let collector = Collector::start(&[Answer::Accept]);
    let mut command = Serve::command(scratch.dir());
    command.args(["--otlp-interval=1h", "--otlp-timeout=100s"]).args(flags);
    let serve = Serve::start_with(command.envs(collector.variables("METRICS")));
    serve.wait_for(series, 1.0);
    serve.process.terminate().success();
    let metrics = |request: Value| {
        request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"].as_array().unwrap().clone()
    };
    collector.accepted().into_iter().flat_map(metrics).collect()
}

/// Returns the start time of a counter or a histogram that has only one.
#[track_caller]
fn start(metrics: &[Value], name: &str) -> u64 {
    let metric = metrics.iter().find(|metric| metric["name"] == name).expect(name);
    let data = metric.get("sum").unwrap_or(&metric["histogram"]);
    data["dataPoints"][0]["startTimeUnixNano"].as_str().unwrap().parse().unwrap()
}

fn started(scratch: &Scratch) -> u64 {
    open(&scratch.path("ring")).identity().unwrap().started_unix_ns
}

#[test]
fn totals_in_a_ring_start_with_the_ring_and_counts_of_rows_with_the_server() {
    let scratch = Scratch::new();
    let writer = Running::start(workload("streams", &scratch.path("ring")).arg("hang"));
    writer.wait_for_stdout("\n");
    let metrics = push(&scratch, &[], "ringtap_rings");
    for name in [
        "ringtap_kernel_executions_total",
        "ringtap_kernel_duration_seconds",
        "ringtap_device_busy_seconds_total",
        "ringtap_device_kernel_executions_total",
        "ringtap_ring_missed_records_total",
    ] {
        assert_eq!(start(&metrics, name), started(&scratch), "{name}");
    }
    assert!(start(&metrics, "ringtap_ring_events_total") > started(&scratch));
}

#[test]
fn so_do_a_crash_and_the_overflow() {
    let scratch = Scratch::new();
    crash(&scratch.path("ring"), 1);
    let metrics = push(&scratch, &[], r#"ringtap_ring_writer_crashes_total{ring="ring"}"#);
    assert_eq!(start(&metrics, "ringtap_ring_writer_crashes_total"), started(&scratch));

    let scratch = Scratch::new();
    let kernels = Kernels::create(&Options::new().path(scratch.path("ring"))).unwrap();
    kernels.kernel("k").record(Duration::ZERO, true);
    let metrics = push(&scratch, &["--max-series=30"], "ringtap_rings");
    assert_eq!(start(&metrics, "ringtap_kernel_executions_total"), started(&scratch));
}

#[test]
fn evictions_start_with_the_first_of_them() {
    let scratch = Scratch::new();
    (1..=3).for_each(|value| drop(ring_with(&scratch.path("ring"), 16, [value])));
    let name = "ringtap_evicted_rings_total";
    let [first, restarted] = [(); 2].map(|()| start(&push(&scratch, &[], name), name));
    assert_eq!(first, restarted);
}
