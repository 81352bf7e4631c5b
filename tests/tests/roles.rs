//! How a process finds its rank, its job and its run.

use ringtap_tests::{Scratch, cannot_run, family, in_shell, info, is_emulated, pick, run};
use serde_json::{Value, json};

const PLACE: [&str; 4] = ["rank", "child_of_rank", "local_rank", "world_size"];
const RANK_3: &str = "RANK=3 LOCAL_RANK=1 WORLD_SIZE=8";

/// Runs a script in a process that starts with these variables.
fn launch(variables: &str, script: &str) -> Scratch {
    let scratch = Scratch::new();
    let variables = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    run(family(scratch.dir(), script).envs(variables)).success();
    scratch
}

fn of(scratch: &Scratch, ring: &str, keys: &[&str]) -> Value {
    pick(&info(&scratch.path(ring)), keys)
}

fn run_of(scratch: &Scratch, ring: &str) -> String {
    info(&scratch.path(ring))["run"].as_str().unwrap().into()
}

fn can_see_ancestors() -> bool {
    if is_emulated() {
        cannot_run("the emulator makes up a process's own entry in /proc");
    }
    !is_emulated()
}

#[test]
fn the_innermost_launcher_gives_the_rank() {
    let mut variables = String::new();
    for (added, expected) in [
        ("", json!([null, null, null, null])),
        ("SLURM_PROCID=1 SLURM_LOCALID=0 SLURM_NTASKS=64", json!([1, null, 0, 64])),
        ("SLURM_STEP_NUM_TASKS=2", json!([1, null, 0, 2])),
        ("PMI_RANK=2 PMI_SIZE=4", json!([2, null, 0, 4])),
        ("MPI_LOCALRANKID=2", json!([2, null, 2, 4])),
        (
            "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_SIZE=6",
            json!([5, null, 1, 6]),
        ),
        // The sizes of the outer launchers don't belong with this rank.
        ("RANK=4", json!([4, null, null, null])),
        ("LOCAL_RANK=3 WORLD_SIZE=16", json!([4, null, 3, 16])),
    ] {
        variables += &format!(" {added}");
        assert_eq!(of(&launch(&variables, "ring:a"), "a", &PLACE), expected, "{variables}");
    }
}

#[test]
fn a_label_overrides_the_option_which_overrides_the_variables() {
    for (steps, expected) in [
        ("label:3", json!([3, null, 1, 8])),
        ("label:5", json!([5, null, null, null])),
        ("RINGTAP_LABELS=rank=5", json!([5, null, null, null])),
        ("label:chief", json!([3, null, 1, 8])),
        ("rank:3/4", json!([3, null, null, 4])),
        ("rank:1/4 label:2", json!([2, null, null, 4])),
        ("rank:1/4 label:6", json!([6, null, null, null])),
    ] {
        assert_eq!(
            of(&launch(RANK_3, &format!("{steps} ring:a")), "a", &PLACE),
            expected,
            "{steps}"
        );
    }
}

#[test]
fn a_bad_value_is_passed_over() {
    for (variables, expected) in [
        ("RANK= WORLD_SIZE=2", json!([null, null, null, null])),
        ("RANK=-1 LOCAL_RANK=0", json!([null, null, null, null])),
        ("RANK=4294967296", json!([null, null, null, null])),
        ("RANK=first SLURM_PROCID=2", json!([2, null, null, null])),
        ("RANK=1 LOCAL_RANK=-1 WORLD_SIZE=many", json!([1, null, null, null])),
        ("RANK=5 WORLD_SIZE=5", json!([5, null, null, null])),
    ] {
        assert_eq!(of(&launch(variables, "ring:a"), "a", &PLACE), expected, "{variables}");
    }
    let scratch = launch(&format!("SLURM_JOB_ID=x{}", "é".repeat(20_000)), "ring:a");
    assert_eq!(info(&scratch.path("a"))["job"], format!("x{}", "é".repeat(127)));
}

