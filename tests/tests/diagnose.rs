//! `ringtap diagnose` on real processes, their copies and their archives.

use std::path::Path;

use ringtap_analysis::{find_stragglers, find_stragglers_with, summarize};
use ringtap_reader::{Notice, ReadOptions, Rows, Sources};
use ringtap_tests::faults::{Scripted, diagnose};
use ringtap_tests::{
    ODD_NAME, Running, Scratch, Serve, data, family, json_lines, open, pick, ring_with, ringtap,
    run, wait_until, workload,
};
use rustix::process::Signal;
use serde_json::{Value, json};

const FAULTS: Scripted = Scripted("faults");
const QUICKLY: &str = "--hang-after=200ms";

/// Rank 1 is in `load`, and the others wait for it.
fn hung_job(scratch: &Scratch) -> [Running; 3] {
    let waiter = "all_reduce in-all_reduce";
    FAULTS.job(scratch, [waiter, "all_reduce in-load", waiter])
}

#[track_caller]
fn once_stalled(path: &Path) -> Value {
    let has_waited = |process: &Value| process["duration_ns"].as_u64() > Some(200_000_000);
    wait_until("every process has waited", || {
        diagnose(path, &[QUICKLY])["processes"].as_array().unwrap().iter().all(has_waited)
    });
    diagnose(path, &[QUICKLY])
}

fn ranks(processes: &Value) -> Value {
    processes.as_array().unwrap().iter().map(|process| process["rank"].clone()).collect()
}

#[track_caller]
fn assert_says(diagnosis: &Value, verdict: &str, words: &str) {
    let text = format!("{} {}", diagnosis["conclusion"], diagnosis["explanation"]);
    assert!(diagnosis["verdict"] == verdict && text.contains(words), "{diagnosis:#}");
}

#[test]
fn it_names_the_rank_that_has_not_arrived_and_changes_no_file() {
    let scratch = Scratch::new();
    let processes = hung_job(&scratch);
    let rows = || run(ringtap().args(["info", "--json"]).arg(scratch.dir())).success();
    let before = rows();
    let diagnosis = once_stalled(scratch.dir());
    assert_says(&diagnosis, "hung", "Rank 1 never entered all_reduce #2 of group {0-2}.");
    assert_eq!(pick(&diagnosis, &["certain", "run", "world_size"]), json!([true, "run7", 3]));
    let keys = ["rank", "ring", "pid", "where", "state", "part"];
    let expected = json!([1, "rank1", processes[1].id(), "in load", "running", "culprit"]);
    assert_eq!(pick(&diagnosis["culprits"][0], &keys), expected);
    let load = open(&scratch.path("rank1")).open_executions().unwrap().remove(0);
    assert!(
        diagnosis["culprits"][0]["since_unix_ns"].as_u64().unwrap().abs_diff(load.start_unix_ns)
            < 1_000_000
    );
    assert_eq!(ranks(&diagnosis["waiting"]), json!([0, 2]));
    assert_eq!(diagnosis["waiting"][0]["waits_for"], json!([1]));
    assert_eq!(rows(), before);
    assert_eq!(diagnose(scratch.dir(), &["--hang-after=1h"])["stalled_ns"], Value::Null);
}

#[test]
fn a_snapshot_keeps_the_answer_and_that_the_rank_was_stopped() {
    let (scratch, copies) = (Scratch::new(), Scratch::new());
    let processes = hung_job(&scratch);
    processes[1].signal(Signal::STOP);
    let is_stopped = || open(&scratch.path("rank1")).is_writer_stopped().unwrap() == Some(true);
    wait_until("it is stopped", is_stopped);
    assert_says(&once_stalled(scratch.dir()), "hung", "It is stopped");
    run(ringtap().arg("snapshot").arg(scratch.dir()).arg(copies.path("job.tar.gz"))).success();
    drop(processes);
    let diagnosis = diagnose(&copies.path("job.tar.gz"), &[QUICKLY]);
    assert_says(&diagnosis, "hung", "Rank 1 never entered");
    assert_eq!(diagnosis["culprits"][0]["state"], "stopped");

    // With no witness, the rings themselves don't show how long the job had hung.
    let dead = diagnose(scratch.dir(), &[QUICKLY]);
    assert_says(&dead, "failed", "Rank 0 was waiting for rank 1, which never entered");
    assert_eq!((&dead["certain"], ranks(&dead["culprits"])), (&json!(false), json!([1, 0, 2])));
}

