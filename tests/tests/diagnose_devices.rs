//! `ringtap diagnose` on real processes that launch kernels on devices.

use std::path::Path;

use ringtap_tests::faults::{Scripted, diagnose};
use ringtap_tests::{ODD_NAME, Scratch, pick, ringtap, run, wait_until, workload};
use ringtap_writer::{KernelProvider, Kernels, Options};
use serde_json::{Value, json};

const FAULTS: Scripted = Scripted("device-faults");
const QUICKLY: &str = "--hang-after=200ms";
/// It is `blas::gemm<float>`.
const GEMM: &str = "_ZN4blas4gemmIfEEvPT_";
const NCCL: &str = "_Z22ncclDevKernel_SendRecv24ncclDevKernelArgsStorageILm4096EE";

/// Every process has already taken its last step, so each of them has stalled when this returns.
#[track_caller]
fn once_stalled(path: &Path) -> Value {
    let started = std::time::Instant::now();
    wait_until("the limit has passed", || started.elapsed().as_millis() > 250);
    diagnose(path, &[QUICKLY])
}

#[track_caller]
fn assert_says(diagnosis: &Value, verdict: &str, words: &str) {
    let text =
        format!("{} {} {}", diagnosis["conclusion"], diagnosis["explanation"], diagnosis["notes"]);
    assert!(diagnosis["verdict"] == verdict && text.contains(words), "{diagnosis:#}");
}

fn kernels(process: &Value) -> Value {
    let keys = ["state", "display_name", "launches", "stream", "host_range"];
    process["device_kernels"].as_array().unwrap().iter().map(|it| pick(it, &keys)).collect()
}

fn ranks(processes: &Value) -> Value {
    processes.as_array().unwrap().iter().map(|process| process["rank"].clone()).collect()
}

#[test]
fn a_running_kernel_and_its_range_are_named_in_a_hang_a_snapshot_and_after_a_kill() {
    let (scratch, copies) = (Scratch::new(), Scratch::new());
    let script = format!("opencl enter=step enter=forward running={GEMM} leave launch=add*3 leave");
    let process = FAULTS.start(&scratch.path("ring"), &script, &[]);
    let expected = json!([
        ["running", "blas::gemm<float>", 1, 0, "forward"],
        ["waiting", "add", 3, 0, "step"]
    ]);
    let hung = once_stalled(scratch.dir());
    assert_says(&hung, "hung", "is stuck on opencl:0 in blas::gemm<float>.");
    assert_says(&hung, "hung", "(stream 0, launched in forward). 3 launches have not begun.");
    assert!(hung["certain"] == true && hung["stalled_ns"].is_u64(), "{hung:#}");
    assert_eq!(kernels(&hung["culprits"][0]), expected);
    let running = &hung["culprits"][0]["device_kernels"][0];
    assert_eq!(
        pick(running, &["name", "device", "thread_id"]),
        json!([GEMM, "opencl:0", process.id()])
    );
    assert!(running["duration_ns"].as_u64() >= Some(200_000_000));
    assert_eq!(diagnose(scratch.dir(), &["--hang-after=1h"])["verdict"], "healthy");

    run(ringtap().arg("snapshot").arg(scratch.dir()).arg(copies.path("job.tar.gz"))).success();
    process.kill();
    let copied = diagnose(&copies.path("job.tar.gz"), &[QUICKLY]);
    assert_eq!(
        (&copied["verdict"], kernels(&copied["culprits"][0])),
        (&json!("hung"), expected.clone())
    );
    let dead = diagnose(scratch.dir(), &[]);
    assert_says(
        &dead,
        "failed",
        "On opencl:0, it was running blas::gemm<float> (stream 0, launched in forward)",
    );
    assert_eq!(kernels(&dead["culprits"][0]), expected);
}

#[test]
fn the_candidates_are_each_streams_oldest_launch_in_a_hang_and_every_open_launch_after_a_kill() {
    let scratch = Scratch::new();
    let script =
        "ran=done enter=forward launch=first launch=add*200 leave stream=2 launch=other launch=add";
    let process = FAULTS.start(&scratch.path("ring"), script, &[]);
    let hung = once_stalled(scratch.dir());
    assert_says(&hung, "hung", "is stuck on cuda:0, most likely in first.");
    assert_says(&hung, "hung", "other (stream 2, launched outside any range)");
    let [first, other] =
        [json!(["candidate", "first", 1, 0, "forward"]), json!(["candidate", "other", 1, 2, null])];
    assert_eq!(kernels(&hung["culprits"][0]), json!([first, other]));

    process.kill();
    let dead = diagnose(scratch.dir(), &[]);
    assert_says(&dead, "failed", "It had 203 launches on cuda:0 with no recorded end");
    assert_says(&dead, "failed", "any of them may have been running, or none");
    assert_eq!(
        kernels(&dead["culprits"][0]),
        json!([first, ["candidate", "add", 201, 0, "forward"], other])
    );
    assert_eq!(dead["culprits"][0]["open_launches"], 203);
}

