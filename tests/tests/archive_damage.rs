//! Archives that are cut, damaged or oddly made.

use std::path::Path;

use ringtap_reader::{Cause, Notice, ReadOptions, Sources};
use ringtap_tests::{Finished, Scratch, ring_with, ringtap, run, run_with_input, stored};
use tar::{Builder, EntryType, Header};

/// Returns the archive that `snapshot` makes of the rings `0`, `1` and `2`, each with its name as
/// its one value.
fn ours() -> Vec<u8> {
    let job = Scratch::new();
    (0..3).for_each(|value| drop(ring_with(&job.path(value.to_string()), 8, [value])));
    run(ringtap().arg("snapshot").arg(job.dir()).arg(job.path("archive"))).success();
    std::fs::read(job.path("archive")).unwrap()
}

fn ring(value: u64) -> Vec<u8> {
    let scratch = Scratch::new();
    drop(ring_with(&scratch.path("ring"), 8, [value]));
    std::fs::read(scratch.path("ring")).unwrap()
}

/// Returns a header with any name at all, which `Header::set_path` would not allow.
fn header(name: &str, kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

fn plain(members: &[(&str, EntryType, &[u8])]) -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    for (name, kind, data) in members {
        tar.append(&header(name, *kind, data.len() as u64), *data).unwrap();
    }
    tar.into_inner().unwrap()
}

fn dump(archive: &[u8]) -> Finished {
    run_with_input(ringtap().args(["dump", "-"]), archive)
}

/// Returns the values that the library reads, and whether it ends with an error.
fn values(path: &Path, archive: &[u8]) -> (Vec<u64>, bool) {
    std::fs::write(path, archive).unwrap();
    let sources = Sources::new([path], &ReadOptions::new());
    let mut observer = |_: Notice| {};
    let outcomes = Vec::from_iter(sources.read_rings(&mut observer, |ring, _| Ok(stored(&ring))));
    let values = outcomes.iter().flatten().flatten().map(|event| event.value).collect();
    (values, outcomes.last().is_some_and(Result::is_err))
}

#[test]
fn a_cut_anywhere_gives_the_rings_before_it_and_then_an_error() {
    let scratch = Scratch::new();
    let rings = [0, 1, 2].map(ring);
    let plain = plain(&rings.each_ref().map(|ring| ("ring", EntryType::Regular, &ring[..])));
    // One block of zeroes is enough to end an archive.
    for (archive, step) in [(&ours()[..], 1), (&plain[..plain.len() - 512], 256)] {
        let mut counts = Vec::new();
        for len in (0..archive.len()).step_by(step) {
            let (values, has_failed) = values(&scratch.path("cut"), &archive[..len]);
            assert!(has_failed && [0, 1, 2].starts_with(&values), "{len}: {values:?}");
            counts.push(values.len());
        }
        counts.dedup();
        assert_eq!(counts, [0, 1, 2, 3]);
    }
}

#[test]
fn a_changed_byte_never_gives_a_wrong_ring_or_loses_one_silently() {
    let (scratch, archive) = (Scratch::new(), ours());
    for offset in 0..archive.len() {
        let mut changed = archive.clone();
        changed[offset] ^= 1 << (offset % 8);
        let (values, has_failed) = values(&scratch.path("changed"), &changed);
        assert!([0, 1, 2].starts_with(&values), "{offset}: {values:?}");
        assert!(has_failed || values.len() == 3, "{offset}");
    }
}

#[test]
fn damage_at_the_very_end_fails_the_command_after_every_ring() {
    let (scratch, whole) = (Scratch::new(), ours());
    let mut bad_trailer = whole.clone();
    bad_trailer[whole.len() - 6] ^= 1;
    for archive in [bad_trailer, whole.repeat(2)] {
        std::fs::write(scratch.path("archive"), &archive).unwrap();
        for finished in [dump(&archive), run(ringtap().arg("dump").arg(scratch.dir()))] {
            assert_eq!(finished.stdout.lines().count(), 4);
            assert!(finished.failure(3).contains("damaged or cut archive"));
        }
        let mut repack = ringtap();
        run(repack.arg("snapshot").arg(scratch.path("archive")).arg(scratch.path("copy")))
            .failure(3);
        assert_eq!(scratch.names(), ["archive"]);
    }
}

