//! Rings, recordings and trace files go through one decoder, so each takes every compressed form.

use std::io::Write;

use ringtap_tests::{Scratch, csv, json_lines, ring_with, ringtap, run, run_with_input};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

const OTLP_JSON: &str = r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":"request",
    "traceId":"0123456789abcdef0123456789abcdef","spanId":"00000000000000a1",
    "startTimeUnixNano":"1","endTimeUnixNano":"8"}]}]}]}"#;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    compress_to_vec(bytes, CompressionLevel::Fastest)
}

/// `pzstd` puts a skippable frame before each frame, with that frame's length in it.
fn pzstd(bytes: &[u8]) -> Vec<u8> {
    let frame = zstd(bytes);
    let skippable = [0x184d_2a50, 4, frame.len() as u32].map(u32::to_le_bytes).concat();
    [skippable, frame].concat()
}

/// Each format in one frame, in two frames that split the first 40 bytes, and padded with zeroes.
fn forms(bytes: &[u8]) -> Vec<Vec<u8>> {
    let (first, second) = bytes.split_at(17);
    let mut forms = Vec::new();
    for compress in [gzip, zstd, pzstd] {
        forms.push(compress(bytes));
        forms.push([compress(first), compress(second)].concat());
        forms.push([compress(bytes), vec![0; 600]].concat());
    }
    forms
}

fn ring(scratch: &Scratch) -> Vec<u8> {
    drop(ring_with(&scratch.path("ring"), 16, 10..20));
    std::fs::read(scratch.path("ring")).unwrap()
}

#[test]
fn every_kind_of_source_is_read_in_every_compressed_form() {
    let scratch = Scratch::new();
    let path = scratch.path("copy");
    for (bytes, command, key, expected) in [
        (ring(&scratch), &["stats"][..], "sum", 145),
        (csv(10..20).into(), &["stats"], "sum", 145),
        (OTLP_JSON.into(), &["trace", "list"], "total_ns", 7),
    ] {
        for form in forms(&bytes) {
            std::fs::write(&path, &form).unwrap();
            let from_file = run(ringtap().args(command).arg("--json").arg(&path));
            let from_pipe = run_with_input(ringtap().args(command).args(["--json", "-"]), &form);
            for output in [from_file.success(), from_pipe.success()] {
                assert_eq!(json_lines(&output)[0][key], expected, "{command:?}");
            }
        }
    }
}

#[test]
fn compressed_data_that_is_cut_never_passes_for_a_shorter_file() {
    let scratch = Scratch::new();
    let path = scratch.path("copy");
    for bytes in [ring(&scratch), csv(10..20).into()] {
        let whole = pzstd(&bytes);
        let in_skippable_frame = [&whole[..], &whole[..10]].concat();
        let cut = |mut form: Vec<u8>| {
            form.truncate(form.len() - 3);
            form
        };
        for form in [cut(gzip(&bytes)), cut(zstd(&bytes)), cut(whole), in_skippable_frame] {
            std::fs::write(&path, &form).unwrap();
            let finished = run(ringtap().arg("stats").arg(&path));
            assert!(!finished.status.success(), "{}", finished.stdout);
        }
    }
}

#[test]
fn data_after_a_run_of_zeroes_is_never_left_out_silently() {
    let scratch = Scratch::new();
    let path = scratch.path("copy");
    for (bytes, command) in [
        (ring(&scratch), &["stats"][..]),
        (csv(10..20).into(), &["stats"]),
        (OTLP_JSON.into(), &["trace", "list"]),
    ] {
        for (compress, zeroes) in [(gzip as fn(&[u8]) -> Vec<u8>, 1), (zstd, 200_000)] {
            let form = [compress(&bytes), vec![0; zeroes], compress(&bytes)].concat();
            std::fs::write(&path, form).unwrap();
            let finished = run(ringtap().args(command).arg(&path));
            assert!(!finished.status.success(), "{}", finished.stdout);
            assert!(finished.stderr.contains("followed by more data"), "{}", finished.stderr);
        }
    }
}
