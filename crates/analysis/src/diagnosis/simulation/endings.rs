//! Jobs that somebody ended, in which the end must not take the place of what came before.

use super::cases::{blocked, check, running};
use super::{MILLISECOND, SECOND, Simulation};
use crate::diagnosis::Verdict;

fn interrupt(job: &mut Simulation, after: u64) {
    let time = job.latest() + after;
    for (delay, rank) in (0..).zip(&mut job.ranks) {
        rank.raise(time + delay * 100 * MILLISECOND, "KeyboardInterrupt", SECOND);
    }
}

#[test]
fn ctrl_c_does_not_lose_where_the_rank_had_hung() {
    let mut job = blocked(2, 1);
    interrupt(&mut job, 20 * SECOND);
    check(&job.diagnose(0), Verdict::Hung, &[1], "had been in load_batch since");

    let mut all_stuck = running(2);
    all_stuck.ranks.iter_mut().for_each(|rank| rank.work("load_batch", None));
    interrupt(&mut all_stuck, 20 * SECOND);
    check(&all_stuck.diagnose(0), Verdict::Hung, &[0, 1], "were stuck in load_batch");
}

#[test]
fn a_cancelled_job_blames_no_one_rank_and_says_what_came_before() {
    let mut job = running(2);
    (0..60).for_each(|_| job.step(2, 0, |rank| u64::from(rank) * 100 * MILLISECOND));
    interrupt(&mut job, 0);
    let diagnosis = job.diagnose(0);
    check(&diagnosis, Verdict::Failed, &[0, 1], "were interrupted together");
    assert!(!diagnosis.certain && diagnosis.explanation.contains("SLOW. Rank 1 kept arriving"));
}

#[test]
fn a_rank_that_was_killed_while_it_waited_is_not_the_only_suspect() {
    let mut job = blocked(4, 2);
    let time = job.latest() + 5 * SECOND;
    for rank in job.all() {
        job.rank(rank).kill(time + u64::from(rank) * SECOND / 5, 9, 0);
    }
    let diagnosis = job.diagnose(0);
    check(
        &diagnosis,
        Verdict::Failed,
        &[2, 0],
        "for rank 2, which may have been the start of a hang",
    );
    assert!(!diagnosis.certain);
}

#[test]
fn a_collective_that_was_only_interrupted_did_not_time_out() {
    let mut job = blocked(2, 0);
    interrupt(&mut job, 5 * SECOND);
    for rank in &mut job.ranks {
        rank.ending.exception = None;
        rank.exit(rank.last_seen.unwrap() + SECOND, 0);
    }
    check(&job.diagnose(0), Verdict::Healthy, &[], "ended without an error");
}

#[test]
fn a_rank_that_raises_after_a_long_wait_has_failed() {
    let mut job = running(2);
    job.rank(1).work("load_batch", None);
    job.rank(0).work("backward", None);
    job.rank(0).is_blocked = false;
    job.all_reduce(&[0, 1]);
    let time = job.latest() + 30 * SECOND;
    job.rank(1).raise(time, "OSError: no such file", SECOND);
    job.rank(0).kill(time + 2 * SECOND, 15, 0);
    check(&job.diagnose(0), Verdict::Failed, &[1], "That was in or just after load_batch.");
}

#[test]
fn ranks_that_raise_the_same_exception_are_all_culprits() {
    let mut job = running(2);
    let time = job.latest();
    for rank in [0, 1] {
        job.rank(rank).raise(time + u64::from(rank) * MILLISECOND, "ValueError: nan loss", SECOND);
    }
    let diagnosis = job.diagnose(0);
    check(&diagnosis, Verdict::Failed, &[0, 1], "Ranks 0 and 1 each raised an exception");
    assert!(diagnosis.certain);
}

#[test]
fn a_rank_that_was_stopped_only_for_a_moment_is_not_blamed() {
    let mut job = blocked(4, 3);
    let time = job.latest() + 30 * SECOND;
    job.rank(2).ending.seen_stopped_at = job.rank(2).clock(time - 10 * SECOND);
    job.ranks.iter_mut().for_each(|rank| rank.kill(time, 9, 0));
    check(&job.diagnose(0), Verdict::Hung, &[3], "Rank 2 waited for it");
}

#[test]
fn a_job_that_is_stopped_as_a_whole_blames_all_its_ranks() {
    let mut job = blocked(2, 1);
    job.ranks.iter_mut().for_each(|rank| rank.is_stopped = true);
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[0, 1], "Ranks 0 and 1 are stopped");
}

#[test]
fn ranks_that_have_all_gone_quiet_are_not_called_healthy() {
    check(&running(2).diagnose(20 * SECOND), Verdict::Unknown, &[], "recorded anything for 20 s");
}

