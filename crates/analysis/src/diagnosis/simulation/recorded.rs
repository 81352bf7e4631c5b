//! Recorded jobs, in which the fault may be long over.

use ringtap_reader::{Notice, Window};
use ringtap_recording::{Table, Timestamp};

use super::cases::{blocked, check, running};
use super::devices::job_with_a_hung_kernel;
use super::recorder::{Recorded, seconds};
use super::*;
use crate::diagnosis::Verdict;
use crate::read_timelines;
use crate::recorded::replay::{self, Depth};
use crate::timeline_window::Keep;

const LATE_BY: u64 = 400 * MILLISECOND;

impl Simulation {
    /// Takes steps of a quarter of a second until some seconds from the start. Returns the time that they took.
    fn steps_until(&mut self, second: u64, slow: Option<u32>) -> Window {
        let start = self.latest();
        while self.latest() < START + second * SECOND {
            let extra = |rank| 200 * MILLISECOND + if Some(rank) == slow { LATE_BY } else { 0 };
            self.step(2, 20 * MILLISECOND, extra);
        }
        Window::new(start, self.latest())
    }

    /// One rank spends some seconds in `work`, and the job then goes on.
    fn stall(&mut self, rank: u32, work: &str, length: u64) -> Window {
        let start = self.latest();
        self.rank(rank).work(work, Some(length * SECOND));
        self.steps(1, 2);
        Window::new(start, self.latest())
    }

    fn recorded_to_its_end(&mut self) -> Recorded {
        self.finish();
        self.record(&self.recorders(SECOND))
    }
}

/// Rank 2 is slow from the 71st second to the 91st.
fn with_slowdown(per_host: u32, skew: u64) -> (Simulation, Window) {
    let mut job = Simulation::new(4, per_host, skew, 1);
    job.steps_until(71, None);
    let slowdown = job.steps_until(91, Some(2));
    job.steps_until(160, None);
    (job, slowdown)
}

#[track_caller]
fn check_times(diagnosis: &Diagnosis, truth: Window, skew: u64, tolerance: u64) {
    let (episode, culprit) = (&diagnosis.episodes[0], &diagnosis.culprits[0]);
    let errors = [
        episode.since_unix_ns.abs_diff(truth.since_unix_ns + skew),
        episode.until_unix_ns.unwrap().abs_diff(truth.until_unix_ns + skew),
    ];
    assert!(errors.iter().all(|&error| error <= tolerance), "{errors:?} {episode:#?}");
    assert_eq!(
        (culprit.since_unix_ns, culprit.duration_ns),
        (Some(episode.since_unix_ns), Some(episode.duration_ns))
    );
}

#[track_caller]
fn check_healthy(diagnosis: &Diagnosis) {
    check(diagnosis, Verdict::Healthy, &[], "HEALTHY");
    assert_eq!(diagnosis.episodes, []);
}

#[test]
fn a_past_slowdown_is_found_in_any_window_that_has_it_and_in_no_other() {
    let (mut job, truth) = with_slowdown(4, 0);
    let recorded = job.recorded_to_its_end();
    for window in
        [Window::ALL, truth, seconds(30, 130), seconds(78, 83), seconds(60, 76), seconds(86, 120)]
    {
        let diagnosis = recorded.diagnose(window);
        check(&diagnosis, Verdict::Slow, &[2], "from 2027-01-15 08:01:11 to 08:01:3");
        check_times(&diagnosis, truth, 0, SECOND / 2);
        assert_eq!(diagnosis.culprits[0].place.as_deref(), Some("in load_batch"));
        assert!(
            diagnosis.episodes.len() == 1 && ranks(&diagnosis.waiting).contains(&3),
            "{window:?}"
        );
    }
    for window in [seconds(0, 71), seconds(92, 100), seconds(100, 999)] {
        check_healthy(&recorded.diagnose(window));
    }
}

