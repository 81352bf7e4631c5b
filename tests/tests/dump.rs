//! `dump` and `info` on files as people bring them.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ringtap_reader::Layout;
use ringtap_tests::{
    HEADER, NixlRing, Scratch, csv, dump, emit, info, ring_with, ringtap, rows, run,
    run_with_input, tail,
};
use ringtap_writer::{Category, Mode, Name, Options, SpscWriter};

fn save(scratch: &Scratch, bytes: &[u8]) -> PathBuf {
    std::fs::write(scratch.path("copy"), bytes).unwrap();
    scratch.path("copy")
}

/// A ring of 16 slots that has wrapped, and holds the values 10 to 19 unread.
fn wrapped(scratch: &Scratch, layout: Layout) -> Vec<u8> {
    let path = scratch.path(layout.name());
    NixlRing::create(&path, layout, 16).push(0..12).consume(10).push(12..20);
    std::fs::read(path).unwrap()
}

fn ours(scratch: &Scratch) -> Vec<u8> {
    drop(ring_with(&scratch.path("ours"), 16, 10..20));
    std::fs::read(scratch.path("ours")).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_layout_is_read_plain_padded_compressed_and_from_standard_input() {
    let scratch = Scratch::new();
    let files = Layout::ALL.iter().map(|&layout| (layout, wrapped(&scratch, layout)));
    for (layout, bytes) in files.chain([(Layout::V2, ours(&scratch))]) {
        let zstd = ruzstd::encoding::compress_to_vec(
            &bytes[..],
            ruzstd::encoding::CompressionLevel::Fastest,
        );
        let mut forms = vec![gzip(&bytes), zstd, [&bytes[..], &[0; 5000]].concat(), bytes.clone()];
        // A coded ring, padded to just the length of a named one.
        forms.extend((layout == Layout::V2Coded).then(|| [&bytes[..], &[0; 16 * 32]].concat()));
        for form in forms {
            let path = save(&scratch, &form);
            assert_eq!(dump(&path, &[]), csv(10..20), "{layout}");
            assert_eq!(info(&path)["layout"], layout.name());
            assert_eq!(run_with_input(ringtap().args(["dump", "-"]), &form).success(), csv(10..20));
            assert_eq!(std::fs::read(&path).unwrap(), form);
        }
    }
}

#[test]
fn a_refused_file_gets_status_3_with_what_was_found_and_expected() {
    let scratch = Scratch::new();
    let (named, ours) = (wrapped(&scratch, Layout::V2), ours(&scratch));
    let with = |bytes: &[u8], offset: usize, value: u8| {
        let mut bytes = bytes.to_vec();
        bytes[offset] = value;
        bytes
    };
    for (bytes, message) in [
        (with(&named, 16, 5), "found version 5, expected 1 to 4"),
        (with(&named, 24, 17), "capacity is 17, expected a power of two"),
        (with(&named, 0, 16), "write_pos is 16, expected less than the capacity, 16"),
        (named[..20].to_vec(), "20 bytes, expected at least a 40-byte header"),
        (named[..500].to_vec(), "500 bytes, expected 808"),
        // The length of the other version 2 layout.
        (named[..296].to_vec(), "296 bytes, expected 808"),
        (ours[..808].to_vec(), "808 bytes, expected 8192"),
        (ours[..5000].to_vec(), "5000 bytes, expected 8192"),
        (with(&ours, 4096 + 8, 9), "extension version 9 found, expected 1"),
        (b"category,event_name,value\nTRANSFER,tx_bytes,4096\n".to_vec(), "not a ring"),
    ] {
        let path = save(&scratch, &bytes);
        for command in ["dump", "info", "tail"] {
            let finished = run(ringtap().arg(command).arg(&path));
            assert_eq!(finished.stdout, "");
            let said = finished.failure(3);
            assert!(said.contains(path.to_str().unwrap()) && said.contains(message), "{said}");
        }
        assert_eq!(std::fs::read(&path).unwrap(), bytes);
    }
    let path = save(&scratch, &named);
    let said = run(ringtap().args(["dump", "--expect-version=4"]).arg(&path)).failure(3);
    assert!(said.contains("found version 2, expected version 4"), "{said}");
    assert_eq!(dump(&path, &["--expect-version=2"]), csv(10..20));
    run(ringtap().arg("dump").arg(scratch.path("missing"))).failure(1);
    run(ringtap().args(["dump", "--format=xml"])).failure(2);
}

#[test]
fn a_huge_claim_in_a_small_file_is_refused_and_salvaged_at_once() {
    let scratch = Scratch::new();
    let mut bytes = wrapped(&scratch, Layout::V4);
    bytes[24..40].copy_from_slice(&[1u64 << 28, (1 << 28) - 1].map(u64::to_le_bytes).concat());
    let path = save(&scratch, &bytes);
    assert!(run(ringtap().arg("dump").arg(&path)).failure(3).contains("expected 4294967336"));
    assert_eq!(dump(&path, &["--salvage"]), csv(10..20));
}

#[test]
fn salvage_prints_the_whole_events_in_order_and_says_what_is_missing() {
    let scratch = Scratch::new();
    let cut = 40 + 12 * 48 + 20;
    let path = save(&scratch, &wrapped(&scratch, Layout::V2)[..cut]);
    let finished = run(ringtap().args(["dump", "--salvage"]).arg(&path));
    assert!(finished.stderr.contains("636 of 808 bytes; 4 of the events"), "{}", finished.stderr);
    assert_eq!(finished.success(), csv([10, 11, 16, 17, 18, 19]));
    assert_eq!(dump(&save(&scratch, &ours(&scratch)[..40 + 3 * 48]), &["--salvage"]), csv(10..13));

    let packed = gzip(&wrapped(&scratch, Layout::V1));
    let path = save(&scratch, &packed[..packed.len() - 6]);
    assert!(run(ringtap().arg("dump").arg(&path)).failure(3).contains("damaged or cut gzip"));
    assert_eq!(dump(&path, &["--salvage"]), csv(10..20));
}

#[test]
fn a_damaged_slot_is_passed_and_told() {
    let scratch = Scratch::new();
    let mut bytes = ours(&scratch);
    bytes[40 + 48..][..48].fill(0);
    let finished = run(ringtap().arg("dump").arg(save(&scratch, &bytes)));
    assert!(finished.stderr.contains("1 unread events are missing"), "{}", finished.stderr);
    assert_eq!(finished.success(), csv([10].into_iter().chain(12..20)));
}

#[test]
fn layout_settles_what_content_cannot() {
    let scratch = Scratch::new();
    NixlRing::create(&scratch.path("unused"), Layout::V2Coded, 16);
    let path =
        save(&scratch, &[std::fs::read(scratch.path("unused")).unwrap(), vec![0; 4096]].concat());
    assert!(run(ringtap().arg("dump").arg(&path)).failure(3).contains("--layout"));
    assert_eq!(dump(&path, &["--layout=v2-coded"]), HEADER);
}

#[test]
fn history_invents_no_row() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    let mut writer = ring_with(&path, 8, 1..=3);
    tail(&path, &["-n2"]).finish().success();
    assert_eq!([dump(&path, &[]), dump(&path, &["--history"])], [csv([3]), csv(1..=3)]);
    assert_eq!([dump(&path, &["--last=2"]), dump(&path, &["--last=99"])], [csv(2..=3), csv(1..=3)]);
    emit(&mut writer, 4..=9);
    assert_eq!(dump(&path, &["--history"]), csv(3..=9));

    let path = scratch.path("nixl");
    NixlRing::create(&path, Layout::V3, 8).push(1..=3).consume(2);
    assert_eq!(dump(&path, &["--history"]), csv(1..=3));
    NixlRing::create(&path, Layout::V3, 8).push(1..=7).consume(7).push([8]);
    NixlRing::create(&path, Layout::V3, 8).push([100]);
    let restarted = run(ringtap().args(["dump", "--history"]).arg(&path));
    assert!(
        restarted.stderr.contains("the first 6 rows may be from an earlier run"),
        "{restarted:?}"
    );
}

