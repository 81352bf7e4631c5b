//! The process-wide ring, which a program uses with no set-up.

use std::path::Path;

use ringtap_reader::{Mode, WriterState};
use ringtap_tests::{
    Running, Scratch, cannot_run, is_emulated, kernel, lane_usage, open, program, ring_with, run,
    stored, timeline, used_bytes, workload,
};

fn start(ring: &Path, variables: &[(&str, &str)]) -> Running {
    let writer = Running::start(workload("global", ring).envs(variables.iter().copied()));
    writer.wait_for_stdout("waiting\n");
    writer
}

/// Whether the version 2 slots have any row, as NIXL's reader would see it in `write_pos`.
fn has_version_2_rows(ring: &Path) -> bool {
    let file = std::fs::File::open(ring).unwrap();
    let header: ringtap_core::header::Header = ringtap_core::extension::read_at(&file, 0).unwrap();
    header.write_pos != 0
}

#[test]
fn it_is_a_flight_recorder_that_shows_where_a_killed_program_was() {
    let scratch = Scratch::new();
    let writer =
        Running::start(program("workload").arg("global").env("RINGTAP_DIR", scratch.dir()));
    writer.wait_for_stdout("waiting\n");
    let main_thread = writer.id();
    writer.kill();
    let [name] = &scratch.names()[..] else { panic!("{:?}", scratch.names()) };
    let ring = scratch.path(name);

    assert_eq!(open(&ring).identity().unwrap().mode, Mode::Overwrite);
    let rows = Vec::from_iter(stored(&open(&ring)).iter().map(|row| row.value));
    assert_eq!((rows, has_version_2_rows(&ring)), (vec![7], false));
    assert_eq!(kernel(&ring, "step").metrics.executions, 2);
    assert_eq!(open(&ring).values().unwrap()[0].value, 0.25);
    let mut threads = timeline(&ring).threads;
    threads.sort_by_key(|it| it.thread.id != main_thread);
    let [main, worker] = &threads[..] else { panic!("{threads:?}") };
    let names = [&main.open, &main.finished, &worker.finished]
        .map(|activities| Vec::from_iter(activities.iter().map(|it| &*it.name)).join(", "));
    assert_eq!(names, ["outer, inner", "step, layer 7, saved, loss, request", "step"]);
    assert_eq!((main.thread.id, &*worker.thread.name), (main_thread, "worker"));
}

#[test]
fn variables_override_its_defaults() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let variables = [
        ("RINGTAP_MODE", "drop"),
        ("RINGTAP_LANES", "off"),
        ("RINGTAP_KERNEL_ROWS", "on"),
        ("RINGTAP_CAPACITY", "64"),
        ("RINGTAP_MAX_LANES", "3"),
    ];
    start(&ring, &variables).finish().success();
    let status = open(&ring).status().unwrap();
    assert_eq!((open(&ring).identity().unwrap().mode, open(&ring).capacity()), (Mode::Drop, 64));
    // Five executions each have a row for their start and one for their time.
    assert_eq!((status.writer, status.unread), (WriterState::Exited, 5 * 2 + 1));
    assert!(has_version_2_rows(&ring) && lane_usage(&ring).max_lanes == 3);
}

#[test]
fn a_program_goes_on_without_it_and_says_why_once() {
    let scratch = Scratch::new();
    for (variable, value, warnings) in
        [("RINGTAP_ENABLE", "0", 0), ("RINGTAP_MODE", "block", 1), ("RINGTAP_BUDGET", "64K", 1)]
    {
        let finished = start(&scratch.path("ring"), &[(variable, value)]).finish();
        assert!(finished.status.success() && scratch.names().is_empty(), "{finished:?}");
        let is_warning = |line: &str| line.starts_with("ringtap: telemetry is disabled: ");
        assert_eq!(Vec::from_iter(finished.stderr.lines().map(is_warning)), vec![true; warnings]);
    }
}

#[test]
fn it_makes_do_with_a_budget_that_is_less_than_it_would_like() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let _writer = start(&ring, &[("RINGTAP_BUDGET", "2M")]);
    assert!(used_bytes(&ring) <= 2 << 20);
    assert_eq!(kernel(&ring, "step").metrics.executions, 2);
}

#[test]
fn it_leaves_a_name_that_is_in_use_to_its_owner() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let _owner = ring_with(&ring, 16, [1]);
    let writer = start(&ring, &[]);
    let own = format!("ring-{}", writer.id());
    assert_eq!(scratch.names(), ["ring", &own]);
    assert_eq!(kernel(&scratch.path(own), "step").metrics.executions, 2);
    assert_eq!(stored(&open(&ring)).len(), 1);
}

#[test]
fn a_forked_child_gets_a_ring_of_its_own_with_its_own_thread() {
    let scratch = Scratch::new();
    let ids = run(&mut workload("global-fork", &scratch.path("ring"))).success();
    assert_eq!((ids.lines().count(), scratch.names().len()), (3, 3));
    for (steps, id) in (1..).zip(ids.lines()) {
        let ring = scratch.path(if steps == 1 { "ring".into() } else { format!("ring-{id}") });
        let kernels = open(&ring).kernels().unwrap().unwrap().kernels;
        let found = Vec::from_iter(kernels.iter().map(|it| (&*it.id, it.metrics.executions)));
        let expected = [("step", steps), ("across the fork", 1)];
        assert_eq!(found, expected[..if steps == 1 { 2 } else { 1 }]);
        let threads = Vec::from_iter(timeline(&ring).threads.iter().map(|it| it.thread.id));
        assert_eq!(threads, [id.parse::<u32>().unwrap()]);
    }
}

