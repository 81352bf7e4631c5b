//! Jobs that launch kernels on devices.

use std::collections::BTreeMap;

use ringtap_reader::{DeviceExecution, KernelEntry, LaunchState};

use super::*;
use crate::diagnosis::Verdict;

const NCCL: &str = "_Z22ncclDevKernel_SendRecv24ncclDevKernelArgsStorageILm4096EE";
const COMPUTE: u32 = 7;
const COMMUNICATION: u32 = 20;
const LONG: u64 = 60 * SECOND;

impl Rank {
    fn device(&mut self) -> &mut Device {
        if self.devices.is_empty() {
            self.devices.push(Device::default());
            self.devices[0].name = "gpu:0".into();
        }
        &mut self.devices[0]
    }

    fn launch(&mut self, stream: u32, name: &str) -> &mut DeviceExecution {
        self.now += 1000;
        let mut execution = DeviceExecution::default();
        execution.name = name.into();
        execution.stream = stream;
        execution.thread = Thread::new(self.identity.pid, "main".into());
        execution.launched_unix_ns = self.now;
        self.device().executions.push(execution);
        self.device().executions.last_mut().unwrap()
    }

    fn begin(&mut self, stream: u32, name: &str) -> &mut DeviceExecution {
        let execution = self.launch(stream, name);
        execution.state = LaunchState::Running;
        execution.start_unix_ns = Some(execution.launched_unix_ns);
        execution
    }

    fn run(&mut self, stream: u32, name: &str, duration: u64) {
        let execution = self.begin(stream, name);
        execution.state = LaunchState::Succeeded;
        execution.duration_ns = duration;
        self.now += duration;
    }

    /// Enters a collective of all `size` ranks, launches its kernel, and goes on without waiting.
    fn queue_collective(&mut self, size: u32, is_observed: bool) {
        let end = (!is_observed).then_some(self.now + 1000);
        self.enter(&Vec::from_iter(0..size), Parties::All, ("all_reduce", 8), end);
        let (activity, _) = self.activities.last_mut().unwrap();
        activity.collective.as_mut().unwrap().is_unobserved = !is_observed;
        self.is_blocked = false;
        self.launch(COMMUNICATION, NCCL);
    }

    pub(super) fn device_totals(&self) -> Vec<KernelEntry> {
        let mut totals = BTreeMap::<&str, KernelEntry>::new();
        let executions = self.devices.iter().flat_map(|device| &device.executions);
        for execution in executions.filter(|it| it.state == LaunchState::Succeeded) {
            let kernel = totals.entry(&execution.name).or_insert_with(|| {
                let id = execution.name.to_string();
                KernelEntry::new(id.clone(), id, Default::default(), Default::default())
            });
            kernel.metrics.latency.record(execution.duration_ns);
        }
        totals.into_values().collect()
    }
}

fn alone(script: impl FnOnce(&mut Rank)) -> Simulation {
    let mut job = Simulation::new(1, 1, 0, 1);
    script(job.rank(0));
    job
}

/// Four ranks on two hosts, which have each run every kernel and `step` before.
fn warm_job() -> Simulation {
    let mut job = Simulation::new(4, 2, 5 * SECOND, 1);
    job.steps(3, 4);
    for rank in &mut job.ranks {
        rank.work("step", Some(MILLISECOND));
        rank.run(COMPUTE, "gemm", MILLISECOND);
        rank.run(COMMUNICATION, NCCL, MILLISECOND);
    }
    job
}

/// Rank 2's `gemm` never ends. Each host runs ahead by the number of collectives that `ahead` gives it.
pub(super) fn job_with_a_hung_kernel(ahead: [usize; 4], is_observed: bool) -> Simulation {
    let mut job = warm_job();
    job.rank(2).launch(COMPUTE, "gemm");
    for (rank, ahead) in job.ranks.iter_mut().zip(ahead) {
        rank.launch(COMMUNICATION, NCCL);
        for _ in 0..ahead {
            rank.launch(COMPUTE, "gemm");
            rank.queue_collective(4, is_observed);
        }
        rank.work("step", None);
    }
    job
}

