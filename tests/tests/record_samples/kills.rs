//! Exact counts under load, whichever of the recorder and the writer is killed.

use std::collections::BTreeMap;
use std::path::Path;

use ringtap_recording::{DEVICE_EXECUTION, KernelRow, LossRow, Tables};
use ringtap_tests::tally::{Count, Tally};
use ringtap_tests::{Running, lifetime_count, open, wait_until, workload};
use rustix::process::Signal;

use crate::load::{Load, assert_distinct, cramped, create};
use crate::{Host, OF_THREADS, count, lost};

/// Checks that each kernel's rows add up to the ring's lifetime totals.
#[track_caller]
pub fn assert_kernels_add_up(tables: &Tables, ring: &Path) {
    let kernels = open(ring).kernels().unwrap().unwrap_or_default().kernels;
    for kernel in &kernels {
        let rows = Vec::from_iter(tables.kernels.iter().filter(|row| *row.kernel == kernel.id));
        let sum = |column: fn(&KernelRow) -> u64| rows.iter().copied().map(column).sum::<u64>();
        let lifetime = &kernel.lifetime;
        assert_eq!(sum(|row| row.executions), lifetime_count(kernel), "{}", kernel.id);
        assert_eq!(sum(|row| row.bucket_counts.iter().sum()), lifetime_count(kernel));
        assert_eq!(sum(|row| row.total_ns), lifetime.total_ns, "{}", kernel.id);
        assert_eq!(sum(|row| row.failed), lifetime.failed.min(lifetime_count(kernel)));
        assert_eq!(sum(|row| row.messages), lifetime.messages);
        assert_eq!(sum(|row| row.message_bytes), lifetime.message_bytes);
        assert_eq!(sum(|row| row.bytes_allocated), lifetime.bytes_allocated);
        assert_eq!(sum(|row| row.bytes_freed), lifetime.bytes_freed);
        assert_eq!(rows.last().unwrap().in_flight, kernel.metrics.in_flight);
    }
}

#[test]
fn everything_is_recorded_once_or_counted_through_kills_of_the_recorder() {
    let host = Host::new();
    let load = Load::new(create(&host.ring("ring"), cramped));
    // This overflows every log and table before the first poll.
    load.burst(2100);
    for turn in 0..4 {
        let recorder = host.start();
        load.burst(10 + 30 * turn);
        load.reset();
        load.burst(5);
        if turn % 2 == 0 {
            host.wait_for_an_interval();
        }
        load.burst(5);
        recorder.kill();
        load.burst(20);
    }
    let rounds = load.rounds();
    drop(load);
    host.record_once();

    let tables = host.tables();
    assert_eq!(
        count(&tables, OF_THREADS) + lost(&tables, LossRow::TIMELINE),
        Load::ACTIVITIES * rounds
    );
    assert_eq!(count(&tables, &["collective"]) + lost(&tables, LossRow::COLLECTIVES), rounds);
    assert_eq!(
        count(&tables, &[DEVICE_EXECUTION]) + lost(&tables, LossRow::DEVICE_EXECUTIONS),
        rounds
    );
    assert_eq!(tables.spans.len() as u64 + lost(&tables, LossRow::SPANS), rounds);
    for what in
        [LossRow::TIMELINE, LossRow::COLLECTIVES, LossRow::DEVICE_EXECUTIONS, LossRow::SPANS]
    {
        assert!((1..Load::ACTIVITIES * rounds).contains(&lost(&tables, what)), "{what}");
    }

    let of_kind = |kind: &'static str| tables.timeline.iter().filter(move |row| &*row.kind == kind);
    assert_distinct(of_kind("value").map(|row| row.value.unwrap() as u64));
    assert_distinct(of_kind("collective").map(|row| row.bytes));
    assert_distinct(of_kind(DEVICE_EXECUTION).map(|row| row.bytes));
    assert_distinct(tables.spans.iter().map(|row| &row.attributes));
    assert!(of_kind("mark").all(|row| &*row.thread_name == "worker"));

    assert_kernels_add_up(&tables, &host.ring("ring"));
    let steps = tables.kernels.iter().filter(|row| &*row.kernel == "step");
    assert_eq!(steps.map(|row| row.executions).sum::<u64>(), rounds);
    let fills = |column: fn(&_) -> u64| tables.device_kernels.iter().map(column).sum::<u64>();
    assert_eq!(fills(|row| row.executions), rounds);
    assert_eq!(fills(|row| row.bytes), (0..rounds).sum::<u64>());
    let groups = |column: fn(&_) -> u64| tables.groups.iter().map(column).sum::<u64>();
    assert_eq!(groups(|row| row.collectives), count(&tables, &["collective"]));
    assert_eq!(
        groups(|row| row.total_ns),
        of_kind("collective").map(|row| row.duration_ns).sum::<u64>()
    );
    assert_eq!(tables.groups.last().unwrap().last_sequence, rounds);

    let writers = Vec::from_iter(tables.processes.iter().map(|row| &*row.writer));
    assert_eq!(writers, ["alive", "exited"]);
    assert!(tables.status.windows(2).all(|it| it[1].interval_start == it[0].observed_at));
}

