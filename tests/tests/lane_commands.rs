//! The reading commands, on rings whose rows are in lanes or whose lanes ran out.

use ringtap_reader::{Access, Follower, ReadOptions, Reader, Update};
use ringtap_tests::{
    Scratch, Serve, dump, hung_workload, info, json_lines, pick, ringtap, rows, run,
    run_with_input, tail, wait_until,
};
use ringtap_writer::{Category, MpscWriter, Options, name};
use serde_json::{Value, json};

const ROWS_IN_LANES: [(&str, &str); 2] = [("RINGTAP_LANES", "on"), ("RINGTAP_KERNEL_ROWS", "off")];

/// Returns the values of one thread's rows in the workload's CSV.
fn values_of(thread: &str, csv: &str) -> Vec<u64> {
    let prefix = format!("CUSTOM,{thread},");
    csv.lines().filter_map(|line| line.strip_prefix(&prefix)?.parse().ok()).collect()
}

#[track_caller]
fn assert_each_thread_has(csv: &str, values: std::ops::Range<u64>) {
    for thread in ["trainer", "loader"] {
        assert_eq!(values_of(thread, csv), Vec::from_iter(values.clone()), "{csv}");
    }
}

#[test]
fn every_reading_command_works_on_rows_in_lanes() {
    let (scratch, copies) = (Scratch::new(), Scratch::new());
    let ring = scratch.path("ring");
    let writer = hung_workload(&ring, &ROWS_IN_LANES);
    let copy = copies.path("copy");
    run(ringtap().arg("snapshot").args([&ring, &copy])).success();
    let check = |path| {
        let info = info(path);
        assert_eq!(pick(&info, &["rows_in_lanes", "unread", "lost"]), json!([true, 200, 0]));
        assert_eq!(pick(&info["lanes"], &["used", "limit", "rows_per_lane"]), json!([2, 64, 4096]));
        assert_each_thread_has(&dump(path, &[]), 0..100);
        assert_each_thread_has(&dump(path, &["--last=3"]), 97..100);
        assert_each_thread_has(&tail(path, &["--peek", "-n200"]).finish().success(), 0..100);
        let stats = json_lines(&run(ringtap().args(["stats", "--json"]).arg(path)).success());
        let sums =
            stats.iter().filter(|line| line["type"] == "event").map(|line| line["sum"].clone());
        assert_eq!(Value::from_iter(sums), json!([4950, 4950]));
    };
    check(&ring);
    check(&copy);
    run(ringtap().args(["clean", "--force"]).arg(scratch.dir())).success();
    assert_eq!(scratch.names(), ["ring"]);
    writer.kill();
    check(&ring);

    assert_each_thread_has(&tail(&copy, &["-n200"]).finish().success(), 0..100);
    assert_eq!(info(&copy)["unread"], 0);
    let serve = Serve::start(scratch.dir(), &[]);
    serve.wait_for(r#"ringtap_ring_events_total{ring="ring"}"#, 200.0);
    serve.process.terminate().success();
    assert_eq!(info(&ring)["unread"], 0);
    run(ringtap().args(["clean", "--force"]).arg(scratch.dir())).success();
    assert!(scratch.names().is_empty());
}

#[test]
fn advice_about_a_full_lane_names_the_lanes_size() {
    let scratch = Scratch::new();
    let small = [ROWS_IN_LANES[0], ROWS_IN_LANES[1], ("RINGTAP_LANE_ROWS", "60")];
    let _writer = hung_workload(&scratch.path("ring"), &small);
    let text = run(ringtap().arg("info").arg(scratch.path("ring"))).success();
    assert!(text.contains("2 of 64 used; rows are in lanes, up to 60 in each"), "{text}");
    assert!(text.contains("lost      80\n") && text.contains("a lane is full"), "{text}");
    assert!(text.contains("RINGTAP_LANE_ROWS") && !text.contains("the ring is full"), "{text}");

    let mut emit = ringtap();
    emit.args(["emit", "--mpsc"]).arg(scratch.path("emitted")).envs(small);
    let said = run_with_input(&mut emit, rows(0..70)).failure(1);
    assert!(said.contains("10 of 70") && said.contains("raise RINGTAP_LANE_ROWS"), "{said}");
}

#[test]
fn info_says_what_a_thread_without_a_lane_costs_and_what_to_raise() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    hung_workload(&ring, &[("RINGTAP_MAX_LANES", "1")]).kill();
    let info = info(&ring);
    assert_eq!(info["rows_in_lanes"], false);
    assert_eq!(
        info["lanes"],
        json!({
            "used": 1, "limit": 1, "rows_per_lane": null, "threads_without_lane": 1,
            "partial_lanes": 0, "missed_records": 4, "shared_executions": 2, "coarse_executions": 0,
            "out_of_room_for_names": false,
        })
    );
    let text = run(ringtap().arg("info").arg(&ring)).success();
    assert!(
        text.contains("raise RINGTAP_MAX_LANES") && text.contains("ringtap timeline"),
        "{text}"
    );
}

#[test]
fn a_resting_ring_wakes_for_a_row_in_a_lane() {
    let scratch = Scratch::new();
    let writer =
        MpscWriter::create(&Options::new().path(scratch.path("ring")).lanes(true)).unwrap();
    let mut follower = Follower::new([scratch.dir().into()], &ReadOptions::new(), Access::Consume);
    wait_until("it is opened", || matches!(follower.poll().unwrap(), Update::Opened(_)));
    follower.let_rest(follower.rings()[0].id());
    wait_until("it rests", || matches!(follower.poll().unwrap(), Update::Closed(_)));
    writer.emit(Category::CUSTOM, name!("late"), 7);
    wait_until(
        "the row arrives",
        || matches!(follower.poll().unwrap(), Update::Rows(rows) if rows.batch().events()[0].value == 7),
    );
}

#[test]
fn a_watcher_takes_over_a_ring_that_never_stops_dropping() {
    for lanes in [false, true] {
        let scratch = Scratch::new();
        let path = scratch.path("ring");
        let options = Options::new().path(&path).capacity(4).lanes(lanes).lane_rows(3);
        let writer = MpscWriter::create(&options).unwrap();
        let consumer = Reader::open(&path, &ReadOptions::new(), Access::Consume).unwrap();
        let mut follower = Follower::new([path], &ReadOptions::new(), Access::Consume);
        let mut is_consuming_after_a_row = || {
            writer.emit(Category::CUSTOM, name!("busy"), 1);
            if let Update::Rows(rows) = follower.poll().unwrap() {
                rows.commit_all();
            }
            follower.rings().iter().any(|ring| ring.reader().is_consuming())
        };
        assert!(!(0..20).any(|_| is_consuming_after_a_row()));
        drop(consumer);
        wait_until("it takes over", is_consuming_after_a_row);
    }
}
