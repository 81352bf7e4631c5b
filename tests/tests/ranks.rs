//! How the commands name a ring's rank. `tools/interop` checks `top`.

use std::path::Path;

use ringtap_analysis::{find_stragglers, summarize};
use ringtap_reader::{Layout, Notice, ReadOptions, Rows, Sources};
use ringtap_tests::{
    NixlRing, ODD_NAME, Running, Scratch, Serve, data, family, hung_workload, info, json_lines,
    pick, ringtap, run,
};
use serde_json::{Value, json};

const ROLE: [&str; 8] =
    ["rank", "child_of_rank", "local_rank", "world_size", "job", "run", "attempt", "parent_pid"];

fn print(command: &str, path: &Path) -> String {
    run(ringtap().args(command.split(' ')).arg(path)).success()
}

/// Leaves the rings `a` of rank 10, `b` of its child, `c` of rank 9, and `d` of no rank.
fn job() -> Scratch {
    let scratch = Scratch::new();
    let script = "exec{ RANK=10 LOCAL_RANK=2 ring:a work:1 fork{ ring:b work:1 } } \
                  exec{ RANK=9 ring:c work:1 } exec{ ring:d work:1 }";
    let variables = [
        ("WORLD_SIZE", "16"),
        ("SLURM_JOB_ID", ODD_NAME),
        ("RINGTAP_RUN", "r1"),
        ("TORCHELASTIC_RESTART_COUNT", "2"),
    ];
    run(family(scratch.dir(), script).envs(variables)).success();
    scratch
}

fn process_names(export: &str) -> Vec<String> {
    let document: Value = serde_json::from_str(export).unwrap();
    let events = document["traceEvents"].as_array().unwrap().iter();
    let names = events.filter(|event| event["name"] == "process_name");
    names.map(|event| event["args"]["name"].as_str().unwrap().into()).collect()
}

#[test]
fn info_and_timeline_give_the_whole_role_or_nulls() {
    let scratch = job();
    let pid = &info(&scratch.path("a"))["pid"];
    NixlRing::create(&scratch.path("nixl"), Layout::V4, 4);
    for command in ["info --json", "timeline --json"] {
        let role = |path: &Path| json_lines(&print(command, path)).remove(0);
        let child = pick(&role(&scratch.path("b")), &ROLE);
        assert_eq!(child, json!([null, 10, 2, 16, ODD_NAME, "r1", 2, pid]), "{command}");
        for path in [scratch.path("nixl"), data("lanes.ring.gz")] {
            let line = role(&path);
            assert!(ROLE[1..].iter().all(|key| line.get(key) == Some(&Value::Null)), "{line}");
        }
    }
    let text = print("info", &scratch.path("b"));
    let expected = format!(
        "  role      child of rank 10 of 16, local rank 2\n  job       \\x1b[2J\\n\"é\\行\n  \
         run       r1, attempt 2\n  parent    pid {pid}\n"
    );
    assert!(text.contains(&expected), "{text}");
    assert!(!print("info", &scratch.path("d")).contains("rank"));
}

#[test]
fn timelines_name_the_rank_and_perfetto_has_them_in_order() {
    let scratch = job();
    let name =
        |ring, rank| format!("{ring} ({rank}workload, pid {})", info(&scratch.path(ring))["pid"]);
    let expected = [
        name("c", "rank 9, "),
        name("a", "rank 10, "),
        name("b", "child of rank 10, "),
        name("d", ""),
    ];
    assert_eq!(process_names(&print("timeline --format=perfetto", scratch.dir())), expected);
    let text = print("timeline", scratch.dir());
    assert!(expected.iter().all(|name| text.contains(&format!("{name}: writer exited"))), "{text}");
}

#[test]
fn stats_names_the_rank_of_each_source_and_of_each_merged_line() {
    let scratch = job();
    let lines = json_lines(&print("stats --json", scratch.dir()));
    for (ring, expected) in
        [("a", json!([10, null])), ("b", json!([null, 10])), ("d", json!([null, null]))]
    {
        let own = Vec::from_iter(lines.iter().filter(|line| line["source"] == ring));
        assert!(
            own.len() >= 4 && own.iter().all(|line| pick(line, &ROLE[..2]) == expected),
            "{own:?}"
        );
    }
    let text = print("stats", scratch.dir());
    for ending in ["exited; rank 10\n", "exited; child of rank 10\n", "exited\n"] {
        assert!(text.contains(ending), "{text}");
    }

    let _hung = hung_workload(&scratch.path("e"), &[("RANK", "4")]);
    let merged = json_lines(&print("stats --merge --json", scratch.dir()));
    let ranks = |kind: &str| -> Value {
        let lines = merged.iter().filter(|line| line["type"] == kind);
        lines
            .filter(|line| kind != "value" || line["name"] == "loss")
            .map(|line| line["rank"].clone())
            .collect()
    };
    assert_eq!(ranks("value"), json!([4, 9, 10, null, null]));
    assert_eq!(ranks("open_execution"), json!([4, 4, 4]));
    assert_eq!(ranks("all_kernels"), json!([null]));
    let text = print("stats --merge", scratch.dir());
    assert!(text.matches(" RANK\n").count() == 2 && text.contains("Z  10 child\n"), "{text}");
    assert!(!print("stats --merge", &scratch.path("d")).contains("RANK"));
    let live =
        json_lines(&print("stats --json --peek --every=10ms --for=50ms", &scratch.path("e")));
    assert!(!live.is_empty() && live.iter().all(|line| line["rank"] == 4), "{live:?}");
}

