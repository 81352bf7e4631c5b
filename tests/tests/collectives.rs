//! Collectives keep their numbers, bytes and statuses through threads, laps, kills and forks.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::Path;

use ringtap_reader::{Activity, ActivityKind, Collective, Parties, Timeline};
use ringtap_tests::tally::{Count, Tally};
use ringtap_tests::{
    Running, Scratch, Tmpfs, kernel, on_thread, open, thread_id, timeline, used_bytes, wait_until,
    workload,
};
use ringtap_writer::{Kernels, Options};

const SLOTS: u64 = 2048;
const MAX_OPEN: u64 = 1024;
const MAX_GROUPS: usize = 4096;

fn create(path: &Path) -> Kernels {
    Kernels::create(&Options::new().path(path)).unwrap()
}

fn activities(timeline: &Timeline) -> impl Iterator<Item = &Activity> {
    timeline.threads.iter().flat_map(|thread| thread.finished.iter().chain(&thread.open))
}

fn collectives(timeline: &Timeline) -> Vec<(&Activity, &Collective)> {
    activities(timeline).filter_map(|it| Some((it, it.collective.as_deref()?))).collect()
}

/// Returns a line for each activity, with its status and any bytes.
fn described(timeline: &Timeline) -> Vec<String> {
    let describe = |it: &Activity| {
        let bytes = it.collective.as_ref().map(|it| format!(", {} bytes", it.bytes));
        format!("{}: {}{}", it.describe(), it.status(), bytes.unwrap_or_default())
    };
    activities(timeline).map(describe).collect()
}

#[test]
fn a_killed_rank_shows_each_status_and_kind_once() {
    for max_lanes in ["64", "0"] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let mut command = workload("groups-hung", &ring);
        let rank = Running::start(command.arg("return").env("RINGTAP_MAX_LANES", max_lanes));
        rank.wait_for_stdout("hung\n");
        let pid = rank.id();
        rank.kill();

        let found = timeline(&ring);
        let mut lines = described(&found);
        lines.retain(|line| line != "step: open");
        let expected = [
            "broadcast #1 of group world: ok, 64 bytes",
            "all_reduce #1 of group world: ok, 4096 bytes",
            "all_gather #2 of group world: failed, 512 bytes",
            "all_reduce #3 of group world: unobserved, 4096 bytes",
            "send #1 to member 1 of group pipeline: ok, 100 bytes",
            "send #2 to member 1 of group pipeline: ok, 200 bytes",
            "recv #1 from any member of group pipeline: ok, 300 bytes",
            "recv #1 from member 1 of group pipeline: open, 400 bytes",
            "all_reduce #4 of group world: open, 8192 bytes",
        ];
        assert_eq!(lines, expected);
        assert!(collectives(&found).iter().all(|(it, _)| it.thread.id == pid));
        let groups = found.groups.iter();
        let groups = groups.map(|it| (&*it.name, it.generation, it.size, &*it.members));
        assert_eq!(
            Vec::from_iter(groups),
            [
                ("world", 0, 4, &[0, 1, 2, 3][..]),
                ("world", 1, 3, &[0, 1, 3]),
                ("pipeline", 0, 2, &[])
            ]
        );
        assert_eq!(Vec::from_iter(found.groups.iter().map(|it| it.last_sequence)), [1, 4, 0]);
        assert_eq!(found.open_without_thread, Some(BTreeMap::new()));
        let still_open = open(&ring).open_executions().unwrap();
        assert_eq!(Vec::from_iter(still_open.iter().map(|it| &*it.name)), ["recv", "all_reduce"]);
    }
}

