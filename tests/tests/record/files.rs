use std::collections::BTreeMap;
use std::fs;

use ringtap_reader::Layout;
use ringtap_recording::{EventTotalsRow, LossRow, TableReader, Unsigned};
use ringtap_tests::{NixlRing, Scratch, csv, dump, emit, ring_with};
use ringtap_writer::{Category, Name, Options, SpscWriter};

use super::*;

#[test]
fn every_event_is_recorded_in_order_and_summed_up() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    // More keys than a journal has room for, and more rows than a row group has.
    let name =
        |index: u64| format!("é\u{1b}\n\",{}", if index < 70_000 { index } else { index % 3 });
    let category = |index: u64| Category::from_number(index as u32 % 2 * 900);
    let options = Options::new().path(rings.path("a")).capacity(1 << 19);
    let mut writer = SpscWriter::create(&options).unwrap();
    let values = Vec::from_iter(noise(1).take(340_000).chain([u64::MAX, 0]));
    for (index, &value) in (0..).zip(&values) {
        writer.emit(category(index), Name::new(&name(index)).unwrap(), value);
    }
    let said = record_once(rings.dir(), output.dir(), &[]);
    assert!(said.contains("recorded 1 ring with 340,002 rows"), "{said}");
    assert_eq!(dump(&rings.path("a"), &[]), csv([]));

    let rows = events(output.dir());
    assert_eq!(rows.len(), values.len());
    let mut expected = BTreeMap::<_, (u64, u128)>::new();
    for ((index, row), &value) in (0..).zip(rows).zip(&values) {
        assert_eq!((row.sequence, row.value.0, row.backlog), (index, value, true));
        assert_eq!((&*row.source, &*row.event_name), ("a", &*name(index)));
        assert_eq!(*row.category, category(index).to_string());
        let totals = expected.entry((row.category, row.event_name)).or_default();
        *totals = (totals.0 + 1, totals.1 + u128::from(value));
    }
    let mut found = BTreeMap::<_, (u64, u128)>::new();
    for row in table::<EventTotalsRow>(output.dir(), Table::Events) {
        assert_eq!(row.values().count(), row.count);
        let totals = found.entry((row.category, row.event_name)).or_default();
        *totals = (totals.0 + row.count, totals.1 + row.sum);
    }
    assert!(found == expected);
}

#[test]
fn rows_after_a_burst_do_not_join_the_small_file_before_it() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("a"), 1 << 15, []);
    // With this limit, a file of 32 KiB is full.
    for rows in [5, 10_000, 5] {
        emit(&mut writer, noise(1).take(rows));
        record_once(rings.dir(), output.dir(), &["--max-size", "1M", "--flush-every", "1h"]);
    }
    assert!(events(output.dir()).iter().map(|row| row.sequence).eq(0..10_010));
}

#[test]
fn a_dictionary_that_claims_billions_of_values_is_an_error() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let _writer = ring_with(&rings.path("a"), 16, 0..5);
    record_once(rings.dir(), output.dir(), &[]);
    let mut bytes = fs::read(&files_with("parquet", &output.path("rows"))[0]).unwrap();
    // In Thrift's encoding, this starts the header of a dictionary with one value.
    let count = bytes.windows(5).position(|it| it == b"\x4c\x15\x02\x15\x00").unwrap() + 2;
    bytes.splice(count..=count, *b"\xfe\xff\xff\xff\x0f");
    let file = TableReader::from_bytes(bytes).unwrap();
    let error = file.read_group::<EventRow>(0, &mut Vec::new()).unwrap_err();
    assert!(error.to_string().contains("a dictionary has too few values"), "{error}");
}

#[test]
fn a_full_nixl_ring_is_marked_even_if_the_recorder_stops_before_that_place() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    NixlRing::create(&rings.path("agent"), Layout::V2, 16).push(0..15);
    record_once(rings.dir(), output.dir(), &["--count", "5"]);
    record_once(rings.dir(), output.dir(), &[]);
    assert_eq!(outline(output.dir()), "0-4 unknown 5-14");
}