#[test]
fn salvage_prints_what_is_left_of_the_damaged_ring() {
    let ours = ours();
    let second_frame = 1 + ours[1..].windows(4).position(|it| it == &ours[..4]).unwrap();
    let plain = plain(&[("0", EntryType::Regular, &ring(0))]);
    for cut in [&ours[..second_frame - 12], &plain[..1024]] {
        assert_eq!(dump(cut).stdout, "");
        let salvaged = run_with_input(ringtap().args(["dump", "--salvage", "-"]), cut);
        assert!(salvaged.stdout.ends_with("TRANSFER,agent_rx_bytes,0,0\n"), "{salvaged:?}");
        assert!(salvaged.failure(3).contains("salvaging: its archive is damaged or cut"));
    }
}

#[test]
fn names_are_only_labels_and_what_is_not_a_ring_is_skipped() {
    let (scratch, ring) = (Scratch::new(), ring(7));
    let absolute = scratch.path("absolute");
    let archive = plain(&[
        ("directory/", EntryType::Directory, b""),
        ("symbolic", EntryType::Symlink, b""),
        ("hard", EntryType::Link, b""),
        ("device", EntryType::Char, b""),
        ("fifo", EntryType::Fifo, b""),
        ("nested", EntryType::Regular, &ours()),
        ("\u{1b}[2Jnotes", EntryType::Regular, &[b'x'; 9000]),
        (".ringtap-evicted", EntryType::Regular, b"damaged"),
        ("../up", EntryType::Regular, &ring),
        (absolute.to_str().unwrap(), EntryType::Regular, &ring),
        ("..", EntryType::Regular, &ring),
    ]);
    let inner = scratch.path("inner");
    std::fs::create_dir(&inner).unwrap();
    let in_scratch = |args: &[&str]| {
        run_with_input(ringtap().args(args).current_dir(&inner).env("TMPDIR", &inner), &archive)
    };
    let finished = in_scratch(&["dump", "-"]);
    let notices = Vec::from_iter(finished.stderr.lines());
    let causes = ["a link", "a link", "a device", "a FIFO", "an archive", "not a ring", "damaged"];
    assert_eq!(notices.len(), causes.len(), "{notices:?}");
    for (notice, cause) in notices.iter().zip(causes) {
        assert!(notice.contains("skipping") && notice.contains(cause), "{notice}");
        assert!(!notice.contains('\u{1b}'));
    }
    let labels = ["up", &absolute.to_str().unwrap()[1..], "unnamed"];
    let rows = String::from_iter(labels.map(|it| format!("TRANSFER,agent_rx_bytes,7,{it}\n")));
    assert_eq!(finished.success(), format!("category,event_name,value,source\n{rows}"));

    in_scratch(&["snapshot", "-", "../again"]).success();
    assert!(ringtap_tests::dump(&scratch.path("again"), &[]).ends_with(&rows));
    assert_eq!(scratch.names(), ["again", "inner"]);
    assert_eq!(inner.read_dir().unwrap().count(), 0);
}

#[test]
fn an_archive_with_no_rings_says_so() {
    let finished = dump(&plain(&[("directory/", EntryType::Directory, b"")]));
    assert!(finished.stderr.contains("no rings in this archive"));
    assert_eq!(finished.success(), "category,event_name,value,source\n");
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let named = |len| {
        let name = vec![b'n'; len];
        plain(&[("././@LongLink", EntryType::GNULongName, &name), ("n", EntryType::Regular, b"")])
    };
    let directories = header("d/", EntryType::Directory, 0).as_bytes().repeat(100_001);
    let huge = header("huge", EntryType::Regular, (16 << 30) + 1).as_bytes().to_vec();
    for (archive, limit) in [
        (huge, "limit of 17179869184 bytes in a member"),
        (named(4097), "limit of 4096 bytes in a member's name"),
        (named(5 << 20), "headers are longer than the limit"),
        (directories, "limit of 100000 members"),
    ] {
        let said = dump(&archive).failure(3);
        assert!(said.contains(limit), "{said}");
    }
}

#[test]
fn a_sparse_member_of_an_impossible_size_is_damage() {
    let scratch = Scratch::new();
    let mut header = header("sparse", EntryType::GNUSparse, u64::MAX - 1023);
    header.as_gnu_mut().unwrap().set_is_extended(true);
    header.as_gnu_mut().unwrap().set_real_size(0);
    header.set_cksum();
    std::fs::write(scratch.path("archive"), [&header.as_bytes()[..], &[0; 2048]].concat()).unwrap();
    let sources = Sources::new([scratch.path("archive")], &ReadOptions::new());
    let outcome = sources.read_rings(&mut |_: Notice| {}, |_, _| Ok(())).next().unwrap();
    assert!(matches!(outcome.unwrap_err().cause(), Cause::BadArchive(_)));
}
