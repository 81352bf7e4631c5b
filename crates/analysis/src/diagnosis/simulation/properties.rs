//! Whatever a job's shape and its hosts' clocks, the fault that was put in is the one that is found.

use proptest::prelude::*;
use ringtap_reader::Parties;

use super::{MILLISECOND, SECOND, Simulation, ranks};
use crate::diagnosis::{Diagnosis, Verdict};

#[derive(Debug, Clone)]
struct Shape {
    size: u32,
    width: usize,
    per_host: u32,
    skew: u64,
    steps: usize,
    faulty: u32,
    seed: u64,
}

prop_compose! {
    fn shapes()(size in 2..20u32)(
        size in Just(size),
        width in 1..6usize,
        per_host in 1..9u32,
        skew in prop_oneof![Just(0), Just(SECOND), Just(3600 * SECOND)],
        steps in 3..30usize,
        faulty in 0..size,
        seed in any::<u64>(),
    ) -> Shape {
        Shape { size, width, per_host, skew, steps, faulty, seed }
    }
}

impl Shape {
    fn running(&self) -> Simulation {
        let mut job = Simulation::new(self.size, self.per_host, self.skew, self.seed);
        job.steps(self.steps, self.width);
        job
    }

    /// The faulty rank stays in `load_batch`, and the others go on as far as they can.
    fn blocked(&self) -> Simulation {
        let mut job = self.running();
        job.rank(self.faulty).work("load_batch", None);
        job.steps(1, self.width);
        job
    }

    fn others(&self) -> Vec<u32> {
        (0..self.size).filter(|&rank| rank != self.faulty).collect()
    }

    #[track_caller]
    fn check(&self, diagnosis: &Diagnosis, verdict: Verdict) {
        let found = (diagnosis.verdict, diagnosis.certain, ranks(&diagnosis.culprits));
        let text = format!("{} {}", diagnosis.conclusion, diagnosis.explanation);
        assert_eq!(found, (verdict, true, vec![self.faulty]), "{text}");
    }

    /// After a failure at `time`, each other rank fails in one of the ways that real ones do, or hangs.
    fn spread_failure(&self, job: &mut Simulation, time: u64, exit: u64) {
        for rank in self.others() {
            let noticed = job.rank(rank).now.max(time) + job.below(20 * MILLISECOND);
            let [teardown, unseen] = [SECOND, 100 * MILLISECOND].map(|limit| job.below(limit));
            match job.below(4) {
                0 => job.rank(rank).raise(
                    noticed,
                    "RuntimeError: Connection closed by peer",
                    teardown,
                ),
                1 => job.rank(rank).raise(noticed, "DistError: the operation failed", teardown),
                2 => job.rank(rank).kill(noticed.max(exit) + MILLISECOND, 15, unseen),
                _ => {}
            }
        }
    }
}

