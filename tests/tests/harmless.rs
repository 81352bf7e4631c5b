//! The workload is never harmed.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;

use ringtap_core::dead_ring::recognize;
use ringtap_core::extension::{Extension, Section, read_at};
use ringtap_tests::{
    Running, Scratch, cannot_run, csv, dump, in_namespaces, in_shell, info, json_lines, ringtap,
    run, unpacked, wait_until, workload,
};
use ringtap_writer::{Kernels, Options};

const CASES: [(&str, &str); 4] =
    [("spsc", "drop"), ("spsc", "overwrite"), ("mpsc", "drop"), ("mpsc", "overwrite")];

#[test]
fn emitting_makes_no_allocation_and_no_system_call() {
    for (kind, mode) in CASES {
        let scratch = Scratch::new();
        let mut command = workload("sealed-off", &scratch.path("ring"));
        command.arg(kind).env("RINGTAP_MODE", mode).env("RINGTAP_CAPACITY", "64");
        if run(&mut command).success() != "sealed\n" {
            cannot_run("seccomp's strict mode is refused, so only allocations were counted");
        }
        assert_eq!(info(&scratch.path("ring"))["attempted"], 4000);
    }
}

#[test]
fn a_writer_finishes_while_another_process_scribbles_over_its_file() {
    for (kind, mode) in CASES {
        let scratch = Scratch::new();
        let mut command = workload("stress", &scratch.path("ring"));
        command.args([kind, "3", "60000"]).env("RINGTAP_MODE", mode).env("RINGTAP_CAPACITY", "8");
        let writer = Running::start(&mut command);
        writer.wait_for_stdout("ready\n");
        let file = File::options().write(true).open(scratch.path("ring")).unwrap();
        let control = Extension::offset(8) + 128;
        let words: Vec<_> = (0..424).chain(control..control + 512).step_by(8).collect();
        let writer = std::thread::spawn(|| writer.finish());
        let mut noise = 1u64;
        while !writer.is_finished() {
            noise = noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let values =
                [0, noise >> 61, noise, u64::MAX - (noise >> 61), (1 << 63) - (noise >> 61)];
            // The cursors and the positions get the most attention.
            let offsets = [0, 8, control, control + 8, words[(noise >> 40) as usize % words.len()]];
            let (value, offset) =
                (values[(noise >> 20) as usize % 5], offsets[(noise >> 30) as usize % 5]);
            file.write_all_at(&value.to_le_bytes(), offset).unwrap();
        }
        let threads = if kind == "spsc" { 1 } else { 3 };
        assert!(
            writer.join().unwrap().success().starts_with(&format!("ready\n{} ", threads * 120_000))
        );
    }
}

#[test]
fn a_forked_child_neither_writes_to_its_parents_ring_nor_keeps_it_alive() {
    if ringtap_tests::is_emulated() {
        return cannot_run("qemu ignores MADV_DONTFORK, so a child keeps its parent's lock");
    }
    let scratch = Scratch::new();
    let parent = Running::start(&mut workload("fork", &scratch.path("ring")));
    parent.wait_for_stdout("forked\n");
    assert_eq!(info(&scratch.path("ring"))["writer"], "alive");
    parent.signal(rustix::process::Signal::KILL);
    for name in ["ring", "ring.spsc"] {
        wait_until("the crash shows", || info(&scratch.path(name))["writer"] == "crashed");
        assert_eq!(dump(&scratch.path(name), &[]), csv([1, 2]));
        assert_eq!(info(&scratch.path(name))["lost"], 0);
    }
    assert_eq!(info(&scratch.path("ring.child"))["writer"], "alive");
    parent.finish();
    assert_eq!(dump(&scratch.path("ring.child"), &[]), csv([3]));
    assert_eq!(info(&scratch.path("ring"))["writer"], "crashed");
}