#[test]
fn a_slurm_script_is_not_a_task_and_each_of_its_commands_is_a_run() {
    let job = "SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=4";
    for script in ["ENVIRONMENT=BATCH", "SLURM_STEP_ID=4294967290"] {
        let scratch = launch(&format!("{job} {script}"), "exec{ ring:a } exec{ ring:b }");
        assert_eq!(of(&scratch, "a", &["rank", "job"]), json!([null, "77"]), "{script}");
        assert_ne!(run_of(&scratch, "a"), run_of(&scratch, "b"));
    }
    let task = launch(&format!("{job} ENVIRONMENT=BATCH SLURM_STEP_ID=2"), "ring:a");
    assert_eq!(of(&task, "a", &["rank", "job", "run"]), json!([0, "77", "77.2"]));
}

#[test]
fn the_job_the_run_and_the_attempt_come_from_the_launcher() {
    let mut variables = String::from("SLURM_STEP_ID=2 SLURM_NTASKS=2 RINGTAP_RUN=mine");
    for (added, expected) in [
        ("TORCHELASTIC_RUN_ID=none", json!([null, "mine", 0])),
        ("PMIX_NAMESPACE=mpi9 RINGTAP_RUN=", json!(["mpi9", "mpi9", 0])),
        ("TORCHELASTIC_RUN_ID=gpt", json!(["gpt", "mpi9", 0])),
        ("SLURM_JOB_ID=77 PMIX_NAMESPACE=", json!(["77", "77.2", 0])),
        ("SLURM_RESTART_COUNT=1", json!(["77", "77.2", 1])),
        // Before it was requeued, this job had an attempt 0 too.
        ("TORCHELASTIC_RESTART_COUNT=0", json!(["77", "77.2-1", 0])),
        ("TORCHELASTIC_RESTART_COUNT=2 RINGTAP_RUN=mine", json!(["77", "mine", 2])),
        ("RINGTAP_LABELS=job=train", json!(["train", "mine", 2])),
    ] {
        variables += &format!(" {added}");
        let found = of(&launch(&variables, "ring:a"), "a", &["job", "run", "attempt"]);
        assert_eq!(found, expected, "{variables}");
    }
}