fn text(diagnosis: &Diagnosis) -> String {
    format!("{} {}", diagnosis.conclusion, diagnosis.explanation)
}

#[track_caller]
fn assert_says(diagnosis: &Diagnosis, verdict: Verdict, words: &str) {
    assert!(diagnosis.verdict == verdict && text(diagnosis).contains(words), "{}", text(diagnosis));
}

#[track_caller]
fn assert_blames(diagnosis: &Diagnosis, verdict: Verdict, culprits: &[u32], is_certain: bool) {
    let found = (diagnosis.verdict, ranks(&diagnosis.culprits), diagnosis.certain);
    assert_eq!(found, (verdict, culprits.into(), is_certain), "{}", text(diagnosis));
}

fn kernels(process: &ProcessReport) -> Vec<(&str, &str, u64)> {
    process.device_kernels.iter().map(|it| (it.state, &*it.display_name, it.launches)).collect()
}

#[test]
fn the_rank_in_a_computation_is_the_culprit_however_far_each_host_has_run_ahead() {
    for is_observed in [false, true] {
        for choice in 0..81 {
            let ahead = [1, 3, 9, 27].map(|place| choice / place % 3);
            let diagnosis = job_with_a_hung_kernel(ahead, is_observed).diagnose(LONG);
            assert_blames(&diagnosis, Verdict::Hung, &[2], true);
            assert_says(&diagnosis, Verdict::Hung, "Rank 2 is stuck on gpu:0, most likely in gemm");
            assert_eq!(ranks(&diagnosis.waiting), [0, 1, 3]);
            assert!(diagnosis.waiting.iter().all(|it| it.waits_for == [2]), "{diagnosis:#?}");
            assert!(diagnosis.culprits[0].waits_for.is_empty());
        }
    }
}

#[test]
fn the_culprit_stays_when_watchdogs_abort_the_job() {
    let mut job = job_with_a_hung_kernel([1; 4], true);
    let time = job.latest() + 600 * SECOND;
    for (order, rank) in [1, 2, 0, 3].into_iter().enumerate() {
        job.rank(rank).kill(time + order as u64 * SECOND, 6, 100 * MILLISECOND);
    }
    let diagnosis = job.diagnose(LONG);
    assert_blames(&diagnosis, Verdict::Hung, &[2], true);
    assert_eq!(ranks(&diagnosis.victims), [0, 1, 3]);
    assert_eq!(kernels(&diagnosis.culprits[0])[0], ("candidate", "gemm", 1));
}

#[test]
fn a_rank_that_never_arrived_is_blamed_whatever_the_others_wait_in() {
    for (kernel, is_recorded) in [(NCCL, true), (NCCL, false), ("graph", true)] {
        let mut job = warm_job();
        job.rank(1).work("load_batch", None);
        for rank in [0, 2, 3] {
            job.rank(rank).launch(COMMUNICATION, kernel);
            if is_recorded {
                job.rank(rank).queue_collective(4, false);
            }
            job.rank(rank).work("step", None);
        }
        let diagnosis = job.diagnose(LONG);
        assert_blames(&diagnosis, Verdict::Hung, &[1], true);
        assert_says(&diagnosis, Verdict::Hung, "has been in load_batch");
        assert_eq!(ranks(&diagnosis.waiting), [0, 2, 3]);
    }
}

#[test]
fn a_kernel_that_may_be_waiting_for_a_silent_rank_is_only_a_suspect() {
    let mut job = warm_job();
    job.rank(0).launch(COMPUTE, "graph");
    for rank in [2, 3] {
        job.rank(rank).launch(COMMUNICATION, NCCL);
    }
    assert_blames(&job.diagnose(LONG), Verdict::Hung, &[0, 1], false);
}

#[test]
fn nobody_is_singled_out_if_every_rank_is_in_the_same_kernel() {
    for (kernel, suspects) in [(NCCL, &[][..]), ("graph", &[0, 1, 2, 3])] {
        let mut job = warm_job();
        for rank in &mut job.ranks {
            rank.launch(COMPUTE, kernel);
            rank.work("step", None);
        }
        assert_blames(&job.diagnose(LONG), Verdict::Hung, suspects, false);
    }
}

