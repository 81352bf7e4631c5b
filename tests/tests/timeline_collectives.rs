//! Collectives and their groups in `ringtap timeline`.

use std::path::Path;

use ringtap_tests::{
    ODD_NAME, Running, Scratch, json_lines, on_thread, pick, ringtap, run, workload,
};
use ringtap_writer::{KernelProvider, Kernels, Options};
use serde_json::{Value, json};

fn hung(ring: &Path, how: &str) -> Running {
    let writer = Running::start(workload("collectives", ring).arg(how));
    writer.wait_for_stdout("hung\n");
    writer
}

fn print(command: &str, path: &Path) -> String {
    run(ringtap().args(command.split(' ')).arg(path)).success()
}

fn of_type(lines: &[Value], kind: &str, keys: &[&str]) -> Value {
    lines.iter().filter(|line| line["type"] == kind).map(|line| pick(line, keys)).collect()
}

/// Returns `text` with one space between words.
fn unaligned(text: &str) -> String {
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
}

#[test]
fn json_has_each_group_and_each_collective_once_live_and_after_a_kill() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let check = |is_dead: bool| {
        let lines = json_lines(&print("timeline --json", &ring));
        assert_eq!(lines.len(), 1 + 3 + 6);
        let keys = ["collectives_overwritten", "collectives_missed", "notes"];
        assert_eq!(of_type(&lines, "ring", &keys), json!([[0, 0, []]]));
        let keys =
            ["group", "group_generation", "rank_in_group", "size", "members", "last_sequence"];
        assert_eq!(
            of_type(&lines, "group", &keys),
            json!([
                ["world", 0, 2, 8, [0, 1, 2, 3, 4, 5, 6, 7], 3],
                [ODD_NAME, 0, 0, 2, [2, 6], 0],
                [ODD_NAME, 1, 1, 3, null, 1],
            ])
        );
        let keys = ["name", "group", "group_generation", "sequence", "peer", "bytes", "status"];
        assert_eq!(
            of_type(&lines, "collective", &keys),
            json!([
                ["broadcast", "world", 0, 1, null, 8, "ok"],
                ["barrier", "world", 0, 2, null, 0, "failed"],
                ["send", "world", 0, 1, 5, 64, "unobserved"],
                ["recv", "world", 0, 1, null, 32, "ok"],
                ["all_gather", ODD_NAME, 1, 1, null, 16, "ok"],
                ["all_reduce", "world", 0, 3, null, 4096, "open"],
            ])
        );
        let keys = ["source", "thread_name", "open", "at_least", "failed"];
        assert_eq!(pick(&lines[9], &keys), json!(["ring", "trainer", true, is_dead, false]));
    };
    let writer = hung(&ring, "each-kind");
    check(false);
    writer.kill();
    check(true);
}

#[test]
fn text_and_perfetto_give_the_group_the_number_and_the_bytes() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    hung(&ring, "each-kind").kill();
    let text = unaligned(&print("timeline", &ring));
    for part in [
        "\nworld 2 8 #3 0-7\n",
        "行 0 2 - 2, 6\n",
        "行 (generation 1) 1 3 #1 unknown\n",
        "(trainer) was in all_reduce #3 of group world\n",
        " collective unobserved ",
        " 64B send #1 to member 5 of group world\n",
        " 32B recv #1 from any member of group world\n",
        " 16B all_gather #1 of group \\x1b[2J\\n\"é\\行 (generation 1)\n",
        " 4.00KiB all_reduce #3 of group world\n",
    ] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
    assert!(!text.contains('\x1b'));
    assert!(print("stats", &ring).contains("\nall_reduce #3 of group world  "));

    let document: Value =
        serde_json::from_str(&print("timeline --format=perfetto", &ring)).unwrap();
    let slice = |name: &str| {
        let mut events = document["traceEvents"].as_array().unwrap().iter();
        pick(events.find(|event| event["name"] == name).expect(name), &["cat", "args"])
    };
    let arguments = json!({
        "ringtap.status": "unobserved", "ringtap.group": "world", "ringtap.group_generation": 0,
        "ringtap.sequence": 1, "ringtap.peer": 5, "ringtap.bytes": 64,
    });
    assert_eq!(slice("send"), json!(["collective", arguments]));
    assert_eq!(slice("all_reduce (open)")[1]["ringtap.sequence"], 3);
}

#[test]
fn what_was_overwritten_or_found_no_room_is_told_and_nothing_is_counted_twice() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    hung(&ring, "too-many").kill();
    let lines = json_lines(&print("timeline --json", &ring));
    // Of the 2,048 slots, open collectives can take half.
    let keys = ["collectives_overwritten", "collectives_missed", "open_without_thread"];
    assert_eq!(pick(&lines[0], &keys), json!([3000 - 1024, 6, {}]));
    let open = |kind| lines.iter().filter(|it| it["open"] == true && it["type"] == kind).count();
    assert_eq!([open("collective"), open("execution")], [1024, 6]);
    let text = unaligned(&print("timeline", &ring));
    for part in [
        "note: 1976 older collective(s) were overwritten",
        "note: 6 collective(s) found no room",
        "\nworld 2 8 #4030 0-7\nunused10 ",
        "\n10 older groups are not shown",
    ] {
        assert!(text.contains(part), "no {part:?} in {}", &text[..2000]);
    }
}

#[test]
fn a_collective_of_a_thread_without_a_lane_is_not_also_told_as_unknown() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = Kernels::create(&Options::new().path(&ring).max_lanes(1)).unwrap();
    let world = kernels.group("world", 0, &[0, 1]);
    let _in_lane = world.collective("all_reduce", 4);
    let _without_lane = on_thread("other", || world.collective("all_reduce", 4));
    kernels.record_execution_start("all_reduce", 1);
    let lines = json_lines(&print("timeline --json", &ring));
    assert_eq!(of_type(&lines, "collective", &["open"]), json!([[true], [true]]));
    let keys = ["threads_without_lane", "open_without_thread"];
    assert_eq!(pick(&lines[0], &keys), json!([1, {"all_reduce": 1}]));
}
