//! `dump`.

use ringtap_recording::{Table, Tables};
use ringtap_tests::{ODD_NAME, Scratch, json_lines, pick, ring_with, ringtap, run, run_with_input};
use serde_json::json;

use crate::ask;
use crate::job::{add_events, files, job, origin, spoil_all_but};

const HEADER: &str = "category,event_name,value,observed_at,source\n";

#[test]
fn a_window_has_its_rows_and_its_gaps_and_needs_no_other_file() {
    let job = job();
    for &table in Table::ALL {
        let kept = if table == Table::Rows { files(job.dir(), table, 63, 66) } else { Vec::new() };
        spoil_all_but(job.dir(), table, &kept);
    }
    let window = "--since 2026-01-31T03:11:03Z --until 2026-01-31T04:11:05+01:00";
    let found = ask("dump", job.dir(), window);
    assert_eq!(found.stderr, "");
    let gap = "SYSTEM,ringtap.lost,7,2026-01-31T03:11:04.000000Z,a/rank0\n";
    let row = |source| format!("TRANSFER,tx_bytes,63,2026-01-31T03:11:03.000000Z,{source}\n");
    assert_eq!(
        found.success(),
        [HEADER, &row("a/rank0"), &row("a/rank1"), gap, &row("b/rank2")].concat()
    );
    let filtered = ask("dump --category memory", job.dir(), window).success();
    assert_eq!(filtered, [HEADER, gap].concat());
}

#[test]
fn stats_and_emit_read_what_dump_prints() {
    let job = job();
    let csv = ask("dump", job.dir(), "").success();
    let sums = |text: String| {
        let events = json_lines(&text).into_iter().filter(|line| line["type"] == "event");
        Vec::from_iter(
            events.map(|it| pick(&it, &["source", "event_name", "count", "sum", "p90", "lost"])),
        )
    };
    let of_rows = sums(run_with_input(ringtap().args(["stats", "--json", "-"]), &csv).success());
    assert_eq!(of_rows.len(), 4);
    assert_eq!(of_rows, sums(ask("stats --json", job.dir(), "").success()));

    let scratch = Scratch::new();
    run_with_input(ringtap().arg("emit").arg(scratch.path("ring")), &csv).success();
    assert_eq!(
        ask("dump", &scratch.path("ring"), "").success().lines().count(),
        csv.lines().count()
    );
}

#[test]
fn the_last_rows_of_each_ring_are_found_without_reading_the_others() {
    let job = job();
    let last = |flags: &str| {
        let lines = json_lines(&ask("dump --format jsonl", job.dir(), flags).success());
        json!(Vec::from_iter(lines.iter().map(|line| pick(line, &["source", "value"]))))
    };
    let needed = [(21, 21), (61, 68), (178, 178)]
        .map(|(first, last)| files(job.dir(), Table::Rows, first, last));
    spoil_all_but(job.dir(), Table::Rows, &needed.concat());

    let newest =
        ["a/rank0", "a/rank1", "b/rank2"].map(|ring| [173, 176, 178].map(|it| json!([ring, it])));
    assert_eq!(last("--last 3"), json!(newest.concat()));
    assert_eq!(last("--last 5 --event rare"), json!([["a/rank0", 1], ["a/rank0", 7]]));
    // The window ends in the middle of an interval, whose figures are after it.
    assert_eq!(
        last("--last 2 --until 2026-01-31T03:11:06Z"),
        json!([
            ["a/rank0", 7],
            ["a/rank0", 66],
            ["a/rank1", 63],
            ["a/rank1", 66],
            ["b/rank2", 63],
            ["b/rank2", 66]
        ])
    );
    assert_eq!(last("--last 0"), json!([]));
}

#[test]
fn a_ring_can_stand_beside_a_recording_but_takes_no_window() {
    let job = job();
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let _writer = ring_with(&ring, 16, [5]);
    let both = run(ringtap().args(["dump", "--last=1"]).arg(&ring).arg(job.dir())).success();
    assert!(both.contains(&format!("Z,{}/b/rank2\n", job.dir().display())), "{both}");
    assert!(both.ends_with(&format!("agent_rx_bytes,5,,{}\n", ring.display())), "{both}");

    for command in ["dump", "stats", "stats --every 1s"] {
        for path in [&ring, scratch.dir()] {
            let refused = ask(command, path, "--since 10m");
            assert_eq!(refused.stdout, "");
            assert!(refused.failure(3).contains("not a recording: a window of time needs one"));
        }
        let missing = ask(command, &scratch.path("missing"), "--since 10m").failure(1);
        assert!(missing.contains("No such file"), "{missing}");
    }
}

#[test]
fn hostile_names_stay_text() {
    let scratch = Scratch::new();
    let origin = origin(ODD_NAME, 0);
    let mut tables = Tables::default();
    add_events(&mut tables, &origin, "=1+1,\"\u{1b}[2J", &[(1, u64::MAX)]);
    tables.status.push(crate::job::status(&origin, 5));
    tables.kernels.push(crate::job::kernel(&tables.status[0], ODD_NAME, 5));
    tables.clone().save(scratch.dir(), "../\u{1b}[2J").unwrap();
    tables.save(scratch.dir(), "b").unwrap();

    let lines = json_lines(&ask("dump --format jsonl", scratch.dir(), "").success());
    let expected = json!(["=1+1,\"\u{1b}[2J", u64::MAX, format!("../\u{1b}[2J/{ODD_NAME}")]);
    assert_eq!(pick(&lines[0], &["event_name", "value", "source"]), expected);
    assert!(ask("dump", scratch.dir(), "").success().contains("TRANSFER,\"'=1+1,\"\""));
    for command in ["dump --format table", "stats", "stats --merge", "stats --json"] {
        let text = ask(command, scratch.dir(), "").success();
        assert!(text.contains("[2J") && !text.contains('\u{1b}'), "{command}: {text}");
    }
}
