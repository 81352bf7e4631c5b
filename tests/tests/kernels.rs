//! The kernel provider, inside its process.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ringtap_tests::{Scratch, dump, open};
use ringtap_writer::kernel::KernelMetrics;
use ringtap_writer::{KernelProvider, Kernels, Options};

fn kernels_with(options: Options) -> (Kernels, Scratch) {
    let scratch = Scratch::new();
    (Kernels::create(&options.path(scratch.path("ring"))).unwrap(), scratch)
}

fn kernels() -> (Kernels, Scratch) {
    kernels_with(Options::new())
}

fn execute(provider: &dyn KernelProvider, id: &str, ns: u64) {
    provider.record_execution_start(id, 0);
    provider.record_execution_end(id, ns, true);
}

fn is_empty(metrics: KernelMetrics) -> bool {
    let mut empty = KernelMetrics::default();
    empty.taken_at = metrics.taken_at;
    metrics == empty && metrics.success_rate() == 0.0 && metrics.messages_per_second() == 0.0
}

#[test]
fn each_record_changes_the_totals_and_emits_a_row() {
    let (kernels, scratch) = kernels();
    kernels.record_execution_start("matmul", 100);
    kernels.record_execution_end("matmul", 41_300, true);
    kernels.kernel("matmul").record(Duration::from_nanos(800), false);
    kernels.record_memory_allocation("matmul", 4096);
    kernels.record_memory_deallocation("matmul", 96);
    kernels.record_message_processed("matmul", 64);
    let rows = "category,event_name,value\nPERFORMANCE,matmul.started,1\n\
        PERFORMANCE,matmul.time_ns,41200\nPERFORMANCE,matmul.time_ns,800\nERROR,matmul.failed,1\n\
        MEMORY,matmul.alloc_bytes,4096\nMEMORY,matmul.free_bytes,96\nTRANSFER,matmul.msg_bytes,64\n";
    assert_eq!(dump(&scratch.path("ring"), &[]), rows);
    let found = kernels.metrics("matmul");
    assert_eq!(
        (found.executions, found.succeeded, found.failed, found.failure_rate()),
        (2, 1, 1, 0.5)
    );
    assert_eq!(
        (found.latency.min(), found.latency.mean(), found.latency.max()),
        (800, 21_000.0, 41_200)
    );
    assert_eq!(
        (found.bytes_in_use, found.peak_bytes, found.bytes_per_execution()),
        (4000, 4096, 2048.0)
    );
}

#[test]
fn rows_can_be_turned_off() {
    let (kernels, scratch) = kernels_with(Options::new().kernel_rows(false));
    execute(&kernels, "k", 5);
    assert_eq!(open(&scratch.path("ring")).status().unwrap().attempted, Some(0));
    assert_eq!(kernels.metrics("k").executions, 1);
}

#[test]
fn an_unknown_kernel_and_a_disabled_provider_give_empty_snapshots() {
    let (kernels, _scratch) = kernels();
    assert!(is_empty(kernels.metrics("unknown")) && is_empty(kernels.aggregated_metrics()));
    let disabled = Kernels::disabled();
    execute(&disabled, "k", 5);
    drop(disabled.kernel("k").start());
    disabled.reset_all_metrics();
    assert!(is_empty(disabled.metrics("k")) && is_empty(disabled.aggregated_metrics()));
}

#[test]
fn a_guard_counts_a_panic_as_a_failure_and_may_end_on_another_thread() {
    let (kernels, _scratch) = kernels();
    let kernel = kernels.kernel("k");
    let (outer, started) = (kernel.start().into_owned(), Instant::now());
    let failing = std::panic::catch_unwind(|| {
        let _timed = kernel.start();
        panic!("a kernel fails")
    });
    assert!(failing.is_err());
    kernel.start().finish(false);
    let (during, elapsed) = (kernels.metrics("k"), started.elapsed());
    std::thread::spawn(|| drop(outer)).join().unwrap();
    let after = kernels.metrics("k");
    assert_eq!([during.in_flight, during.failed, after.in_flight, after.succeeded], [1, 2, 0, 1]);
    assert!(u128::from(after.latency.max()) + 2000 >= elapsed.as_nanos());
}