#[test]
fn a_rank_behind_a_shell_wrapper_is_the_rank() {
    let scratch = Scratch::new();
    let mut wrapper = in_shell(r#""$@"; echo $$"#, &family(scratch.dir(), "ring:a"));
    let shell: u32 = run(wrapper.env("RANK", "3")).success().trim().parse().unwrap();
    let found = of(&scratch, "a", &["rank", "child_of_rank", "parent_pid"]);
    assert_eq!(found, json!([3, null, shell]));
}

#[test]
fn whatever_a_rank_with_a_ring_starts_is_its_child() {
    if !can_see_ancestors() {
        return;
    }
    let variables = format!("{RANK_3} TORCHELASTIC_RUN_ID=gpt TORCHELASTIC_RESTART_COUNT=2");
    let children = "fork{ ring:forked exec{ ring:grandchild } } exec{ ring:started } \
                    exec{ exec{ ring:wrapped } } unset:RANK unset:TORCHELASTIC_RUN_ID \
                    unset:TORCHELASTIC_RESTART_COUNT exec{ ring:scrubbed }";
    for (own, expected) in [
        ("ring:", json!([null, 3, 1, 8])),
        ("ring:rank-3-20260102", json!([null, 3, 1, 8])),
        ("rank:5/6 ring:own", json!([null, 5, null, 6])),
    ] {
        let scratch = launch(&variables, &format!("{own} {children}"));
        let names = ["forked", "grandchild", "started", "wrapped", "scrubbed"];
        let rank = scratch.names().into_iter().find(|name| !names.contains(&&**name)).unwrap();
        let launch = json!(["gpt", run_of(&scratch, &rank), 2]);
        for child in names {
            assert_eq!(of(&scratch, child, &PLACE), expected, "{own}: {child}");
            assert_eq!(of(&scratch, child, &["job", "run", "attempt"]), launch, "{own}: {child}");
        }
        assert_eq!(of(&scratch, "forked", &["parent_pid"]), of(&scratch, &rank, &["pid"]));
    }
    let scratch = launch(RANK_3, "ring:rank RINGTAP_RUN=other exec{ ring:a }");
    assert_eq!(of(&scratch, "a", &["child_of_rank", "run"]), json!([3, "other"]));
}

#[test]
fn a_forked_worker_is_a_child_even_before_its_rank_has_a_ring() {
    if !can_see_ancestors() {
        return;
    }
    for variables in [RANK_3, "RINGTAP_LABELS=rank=3"] {
        let scratch = launch(variables, "fork{ ring:worker } ring:rank");
        assert_eq!(of(&scratch, "worker", &PLACE[..2]), json!([null, 3]), "{variables}");
        assert_eq!(of(&scratch, "rank", &PLACE[..2]), json!([3, null]), "{variables}");
        assert_eq!(run_of(&scratch, "worker"), run_of(&scratch, "rank"), "{variables}");
    }
}

#[test]
fn a_launcher_that_is_a_slurm_task_and_has_a_ring_takes_no_rank_from_its_workers() {
    if !can_see_ancestors() {
        return;
    }
    let script =
        "ring:launcher WORLD_SIZE=8 RANK=0 exec{ ring:a } RANK=5 exec{ fork{ ring:worker } }";
    let scratch = launch("SLURM_PROCID=0 SLURM_NTASKS=2", script);
    assert_eq!(of(&scratch, "a", &PLACE), json!([0, null, null, 8]));
    assert_eq!(of(&scratch, "worker", &PLACE), json!([null, 5, null, 8]));
}

#[test]
fn the_ranks_of_one_launch_share_a_run_and_a_second_launch_does_not() {
    if !can_see_ancestors() {
        return;
    }
    for script in [
        // A launcher sets the variables, and one rank is behind a wrapper.
        "WORLD_SIZE=2 RANK=0 exec{ ring:a } RANK=1 exec{ exec{ ring:b } }",
        // The workers set their own, and one comes from a fork server.
        "ring:main fork{ RANK=0 ring:a } fork{ fork{ RANK=1 ring:b } }",
        "exec{ label:0 ring:a } exec{ label:1 ring:b }",
        "exec{ RANK=0 WORLD_SIZE=2 ring:a RANK=1 exec{ ring:b } }",
    ] {
        let [first, second] = [(); 2].map(|()| launch("", script));
        assert_eq!(of(&first, "a", &PLACE[..2]), json!([0, null]), "{script}");
        assert_eq!(of(&first, "b", &PLACE[..2]), json!([1, null]), "{script}");
        assert_eq!(run_of(&first, "a"), run_of(&first, "b"), "{script}");
        assert_ne!(run_of(&first, "a"), run_of(&second, "a"), "{script}");
    }
}

#[test]
fn a_lone_rank_is_a_new_run_unless_torchrun_restarted_it() {
    if !can_see_ancestors() {
        return;
    }
    let by_hand = launch("", "RANK=0 WORLD_SIZE=1 exec{ ring:a } exec{ ring:b }");
    assert_ne!(run_of(&by_hand, "a"), run_of(&by_hand, "b"));
    let restarted = launch(
        "",
        "RANK=0 WORLD_SIZE=1 TORCHELASTIC_RESTART_COUNT=0 exec{ ring:a } \
         TORCHELASTIC_RESTART_COUNT=1 exec{ ring:b }",
    );
    assert_eq!(of(&restarted, "b", &["run", "attempt"]), json!([run_of(&restarted, "a"), 1]));
}