#[test]
fn overwrite_mode_keeps_the_newest_and_counts_the_rest() {
    let scratch = Scratch::new();
    let options = Options::new().path(scratch.path("ring")).capacity(8).mode(Mode::Overwrite);
    emit(&mut SpscWriter::create(&options).unwrap(), 0..100);
    let finished = run(ringtap().arg("dump").arg(scratch.path("ring")));
    assert!(finished.stderr.contains("93 events were lost"));
    assert_eq!(finished.success(), csv(93..100));
    let info = info(&scratch.path("ring"));
    assert_eq!([&info["attempted"], &info["unread"], &info["lost"]], [100, 7, 93]);
}

#[test]
fn info_says_why_nothing_arrives_and_that_nixls_loss_is_unknown() {
    let scratch = Scratch::new();
    let _writer = ring_with(&scratch.path("full"), 4, 0..5);
    let text = run(ringtap().arg("info").arg(scratch.path("full"))).success();
    assert!(text.contains("lost      2") && text.contains("the ring is full"), "{text}");
    NixlRing::create(&scratch.path("nixl"), Layout::V4, 4).push(0..5);
    let info = info(&scratch.path("nixl"));
    assert!(info["lost"].is_null() && info["writer"] == "unknown" && info["version"] == 4);
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let scratch = Scratch::new();
    let path = scratch.path(OsStr::from_bytes(b"-a,\n\xff"));
    let mut writer = ring_with(&path, 8, []);
    writer.emit(Category::from_number(9), Name::new("=x,\"\x1b[2J").unwrap(), u64::MAX);
    let dump = |format| dump(scratch.dir(), &["--format", format]);
    assert_eq!(
        dump("csv"),
        "category,event_name,value,source\nUNKNOWN_9,\"'=x,\"\"\x1b[2J\",18446744073709551615,\"'-a,\n\\xff\"\n"
    );
    let row: serde_json::Value = serde_json::from_str(&dump("jsonl")).unwrap();
    assert!(
        row["event_name"] == "=x,\"\x1b[2J"
            && row["value"] == u64::MAX
            && row["source"] == "-a,\n\\xff"
    );
    assert!(
        dump("table").ends_with("18446744073709551615  -a,\\n\\xff\n")
            && !dump("table").contains('\x1b')
    );
}

#[test]
fn filters_choose_by_category_and_name() {
    let scratch = Scratch::new();
    let (path, input) = (scratch.path("ring"), rows([1]) + "ERROR,agent_err,2\nERROR,other,3\n");
    run_with_input(ringtap().arg("emit").arg(&path), input).success();
    assert_eq!(dump(&path, &["--category=transfer"]), csv([1]));
    assert_eq!(dump(&path, &["--event=agent_*"]), csv([1]) + "ERROR,agent_err,2\n");
    assert_eq!(dump(&path, &["--event=*_bytes", "--last=1"]), csv([1]));
}

#[test]
fn the_command_adds_the_advice_that_names_its_flags() {
    let scratch = Scratch::new();
    let path = save(&scratch, &ours(&scratch)[..200]);
    let error = ringtap_reader::Ring::open(&path, &Default::default()).unwrap_err().to_string();
    assert!(error.contains("cut short") && !error.contains("--"), "{error}");

    let advised = format!("{error}; `dump --salvage`");
    assert!(run(ringtap().arg("info").arg(&path)).failure(3).contains(&advised));
    assert!(run(ringtap().arg("info").arg(scratch.dir())).stderr.contains(&advised));
}