#[test]
fn threads_that_share_a_group_use_each_number_once() {
    const THREADS: u64 = 8;
    const EACH: u64 = 120;
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = create(&ring);
    let group = kernels.group("world", 0, &[0, 1]);
    let work = |number: u64| {
        for bytes in number * EACH..(number + 1) * EACH {
            let entered = [group.collective("all_reduce", bytes), group.send(1, bytes)];
            for collective in entered {
                match bytes % 3 {
                    0 => collective.finish(true),
                    1 => collective.finish(false),
                    _ => collective.finish_unobserved(),
                }
            }
        }
        thread_id()
    };
    let ids = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|it| scope.spawn(move || work(it))));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    // Closing the ring frees its pages of zeroes, the table's last ones among them.
    drop((group, kernels));
    let used = used_bytes(&ring);

    let total = THREADS * EACH;
    let found = timeline(&ring);
    assert_eq!(activities(&found).count() as u64, 2 * total);
    for (name, parties) in [("all_reduce", Parties::All), ("send", Parties::SendTo(1))] {
        let mut own = collectives(&found);
        own.retain(|(it, collective)| &*it.name == name && collective.parties == parties);
        own.sort_by_key(|(_, collective)| collective.sequence);
        assert!(own.iter().map(|(_, it)| it.sequence).eq(1..=total));
        own.sort_by_key(|(_, collective)| collective.bytes);
        assert!(own.iter().map(|(_, it)| it.bytes).eq(0..total));
        for (it, collective) in &own {
            assert_eq!(it.status(), ["ok", "failed", "unobserved"][collective.bytes as usize % 3]);
            assert_eq!(it.thread.id, ids[(collective.bytes / EACH) as usize]);
        }
        let metrics = kernel(&ring, name).metrics;
        assert_eq!((metrics.executions, metrics.failed, metrics.in_flight), (total, total / 3, 0));
        assert_eq!((metrics.messages, metrics.message_bytes), (total, (0..total).sum()));
        let durations = own.iter().map(|(it, _)| u128::from(it.duration_ns));
        assert_eq!(metrics.latency.sum(), durations.sum());
    }
    assert_eq!(found.groups[0].last_sequence, total);
    assert_eq!((found.collectives_overwritten, found.collectives_missed), (0, 0));
    assert_eq!(used_bytes(&ring), used);
}

#[test]
fn a_guard_ends_on_any_thread_and_a_panic_is_a_failure() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = create(&ring);
    let group = kernels.group("pair", 0, &[0, 1]);
    let entered = group.collective("elsewhere", 1);
    on_thread("callback", || drop(entered));
    let panics = || {
        let _entered = group.collective("panics", 2);
        std::panic::resume_unwind(Box::new(()));
    };
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).unwrap_err();
    group.skip(10);
    group.collective("abandoned", 3).abandon();
    group.send(2, 4).finish(true);
    drop((group, kernels));

    let found = timeline(&ring);
    let expected = [
        "elsewhere #1 of group pair: ok, 1 bytes",
        "panics #2 of group pair: failed, 2 bytes",
        "abandoned #13 of group pair: failed, 3 bytes",
        "send #0 to member 2 of group pair: ok, 4 bytes",
    ];
    assert_eq!(described(&found), expected);
    assert!(activities(&found).all(|it| it.thread.id == thread_id()));
    assert_eq!(open(&ring).ending().unwrap().left_open, 1);
}

#[test]
fn an_open_collective_stays_while_the_table_laps() {
    const LATER: u64 = 3 * SLOTS;
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let group = create(&ring).group("world", 0, &[0, 1]);
    let stuck = group.collective("barrier", 0);
    (0..LATER).for_each(|bytes| group.collective("all_reduce", bytes).finish(true));

    let found = timeline(&ring);
    let sequences = collectives(&found).into_iter().map(|(it, own)| (own.sequence, it.is_open));
    let newest = (LATER + 3 - SLOTS..=LATER + 1).map(|sequence| (sequence, false));
    assert!(sequences.eq(newest.chain([(1, true)])));
    assert_eq!(found.collectives_overwritten, LATER + 1 - SLOTS);
    stuck.finish(false);
    let lines = described(&timeline(&ring));
    assert_eq!(lines.last().unwrap(), "barrier #1 of group world: failed, 0 bytes");
}