#[test]
fn a_hang_does_not_claim_to_precede_a_death_that_no_witness_saw() {
    let mut job = blocked(2, 1);
    let time = job.latest() + 20 * SECOND;
    job.rank(1).kill_unwitnessed();
    job.rank(0).raise(time, "KeyboardInterrupt", SECOND);
    check(&job.diagnose(0), Verdict::Hung, &[1], "don't show when rank 1 ended");
}

#[test]
fn a_command_that_a_script_went_on_after_is_an_earlier_attempt() {
    let mut job = Simulation::new(2, 2, 0, 1);
    let time = job.latest();
    job.rank(0).raise(time, "ModuleNotFoundError: flash_attn", MILLISECOND);
    job.rank(1).identity.started_unix_ns += SECOND;
    job.rank(1).exit(time + 9 * SECOND, 0);
    for process in &mut job.ranks {
        (process.identity.role.rank, process.identity.role.world_size) = (None, None);
    }
    let diagnosis = job.diagnose(0);
    check(&diagnosis, Verdict::Healthy, &[], "ended without an error");
    check(&diagnosis.earlier_attempts[0], Verdict::Failed, &[], "flash_attn");
}

#[test]
fn with_no_witness_a_waiter_that_is_killed_does_not_take_the_blame() {
    let mut job = blocked(4, 3);
    job.rank(2).kill_unwitnessed();
    let diagnosis = job.diagnose(20 * SECOND);
    check(&diagnosis, Verdict::Hung, &[3], "don't show when rank 2 ended");
    assert!(!diagnosis.certain);
}

#[test]
fn a_handler_that_exits_with_an_error_does_not_hide_the_hang() {
    let mut job = blocked(2, 1);
    let time = job.latest() + 20 * SECOND;
    job.rank(1).exit(time, 1);
    job.rank(0).kill(time + SECOND, 15, 0);
    check(&job.diagnose(0), Verdict::Hung, &[1], "It exited with code 1.");
}

#[test]
fn a_timeout_that_is_caught_leaves_the_absent_rank_a_suspect() {
    let mut job = blocked(2, 1);
    let time = job.latest() + 4 * SECOND;
    job.rank(0).raise(time, "caught", SECOND);
    job.rank(0).ending.exception = None;
    let diagnosis = job.diagnose(9 * SECOND);
    check(&diagnosis, Verdict::Failed, &[1, 0], "had waited 4.0 s for rank 1");
    assert!(!diagnosis.certain);
}

/// Returns a job's later launch, of which the first `per_host` ranks have counted `restarts`.
fn relaunched(per_host: u32, launch: u64, restarts: u32) -> Simulation {
    let mut job = Simulation::new(4, per_host, 0, 1);
    job.steps(3, 2);
    job.finish();
    for (rank, process) in (0..).zip(&mut job.ranks) {
        process.identity.ring_id += 4 * launch;
        process.skew = launch * 30 * SECOND;
        process.identity.started_unix_ns += process.skew;
        process.identity.role.attempt = if rank < per_host { restarts } else { 0 };
    }
    job
}

#[test]
fn hosts_that_count_restarts_differently_still_have_the_same_attempts() {
    let mut job = relaunched(2, 0, 0);
    (1..3).for_each(|launch| job.ranks.append(&mut relaunched(2, launch, launch as u32).ranks));
    let diagnosis = job.diagnose(0);
    let attempts = diagnosis.earlier_attempts.iter().chain([&diagnosis]);
    assert_eq!(
        Vec::from_iter(attempts.map(|it| (it.attempt, it.processes.len()))),
        [(0, 4), (1, 4), (2, 4)]
    );
}

#[test]
fn a_rank_that_had_no_ring_can_be_the_first_of_the_next_launch() {
    let mut job = relaunched(4, 0, 0);
    job.ranks.remove(2);
    let mut next = relaunched(4, 1, 0);
    next.rank(2).identity.started_unix_ns -= SECOND;
    job.ranks.append(&mut next.ranks);
    check(&job.diagnose(0), Verdict::Healthy, &[], "Ranks 0-3 ended");
}

#[test]
fn a_member_without_a_rank_that_gets_sigterm_is_no_idle_worker() {
    let mut job = running(2);
    for process in &mut job.ranks {
        (process.identity.role.rank, process.identity.role.world_size) = (None, None);
        process.groups.iter_mut().for_each(|group| group.members.clear());
    }
    let time = job.latest();
    job.rank(1).kill(time, 15, 0);
    check(&job.diagnose(SECOND), Verdict::Failed, &[], "Process 101");
}