#[test]
fn launches_that_wait_while_nothing_runs_are_not_said_to_run() {
    let scratch = Scratch::new();
    let _process = FAULTS.start(&scratch.path("ring"), "opencl ran=done launch=gated*2", &[]);
    let diagnosis = once_stalled(scratch.dir());
    assert_says(
        &diagnosis,
        "hung",
        "Nothing is seen running on opencl:0, where it has 2 launches waiting",
    );
    assert_eq!(kernels(&diagnosis["culprits"][0]), json!([["waiting", "gated", 2, 0, null]]));
}

#[test]
fn an_exit_with_open_launches_is_no_failure() {
    let scratch = Scratch::new();
    let mut process = FAULTS.start(&scratch.path("ring"), "running=spin launch=add", &[]);
    assert_eq!(once_stalled(scratch.dir())["verdict"], "hung");
    process.close_input();
    process.finish().success();
    let diagnosis = diagnose(scratch.dir(), &[QUICKLY]);
    assert_says(&diagnosis, "healthy", "ended without an error");
    assert_eq!(
        pick(&diagnosis["processes"][0], &["device_kernels", "open_launches"]),
        json!([[], 2])
    );
}

#[test]
fn ranks_in_a_collectives_kernel_wait_for_the_one_that_is_in_a_computation_or_has_died() {
    let scratch = Scratch::new();
    let step = format!("all_reduce stream=9 launch={NCCL} stream=0 launch=add");
    let culprit = format!("enter=backward launch={GEMM} leave {step} all_reduce");
    let [_first, culprit, _last] = FAULTS.job(&scratch, [&step, &culprit, &step]);
    let hung = once_stalled(scratch.dir());
    assert_says(&hung, "hung", "Rank 1 is stuck on cuda:0, most likely in blas::gemm<float>.");
    assert_says(&hung, "hung", "Ranks 0 and 2 wait in ncclDevKernel_SendRecv.");
    let parts = |it: &Value| json!([it["certain"], ranks(&it["culprits"]), ranks(&it["waiting"])]);
    assert_eq!(parts(&hung), json!([true, [1], [0, 2]]));

    culprit.kill();
    let dead = diagnose(scratch.dir(), &[QUICKLY]);
    assert_says(&dead, "failed", "blas::gemm<float> (launched in backward)");
    assert_eq!(parts(&dead), json!([true, [1], [0, 2]]));
}

#[test]
fn lost_records_are_mentioned_and_leave_only_a_running_kernel_certain() {
    for (script, is_certain, words) in [
        ("launch=first dropped=7", false, "dropped 7 of its records"),
        ("launch=first*9000", false, "found no room"),
        ("opencl running=first launch=add*9000", true, "found no room"),
    ] {
        let scratch = Scratch::new();
        let _process = FAULTS.start(&scratch.path("ring"), script, &[]);
        let diagnosis = once_stalled(scratch.dir());
        assert_says(&diagnosis, "hung", words);
        assert_eq!(
            (&diagnosis["certain"], &diagnosis["culprits"][0]["where"]),
            (&json!(is_certain), &Value::Null)
        );
    }
}

#[test]
fn a_hang_in_a_launch_that_found_no_room_is_uncertain_and_names_its_kernel() {
    for name in ["add", "never_listed"] {
        let scratch = Scratch::new();
        let script = format!("launch=add*4100 launch={name} drain=4100");
        let process = FAULTS.start(&scratch.path("ring"), &script, &[]);
        let hung = once_stalled(scratch.dir());
        assert_says(&hung, "hung", &format!("may be stuck on a device in {name}."));
        assert_says(&hung, "hung", "It has 1 launch with no room in the ring and no recorded end");
        assert_eq!(
            (&hung["certain"], &hung["culprits"][0]["where"]),
            (&json!(false), &Value::Null)
        );
        assert_eq!(diagnose(scratch.dir(), &["--hang-after=1h"])["verdict"], "healthy");
        process.kill();
        assert_says(&diagnose(scratch.dir(), &[]), "failed", &format!("in flight: {name}."));
    }
}

#[test]
fn executions_on_the_host_are_not_taken_for_launches_that_found_no_room() {
    let scratch = Scratch::new();
    let kernels = Kernels::create(&Options::new().directory(scratch.dir())).unwrap();
    let device = kernels.device("gpu");
    for _ in 0..3 {
        let launches = Vec::from_iter((0..4100).map(|_| device.launch(0, "add")));
        launches.into_iter().for_each(|launch| launch.finish(true));
    }
    for id in ["add", "serve"] {
        kernels.record_execution_start(id, 1);
    }
    let diagnosis = once_stalled(scratch.dir());
    assert_says(&diagnosis, "healthy", "12 launches of");
    assert_eq!(diagnosis["processes"][0]["where"], "in serve");
}

