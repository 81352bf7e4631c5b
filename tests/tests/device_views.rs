//! Devices in `timeline`, `stats`, `serve` and the summary of `run`. `tools/interop` checks `top`, Perfetto
//! and Python.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use ringtap_analysis::{DeviceSummary, Intervals, RollingWindow, find_stragglers, summarize};
use ringtap_reader::{Access, Error, Notice, ReadOptions, Rows, Sources, Until};
use ringtap_tests::{
    ODD_NAME, Running, Scratch, Serve, json_lines, open, pick, ringtap, run, wait_until, workload,
};
use ringtap_writer::device::{Work, now_ns};
use ringtap_writer::{Kernels, Options};
use serde_json::{Value, json};

const GEMM: &str = "_ZN4blas4gemmIfEEvPT_";
const MS: u64 = 1_000_000;

fn hung(ring: &Path) -> Running {
    let writer = Running::start(workload("streams", ring).arg("hang"));
    writer.wait_for_stdout("hung\n");
    writer
}

fn create(ring: &Path) -> Kernels {
    Kernels::create(&Options::new().path(ring)).unwrap()
}

fn print(command: &str, path: &Path) -> String {
    run(ringtap().args(command.split(' ')).arg(path)).success()
}

fn of_type(command: &str, path: &Path, kind: &str, keys: &[&str]) -> Value {
    let lines = json_lines(&print(command, path));
    lines.iter().filter(|line| line["type"] == kind).map(|line| pick(line, keys)).collect()
}

/// Checks that `text` has each of `parts`, whatever the number of spaces between its words.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n");
    let unaligned = String::from_iter(lines);
    for part in parts {
        assert!(unaligned.contains(part), "no {part:?} in:\n{text}");
    }
}

fn device_of(ring: &Path) -> DeviceSummary {
    DeviceSummary::read(&open(ring), "ring", &[]).unwrap().remove(0)
}

#[test]
fn the_timeline_has_every_execution_live_after_a_kill_and_in_copies() {
    let [scratch, copies] = [Scratch::new(), Scratch::new()];
    let ring = scratch.path("ring");
    let check = |path: &Path, is_live: bool| {
        let executions = |keys| of_type("timeline --json", path, "device_execution", keys);
        assert_eq!(
            executions(&["stream", "display_name", "operation", "bytes", "status", "host_range"]),
            json!([
                [1, "copy_host_to_device", "copy", 4096, "ok", "forward"],
                [1, "fill_memory", "fill", 512, "ok", "forward"],
                [1, "blas::gemm<float>", "kernel", null, "ok", "forward"],
                [2, "sort", "kernel", null, "ok", "forward"],
                [2, "scan", "kernel", null, "ok", "forward"],
                [2, "sum", "kernel", null, "failed", "forward"],
                [2, "replayed", "kernel", null, "ok", null],
                [1, ODD_NAME, "kernel", null, "unobserved", "step"],
                [1, "spin", "kernel", null, "running", "backward"],
                [1, "update", "kernel", null, "launched", "backward"],
            ])
        );
        let more = executions(&["name", "direction", "thread_name", "duration_ns", "at_least"]);
        assert_eq!(more[0], json!(["copy_host_to_device", "host_to_device", "trainer", MS, false]));
        assert_eq!(more[2], json!([GEMM, null, "trainer", 6 * MS, false]));
        assert_eq!(more[6], json!(["replayed", null, null, 2 * MS, false]));
        assert_eq!(more[7], json!([ODD_NAME, null, "trainer", null, false]));
        assert_eq!(more[8][4], !is_live);
        let keys = ["device", "reports_starts", "dropped_records"];
        assert_eq!(of_type("timeline --json", path, "device", &keys), json!([["npu:0", true, 3]]));
        assert_eq!(of_type("stats --json", path, "device", &["executions"]), json!([[7]]));
    };
    let writer = hung(&ring);
    check(&ring, true);
    for name in ["copy", "copy.tar.zst"] {
        let from = if name == "copy" { &ring } else { scratch.dir() };
        run(ringtap().arg("snapshot").arg(from).arg(copies.path(name))).success();
        check(&copies.path(name), false);
    }
    writer.kill();
    check(&ring, false);

    let text = print("timeline", &ring);
    assert!(!text.contains('\x1b'), "{text}");
    assert_has(
        &text,
        &[
            "note: the profiler of npu:0 dropped 3 record(s)",
            "\ndevice npu:0 stream 1 was running spin\n",
            "\ndevice npu:0 stream 2 had nothing open\n",
            "1.00ms 4.00KiB",
            "(trainer) forward blas::gemm<float>\n",
            "kernel unobserved - - -",
            "\n- kernel ok - 2.00ms - - replayed\n",
        ],
    );
    assert_eq!(
        of_type("timeline --json --last 0", &ring, "device_execution", &["status"]),
        json!([["running"], ["launched"]])
    );
    assert_eq!(of_type("timeline --json --last 1", &ring, "ring", &["omitted"]), json!([[6]]));
}