#[test]
fn loss_is_recorded_where_it_happened() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("a"), 16, 0..20);
    let recorder = start(rings.dir(), output.dir(), &EAGER);
    wait_for_outline(output.dir(), "0-14 lost:5");
    emit(&mut writer, 20..25);
    wait_for_outline(output.dir(), "0-14 lost:5 20-24");
    assert!(recorder.terminate().stderr.contains("rows lost: 5"));
    let backlog = events(output.dir()).iter().filter(|row| row.backlog).count();
    assert_eq!(backlog, 15);
    let losses = table::<LossRow>(output.dir(), Table::Loss);
    assert_eq!(
        Vec::from_iter(losses.iter().map(|it| (&*it.what, it.count))),
        [("rows", Some(Unsigned(5)))]
    );
}

#[test]
fn a_full_nixl_ring_leaves_a_gap_of_unknown_size() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    NixlRing::create(&rings.path("agent"), Layout::V2, 16).push(0..20);
    record_once(rings.dir(), output.dir(), &[]);
    assert_eq!(outline(output.dir()), "0-14 unknown");
    assert_eq!(table::<LossRow>(output.dir(), Table::Loss)[0].count, None);
}

#[test]
fn count_leaves_the_rest_unread_and_peek_leaves_everything() {
    let (rings, output, peeked) = (Scratch::new(), Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("a"), 64, 0..10);
    record_once(rings.dir(), peeked.dir(), &["--peek"]);
    run(record(rings.dir(), output.dir()).args(["--count", "4"])).success();
    assert_eq!(outline(output.dir()), "0-3");
    assert_eq!(dump(&rings.path("a"), &[]), csv(4..10));
    emit(&mut writer, 10..20);
    run(record(rings.dir(), output.dir()).args(["--for", "0"])).success();
    assert_eq!(outline(output.dir()), "0-19");
    record_once(rings.dir(), peeked.dir(), &["--peek"]);
    assert_eq!(outline(peeked.dir()), "0-19");
}

#[test]
fn many_flushes_and_restarts_make_one_file_with_one_row_group() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("a"), 64, []);
    for restart in 0..3 {
        let recorder = start(rings.dir(), output.dir(), &EAGER);
        for value in 5 * restart..5 * restart + 5 {
            emit(&mut writer, [value]);
            wait_for_outline(output.dir(), &format!("0-{value}"));
        }
        recorder.terminate().success();
    }
    let rows = events(output.dir());
    let hour = |row: &EventRow| row.observed_at.unix_ns() / 3_600_000_000_000;
    let files = files_with("parquet", &output.path("rows"));
    assert_eq!(files.len() as u64, 1 + hour(&rows[14]) - hour(&rows[0]));
    assert_eq!(TableReader::open(&files[0]).unwrap().groups(), 1);
    assert!(files_with("journal", output.dir()).is_empty());
}

#[test]
fn a_damaged_file_is_left_alone_and_recording_goes_on() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("a"), 64, 0..5);
    record_once(rings.dir(), output.dir(), &[]);
    let damaged = &files_with("parquet", &output.path("rows"))[0];
    fs::write(damaged, "PAR1 damaged PAR1").unwrap();
    emit(&mut writer, 5..9);
    record_once(rings.dir(), output.dir(), &[]);
    assert_eq!(fs::read_to_string(damaged).unwrap(), "PAR1 damaged PAR1");
    fs::remove_file(damaged).unwrap();
    assert_eq!(outline(output.dir()), "5-8");
}

#[test]
fn hosts_share_a_directory_and_an_odd_name_stays_one_partition() {
    let (one, other, output) = (Scratch::new(), Scratch::new(), Scratch::new());
    let _writers = [ring_with(&one.path("a"), 64, 0..5), ring_with(&other.path("a"), 64, 5..9)];
    record_once(one.dir(), output.dir(), &["--hostname", "../a=b"]);
    record_once(other.dir(), output.dir(), &["--hostname", "node2"]);
    let hosts = Recording::open(output.dir()).unwrap().hosts().to_vec();
    assert_eq!(hosts, ["../a=b".into(), "node2".into()]);
    assert!(output.path("rows/host=..%2Fa%3Db").is_dir());
    assert_eq!(outline(output.dir()), "0-8");
}