#[test]
fn a_slowdown_is_found_with_any_interval_and_on_hosts_whose_clocks_differ() {
    for (interval, skew) in
        [(SECOND, 0), (60 * SECOND, 0), (5 * SECOND, 100 * SECOND), (5 * SECOND, 3 * SECOND)]
    {
        let (job, truth) = with_slowdown(1, skew);
        let mut recorders = job.recorders(0);
        recorders.interval = interval;
        let diagnosis = job.record(&recorders).diagnose(Window::ALL);
        check(&diagnosis, Verdict::Slow, &[2], "in load_batch");
        check_times(&diagnosis, truth, job.ranks[2].skew, SECOND / 2);
        assert!(!diagnosis.notes.iter().any(|note| note.contains("No recorder")), "{diagnosis:#?}");
    }
}

#[test]
fn a_slowdown_that_goes_on_has_no_end_and_a_short_job_can_be_slow_throughout() {
    let mut job = running(4);
    job.steps_until(30, None);
    let truth = job.steps_until(60, Some(1));
    let diagnosis = job.record(&job.recorders(0)).diagnose(Window::ALL);
    check(&diagnosis, Verdict::Slow, &[1], "so far");
    assert_eq!(diagnosis.episodes[0].until, None);
    assert!(diagnosis.episodes[0].since_unix_ns.abs_diff(truth.since_unix_ns) < SECOND);

    let mut job = running(2);
    job.steps_until(9, Some(1));
    check(&job.recorded_to_its_end().diagnose(Window::ALL), Verdict::Slow, &[1], "load_batch");
}

#[test]
fn a_slowdown_of_more_collectives_than_a_ring_keeps_has_its_true_start() {
    let mut job = running(2);
    job.steps_until(22, None);
    let start = job.latest();
    for _ in 0..70 {
        job.step(2, 0, |rank| u64::from(rank) * LATE_BY);
        (0..40).for_each(|_| job.all_reduce(&[0, 1]));
        job.ranks.iter_mut().for_each(|rank| rank.work("AdamW.step", Some(MILLISECOND)));
    }
    let truth = Window::new(start, job.latest());
    job.steps_until(80, None);
    check_times(&job.recorded_to_its_end().diagnose(Window::ALL), truth, 0, SECOND);
}

#[test]
fn a_slowdown_of_a_job_that_soon_fills_a_ring_has_its_true_end() {
    let mut job = running(2);
    let race_until = |job: &mut Simulation, second: u64| {
        while job.latest() < START + second * SECOND {
            job.all_reduce(&[0, 1]);
        }
    };
    race_until(&mut job, 7);
    let truth = job.steps_until(27, Some(1));
    race_until(&mut job, 38);
    let diagnosis = job.recorded_to_its_end().diagnose(Window::ALL);
    check(&diagnosis, Verdict::Slow, &[1], "each time in load_batch");
    check_times(&diagnosis, truth, 0, SECOND / 2);
}

#[test]
fn the_gravest_episode_leads_unless_the_job_ends_in_a_fault() {
    let mut job = running(4);
    job.steps_until(20, None);
    job.steps_until(50, Some(0));
    job.steps_until(70, None);
    let hang = job.stall(3, "load_batch", 25);
    job.steps_until(120, None);
    job.stall(1, "load_batch", 22);
    job.steps_until(160, None);
    let time = job.latest();
    job.rank(2).raise(time, "ValueError: the batch is corrupt", SECOND);
    [0, 1, 3].into_iter().for_each(|rank| job.rank(rank).kill(time + 2 * SECOND, 15, 0));
    let recorded = job.record(&job.recorders(5 * SECOND));
    let listed = |it: &Diagnosis| {
        Vec::from_iter(it.episodes.iter().map(|it| (it.verdict, ranks(&it.culprits)[0])))
    };
    let all = [(Verdict::Hung, 3), (Verdict::Hung, 1), (Verdict::Slow, 0)];

    let whole = recorded.diagnose(Window::ALL);
    check(&whole, Verdict::Failed, &[2], "the batch is corrupt");
    assert_eq!(listed(&whole), all);
    let before = recorded.diagnose(seconds(0, 159));
    check(
        &before,
        Verdict::Hung,
        &[3],
        "Rank 3 stalled in load_batch. Ranks 0-2 waited, and the job then went on.",
    );
    assert_eq!(listed(&before), all);
    for window in [hang, seconds(60, 76), seconds(72, 90), seconds(90, 110)] {
        let diagnosis = recorded.diagnose(window);
        check_times(&diagnosis, hang, 0, SECOND / 2);
        assert_eq!((listed(&diagnosis), diagnosis.stalled_ns), (vec![(Verdict::Hung, 3)], None));
    }
    check_healthy(&recorded.diagnose(seconds(97, 118)));
    assert!(recorded.runs(seconds(170, 180), &Options::new()).runs.is_empty());
    let patient = Options::new().hang_after(Some(Duration::from_secs(24)));
    assert_eq!(listed(&recorded.runs(Window::ALL, &patient).runs[0]), [all[0], all[2]]);
}

