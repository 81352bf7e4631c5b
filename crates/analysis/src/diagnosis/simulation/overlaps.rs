//! Jobs with asynchronous calls and side threads, in which an open call need not be a wait.

use ringtap_reader::Parties;

use super::cases::{blocked, check, running};
use super::{MILLISECOND, Rank, SECOND};
use crate::diagnosis::Verdict;

impl Rank {
    /// Starts a send or a receive, and does not wait for it. Returns its index among the activities.
    fn post(&mut self, members: &[u32], parties: Parties) -> usize {
        self.enter(members, parties, ("recv", 8), None);
        self.is_blocked = false;
        self.now += 1000;
        self.activities.len() - 1
    }

    fn move_last_to_a_side_thread(&mut self) {
        self.activities.last_mut().unwrap().0.thread.id = 7;
    }
}

#[test]
fn a_receive_that_was_posted_long_ago_is_no_hang_while_the_job_goes_on() {
    let mut job = running(3);
    let receive = job.rank(1).post(&[0, 1, 2], Parties::ReceiveFrom(0));
    job.steps(400, 3);
    check(&job.diagnose(SECOND), Verdict::Healthy, &[], "running");

    let time = job.latest();
    job.rank(2).kill(time, 9, 0);
    let (receive, _) = &mut job.rank(1).activities[receive];
    (receive.is_open, receive.failed) = (false, true);
    receive.duration_ns = time + MILLISECOND - receive.start_unix_ns;
    job.rank(1).raise(time + MILLISECOND, "RuntimeError: Connection closed by peer", SECOND);
    check(&job.diagnose(SECOND), Verdict::Failed, &[2], "SIGKILL");
}

#[test]
fn such_a_receive_neither_makes_a_hang_nor_moves_its_blame() {
    let mut job = running(2);
    job.rank(1).post(&[0, 1], Parties::ReceiveFrom(0));
    job.steps(5, 2);
    check(&job.diagnose(20 * SECOND), Verdict::Unknown, &[], "No rank has recorded anything");
    job.rank(1).is_blocked = true;
    job.steps(1, 2);
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[1], "last finished all_reduce");
}

#[test]
fn a_listener_does_not_pass_the_blame_to_its_coordinator() {
    let mut job = running(3);
    job.rank(2).post(&[0, 1, 2], Parties::ReceiveFrom(0));
    job.all_reduce(&[1, 2]);
    job.rank(2).is_blocked = true;
    job.all_reduce(&[1, 2]);
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[2], "Rank 1 waits for it.");
}

#[test]
fn such_a_receive_does_not_hide_a_slow_rank() {
    let mut job = running(2);
    job.rank(1).post(&[0, 1], Parties::ReceiveFrom(0));
    (0..60).for_each(|_| job.step(2, 0, |rank| u64::from(rank) * 100 * MILLISECOND));
    check(&job.diagnose(0), Verdict::Slow, &[1], "in load_batch");
}

#[test]
fn a_rank_that_is_stuck_after_an_asynchronous_call_is_not_waiting() {
    for parties in [Parties::SendTo(0), Parties::ReceiveFrom(0)] {
        let mut job = running(2);
        job.rank(1).post(&[0, 1], parties);
        if parties == Parties::SendTo(0) {
            let end = job.latest() + MILLISECOND;
            job.rank(0).enter(&[0, 1], Parties::ReceiveFrom(1), ("recv", 8), Some(end));
        }
        job.rank(1).work("load_batch", None);
        job.steps(1, 2);
        check(&job.diagnose(20 * SECOND), Verdict::Hung, &[1], "has been in load_batch");
    }
}

#[test]
fn a_receive_is_still_waited_for_after_the_send_that_was_posted_with_it() {
    let mut job = running(3);
    job.rank(2).work("load_batch", None);
    job.rank(1).post(&[0, 1, 2], Parties::ReceiveFrom(2));
    let end = job.latest() + MILLISECOND;
    job.rank(1).enter(&[0, 1, 2], Parties::SendTo(0), ("send", 8), Some(end));
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[2], "Rank 1 waits for it.");
}

#[test]
fn a_receive_whose_end_is_not_observed_is_a_link_in_the_chain() {
    let mut job = running(3);
    job.rank(2).work("load_batch", None);
    let receive = job.rank(1).post(&[0, 1, 2], Parties::ReceiveFrom(2));
    let (receive, _) = &mut job.rank(1).activities[receive];
    receive.is_open = false;
    receive.collective.as_mut().unwrap().is_unobserved = true;
    job.rank(1).is_blocked = true;
    job.all_reduce(&[0, 1, 2]);
    check(&job.diagnose(20 * SECOND), Verdict::Hung, &[2], "never sent message #1 to rank 1");
}

#[test]
fn a_heartbeat_on_a_side_thread_does_not_hide_a_hang() {
    let mut job = blocked(2, 1);
    for _ in 0..20 {
        for rank in &mut job.ranks {
            rank.is_blocked = false;
            rank.now += SECOND;
        }
        job.meet(&[1, 0], |_| ("barrier", 0));
        job.ranks.iter_mut().for_each(Rank::move_last_to_a_side_thread);
    }
    check(&job.diagnose(0), Verdict::Hung, &[1], "has been in load_batch");
}

#[test]
fn an_idle_side_thread_is_no_hang_and_does_not_hide_a_death() {
    let mut job = super::Simulation::new(1, 1, 0, 1);
    let process = job.rank(0);
    for duration in [Some(MILLISECOND), Some(MILLISECOND), None] {
        process.work("next_task", duration);
        process.move_last_to_a_side_thread();
    }
    process.is_blocked = false;
    (0..20).for_each(|_| process.work("step", Some(SECOND / 2 + 100 * MILLISECOND)));
    check(&job.diagnose(0), Verdict::Healthy, &[], "running");
    let time = job.latest();
    job.rank(0).kill(time, 9, 0);
    check(&job.diagnose(0), Verdict::Failed, &[0], "last finished step");
}