/// Records a busy workload, and kills it once it has ended this many guards.
fn record_until_killed(scenario: &str, arguments: &[&str], guards: u64) -> (Host, Tally, Tables) {
    let host = Host::new();
    let path = host.0.path("tally");
    let tally = Tally::open(&path);
    let mut command = workload(scenario, &host.ring("ring"));
    command.arg(&path).args(arguments).env("RINGTAP_KERNEL_ROWS", "off");
    let writer = Running::start(command.env("RINGTAP_TIMELINE_RECORDS", "64"));
    wait_until("the writer has begun", || *tally.range(Count::GuardsEnded).start() > 0);
    // The recorder's first interval finds each thread stopped at some step of its own.
    writer.signal(Signal::STOP);
    let recorder = host.start();
    writer.signal(Signal::CONT);
    let target = tally.range(Count::GuardsEnded).start() + guards;
    wait_until("the writer is busy", || *tally.range(Count::GuardsEnded).start() >= target);
    writer.kill();
    host.wait_for_status(|row| &*row.writer == "crashed");
    recorder.terminate().success();
    let tables = host.tables();
    assert_kernels_add_up(&tables, &host.ring("ring"));
    (host, tally, tables)
}

#[test]
fn the_collectives_of_a_writer_that_is_killed_are_exact() {
    let (_host, tally, tables) = record_until_killed("groups-busy", &[], 10_000);
    let recorded = count(&tables, &["collective"]);
    let ended = tally.range(Count::GuardsEnded);
    // The writer may have been killed after a collective had its number, and before it had its slot.
    let numbered = *ended.start()..=*tally.range(Count::GuardsStarted).end();
    assert!(numbered.contains(&(recorded + lost(&tables, LossRow::COLLECTIVES))));
    assert!(ended.contains(&(count(&tables, OF_THREADS) + lost(&tables, LossRow::TIMELINE))));
    assert_distinct(
        tables.timeline.iter().map(|row| (row.thread_id, row.start_unix_ns, row.bytes)),
    );
    let mut sequences = BTreeMap::<_, Vec<_>>::new();
    for row in tables.timeline.iter().filter(|row| row.sequence.is_some()) {
        let group: u64 = row.group_name.as_ref().unwrap().parse().unwrap();
        let sequence = row.sequence.unwrap();
        assert_eq!(row.bytes, Some(3 * sequence + group));
        assert_eq!(&*row.status == "failed", sequence.is_multiple_of(5));
        sequences.entry(group).or_default().push(sequence);
    }
    sequences.into_values().for_each(assert_distinct);
    let stuck = tables.open_timeline.iter().filter(|row| &*row.name == "barrier");
    assert!(stuck.clone().all(|row| &*row.kind == "collective"));
    assert_eq!(stuck.clone().next_back().unwrap().observed_at, tables.processes[1].observed_at);
    assert_distinct(stuck.map(|row| row.observed_at));
}

#[test]
fn the_launches_of_a_writer_that_is_killed_are_exact() {
    let (_host, tally, tables) = record_until_killed("launches-busy", &[], 20_000);
    let numbered =
        *tally.range(Count::GuardsEnded).start()..=*tally.range(Count::GuardsStarted).end();
    let recorded = count(&tables, &[DEVICE_EXECUTION]);
    assert!(numbered.contains(&(recorded + lost(&tables, LossRow::DEVICE_EXECUTIONS))));
    assert_distinct(tables.timeline.iter().map(|row| row.bytes));
    for row in &tables.timeline {
        let number = row.bytes.unwrap() / 3;
        assert_eq!(row.bytes.unwrap() % 3, u64::from(row.stream.unwrap()));
        assert_eq!(&*row.status == "failed", number.is_multiple_of(5));
    }
    let stuck = tables.open_timeline.iter().rfind(|row| &*row.name == "stuck").unwrap();
    assert_eq!((&*stuck.status, stuck.observed_at), ("running", tables.processes[1].observed_at));
}

#[test]
fn totals_are_exact_through_resets_signals_and_threads_that_come_and_go() {
    let arguments = ["1000000", "signals", "handovers", "resets"];
    let (_host, tally, tables) = record_until_killed("churn", &arguments, 10_000);
    let recorded = tables.kernels.iter().filter(|row| &*row.kernel == "recorded");
    assert!(
        tally.range(Count::Executions).contains(&recorded.clone().map(|row| row.executions).sum())
    );
    assert!(tally.range(Count::TotalNs).contains(&recorded.map(|row| row.total_ns).sum()));
    let timed = count(&tables, OF_THREADS) + lost(&tables, LossRow::TIMELINE);
    // A thread that was killed between counting a name's record and logging it hides one loss.
    let ended = tally.range(Count::GuardsEnded);
    assert!((ended.start().saturating_sub(64)..=*ended.end()).contains(&timed));
}
