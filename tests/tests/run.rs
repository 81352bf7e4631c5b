//! `ringtap run`: its status, its summary, and where it puts its hooks. The checks that need NVTX,
//! PyTorch or a terminal are in `tools/interop`.

use std::path::Path;
use std::process::Command;

use ringtap_tests::{
    Running, Scratch, in_namespaces, in_shell, info, open, ringtap, run, run_with_input,
    wait_until, workload,
};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const HOOKS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/hooks");

fn launcher(scratch: &Scratch) -> Command {
    let mut command = ringtap();
    command.arg("run").env("RINGTAP_DIR", scratch.dir()).env("RINGTAP_HOOK_DIR", HOOKS);
    for name in ["NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH", "OPENCL_LAYERS", "RINGTAP_HOOKS"]
    {
        command.env_remove(name);
    }
    command
}

fn of_script(scratch: &Scratch, script: &str) -> Command {
    let mut command = launcher(scratch);
    command.args(["--", "sh", "-c", script]);
    command
}

#[test]
fn it_keeps_the_input_the_output_and_the_status() {
    let scratch = Scratch::new();
    let copied = run_with_input(launcher(&scratch).args(["--quiet", "cat", "-"]), "a\0b");
    assert_eq!((&*copied.stderr.clone(), &*copied.success()), ("", "a\0b"));
    assert!(run(&mut of_script(&scratch, "exit 42")).failure(42).contains("exited with code 42"));
    let killed = run(&mut of_script(&scratch, "kill -9 $$")).failure(128 + 9);
    assert!(killed.contains("was killed by SIGKILL"), "{killed}");
    assert!(
        run(launcher(&scratch).arg("no-such-command")).failure(127).contains("no-such-command")
    );
    run(launcher(&scratch).arg(scratch.dir())).failure(126);
    run(&mut launcher(&scratch)).failure(2);
    assert!(scratch.names().is_empty());
}

#[test]
fn a_hang_that_is_killed_keeps_its_length_and_is_in_the_summary() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    let _stranger = ringtap_tests::hung_workload(&scratch.path("stranger"), &[]);
    let inner = workload("timeline-hung", &path);
    let mut command = launcher(&scratch);
    command.arg("--").arg(inner.get_program()).args(inner.get_args());
    let job = Running::start(command.env("RINGTAP_NAME", "ring").env("RANK", "3"));
    job.wait_for_stdout("hung\n");
    let ring = open(&path);
    let hung_at = ring.timeline().unwrap().unwrap().end_unix_ns;
    let seen_alive =
        || ring.ending().unwrap().seen_alive_at.map_or(0, ringtap_model::time::unix_ns);
    wait_until("the hang is witnessed", || seen_alive() > hung_at + 200_000_000);
    let pid = Pid::from_raw(ring.identity().unwrap().pid as i32).unwrap();
    kill_process(pid, Signal::KILL).unwrap();

    let summary = job.finish().failure(128 + 9);
    assert!(summary.contains("1 process recorded") && summary.contains("  rank 3 ("), "{summary}");
    assert!(summary.contains(") was killed by SIGKILL\n    thread "), "{summary}");
    assert!(!summary.contains('\u{1b}'));
    assert_eq!(info(&path)["signal"], 9);
    let open_executions = ring.open_executions().unwrap();
    assert!(!open_executions.is_empty());
    assert!(open_executions.iter().all(|it| it.duration_ns >= 200_000_000));
    assert_eq!(open(&scratch.path("stranger")).ending().unwrap().seen_alive_at, None);
}

#[test]
fn each_launch_is_a_new_run_unless_it_is_one_rank_of_several() {
    let scratch = Scratch::new();
    let run_id = |variables: &[(&str, &str)]| {
        run(of_script(&scratch, "echo $RINGTAP_RUN").envs(variables.iter().copied())).success()
    };
    assert_ne!(run_id(&[]), run_id(&[]));
    assert_eq!(run_id(&[("RINGTAP_RUN", "mine")]), "mine\n");
    let task = [("SLURM_JOB_ID", "7"), ("SLURM_STEP_ID", "2"), ("SLURM_NTASKS", "8")];
    assert_eq!(run_id(&task), "7.2\n");
}

#[test]
fn nixls_ring_is_turned_on_unless_the_user_has_chosen() {
    let scratch = Scratch::new();
    let directory = scratch.dir().display();
    let script = ["sh", "-c", "echo $NIXL_TELEMETRY_ENABLE,$NIXL_TELEMETRY_DIR"];
    for (name, value, expected) in [
        ("UNRELATED", "", format!("y,{directory}")),
        ("NIXL_TELEMETRY_ENABLE", "n", format!("n,{directory}")),
        ("NIXL_TELEMETRY_DIR", "/", "y,/".into()),
        ("NIXL_TELEMETRY_DIR", "/missing", ",/missing".into()),
        ("NIXL_TELEMETRY_EXPORTER", "prometheus", ",".into()),
    ] {
        assert_eq!(
            run(launcher(&scratch).args(script).env(name, value)).success(),
            expected + "\n"
        );
    }
    assert_eq!(run(launcher(&scratch).arg("--no-nixl").args(script)).success(), ",\n");
}