#[test]
fn it_says_what_is_missing() {
    let (scratch, copies) = (Scratch::new(), Scratch::new());
    assert_says(&diagnose(scratch.dir(), &[]), "unknown", "ringtap run");
    let _processes = hung_job(&scratch);
    for name in scratch.names() {
        std::fs::copy(scratch.path(&name), copies.path(&name)).unwrap();
    }
    assert_says(&diagnose(copies.dir(), &[]), "unknown", "ringtap snapshot");

    std::fs::remove_file(scratch.path("rank1")).unwrap();
    let diagnosis = once_stalled(scratch.dir());
    assert_says(&diagnosis, "unknown", "no ring has the calls of rank 1");
    assert_eq!(pick(&diagnosis, &["culprits", "missing_ranks"]), json!([[], [1]]));
    assert!(diagnosis["stalled_ns"].is_u64());

    let events = Scratch::new();
    let _writer = ring_with(&events.path("ring"), 16, [1]);
    assert_says(&diagnose(events.dir(), &[]), "unknown", "no timeline");
}

#[test]
fn a_lone_process_is_hung_only_in_work_that_has_ended_before() {
    let scratch = Scratch::new();
    let _first = FAULTS.start(&scratch.path("first"), "in-load", &[]);
    assert_says(&once_stalled(scratch.dir()), "unknown", "has been in load for");
    let _again = FAULTS.start(&scratch.path("again"), "odd odd in-odd", &[]);
    let diagnosis = once_stalled(scratch.dir());
    assert_says(&diagnosis, "hung", "which usually takes");
    let expected = json!([null, "again", format!("in {ODD_NAME}")]);
    assert_eq!(pick(&diagnosis["culprits"][0], &["rank", "ring", "where"]), expected);

    let finished = run(ringtap().args(["diagnose", QUICKLY]).arg(scratch.dir()));
    assert!(finished.stderr.contains("1 earlier run is not shown"), "{finished:?}");
    let text = finished.success();
    assert!(text.starts_with("HUNG for ") && !text.contains('\u{1b}'), "{text}");
    let all = run(ringtap().args(["diagnose", "--all", "--json", QUICKLY]).arg(scratch.dir()));
    let all = json_lines(&all.success());
    assert_eq!(Vec::from_iter(all.iter().map(|it| &it["verdict"])), ["unknown", "hung"]);
    let chosen = diagnose(scratch.dir(), &["--run", all[0]["run"].as_str().unwrap()]);
    assert_eq!(chosen["processes"][0]["ring"], "first");
}

#[test]
fn a_rank_that_raised_has_failed_even_while_it_lingers() {
    let scratch = Scratch::new();
    let _processes = FAULTS.job(&scratch, ["all_reduce raise", "all_reduce in-all_reduce"]);
    let diagnosis = once_stalled(scratch.dir());
    assert_says(&diagnosis, "failed", "ValueError: the batch is corrupt.");
    assert_eq!(
        (ranks(&diagnosis["culprits"]), ranks(&diagnosis["waiting"])),
        (json!([0]), json!([1]))
    );
}

#[test]
fn a_worker_that_ended_abruptly_is_no_failure_of_a_rank_that_succeeded() {
    let scratch = Scratch::new();
    let mut rank = family(scratch.dir(), "ring:rank work:1 fork{ ring:worker _exit:0 }");
    run(rank.envs([("RANK", "0"), ("WORLD_SIZE", "1")])).success();
    let diagnosis = diagnose(scratch.dir(), &[]);
    assert_says(&diagnosis, "healthy", "Rank 0 ended without an error.");
    assert_eq!(
        pick(&diagnosis["processes"][1], &["child_of_rank", "state"]),
        json!([0, "crashed"])
    );
}

