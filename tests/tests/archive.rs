//! `ringtap snapshot DIR`, and the commands that read its archive.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ringtap_reader::Layout;
use ringtap_tests::checked::Checker;
use ringtap_tests::{
    Finished, NixlRing, Running, Scratch, crash, dump, family, json_lines, open, pick, ring_with,
    ringtap, run, run_with_input, stored, wait_until, workload,
};
use serde_json::json;

/// Returns a job's directory and its one live writer. The job has also exited, crashed, restarted
/// and evicted rings, and one of NIXL's.
fn job() -> (Scratch, Running) {
    let job = Scratch::new();
    for value in 0..4 {
        crash(&job.path("crashed"), value);
    }
    NixlRing::create(&job.path("nixl"), Layout::V2Coded, 8).push(0..6).consume(4);
    run(&mut family(job.dir(), "rank:0/2 ring:rank0 work:2")).success();
    let live = Running::start(&mut family(job.dir(), "rank:1/2 ring:rank1 work:3 wait"));
    live.wait_for_stdout("waiting");
    (job, live)
}

fn snapshot(from: &Path, to: &Path, flags: &[&str]) -> Finished {
    run(ringtap().arg("snapshot").arg(from).arg(to).args(flags))
}

fn read(command: &str, path: &Path) -> Finished {
    run(ringtap().args(command.split(' ')).arg(path))
}

fn tar(directory: &Path, flags: &str, archive: &Path, names: &[&str]) -> String {
    let mut command = Command::new("tar");
    run(command.current_dir(directory).args(flags.split(' ')).arg(archive).args(names)).success()
}

fn files(directory: &Scratch) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = ringtap_reader::directory::paths(directory.dir()).unwrap();
    paths.into_iter().map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

fn sources(rows: &str) -> Vec<&str> {
    rows.lines().skip(1).map(|row| row.rsplit(',').next().unwrap()).collect()
}

#[test]
fn an_archive_says_what_its_directory_says_and_changes_nothing() {
    let ((job, _live), out) = (job(), Scratch::new());
    let (archive, before) = (out.path("evidence"), files(&job));
    assert_eq!(snapshot(job.dir(), &archive, &[]).stderr, "");
    assert!(files(&job) == before);

    let bytes = std::fs::read(&archive).unwrap();
    let both_ways = |command: &str| {
        let piped = run_with_input(ringtap().args(command.split(' ')).arg("-"), &bytes);
        [read(command, &archive).success(), piped.success()]
    };
    for command in ["dump --history", "trace export --format=zipkin"] {
        let expected = read(command, job.dir()).success();
        assert!(expected.contains("matmul") || expected.contains("traceId"), "{expected}");
        assert_eq!(both_ways(command), [expected.clone(), expected], "{command}");
    }
    for (command, keys) in [
        ("info --json", &["name", "pid", "unread", "exit_code", "evicted_from_directory"][..]),
        ("stats --json", &["source", "count", "sum", "lost", "executions", "total_ns", "rank"]),
        ("timeline --json", &["source", "name", "duration_ns"]),
    ] {
        let values =
            |text: String| Vec::from_iter(json_lines(&text).iter().map(|line| pick(line, keys)));
        let expected = values(read(command, job.dir()).success());
        assert_eq!(both_ways(command).map(values), [expected.clone(), expected], "{command}");
    }
    let infos = json_lines(&read("info --json", &archive).success());
    let writers = Vec::from_iter(infos.iter().map(|info| info["snapshot_writer"].clone()));
    assert_eq!(json!(writers), json!(["crashed", "crashed", "crashed", null, "exited", "alive"]));
    assert_eq!(infos[0]["evicted_from_directory"]["rings"], 1);
    let evicted = format!("{}\n  evicted   1 ring (1 failed)", archive.display());
    assert!(read("info", &archive).success().contains(&evicted));
    let compared = run(ringtap().args(["stats", "--compare"]).arg(job.dir()).arg(&archive));
    assert!(compared.success().contains("matmul"));
}

#[test]
fn tar_unpacks_it_and_a_snapshot_of_it_is_the_same() {
    let ((job, _live), out, unpacked) = (job(), Scratch::new(), Scratch::new());
    let (first, second) = (out.path("first"), out.path("second"));
    snapshot(job.dir(), &first, &[]).success();
    let mut repack = ringtap();
    repack.args(["snapshot", "-", "-"]).stdin(std::fs::File::open(&first).unwrap());
    assert!(repack.stdout(std::fs::File::create(&second).unwrap()).status().unwrap().success());
    tar(unpacked.dir(), "xf", &second, &[]);
    assert_eq!(unpacked.names(), job.names());
    assert_eq!(dump(unpacked.dir(), &["--history"]), dump(job.dir(), &["--history"]));
    let infos = |path: &Path| {
        let text = read("info --json", path).success();
        json_lines(&text.replace(path.to_str().unwrap(), ""))
    };
    assert_eq!([infos(&second), infos(unpacked.dir())], [infos(&first), infos(&first)]);
}

