use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use ringtap_model::time::unix_ns;
use ringtap_recording::{EventTotalsRow, KernelRow, Origin, Tables, Timestamp, Unsigned};
use ringtap_tests::{Scratch, emit, in_shell, ring_with};

use super::*;

const HOUR_NS: u64 = 3_600_000_000_000;
const HOST: [&str; 2] = ["--hostname", "h"];

/// Adds a file of detail and a file of figures from some hours ago. They have this many large rows.
fn add_hour(output: &Path, host: &str, hours_ago: u64, rows: [usize; 2]) {
    let time = Timestamp::from_unix_ns(unix_ns(SystemTime::now()) - hours_ago * HOUR_NS);
    let (origin, mut tables) = (Origin::default(), Tables::default());
    let event = |value| EventRow { value: Unsigned(value), ..EventRow::at(time, &origin) };
    tables.rows.extend(noise(hours_ago).take(rows[0]).map(event));
    let kernel = |value: u64| KernelRow { total_ns: value >> 1, ..KernelRow::at(time, &origin) };
    tables.kernels.extend(noise(hours_ago).take(rows[1]).map(kernel));
    tables.save(output, host).unwrap();
}

/// Returns how many hours old each of a table's files is.
fn ages(output: &Path, host: &str, table: Table) -> Vec<u64> {
    let files = ringtap_recording::layout::files(output, table, host, Window::ALL).unwrap();
    let now = unix_ns(SystemTime::now());
    files.iter().map(|file| (now - file.window.since_unix_ns) / HOUR_NS).collect()
}

fn size(output: &Path) -> u64 {
    files_below(output).iter().map(|path| path.metadata().unwrap().len()).sum()
}

#[test]
fn max_age_keeps_the_figures_ten_times_as_long_and_spares_other_hosts() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    for hours_ago in [300, 90, 11, 9, 1] {
        add_hour(output.dir(), "h", hours_ago, [1, 1]);
    }
    add_hour(output.dir(), "other", 300, [1, 1]);
    record_once(rings.dir(), output.dir(), &[&HOST[..], &["--max-age", "10h"]].concat());
    assert_eq!(ages(output.dir(), "h", Table::Rows), [9, 1]);
    assert_eq!(ages(output.dir(), "h", Table::Kernels), [90, 11, 9, 1]);
    assert_eq!(ages(output.dir(), "other", Table::Rows), [300]);
    let removed = Recording::open(output.dir()).unwrap().removed("h");
    let age = |time| (unix_ns(SystemTime::now()) - time) / HOUR_NS;
    assert_eq!([removed.detail_until_unix_ns, removed.figures_until_unix_ns].map(age), [11, 300]);
    assert!(output.path("rows/host=h").read_dir().unwrap().count() <= 2);
}

#[test]
fn max_size_removes_detail_first_but_figures_never_crowd_all_of_it_out() {
    let rings = Scratch::new();
    let flags = [&HOST[..], &["--max-size", "1M"]].concat();
    for (figure_rows, keeps_all_figures) in [(100, true), (5000, false)] {
        let output = Scratch::new();
        (1..=30).for_each(|hours_ago| add_hour(output.dir(), "h", hours_ago, [5000, figure_rows]));
        record_once(rings.dir(), output.dir(), &flags);
        assert!((600_000..=1 << 20).contains(&size(output.dir())), "{}", size(output.dir()));
        let [detail, figures] = [Table::Rows, Table::Kernels].map(|it| ages(output.dir(), "h", it));
        assert!(detail.len() >= 3 && figures.len() > detail.len(), "{detail:?} {figures:?}");
        assert_eq!(figures.len() == 30, keeps_all_figures);
        for kept in [detail, figures] {
            assert!(kept.iter().copied().eq((1..=kept.len() as u64).rev()), "{kept:?}");
        }
    }
}

#[test]
fn a_running_recorder_keeps_within_its_size_and_its_totals_stay_exact() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("a"), 1 << 20, []);
    emit(&mut writer, noise(7).take(600_000));
    record_once(rings.dir(), output.dir(), &["--max-size", "2M"]);
    assert!(size(output.dir()) <= 2 << 20);
    let rows = events(output.dir());
    assert!((100_000..300_000).contains(&rows.len()), "{}", rows.len());
    assert!(rows.iter().map(|row| row.sequence).eq(600_000 - rows.len() as u64..600_000));
    let totals = table::<EventTotalsRow>(output.dir(), Table::Events);
    assert_eq!(totals.iter().map(|row| row.count).sum::<u64>(), 600_000);
}

#[test]
fn the_state_of_a_ring_is_forgotten_only_when_its_file_is_gone() {
    let (rings, output, empty) = (Scratch::new(), Scratch::new(), Scratch::new());
    let _writers = ["kept", "removed"].map(|name| ring_with(&rings.path(name), 64, 0..5));
    record_once(rings.dir(), output.dir(), &HOST);
    fs::remove_file(rings.path("removed")).unwrap();
    fs::rename(rings.path("kept"), rings.path("renamed")).unwrap();
    let states = output.path("_recorder/host=h/rings");
    for (age, expected) in [(60, 2), (7200, 1)] {
        for lock in files_with("lock", &states) {
            let time = SystemTime::now() - Duration::from_secs(age);
            File::open(lock).unwrap().set_modified(time).unwrap();
        }
        record_once(empty.dir(), output.dir(), &HOST);
        assert_eq!(files_with("json", &states).len(), expected);
    }
    let kept = &events(output.dir())[0];
    assert!(&*kept.source == "kept" && states.join(format!("{}.json", kept.ring_id)).exists());
}

#[test]
fn with_too_few_descriptors_it_records_what_it_can_and_names_the_rest() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let ring = |index| ring_with(&rings.path(format!("{index}")), 16, [index]);
    let _writers = Vec::from_iter((0..45).map(ring));
    let mut recorder = record(rings.dir(), output.dir());
    let finished = run(&mut in_shell(r#"ulimit -n 80; exec "$@""#, recorder.args(["--for", "0"])));
    assert_eq!(finished.stderr.matches("the limit is 4;").count(), 41, "{}", finished.stderr);
    finished.success();
    assert_eq!(events(output.dir()).len(), 4);
}