#[test]
fn too_many_open_collectives_are_counted_and_show_as_executions() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let group = create(&ring).group("world", 0, &[0, 1]);
    let entered = Vec::from_iter((0..MAX_OPEN + 5).map(|_| group.collective("all_reduce", 1)));
    let found = timeline(&ring);
    assert!(collectives(&found).iter().map(|(_, it)| it.sequence).eq(1..=MAX_OPEN));
    let executions = activities(&found).filter(|it| it.kind == ActivityKind::Execution);
    assert_eq!((executions.count(), found.collectives_missed), (5, 5));
    assert_eq!(found.groups[0].last_sequence, MAX_OPEN + 5);

    drop(entered);
    group.collective("barrier", 0).finish(true);
    let lines = described(&timeline(&ring));
    assert_eq!(lines.last().unwrap(), "barrier #1030 of group world: ok, 0 bytes");
    assert_eq!(kernel(&ring, "all_reduce").metrics.executions, MAX_OPEN + 5);
}

#[test]
fn groups_names_and_lists_of_members_have_limits() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = create(&ring);
    let members = Vec::from_iter(0..600_000);
    kernels.group(&format!("x{}", "é".repeat(200)), 7, &members);
    kernels.group("too many in all", 7, &members);
    for _ in 0..MAX_GROUPS {
        kernels.group("pair", 0, &[0, 1]).collective("barrier", 0).finish(true);
    }
    let found = timeline(&ring);
    let [long, unlisted, .., last] = &found.groups[..] else { panic!() };
    assert!(long.name == format!("x{}", "é".repeat(127)) && long.members == members);
    assert_eq!((unlisted.rank, unlisted.size, unlisted.members.len()), (7, 600_000, 0));
    assert_eq!((found.groups.len(), last.generation as usize), (MAX_GROUPS, MAX_GROUPS - 3));
    assert_eq!(found.collectives_missed, 2);
    assert_eq!(kernel(&ring, "barrier").metrics.executions, MAX_GROUPS as u64);
}

#[test]
fn a_full_file_system_costs_groups_and_no_total() {
    let Some(shm) = Tmpfs::new("16m") else { return };
    let ring = shm.path("rings/ring");
    let mut rank = Running::start(&mut workload("groups-without-room", &ring));
    rank.wait_for_stdout("ready\n");
    shm.fill();
    rank.send("full\n");
    rank.wait_for_stdout("full\n");
    let while_full = timeline(&ring);
    let stored = while_full.groups.len() as u64;
    assert!((1..2000).contains(&stored), "{stored}");
    assert!(while_full.groups.last().unwrap().members.is_empty());
    assert_eq!(while_full.collectives_missed, 2000 - stored);

    // A group that was stored now would get the generation of one that was left out.
    std::fs::remove_file(shm.path("tensors")).unwrap();
    rank.send("emptied\n");
    rank.finish().success();
    let found = timeline(&ring);
    assert_eq!((found.groups.len() as u64, found.collectives_missed), (stored, 4000 - stored));
    let totals = open(&ring).kernels().unwrap().unwrap().aggregate();
    assert_eq!((totals.executions, totals.message_bytes), (4000, 4000));
}

/// Checks what the workload `groups-busy` has left, and returns how many of its `all_reduce`s have begun.
#[track_caller]
fn check_busy(found: &Timeline) -> u64 {
    let mut seen = HashSet::new();
    for (it, collective) in collectives(found) {
        let Collective { group, sequence, .. } = collective;
        assert!(
            seen.insert((&*group.name, *sequence)) && *sequence <= group.last_sequence,
            "{it:?}"
        );
        let Ok(number) = group.name.parse::<u64>() else {
            assert_eq!((&*it.name, it.status()), ("barrier", "open"));
            continue;
        };
        assert_eq!((&*it.name, collective.bytes), ("all_reduce", 3 * sequence + number));
        assert!(it.is_open || it.failed == (sequence % 5 == 0), "{it:?}");
    }
    assert!(seen.contains(&("stuck", 1)));
    assert_eq!(found.collectives_missed, 0);
    found.groups[1..].iter().map(|group| group.last_sequence).sum()
}

