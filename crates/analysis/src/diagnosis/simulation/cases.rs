//! Jobs in which the easy answer is wrong.

use ringtap_reader::Parties;

use super::{MILLISECOND, SECOND, Simulation, ranks};
use crate::diagnosis::{Diagnosis, Verdict};

pub(super) fn running(size: u32) -> Simulation {
    let mut job = Simulation::new(size, size, 0, 1);
    job.steps(20, 2);
    job
}

pub(super) fn blocked(size: u32, faulty: u32) -> Simulation {
    let mut job = running(size);
    job.rank(faulty).work("load_batch", None);
    job.steps(1, 2);
    job
}

#[track_caller]
pub(super) fn check(diagnosis: &Diagnosis, verdict: Verdict, culprits: &[u32], words: &str) {
    let text = format!("{} {}", diagnosis.conclusion, diagnosis.explanation);
    assert_eq!((diagnosis.verdict, &*ranks(&diagnosis.culprits)), (verdict, culprits), "{text}");
    assert!(text.contains(words), "{text}");
}

#[test]
fn a_wait_is_usual_only_once_it_has_happened_twice() {
    let mut job = running(2);
    let mut after = Vec::new();
    for _ in 0..2 {
        job.step(2, 0, |rank| u64::from(rank) * 60 * SECOND);
        job.steps(20, 2);
        let mut hung = job.clone();
        hung.rank(1).work("checkpoint", None);
        hung.steps(1, 2);
        after.push([11, 89, 91].map(|seconds| hung.diagnose(seconds * SECOND).verdict));
    }
    assert_eq!(after[0], [Verdict::Hung; 3]);
    assert!(!after[1][0].is_fault() && !after[1][1].is_fault() && after[1][2] == Verdict::Hung);
}

#[test]
fn a_rank_that_skips_its_subgroup_makes_a_cycle() {
    let mut job = running(4);
    job.all_reduce(&[0, 1]);
    job.rank(2).enter(&[2, 3], Parties::All, ("all_reduce", 8), None);
    job.all_reduce(&[0, 1, 2, 3]);
    let diagnosis = job.diagnose(20 * SECOND);
    check(&diagnosis, Verdict::Mismatch, &[2, 3], "Ranks 2 and 3 have waited for each other");
    assert_eq!((diagnosis.certain, ranks(&diagnosis.waiting)), (false, vec![0, 1]));
}

#[test]
fn a_chain_of_receives_leads_to_its_end_or_round_a_cycle() {
    let mut job = running(4);
    let all = job.all();
    for rank in [0, 1, 2] {
        job.rank(rank).enter(&all, Parties::ReceiveFrom(rank + 1), ("recv", 8), None);
    }
    let words = "Rank 3 never sent message #1 to rank 2.";
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[3], words);
    job.rank(3).enter(&all, Parties::ReceiveFrom(1), ("recv", 8), None);
    check(&job.diagnose(20 * SECOND), Verdict::Mismatch, &[1, 2, 3], "waited for each other");
}

#[test]
fn when_all_have_entered_only_a_stopped_rank_is_blamed() {
    let mut job = running(3);
    for rank in job.all() {
        job.rank(rank).enter(&[0, 1, 2], Parties::All, ("all_reduce", 8), None);
    }
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[], "can't tell which rank is at fault");
    job.rank(1).is_stopped = true;
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[1], "Rank 1 is stopped in all_reduce #21");
}

#[test]
fn collectives_whose_ends_are_not_observed_still_show_who_never_entered() {
    let mut job = running(2);
    for (rank, calls) in [(0, 5), (1, 3)] {
        for _ in 0..calls {
            let end = job.rank(rank).now + 1000;
            job.rank(rank).enter(&[0, 1], Parties::All, ("all_reduce", 8), Some(end));
            let (last, _) = job.rank(rank).activities.last_mut().unwrap();
            last.collective.as_mut().unwrap().is_unobserved = true;
        }
    }
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[1], "never entered all_reduce #44");
}

#[test]
fn a_rank_that_exits_early_is_blamed_though_it_exited_with_0() {
    let mut job = running(2);
    let time = job.latest();
    job.rank(1).exit(time, 0);
    job.rank(1).is_blocked = true;
    job.steps(1, 2);
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[1], "It exited with code 0.");
    job.rank(0).raise(time + SECOND / 2, "RuntimeError: the operation failed", SECOND);
    check(&job.diagnose(20 * SECOND), Verdict::Failed, &[1], "code 0 without entering all_reduce");
}

#[test]
fn a_rank_whose_own_call_is_refused_is_to_blame() {
    let mut job = running(2);
    let time = job.latest() + 1000;
    job.rank(1).enter(&[0, 1], Parties::All, ("all_gather", 8), None);
    job.rank(1).raise(time, "RuntimeError: invalid tensor size", SECOND);
    job.rank(0).kill(time + SECOND + MILLISECOND, 15, 100 * MILLISECOND);
    check(&job.diagnose(SECOND), Verdict::Failed, &[1], "invalid tensor size");
}

