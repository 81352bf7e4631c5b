//! `ringtap timeline`.

use std::path::Path;

use flate2::write::GzEncoder;
use ringtap_reader::Layout;
use ringtap_tests::{
    NixlRing, ODD_NAME, Scratch, data, hung_workload, json_lines, on_thread, pick, ring_with,
    ringtap, run, run_with_input,
};
use ringtap_writer::{KernelProvider, Kernels, Options};
use serde_json::{Value, json};

fn timeline(path: &Path, flags: &[&str]) -> String {
    run(ringtap().arg("timeline").arg(path).args(flags)).success()
}

/// Returns these keys of each activity of one thread.
fn of_thread(lines: &[Value], thread: &str, keys: &[&str]) -> Value {
    lines.iter().filter(|line| line["thread_name"] == thread).map(|line| pick(line, keys)).collect()
}

#[test]
fn each_thread_shows_what_it_is_in_and_what_it_did_live_and_after_a_kill() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let writer = hung_workload(&ring, &[]);
    let pid = writer.id();
    let check = |state: &str| {
        let lines = json_lines(&timeline(&ring, &["--json", "--last=7"]));
        assert_eq!(
            pick(
                &lines[0],
                &["type", "source", "pid", "writer", "omitted", "overwritten", "notes"]
            ),
            json!(["ring", "ring", pid, state, 99, 0, []])
        );
        assert_eq!(
            of_thread(&lines, "trainer", &["type", "name", "open", "failed", "value"]),
            json!([
                ["execution", "forward", false, false, null],
                ["execution", "save", false, true, null],
                ["span", "upload", false, false, null],
                ["mark", "checkpoint", false, false, null],
                ["value", "loss", false, false, 0.25],
                ["value", "loss", false, false, "NaN"],
                ["value", "norm", false, false, "Infinity"],
                ["span", "request", true, false, null],
                ["execution", "step", true, false, null],
                ["execution", "all_reduce", true, false, null],
            ])
        );
        assert_eq!(of_thread(&lines, "trainer", &["thread_id"])[0][0], pid);
        assert_eq!(
            of_thread(&lines, ODD_NAME, &["type", "name", "at_least"]),
            json!([
                ["execution", "first", false],
                ["execution", "second", false],
                ["mark", ODD_NAME, false],
                ["value", ODD_NAME, false],
                ["execution", ODD_NAME, state == "crashed"],
            ])
        );
        for open in lines.iter().filter(|line| line["open"] == true) {
            let end =
                open["start_unix_ns"].as_u64().unwrap() + open["duration_ns"].as_u64().unwrap();
            assert_eq!(lines[0]["end_unix_ns"], end);
        }
        timeline(&ring, &[])
    };
    let live = check("alive");
    assert!(live.contains(&format!("thread {pid} (trainer) is in all_reduce\n")), "{live}");
    assert!(!live.contains("at least") && live.contains(" loss = NaN\n"), "{live}");
    assert!(live.contains("96 earlier activities are not shown"), "{live}");
    writer.kill();
    let dead = check("crashed");
    assert_eq!(dead.matches(" at least ").count(), 4, "{dead}");
    assert!(dead.contains(r#" (\x1b[2J\n"é\行) was in \x1b[2J\n"é\行"#), "{dead}");
    assert!(!dead.contains('\x1b'));
    assert!(dead.contains("much longer") && !live.contains("much longer"), "{dead}");
    assert_eq!(json_lines(&timeline(&ring, &["--json"])).len(), 1 + 109 + 5);
    assert_eq!(json_lines(&timeline(&ring, &["--json", "--last=0"])).len(), 1 + 4);
}

#[test]
fn a_compressed_copy_of_a_live_ring_has_its_timeline() {
    let scratch = Scratch::new();
    let _writer = hung_workload(&scratch.path("ring"), &[]);
    run(ringtap().arg("snapshot").args([scratch.path("ring"), scratch.path("copy")])).success();
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut std::fs::File::open(scratch.path("copy")).unwrap(), &mut packed).unwrap();
    let copy =
        run_with_input(ringtap().args(["timeline", "--json", "-"]), packed.finish().unwrap());
    let copy = json_lines(&copy.success());
    let live = json_lines(&timeline(&scratch.path("ring"), &["--json"]));
    let keys = ["type", "name", "open", "value"];
    assert_eq!(of_thread(&copy, "trainer", &keys), of_thread(&live, "trainer", &keys));
    assert_eq!(copy[0]["writer"], "unknown");
    assert_eq!(copy.iter().filter(|line| line["at_least"] == true).count(), 4);
}