#[test]
fn traces_name_the_rank_even_after_an_export_to_otlp() {
    let scratch = job();
    let elsewhere = Scratch::new();
    let exported = elsewhere.path("spans.json");
    std::fs::write(&exported, print("trace export", scratch.dir())).unwrap();
    let expected =
        ["workload (rank 10)", "workload (child of rank 10)", "workload (rank 9)", "workload"];
    for path in [scratch.dir(), &exported] {
        assert_eq!(process_names(&print("trace export --format=perfetto", path)), expected);
        let waterfall = print("trace show", path);
        assert!(
            expected.iter().all(|name| waterfall.contains(&format!(" {name}  "))),
            "{waterfall}"
        );
    }
    assert!(!print("trace export", &scratch.path("d")).contains("rank"));
}

#[test]
fn a_ranks_child_is_compared_only_with_other_children() {
    let stragglers = |script: &str| {
        let scratch = Scratch::new();
        run(&mut family(scratch.dir(), script)).success();
        let sources = Sources::new([scratch.dir()], &ReadOptions::new());
        let mut observer = |notice: Notice| panic!("{notice}");
        let summaries = summarize(&sources, Rows::Unread, &mut observer).map(Result::unwrap);
        let found = find_stragglers(&Vec::from_iter(summaries));
        Value::from_iter(found.iter().map(|it| json!([it.source, it.rank, it.child_of_rank])))
    };
    let job = |times: [u32; 5]| {
        let [a, b, x, y, z] = times;
        stragglers(&format!(
            "fork{{ RANK=0 ring:a work:{a} fork{{ ring:x work:{x} }} fork{{ ring:y work:{y} }} }} \
             fork{{ RANK=1 ring:b work:{b} fork{{ ring:z work:{z} }} }}"
        ))
    };
    assert_eq!(job([10, 10, 1, 1, 1]), json!([]));
    assert_eq!(job([10, 30, 90, 90, 90]), json!([["b", 1, null]]));
    assert_eq!(job([10, 10, 1, 1, 5]), json!([["z", null, 1]]));
}

#[test]
fn serve_gives_the_role_in_one_series_and_leaves_the_others_their_labels() {
    let scratch = Scratch::new();
    NixlRing::create(&scratch.path("nixl"), Layout::V4, 4);
    let serve = Serve::start(scratch.dir(), &[]);
    let alone = serve.wait_for("ringtap_rings", 1.0).at("ringtap_series");
    let own = r#"ring="a",job="mine",label_rank="x",rank="3""#;
    for attempt in ["0", "1"] {
        let writer = Running::start(family(scratch.dir(), "ring:a wait").envs([
            ("RANK", "3"),
            ("WORLD_SIZE", "8"),
            ("RINGTAP_RUN", "a\"b"),
            ("RINGTAP_LABELS", "rank=3,label_rank=x,job=mine"),
            ("TORCHELASTIC_RESTART_COUNT", attempt),
        ]));
        let series = format!(
            r#"ringtap_ring_info{{ring="a",job="mine",label_rank="x",label_rank_2="3",rank="3",child_of_rank="",local_rank="",world_size="8",job_id="mine",run="a\"b",attempt="{attempt}",parent_pid="{}"}}"#,
            std::process::id()
        );
        let page = serve.wait_for(&series, 1.0);
        assert_eq!(page.0.keys().filter(|it| it.starts_with("ringtap_ring_info")).count(), 1);
        assert_eq!(page.at(&format!("ringtap_ring_events_total{{{own}}}")), 0.0);
        let of_ring = page.0.keys().filter(|series| series.contains(r#"ring="a""#)).count();
        assert_eq!(page.at("ringtap_series"), alone + of_ring as f64);
        writer.finish().success();
    }
}
