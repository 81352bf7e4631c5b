//! A later job always gets a ring.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use ringtap_reader::directory::evictions;
use ringtap_reader::{Access, ReadOptions, Reader, SpanFeed};
use ringtap_tests::{
    Running, Scratch, crash, in_namespaces, in_shell, json_lines, program, ring_with, ringtap,
    rows, run, run_with_input, workload,
};
use ringtap_writer::{Error, MpscWriter, Options};
use rustix::fs::{FlockOperation, flock};
use serde_json::Value;

/// What a ring of 16 slots takes, live or dead.
const SMALL: u64 = 8192;

fn used(path: &Path) -> u64 {
    path.metadata().unwrap().blocks() * 512
}

fn small_ring(path: &Path, budget: u64) -> Result<MpscWriter, Error> {
    MpscWriter::create(&Options::new().path(path).capacity(16).budget(budget))
}

/// Runs `script` with a tmpfs of its own on `/dev/shm`. There, `"$@"` is a workload, and
/// `$RINGTAP` the command.
fn with_own_shm(size: &str, script: &str) -> Option<Command> {
    let script = format!("mount -t tmpfs -o size={size} tmpfs /dev/shm && {script}");
    let cli = ringtap();
    let words = Vec::from_iter(std::iter::once(cli.get_program()).chain(cli.get_args()));
    let mut inner = in_shell(&script, &program("workload"));
    in_namespaces(&["--mount"], inner.env("RINGTAP", words.join(" ".as_ref())))
}

#[test]
fn a_dead_ring_gives_back_unused_pages_loses_nothing_and_stays_small_when_read() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let writer = Running::start(&mut workload("spans-hung", &ring));
    writer.wait_for_stdout("hung\n");
    let _neighbour = ring_with(&scratch.path("neighbour"), 16, []);
    assert!(used(&ring) > 3 << 20, "a live ring keeps its pages");
    writer.kill();
    let before = (std::fs::read(&ring).unwrap(), ring.metadata().unwrap().modified().unwrap());

    let _next = ring_with(&scratch.path("next"), 16, []);
    let shrunk = used(&ring);
    // The span log is full, and takes 512 KiB.
    assert!(shrunk <= (512 + 32) << 10, "{shrunk}");
    assert!(
        before == (std::fs::read(&ring).unwrap(), ring.metadata().unwrap().modified().unwrap())
    );

    let job = scratch.path("job");
    run(workload("job", &job).args(["100", "kill"]));
    drop(ring_with(&scratch.path("closed"), 32_768, 0..100));
    let sizes = || [&ring, &job, &scratch.path("closed")].map(|path| used(path));
    let shrunk = sizes();
    assert!(shrunk[1] <= 32 << 10 && shrunk[2] == 12 << 10, "{shrunk:?}");
    for path in [&ring, &job] {
        for command in
            ["info", "dump --history", "stats", "trace export", "tail --idle-exit=0s", "clean"]
        {
            run(ringtap().args(command.split(' ')).arg(path)).success();
        }
        run(ringtap().args(["snapshot", "--force"]).arg(path).arg(scratch.path("copy"))).success();
        let reader = Reader::open(path, &ReadOptions::new(), Access::Consume).unwrap();
        let mut spans = Vec::new();
        SpanFeed::open(reader.ring()).unwrap().unwrap().poll(&reader, 9999, &mut spans).unwrap();
        assert!(!spans.is_empty());
    }
    assert_eq!(sizes(), shrunk);
}

#[test]
fn dead_rings_go_in_order_and_only_live_ones_cause_a_refusal() {
    let scratch = Scratch::new();
    let emit = |name, input: String| {
        run_with_input(ringtap().args(["emit", "--capacity=16"]).arg(scratch.path(name)), input)
    };
    emit("first failure", rows([1]) + "a bad row\n").failure(1);
    emit("old success", rows([1, 2])).success();
    crash(&scratch.path("old crash"), 1);
    emit("new success", rows([1])).success();
    emit("latest failure", "a bad row\n".into()).failure(1);
    emit("consumed", rows([1])).success();
    run(ringtap().args(["tail", "--idle-exit=0s"]).arg(scratch.path("consumed"))).success();
    std::fs::write(scratch.path("workload's"), vec![1; 16 * 4096]).unwrap();

    let too_large = Options::new().path(scratch.path("large")).capacity(2048).budget(6 * SMALL);
    assert!(matches!(MpscWriter::create(&too_large), Err(Error::OverBudget { .. })));
    assert_eq!(scratch.names().len(), 7, "nothing is evicted in vain");

    let mut live = Vec::new();
    for next in
        ["consumed", "old success", "new success", "old crash", "latest failure", "first failure"]
    {
        let mut expected = scratch.names();
        expected.retain(|name| name != next);
        live.push(small_ring(&scratch.path(format!("z{}", live.len())), 6 * SMALL).unwrap());
        assert_eq!(scratch.names()[..6], expected);
    }
    let refusal = small_ring(&scratch.path("one too many"), 6 * SMALL).unwrap_err();
    assert!(matches!(refusal, Error::OverBudget { used, .. } if used == 6 * SMALL), "{refusal}");
    let evicted = evictions(scratch.dir()).unwrap().unwrap();
    assert_eq!((evicted.rings, evicted.failures, evicted.rows), (6, 3, 5));
}