#[test]
fn warm_up_checkpoints_and_brief_pauses_are_no_fault() {
    let mut job = Simulation::new(4, 4, 0, 1);
    job.stall(0, "compile", 30);
    job.steps_until(40, None);
    for round in 1..=2 {
        job.stall(0, "checkpoint", 15);
        job.steps_until(40 + 30 * round, None);
    }
    let pause = job.stall(2, "load_batch", 4);
    job.steps_until(108, Some(1));
    for round in 1..=8 {
        job.stall(0, "save", 2);
        job.steps_until(108 + 6 * round, None);
    }
    let recorded = job.recorded_to_its_end();
    for window in [Window::ALL, seconds(60, 110), seconds(104, 109)] {
        check_healthy(&recorded.diagnose(window));
    }
    // A ring would have shown a hang during the warm-up too.
    let warming_up = recorded.diagnose(seconds(0, 20));
    assert!(warming_up.notes.iter().any(|note| note.starts_with("The wait had ended by")));
    let impatient = Options::new().hang_after(Some(Duration::from_secs(3)));
    check(&recorded.runs(pause, &impatient).runs[0], Verdict::Hung, &[2], "HUNG for 4.");
}

#[test]
fn at_its_end_a_recording_agrees_with_the_rings() {
    let mut killed = blocked(4, 1);
    let time = killed.latest();
    killed.rank(1).kill(time, 9, 0);
    let mut hung_then_killed = blocked(4, 3);
    hung_then_killed.ranks.iter_mut().for_each(|rank| rank.kill(time + 15 * SECOND, 15, 0));
    let mut mismatch = running(4);
    mismatch.meet(&[0, 1, 2, 3], |rank| (if rank == 2 { "broadcast" } else { "all_reduce" }, 8));
    let mut alone = Simulation::new(1, 1, 0, 1);
    (0..5).for_each(|_| alone.rank(0).work("read", Some(SECOND)));
    alone.rank(0).work("read", None);
    let on_device = job_with_a_hung_kernel([1, 2, 3, 1], true);
    for job in [blocked(4, 3), killed, hung_then_killed, mismatch, alone, on_device] {
        let of_rings = job.diagnose(20 * SECOND + SECOND / 2);
        let recorded = job.record(&job.recorders(20 * SECOND + SECOND / 2)).diagnose(Window::ALL);
        let essence = |it: &Diagnosis| {
            let places = Vec::from_iter(
                it.processes
                    .iter()
                    .map(|it| (it.part, it.state, it.place.clone(), it.since_unix_ns)),
            );
            (it.verdict, it.certain, it.conclusion.clone(), places, it.episodes.len())
        };
        assert!(of_rings.verdict.is_fault());
        assert_eq!(essence(&recorded), essence(&of_rings));
    }
}