#[test]
fn a_wait_for_another_host_is_a_stall_of_unknown_cause() {
    let mut job = job_with_a_hung_kernel([0; 4], false);
    job.ranks.truncate(2);
    let diagnosis = job.diagnose(LONG);
    assert_says(&diagnosis, Verdict::Unknown, "its cause may lie in ranks 2 and 3");
    assert!(diagnosis.culprits.is_empty() && diagnosis.stalled_ns >= Some(LONG));
}

#[test]
fn a_dead_rank_is_blamed_and_not_those_that_wait_for_it_on_their_devices() {
    let mut job = job_with_a_hung_kernel([0; 4], false);
    let time = job.latest() + 50 * MILLISECOND;
    job.rank(2).kill(time, 9, 0);
    let diagnosis = job.diagnose(LONG);
    assert_blames(&diagnosis, Verdict::Failed, &[2], true);
    assert_eq!(ranks(&diagnosis.waiting), [0, 1, 3]);
    assert!(diagnosis.stalled_ns >= Some(LONG));
}

#[test]
fn a_stopped_rank_is_blamed_for_that_and_not_for_the_launches_that_look_open() {
    let mut job = job_with_a_hung_kernel([0; 4], false);
    job.rank(2).is_stopped = true;
    let diagnosis = job.diagnose(LONG);
    assert_blames(&diagnosis, Verdict::Hung, &[2], true);
    assert_says(&diagnosis, Verdict::Hung, "stopped");
    assert!(!text(&diagnosis).contains("most likely"));
}

#[test]
fn kernels_that_keep_ending_are_progress_while_the_host_is_blocked() {
    let mut job = warm_job();
    for rank in &mut job.ranks {
        rank.queue_collective(4, true);
        rank.work("step", None);
        (0..60).for_each(|_| rank.run(COMPUTE, "gemm", SECOND));
    }
    assert_eq!(job.diagnose(SECOND).verdict, Verdict::Healthy);
    assert_eq!(job.diagnose(LONG).verdict, Verdict::Hung);
}

#[test]
fn a_kernel_is_hung_only_when_it_has_taken_far_longer_than_usual() {
    let job = alone(|rank| {
        rank.work("step", Some(MILLISECOND));
        (0..2).for_each(|_| rank.run(0, "solve", 30 * SECOND));
        rank.begin(0, "solve");
        rank.work("step", None);
    });
    assert_eq!(job.diagnose(80 * SECOND).verdict, Verdict::Healthy);
    assert_says(&job.diagnose(100 * SECOND), Verdict::Hung, "in solve, which usually takes 30 s");
}

#[test]
fn a_persistent_kernel_is_no_hang_and_hides_none() {
    let mut job = alone(|rank| {
        rank.device().reports_starts = true;
        rank.begin(0, "serve");
        (0..60).for_each(|_| rank.run(1, "gemm", SECOND));
    });
    let busy = job.diagnose(SECOND);
    assert!(busy.verdict == Verdict::Healthy && busy.notes[0].contains("serve"), "{busy:#?}");
    assert_says(&job.diagnose(LONG), Verdict::Unknown, "may be persistent");
    job.rank(0).begin(1, "gemm");
    assert_says(&job.diagnose(LONG), Verdict::Hung, "is stuck on gpu:0 in gemm");
}

#[test]
fn a_kernel_that_may_be_persistent_yields_to_a_thread_that_is_stuck() {
    let mut job = alone(|rank| {
        rank.begin(0, "serve");
        rank.run(1, "gemm", MILLISECOND);
        rank.work("load_batch", Some(MILLISECOND));
    });
    assert_says(&job.diagnose(LONG), Verdict::Hung, "so it may only be long");
    job.rank(0).work("load_batch", None);
    assert_says(&job.diagnose(LONG), Verdict::Hung, "is stuck in load_batch");
}

#[test]
fn a_thread_that_only_logs_does_not_hide_a_kernel_that_has_ended_before() {
    for (earlier, verdict) in [("gemm", Verdict::Hung), ("other", Verdict::Healthy)] {
        let job = alone(|rank| {
            rank.run(0, earlier, MILLISECOND);
            rank.begin(0, "gemm");
            for _ in 0..60 {
                rank.work("log", Some(SECOND));
                rank.activities.last_mut().unwrap().0.thread.id += 1;
            }
        });
        assert_eq!(job.diagnose(SECOND).verdict, verdict);
    }
}