#[test]
fn ranks_that_start_together_all_get_rings() {
    const RANKS: usize = 8;
    let scratch = Scratch::new();
    let rank = || {
        let mut command = program("workload");
        // Docker's default, which is just enough.
        command.arg("rank").env("RINGTAP_DIR", scratch.dir()).env("RINGTAP_BUDGET", "32M");
        Running::start(&mut command)
    };
    for round in 0..10 {
        let mut ranks = [(); RANKS + 2].map(|()| rank());
        ranks.iter().for_each(|rank| rank.wait_for_stdout("ready\n"));
        // In every other round, two more start than there is room for.
        let starting = &mut ranks[..RANKS + 2 * (round % 2)];
        starting.iter_mut().for_each(|rank| rank.send("go\n"));
        starting.iter().for_each(|rank| rank.wait_for_stdout("done"));
        let opened = starting.iter().filter(|rank| rank.stdout().ends_with("done\n")).count();
        assert_eq!(opened, RANKS, "{:?}", ranks.map(|rank| rank.stdout()));
    }
}

#[test]
fn a_writer_that_is_stopped_during_its_turn_does_not_block_the_next() {
    let scratch = Scratch::new();
    drop(ring_with(&scratch.path("old"), 16, [1]));
    let turn = File::open(scratch.dir()).unwrap();
    flock(&turn, FlockOperation::LockExclusive).unwrap();
    let _new = small_ring(&scratch.path("new"), SMALL).unwrap();
    assert_eq!(scratch.names(), ["new"]);
}

#[test]
fn the_number_of_dead_rings_is_bounded_whatever_the_budget() {
    let scratch = Scratch::new();
    drop(ring_with(&scratch.path("0"), 16, [1]));
    for number in 1..10_100 {
        std::fs::copy(scratch.path("0"), scratch.path(number.to_string())).unwrap();
    }
    let _new = small_ring(&scratch.path("new"), u64::MAX).unwrap();
    let kept = scratch.names().len() as u64 - 1;
    assert!((9_900..=10_000).contains(&kept), "{kept}");
    assert_eq!(kept + evictions(scratch.dir()).unwrap().unwrap().rows, 10_100);
}

#[test]
fn dead_rings_make_way_when_the_workload_has_filled_the_file_system() {
    let script = r#"for job in 1 2 3 4 5; do "$@" job 30000 ok; done
        cat /dev/zero >/dev/shm/tensors 2>/dev/null
        "$@" job 1 ok && $RINGTAP info --json"#;
    let Some(mut command) = with_own_shm("64m", script) else { return };
    let infos = json_lines(&run(&mut command).success());
    assert_eq!((infos.len(), &infos[0]["evicted_from_directory"]["rows"]), (4, &60_000.into()));
}

#[test]
fn a_thousand_jobs_in_dockers_shared_memory_all_get_rings_and_every_row_is_accounted_for() {
    const ROWS: u64 = 5000;
    // A job that gets no ring panics, and so exits with 101.
    let script = format!(
        r#"for job in $(seq 1000); do
            case $((job % 10)) in 3) ending=kill;; 7) ending=fail;; *) ending=ok;; esac
            RINGTAP_LABELS=job=$job "$@" job {ROWS} $ending; echo $? >&3
        done 3>&1 2>/dev/null
        $RINGTAP dump | wc -l; du -sk /dev/shm | cut -f1; $RINGTAP info --json"#
    );
    let Some(mut command) = with_own_shm("64m", &script) else { return };
    // The usual patience is too short for an emulator.
    let output = command.output().unwrap();
    let lines = json_lines(str::from_utf8(&output.stdout).unwrap());
    let (codes, rest) = lines.split_at(1000);
    let [dumped, used_kib, infos @ ..] = rest else { panic!("{output:?}") };
    let count = |code: u64| codes.iter().filter(|it| **it == code).count();
    assert_eq!([count(0), count(1), count(137)], [800, 100, 100]);

    let number = |value: &Value| value.as_u64().unwrap();
    let evicted = &infos[0]["evicted_from_directory"];
    let kept = infos.len() as u64;
    println!("{kept} rings kept in {used_kib} KiB; evicted: {evicted}");
    assert_eq!(number(dumped) - 1 + number(&evicted["rows"]), 1000 * ROWS);
    assert_eq!([kept + number(&evicted["rings"]), kept + number(&evicted["spans"])], [1000; 2]);
    assert!(number(used_kib) <= (32 << 10) + 36 && number(&evicted["failures"]) > 0);
    for (job, writer) in [("3", "crashed"), ("993", "crashed"), ("997", "exited")] {
        assert!(
            infos.iter().any(|it| it["labels"]["job"] == job && it["writer"] == writer),
            "{job}"
        );
    }
}
