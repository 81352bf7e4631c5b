//! Other tools' trace files in `trace` and `stats`. The tests of `ringtap-export` cover the parsers.

use std::io::Write;
use std::path::{Path, PathBuf};

use ringtap_tests::{
    Scratch, csv, data, hung_workload, in_shell, is_emulated, json_lines, pick, ringtap, run,
    run_with_input,
};
use serde_json::{Value, json};

const FORMATS: [&str; 5] = ["otlp", "otlp-json", "zipkin", "jaeger", "perfetto"];

fn sample(name: &str) -> PathBuf {
    data("traces").join(name)
}

fn lines(words: &[&str], path: &Path) -> Vec<Value> {
    json_lines(&run(ringtap().args(words).arg("--json").arg(path)).success())
}

fn of_type(lines: &[Value], wanted: &str, keys: &[&str]) -> Value {
    lines.iter().filter(|line| line["type"] == wanted).map(|line| pick(line, keys)).collect()
}

#[test]
fn each_export_gives_the_same_analysis_from_a_file_a_directory_and_a_compressed_pipe() {
    let expected = lines(&["trace", "analyze"], &sample("otlp.jsonl"));
    assert_eq!(expected[0]["span_count"], 4);
    for format in FORMATS {
        let scratch = Scratch::new();
        let file = scratch.path("export");
        run(ringtap()
            .args(["trace", "export", "--format", format, "-o"])
            .args([&file, &sample("otlp.jsonl")]))
        .success();
        assert_eq!(lines(&["trace", "analyze"], &file), expected, "{format}");
        assert_eq!(lines(&["trace", "analyze"], scratch.dir()), expected, "{format}");
        assert_eq!(
            of_type(&lines(&["stats"], &file), "all_kernels", &["executions", "failed"]),
            json!([[4, 1]])
        );
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packed.write_all(&std::fs::read(&file).unwrap()).unwrap();
        let piped = run_with_input(
            ringtap().args(["trace", "analyze", "--json", "-"]),
            packed.finish().unwrap(),
        );
        assert_eq!(json_lines(&piped.success()), expected, "{format}");
    }
}

