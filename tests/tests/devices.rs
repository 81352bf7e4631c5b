//! Executions on devices keep their states, times and bytes through threads, laps, kills and forks.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use ringtap_reader::{Device, DeviceExecution, LaunchState, Timeline};
use ringtap_tests::tally::{Count, Tally};
use ringtap_tests::{
    Running, Scratch, Tmpfs, kernel, lane_usage, on_thread, open, thread_id, timeline, used_bytes,
    wait_until, workload,
};
use ringtap_writer::device::{Direction, Work, now_ns};
use ringtap_writer::{KernelProvider, Kernels, Options};

const SLOTS: u64 = 8192;
const MAX_OPEN: u64 = 4096;
const MAX_DEVICES: usize = 256;
const MILLISECOND: u64 = 1_000_000;

fn create(scratch: &Scratch) -> (Kernels, PathBuf) {
    let ring = scratch.path("ring");
    (Kernels::create(&Options::new().path(&ring)).unwrap(), ring)
}

fn only_device(ring: &Path) -> Device {
    let [device] = timeline(ring).devices.try_into().unwrap();
    device
}

/// Returns a line for each execution.
fn described(device: &Device) -> Vec<String> {
    let describe = |it: &DeviceExecution| {
        let direction = it.operation.direction().map_or("", Direction::name);
        let work = format!("{} {direction}", it.operation.name());
        let state = it.state.name();
        format!("{} on {}: {state}, {}, {} bytes", it.name, it.stream, work.trim(), it.bytes)
    };
    device.executions.iter().map(describe).collect()
}

/// Returns a kernel's executions, failures, time, bytes and unobserved launches on one device.
#[track_caller]
fn totals(device: &Device, id: &str) -> [u64; 5] {
    let it = device.kernels.iter().find(|it| &*it.name == id).expect("the device has the kernel");
    [it.executions, it.failed, it.total_ns, it.bytes, it.unobserved]
}

/// Returns how long after its launch an execution started.
fn wait_of(execution: &DeviceExecution) -> u64 {
    execution.start_unix_ns.unwrap() - execution.launched_unix_ns
}

/// Returns a time by which every launch so far has been made, once `ns` more have passed.
fn now_and_wait(ns: u64) -> u64 {
    let start_ns = now_ns();
    wait_until("the time has passed", || now_ns() > start_ns + ns);
    start_ns
}

#[test]
fn a_killed_process_shows_each_state_and_operation() {
    for max_lanes in ["64", "0"] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let writer =
            Running::start(workload("launches-hung", &ring).env("RINGTAP_MAX_LANES", max_lanes));
        writer.wait_for_stdout("hung\n");
        let pid = writer.id();
        writer.kill();

        let found = timeline(&ring);
        let [first, second] = &found.devices[..] else { panic!("{found:?}") };
        let expected = [
            "copy_host_to_device on 1: ok, copy host_to_device, 4096 bytes",
            "copy_device_to_host on 1: ok, copy device_to_host, 512 bytes",
            "copy_device_to_device on 1: ok, copy device_to_device, 256 bytes",
            "copy_peer_to_peer on 1: ok, copy peer_to_peer, 128 bytes",
            "copy_host_to_host on 1: ok, copy host_to_host, 64 bytes",
            "fill_memory on 1: ok, fill, 32 bytes",
            "_Z4gemmPKfPf on 0: ok, kernel, 0 bytes",
            "_Z4gemmPKfPf on 0: failed, kernel, 0 bytes",
            "spin on 0: running, kernel, 0 bytes",
            "_Z4gemmPKfPf on 0: launched, kernel, 0 bytes",
        ];
        assert_eq!(described(first), expected);
        let expected = [
            "too_large on 0: failed, kernel, 0 bytes",
            "forgotten on 0: unobserved, kernel, 0 bytes",
        ];
        assert_eq!(described(second), expected);
        assert_eq!((&*first.name, first.reports_starts, first.dropped), ("npu:0", true, 0));
        assert_eq!((&*second.name, second.reports_starts, second.dropped), ("npu:1", false, 3));
        let thread = (pid, if max_lanes == "0" { "" } else { "trainer" });
        assert!(first.executions.iter().all(|it| (it.thread.id, &*it.thread.name) == thread));

        let [.., running, queued] = &first.executions[..] else { panic!() };
        assert_eq!(running.end_unix_ns(), found.end_unix_ns);
        assert_eq!((queued.start_unix_ns, queued.duration_ns), (None, 0));
        assert_eq!((first.busy_ns - running.duration_ns, second.busy_ns), (41_000, 0));
        assert_eq!(totals(first, "_Z4gemmPKfPf"), [2, 1, 34_000, 0, 0]);
        assert_eq!(totals(first, "copy_host_to_device"), [1, 0, 1000, 4096, 0]);
        assert_eq!(totals(second, "too_large"), [1, 1, 0, 0, 0]);
        assert_eq!(totals(second, "forgotten"), [0, 0, 0, 0, 1]);

        let gemm = kernel(&ring, "_Z4gemmPKfPf").metrics;
        assert_eq!((gemm.executions, gemm.failed, gemm.in_flight), (2, 1, 1));
        assert_eq!(gemm.latency.sum(), 34_000);
        let fill = kernel(&ring, "fill_memory").metrics;
        assert_eq!((fill.executions, fill.messages, fill.message_bytes), (1, 1, 32));
        let forgotten = kernel(&ring, "forgotten").metrics;
        assert_eq!((forgotten.executions, forgotten.in_flight), (0, 0));
        assert_eq!(open(&ring).ending().unwrap().left_open, 3);
        let quickly = open(&ring).devices().unwrap();
        assert_eq!(described(&quickly[0]), described(first)[8..]);
        assert_eq!((&quickly[0].kernels, quickly[0].busy_ns), (&first.kernels, first.busy_ns));
    }
}