#[test]
fn an_archive_that_gnu_tar_made_opens() {
    let ((job, _live), out) = (job(), Scratch::new());
    std::fs::rename(job.path("nixl"), job.path("n".repeat(200))).unwrap();
    let expected = dump(job.dir(), &[]);
    let (archive, zstd) = (out.path("archive"), out.path("zstd"));
    for flags in ["--format=posix -cf", "-cf", "-Sczf", "-Scf"] {
        tar(job.dir(), &format!("--sort=name {flags}"), &archive, &["."]);
        assert_eq!(dump(&archive, &[]), expected, "{flags}");
        assert!(read("info", &archive).success().contains("evicted   1 ring"), "{flags}");
    }
    let level = ruzstd::encoding::CompressionLevel::Fastest;
    let plain = std::fs::read(&archive).unwrap();
    std::fs::write(&zstd, ruzstd::encoding::compress_to_vec(&plain[..], level)).unwrap();
    assert_eq!(dump(&zstd, &[]), expected);

    tar(job.dir(), "--format=posix -Scf", &archive, &["rank0"]);
    assert!(read("dump", &archive).stderr.contains("make the archive with `tar --format=gnu`"));
}

#[test]
fn compressed_copies_and_trace_files_in_an_archive_are_read_as_in_a_directory() {
    let (job, out) = (Scratch::new(), Scratch::new());
    run(&mut family(out.dir(), "ring:rank0 work:2")).success();
    std::fs::write(job.path("spans"), read("trace export", out.dir()).success()).unwrap();
    std::fs::copy(ringtap_tests::data("crashed.ring.gz"), job.path("copy.gz")).unwrap();
    tar(job.dir(), "--sort=name -czf", &out.path("archive"), &["."]);
    for command in ["trace list --json", "dump"] {
        let expected = read(command, job.dir()).success();
        assert!(expected.lines().count() > 1, "{expected}");
        assert_eq!(read(command, &out.path("archive")).success(), expected);
    }
}

#[test]
fn labels_tell_the_members_of_several_archives_apart() {
    let (job, hosts) = (Scratch::new(), Scratch::new());
    let _writer = ring_with(&job.path("rank0"), 8, [1]);
    for host in ["a", "b"] {
        snapshot(job.dir(), &hosts.path(host), &[]).success();
    }
    assert_eq!(sources(&dump(&hosts.path("a"), &[])), ["rank0"]);
    assert_eq!(sources(&dump(hosts.dir(), &[])), ["a/rank0", "b/rank0"]);
    let named = run(ringtap().current_dir(hosts.dir()).args(["dump", "b", "a"])).success();
    assert_eq!(sources(&named), ["b/rank0", "a/rank0"]);
}

#[test]
fn each_ring_is_consistent_under_full_load() {
    let (job, out) = (Scratch::new(), Scratch::new());
    let (ring, archive, tally) = (job.path("ring"), out.path("archive"), out.path("tally"));
    std::fs::write(&tally, [0; 64]).unwrap();
    let mut command = workload("until-killed", &ring);
    command.arg("mpsc").arg(&tally).env("RINGTAP_MODE", "overwrite");
    let _writer = Running::start(command.env("RINGTAP_CAPACITY", "1024"));
    wait_until("it has wrapped", || ring.exists() && open(&ring).status().unwrap().lost > Some(0));
    for _ in 0..10 {
        snapshot(job.dir(), &archive, &["--force"]).success();
        tar(out.dir(), "xf", &archive, &[]);
        let (copy, mut checker) = (open(&out.path("ring")), Checker::default());
        checker.events(&stored(&copy));
        let status = copy.status().unwrap();
        assert_eq!(status.attempted, Some(checker.delivered + status.lost.unwrap()));
    }
}

