//! A witness notes when it last saw a writer alive, and how the writer's process ended.

use std::path::PathBuf;
use std::time::SystemTime;

use ringtap_model::time::unix_ns;
use ringtap_reader::{ReadOptions, Ring, Witness, WriterState};
use ringtap_tests::{Running, Scratch, open, timeline, wait_until, workload};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

/// A rank that hangs with a span and two collectives open, and a witness that has seen it alive.
struct Watched {
    _scratch: Scratch,
    path: PathBuf,
    rank: Running,
    ring: Ring,
    witness: Witness,
}

impl Watched {
    fn new(ending: &str) -> Self {
        let scratch = Scratch::new();
        let path = scratch.path("ring");
        let rank = Running::start(workload("groups-hung", &path).arg(ending));
        rank.wait_for_stdout("hung\n");
        let ring = Ring::open_to_witness(&path, &ReadOptions::new()).unwrap();
        let witness = Witness::new(&ring).unwrap();
        assert_eq!(seen_alive_at(&ring), None);
        assert!(witness.observe(&ring).unwrap());
        Self { _scratch: scratch, path, rank, ring, witness }
    }
}

fn seen_alive_at(ring: &Ring) -> Option<SystemTime> {
    ring.ending().unwrap().seen_alive_at
}

/// Waits until the process has ended, and leaves it for its parent to reap.
fn wait_for_zombie(process: &Running) {
    let pid = Pid::from_raw(process.id() as i32).unwrap();
    waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
}

#[test]
fn a_hang_that_is_killed_keeps_its_length_and_its_signal() {
    let Watched { _scratch, path, rank, ring, witness } = Watched::new("return");
    let first = seen_alive_at(&ring).unwrap();
    // The writer's clock may run a little ahead of the witness's.
    let recorded = timeline(&path).threads[0].open.last().unwrap().start_unix_ns;
    wait_until("a later look moves the time", || {
        let seen = witness.observe(&ring).map(|_| seen_alive_at(&ring).unwrap()).unwrap();
        seen > first && unix_ns(seen) > recorded
    });
    let alive = ring.ending().unwrap();
    assert_eq!((alive.seen_gone_at, alive.signal), (None, None));

    rank.signal(Signal::KILL);
    wait_for_zombie(&rank);
    assert!(!witness.observe(&ring).unwrap());
    let ending = open(&path).ending().unwrap();
    assert_eq!((ending.signal, ending.exit_code, ending.ended_at), (Some(9), None, None));
    assert_eq!(ending.seen_alive_at, alive.seen_alive_at);
    assert!(ending.seen_gone_at > ending.seen_alive_at && ending.is_failure());

    let end = unix_ns(alive.seen_alive_at.unwrap());
    let found = timeline(&path);
    assert_eq!(found.end_unix_ns, end);
    assert_eq!(Vec::from_iter(found.threads[0].open.iter().map(|it| it.end_unix_ns())), [end; 3]);
    assert_eq!(open(&path).spans().unwrap().unwrap().spans[0].end_unix_ns, end);

    // A witness that comes later changes nothing, and a snapshot keeps the notes.
    rank.finish();
    assert!(!Witness::new(&ring).unwrap().observe(&ring).unwrap());
    let copy = path.with_extension("copy");
    ring.snapshot(&std::fs::File::create(&copy).unwrap()).unwrap();
    assert_eq!(open(&copy).ending().unwrap(), ending);
}

#[test]
fn an_exit_that_skips_the_handlers_gets_its_code() {
    let Watched { _scratch, path, mut rank, ring, witness } = Watched::new("_exit");
    rank.close_input();
    wait_for_zombie(&rank);
    assert_eq!(ring.ending().unwrap().exit_code, None);
    assert!(!witness.observe(&ring).unwrap());
    let ending = open(&path).ending().unwrap();
    assert_eq!((ending.exit_code, ending.signal, ending.left_open), (Some(3), None, 3));
    assert_eq!(ring.writer_state().unwrap(), WriterState::Crashed);
}

#[test]
fn a_parent_notes_the_status_that_it_has_reaped() {
    let Watched { _scratch, path, rank, ring, witness } = Watched::new("return");
    witness.note_exit(&ring, rank.terminate().status).unwrap();
    assert_eq!(open(&path).ending().unwrap().signal, Some(15));
}

#[test]
fn a_witness_does_not_turn_a_success_into_a_failure() {
    let Watched { _scratch, path, rank, ring, witness } = Watched::new("return");
    rank.finish().success();
    assert!(!witness.observe(&ring).unwrap());
    let ending = open(&path).ending().unwrap();
    assert_eq!((ending.exit_code, ending.signal, ending.is_failure()), (Some(0), None, false));
    assert!(ending.seen_gone_at.is_some());
}

#[test]
fn a_ring_that_was_opened_only_to_read_gets_no_notes() {
    let Watched { _scratch, path, rank: _rank, ring, witness } = Watched::new("return");
    let read_only = open(&path);
    assert!(Witness::new(&read_only).is_none());
    let before = seen_alive_at(&ring);
    assert!(witness.observe(&read_only).unwrap());
    assert_eq!(seen_alive_at(&ring), before);
}
