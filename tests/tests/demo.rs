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
    let ring = output.split_whitespace().find(|word| word.contains("ringtap-demo-")).unwrap();
    assert!(!std::path::Path::new(ring.trim_end_matches('.')).parent().unwrap().exists());
}