#[test]
fn the_timeline_states_its_loss_and_names_a_range_that_last_leaves_out() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = create(&ring);
    let device = kernels.device("gpu");
    (0..9000).for_each(|_| device.launch(0, "old").finish(true));
    let range = kernels.time("forward");
    let _open = Vec::from_iter((0..4100).map(|_| device.launch(0, "queued")));
    drop(range);
    let keys = ["launches_overwritten", "launches_missed"];
    let loss = of_type("timeline --json --last 0", &ring, "ring", &keys);
    assert_eq!(loss, json!([[9000 - 4096, 4]]));
    assert_has(
        &print("timeline --last 0", &ring),
        &[
            "note: 4904 older execution(s) on devices were overwritten",
            "note: 4 launch(es) on devices found no room",
            "device gpu stream 0 has not reported the end of queued\n",
            " forward queued\n4,086 later launches are open too",
        ],
    );
}

#[test]
fn stats_and_the_summary_of_run_count_overlaps_once() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let inner = workload("streams", &ring);
    let mut launcher = ringtap();
    launcher.arg("run").arg("--").arg(inner.get_program()).args(["streams", "exit"]);
    launcher.env("RINGTAP_DIR", scratch.dir()).env("RINGTAP_NAME", "ring");
    let finished =
        run(launcher.env("RINGTAP_HOOK_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/hooks")));
    let summary = finished.stderr.clone();
    finished.success();

    let keys =
        ["busy_ns", "window_ns", "busy_share", "failed", "unobserved", "peak_bytes", "kernels"];
    let device = &of_type("stats --json", &ring, "device", &keys)[0];
    let window_ns = device[1].as_u64().unwrap();
    assert!(device[0] == 10 * MS && window_ns >= 12 * MS, "{device}");
    assert!((device[2].as_f64().unwrap() - (10 * MS) as f64 / window_ns as f64).abs() < 1e-9);
    assert_eq!([&device[3], &device[4], &device[5]], [1, 1, 1 << 20]);
    let keys = ["kernel_id", "display_name", "total_ns"];
    assert_eq!(pick(&device[6][0], &keys), json!([GEMM, "blas::gemm<float>", 6 * MS]));

    let top = "DEVICE KERNEL\n6.00ms 31.6% 1 0 6.00ms - blas::gemm<float>\n5.00ms 26.3% ";
    assert_has(&summary, &[top, "\nnpu:0 ", " 7 1 1 3 1.00MiB 1.00MiB\n", " forward\n"]);
    assert_eq!(summary.matches("gemm").count(), 1, "the host's table has it too:\n{summary}");
    let stats = print("stats", &ring);
    let top = "DEVICE KERNEL\n6.00ms 31.6% 1 6.00ms - blas::gemm<float>\n5.00ms 26.3% ";
    assert_has(
        &stats,
        &[top, " is blas::gemm<float>\n", "\nblas::gemm<float> 1 0 0 6.00ms", "\nnpu:0 "],
    );
    assert!(!stats.contains(GEMM) && !stats.contains('\x1b'), "{stats}");
    assert_has(&print("stats --merge", &ring), &["\nnpu:0 ring ", "\ndevice npu:0 of ring\n"]);
}

#[test]
fn stats_has_a_devices_memory_only_as_memory_and_cuts_a_long_name() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = create(&ring);
    let device = kernels.device("gpu");
    device.record_allocation(1024);
    device.launch(0, &"x".repeat(200)).finish(true);
    let stats = print("stats", &ring);
    assert_has(&stats, &["\ngpu memory 1.00KiB ", &format!(" {}…\n", "x".repeat(71))]);
    assert_eq!(stats.lines().filter(|line| line.starts_with("gpu memory  ")).count(), 1, "{stats}");
}