#[test]
fn a_launch_is_queued_then_runs_and_ends_on_any_thread() {
    let scratch = Scratch::new();
    let (kernels, ring) = create(&scratch);
    let read = || {
        let device = only_device(&ring);
        (device.executions[0].clone(), device.busy_ns, kernels.metrics("matmul").in_flight)
    };
    let mut launch = kernels.device("npu:0").launch(u32::MAX, "matmul");
    let (queued, busy_ns, in_flight) = read();
    assert_eq!((queued.state, queued.stream), (LaunchState::Launched, u32::MAX));
    assert_eq!((busy_ns, in_flight), (0, 1));

    now_and_wait(MILLISECOND);
    launch.running();
    now_and_wait(MILLISECOND);
    let (running, busy_ns, in_flight) = read();
    assert_eq!((running.state, busy_ns, in_flight), (LaunchState::Running, running.duration_ns, 1));
    assert!(wait_of(&running) >= MILLISECOND && running.duration_ns >= MILLISECOND / 2);

    now_and_wait(MILLISECOND);
    on_thread("callback", || launch.finish(true));
    let (ended, busy_ns, in_flight) = read();
    assert_eq!((ended.state, busy_ns, in_flight), (LaunchState::Succeeded, ended.duration_ns, 0));
    assert_eq!((wait_of(&ended), ended.thread.id), (wait_of(&running), thread_id()));
    assert!(ended.duration_ns > running.duration_ns);
    drop(kernels);
    assert_eq!(open(&ring).ending().unwrap().left_open, 0);
}

#[test]
fn only_work_that_succeeded_counts_its_bytes() {
    let scratch = Scratch::new();
    let (kernels, ring) = create(&scratch);
    let device = kernels.device("npu:0");
    let copy = |bytes| device.copy(0, Direction::DeviceToHost, bytes);
    copy(1).finish_between(0, 0, true);
    copy(2).finish_between(0, 0, false);
    copy(4).refuse();
    let mut dropped = copy(8);
    dropped.running();
    drop(dropped);

    let found = only_device(&ring);
    assert_eq!(totals(&found, "copy_device_to_host"), [3, 2, 0, 1, 1]);
    assert_eq!(Vec::from_iter(found.executions.iter().map(|it| it.bytes)), [1, 2, 4, 8]);
    assert_eq!((found.busy_ns, found.executions[3].duration_ns), (0, 0));
    let metrics = kernel(&ring, "copy_device_to_host").metrics;
    assert_eq!((metrics.executions, metrics.messages, metrics.message_bytes), (3, 1, 1));
}