#[test]
fn overwritten_and_missed_records_are_told_in_every_format() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    hung_workload(&ring, &[("RINGTAP_TIMELINE_RECORDS", "16"), ("RINGTAP_MAX_LANES", "1")]).kill();
    let lines = json_lines(&timeline(&ring, &["--json"]));
    let kept = lines.iter().filter(|line| line["open"] == false && line["type"] != "span").count();
    assert_eq!(pick(&lines[0], &["overwritten", "missed"]), json!([105 - kept, 4]));
    let exported = run(ringtap().arg("timeline").arg(&ring).arg("--format=perfetto"));
    for said in [timeline(&ring, &[]), exported.stderr] {
        assert!(said.contains("raise RINGTAP_TIMELINE_RECORDS"), "{said}");
        assert!(said.contains("4 record(s) are missing"), "{said}");
        assert!(said.contains("1 thread(s) got no lane"), "{said}");
        assert!(
            said.contains(r"no room in a lane: 1 of \x1b[2J") && !said.contains('\x1b'),
            "{said}"
        );
    }
    let unseen = pick(&lines[0], &["threads_without_lane", "open_without_thread"]);
    assert_eq!(unseen, json!([1, {ODD_NAME: 1}]));
}

#[test]
fn executions_that_were_started_by_id_are_named() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = Kernels::create(&Options::new().path(&ring)).unwrap();
    for id in ["copy", "all_reduce", "all_reduce", "ended"] {
        kernels.record_execution_start(id, 1);
    }
    kernels.record_execution_end("ended", 2, true);
    let text = timeline(&ring, &[]);
    assert!(text.contains(": 2 of all_reduce, 1 of copy\n"), "{text}");
}

#[test]
fn a_hung_thread_comes_before_the_idle_ones() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = Kernels::create(&Options::new().path(&ring)).unwrap();
    for _ in 0..3 {
        on_thread("idle", || drop(kernels.time("request")));
    }
    let _open = on_thread("hung", || kernels.time("all_reduce"));
    let headings = |last| {
        let text = timeline(&ring, &[last]);
        let lines = text.lines().filter(|line| line.contains("thread"));
        Vec::from_iter(lines.map(|line| line.rsplit('(').next().unwrap().to_owned()))
    };
    let hung = "hung) is in all_reduce";
    let idle = "idle) has nothing open";
    assert_eq!(headings("--last=1"), [hung, idle, idle, idle]);
    assert_eq!(headings("--last=0"), [hung, "3 threads have nothing open"]);
}

#[test]
fn a_ring_without_a_timeline_says_why() {
    let scratch = Scratch::new();
    drop(ring_with(&scratch.path("events"), 4, [1]));
    NixlRing::create(&scratch.path("nixl"), Layout::V4, 4).push([1]);
    drop(Kernels::create(&Options::new().path(scratch.path("empty"))).unwrap());
    for (path, reason, has_timeline) in [
        (scratch.path("events"), "records only events", false),
        (scratch.path("nixl"), "NIXL's rings hold only events", false),
        (data("crashed.ring.gz"), "first release", false),
        (scratch.path("empty"), "its timeline is empty", true),
    ] {
        assert!(timeline(&path, &[]).contains(reason), "{}", timeline(&path, &[]));
        let lines = json_lines(&timeline(&path, &["--json"]));
        assert_eq!((lines.len(), &lines[0]["has_timeline"]), (1, &json!(has_timeline)));
    }
}

