//! Tiny rings between real processes, with every event accounted for.

use ringtap_reader::{Access, Batch, Gap, ReadOptions, Reader};
use ringtap_tests::checked::Checker;
use ringtap_tests::{Running, Scratch, open, workload};

fn take(reader: &mut Reader, checker: &mut Checker) -> bool {
    let mut batch = Batch::new();
    reader.poll(5, &mut batch).unwrap();
    if let Some(gap) = batch.gap() {
        let Gap::Lost(count) = gap else { panic!("our rings count their loss") };
        checker.gap(count);
    }
    checker.events(batch.events());
    reader.commit(usize::MAX);
    !batch.is_empty()
}

fn stress(kind: &str, mode: &str, capacity: u64, threads: u8) {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let mut command = workload("stress", &ring);
    command.args([kind, &threads.to_string(), "4000"]).env("RINGTAP_MODE", mode);
    let writer = Running::start(command.env("RINGTAP_CAPACITY", capacity.to_string()));
    writer.wait_for_stdout("ready\n");
    let mut readers = [Access::Consume, Access::Watch].map(|access| {
        (Reader::open(&ring, &ReadOptions::new(), access).unwrap(), Checker::default())
    });
    let writer = std::thread::spawn(|| writer.finish().success());
    loop {
        let has_ended = writer.is_finished();
        if readers.each_mut().map(|(reader, checker)| take(reader, checker)) == [false; 2] {
            if has_ended {
                break;
            }
            std::thread::yield_now();
        }
    }
    let report = writer.join().unwrap();
    let counts: Vec<u64> = report.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    let ([attempted, written], [(_, consumer), (_, watcher)]) = ([counts[0], counts[1]], readers);
    let case = format!("{kind}, {mode}, {capacity} slots, {threads} threads");
    assert_eq!(consumer.delivered + consumer.lost, attempted, "{case}");
    assert_eq!(watcher.delivered + watcher.lost, attempted, "{case}");
    assert!(consumer.delivered > 0 && consumer.ends_with_a_whole_batch(), "{case}");
    assert!(mode == "overwrite" || consumer.delivered == written, "{case}");
    let status = open(&ring).status().unwrap();
    assert_eq!((status.unread, status.lost), (0, Some(consumer.lost)), "{case}");
}

#[test]
fn spsc_keeps_order_and_its_account() {
    for (mode, capacity) in
        ["drop", "overwrite"].iter().flat_map(|mode| [2, 4, 64].map(|n| (mode, n)))
    {
        stress("spsc", mode, capacity, 1);
    }
}

#[test]
fn mpsc_keeps_each_threads_order_and_its_account() {
    for threads in 1..=8 {
        for mode in ["drop", "overwrite"] {
            [2, 4, 16].into_iter().for_each(|capacity| stress("mpsc", mode, capacity, threads));
        }
    }
}
