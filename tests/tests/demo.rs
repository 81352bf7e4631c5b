//! `ringtap demo`.

use ringtap_tests::{ringtap, run};

fn figure(output: &str, label: &str) -> u64 {
    let line = output.lines().find(|line| line.starts_with(label)).unwrap();
    line.split_whitespace().nth(1).unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn it_streams_rows_balances_its_account_and_removes_its_ring() {
    let output = run(ringtap().arg("demo")).success();
    assert!(output.contains("PERFORMANCE  matmul.time_ns"), "{output}");
    assert!(figure(&output, "delivered") > 0);
    assert_eq!(figure(&output, "written"), figure(&output, "delivered") + figure(&output, "lost"));
    assert!(figure(&output, "matmul ") > 0, "the kernel table ends it");
    // Which span is slowest depends on the machine's load; that both processes are there does not.
    assert!(
        output.contains("spans: 7, devices: 1") && output.contains("prefill  cpu0"),
        "{output}"
    );
    let ring = output.split_whitespace().find(|word| word.contains("ringtap-demo-")).unwrap();
    assert!(!std::path::Path::new(ring.trim_end_matches('.')).parent().unwrap().exists());
}

#[test]
fn with_crash_it_shows_what_was_running() {
    let output = run(ringtap().args(["demo", "--crash"])).success();
    assert!(output.contains("the file says: writer crashed, running "), "{output}");
    let all = output.lines().find(|line| line.starts_with("(all)")).unwrap();
    assert!(["1", "2", "3"].contains(&all.split_whitespace().nth(3).unwrap()), "{output}");
}
