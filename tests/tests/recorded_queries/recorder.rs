//! A real recorder's recording gives the answers that its rings gave.

use std::path::Path;

use ringtap_core::Layout;
use ringtap_tests::{
    NixlRing, Running, Scratch, hung_workload, json_lines, pick, ring_with, ringtap, run,
    wait_until, workload,
};
use serde_json::{Value, json};

use crate::{ask, stats};

const EVENT_KEYS: &[&str] =
    &["source", "category", "event_name", "count", "sum", "min", "max", "p50", "p99", "lost"];
const KERNEL_KEYS: &[&str] = &[
    "source",
    "kernel_id",
    "row_name",
    "executions",
    "failed",
    "in_flight",
    "total_ns",
    "min_ns",
    "max_ns",
    "p50_ns",
    "p99_ns",
    "bytes_allocated",
    "bytes_in_use",
    "peak_bytes",
    "messages",
    "anomalies",
];

/// Returns what `stats` and `trace` say that does not change while the writers are idle.
fn answers(path: &Path) -> Vec<Vec<Value>> {
    let lines = json_lines(&ask("stats --json", path, "").success());
    let of_type = |kind: &str, keys: &[&str]| {
        Vec::from_iter(
            lines.iter().filter(|line| line["type"] == kind).map(|line| pick(line, keys)),
        )
    };
    let traces = json_lines(&ask("trace list --json", path, "").success());
    let trace_keys = [
        "trace_id",
        "name",
        "service",
        "status",
        "span_count",
        "open_spans",
        "may_have_lost_spans",
    ];
    vec![
        of_type("event", EVENT_KEYS),
        of_type("kernel", KERNEL_KEYS),
        of_type("value", &["ring", "name", "value"]),
        of_type("open_execution", &["ring", "name", "thread_id", "thread_name", "at_least"]),
        of_type(
            "device",
            &["ring", "device", "executions", "failed", "in_flight", "bytes_in_use", "kernels"],
        ),
        traces.iter().map(|line| pick(line, &trace_keys)).collect(),
    ]
}

#[test]
fn a_whole_recording_has_what_its_rings_have() {
    let (rings, recording) = (Scratch::new(), Scratch::new());
    let _hung = hung_workload(&rings.path("hung"), &[]);
    let device = Running::start(workload("streams", &rings.path("device")).arg("hang"));
    wait_until("the device hangs", || !device.stdout().is_empty());
    let _lossy = ring_with(&rings.path("lossy"), 16, (0..40).map(|it| u64::MAX / 1000 - it));
    let nixl = NixlRing::create(&rings.path("nixl"), Layout::V2, 16);
    nixl.push(0..10);
    let of_rings = answers(rings.dir());
    assert!(of_rings.iter().all(|lines| !lines.is_empty()), "{of_rings:?}");

    let mut command = ringtap();
    command.arg("record").arg(rings.dir()).arg("--output").arg(recording.dir());
    run(command.args(["--interval=20ms", "--idle-exit=200ms"])).success();
    for (recorded, original) in answers(recording.dir()).iter().zip(&of_rings) {
        assert_eq!(recorded, original);
    }
    let running = &stats(recording.dir(), "device", "")[0]["running"];
    assert_eq!(running[0]["display_name"], "spin");
    let rows = ask("dump --event agent_rx_bytes --last 1", recording.dir(), "").success();
    assert!(rows.ends_with("TRANSFER,agent_rx_bytes,9,,nixl\n"), "{rows}");
}

#[test]
fn the_periods_of_a_live_writer_add_up_to_all_that_it_wrote() {
    let (rings, recording) = (Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("ring"), 1024, []);
    let mut command = ringtap();
    command.arg("record").arg(rings.dir()).arg("--output").arg(recording.dir());
    let recorder = Running::start(command.args(["--interval=20ms", "--flush-every=100ms"]));
    let rows = || ask("dump", recording.dir(), "").stdout.matches("agent_rx_bytes").count();
    for round in 1..=3 {
        ringtap_tests::emit(&mut writer, 1..=100);
        wait_until("the rows are published", || rows() == 100 * round);
    }
    ringtap_tests::emit(&mut writer, 1..=100);
    drop(writer);
    wait_until("the last rows are published", || rows() == 400);
    recorder.terminate().success();

    assert_eq!(
        pick(&stats(recording.dir(), "event", "")[0], &["count", "sum"]),
        json!([400, 20_200])
    );
    let periods = stats(recording.dir(), "event", "--every 30ms");
    assert!(periods.len() >= 3, "{periods:?}");
    assert_eq!(periods.iter().map(|line| line["sum"].as_u64().unwrap()).sum::<u64>(), 20_200);
}