#[test]
fn a_rank_that_is_sent_sigterm_first_is_to_blame() {
    let mut job = blocked(3, 0);
    let time = job.latest();
    job.rank(0).kill(time, 15, 0);
    job.rank(1).raise(time, "RuntimeError: Connection closed by peer", SECOND);
    job.rank(2).kill(time + 100 * MILLISECOND, 15, 99 * MILLISECOND);
    check(&job.diagnose(SECOND), Verdict::Failed, &[0], "Rank 0 was killed by SIGTERM");
}

#[test]
fn deaths_that_nothing_orders_are_not_ordered() {
    let mut job = blocked(2, 1);
    let mut together = job.clone();
    let time = job.latest() + SECOND;
    together.rank(0).kill(time, 9, 0);
    together.rank(1).kill(time + MILLISECOND, 9, 0);
    check(&together.diagnose(0), Verdict::Failed, &[1, 0], "at about the same time");

    job.ranks.iter_mut().for_each(|rank| rank.kill_unwitnessed());
    check(&job.diagnose(0), Verdict::Failed, &[1, 0], "no witness noted when they ended");

    let mut apart = Simulation::new(2, 1, 0, 1);
    for rank in [0, 1] {
        apart.rank(rank).raise(time + u64::from(rank) * SECOND, &format!("Error: {rank}"), SECOND);
    }
    let diagnosis = apart.diagnose(0);
    check(&diagnosis, Verdict::Failed, &[0, 1], "no collective relates the hosts' clocks");
    assert!(!diagnosis.certain);
}

#[test]
fn collectives_order_deaths_on_hosts_whose_clocks_disagree() {
    for first in [0, 1] {
        let mut job = Simulation::new(2, 1, 3600 * SECOND, 1);
        job.steps(20, 2);
        let time = job.latest();
        job.rank(first).kill(time, 9, 0);
        job.rank(1 - first).kill(time + SECOND, 9, 0);
        check(&job.diagnose(0), Verdict::Failed, &[first], "is a victim");
    }
}

#[test]
fn a_rank_that_only_writes_checkpoints_is_not_slow() {
    let mut job = running(2);
    for _ in 0..20 {
        job.steps(9, 2);
        job.step(2, 0, |rank| u64::from(rank) * SECOND);
    }
    check(&job.diagnose(0), Verdict::Healthy, &[], "running");
}

#[test]
fn a_rank_that_is_late_for_one_of_many_collectives_in_each_step_is_slow() {
    let mut job = running(2);
    for _ in 0..20 {
        job.rank(1).work("load_batch", Some(200 * MILLISECOND));
        for _ in 0..30 {
            job.ranks.iter_mut().for_each(|rank| rank.work("layer", Some(5 * MILLISECOND)));
            job.all_reduce(&[0, 1]);
        }
        job.ranks.iter_mut().for_each(|rank| rank.work("AdamW.step", Some(MILLISECOND)));
    }
    check(&job.diagnose(0), Verdict::Slow, &[1], "It loses the time in load_batch.");
    job.steps(300, 2);
    check(&job.diagnose(0), Verdict::Healthy, &[], "running");
}

#[test]
fn sizes_that_often_differ_are_no_mismatch() {
    let mut job = running(2);
    for end in [Some(job.latest() + MILLISECOND), None] {
        for rank in [0, 1] {
            job.rank(rank).enter(&[0, 1], Parties::All, ("all_reduce", (8 + rank).into()), end);
        }
    }
    check(&job.diagnose(2 * SECOND), Verdict::Healthy, &[], "running");
}

#[test]
fn hosts_that_named_their_own_runs_are_joined_unless_that_is_ambiguous() {
    let mut job = blocked(4, 3);
    job.ranks[2..].iter_mut().for_each(|rank| rank.identity.role.run = "other host".into());
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[3], "ranks 0 and 1 wait");

    let mut twin = job.ranks[0].clone();
    twin.identity.ring_id = 9;
    twin.identity.role.run = "another job".into();
    job.ranks.push(twin);
    assert_eq!(job.runs(20 * SECOND).len(), 3);
}

#[test]
fn a_second_launch_is_a_new_attempt_even_if_the_launcher_did_not_count_it() {
    let mut first = blocked(2, 1);
    let time = first.latest();
    first.rank(1).kill(time, 9, 0);
    first.rank(0).kill(time + SECOND, 15, 0);
    let mut second = running(2);
    for rank in &mut second.ranks {
        rank.identity.ring_id += 2;
        rank.skew = 30 * SECOND;
        rank.identity.started_unix_ns += rank.skew;
    }
    second.ranks.append(&mut first.ranks);
    let diagnosis = second.diagnose(0);
    check(&diagnosis, Verdict::Healthy, &[], "running");
    assert_eq!(diagnosis.attempt, 1);
    check(&diagnosis.earlier_attempts[0], Verdict::Failed, &[1], "SIGKILL");
}

#[test]
fn a_job_of_4096_ranks_gets_a_short_answer() {
    let mut job = Simulation::new(4096, 8, SECOND, 1);
    job.steps(2, 8);
    job.rank(2077).work("load_batch", None);
    job.steps(1, 8);
    let diagnosis = job.diagnose(20 * SECOND);
    check(
        &diagnosis,
        Verdict::Hung,
        &[2077],
        "ranks 0-2071 and 2080-4095 wait for ranks 2072-2079.",
    );
    assert_eq!(diagnosis.waiting.len(), 4095);
}