#[test]
fn an_end_pairs_with_its_own_threads_oldest_start() {
    let (kernels, _scratch) = kernels();
    std::thread::scope(|scope| drop(scope.spawn(|| kernels.record_execution_start("k", 0))));
    [1000, 1010].into_iter().for_each(|at| kernels.record_execution_start("k", at));
    [1020, 1030].into_iter().for_each(|at| kernels.record_execution_end("k", at, true));
    let found = kernels.metrics("k");
    assert_eq!((found.latency.min(), found.latency.max(), found.in_flight), (20, 20, 1));
    kernels.record_execution_end("k", 5000, true);
    assert_eq!(kernels.metrics("k").latency.max(), 5000);
}

#[test]
fn anomalies_are_counted_and_wrap_nothing() {
    let (kernels, _scratch) = kernels();
    kernels.record_execution_end("k", 5, true);
    kernels.record_execution_start("k", 100);
    kernels.record_execution_end("k", 99, true);
    kernels.record_memory_allocation("k", 10);
    kernels.record_memory_deallocation("k", u64::MAX);
    let found = kernels.aggregated_metrics();
    assert_eq!([found.anomalies, found.executions, found.in_flight], [3, 0, 0]);
    assert_eq!([found.bytes_freed, found.bytes_in_use], [10, 0]);
    for _ in 0..2 {
        execute(&kernels, "k", u64::MAX);
        kernels.record_memory_allocation("k", u64::MAX);
    }
    let found = kernels.metrics("k");
    assert_eq!((found.latency.sum(), found.bytes_in_use), (u64::MAX.into(), u64::MAX));
}

#[test]
fn the_aggregate_is_weighted_merged_and_has_the_true_peak() {
    let (kernels, _scratch) = kernels();
    (0..98).for_each(|_| execute(&kernels, "quick", 10));
    (0..2).for_each(|_| execute(&kernels, "slow", 1_000_000));
    for (id, bytes) in [("quick", 100), ("slow", 70)] {
        kernels.record_memory_allocation(id, bytes);
        kernels.record_memory_deallocation(id, bytes - 10);
    }
    let all = kernels.aggregated_metrics();
    assert_eq!(
        (all.latency.mean(), all.latency.percentile(90.0), all.peak_bytes),
        (20_009.8, 10, 100)
    );
    assert!(all.latency.percentile(99.0).abs_diff(1_000_000) < 40_000);
}

#[test]
fn rates_are_over_wall_time() {
    let (kernels, _scratch) = kernels();
    let started = Instant::now();
    for id in ["a", "b"] {
        execute(&kernels, id, 3_600_000_000_000);
        (0..500).for_each(|_| kernels.record_message_processed(id, 1));
    }
    let all = kernels.aggregated_metrics();
    assert!(all.messages_per_second() >= 0.99 * 1000.0 / started.elapsed().as_secs_f64());
}

#[test]
fn a_reset_keeps_what_is_in_flight_and_held_and_shows_outside() {
    let (kernels, scratch) = kernels();
    ["a", "b"].into_iter().for_each(|id| execute(&kernels, id, 2000));
    kernels.record_execution_start("a", 0);
    kernels.record_memory_allocation("a", 100);
    kernels.record_memory_deallocation("a", 60);
    kernels.reset_metrics("a");
    kernels.record_execution_end("a", 7, true);
    let table = open(&scratch.path("ring")).kernels().unwrap().unwrap();
    let (found, ever) = (&table.kernels[0].metrics, table.kernels[0].lifetime);
    assert_eq!(
        [found.executions, found.latency.max(), found.anomalies, found.resets],
        [1, 7, 0, 1]
    );
    assert_eq!([found.bytes_allocated, found.bytes_in_use, found.peak_bytes], [0, 40, 40]);
    assert_eq!(
        (&ever.latency[..3], ever.total_ns, ever.bytes_allocated),
        (&[1, 1, 0][..], 2007, 100)
    );
    assert_eq!(table.aggregate().executions, 2);
    kernels.reset_all_metrics();
    assert_eq!(
        (kernels.aggregated_metrics().executions, kernels.aggregated_metrics().peak_bytes),
        (0, 40)
    );
}