#[test]
fn a_copy_of_a_ring_is_another_ring() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let _writer = ring_with(&rings.path("a"), 64, 0..5);
    fs::copy(rings.path("a"), rings.path("b")).unwrap();
    record_once(rings.dir(), output.dir(), &[]);
    let rows = events(output.dir());
    assert_eq!(outline(output.dir()), "0-4 0-4");
    assert_ne!(rows[0].ring_id, rows[5].ring_id);
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let _writer = ring_with(&rings.path("a"), 64, 0..5);
    fs::write(output.path("file"), "").unwrap();
    let said = run(&mut record(rings.dir(), &output.path("file"))).failure(1);
    assert!(said.contains("can't record to") && said.contains("/file: "), "{said}");
    assert!(run(&mut record(rings.dir(), rings.dir())).failure(2).contains("another directory"));
    for flags in [
        ["--max-size", "1K"],
        ["--max-age", "0s"],
        ["--max-age", "7"],
        ["--interval", "2h"],
        ["--hostname", ""],
    ] {
        assert!(run(record(rings.dir(), output.dir()).args(flags)).failure(2).contains("must"));
    }
    assert!(run(&mut record(rings.dir(), "s3://bucket".as_ref())).failure(2).contains("URL"));
    assert!(run(ringtap().args(["serve", "--max-age", "1d"])).failure(2).contains("--record"));
    assert_eq!(dump(&rings.path("a"), &[]), csv(0..5));

    record_once(rings.dir(), output.dir(), &[]);
    for command in ["tail", "info"] {
        let said = run(ringtap().arg(command).arg(output.dir())).failure(3);
        assert!(said.contains("found a recording, expected rings"), "{said}");
    }
}

#[test]
fn a_path_that_is_near_a_recording_is_explained_and_no_file_of_one_is_overwritten() {
    let (rings, parent) = (Scratch::new(), Scratch::new());
    let _writer = ring_with(&rings.path("a"), 64, 0..5);
    let output = parent.path("recording");
    record_once(rings.dir(), &output, &[]);
    let file = &files_with("parquet", &output.join("rows"))[0];
    for part in file.ancestors().take(4) {
        let said = run(ringtap().args(["report", "--output", "-"]).arg(part)).failure(3);
        assert!(
            said.contains("a part of a recording") || said.contains("its recording's"),
            "{said}"
        );
    }
    assert!(run(ringtap().arg("stats").arg(parent.dir())).stderr.contains("it is a recording"));
    run(ringtap().arg("report").arg(&output).arg("--output").arg(file)).failure(2);
    assert_eq!(outline(&output), "0-4");
}

#[test]
fn a_copy_that_lacks_a_table_is_never_called_healthy() {
    let rings = Scratch::new();
    let _writer = ringtap_tests::hung_workload(&rings.path("hung"), &[]);
    for (table, can_diagnose) in [("timeline", true), ("open_timeline", true), ("kernels", false)] {
        let output = Scratch::new();
        // The figures show a hang only as an interval in which nothing has ended.
        record_once(rings.dir(), output.dir(), &["--peek"]);
        run(record(rings.dir(), output.dir()).args(["--peek", "--for", "50ms"])).success();
        let diagnose =
            || run(ringtap().args(["diagnose", "--hang-after", "10ms"]).arg(output.dir()));
        assert!(!diagnose().stderr.contains("not here"));
        fs::remove_dir_all(output.path(table)).unwrap();
        let finished = diagnose();
        assert!(finished.stderr.contains(&format!("may be incomplete: {table}")), "{finished:?}");
        assert!(!finished.stdout.contains("HEALTHY"), "{finished:?}");
        assert_eq!(finished.status.success(), can_diagnose, "{finished:?}");
    }
}
