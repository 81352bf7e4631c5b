//! `--help`, `ringtap completions` and `ringtap man`.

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

/// Returns the help that `flag` prints for `command` and for every command under it.
fn all_help(command: &[&str], flag: &str) -> Vec<String> {
    let help = run(ringtap().args(command).arg(flag)).success();
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = listed
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    let mut all: Vec<_> =
        names.flat_map(|name| all_help(&[command, &[name]].concat(), flag)).collect();
    all.push(help);
    all
}

#[test]
fn short_and_long_help_both_have_a_description_first_and_examples_last() {
    for flag in ["-h", "--help"] {
        let all = all_help(&[], flag);
        assert!(all.iter().any(|help| help.contains(" trace export [OPTIONS]")));
        for help in all {
            let (introduction, _) = help.split_once("\n\nUsage: ").expect(&help);
            assert!(introduction.contains("\n\n"), "there is only a summary: {help}");
            let (_, examples) = help.split_once("\n\nExamples:\n").expect(&help);
            assert!(examples.starts_with("  # ") && examples.contains("ringtap "), "{help}");
        }
    }
}

#[test]
fn rare_flags_come_last_under_a_heading_of_their_own() {
    for help in all_help(&[], "-h").iter().filter(|help| help.contains("--layout")) {
        let (_, rest) = help.split_once("\nAdvanced options:\n").expect(help);
        let (advanced, rest) = rest.split_once("\n\n").expect(help);
        assert!(advanced.contains("--layout") && advanced.contains("--expect-version"), "{help}");
        assert!(rest.starts_with("Examples:"), "{help}");
    }
}

#[test]
fn a_manual_page_has_the_description_and_keeps_the_lines_of_its_examples() {
    let scratch = Scratch::new();
    run(ringtap().arg("man").arg(scratch.dir())).success();
    for name in scratch.names() {
        let page = std::fs::read_to_string(scratch.path(name)).unwrap();
        assert!(page.contains(".SH EXAMPLES\n.nf\n# ") && !page.contains(".SH EXTRA"), "{page}");
    }
    let page = std::fs::read_to_string(scratch.path("ringtap.1")).unwrap();
    assert!(page.contains("A kernel is any named, timed piece of work"), "{page}");
}
