//! `ringtap emit`. The forms of CSV that it takes are tested beside its parser.

use ringtap_tests::{
    Running, Scratch, csv, dump, info, ringtap, rows, run, run_with_input, tail, wait_until,
};

#[test]
fn it_takes_what_dump_prints() {
    let scratch = Scratch::new();
    let input = csv([u64::MAX]) + "UNKNOWN_9,\"'=a,\"\"b\",0\n";
    run_with_input(ringtap().arg("emit").arg(scratch.path("first")), &input).success();
    for format in ["csv", "jsonl"] {
        let printed = dump(&scratch.path("first"), &["--format", format]);
        run_with_input(ringtap().args(["emit", "--mpsc"]).arg(scratch.path(format)), printed)
            .success();
        assert_eq!(dump(&scratch.path(format), &[]), input);
    }
}

#[test]
fn a_row_from_a_pipe_is_in_the_ring_before_the_next_arrives() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let mut emit = Running::start(ringtap().arg("emit").arg(&ring));
    for last in 1..=3 {
        emit.send(rows([last]));
        wait_until("the row is there", || ring.exists() && dump(&ring, &[]) == csv(1..=last));
    }
    emit.finish().success();
}

#[test]
fn dropped_rows_are_counted_and_fail_the_command() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let said =
        run_with_input(ringtap().arg("emit").arg(&ring).arg("--capacity=4"), csv(0..10)).failure(1);
    assert!(said.contains("7 of 10 rows were dropped"), "{said}");
    assert_eq!((dump(&ring, &[]), &info(&ring)["lost"]), (csv(0..3), &7.into()));
}

#[test]
fn wait_loses_nothing() {
    for writer in [&[][..], &["--mpsc"]] {
        let scratch = Scratch::new();
        let reader = tail(&scratch.path("ring"), &["-n300"]);
        let mut emit = ringtap();
        emit.args(["emit", "--capacity=4", "--wait"]).args(writer).arg(scratch.path("ring"));
        run_with_input(&mut emit, csv(0..300)).success();
        assert_eq!(reader.finish().success(), csv(0..300));
    }
}

#[test]
fn a_bad_row_stops_it_and_the_rows_before_stay() {
    let scratch = Scratch::new();
    let input = csv([1]) + "ERROR,x,1.8E+19\n" + &rows([2]);
    let said = run_with_input(ringtap().arg("emit").arg(scratch.path("ring")), input).failure(1);
    assert!(said.contains("line 3: value \"1.8E+19\"") && said.contains("after writing 1 rows"));
    assert_eq!(dump(&scratch.path("ring"), &[]), csv([1]));
}

#[test]
fn a_missing_input_or_a_bad_capacity_makes_no_ring() {
    let scratch = Scratch::new();
    run(ringtap().arg("emit").arg(scratch.path("ring")).arg(scratch.path("missing.csv")))
        .failure(1);
    let said =
        run(ringtap().arg("emit").arg(scratch.path("ring")).arg("--capacity=1000")).failure(2);
    assert!(said.contains("try 1024") && scratch.names().is_empty(), "{said}");
}
