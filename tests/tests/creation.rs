//! Making a ring, and everything that refuses to.

use std::os::unix::fs::{MetadataExt, lchown, symlink};

use ringtap_reader::{Layout, ReadOptions, Ring};
use ringtap_tests::{
    NixlRing, Running, Scratch, cannot_run, crash, csv, dump, in_namespaces, in_shell, info,
    ring_with, ringtap, rows, run, run_with_input, wait_until,
};
use ringtap_writer::{Error, MpscWriter, Options};

fn create(options: Options) -> Result<MpscWriter, Error> {
    MpscWriter::create(&options)
}

#[test]
fn a_ring_is_private_reserved_and_named_after_its_program() {
    let scratch = Scratch::new();
    let writer = create(Options::new().directory(scratch.path("a/b"))).unwrap();
    let path = writer.path().unwrap();
    let metadata = path.metadata().unwrap();
    assert_eq!(
        (metadata.mode() & 0o777, scratch.path("a/b").metadata().unwrap().mode() & 0o777),
        (0o600, 0o700)
    );
    assert!(metadata.blocks() * 512 >= metadata.len());
    let name = path.file_name().unwrap().to_str().unwrap();
    assert!(name.starts_with("creation-") && name.contains(&format!("-{}-", std::process::id())));
    assert_eq!(info(path)["capacity"], 32_768);

    let shared = create(Options::new().path(scratch.path("shared")).permissions(0o666)).unwrap();
    assert_eq!(shared.path().unwrap().metadata().unwrap().mode() & 0o777, 0o666);
}

#[test]
fn a_thread_gets_a_ring_of_its_own_in_one_line() {
    let scratch = Scratch::new();
    let shared = create(Options::new().path(scratch.path("job")).capacity(8)).unwrap();
    let _rings = [shared.for_this_thread().unwrap(), shared.for_this_thread().unwrap()];
    assert_eq!(scratch.names(), ["job", "job.t1", "job.t2"]);
    let own = info(&scratch.path("job.t2"));
    assert!(own["capacity"] == 8 && own["mpsc"] == false);
    assert!(!MpscWriter::disabled().for_this_thread().unwrap().is_enabled());
}

#[test]
fn a_ring_is_complete_when_its_name_appears() {
    let scratch = Scratch::new();
    for round in 0..20 {
        let path = scratch.path(round.to_string());
        std::thread::scope(|scope| {
            scope.spawn(|| ring_with(&path, 4096, []));
            while !path.exists() {
                std::thread::yield_now();
            }
            assert!(Ring::open(&path, &ReadOptions::new()).unwrap().identity().is_some());
        });
    }
}

#[test]
fn a_live_writers_name_is_refused_before_a_row_is_read() {
    let scratch = Scratch::new();
    let _holder = ring_with(&scratch.path("ring"), 16, [1]);
    let second = Running::start(ringtap().arg("emit").arg(scratch.path("ring")));
    second.wait_for_stderr("in use by a live writer");
    second.finish().failure(1);
    assert_eq!(
        (dump(&scratch.path("ring"), &[]), scratch.names()),
        (csv([1]), vec!["ring".into()])
    );
}

#[test]
fn of_writers_that_race_for_a_name_one_wins() {
    let scratch = Scratch::new();
    for _ in 0..20 {
        let options = Options::new().path(scratch.path("ring")).capacity(16);
        let results = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(|| create(options.clone()))).map(|it| it.join().unwrap())
        });
        assert_eq!(
            results.iter().filter(|result| matches!(result, Err(Error::InUse { .. }))).count(),
            3
        );
        assert_eq!(scratch.names(), ["ring"]);
    }
}