#[test]
fn resets_while_others_record_corrupt_nothing() {
    let ((kernels, scratch), done) =
        (kernels_with(Options::new().kernel_rows(false)), AtomicBool::new(false));
    let (kernel, ring) = (kernels.kernel("k"), open(&scratch.path("ring")));
    let lifetime = || ring.kernels().unwrap().unwrap().kernels[0].lifetime;
    let record = || {
        let rounds = (0..).take_while(|_| !done.load(Relaxed)).inspect(|_| {
            kernel.record(Duration::from_nanos(7), false);
            kernel.record_message(3);
        });
        rounds.count() as u64
    };
    let (recorded, seen) = std::thread::scope(|scope| {
        let threads = [scope.spawn(record), scope.spawn(record)];
        let seen = Vec::from_iter(
            (0..300).map(|_| (kernels.reset_all_metrics(), lifetime().latency[0]).1),
        );
        done.store(true, Relaxed);
        (threads.map(|thread| thread.join().unwrap()).iter().sum::<u64>(), seen)
    });
    let (ever, last) = (lifetime(), kernels.metrics("k"));
    assert!(seen.is_sorted());
    assert_eq!([ever.latency[0], ever.failed, ever.messages], [recorded; 3]);
    assert_eq!([ever.total_ns, ever.message_bytes], [7 * recorded, 3 * recorded]);
    assert_eq!((last.latency.sum(), last.succeeded), (7 * u128::from(last.executions), 0));
    assert_eq!((last.message_bytes, last.resets), (3 * last.messages, 300));
}

#[test]
fn long_ids_stay_apart_and_the_table_maps_their_rows_back() {
    let (kernels, scratch) = kernels();
    let ids = ["a", "b"].map(|end| "_ZN7cutlass".repeat(93) + end);
    assert_eq!(ids[0].len(), 1024);
    ids.iter().zip([1, 2]).for_each(|(id, ns)| execute(&kernels, id, ns));
    let (table, rows) =
        (open(&scratch.path("ring")).kernels().unwrap().unwrap(), dump(&scratch.path("ring"), &[]));
    assert_ne!(table.kernels[0].row_name, table.kernels[1].row_name);
    for ((kernel, id), ns) in table.kernels.iter().zip(&ids).zip([1, 2]) {
        assert_eq!((&kernel.id, kernels.metrics(id).latency.sum()), (id, ns));
        assert!(rows.contains(&format!(",{}.time_ns,{ns}\n", kernel.row_name)));
    }
}

#[test]
fn kernels_past_the_limits_are_summed_under_one_entry() {
    let (kernels, scratch) = kernels_with(Options::new().max_kernels(2));
    [&"x".repeat(1025), "a", "b", "c", "d", "a"]
        .into_iter()
        .for_each(|id| execute(&kernels, id, 1));
    let table = open(&scratch.path("ring")).kernels().unwrap().unwrap();
    let found: Vec<_> =
        table.kernels.iter().map(|kernel| (&*kernel.id, kernel.metrics.executions)).collect();
    assert_eq!(found, [("(other)", 3), ("a", 2), ("b", 1)]);
}

#[test]
fn totals_from_eight_threads_are_exact() {
    let (kernels, _scratch) = kernels_with(Options::new().capacity(64));
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (kernels, handle) = (&kernels, kernels.kernel("handle"));
            scope.spawn(move || {
                for round in 0..5000 {
                    let id = ["a", "b", "c"][round as usize % 3];
                    kernels.record_execution_start(id, round);
                    kernels.record_memory_allocation(id, 10);
                    kernels.record_execution_end(id, round + thread, round % 5 != 0);
                    kernels.record_memory_deallocation(id, 10);
                    handle.record(Duration::from_nanos(2), true);
                    handle.record_message(3);
                }
            });
        }
    });
    let all = kernels.aggregated_metrics();
    assert_eq!([all.executions, all.failed, all.in_flight, all.anomalies], [80_000, 8000, 0, 0]);
    assert_eq!([all.bytes_freed, all.bytes_in_use, all.message_bytes], [400_000, 0, 120_000]);
    assert!(all.latency.sum() == 5000 * 28 + 80_000 && (10..=80).contains(&all.peak_bytes));
}