#[test]
fn the_opencl_layer_goes_below_the_users_own() {
    let scratch = Scratch::new();
    let ours = format!("{HOOKS}/libringtap_inject.so");
    let outer = "/a.so:/outer/libringtap_inject.so:/b.so";
    for (flags, before, expected) in [
        (&[][..], "", ours.clone()),
        (&[], "/a.so:/b.so", format!("{ours}:/a.so:/b.so")),
        (&[], outer, format!("{ours}:/a.so:/b.so")),
        (&["--no-opencl"], "", String::new()),
        (&["--no-opencl"], "/a.so", "/a.so".into()),
        (&["--no-opencl"], outer, "/a.so:/b.so".into()),
    ] {
        let mut command = launcher(&scratch);
        command.args(flags).args(["sh", "-c", "echo $OPENCL_LAYERS"]).env("OPENCL_LAYERS", before);
        assert_eq!(run(&mut command).success(), expected + "\n", "{flags:?} with {before}");
    }
}

#[test]
fn cuda_is_recorded_only_on_request_and_never_displaces_another_tool() {
    let scratch = Scratch::new();
    let start = |flags: &[&str], before: &str| {
        let mut command = launcher(&scratch);
        command.args(flags).args(["sh", "-c", "echo $CUDA_INJECTION64_PATH; echo $RINGTAP_HOOKS"]);
        run(command.env("CUDA_INJECTION64_PATH", before))
    };
    let ours = format!("{HOOKS}/libringtap_inject.so");
    for (flags, before, expected) in [
        (&[][..], "", ""),
        (&[], "/outer/libringtap_inject.so", ""),
        (&[], "/other.so", "/other.so"),
        (&["--cuda"], "", &ours),
        (&["--cuda"], "/outer/libringtap_inject.so", &ours),
    ] {
        let printed = start(flags, before).success();
        let (library, hooks) = printed.split_once('\n').unwrap();
        assert_eq!((library, hooks.contains("cuda")), (expected, !flags.is_empty()), "{before}");
    }
    let held = start(&["--cuda"], "/other.so");
    assert!(held.stdout.starts_with("/other.so\n"), "{}", held.stdout);
    let notice = "CUDA won't be recorded, because CUDA_INJECTION64_PATH already names /other.so";
    assert!(held.stderr.contains(notice), "{}", held.stderr);
}

#[test]
fn the_command_runs_even_if_recording_cannot_be_set_up() {
    let scratch = Scratch::new();
    for (name, value, cause) in [
        ("RINGTAP_DIR", "/dev/null/rings", "nothing will be recorded: /dev/null/rings: "),
        ("RINGTAP_CAPACITY", "3", "nothing will be recorded: invalid RINGTAP_CAPACITY"),
        ("RINGTAP_HOOK_DIR", "/dev/null/hooks", "won't be recorded: RINGTAP_HOOK_DIR is /dev/null"),
        ("RINGTAP_HOOK_DIR", "/tmp/a:b", "a path with a colon"),
        ("RINGTAP_ENABLE", "off", ""),
    ] {
        let script = "echo ran$NVTX_INJECTION64_PATH; exit 5";
        let finished = run(of_script(&scratch, script).env(name, value));
        assert_eq!(finished.stdout, "ran\n");
        let said = finished.failure(5);
        assert!(said.contains(cause) && said.is_empty() == cause.is_empty(), "{said}");
    }
}

/// Returns a launcher that prints its library's path, and whose usual places are all in `home`.
fn at_home(scratch: &Scratch, home: &Path) -> Command {
    let mut command = of_script(scratch, "echo $NVTX_INJECTION64_PATH");
    command.env_remove("RINGTAP_HOOK_DIR").env_remove("XDG_CACHE_HOME");
    command.env("HOME", home).env("TMPDIR", home.join("tmp"));
    command
}

#[test]
fn the_hooks_are_cached_and_a_damaged_file_is_replaced() {
    let scratch = Scratch::new();
    let home = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let together = [(); 4].map(|()| Running::start(&mut at_home(&scratch, home.path())));
    let [printed, others @ ..] = together.map(|it| it.finish().success());
    assert!(others.iter().all(|other| *other == printed));
    let library = Path::new(printed.trim_end());
    assert!(library.starts_with(home.path().join(".cache/ringtap")), "{printed}");
    let bytes = std::fs::read(library).unwrap();
    assert!(bytes.starts_with(b"\x7fELF"));
    std::fs::write(library, &bytes[..100]).unwrap();
    run(&mut at_home(&scratch, home.path())).success();
    assert!(std::fs::read(library).unwrap() == bytes);
}

#[test]
fn a_place_that_is_noexec_or_that_others_can_change_is_passed_over() {
    let scratch = Scratch::new();
    let home = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let launcher = at_home(&scratch, home.path());
    let is_in_tmp = |printed: String| Path::new(&printed).starts_with(home.path().join("tmp"));
    let shared =
        in_shell(r#"mkdir -p ~/.cache/ringtap && chmod 777 ~/.cache/ringtap && "$@""#, &launcher);
    assert!(is_in_tmp(run(&mut { shared }).success()));

    let replaceable =
        in_shell(r#"chmod 755 ~/.cache/ringtap && chmod 777 ~/.cache && "$@""#, &launcher);
    assert!(is_in_tmp(run(&mut { replaceable }).success()));

    let noexec = in_shell(r#"mount -t tmpfs -o noexec none ~/.cache && "$@""#, &launcher);
    if let Some(mut noexec) = in_namespaces(&["--mount"], &noexec) {
        assert!(is_in_tmp(run(&mut noexec).success()));
    }
}