#[test]
fn a_running_kernel_is_busy_time_and_a_late_end_is_not_idle_time() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = create(&ring);
    let device = kernels.device("gpu");
    let first = device.launch(0, "first");
    let mut second = device.launch(0, "second");
    assert_eq!(device_of(&ring).busy_share(), None);

    let start = now_ns();
    wait_until("time has passed", || now_ns() > start + 3 * MS);
    first.finish_between(start, start + MS, true);
    let late = device_of(&ring);
    assert_eq!((late.busy_ns, late.window_ns, late.in_flight), (MS, MS, 1));

    second.running_since(start + MS);
    let running = device_of(&ring);
    assert!(running.busy_ns >= 3 * MS && running.busy_share() == Some(1.0), "{running:?}");
    assert_has(&print("stats", &ring), &["\ngpu 100% ", "device gpu has been running second for "]);

    second.finish_between(start + MS, start + 2 * MS, true);
    let idle = device_of(&ring);
    assert!(idle.busy_ns == 2 * MS && idle.window_ns >= 3 * MS, "{idle:?}");
}

#[test]
fn an_interval_has_its_own_share_which_never_passes_one() {
    let scratch = Scratch::new();
    let kernels = create(&scratch.path("ring"));
    let device = kernels.device("gpu");
    let start = now_ns() / 2;
    device.record_work(0, Work::Kernel("early"), start, start + MS);

    let sources = Sources::new([scratch.dir()], &ReadOptions::new());
    let mut follower = sources.follow(Access::Watch);
    let mut intervals = Intervals::new(&sources, |notice: Notice| panic!("{notice}"));
    follower
        .run(&mut intervals, Until::default(), |_, _, _| Ok::<_, Error>(ControlFlow::Break(())))
        .unwrap();
    let mut window = RollingWindow::new();
    let mut next_share = || {
        window.update(&intervals.take(&follower), Duration::from_secs(1), |_| true);
        window.overview().devices[0].busy_share
    };
    assert_eq!(next_share(), None);
    assert_eq!(next_share(), Some(0.0));
    // Its launch was not seen, so all its time arrives in an interval that is shorter than it.
    device.record_work(0, Work::Kernel("replayed"), start + MS, now_ns());
    assert_eq!(next_share(), Some(1.0));
    assert_eq!(next_share(), Some(0.0));
}

#[test]
fn a_rank_that_waits_in_a_device_kernel_is_no_straggler() {
    let scratch = Scratch::new();
    let _ranks = [("waits", 10, 1), ("late", 1, 2)].map(|(name, on_device, on_host)| {
        let kernels = create(&scratch.path(name));
        let end = now_ns();
        let device = kernels.device("gpu");
        device.record_work(0, Work::Kernel("exchange"), end - on_device * MS, end);
        kernels.kernel("_Z4loadv").record(Duration::from_millis(on_host), true);
        kernels
    });
    let sources = Sources::new([scratch.dir()], &ReadOptions::new());
    let summaries: Result<Vec<_>, _> =
        summarize(&sources, Rows::Unread, &mut |_: Notice| ()).collect();
    let summaries = summaries.unwrap();
    let mut window = RollingWindow::new();
    window.update(&Vec::from_iter((0..).zip(summaries.clone())), Duration::from_secs(1), |_| true);
    let in_top = window.overview().rings.into_iter().filter_map(|ring| ring.straggler).collect();
    for stragglers in [find_stragglers(&summaries), in_top] {
        let found = Vec::from_iter(stragglers.iter().map(|it| (&*it.source, &*it.display_name)));
        assert_eq!(found, [("late", "load")]);
    }
}

#[test]
fn serve_exports_each_device_through_a_restart_and_beside_a_label_of_its_name() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let serve = Serve::start(scratch.dir(), &[]);
    let labels = r#"ring="ring",label_device="mine",device="npu:0""#;
    for runs in [1.0, 2.0] {
        let mut command = workload("streams", &ring);
        run(command.arg("exit").env("RINGTAP_LABELS", "device=mine")).success();
        let page = serve.wait_for(&format!("ringtap_device_unobserved_total{{{labels}}}"), runs);
        let at =
            |name: &str, more: &str| page.at(&format!("ringtap_device_{name}{{{labels}{more}}}"));
        let gemm = format!(r#",kernel="{GEMM}""#);
        assert_eq!(at("kernel_seconds_total", &gemm), 0.006 * runs);
        assert_eq!(at("kernel_executions_total", &gemm), runs);
        assert_eq!(at("busy_seconds_total", ""), 0.01 * runs);
        assert!(at("window_seconds_total", "") >= 0.012 * runs);
        assert_eq!(at("failures_total", ""), runs);
        assert_eq!(at("dropped_records_total", ""), 3.0 * runs);
        assert_eq!(at("in_flight", ""), 0.0);
    }
    let _writer = hung(&scratch.path("hung"));
    serve.wait_for(r#"ringtap_device_in_flight{ring="hung",device="npu:0"}"#, 2.0);
}