#[test]
fn each_device_has_its_own_memory_totals() {
    let scratch = Scratch::new();
    let (kernels, ring) = create(&scratch);
    kernels.device("npu:0").record_allocation(100);
    kernels.device("npu:1").record_allocation(7);
    kernels.device("npu:0").record_allocation(50);
    kernels.device("npu:0").record_deallocation(100);
    let first = kernel(&ring, "npu:0 memory").metrics;
    assert_eq!((first.bytes_allocated, first.bytes_in_use, first.peak_bytes), (150, 50, 150));
    assert_eq!(kernel(&ring, "npu:1 memory").metrics.bytes_in_use, 7);
    assert_eq!(timeline(&ring).devices.len(), 2);
}

#[test]
fn a_devices_times_are_put_on_the_hosts_clock() {
    for device_now_ns in [0, 1_800_000_000 * 1_000_000_000, u64::MAX - 10 * MILLISECOND] {
        let scratch = Scratch::new();
        let (kernels, ring) = create(&scratch);
        let device = kernels.device("npu:0");
        let mut launch = device.launch(0, "matmul");
        let least_wait = now_ns() - launch.launched_ns() + MILLISECOND;
        device.clone().align_clock(device_now_ns);
        let most_wait = now_and_wait(5 * MILLISECOND) - launch.launched_ns() + MILLISECOND;

        let start_ns = device_now_ns + MILLISECOND;
        launch.running_since(start_ns);
        let wait = wait_of(&only_device(&ring).executions[0]);
        assert!((least_wait..=most_wait).contains(&wait), "{wait}");
        launch.finish_between(start_ns, start_ns + 1234, true);
        let ended = &only_device(&ring).executions[0];
        assert_eq!((wait_of(ended), ended.duration_ns), (wait, 1234));
    }
}

#[test]
fn a_wrong_clock_moves_an_execution_and_keeps_its_duration() {
    const HOUR: u64 = 3_600_000 * MILLISECOND;
    let scratch = Scratch::new();
    let (kernels, ring) = create(&scratch);
    let device = kernels.device("npu:0");
    let [early, late, backwards, endless] = [(); 4].map(|()| device.launch(0, "matmul"));
    let launched_ns = late.launched_ns();
    now_and_wait(MILLISECOND);
    early.finish_between(1, 1001, true);
    let before_ns = now_ns();
    late.finish_between(before_ns + HOUR, before_ns + HOUR + 2000, true);
    let ended_after = before_ns - launched_ns..=now_ns() - launched_ns;
    backwards.finish_between(before_ns, before_ns - 1, true);
    endless.finish_between(0, u64::MAX, true);

    let found = only_device(&ring).executions;
    assert_eq!((wait_of(&found[0]), found[0].duration_ns), (0, 1000));
    assert!(ended_after.contains(&(wait_of(&found[1]) + 2000)), "{found:?}");
    assert_eq!((found[1].duration_ns, found[2].duration_ns), (2000, 0));
    // Nothing ends in the future, or lasts longer than the host has been up.
    let since_launch = found[3].end_unix_ns() - found[1].launched_unix_ns;
    assert!((*ended_after.start()..=now_ns() - launched_ns).contains(&since_launch));
    assert!((before_ns - 1..now_ns()).contains(&found[3].duration_ns));
}

#[test]
fn executions_that_overlap_are_busy_once_whichever_ends_first() {
    let scratch = Scratch::new();
    let (kernels, ring) = create(&scratch);
    let device = kernels.device("npu:0");
    let times = [(700, 800), (100, 300), (200, 500), (250, 260), (500, 600)];
    let launches = Vec::from_iter((0..5).map(|stream| device.launch(stream, "matmul")));
    let zero_ns = now_and_wait(MILLISECOND);
    for (launch, (start, end)) in launches.into_iter().zip(times) {
        launch.finish_between(zero_ns + start, zero_ns + end, true);
    }
    device.record_work(7, Work::Kernel("in a graph"), zero_ns + 750, zero_ns + 900);

    let found = only_device(&ring);
    assert_eq!((found.busy_ns, found.busy_until_unix_ns - found.busy_since_unix_ns), (700, 800));
    assert_eq!(Some(found.busy_since_unix_ns), found.executions[1].start_unix_ns);
    assert_eq!(totals(&found, "matmul"), [5, 0, 710, 0, 0]);
    let unseen = &found.executions[5];
    assert_eq!((unseen.thread.id, wait_of(unseen), unseen.duration_ns), (0, 0, 150));
    assert_eq!(unseen.end_unix_ns(), found.busy_until_unix_ns);
}