#[test]
fn a_program_goes_on_without_telemetry_and_says_why_once() {
    let scratch = Scratch::new();
    let fall_back = |variable, value| {
        let finished = run(workload("fall-back", &scratch.path("ring")).env(variable, value));
        assert!(finished.status.success() && scratch.names().is_empty(), "{finished:?}");
        finished.stderr
    };
    let warning = fall_back("RINGTAP_CAPACITY", "1000");
    assert!(warning.starts_with("ringtap: telemetry is disabled: invalid RINGTAP_CAPACITY: 1000"));
    assert_eq!(warning.lines().count(), 1);
    assert_eq!(fall_back("RINGTAP_ENABLE", "0"), "");
}

#[test]
fn ids_differ_after_a_fork_though_the_parent_only_had_a_disabled_tracer() {
    let scratch = Scratch::new();
    let ids = run(&mut workload("disabled-then-fork", &scratch.path("ring"))).success();
    assert_eq!(HashSet::<_>::from_iter(ids.lines()).len(), 3 * 4, "{ids}");
}

#[test]
fn a_reader_survives_a_cut_and_leaves_other_faults_to_the_programs_later_handler() {
    let scratch = Scratch::new();
    let sigbus = |handler, fault| {
        let mut command = workload("sigbus", &scratch.path(format!("{handler}-{fault}")));
        run(command.args([handler, fault]).current_dir(scratch.dir()))
    };
    for handler in ["default", "own"] {
        assert_eq!(sigbus(handler, "none").success(), "survived the cut\n");
    }
    for fault in ["between-reads", "during-a-read"] {
        assert_eq!(sigbus("own", fault).status.code(), Some(42));
        assert_eq!(sigbus("default", fault).status.signal(), Some(libc::SIGBUS));
    }
}

#[test]
fn a_writer_is_alive_on_overlayfs_where_a_mapping_keeps_no_lock() {
    let scratch = Scratch::new();
    let script = r#"cd "$DIR" && mkdir lower upper work rings &&
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay rings || exit 77
        mkfifo input; "$@" emit rings/ring <input & exec 3>input
        until [ -e rings/ring ]; do kill -0 $! || exit; done
        "$@" info --json rings/ring; exec 3>&-; wait; "$@" info --json rings/ring"#;
    let mut inner = in_shell(script, &ringtap());
    let Some(mut command) = in_namespaces(&["--mount"], inner.env("DIR", scratch.dir())) else {
        return;
    };
    let finished = run(&mut command);
    if finished.status.code() == Some(77) {
        return cannot_run("overlayfs can't be mounted here");
    }
    let infos = json_lines(&finished.success());
    assert_eq!([&infos[0]["writer"], &infos[1]["writer"]], ["alive", "exited"]);
}

#[test]
fn a_child_can_read_though_another_thread_was_reading_at_the_fork() {
    let scratch = Scratch::new();
    run(&mut workload("read-and-fork", &scratch.path("ring"))).success();
}

#[test]
fn an_old_ring_that_claims_a_huge_table_of_kernels_does_not_hold_up_a_restart() {
    let scratch = Scratch::new();
    drop(Kernels::create(&Options::new().path(scratch.path("new")).capacity(16)).unwrap());
    std::fs::write(scratch.path("released"), unpacked("crashed.ring.gz")).unwrap();
    // The word is the heap's `reserved`, or the first release's count of kernels.
    for (name, kind, word) in [("new", Section::HEAP, 0), ("released", Section::KERNELS, 32)] {
        let file = File::options().read(true).write(true).open(scratch.path(name)).unwrap();
        let extension = recognize(&file).unwrap().unwrap();
        let start = Extension::offset(extension.capacity());
        let table = extension.section(kind).unwrap().offset;
        let index =
            (0..4).find(|index| read_at::<u32>(&file, start + 32 + index * 24).unwrap() == kind);
        let index = index.unwrap();
        let huge = 1u64 << 50;
        file.set_len(huge).unwrap();
        // The section must be the last one, so that it can run to the end of the file.
        file.write_all_at(&(index as u32 + 1).to_le_bytes(), start + 12).unwrap();
        let section_len = start + 32 + index * 24 + 16;
        for (offset, word) in
            [(start + 24, huge), (section_len, huge - table), (table + word, huge)]
        {
            file.write_all_at(&word.to_le_bytes(), offset).unwrap();
        }
        run(ringtap().arg("emit").arg(scratch.path(name))).success();
    }
}