#[test]
fn holes_take_no_space() {
    let (job, out) = (Scratch::new(), Scratch::new());
    NixlRing::create(&job.path("nixl"), Layout::V2, 1 << 27).push(0..3);
    snapshot(job.dir(), &out.path("archive"), &[]).success();
    assert!(out.path("archive").metadata().unwrap().len() < 4096);
    assert_eq!(dump(&out.path("archive"), &[]), dump(job.dir(), &[]));
    tar(out.dir(), "xf", &out.path("archive"), &[]);
    let copy = out.path("nixl").metadata().unwrap();
    assert!(copy.len() > 6 << 30 && copy.blocks() * 512 <= 2 << 20);
}

#[test]
fn few_descriptors_are_enough_for_many_rings() {
    let (job, out) = (Scratch::new(), Scratch::new());
    (0..100).for_each(|value| drop(ring_with(&job.path(format!("r{value}")), 8, [value])));
    let program = ringtap();
    let mut command = Command::new("sh");
    command.args([
        "-c",
        r#"ulimit -n 24 && "$@" snapshot "$JOB" "$OUT" && "$@" dump "$OUT""#,
        "sh",
    ]);
    command.arg(program.get_program()).args(program.get_args());
    let rows = run(command.env("JOB", job.dir()).env("OUT", out.path("archive"))).success();
    assert_eq!(sources(&rows), job.names());
}

#[test]
fn the_archive_may_lie_in_the_directory_and_replaces_no_ring() {
    let (job, other) = (Scratch::new(), Scratch::new());
    drop(ring_with(&job.path("dead"), 8, [1]));
    let _live = ring_with(&other.path("live"), 8, [2]);
    std::fs::write(job.path("notes"), "not a ring").unwrap();
    let archive = job.path("archive");
    assert!(snapshot(job.dir(), &archive, &[]).stderr.contains("skipping"));
    assert!(snapshot(job.dir(), &archive, &[]).failure(1).contains("--force replaces it"));
    let again = snapshot(job.dir(), &archive, &["--force"]);
    assert!(again.status.success() && again.stderr.contains("found an archive"), "{again:?}");
    assert_eq!(tar(job.dir(), "tf", &archive, &[]), "dead\n");

    for (from, to) in [
        (job.dir(), job.path("dead")),
        (job.dir(), other.path("live")),
        (&archive, archive.clone()),
    ] {
        assert!(snapshot(from, &to, &["--force"]).failure(1).contains("in use"));
    }
    assert_eq!(job.names(), ["archive", "dead", "notes"]);
}

#[test]
fn a_snapshot_that_fails_leaves_nothing() {
    let (job, out) = (Scratch::new(), Scratch::new());
    std::fs::write(job.path(".ringtap-evicted"), ringtap_tests::unpacked("eviction-record.gz"))
        .unwrap();
    assert!(snapshot(job.dir(), &out.path("archive"), &[]).failure(3).contains("it has no rings"));
    let piped = snapshot(job.dir(), Path::new("-"), &[]);
    assert_eq!((piped.status.code(), &*piped.stdout), (Some(3), ""));

    drop(ring_with(&job.path("ring"), 8, [1]));
    let mut command = ringtap();
    command.arg("snapshot").arg(job.dir()).arg(out.path("archive"));
    assert!(run(command.env("TMPDIR", out.path("missing"))).failure(1).contains("see TMPDIR"));
    assert!(out.names().is_empty());
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let job = Scratch::new();
    drop(ring_with(&job.path("ring"), 8, [1]));
    let (_, closed) = std::io::pipe().unwrap();
    let mut command = ringtap();
    command.arg("snapshot").arg(job.dir()).arg("-").stdout(closed).stderr(Stdio::piped());
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn an_archive_is_not_followed_removed_or_overwritten() {
    let (job, out) = (Scratch::new(), Scratch::new());
    run(&mut family(job.dir(), "ring:rank0 work:2")).success();
    snapshot(job.dir(), &out.path("ours"), &[]).success();
    tar(job.dir(), "-Scf", &out.path("plain"), &["rank0"]);
    let before = files(&out);
    for archive in [out.path("ours"), out.path("plain")] {
        for command in ["tail", "stats --every 1s", "serve --listen 127.0.0.1:0"] {
            let said = read(command, &archive).failure(3);
            assert!(said.contains("can't be followed live; use `dump`"), "{command}: {said}");
        }
        for command in ["trace export", "timeline --format=perfetto"] {
            let mut export = ringtap();
            export.args(command.split(' ')).arg(job.dir()).arg("--output").arg(&archive);
            assert!(run(&mut export).failure(2).contains("--output is an archive"));
        }
        assert!(read("clean --force", &archive).stderr.contains("found an archive"));
    }
    read("clean --force", out.dir()).success();
    assert!(files(&out) == before);
}
