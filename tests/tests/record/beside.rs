use std::fs;

use ringtap_reader::Layout;
use ringtap_tests::{NixlRing, Scratch, Serve, Tmpfs, csv, dump, emit, in_shell, ring_with};

use super::*;

/// Returns `ringtap run --record`, whose job runs `script` with the command `ringtap` as its arguments.
fn run_recorded(rings: &Scratch, output: &Path, script: &str) -> Command {
    let job = in_shell(script, &ringtap());
    let mut command = ringtap();
    command.env("RINGTAP_DIR", rings.dir()).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command.args(["run", "--record"]).arg(output).args(EAGER).arg("--");
    command.arg(job.get_program()).args(job.get_args());
    command
}

#[test]
fn run_records_its_own_job_and_leaves_other_rings_alone() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let _other = ring_with(&rings.path("other"), 64, 100..105);
    let agent = rings.path("agent");
    NixlRing::create(&agent, Layout::V2, 64).push(200..205);
    fs::File::open(&agent).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();

    let script = r#""$@" emit "$RINGTAP_DIR/job"; exit 7"#;
    let mut launcher = Running::start(&mut run_recorded(&rings, output.dir(), script));
    launcher.send(csv(0..5));
    wait_for_outline(output.dir(), "0-4");
    assert_eq!(dump(&agent, &[]), csv(200..205));
    // An agent of the job reuses the old file.
    NixlRing::create(&agent, Layout::V2, 64).push(10..15);
    wait_for_outline(output.dir(), "0-4 10-14");
    launcher.send(csv(20..22).split_once('\n').unwrap().1);
    assert!(launcher.finish().failure(7).contains("the recording is in"));
    assert_eq!(outline(output.dir()), "0-4 10-14 20-21");
    assert_eq!(&*events(output.dir())[0].source, "job");
    assert_eq!(dump(&rings.path("other"), &[]), csv(100..105));
}

#[test]
fn run_goes_on_if_it_cannot_record() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    fs::write(output.path("file"), "").unwrap();
    let finished = run(&mut run_recorded(&rings, &output.path("file"), "echo done"));
    assert!(finished.stderr.contains("the job is not affected"), "{}", finished.stderr);
    assert!(!finished.stderr.contains("the recording is in"));
    assert_eq!(finished.success(), "done\n");
}

#[test]
fn serve_records_what_it_counts_and_outlives_a_full_disk() {
    let Some(disk) = Tmpfs::new("2m") else { return };
    let (rings, output) = (Scratch::new(), disk.path("recording"));
    let mut writer = ring_with(&rings.path("a"), 64, 0..5);
    let flags = [&EAGER[..], &["--record", output.to_str().unwrap()]].concat();
    let serve = Serve::start(rings.dir(), &flags);
    wait_for_outline(&output, "0-4");
    serve.wait_for("ringtap_recording_up", 1.0);

    wait_until("the server says that the disk is full", || {
        // The recorder frees and takes pages all the time.
        let _ = fs::File::options()
            .append(true)
            .create(true)
            .open(disk.path("filler"))
            .map(|mut file| std::io::copy(&mut std::io::repeat(1), &mut file));
        serve.page().at("ringtap_recording_up") == 0.0
    });
    emit(&mut writer, 5..9);
    serve.wait_for(r#"ringtap_ring_events_total{ring="a"}"#, 9.0);
    drop(serve);

    fs::remove_file(disk.path("filler")).unwrap();
    emit(&mut writer, 9..12);
    let serve = Serve::start(rings.dir(), &flags);
    wait_for_outline(&output, "0-4 lost:4 9-11");
    serve.wait_for(r#"ringtap_ring_events_total{ring="a"}"#, 3.0);
}