#[test]
fn launches_that_wait_while_the_host_is_in_later_work_prove_no_hang() {
    let mut job = alone(|rank| {
        rank.device().reports_starts = true;
        rank.launch(0, "gated");
    });
    assert_says(&job.diagnose(LONG), Verdict::Hung, "Nothing is seen running on gpu:0");
    job.rank(0).now += 1;
    job.rank(0).work("compile", None);
    assert_says(&job.diagnose(LONG), Verdict::Unknown, "has been in compile");
}

#[test]
fn a_launch_whose_stream_has_gone_past_it_is_no_candidate() {
    let mut job = alone(|rank| {
        rank.launch(0, "lost");
        rank.run(0, "gemm", MILLISECOND);
    });
    assert_eq!(job.diagnose(LONG).verdict, Verdict::Healthy);
    // A graph's kernel is recorded at its start, which can be after a launch that is queued behind it.
    job.rank(0).device().executions[1].thread.id = 0;
    assert_eq!(kernels(&job.diagnose(LONG).culprits[0]), [("candidate", "lost", 1)]);
}

#[test]
fn a_crash_after_a_long_kernel_is_a_failure_in_any_open_launch() {
    let mut job = alone(|rank| {
        rank.begin(0, "solve");
        (0..100).for_each(|number| _ = rank.launch(0, &format!("kernel{}", number % 50)));
    });
    let time = job.latest() + LONG;
    job.rank(0).kill(time, 11, 0);
    let diagnosis = job.diagnose(2 * LONG);
    assert_says(&diagnosis, Verdict::Failed, "was last seen running solve");
    assert_says(&diagnosis, Verdict::Failed, "and 46 more");
    let listed = kernels(&diagnosis.culprits[0]);
    assert_eq!((listed.len(), listed[1]), (32, ("candidate", "kernel0", 2)));
}

#[test]
fn an_unobserved_launch_is_a_candidate_only_after_a_failure() {
    let mut job = alone(|rank| rank.launch(0, "gemm").state = LaunchState::Unobserved);
    let live = job.diagnose(LONG);
    assert_eq!((live.verdict, kernels(&live.processes[0])), (Verdict::Healthy, vec![]));
    let time = job.latest() + SECOND;
    job.rank(0).raise(time, "RuntimeError: an illegal memory access", 0);
    assert_eq!(kernels(&job.diagnose(LONG).culprits[0]), [("candidate", "gemm", 1)]);
}

#[test]
fn a_rank_that_is_still_stuck_is_a_suspect_if_nobody_saw_when_a_waiting_rank_was_killed() {
    let mut job = job_with_a_hung_kernel([0; 4], false);
    job.rank(3).kill_unwitnessed();
    let diagnosis = job.diagnose(LONG);
    assert_blames(&diagnosis, Verdict::Failed, &[3, 2], false);
    assert_says(&diagnosis, Verdict::Failed, "Rank 2 is stuck on gpu:0, most likely in gemm");
}

#[test]
fn the_rank_in_a_kernel_of_its_own_is_the_first_suspect() {
    let mut job = warm_job();
    for (rank, kernel) in job.ranks.iter_mut().zip(["exchange", "exchange", "gemm", "exchange"]) {
        rank.launch(COMPUTE, kernel);
    }
    let diagnosis = job.diagnose(LONG);
    assert_blames(&diagnosis, Verdict::Hung, &[2, 0, 1, 3], false);
    assert_says(&diagnosis, Verdict::Hung, "is a candidate: gemm");
}

#[test]
fn only_a_long_stall_narrows_the_candidates_to_the_oldest_launch() {
    let job = alone(|rank| {
        rank.launch(0, "first");
        rank.launch(0, "second");
    });
    assert_eq!(job.diagnose(3 * SECOND).processes[0].device_kernels.len(), 2);
    assert_eq!(kernels(&job.diagnose(6 * SECOND).processes[0]), [("candidate", "first", 1)]);
}