#[test]
fn a_bad_path_run_or_attempt_is_an_error_that_names_it() {
    let scratch = Scratch::new();
    let _process = FAULTS.start(&scratch.path("ring"), "load", &[]);
    for (argument, words) in [
        ("/no/such/ring", "/no/such/ring: No such file"),
        ("--run=nope", "no run or job has the id \"nope\""),
        ("--attempt=3", "there is no ring of attempt 3"),
    ] {
        let said = run(ringtap().arg("diagnose").arg(scratch.dir()).arg(argument)).failure(1);
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn released_files_are_diagnosed() {
    assert_says(&diagnose(&data("failed.ring.gz"), &[]), "failed", "raised an exception");
    let stopped = diagnose(&data("stopped.tar.gz"), &[]);
    assert_says(&stopped, "failed", "Rank 0 raised an exception at 11:");
    assert_eq!(stopped["processes"][1]["state"], "stopped");
}

#[test]
fn serve_exports_the_verdict_and_the_ages_of_a_job_that_hung_before_it_started() {
    let scratch = Scratch::new();
    let mut processes = Vec::from(hung_job(&scratch));
    wait_until("it has hung for ten seconds", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        diagnose(scratch.dir(), &[])["verdict"] == "hung"
    });
    let serve = Serve::start(scratch.dir(), &[]);
    let verdict = |name| format!(r#"ringtap_job_verdict{{run="run7",job_id="",verdict="{name}"}}"#);
    let page = serve.wait_for(&verdict("hung"), 1.0);
    assert_eq!(page.at(&verdict("healthy")), 0.0);
    let pid = processes[1].id();
    let labels = format!(r#"run="run7",job_id="",verdict="hung",rank="1",pid="{pid}""#);
    assert_eq!(page.at(&format!("ringtap_job_culprit{{{labels}}}")), 1.0);
    for series in [
        r#"ringtap_job_stalled_seconds{run="run7",job_id=""}"#,
        r#"ringtap_ring_last_event_age_seconds{ring="rank0"}"#,
        r#"ringtap_ring_oldest_open_execution_seconds{ring="rank0",kernel="all_reduce"}"#,
    ] {
        assert!(page.at(series) >= 10.0 && serve.page().at(series) >= 10.0, "{series}: {page:#?}");
    }

    // The server is a witness, so the hang keeps its culprit when a rank that only waited is killed.
    processes.remove(0).kill();
    let page = serve.wait_for(r#"ringtap_ring_writer_state{ring="rank0",state="crashed"}"#, 1.0);
    assert_eq!(page.at(&format!("ringtap_job_culprit{{{labels}}}")), 1.0);
}

#[test]
fn the_straggler_is_the_rank_that_is_late_and_not_the_one_that_waits() {
    let scratch = Scratch::new();
    let _pair = Running::start(&mut workload("slow-pair", &scratch.path("unused")));
    wait_until("it is slow", || diagnose(scratch.dir(), &[])["verdict"] == "slow");
    let sources = Sources::new([scratch.dir()], &ReadOptions::new());
    let mut observer = |_: Notice| {};
    let summaries = Vec::from_iter(summarize(&sources, Rows::Unread, &mut observer).flatten());
    let options = ringtap_analysis::diagnosis::Options::new();
    let runs = ringtap_analysis::diagnosis::diagnose(&sources, &options, &mut observer).runs;
    let found = find_stragglers_with(&summaries, &runs);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (&*it.source, &*it.name))),
        [("rank1", "load")]
    );
}

#[test]
fn a_ring_that_a_restart_left_behind_is_nobodys_peer() {
    let scratch = Scratch::new();
    for (names, millis) in [(["a", "b"], 1), (["a", "b"], 20), (["c", "d"], 400)] {
        for (rank, name) in names.iter().enumerate() {
            let script = format!("rank:{rank}/2 ring:{name} work:{millis}");
            run(&mut family(scratch.dir(), &script)).success();
        }
        let sources = Sources::new([scratch.dir()], &ReadOptions::new());
        let summaries =
            Vec::from_iter(summarize(&sources, Rows::Unread, &mut |_: Notice| {}).flatten());
        assert_eq!(find_stragglers(&summaries), []);
    }
    assert_eq!(scratch.names(), ["a", "a.prev", "b", "b.prev", "c", "d"]);
}
