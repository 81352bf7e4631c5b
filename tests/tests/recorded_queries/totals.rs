//! `stats`.

use ringtap_analysis::{find_stragglers, summarize};
use ringtap_reader::{Notice, ReadOptions, Rows, Sources, Window};
use ringtap_recording::{ProcessRow, Table, Tables};
use ringtap_tests::{Scratch, json_lines, pick, ringtap, run};
use serde_json::{Value, json};

use crate::job::{
    SECOND, START, add_events, at, files, job, kernel, note_removed, origin, spoil_all_but, status,
};
use crate::{ask, stats};

#[test]
fn a_window_is_rounded_to_whole_intervals_and_needs_no_other_file() {
    let job = job();
    for &table in Table::ALL {
        let kept = if table.is_detail() { Vec::new() } else { files(job.dir(), table, 62, 96) };
        spoil_all_but(job.dir(), table, &kept);
    }
    let window = "--since 2026-01-31T03:11:02 --until 2026-01-31T03:11:32";
    let found = ask("stats", job.dir(), window);
    assert_eq!(found.stderr, "");
    let heading = "b/rank2: 12 rows, 0 lost, from 2026-01-31T03:11:05.000Z to 2026-01-31T03:11:35.000Z; writer alive; rank 2\n";
    assert!(found.stdout.contains(heading), "{}", found.stdout);

    let keys = ["source", "count", "min", "max", "observed_at", "interval_ns"];
    let events = stats(job.dir(), "event", &format!("--merge {window}"));
    assert_eq!(
        pick(&events[0], &keys),
        json!(["(all)", 36, 66, 93, "2026-01-31T03:11:35.000400Z", 30 * SECOND])
    );
    let kernels = stats(job.dir(), "kernel", window);
    let keys = ["source", "rank", "executions", "total_ns", "bytes_in_use"];
    assert_eq!(pick(&kernels[1], &keys), json!(["a/rank1", 1, 60, 60_000_000, 64]));
    assert_eq!(stats(job.dir(), "value", window)[0]["value"], 90.0);
}

/// Returns the merged count and sum of `tx_bytes`, the lost rows, and the kernels' executions and time.
fn totals(lines: &[Value]) -> [u64; 5] {
    let sum = |key: &str, is_wanted: fn(&&Value) -> bool| {
        lines.iter().filter(is_wanted).map(|line| line[key].as_u64().unwrap()).sum()
    };
    let of_events = |key| sum(key, |line| line["event_name"] == "tx_bytes");
    let of_kernels = |key| sum(key, |line| line["type"] == "kernel");
    [
        of_events("count"),
        of_events("sum"),
        of_events("lost"),
        of_kernels("executions"),
        of_kernels("total_ns"),
    ]
}

#[test]
fn adjacent_windows_add_up_wherever_they_meet() {
    let job = job();
    let merged = |flags: &str| json_lines(&ask("stats --json --merge", job.dir(), flags).success());
    let whole = totals(&merged(""));
    assert_eq!(whole, [216, 19_332, 7, 1080, 1_440_000_000]);
    for second in ["00", "00.0002", "00.0004", "00.0005", "01", "02.5", "03", "04", "04.9999"] {
        let edge = format!("2026-01-31T03:11:{second}");
        let parts = [merged(&format!("--until {edge}")), merged(&format!("--since {edge}"))];
        assert_eq!(totals(&parts.concat()), whole, "{edge}");
        // The events and the kernels are cut at the same place.
        let [events, _, _, executions, _] = totals(&parts[0]);
        assert_eq!(executions, 5 * events, "{edge}");
    }
    for every in ["4s", "1d"] {
        assert_eq!(totals(&merged(&format!("--every {every}"))), whole, "{every}");
    }
    let minutes = stats(job.dir(), "all_kernels", "--merge --every 1m");
    let times = Vec::from_iter(minutes.iter().map(|line| line["total_ns"].clone()));
    assert_eq!(times, [360_000_000, 360_000_000, 720_000_000]);
    assert!(ask("stats --every 1m --for 1s", job.dir(), "").failure(2).contains("live rings"));
}