#[test]
fn the_innermost_range_is_found_in_any_ring_of_the_process() {
    let scratch = Scratch::new();
    let create = |name| Kernels::create(&Options::new().path(scratch.path(name))).unwrap();
    let [hook, own] = ["hook", "own"].map(create);
    let device = hook.device("gpu");
    let outside = device.launch(0, "outside");
    let step = own.time("step");
    let in_open = device.launch(1, "in_open");
    let nvtx = hook.time("nvtx");
    let in_hooks = device.launch(2, "in_hooks");
    let forward = own.time("forward");
    let in_finished = device.launch(3, "in_finished");
    drop((forward, nvtx));
    let ranges = || {
        let diagnosis = once_stalled(scratch.dir());
        let kernels = diagnosis["culprits"][0]["device_kernels"].as_array().unwrap().iter();
        Value::from_iter(kernels.map(|it| pick(it, &["host_range", "host_range_known"])))
    };
    assert_eq!(ranges(), json!([[null, true], ["step", true], ["nvtx", true], ["forward", true]]));

    (0..100_000).for_each(|_| own.mark("tick"));
    drop((in_open, in_hooks, in_finished, step));
    let _behind = device.launch(0, "behind");
    assert_eq!(ranges(), json!([[null, false]]));
    drop(outside);
}

#[test]
fn launches_behind_a_running_kernel_are_counted_and_are_not_said_to_have_run() {
    let scratch = Scratch::new();
    let process = FAULTS.start(&scratch.path("ring"), "running=boom launch=add*2", &[]);
    assert_says(&once_stalled(scratch.dir()), "hung", "range). 2 launches are queued behind it.");
    process.kill();
    let dead = diagnose(scratch.dir(), &[]);
    assert_says(&dead, "failed", "2 launches were queued behind it: add (2 times");
    assert_says(&dead, "failed", "may have been running only if");
    assert!(!dead["explanation"].as_str().unwrap().contains("any of them"), "{dead:#}");
}

#[test]
fn an_empty_name_and_a_very_short_time_are_put_in_words() {
    let scratch = Scratch::new();
    let kernels = Kernels::create(&Options::new().directory(scratch.dir())).unwrap();
    let device = kernels.device("");
    device.launch(0, "").finish_between(0, 60, true);
    let mut launch = device.launch(0, "");
    launch.running();
    let words = "stuck on an unnamed device in an unnamed kernel, which usually takes 60 ns.";
    assert_says(&once_stalled(scratch.dir()), "hung", words);
}

#[test]
fn a_job_that_run_has_recorded_is_not_told_to_use_it() {
    for (launchers, is_advised) in [("", true), ("0123456789abcdef", false)] {
        let scratch = Scratch::new();
        let _ranks = ["0", "1"].map(|rank| {
            let variables =
                [("RANK", rank), ("RINGTAP_RUN", "run7"), ("RINGTAP_LAUNCHERS", launchers)];
            FAULTS.start(&scratch.path(format!("rank{rank}")), "ran=add", &variables)
        });
        let diagnosis = once_stalled(scratch.dir());
        assert_says(&diagnosis, "unknown", "No collectives were recorded.");
        assert_eq!(diagnosis.to_string().contains("`ringtap run`"), is_advised, "{diagnosis:#}");
    }
}

#[test]
fn a_range_that_was_overwritten_is_unknown() {
    let scratch = Scratch::new();
    let script = "opencl enter=forward running=spin leave marks=100000";
    FAULTS.start(&scratch.path("ring"), script, &[]).kill();
    let diagnosis = diagnose(scratch.dir(), &[]);
    assert_says(&diagnosis, "failed", "spin (stream 0, launched in an unknown range)");
    assert_eq!(diagnosis["culprits"][0]["device_kernels"][0]["host_range_known"], false);
}

#[test]
fn a_kernels_name_stays_text_and_only_the_json_has_all_of_a_long_one() {
    let scratch = Scratch::new();
    let kernels = Kernels::create(&Options::new().directory(scratch.dir())).unwrap();
    let name = format!("{ODD_NAME}{}", "x".repeat(500));
    let mut launch = kernels.device(ODD_NAME).launch(0, &name);
    launch.running();
    assert_eq!(
        once_stalled(scratch.dir())["culprits"][0]["device_kernels"][0]["display_name"],
        name
    );
    let text = run(ringtap().args(["diagnose", QUICKLY]).arg(scratch.dir())).success();
    assert!(text.starts_with("HUNG for ") && text.contains("xxx…"), "{text}");
    assert!(!text.contains('\u{1b}') && !text.contains(&"x".repeat(100)), "{text}");
}

#[test]
fn run_names_the_kernel_that_its_job_crashed_in() {
    let scratch = Scratch::new();
    let job = workload("device-faults", &scratch.path("unused"));
    let mut command = ringtap();
    command.env("RINGTAP_DIR", scratch.dir()).current_dir(scratch.dir()).args(["run", "--"]);
    command.arg(job.get_program()).args(job.get_args());
    let finished = run(command.arg("opencl enter=step running=crash abort"));
    let words = "ringtap: On opencl:0, it was running crash (stream 0, launched in step)";
    assert!(finished.stderr.contains(words), "{finished:?}");
}