#[test]
fn a_reset_leaves_the_devices_totals_and_the_open_launches() {
    let scratch = Scratch::new();
    let (kernels, ring) = create(&scratch);
    let device = kernels.device("npu:0");
    device.fill(0, 8).finish_between(0, 10, true);
    let across = device.fill(0, 16);
    kernels.reset_all_metrics();
    let metrics = kernel(&ring, "fill_memory").metrics;
    assert_eq!((metrics.executions, metrics.in_flight), (0, 1));
    across.finish_between(0, 20, true);
    let metrics = kernel(&ring, "fill_memory").metrics;
    assert_eq!((metrics.executions, metrics.in_flight, metrics.message_bytes), (1, 0, 16));
    assert_eq!(totals(&only_device(&ring), "fill_memory"), [2, 0, 30, 24, 0]);
}

#[test]
fn threads_that_share_devices_lose_nothing() {
    const THREADS: u32 = 8;
    const EACH: u64 = 900;
    let scratch = Scratch::new();
    let (kernels, ring) = create(&scratch);
    let work = |stream: u32| {
        let device = kernels.device(["even", "odd"][stream as usize % 2]);
        for bytes in 0..EACH {
            let launch = device.fill(stream, bytes);
            match bytes % 3 {
                2 => drop(launch),
                outcome => launch.finish_between(0, 5, outcome == 0),
            }
        }
        thread_id()
    };
    let ids = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|it| scope.spawn(move || work(it))));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    // Closing the ring frees its pages of zeroes, the table's last ones among them.
    drop(kernels);
    let used = used_bytes(&ring);

    let found = timeline(&ring);
    let third = u64::from(THREADS / 2) * EACH / 3;
    let bytes = u64::from(THREADS / 2) * (0..EACH).step_by(3).sum::<u64>();
    for (stream, id) in (0..THREADS).zip(ids) {
        let name = ["even", "odd"][stream as usize % 2];
        let device = found.devices.iter().find(|it| it.name == name).unwrap();
        assert_eq!(totals(device, "fill_memory"), [2 * third, third, 10 * third, bytes, third]);
        let own = Vec::from_iter(device.executions.iter().filter(|it| it.stream == stream));
        assert!(own.iter().map(|it| it.bytes).eq(0..EACH));
        for it in own {
            let state = ["ok", "failed", "unobserved"][it.bytes as usize % 3];
            assert_eq!((it.state.name(), it.thread.id), (state, id));
        }
    }
    let metrics = kernel(&ring, "fill_memory").metrics;
    assert_eq!((metrics.executions, metrics.failed, metrics.in_flight), (4 * third, 2 * third, 0));
    assert_eq!((found.devices.len(), found.launches_overwritten, found.launches_missed), (2, 0, 0));
    assert_eq!(open(&ring).devices().unwrap().len(), 2);
    assert_eq!(used_bytes(&ring), used);
}

#[test]
fn an_open_launch_stays_while_the_table_laps() {
    const LATER: u64 = 3 * SLOTS;
    let scratch = Scratch::new();
    let (kernels, ring) = create(&scratch);
    let device = kernels.device("npu:0");
    let _stuck = device.fill(0, 0);
    (1..=LATER).for_each(|bytes| device.fill(1, bytes).finish(true));

    let found = timeline(&ring);
    let kept = found.devices[0].executions.iter().map(|it| (it.bytes, it.state.is_open()));
    let newest = (LATER + 2 - SLOTS..=LATER).map(|bytes| (bytes, false));
    assert!(kept.eq([(0, true)].into_iter().chain(newest)));
    assert_eq!(found.launches_overwritten, LATER + 1 - SLOTS);
    assert_eq!(totals(&found.devices[0], "fill_memory")[0], LATER);
}

