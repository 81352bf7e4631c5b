//! Following a directory as rings come and go.

use std::sync::atomic::{AtomicBool, Ordering};

use ringtap_reader::Layout;
use ringtap_tests::{
    NixlRing, Running, Scratch, crash, emit, in_shell, ring_with, ringtap, run, tail, wait_until,
};

fn row(value: u64, source: &str) -> String {
    format!("TRANSFER,agent_rx_bytes,{value},{source}\n")
}

#[test]
fn other_files_get_one_notice_each_and_block_nothing() {
    let scratch = Scratch::new();
    let reader = tail(scratch.dir(), &[]);
    reader.wait_for_stderr("no rings here yet; waiting for");
    std::fs::write(scratch.path("notes"), "not a ring, but as long as a ring's header").unwrap();
    std::fs::create_dir(scratch.path("folder")).unwrap();
    let fifo = rustix::fs::FileType::Fifo;
    rustix::fs::mknodat(rustix::fs::CWD, scratch.path("fifo"), fifo, 0o600.into(), 0).unwrap();
    NixlRing::create(&scratch.path("damaged"), Layout::V4, 12);
    let others = ["notes", "folder", "fifo", "damaged"];
    others.iter().for_each(|name| reader.wait_for_stderr(&format!("/{name}: ")));

    NixlRing::create(&scratch.path("nixl"), Layout::V3, 16).push([1]);
    reader.wait_for_stdout(&row(1, "nixl"));
    drop(ring_with(&scratch.path("ours"), 16, [2]));
    reader.wait_for_stderr("ours: its writer has exited");
    for finished in
        [run(ringtap().args(["dump", "--history"]).arg(scratch.dir())), reader.terminate()]
    {
        assert_eq!(
            others.map(|name| finished.stderr.matches(&format!("/{name}: ")).count()),
            [1; 4]
        );
        let header = "category,event_name,value,source\n".to_owned();
        assert_eq!(finished.success(), header + &row(1, "nixl") + &row(2, "ours"));
    }
}

#[test]
fn a_rename_counts_no_event_twice() {
    let scratch = Scratch::new();
    let watcher = tail(scratch.dir(), &["--peek"]);
    for run in 1..=4 {
        crash(&scratch.path("ring"), run);
        watcher.wait_for_stdout(&row(run, "ring"));
    }
    wait_until("each is let go", || watcher.stderr().matches("has crashed").count() == 4);
    assert_eq!(watcher.terminate().success().lines().count(), 1 + 4);
}

#[test]
fn an_unlinked_ring_is_drained_and_then_let_go() {
    let scratch = Scratch::new();
    let mut ours = ring_with(&scratch.path("ours"), 16, [1]);
    let nixl = NixlRing::create(&scratch.path("nixl"), Layout::V4, 16);
    let reader = tail(scratch.dir(), &[]);
    reader.wait_for_stdout(&row(1, "ours"));
    nixl.push([2]);
    scratch.names().iter().for_each(|name| std::fs::remove_file(scratch.path(name)).unwrap());
    reader.wait_for_stderr("nixl: it was removed or replaced");
    emit(&mut ours, [3]);
    drop(ours);
    let maps = || std::fs::read_to_string(format!("/proc/{}/maps", reader.id())).unwrap();
    wait_until("both are let go", || !maps().contains(scratch.dir().to_str().unwrap()));
    assert!(reader.terminate().success().ends_with(&(row(2, "nixl") + &row(3, "ours"))));
}

#[test]
fn a_busy_ring_does_not_starve_a_quiet_one() {
    let (scratch, done) = (Scratch::new(), AtomicBool::new(false));
    let mut busy = ring_with(&scratch.path("a-busy"), 1 << 16, 0..1 << 16);
    let mut quiet = ring_with(&scratch.path("b-quiet"), 16, []);
    std::thread::scope(|scope| {
        scope.spawn(|| emit(&mut busy, (0..).take_while(|_| !done.load(Ordering::Relaxed))));
        let reader = tail(scratch.dir(), &["--event=rare", "-n1"]);
        quiet.emit(ringtap_writer::Category::CUSTOM, ringtap_writer::name!("rare"), 1);
        let printed =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| reader.finish().success()));
        done.store(true, Ordering::Relaxed);
        assert!(printed.unwrap().ends_with("CUSTOM,rare,1,b-quiet\n"));
    });
}

#[test]
fn one_tail_follows_1000_rings_with_1024_descriptors() {
    let scratch = Scratch::new();
    let ring = |index: u64| NixlRing::create(&scratch.path(index.to_string()), Layout::V4, 16);
    (0..1000).for_each(|index| drop(ring(index)));
    let mut command = in_shell(
        r#"ulimit -n 1024 && exec "$@""#,
        ringtap().args(["tail", "-n1000"]).arg(scratch.dir()),
    );
    let reader = Running::start(&mut command);
    reader.wait_for_stdout("source\n");
    for index in 0..1000 {
        ring(index).push([index]);
    }
    let printed = reader.finish().success();
    assert!((0..1000).all(|index| printed.contains(&row(index, &index.to_string()))));
}

#[test]
fn with_no_path_both_default_directories_are_read() {
    let (ours, nixl) = (Scratch::new(), Scratch::new());
    drop(ring_with(&ours.path("a"), 16, [1]));
    NixlRing::create(&nixl.path("b"), Layout::V4, 16).push([2]);
    let mut command = ringtap();
    command.arg("dump").env("RINGTAP_DIR", ours.dir()).env("NIXL_TELEMETRY_DIR", nixl.dir());
    let expected =
        row(1, ours.path("a").to_str().unwrap()) + &row(2, nixl.path("b").to_str().unwrap());
    assert!(run(&mut command).success().ends_with(&expected));
}