#[test]
fn what_is_not_our_ring_is_never_replaced() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("notes"), "keep me").unwrap();
    std::fs::write(scratch.path("empty"), "").unwrap();
    NixlRing::create(&scratch.path("nixl"), Layout::V2, 8).push([1]);
    symlink(scratch.path("target"), scratch.path("link")).unwrap();
    let names = scratch.names();
    for name in &names {
        let before = std::fs::read(scratch.path(name)).ok();
        let message =
            run_with_input(ringtap().arg("emit").arg(scratch.path(name)), rows([1])).failure(1);
        assert!(message.contains("is not a ringtap ring"), "{message}");
        assert_eq!(std::fs::read(scratch.path(name)).ok(), before);
    }
    assert_eq!(scratch.names(), names);
}

#[test]
fn a_link_to_the_directory_is_followed_only_if_it_is_ours() {
    let (scratch, elsewhere) = (Scratch::new(), Scratch::new());
    symlink(elsewhere.dir(), scratch.path("link")).unwrap();
    create(Options::new().path(scratch.path("link/ours"))).unwrap();
    if lchown(scratch.path("link"), Some(4242), None).is_err() {
        return cannot_run("only root can give a link to another user");
    }
    let error = create(Options::new().path(scratch.path("link/planted"))).unwrap_err();
    assert!(error.to_string().contains("a link that another user (uid 4242) made"), "{error}");
    assert_eq!(elsewhere.names(), ["ours"]);
}

#[test]
fn a_full_file_system_is_an_error_at_creation() {
    let scratch = Scratch::new();
    let script =
        r#"mount -t tmpfs -o size=1m tmpfs "$DIR" && "$@"; status=$?; ls -A "$DIR"; exit $status"#;
    let mut inner = in_shell(script, ringtap().arg("emit").arg(scratch.path("ring")));
    inner.env("DIR", scratch.dir()).env("RINGTAP_BUDGET", "1G");
    let Some(mut command) = in_namespaces(&["--mount"], &inner) else { return };
    let finished = run(&mut command);
    assert_eq!(finished.stdout, "");
    assert!(finished.failure(1).contains("can't reserve the ring's pages: No space left"));
    let by_default = run(command.env_remove("RINGTAP_BUDGET")).failure(1);
    assert!(by_default.contains("budget of 524288"), "{by_default}");
}

#[test]
fn with_eviction_off_only_spent_rings_make_way() {
    let scratch = Scratch::new();
    drop(ring_with(&scratch.path("spent"), 16, []));
    drop(ring_with(&scratch.path("unread"), 16, [1]));
    crash(&scratch.path("crashed"), 1);
    std::fs::write(scratch.path("workload's"), vec![1; 100_000]).unwrap();
    let budget = 3 * scratch.path("spent").metadata().unwrap().len();
    let within = |name| {
        create(Options::new().path(scratch.path(name)).capacity(16).budget(budget).evict(false))
    };
    let _live = within("live").unwrap();
    let refusal = within("one too many").unwrap_err().to_string();
    assert!(refusal.contains("budget") && refusal.contains("ringtap clean"), "{refusal}");
    assert_eq!(scratch.names(), ["crashed", "live", "unread", "workload's"]);
}

#[test]
fn a_ring_on_disk_gets_one_warning_from_each_side() {
    let on_disk =
        |path: &&str| std::fs::File::open(path).is_ok_and(ringtap_core::directory::is_disk_backed);
    let Some(disk) = [env!("CARGO_TARGET_TMPDIR"), "/var/tmp"].into_iter().find(on_disk) else {
        return cannot_run("no directory is on a disk");
    };
    let directory = tempfile::tempdir_in(disk).unwrap();
    let writers = ["a", "b"]
        .map(|name| Running::start(ringtap().arg("emit").arg(directory.path().join(name))));
    wait_until("both exist", || ["a", "b"].iter().all(|name| directory.path().join(name).exists()));
    let tail = run(ringtap().args(["tail", "--idle-exit=0s"]).arg(directory.path()));
    for finished in writers.map(Running::finish).into_iter().chain([tail]) {
        assert_eq!(finished.stderr.matches("disk-backed").count(), 1, "{}", finished.stderr);
    }
}