#[test]
fn too_many_open_launches_are_counted_and_stay_in_the_totals() {
    let scratch = Scratch::new();
    let (kernels, ring) = create(&scratch);
    let device = kernels.device("npu:0");
    let launches = Vec::from_iter((0..MAX_OPEN + 5).map(|_| device.launch(0, "matmul")));
    let found = timeline(&ring);
    assert_eq!((found.devices[0].executions.len() as u64, found.launches_missed), (MAX_OPEN, 5));
    assert_eq!(found.open_without_thread, Some(BTreeMap::from([("matmul".into(), 5)])));
    assert_eq!(kernel(&ring, "matmul").metrics.in_flight, MAX_OPEN + 5);

    launches.into_iter().for_each(|launch| launch.finish_between(0, 1, true));
    device.launch(0, "next").finish(true);
    let found = only_device(&ring);
    assert_eq!(described(&found).last().unwrap(), "next on 0: ok, kernel, 0 bytes");
    assert_eq!(totals(&found, "matmul"), [MAX_OPEN + 5, 0, MAX_OPEN + 5, 0, 0]);
    let metrics = kernel(&ring, "matmul").metrics;
    assert_eq!((metrics.executions, metrics.in_flight), (MAX_OPEN + 5, 0));
}

#[test]
fn a_launch_that_found_no_room_gets_a_slot_once_it_runs() {
    let scratch = Scratch::new();
    let (kernels, ring) = create(&scratch);
    let device = kernels.device("npu:0");
    let ahead = Vec::from_iter((0..MAX_OPEN).map(|_| device.launch(0, "matmul")));
    let mut last = device.launch(0, "stuck");
    ahead.into_iter().for_each(|launch| launch.finish(true));
    last.running();

    let found = timeline(&ring);
    assert_eq!(
        described(&found.devices[0]).last().unwrap(),
        "stuck on 0: running, kernel, 0 bytes"
    );
    assert_eq!((found.launches_missed, kernel(&ring, "stuck").metrics.in_flight), (0, 1));
    last.finish(true);
    assert_eq!(kernel(&ring, "stuck").metrics.in_flight, 0);
}

#[test]
fn devices_names_and_kernels_have_limits() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = Kernels::create(&Options::new().path(&ring).max_kernels(3)).unwrap();
    let long = kernels.device(&format!("x{}", "é".repeat(40)));
    for id in ["a", "b"] {
        long.launch(0, &format!("{}{id}", "é".repeat(600))).finish(true);
    }
    for number in 0..MAX_DEVICES {
        kernels.device(&number.to_string()).launch(0, "matmul").finish(true);
    }
    long.launch(0, "one too many").finish(true);

    let found = timeline(&ring);
    assert_eq!((found.devices.len(), found.launches_missed), (MAX_DEVICES, 1));
    assert_eq!(kernel(&ring, "matmul").metrics.executions, MAX_DEVICES as u64);
    assert_eq!(found.devices[0].name, format!("x{}", "é".repeat(31)));
    let [a, b, other] = &found.devices[0].kernels[..] else { panic!() };
    assert!(a.name != b.name && a.name.len() <= 1024 && a.name.starts_with(&"é".repeat(500)));
    assert_eq!((&*other.name, other.executions), ("(other)", 1));
}

#[test]
fn a_disabled_device_records_nothing() {
    let device = Kernels::disabled().device("npu:0");
    device.align_clock(1);
    device.record_allocation(1);
    let mut launch = device.launch(0, "matmul");
    launch.running();
    assert_eq!(launch.launched_ns(), 0);
    launch.finish_between(1, 2, true);
}

#[test]
fn a_full_file_system_costs_detail_and_no_kernel_total() {
    const EACH_ROUND: u64 = 12_000;
    for when in ["early", "late"] {
        let Some(shm) = Tmpfs::new("16m") else { return };
        let ring = shm.path("rings/ring");
        let mut writer = Running::start(workload("launches-without-room", &ring).arg(when));
        writer.wait_for_stdout("ready\n");
        shm.fill();
        writer.send("full\n");
        writer.wait_for_stdout("full\n");
        std::fs::remove_file(shm.path("tensors")).unwrap();
        writer.send("emptied\n");
        writer.finish().success();

        let all = open(&ring).kernels().unwrap().unwrap().aggregate();
        assert_eq!((all.executions, all.in_flight), (2 * EACH_ROUND, 0));
        let found = timeline(&ring);
        let stored = found.devices.iter().map(|it| it.executions.len() as u64).sum::<u64>();
        assert_eq!(stored + found.launches_overwritten + found.launches_missed, 2 * EACH_ROUND);
        assert_eq!(found.launches_missed > 0, when == "late");
        let tallies = found.devices.iter().flat_map(|it| &it.kernels);
        assert!((1..2 * EACH_ROUND).contains(&tallies.map(|it| it.executions).sum()));
        assert!(lane_usage(&ring).is_out_of_room_for_names);
    }
}