#[test]
fn a_host_whose_data_end_early_is_never_blamed() {
    for skew in [0, 50 * SECOND] {
        let mut job = Simulation::new(4, 2, skew, 1);
        job.steps_until(120, None);
        let ending_at = |job: &Simulation, elapsed, second| {
            let mut recorders = job.recorders(elapsed);
            recorders.early_ends.insert("host1", START + second * SECOND);
            job.record(&recorders).diagnose(Window::ALL)
        };
        let lagging = ending_at(&job, 0, 105);
        check_healthy(&lagging);
        assert!(
            lagging.notes[0].starts_with("The recording of host host1 ends at"),
            "{lagging:#?}"
        );
        check(
            &ending_at(&job, 0, 30),
            Verdict::Unknown,
            &[],
            "it may only be the recorder that stopped",
        );

        // When the other host's data end, its ranks have not entered the collective either.
        let mut hung = job.clone();
        hung.rank(0).work("load_batch", None);
        hung.steps(1, 2);
        check(&ending_at(&hung, 20 * SECOND, 110), Verdict::Hung, &[0], "load_batch");

        // The host goes down, and takes its ranks with it.
        job.ranks[2..].iter_mut().for_each(|rank| rank.is_blocked = true);
        job.steps(1, 2);
        let diagnosis = ending_at(&job, 30 * SECOND, 115);
        check(
            &diagnosis,
            Verdict::Unknown,
            &[],
            "with ranks 2 and 3 still running. That host may have gone down.",
        );
        assert!(diagnosis.conclusion.contains("host host1") && diagnosis.stalled_ns.is_some());
    }
}

#[test]
fn a_recorder_that_was_down_or_has_stopped_shows_no_fault() {
    let mut job = running(2);
    job.steps_until(150, None);
    let mut recorders = job.recorders(0);
    recorders.outage = START + 21 * SECOND..START + 119 * SECOND;
    let recorded = job.record(&recorders);
    let whole = recorded.diagnose(Window::ALL);
    check_healthy(&whole);
    assert!(
        whole.notes.iter().any(|note| note.starts_with("No recorder was running from")),
        "{whole:#?}"
    );
    check_healthy(&recorded.diagnose(seconds(0, 100)));
    check_healthy(&recorded.diagnose(seconds(130, 9999)));
    check(&recorded.diagnose(seconds(70, 100)), Verdict::Unknown, &[], "No recorder was running");
}

#[test]
fn without_the_detail_the_figures_still_name_the_rank() {
    let (mut job, truth) = with_slowdown(2, 0);
    let hang = job.stall(1, "load_batch", 30);
    job.steps_until(230, None);
    let recorded = job.recorded_to_its_end();
    recorded.remove_detail_until(START + 220 * SECOND);
    for (window, verdict, rank, truth) in
        [(seconds(0, 150), Verdict::Slow, 2, truth), (seconds(150, 210), Verdict::Hung, 1, hang)]
    {
        let diagnosis = recorded.diagnose(window);
        check(&diagnosis, verdict, &[rank], "this rests on the intervals' figures");
        check_times(&diagnosis, truth, 0, 5 * SECOND);
        assert_eq!(diagnosis.culprits[0].place.as_deref(), Some("in load_batch"));
    }
    let before = recorded.diagnose(seconds(10, 60));
    check_healthy(&before);
    assert!(before.notes.iter().any(|note| note.contains("has removed")));

    let hung = blocked(2, 1);
    let recorded = hung.record(&hung.recorders(60 * SECOND));
    recorded.remove_detail_until(START + 40 * SECOND);
    check(&recorded.diagnose(seconds(0, 30)), Verdict::Unknown, &[], "That may be a hang");
    check(&recorded.diagnose(Window::ALL), Verdict::Hung, &[1], "load_batch");
}

#[test]
fn ranks_without_collectives_are_compared_by_their_kernels() {
    let mut job = Simulation::new(3, 3, 0, 1);
    for (index, rank) in job.ranks.iter_mut().enumerate() {
        while rank.now < START + 100 * SECOND {
            let is_slow = index == 1 && seconds(42, 63).contains(rank.now);
            rank.work("decode", Some(if is_slow { 300 } else { 100 } * MILLISECOND));
            rank.work("multiply", Some(50 * MILLISECOND));
        }
    }
    let recorded = job.recorded_to_its_end();
    let diagnosis = recorded.diagnose(Window::ALL);
    check(&diagnosis, Verdict::Slow, &[1], "each time in decode");
    check_times(&diagnosis, seconds(42, 63), 0, SECOND / 2);
    check_healthy(&recorded.diagnose(seconds(65, 100)));
}