#[test]
fn a_profile_has_its_gpus_busy_times_and_the_totals_of_key_averages() {
    let profile = sample("pytorch-nvidia.json");
    let analysis = lines(&["trace", "analyze"], &profile);
    let busy = analysis[0]["devices"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| pick(it, &["device_id", "busy_ns"]));
    let expected = json!([["gpu0", 150_007], ["gpu1", 20_000]]);
    assert_eq!((Value::from_iter(busy), &analysis[0]["problems"]), (expected.clone(), &json!([])));
    let stats = lines(&["stats"], &profile);
    assert_eq!(of_type(&stats, "device", &["device", "busy_ns"]), expected);
    assert_eq!(
        of_type(&stats, "kernel", &["kernel_id", "executions", "total_ns", "rank"]),
        json!([
            ["Context Sync (on gpu0)", 1, 150_000, 3],
            ["Memcpy DtoH (Device -> Pinned)", 1, 100_000, 3],
            ["Memset (Device)", 1, 7, 3],
            ["ProfilerStep*", 1, 800_000, 3],
            ["ProfilerStep* (on gpu0)", 1, 400_000, 3],
            ["aten::sum", 1, 40_000, 3],
            ["cudaLaunchKernel", 1, 5250, 3],
            ["reduce<float>", 2, 120_003, 3],
        ])
    );
    let with_point = std::fs::read_to_string(&profile).unwrap().replace("4096", "4096.0");
    let printed = run_with_input(ringtap().args(["stats", "--json", "-"]), with_point).success();
    assert!(printed.contains(r#""bytes":4096"#), "{printed}");
    let text = run(ringtap().arg("stats").arg(&profile)).success();
    assert!(text.starts_with("pytorch-nvidia.json: 11 spans; rank 3\n"), "{text}");
}

#[test]
fn two_profiles_are_compared() {
    let scratch = Scratch::new();
    let before = sample("pytorch-amd.json");
    let slower = std::fs::read_to_string(&before).unwrap().replace(r#""dur": 70"#, r#""dur": 140"#);
    std::fs::write(scratch.path("after"), slower).unwrap();
    let compare = ["stats", "--json", "--compare"];
    let changes =
        json_lines(&run(ringtap().args(compare).args([before, scratch.path("after")])).success());
    assert_eq!(pick(&changes[0], &["kernel_id", "verdict"]), json!(["Cijk_gemm", "slower"]));
    assert!(changes.len() == 5 && changes[1..].iter().all(|it| it["verdict"] == "same"));
}

#[test]
fn a_profile_is_the_same_as_its_export_and_as_a_run_with_other_addresses() {
    let scratch = Scratch::new();
    let text = std::fs::read_to_string(sample("pytorch-nvidia.json")).unwrap();
    let [before, after] = ["7f01", "7f02"].map(|address| {
        let name = format!("<built-in method run of Engine object at 0x{address}>");
        std::fs::write(scratch.path(address), text.replace("cudaLaunchKernel", &name)).unwrap();
        scratch.path(address)
    });
    run(ringtap().args(["trace", "export", "-o"]).args([&scratch.path("export"), &after]))
        .success();
    let compare = ["stats", "--json", "--compare"];
    let changes = run(ringtap().args(compare).args([before, scratch.path("export")])).success();
    let changes = json_lines(&changes);
    assert!(changes.len() == 8 && changes.iter().all(|it| it["mean_ratio"] == 1.0), "{changes:?}");
}

#[test]
fn the_spans_before_damage_to_the_compression_are_listed() {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(&std::fs::read(sample("otlp.jsonl")).unwrap()).unwrap();
    let packed = packed.finish().unwrap();
    let list = run_with_input(
        ringtap().args(["trace", "list", "--json", "-"]),
        &packed[..packed.len() - 4],
    );
    assert_eq!(json_lines(&list.stdout)[0]["span_count"], 4);
    assert!(list.failure(3).contains("can't be read to its end"));
}

#[test]
fn a_timelines_export_is_read_back() {
    let scratch = Scratch::new();
    hung_workload(&scratch.path("ring"), &[]).kill();
    let (ring, file) = (data("devices.ring.gz"), scratch.path("timeline"));
    let export = |ring: &Path| {
        run(ringtap().args(["timeline", "--format=perfetto", "-o"]).args([&file, ring])).success();
    };
    export(&scratch.path("ring"));
    let activities = lines(&["timeline"], &scratch.path("ring"));
    let timed = activities.iter().filter(|it| it["type"] == "execution" || it["type"] == "span");
    let open = timed.clone().filter(|it| it["open"] == true).count();
    let listed = lines(&["trace", "list"], &file);
    assert!(open > 0 && listed.len() == 1);
    assert_eq!(pick(&listed[0], &["span_count", "open_spans"]), json!([timed.count(), open]));
    export(&ring);
    let devices = |path| of_type(&lines(&["stats"], path), "device", &["device", "busy_ns"]);
    assert_eq!(devices(&file), devices(&ring));
    assert!(devices(&file)[0][1].as_u64() > Some(0));
}

#[test]
fn a_skipped_span_is_told_of_and_the_command_succeeds() {
    let text = std::fs::read_to_string(sample("zipkin.json")).unwrap().replace("50000", "?");
    for command in [&["trace", "list", "-"][..], &["stats", "-"]] {
        let finished = run_with_input(ringtap().args(command), &text);
        assert!(
            finished.stderr.contains("-: skipped 1 bad span (at line 2"),
            "{}",
            finished.stderr
        );
        assert!(finished.success().contains("handle"));
        let log = "starting\n".to_owned() + &std::fs::read_to_string(sample("otlp.jsonl")).unwrap();
        assert!(run_with_input(ringtap().args(command), log).success().contains("handle"));
    }
}

#[test]
fn no_command_takes_another_files_bytes_for_a_version() {
    let scratch = Scratch::new();
    let noise = (0..99u8).map(|byte| byte.wrapping_mul(151) ^ 0x89);
    for (start, seems) in [
        (&b"PAR1\0"[..], "a Parquet file"),
        (b"\x7fELF", "a program"),
        (b"\xfd7zXZ\0\0\x04....\x02\0!\x01\x16\0\0\0", "xz data"),
        (b"", "binary data"),
    ] {
        std::fs::write(
            scratch.path("file"),
            Vec::from_iter(start.iter().copied().chain(noise.clone())),
        )
        .unwrap();
        for command in [&["trace", "list"][..], &["stats"], &["dump"], &["info"]] {
            let said = run(ringtap().args(command).arg(scratch.path("file"))).failure(3);
            assert!(said.contains(&format!("it seems to be {seems}")), "{said}");
        }
    }
    let said = run(ringtap().arg("dump").arg(sample("jaeger.json"))).failure(3);
    assert!(said.contains("not a ring: it seems to be JSON"), "{said}");
}

#[test]
fn a_whole_but_bad_last_row_is_an_error_and_only_half_a_row_is_cut_short() {
    let stats = |text: String| run_with_input(ringtap().args(["stats", "-"]), text);
    let row = "{\"category\":\"CUSTOM\",\"event_name\":\"x\",\"value\":1}\n";
    for whole in [
        csv([1]) + "ERROR,x,y",
        csv([1]) + "NOPE,x,1",
        format!("{row}{}", row.trim().replace('1', "-1")),
    ] {
        let said = stats(whole).failure(1);
        assert!(said.contains("line ") && !said.contains("cut short"), "{said}");
    }
    for half in [csv([1]) + "ERROR,x,", csv([1]) + "ERROR,\"x", format!("{row}{}", &row[..16])] {
        let finished = stats(half);
        assert!(finished.stderr.contains("cut short") && finished.success().contains("1 row"));
    }
}

/// Writes one document of Zipkin spans, in traces of ten.
fn many_spans(path: &Path, count: usize) {
    let span = |n: usize| {
        let ids = format!(r#""traceId":"{:x}","id":"{:x}""#, n / 10 + 1, n + 1);
        format!(r#"{{{ids},"name":"op","timestamp":{n},"duration":9,"tags":{{"tokens":"5"}}}}"#)
    };
    std::fs::write(path, format!("[{}]", Vec::from_iter((0..count).map(span)).join(","))).unwrap();
}

#[test]
fn each_format_is_written_and_read_in_little_more_than_the_spans_own_memory() {
    // An emulator does not pass the limit on, and a sanitizer needs far more.
    if is_emulated() || std::env::var_os("LSAN_OPTIONS").is_some() {
        return ringtap_tests::cannot_run("a limit on memory does not apply here");
    }
    let scratch = Scratch::new();
    let capped = |words: &[&str], file: &str| {
        // A tree of the whole document would take 40 to 100 MB.
        let script = r#"ulimit -d 20000; RINGTAP_TRACE_MEMORY=1G exec "$@""#;
        run(&mut in_shell(script, ringtap().arg("trace").args(words).arg(scratch.path(file))))
    };
    many_spans(&scratch.path("spans"), 10_000);
    for format in FORMATS {
        let output = scratch.path(format);
        capped(&["export", "--format", format, "-o", output.to_str().unwrap()], "spans").success();
        assert_eq!(capped(&["list", "--json"], format).success().lines().count(), 1000);
    }
}

#[test]
fn spans_past_the_limit_are_refused_and_nothing_is_listed() {
    let scratch = Scratch::new();
    many_spans(&scratch.path("a"), 10);
    many_spans(&scratch.path("b"), 30_000);
    let mut list = ringtap();
    list.args(["trace", "list"]).arg(scratch.dir());
    let mut outcomes = Vec::new();
    if !is_emulated() && std::env::var_os("LSAN_OPTIONS").is_none() {
        outcomes.push(run(&mut in_shell(r#"ulimit -d 8000; exec "$@""#, &list)));
    }
    outcomes.push(run(list.env("RINGTAP_TRACE_MEMORY", "1M")));
    for finished in outcomes {
        assert_eq!(finished.stdout, "");
        assert!(finished.failure(3).contains("b: the spans need more than the limit of 1."));
    }
    let said = run(list.env("RINGTAP_TRACE_MEMORY", "lots")).failure(3);
    assert!(said.contains("invalid RINGTAP_TRACE_MEMORY"), "{said}");
}