#[test]
fn a_bad_path_fails_after_the_others_are_read_and_no_file_is_lost() {
    let scratch = Scratch::new();
    let [ring, notes, missing] = ["ring", "notes", "missing"].map(|name| scratch.path(name));
    hung_workload(&ring, &[]).kill();
    std::fs::write(&notes, "not a ring").unwrap();
    for (bad, status) in [(&missing, 1), (&notes, 3)] {
        let finished = run(ringtap().arg("timeline").args([bad, &ring]));
        assert!(finished.stdout.contains("was in all_reduce"));
        finished.failure(status);
    }
    let in_directory = run(ringtap().arg("timeline").env("RINGTAP_DIR", scratch.dir()));
    assert!(in_directory.stderr.contains("skipping"), "{}", in_directory.stderr);
    assert!(in_directory.success().contains("was in all_reduce"));

    let export =
        |from, to| run(ringtap().args(["timeline", "--format=perfetto", "-o"]).args([to, from]));
    assert!(export(&ring, &ring).failure(2).contains("won't be overwritten"));
    export(&missing, &notes).failure(1);
    assert_eq!(std::fs::read_to_string(&notes).unwrap(), "not a ring");
    for flags in [["--json", "--format=perfetto"], ["--json", "-o-"], ["--last=1", "-o-"]] {
        run(ringtap().arg("timeline").arg(&ring).args(flags)).failure(2);
    }
}

#[test]
fn perfetto_gets_a_process_for_each_ring_and_slices_that_nest_on_each_track() {
    let (scratch, output) = (Scratch::new(), Scratch::new());
    let writer = hung_workload(&scratch.path("a"), &[]);
    let pid = writer.id();
    // The copy has the same pid and thread ids, as the rings of two containers can.
    run(ringtap().arg("snapshot").args([scratch.path("a"), scratch.path("b")])).success();
    writer.kill();
    let file = output.path("timeline.json");
    assert_eq!(timeline(scratch.dir(), &["--format=perfetto", "-o", file.to_str().unwrap()]), "");
    let document: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let events = document["traceEvents"].as_array().unwrap();
    let named = |name: &'static str| events.iter().filter(move |event| event["name"] == name);

    let processes = named("process_name").map(|it| json!([it["pid"], it["args"]["name"]]));
    let name = |ring| format!("{ring} (workload, pid {pid})");
    assert_eq!(Value::from_iter(processes), json!([[1, name("a")], [2, name("b")]]));
    let track_of = |name| {
        let tid = &named(name).next().expect(name)["tid"];
        let mut tracks = named("thread_name").filter(|track| track["tid"] == *tid);
        let track = tracks.next().unwrap()["args"]["name"].as_str().unwrap();
        assert!(tracks.next().is_none());
        track
    };
    for name in ["forward", "request (open)", "all_reduce (open)", "checkpoint", "loss = NaN"] {
        assert_eq!(track_of(name), format!("trainer (thread {pid})"));
    }
    assert!(track_of("first").starts_with(ODD_NAME));
    assert_eq!(track_of("second"), format!("{} (2)", track_of("first")));
    assert_eq!(named("checkpoint").next().unwrap()["ph"], "i");
    assert_eq!(pick(named("loss").next().unwrap(), &["ph", "args"]), json!(["C", {"value": 0.25}]));

    let slices = Vec::from_iter(events.iter().filter(|event| event["ph"] == "X").map(|slice| {
        let [start, length] = ["ts", "dur"].map(|key| (slice[key].as_f64().unwrap() * 1e3).round());
        (&slice["tid"], start, start + length)
    }));
    assert_eq!(slices.len(), 2 * 108);
    for (track, start, end) in &slices {
        let overlaps = |other: &(_, f64, f64)| {
            other.0 == *track && *start < other.1 && other.1 < *end && *end < other.2
        };
        assert!(!slices.iter().any(overlaps));
    }
}