#[test]
fn a_window_after_a_restart_has_only_the_later_attempt() {
    let mut first = blocked(2, 1);
    let time = first.latest();
    first.rank(1).kill(time, 9, 0);
    first.rank(0).kill(time + SECOND, 15, 0);
    let mut job = running(2);
    job.steps_until(20, None);
    for rank in &mut job.ranks {
        rank.identity.ring_id += 2;
        rank.skew = 30 * SECOND;
        rank.identity.started_unix_ns += rank.skew;
    }
    job.ranks.append(&mut first.ranks);
    let recorded = job.record(&job.recorders(0));
    let whole = recorded.diagnose(Window::ALL);
    check(&whole.earlier_attempts[0], Verdict::Failed, &[1], "SIGKILL");
    let later = recorded.diagnose(seconds(25, 45));
    check_healthy(&later);
    assert_eq!((whole.attempt, later.attempt, later.earlier_attempts.len()), (1, 1, 0));
    check(&recorded.diagnose(seconds(0, 20)), Verdict::Failed, &[1], "SIGKILL");
}

#[test]
fn a_timeline_at_any_moment_has_what_was_open_and_what_had_ended() {
    let mut job = running(2);
    job.steps_until(12, None);
    job.stall(1, "checkpoint", 13);
    job.steps_until(43, None);
    let recorded = job.recorded_to_its_end();
    let whole = job.ranks[0].facts(0).timeline.unwrap().threads.remove(0).finished;
    for until in (START + SECOND..job.latest())
        .step_by(4_345_678_901)
        .chain([START + 15 * SECOND, START + 30 * SECOND])
    {
        let since = until - 7 * SECOND;
        for last in [None, Some(0), Some(3)] {
            let sources = recorded.sources(Window::new(since, until));
            let ring = read_timelines(&sources, last, &mut |_: Notice| {}).next().unwrap().unwrap();
            let timeline = ring.timeline.unwrap();
            let key = |it: &Activity| {
                (it.name.clone(), it.start_unix_ns, it.collective.as_ref().map(|it| it.sequence))
            };
            let open =
                whole.iter().filter(|it| (it.start_unix_ns..it.end_unix_ns()).contains(&until));
            let ended = Vec::from_iter(
                whole.iter().filter(|it| (since..=until).contains(&it.end_unix_ns())).map(key),
            );
            let thread = &timeline.threads[0];
            assert_eq!(Vec::from_iter(thread.open.iter().map(key)), Vec::from_iter(open.map(key)));
            assert_eq!(
                Vec::from_iter(thread.finished.iter().map(key)),
                ended[ended.len().saturating_sub(last.unwrap_or(usize::MAX))..]
            );
            let entered =
                whole.iter().filter(|it| it.collective.is_some() && it.start_unix_ns <= until);
            assert_eq!(
                (ring.writer, timeline.end_unix_ns, timeline.groups[0].last_sequence),
                (WriterState::Alive, until, entered.count() as u64)
            );
        }
    }
}

#[test]
fn files_far_from_the_window_are_never_opened_and_a_damaged_one_in_it_is_an_error() {
    let (mut job, _) = with_slowdown(2, 0);
    job.steps_until(260, None);
    let recorded = job.recorded_to_its_end();
    let damage_outside = |kept: Window| {
        let files =
            recorded.files(|table, window| table != Table::Processes && !window.overlaps(kept));
        assert!(files.len() > 20);
        files.iter().for_each(|path| std::fs::write(path, "not Parquet").unwrap());
    };
    damage_outside(seconds(45, 125));
    check(&recorded.diagnose(seconds(60, 110)), Verdict::Slow, &[2], "load_batch");
    damage_outside(seconds(90, 115));
    let timelines = |window| {
        Vec::from_iter(read_timelines(&recorded.sources(window), None, &mut |_: Notice| {}))
    };
    assert_eq!(timelines(seconds(95, 110)).iter().filter(|it| it.is_ok()).count(), 4);

    assert!(
        matches!(&timelines(Window::ALL)[..], [Err(error)] if error.to_string().contains(".parquet: damaged"))
    );
    let found = recorded.runs(Window::ALL, &Options::new());
    assert!(found.runs.is_empty() && found.errors.len() == 1, "{found:#?}");
}