proptest! {
    #[test]
    fn a_healthy_job_is_healthy(shape in shapes(), jitter in 0..200u64, has_ended: bool) {
        let mut job = shape.running();
        for _ in 0..60 {
            job.step(shape.width, jitter * MILLISECOND, |_| 0);
        }
        if has_ended {
            job.finish();
        }
        let diagnosis = job.diagnose(SECOND);
        prop_assert_eq!(diagnosis.verdict, Verdict::Healthy, "{}", diagnosis.conclusion);
    }

    #[test]
    fn a_hang_is_named_once_it_has_lasted_ten_seconds(shape in shapes(), is_stopped: bool) {
        let mut job = shape.blocked();
        job.rank(shape.faulty).is_stopped = is_stopped;
        prop_assert_eq!(job.diagnose(9 * SECOND).verdict, Verdict::Healthy);
        let diagnosis = job.diagnose(10 * SECOND);
        shape.check(&diagnosis, Verdict::Hung);
        prop_assert_eq!(ranks(&diagnosis.waiting), shape.others());
        prop_assert_eq!(diagnosis.culprits[0].place.as_deref(), Some("in load_batch"));
        prop_assert_eq!(diagnosis.explanation.contains("It is stopped"), is_stopped);
    }

    #[test]
    fn a_hang_keeps_its_culprit_whichever_process_is_killed_first(shape in shapes()) {
        let mut job = shape.blocked();
        let killed_at = job.latest() + 30 * SECOND;
        for rank in job.all() {
            let time = killed_at + job.below(SECOND);
            match job.below(4) {
                0 if rank != shape.faulty => job.rank(rank).raise(time, "Error: reset by peer", SECOND),
                1 => job.rank(rank).raise(time, "KeyboardInterrupt", SECOND),
                choice => job.rank(rank).kill(time, if choice == 2 { 9 } else { 15 }, 100 * MILLISECOND),
            }
        }
        shape.check(&job.diagnose(3600 * SECOND), Verdict::Hung);
    }

    #[test]
    fn a_killed_rank_is_blamed_and_its_victims_are_not(shape in shapes(), later in 2..100u64) {
        let mut job = shape.blocked();
        let time = job.rank(shape.faulty).now + 5 * MILLISECOND;
        job.rank(shape.faulty).kill(time, 9, 100 * MILLISECOND);
        shape.spread_failure(&mut job, time, time);
        let diagnosis = job.diagnose(later * SECOND);
        shape.check(&diagnosis, Verdict::Failed);
        prop_assert_eq!(ranks(&diagnosis.waiting), shape.others());
    }

    #[test]
    fn a_rank_that_raises_is_blamed_even_if_it_exits_last(shape in shapes(), teardown in 0..5000u64) {
        let mut job = shape.blocked();
        let time = job.rank(shape.faulty).now + 5 * MILLISECOND;
        job.rank(shape.faulty).raise(time, "ValueError: bad batch", teardown * MILLISECOND);
        shape.spread_failure(&mut job, time, time + teardown * MILLISECOND);
        shape.check(&job.diagnose(60 * SECOND), Verdict::Failed);
    }

    #[test]
    fn a_slow_rank_is_blamed_and_those_that_wait_for_it_are_not(shape in shapes(), late in 30..500u64) {
        let mut job = shape.running();
        let since = job.rank(shape.faulty).now + job.rank(shape.faulty).skew;
        for _ in 0..60 {
            let extra = |rank| if rank == shape.faulty { late * MILLISECOND } else { 0 };
            job.step(shape.width, 3 * MILLISECOND, extra);
        }
        job.finish();
        let diagnosis = job.diagnose(SECOND);
        shape.check(&diagnosis, Verdict::Slow);
        let culprit = &diagnosis.culprits[0];
        prop_assert_eq!(culprit.place.as_deref(), Some("in load_batch"));
        prop_assert!(culprit.late_by_ns.unwrap().abs_diff(late * MILLISECOND) < 6 * MILLISECOND);
        prop_assert!(culprit.since_unix_ns.unwrap().abs_diff(since) < SECOND);
    }

    #[test]
    fn a_mismatch_is_blamed_on_the_minority(shape in shapes(), is_of_sizes: bool) {
        let mut job = shape.running();
        job.meet(&job.all(), |rank| match (rank == shape.faulty, is_of_sizes) {
            (false, _) => ("all_reduce", 4096),
            (true, true) => ("all_reduce", 8),
            (true, false) => ("broadcast", 4096),
        });
        let diagnosis = job.diagnose(2 * SECOND);
        if shape.size > 2 {
            shape.check(&diagnosis, Verdict::Mismatch);
        } else {
            let found = (diagnosis.verdict, diagnosis.certain, ranks(&diagnosis.culprits));
            prop_assert_eq!(found, (Verdict::Mismatch, false, vec![0, 1]));
        }
    }

    #[test]
    fn a_missing_ring_never_moves_the_blame(shape in shapes(), missing in 0..20usize, fault in 0..3) {
        let mut job = shape.blocked();
        let time = job.rank(shape.faulty).now + 5 * MILLISECOND;
        if fault > 0 {
            job.rank(shape.faulty).kill(time, 9, 100 * MILLISECOND);
            shape.spread_failure(&mut job, time, time);
        }
        let missing = job.ranks.remove(missing % shape.size as usize).identity.role.rank.unwrap();
        let diagnosis = job.diagnose(60 * SECOND);
        prop_assert_eq!(&diagnosis.missing_ranks, &[missing]);
        if missing == shape.faulty {
            let found = (diagnosis.verdict, ranks(&diagnosis.culprits));
            prop_assert_eq!(found, (Verdict::Unknown, vec![]), "{}", diagnosis.conclusion);
        } else if diagnosis.certain {
            prop_assert_eq!(ranks(&diagnosis.culprits), [shape.faulty], "{}", diagnosis.conclusion);
        }
    }

    #[test]
    fn the_order_of_the_files_does_not_matter(shape in shapes()) {
        let mut job = shape.blocked();
        let forwards = job.diagnose(60 * SECOND);
        job.ranks.reverse();
        prop_assert_eq!(job.diagnose(60 * SECOND), forwards);
    }

    #[test]
    fn nonsense_in_the_files_causes_no_panic(shape in shapes(), changes in 1..200) {
        let mut job = shape.blocked();
        for _ in 0..changes {
            let number = match job.below(4) {
                0 => job.below(4),
                1 => u64::MAX - job.below(4),
                2 => job.latest() + job.below(100 * SECOND),
                _ => job.below(100 * SECOND),
            };
            let [rank, place, choice] = [shape.size.into(), 1 << 20, 16].map(|it| job.below(it) as usize);
            let rank = &mut job.ranks[rank];
            let (activities, groups) = (rank.activities.len(), rank.groups.len());
            let (activity, group) = (&mut rank.activities[place % activities].0, &mut rank.groups[place % groups]);
            match (choice, &mut activity.collective) {
                (0, _) => activity.start_unix_ns = number,
                (1, _) => activity.duration_ns = number,
                (2, _) => activity.is_open = true,
                (3, _) => activity.failed = true,
                (4, _) => group.last_sequence = number,
                (5, _) => group.rank = number as u32,
                (6, _) => (group.size, group.members) = (number as u32, Vec::new()),
                (7, _) => rank.identity.role.world_size = Some(number as u32),
                (8, _) => rank.identity.role.rank = Some(number as u32),
                (9, _) => rank.last_seen = Some(number),
                (10, _) => rank.is_stopped = true,
                (11, _) => rank.kill_unwitnessed(),
                (12, _) => rank.ending.exception = Some("Error: timed out, closed by peer".into()),
                (13, Some(collective)) => collective.sequence = number,
                (14, Some(collective)) => collective.parties = Parties::ReceiveFrom(number as u32),
                (_, Some(collective)) => collective.parties = Parties::ReceiveFromAny,
                (_, None) => rank.identity.started_unix_ns = number,
            }
        }
        for diagnosis in job.runs(60 * SECOND) {
            prop_assert!(diagnosis.conclusion.starts_with(&diagnosis.verdict.name().to_uppercase()));
        }
    }
}
