//! `ringtap stats`, and kernel totals from another process.

use std::path::Path;
use std::time::Duration;

use ringtap_reader::Layout;
use ringtap_tests::{
    NixlRing, ODD_NAME, Running, Scratch, csv, emit, hung_workload, json_lines, open, pick,
    ring_with, ringtap, run, run_with_input, tail, workload,
};
use ringtap_writer::{Kernels, Options};
use serde_json::{Value, json};

fn stats(path: &Path, flags: &[&str]) -> String {
    run(ringtap().arg("stats").arg(path).args(flags)).success()
}

#[test]
fn kernel_totals_outside_equal_those_inside_after_an_overflow_and_a_kill() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let writer = Running::start(workload("kernels", &ring).env("RINGTAP_CAPACITY", "16"));
    writer.wait_for_stdout("}\n");
    let inside = json_lines(&writer.stdout()).remove(0);
    let check = || {
        let outside = json_lines(&stats(&ring, &["--json"]));
        assert!(outside[0]["lost"].as_u64() > Some(20_000));
        let all = outside.iter().find(|line| line["type"] == "all_kernels").unwrap();
        for (name, figure) in inside.as_object().unwrap() {
            let goes_with_time = ["taken_at_unix_ns", "messages_per_second"].contains(&&**name);
            assert!(goes_with_time || all[name] == *figure, "{name}: {all} for {inside}");
        }
        assert!(outside.iter().any(|line| line["kernel_id"] == "hung" && line["in_flight"] == 1));
    };
    check();
    writer.kill();
    check();
    let text = stats(&ring, &[]);
    assert!(
        text.contains("lost (99.9%); writer crashed") && text.contains("copy: resets: 1"),
        "{text}"
    );
}

#[test]
fn a_handle_needs_no_allocation_and_no_system_call() {
    let scratch = Scratch::new();
    run(&mut workload("kernels-sealed-off", &scratch.path("ring"))).success();
    assert_eq!(
        open(&scratch.path("ring")).kernels().unwrap().unwrap().aggregate().executions,
        1000
    );
}

#[test]
fn a_forked_child_records_nothing_and_never_blocks() {
    let scratch = Scratch::new();
    run(&mut workload("kernels-fork", &scratch.path("ring"))).success();
    let kernels = open(&scratch.path("ring")).kernels().unwrap().unwrap().kernels;
    assert_eq!(Vec::from_iter(kernels.iter().map(|kernel| kernel.lifetime.latency[0])), [0, 3000]);
}