#[test]
fn an_interval_in_which_the_recorder_was_down_counts_once_and_so_do_rows_after_the_last_one() {
    let scratch = Scratch::new();
    let ring = origin("ring", 0);
    let long = ProcessRow { interval_start: status(&ring, 5).observed_at, ..status(&ring, 600) };
    for (status, second) in [(status(&ring, 5), 2), (long, 598)] {
        let mut tables = Tables::default();
        add_events(&mut tables, &ring, "tx_bytes", &[(second, 1)]);
        tables.kernels.push(kernel(&status, "step", 1));
        tables.status.push(status);
        tables.save(scratch.dir(), "a").unwrap();
    }
    let mut tables = Tables::default();
    add_events(&mut tables, &ring, "tx_bytes", &[(602, 1)]);
    tables.save(scratch.dir(), "a").unwrap();

    let found = |flags| json_lines(&ask("stats --json", scratch.dir(), flags).success());
    assert_eq!(totals(&found("")), [3, 3, 0, 20, 20]);
    let earlier = found("--until 2026-01-31T03:15");
    assert_eq!(totals(&earlier), [2, 2, 0, 20, 20]);
    assert_eq!(earlier[0]["observed_at"], "2026-01-31T03:20:00.000400Z");
    assert_eq!(totals(&found("--since 2026-01-31T03:15")), [1, 1, 0, 0, 0]);
}

#[test]
fn two_windows_or_two_recordings_are_compared() {
    let (job, other) = (job(), job());
    let step = |paths: &[&Scratch], flags: &str| {
        let mut command = ringtap();
        command.args(["stats", "--json", "--compare"]).args(paths.iter().map(|it| it.dir()));
        let lines = json_lines(&run(command.args(flags.split_whitespace())).success());
        lines.into_iter().find(|line| line["kernel_id"] == "step").unwrap()
    };
    let windows = "--before ..2026-01-31T03:12 --after 2026-01-31T03:12..";
    let change = step(&[&job], windows);
    assert_eq!(pick(&change, &["verdict", "mean_ratio"]), json!(["slower", 2.0]));
    assert_eq!(pick(&change["before"], &["count", "interval_ns"]), json!([720, 120 * SECOND]));
    assert_eq!(step(&[&job, &other], windows), change);
    assert_eq!(step(&[&job, &other], "")["verdict"], "same");
    assert_eq!(step(&[&job, &other], "--since 2026-01-31T03:12")["before"]["count"], 360);

    let text = ask("stats --compare", job.dir(), windows).success();
    assert!(text.contains("after:  72 rows, 0 lost, from 2026-01-31T03:12:00.000Z to"), "{text}");
    for (flags, problem) in [
        ("", "two paths, or one recording with --before and --after"),
        ("--before 20m..10m", "two paths, or one recording with --before and --after"),
        ("--before 10m --after 5m..", "expected two times"),
        ("--before 10m..20m --after 5m..", "the window would start at"),
        ("--before ..10m --after 10m.. --since 1h", "cannot be used with"),
    ] {
        let message = ask("stats --compare", job.dir(), flags).failure(2);
        assert!(message.contains(problem), "{flags}: {message}");
    }
    ask("stats", job.dir(), "--before ..10m").failure(2);
}

#[test]
fn a_straggler_is_found_only_in_its_window() {
    let job = job();
    let stragglers = |window| {
        let sources = Sources::new([job.dir()], &ReadOptions::new()).within(window);
        let mut observer = |notice: Notice| panic!("{notice}");
        let summaries = summarize(&sources, Rows::Unread, &mut observer).map(Result::unwrap);
        let found = find_stragglers(&Vec::from_iter(summaries));
        Vec::from_iter(found.into_iter().map(|it| (it.source, it.rank, it.ratio)))
    };
    assert_eq!(stragglers(Window::new(START, at(120).unix_ns())), []);
    assert_eq!(
        stragglers(Window::new(at(120).unix_ns(), u64::MAX)),
        [("a/rank1".into(), Some(1), 4.0)]
    );
}

#[test]
fn figures_outlive_the_detail_and_what_was_removed_is_reported() {
    let job = job();
    std::fs::remove_dir_all(job.path("rows")).unwrap();
    note_removed(job.dir(), "a", 180, None);
    let kept = ask("stats --json --merge", job.dir(), "");
    assert_eq!(kept.stderr, "");
    assert_eq!(totals(&json_lines(&kept.success()))[0], 216);
    let notice = ask("dump", job.dir(), "").stderr;
    assert!(
        notice.contains(
            "has removed rows, spans and timeline records from before 2026-01-31T03:13:00.000Z"
        ),
        "{notice}"
    );

    note_removed(job.dir(), "a", 180, Some(61));
    let partial = ask("stats", job.dir(), "");
    assert!(partial.stderr.contains("has removed figures from before 2026-01-31T03:11:01.000Z"));
    assert!(partial.success().contains("a/rank1: 48 rows, 0 lost, from 2026-01-31T03:11:00.000Z"));
    assert_eq!(ask("stats", job.dir(), "--since 2026-01-31T03:12").stderr, "");
}
