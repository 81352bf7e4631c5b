//! Recording in lanes never harms the workload.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ringtap_core::dead_ring::recognize;
use ringtap_core::extension::Section;
use ringtap_core::heap::names::NameWord;
use ringtap_core::heap::{BLOCK, BLOCK_WORDS, Heap, copy_reserved, follow};
use ringtap_core::kernels::EntryWord;
use ringtap_core::lanes::HEADER_WORDS;
use ringtap_core::lanes::open::{SEGMENT_END, SLOT_WORDS, segment_words};
use ringtap_tests::{
    Running, Scratch, Tmpfs, cannot_run, kernel, lane_usage, lifetime_count, open, run, wait_until,
    workload,
};
use ringtap_writer::{KernelProvider, Kernels, Options};

#[test]
fn a_prepared_thread_makes_no_allocation_and_no_system_call() {
    const ROUNDS: u64 = 2000;
    for (name, lanes, max_lanes) in
        [("ring", "off", 64), ("ring", "on", 64), ("ring", "on", 1), ("global", "on", 64)]
    {
        let scratch = Scratch::new();
        let ring = scratch.path(name);
        let mut command = workload("prepared", &ring);
        command.arg(name).env("RINGTAP_LANES", lanes).current_dir(scratch.dir());
        if run(command.env("RINGTAP_MAX_LANES", max_lanes.to_string())).success() != "sealed\n" {
            cannot_run("a seccomp filter is refused, so only allocations were counted");
        }
        for id in ["recorded", "timed"] {
            assert_eq!(lifetime_count(&kernel(&ring, id)), ROUNDS);
        }
        let guards = kernel(&ring, "open").metrics;
        assert_eq!((guards.in_flight, guards.executions, guards.resets), (1000, 1000, 5));
        let shown = open(&ring).open_executions().unwrap().len();
        assert_eq!(shown, if max_lanes == 1 { 0 } else { 1000 }, "{name}, lanes {lanes}");
    }
}

#[test]
fn a_threads_first_record_allocates_nothing_so_a_signal_handler_may_make_it() {
    for max_lanes in [1, 2] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let mut command = workload("first-record", &ring);
        run(command.env("RINGTAP_LANES", "on").env("RINGTAP_MAX_LANES", max_lanes.to_string()))
            .success();
        let usage = lane_usage(&ring);
        assert_eq!((usage.lanes, usage.shared_executions), (max_lanes, 0));
        assert_eq!(kernel(&ring, "k").metrics.executions, 2);
    }
}

/// Returns the offsets of the words in the heap that are in use, and of the words after them.
fn busy_words(file: &File) -> Vec<u64> {
    let section = recognize(file).unwrap().unwrap().section(Section::HEAP).unwrap();
    let copy = copy_reserved(file, section).unwrap();
    let offsets = (section.offset..).step_by(8).zip(copy.words());
    // Cursors, links and counts are small numbers, unlike most of what is in the logs.
    let small = offsets.filter(|(_, word)| (1..1 << 24).contains(&follow(word)));
    small.flat_map(|(offset, _)| [offset, offset + 8]).collect()
}

fn scribble_over_a_hot_writer(ring: &Path, seed: u64, after_opening: impl FnOnce()) {
    let mut command = workload("hot", ring);
    command.env("RINGTAP_MODE", ["drop", "overwrite"][seed as usize % 2]).envs([
        ("RINGTAP_LANES", "on"),
        ("RINGTAP_LANE_ROWS", "8"),
        ("RINGTAP_MAX_LANES", ["2", "64"][seed as usize / 2 % 2]),
        ("RINGTAP_TIMELINE_RECORDS", "16"),
        ("RINGTAP_SPAN_LOG", "64K"),
    ]);
    let writer = Running::start(command.current_dir("/"));
    writer.wait_for_stdout("running\n");
    after_opening();
    let file = File::options().read(true).write(true).open(ring).unwrap();
    let words = busy_words(&file);
    let mut noise = seed;
    for _ in 0..50_000 {
        noise = noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let small = noise >> 61;
        let block = noise >> 46;
        let values = [0, small, block, block | 1 << 63, noise, u64::MAX - small, (1 << 63) - small];
        let value = values[(noise >> 20) as usize % values.len()];
        let offset = words[(noise >> 30) as usize % words.len()];
        file.write_all_at(&value.to_le_bytes(), offset).unwrap();
    }
    assert_eq!(writer.finish().success(), "running\nfinished\n", "seed {seed}");
}

#[test]
fn a_writer_finishes_while_another_process_scribbles_over_its_heap() {
    for seed in 0..8 {
        let scratch = Scratch::new();
        scribble_over_a_hot_writer(&scratch.path("ring"), seed, || {});
    }
}

#[test]
fn a_scribbled_link_into_a_hole_raises_no_sigbus_on_a_full_file_system() {
    for seed in 0..4 {
        let Some(shm) = Tmpfs::new("32m") else { return };
        scribble_over_a_hot_writer(&shm.path("rings/ring"), seed, || shm.fill());
    }
}

#[test]
fn open_executions_stay_in_their_segment_if_its_end_is_erased() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = Kernels::create(&Options::new().path(&ring).kernel_rows(false)).unwrap();
    let kernel = kernels.kernel("k");
    let file = File::options().read(true).write(true).open(&ring).unwrap();
    let section = recognize(&file).unwrap().unwrap().section(Section::HEAP).unwrap();
    let copy = copy_reserved(&file, section).unwrap();
    let lane = follow(Heap::open(copy.words()).unwrap().lane_link(0).unwrap()) as usize;
    let end = lane * BLOCK_WORDS + HEADER_WORDS + segment_words(0) - SLOT_WORDS;
    assert_eq!(follow(&copy.words()[end]), SEGMENT_END);
    file.write_all_at(&[0; 8], section.offset + end as u64 * 8).unwrap();
    // These would cover all of the heap that has pages.
    let count = copy.words().len() / SLOT_WORDS;
    drop(Vec::from_iter((0..count).map(|_| kernel.start())));
    assert_eq!(kernels.metrics("k").executions, count as u64);
}

#[test]
fn a_reset_of_many_damaged_kernels_does_not_wait_for_each() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let kernels = Kernels::create(&Options::new().path(&ring)).unwrap();
    (0..4000).for_each(|number| drop(kernels.kernel(&number.to_string())));
    let file = File::options().read(true).write(true).open(&ring).unwrap();
    let section = recognize(&file).unwrap().unwrap().section(Section::HEAP).unwrap();
    let copy = copy_reserved(&file, section).unwrap();
    for name in Heap::open(copy.words()).unwrap().names().unwrap() {
        let entered = follow(&name[NameWord::Totals]) * BLOCK + EntryWord::Entered as u64 * 8;
        file.write_all_at(&[1], section.offset + entered).unwrap();
    }
    // A second for each would take over an hour.
    let reset = std::thread::spawn(move || kernels.reset_all_metrics());
    wait_until("the reset has ended", || reset.is_finished());
    assert_eq!(kernel(&ring, "3999").metrics.resets, 1);
}
