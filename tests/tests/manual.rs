//! `ringtap completions` and `ringtap man`.

use ringtap_tests::{Scratch, ringtap, run, run_with_input};

#[test]
fn bash_completes_a_flag() {
    let script = run(ringtap().args(["completions", "bash"])).success();
    let ask = "COMP_WORDS=(ringtap tail --idle); COMP_CWORD=2; _ringtap ringtap --idle tail; echo $COMPREPLY";
    assert_eq!(
        run_with_input(&mut std::process::Command::new("bash"), script + ask).success(),
        "--idle-exit\n"
    );
}

#[test]
fn each_command_has_a_manual_page() {
    let scratch = Scratch::new();
    assert!(run(ringtap().arg("man")).success().contains(".TH ringtap 1"));
    run(ringtap().arg("man").arg(scratch.dir())).success();
    let page = std::fs::read_to_string(scratch.path("ringtap-trace-export.1")).unwrap();
    assert!(page.contains("\\-\\-endpoint"), "{page}");
}