#[test]
fn sums_are_exact_past_64_bits() {
    let scratch = Scratch::new();
    drop(ring_with(&scratch.path("ring"), 8, [u64::MAX, u64::MAX, 3]));
    let line = stats(&scratch.path("ring"), &["--json"]);
    assert!(line.contains(r#""count":3,"sum":36893488147419103233,"min":3,"#), "{line}");
}

#[test]
fn sources_are_apart_unless_merged_and_loss_stands_beside_them() {
    let scratch = Scratch::new();
    drop(ring_with(&scratch.path("a"), 4, 1..=5));
    NixlRing::create(&scratch.path("b"), Layout::V4, 4).push(10..20);
    NixlRing::create(&scratch.path("c"), Layout::V4, 4).push([100]);
    let figures = |flags| {
        let found = json_lines(&stats(scratch.dir(), flags));
        Value::from_iter(
            found.iter().map(|line| pick(line, &["source", "sum", "lost", "loss_unknown"])),
        )
    };
    assert_eq!(
        figures(&["--json"]),
        json!([["a", 6, 2, false], ["b", 33, null, true], ["c", 100, null, false]])
    );
    assert_eq!(figures(&["--json", "--merge"]), json!([["(all)", 139, 2, true]]));
    let text = stats(scratch.dir(), &[]);
    assert!(
        text.contains("a: 3 rows, 2 lost (40.0%)")
            && text.contains("b: 3 rows, an unknown number lost"),
        "{text}"
    );
}

#[test]
fn a_recording_gives_what_its_rings_did() {
    let (scratch, recordings) = (Scratch::new(), Scratch::new());
    drop((ring_with(&scratch.path("a"), 4, 1..=5), ring_with(&scratch.path("b"), 4, [7])));
    // A recording has no rank, while this process has whichever one its caller had.
    let own_rank = format!(r#""rank":{}"#, ringtap_tests::info(&scratch.path("a"))["rank"]);
    let expected = stats(scratch.dir(), &["--json"]).replace(&own_rank, r#""rank":null"#);
    for format in ["csv", "jsonl"] {
        let recorded =
            tail(scratch.dir(), &["--peek", "--time", "--idle-exit=0s", "--format", format])
                .finish()
                .success();
        std::fs::write(recordings.path(format), &recorded).unwrap();
        assert_eq!(stats(&recordings.path(format), &["--json"]), expected);
        let cut = run_with_input(ringtap().args(["stats", "--json", "-"]), recorded + "TRANS");
        assert!(cut.stderr.contains("cut short"), "{}", cut.stderr);
        assert_eq!(cut.success(), expected);
    }
    let said = run_with_input(ringtap().args(["stats", "-"]), csv([1]) + "ERROR,x,y\n").failure(1);
    assert!(said.contains("line 3"), "{said}");
}

#[test]
fn sort_puts_the_highest_first_whatever_its_unit() {
    let rows = "CUSTOM,a_ns,5000\nCUSTOM,a_ns,1\nCUSTOM,b_ms,1\nCUSTOM,c_us,9\n";
    for (key, order) in [("name", "abc"), ("max", "bca"), ("count", "abc")] {
        let found = json_lines(
            &run_with_input(ringtap().args(["stats", "--json", "--sort", key, "-"]), rows)
                .success(),
        );
        assert_eq!(
            String::from_iter(found.iter().map(|line| &line["event_name"].as_str().unwrap()[..1])),
            order
        );
    }
}

#[test]
fn compare_shows_what_got_slower() {
    let scratch = Scratch::new();
    for (run, times) in [("before", [100, 100, 100]), ("after", [101, 250, 50])] {
        let kernels = Kernels::create(&Options::new().path(scratch.path(run))).unwrap();
        for (id, ns) in ["same", "worse", "better"].into_iter().zip(times).chain([(run, 1)]) {
            kernels.kernel(id).record(Duration::from_nanos(ns), true);
        }
    }
    let compare = |flags: &[&str]| {
        run(ringtap()
            .arg("stats")
            .args(flags)
            .arg("--compare")
            .args(["before", "after"].map(|run| scratch.path(run))))
        .success()
    };
    let verdicts = Value::from_iter(
        json_lines(&compare(&["--json"])).iter().map(|line| pick(line, &["kernel_id", "verdict"])),
    );
    assert_eq!(
        verdicts,
        json!([
            ["worse", "slower"],
            ["same", "same"],
            ["better", "faster"],
            ["after", "new"],
            ["before", "gone"]
        ])
    );
    assert!(compare(&[]).contains("+150%  100ns → 250ns"), "{}", compare(&[]));
}

#[test]
fn every_prints_each_intervals_own_figures_and_consumes() {
    let scratch = Scratch::new();
    let mut writer = ring_with(&scratch.path("rows"), 8, [1, 2]);
    let kernel = Kernels::create(&Options::new().path(scratch.path("totals")).kernel_rows(false))
        .unwrap()
        .kernel("k");
    kernel.record(Duration::from_nanos(1000), true);
    let live =
        Running::start(ringtap().args(["stats", "--json", "--every=20ms"]).arg(scratch.dir()));
    live.wait_for_stdout(r#""total_ns":1000,"#);
    emit(&mut writer, [40]);
    kernel.record(Duration::from_nanos(20), true);
    live.wait_for_stdout(r#""count":1,"sum":40,"#);
    live.wait_for_stdout(r#""total_ns":20,"#);
    let found = json_lines(&live.terminate().success());
    let sum = |kind: &str, key: &str| {
        found
            .iter()
            .filter(|line| line["type"] == kind)
            .filter_map(|line| line[key].as_u64())
            .sum::<u64>()
    };
    assert_eq!((sum("event", "sum"), sum("kernel", "executions")), (43, 2));
    assert_eq!(open(&scratch.path("rows")).status().unwrap().unread, 0);
    run(ringtap().args(["stats", "--peek"])).failure(2);
    run(ringtap().arg("top").arg(scratch.dir())).failure(2);
}

/// Returns these keys of the lines of one type.
fn of_type(lines: &str, kind: &str, keys: &[&str]) -> Value {
    let lines = json_lines(lines);
    lines.iter().filter(|line| line["type"] == kind).map(|line| pick(line, keys)).collect()
}

#[test]
fn open_executions_and_latest_readings_are_shown_live_and_after_a_kill() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let writer = hung_workload(&ring, &[]);
    let check = |at_least: bool| {
        let lines = stats(&ring, &["--json"]);
        assert_eq!(
            of_type(&lines, "open_execution", &["name", "thread_name", "at_least"]),
            json!([
                ["step", "trainer", at_least],
                ["all_reduce", "trainer", at_least],
                [ODD_NAME, ODD_NAME, at_least]
            ])
        );
        assert_eq!(
            of_type(&lines, "value", &["name", "value"]),
            json!([[ODD_NAME, -1.5], ["loss", "NaN"], ["norm", "Infinity"]])
        );
        let text = stats(&ring, &[]);
        let open = text.split_once("\nOPEN EXECUTION").expect(&text).1;
        assert!(open.contains(" (trainer) ") && open.contains(" NaN "), "{text}");
        assert_eq!(open.contains("at least"), at_least, "{text}");
        assert!(open.contains(r#"\x1b[2J\n"é\行"#) && !text.contains('\x1b'), "{text}");
        of_type(&lines, "open_execution", &["duration_ns"])[0][0].as_u64().unwrap()
    };
    assert!(check(false) < check(false));
    writer.kill();
    assert_eq!(check(true), check(true));
}

#[test]
fn merging_keeps_each_rings_own_reading_and_the_text_lists_only_the_longest_open() {
    let scratch = Scratch::new();
    let ranks = [("a", 0.5), ("b", f64::NAN)].map(|(name, loss)| {
        let kernels = Kernels::create(&Options::new().path(scratch.path(name))).unwrap();
        kernels.record_value("loss", loss);
        kernels
    });
    let _open = Vec::from_iter(ranks.iter().cycle().take(30).map(|kernels| kernels.time("wait")));
    let lines = stats(scratch.dir(), &["--merge", "--json"]);
    assert_eq!(
        of_type(&lines, "value", &["source", "ring", "value"]),
        json!([["(all)", "a", 0.5], ["(all)", "b", "NaN"]])
    );
    assert_eq!(of_type(&lines, "open_execution", &[]).as_array().unwrap().len(), 30);
    let text = stats(scratch.dir(), &["--merge"]);
    assert!(text.contains("10 more are open") && text.contains("\nloss   b        NaN"), "{text}");
}

#[test]
fn every_repeats_what_is_open_and_follows_a_value() {
    let scratch = Scratch::new();
    let kernels = Kernels::create(&Options::new().path(scratch.path("ring"))).unwrap();
    let _open = kernels.time("wait");
    kernels.record_value("loss", 0.5);
    let live =
        Running::start(ringtap().args(["stats", "--json", "--every=20ms"]).arg(scratch.dir()));
    live.wait_for_stdout(r#""name":"loss","value":0.5,"#);
    kernels.record_value("loss", f64::NEG_INFINITY);
    live.wait_for_stdout(r#""name":"loss","value":"-Infinity","#);
    let durations = of_type(&live.terminate().success(), "open_execution", &["duration_ns"]);
    assert!(durations[0][0].as_u64().unwrap() < durations[1][0].as_u64().unwrap());
}

#[test]
fn thousands_of_kernels_are_compared_by_their_totals_and_not_again_by_their_rows() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = Kernels::create(&Options::new().path(&ring)).unwrap();
    for index in 0..4096 {
        kernels.kernel(&format!("k{index}")).record(Duration::from_micros(3), true);
    }
    let lines =
        run(ringtap().args(["stats", "--json", "--compare"]).args([&ring, &ring])).success();
    assert_eq!(of_type(&lines, "kernel", &["verdict"]), json!(vec![["same"]; 4096]));
    assert_eq!(of_type(&lines, "event", &[]), json!([]));
}