fn start_busy(scratch: &Scratch, at_least: u64) -> (Running, Tally) {
    let tally = Tally::open(&scratch.path("tally"));
    let mut command = workload("groups-busy", &scratch.path("ring"));
    let rank = Running::start(command.arg(scratch.path("tally")));
    wait_until("the rank has worked", || *tally.range(Count::GuardsEnded).start() >= at_least);
    (rank, tally)
}

#[test]
fn a_kill_at_any_moment_leaves_whole_collectives() {
    let kills = std::env::var("KILLS").map_or(12, |kills| kills.parse().unwrap());
    for round in 0..kills {
        let scratch = Scratch::new();
        let (rank, tally) = start_busy(&scratch, 1 + round * 457 % (3 * SLOTS));
        rank.kill();
        let found = timeline(&scratch.path("ring"));
        assert!(tally.range(Count::GuardsStarted).contains(&check_busy(&found)));

        // Each of the three threads may have been killed while it replaced a slot's collective.
        let stored = collectives(&found);
        let started = tally.range(Count::GuardsStarted);
        assert!(started.contains(&(stored.len() as u64 - 1 + found.collectives_overwritten)));
        assert!(stored.len() as u64 >= (SLOTS - 3).min(1 + started.start()));
        let ended = tally.range(Count::GuardsEnded);
        let still_open = stored.iter().filter(|(it, _)| it.is_open).count() as u64 - 1;
        assert!(still_open >= started.start().saturating_sub(*ended.end()));
        assert!(still_open <= started.end() - ended.start());
        assert!(ended.contains(&kernel(&scratch.path("ring"), "all_reduce").metrics.executions));
    }
}

#[test]
fn a_busy_ring_and_its_snapshots_have_whole_collectives() {
    let scratch = Scratch::new();
    let (_rank, tally) = start_busy(&scratch, 2 * SLOTS);
    let ring = open(&scratch.path("ring"));
    for _ in 0..4 {
        let before = *tally.range(Count::GuardsStarted).start();
        ring.snapshot(&File::create(scratch.path("copy")).unwrap()).unwrap();
        for found in [timeline(&scratch.path("copy")), ring.timeline().unwrap().unwrap()] {
            let after = *tally.range(Count::GuardsStarted).end();
            assert!((before..=after).contains(&check_busy(&found)));
            assert!(collectives(&found).len() as u64 > SLOTS / 2);
        }
    }
}

#[test]
fn a_forked_child_leaves_its_parents_groups_alone() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let parent = Running::start(&mut workload("groups-fork", &ring));
    parent.wait_for_stdout("done\n");
    let child = parent.stdout().lines().next().unwrap().to_owned();
    parent.kill();

    let mut lines = described(&timeline(&ring));
    lines.retain(|line| !line.starts_with("send"));
    let expected = [
        "all_reduce #2 of group world: ok, 2 bytes",
        "all_reduce #1 of group world: open, 1 bytes",
    ];
    assert_eq!(lines, expected);
    assert!(timeline(&ring).groups.iter().all(|group| group.name != "child's"));
    assert_eq!(kernel(&ring, "send").metrics.message_bytes, 0);
    assert_eq!(open(&ring).ending().unwrap().left_open, 1);
    assert_eq!(scratch.names(), ["ring".into(), format!("ring-{child}")]);
    let own = timeline(&scratch.path(format!("ring-{child}")));
    assert_eq!(described(&own), ["barrier #1 of group own: ok, 0 bytes"]);
}