#[test]
fn rows_with_absurd_values_cause_no_panic_and_no_endless_search() {
    let mut job = Simulation::new(4, 2, 0, 1);
    job.steps_until(8, None);
    job.steps_until(22, Some(1));
    job.stall(3, "load_batch", 12);
    job.steps_until(40, None);
    job.finish();
    for seed in 0..6 {
        let mut random = Simulation::new(0, 1, 0, seed);
        let mut spoil = move |value: &mut u64| {
            let absurd = [0, 1, START, u64::MAX / 4, u64::MAX].get(random.below(60) as usize);
            *value = absurd.copied().unwrap_or(*value);
        };
        let recorded = job.record_with(&job.recorders(SECOND), |tables| {
            let mut times = Vec::new();
            let mut numbers = Vec::new();
            for row in tables
                .timeline
                .iter_mut()
                .chain(&mut tables.open_timeline)
                .step_by(seed as usize + 1)
            {
                numbers.extend(
                    row.start_unix_ns
                        .iter_mut()
                        .chain(&mut row.sequence)
                        .chain([&mut row.duration_ns]),
                );
            }
            for row in &mut tables.groups {
                numbers.extend([&mut row.last_sequence, &mut row.collectives, &mut row.total_ns]);
                times.push(&mut row.interval_start);
            }
            for row in &mut tables.kernels {
                numbers.extend([
                    &mut row.executions,
                    &mut row.total_ns,
                    &mut row.max_ns,
                    &mut row.p50_ns,
                ]);
                times.push(&mut row.interval_start);
            }
            for row in tables.status.iter_mut().chain(&mut tables.processes) {
                let own =
                    [&mut row.started_unix_ns, &mut row.seen_alive_unix_ns, &mut row.ended_unix_ns];
                numbers.extend(own.into_iter().flatten());
                times.push(&mut row.interval_start);
            }
            numbers.into_iter().for_each(&mut spoil);
            for time in times {
                let mut ns = time.unix_ns();
                spoil(&mut ns);
                *time = Timestamp::from_unix_ns(ns);
            }
            if seed % 3 == 0 {
                tables.groups.clear();
            }
        });
        for window in [Window::ALL, seconds(11, 33)] {
            let found = recorded.runs(window, &Options::new());
            assert!(found.errors.is_empty() && !found.runs.is_empty(), "{found:#?}");
            assert!(
                read_timelines(&recorded.sources(window), Some(5), &mut |_: Notice| {})
                    .all(|it| it.is_ok())
            );
        }
    }
}

#[test]
fn the_last_activities_of_a_long_recording_need_only_its_last_files() {
    let mut job = Simulation::new(1, 1, 0, 1);
    (0..100).for_each(|_| job.rank(0).work("early", Some(SECOND)));
    (0..60_000).for_each(|_| job.rank(0).work("late", Some(MILLISECOND)));
    let recorded = job.record(&job.recorders(SECOND));
    let early = recorded.files(|table, window| {
        table != Table::Processes && window.until_unix_ns < START + 90 * SECOND
    });
    early.iter().for_each(|path| std::fs::write(path, "not Parquet").unwrap());
    let sources = recorded.sources(Window::ALL);
    let ring = read_timelines(&sources, Some(2), &mut |_: Notice| {}).next().unwrap().unwrap();
    assert!(ring.notes().iter().any(|note| note.contains("was read back only to")));
    let ends = Vec::from_iter(
        ring.timeline.unwrap().threads[0].finished.iter().map(Activity::end_unix_ns),
    );
    assert_eq!(ends, [job.latest() - MILLISECOND, job.latest()]);

    let roster = replay::roster(&sources, recorded.path()).unwrap();
    let sightings = replay::sight(&roster[0].host, &[&roster[0]], Window::ALL).unwrap();
    let depth = Depth {
        since: 0,
        keep: Keep::ALL,
        last_with_devices: 0,
        most_held: 100,
        is_enough: &|_, _, _, _| false,
    };
    let refusal = replay::replay(&roster[0].host, &sightings, depth).err().unwrap();
    assert!(refusal.to_string().contains("choose a shorter window"), "{refusal}");
}