/// Checks what the workload `launches-busy` has left, and returns the fills that it has stored.
#[track_caller]
fn check_busy(found: &Timeline) -> &[DeviceExecution] {
    let [stuck, fills @ ..] = &found.devices[0].executions[..] else { panic!() };
    assert_eq!((&*stuck.name, stuck.state), ("stuck", LaunchState::Running));
    let mut seen = HashSet::new();
    for it in fills {
        let number = it.bytes / 3;
        assert!(seen.insert(it.bytes) && it.bytes % 3 == u64::from(it.stream), "{it:?}");
        assert_eq!(it.start_unix_ns.is_none(), it.state == LaunchState::Launched, "{it:?}");
        let ended = (it.state == LaunchState::Failed, it.duration_ns);
        assert!(it.state.is_open() || ended == (number % 5 == 0, number % 100), "{it:?}");
    }
    assert_eq!(found.launches_missed, 0);
    fills
}

fn start_busy(scratch: &Scratch, at_least: u64) -> (Running, Tally) {
    let tally = Tally::open(&scratch.path("tally"));
    let mut command = workload("launches-busy", &scratch.path("ring"));
    let writer = Running::start(command.arg(scratch.path("tally")));
    wait_until("the writer has worked", || *tally.range(Count::GuardsEnded).start() >= at_least);
    (writer, tally)
}

#[test]
fn a_kill_at_any_moment_leaves_whole_launches() {
    let kills = std::env::var("KILLS").map_or(8, |kills| kills.parse().unwrap());
    for round in 0..kills {
        let scratch = Scratch::new();
        let (writer, tally) = start_busy(&scratch, 1 + round * 1657 % (2 * SLOTS));
        writer.kill();
        let found = timeline(&scratch.path("ring"));
        let fills = check_busy(&found);

        // Each of the three threads may have been killed while it replaced a slot's launch.
        let started = tally.range(Count::GuardsStarted);
        assert!(started.contains(&(fills.len() as u64 + found.launches_overwritten)));
        assert!(fills.len() as u64 >= (SLOTS - 4).min(*started.start()));
        let ended = tally.range(Count::GuardsEnded);
        let metrics = kernel(&scratch.path("ring"), "fill_memory").metrics;
        assert!(ended.contains(&metrics.executions));
        assert!(ended.contains(&totals(&found.devices[0], "fill_memory")[0]));
        assert!(metrics.executions + metrics.in_flight >= *started.start());
        assert!(metrics.in_flight <= started.end() - ended.start());
    }
}

#[test]
fn a_busy_ring_and_its_snapshots_have_whole_launches() {
    let scratch = Scratch::new();
    let (_writer, tally) = start_busy(&scratch, 2 * SLOTS);
    let ring = open(&scratch.path("ring"));
    for _ in 0..3 {
        let before = *tally.range(Count::GuardsEnded).start();
        ring.snapshot(&File::create(scratch.path("copy")).unwrap()).unwrap();
        for found in [timeline(&scratch.path("copy")), ring.timeline().unwrap().unwrap()] {
            let after = *tally.range(Count::GuardsEnded).end();
            assert!(check_busy(&found).len() as u64 > SLOTS / 2);
            assert!((before..=after).contains(&totals(&found.devices[0], "fill_memory")[0]));
        }
    }
}

#[test]
fn a_forked_child_leaves_its_parents_devices_alone() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let parent = Running::start(&mut workload("launches-fork", &ring));
    parent.wait_for_stdout("done\n");
    let child = parent.stdout().lines().next().unwrap().to_owned();
    parent.kill();

    let device = only_device(&ring);
    let mut lines = described(&device);
    lines.retain(|line| line != "fill_memory on 0: ok, fill, 0 bytes");
    assert_eq!(
        lines,
        ["before on 0: launched, kernel, 0 bytes", "after on 0: ok, kernel, 0 bytes"]
    );
    let all = open(&ring).kernels().unwrap().unwrap().aggregate();
    assert_eq!((all.failed, all.message_bytes, all.bytes_allocated), (0, 0, 0));
    assert!(!device.reports_starts);
    assert_eq!(scratch.names(), ["ring".into(), format!("ring-{child}")]);
    let own = only_device(&scratch.path(format!("ring-{child}")));
    assert_eq!(described(&own), ["own on 0: ok, kernel, 0 bytes"]);
}