#[test]
fn a_child_leaves_the_name_to_a_parent_that_has_not_recorded_yet() {
    let scratch = Scratch::new();
    let child = run(&mut workload("global-unused-fork", &scratch.path("ring"))).success();
    assert_eq!(scratch.names(), [format!("ring-{}", child.trim())]);
}

fn executions(ring: &Path) -> Vec<(String, u64)> {
    let kernels = open(ring).kernels().unwrap().unwrap().kernels;
    kernels.into_iter().map(|it| (it.id, it.metrics.executions)).collect()
}

#[test]
fn a_childs_fork_handler_that_runs_before_ours_changes_nothing_in_the_parents_ring() {
    for what in ["name", "mark", "handle", "memory", "value", "row", "ring"] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let child = run(workload("early-fork-handler", &ring).arg(what)).success();
        assert_eq!(executions(&ring), [("step".into(), 41), ("later".into(), 1)], "{what}");
        assert_eq!(stored(&open(&ring)).len(), 2, "{what}");
        assert_eq!(timeline(&ring).threads[0].finished.len(), 3, "{what}");
        assert_eq!(kernel(&ring, "step").metrics.peak_bytes, 0, "{what}");
        assert_eq!(open(&ring).values().unwrap()[0].value, 1.0, "{what}");
        let childs = scratch.path(format!("ring-{}", child.trim()));
        assert_eq!(kernel(&childs, "step").metrics.executions, 2, "{what}");
    }
}

#[test]
fn a_fork_that_began_before_the_first_ring_was_opened_gives_the_child_its_own() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let child = run(&mut workload("open-during-a-fork", &ring)).success();
    assert_eq!(executions(&ring), [("step".into(), 1)]);
    assert_eq!(executions(&scratch.path(format!("ring-{}", child.trim()))), [("step".into(), 2)]);
}

#[test]
fn a_fork_handler_can_record_while_another_thread_is_opening_the_ring() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("rings")).unwrap();
    let ring = scratch.path("rings/ring");
    run(&mut workload("record-in-a-fork", &ring)).success();
    let mut found = executions(&ring);
    found.sort();
    assert_eq!(found, [("forking".into(), 1), ("step".into(), 1)]);
}

#[test]
fn an_allocator_can_time_itself() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    run(&mut workload("global-allocator", &ring)).success();
    assert!(kernel(&ring, "allocate").metrics.executions >= 1);
    assert_eq!(kernel(&ring, "step").metrics.executions, 1);
}

/// The microseconds from the start of the opening to the fork. They cover all of the opening.
fn fork_delays() -> impl Iterator<Item = u64> {
    (0..60).map(|round| round * round)
}

#[test]
fn a_child_that_is_forked_while_the_ring_is_being_opened_gets_its_own() {
    if is_emulated() {
        return cannot_run("qemu ignores MADV_DONTFORK, so a child keeps its parent's lock");
    }
    for delay in fork_delays() {
        let scratch = Scratch::new();
        let ring = scratch.path("rings/ring");
        let had_begun =
            run(workload("global-opening-fork", &ring).arg(delay.to_string())).success();
        let steps_in = |path: &Path| kernel(path, "step").metrics.executions;
        let files = scratch.path("rings").read_dir().unwrap();
        let mut steps = Vec::from_iter(files.map(|file| steps_in(&file.unwrap().path())));
        steps.sort_unstable();
        assert_eq!(steps, [1, 2], "after {delay} µs");
        if had_begun == "true\n" {
            assert_eq!(steps_in(&ring), 1, "the child took its parent's name");
            assert!(!ring.with_extension("prev").exists(), "the child had its parent's name");
        }
    }
}

#[test]
fn a_child_inherits_no_lock_from_a_thread_that_is_opening_the_ring() {
    if !cfg!(target_arch = "x86_64") {
        return cannot_run("only x86-64 lets a thread step through its own instructions");
    }
    let scratch = Scratch::new();
    let mut command = workload("global-stepped-fork", Path::new("rings/ring"));
    // Each instruction costs a signal, so the tables are kept small.
    command.envs([("RINGTAP_MAX_KERNELS", "4"), ("RINGTAP_MAX_LANES", "2")]);
    let forks = run(command.current_dir(scratch.dir())).success();
    assert!(forks.trim().parse::<u32>().unwrap() > 20, "only {forks} forks");
    assert_eq!(executions(&scratch.path("rings/ring")), [("step".into(), 1)]);
}

#[test]
fn a_panic_hook_can_fork_or_wait_for_a_fork_while_another_thread_is_opening_the_ring() {
    for forker in ["hook", "helper"] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        run(workload("panic-hook-fork", &ring).arg(forker)).success();
        assert_eq!(executions(&ring), [("step".into(), 1)]);
    }
}

#[test]
fn a_child_that_is_forked_while_the_ring_is_being_disabled_goes_on() {
    let scratch = Scratch::new();
    for (variable, value) in [("RINGTAP_ENABLE", "0"), ("RINGTAP_MODE", "block")] {
        for delay in fork_delays().map(|delay| delay / 16) {
            let mut command = workload("global-opening-fork", &scratch.path("ring"));
            run(command.arg(delay.to_string()).env(variable, value)).success();
        }
    }
    assert_eq!(scratch.names(), [""; 0]);
}
