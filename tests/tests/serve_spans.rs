//! Each span that `ringtap serve` forwards arrives once, waits, or is counted as lost.

use std::fs::Permissions;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use ringtap_reader::directory::evictions;
use ringtap_tests::collector::Answer::{Accept, AcceptSilently, Refuse, Unavailable};
use ringtap_tests::collector::Collector;
use ringtap_tests::{
    Scratch, Serve, in_shell, info, on_thread, ringtap, run, tail, unprivileged, wait_until,
};
use ringtap_writer::{Options, Tracer};
use rustix::process::Signal;

/// A tracer with one lane, which the calling thread takes. Other threads use the shared log.
fn tracer(path: &Path, log_bytes: u64) -> Tracer {
    let options = Options::new().path(path).capacity(16).max_lanes(1).max_kernels(1);
    let tracer = Tracer::create(&options.tracing(|it| it.log_bytes = log_bytes)).unwrap();
    tracer.kernels().mark("the lane is taken");
    tracer
}

/// Finishes spans whose names are these numbers: half in the lane, and half in the shared log.
fn record(tracer: &Tracer, numbers: Range<u64>) {
    let finish = |numbers: Range<u64>| {
        numbers.for_each(|number| drop(tracer.span(&number.to_string(), "", None)))
    };
    let middle = numbers.start.midpoint(numbers.end);
    finish(numbers.start..middle);
    on_thread("shared", || finish(middle..numbers.end));
}

fn live_ring(scratch: &Scratch, numbers: Range<u64>) -> Tracer {
    let tracer = tracer(&scratch.path("ring"), 512 << 10);
    record(&tracer, numbers);
    tracer
}

/// Leaves an ended ring with two spans for each of these names.
fn ended_rings(scratch: &Scratch, names: impl Iterator<Item = String>) {
    for (first, name) in (0..).step_by(2).zip(names) {
        record(&tracer(&scratch.path(name), 64 << 10), first..first + 2);
    }
}

/// Its timeout is long, because a request that timed out on a busy machine would be repeated.
fn command(scratch: &Scratch, collector: &Collector) -> Command {
    let mut command = Serve::command(scratch.dir());
    command.envs(collector.variables("TRACES")).env("OTEL_EXPORTER_OTLP_TIMEOUT", "100000");
    command
}

fn serve(scratch: &Scratch, collector: &Collector) -> Serve {
    Serve::start_with(&mut command(scratch, collector))
}

#[derive(Debug, PartialEq)]
struct Counts {
    forwarded: u64,
    lost: u64,
    waiting: u64,
}

/// Scrapes, and checks that the page accounts for every span.
#[track_caller]
fn counts(serve: &Serve) -> Counts {
    let page = serve.page();
    let [finished, forwarded, lost, queued, unread] =
        ["finished_total", "forwarded_total", "lost_total", "queued", "unread"]
            .map(|name| page.at(&format!("ringtap_spans_{name}")) as u64);
    assert_eq!(finished, forwarded + lost + queued + unread);
    Counts { forwarded, lost, waiting: queued + unread }
}

/// Runs a server until it has sent all that is left, and returns how many spans it lost.
fn send_the_rest(scratch: &Scratch, collector: &Collector) -> u64 {
    let serve = serve(scratch, collector);
    wait_until("nothing waits", || counts(&serve).waiting == 0);
    let lost = counts(&serve).lost;
    serve.process.terminate().success();
    lost
}

#[track_caller]
fn assert_each_arrived_once(collector: &Collector, count: u64) {
    assert_eq!(collector.span_numbers(), Vec::from_iter(0..count));
}

#[test]
fn sigterm_during_an_outage_leaves_the_spans_to_the_next_server() {
    let scratch = Scratch::new();
    let _tracer = live_ring(&scratch, 0..100);
    let down = Collector::start(&[Unavailable]);
    let first = Serve::start_with(command(&scratch, &down).arg("--otlp-timeout=200ms"));
    wait_until("a request fails", || down.turned_away() > 0);
    assert_eq!(counts(&first), Counts { forwarded: 0, lost: 0, waiting: 100 });
    let stopped = first.process.terminate();
    assert!(stopped.stderr.contains("100 spans were not forwarded"), "{stopped:?}");
    stopped.success();

    let up = Collector::start(&[Accept]);
    assert_eq!(send_the_rest(&scratch, &up), 0);
    assert_each_arrived_once(&up, 100);
}

#[test]
fn a_server_that_is_stopping_records_what_it_still_delivers() {
    let scratch = Scratch::new();
    let _tracer = live_ring(&scratch, 0..600);
    let collector = Collector::start(&[Unavailable]);
    let first = serve(&scratch, &collector);
    wait_until("a request fails", || collector.turned_away() > 0);
    first.process.signal(Signal::TERM);
    wait_until("it is stopping", || first.get("/readyz").starts_with("HTTP/1.1 503"));
    collector.answer(&[Accept]);
    first.process.finish().success();
    assert_each_arrived_once(&collector, 600);
    send_the_rest(&scratch, &collector);
    assert_each_arrived_once(&collector, 600);
}

#[test]
fn a_killed_server_leaves_exactly_the_spans_that_had_no_answer() {
    let scratch = Scratch::new();
    let _tracer = live_ring(&scratch, 0..2000);
    let collector = Collector::start(&[Accept, Unavailable]);
    let first = serve(&scratch, &collector);
    wait_until("the second request fails", || collector.turned_away() > 0);
    assert_eq!(counts(&first), Counts { forwarded: 512, lost: 0, waiting: 1488 });
    first.process.kill();

    let silent = Collector::start(&[AcceptSilently]);
    let second = serve(&scratch, &silent);
    wait_until("a request is in flight", || !silent.accepted().is_empty());
    second.process.kill();
    assert_eq!(silent.span_numbers().len(), 512);

    let up = Collector::start(&[Accept]);
    assert_eq!(send_the_rest(&scratch, &up), 0);
    let mut arrived = [collector.span_numbers(), up.span_numbers()].concat();
    arrived.sort_unstable();
    assert_eq!(arrived, Vec::from_iter(0..2000));
}

#[test]
fn refused_spans_are_lost_once_and_not_sent_again() {
    let scratch = Scratch::new();
    let _tracer = live_ring(&scratch, 0..600);
    let collector = Collector::start(&[Refuse, Accept]);
    assert_eq!(send_the_rest(&scratch, &collector), 512);
    assert_eq!(send_the_rest(&scratch, &collector), 0);
    assert_eq!(collector.span_numbers().len(), 88);
}

#[test]
fn a_restart_beside_a_consuming_tail_sends_nothing_twice() {
    let scratch = Scratch::new();
    let tracer = live_ring(&scratch, 0..100);
    let _consumer = tail(scratch.dir(), &[]);
    wait_until("tail consumes", || info(&scratch.path("ring"))["consumer"] == true);
    let collector = Collector::start(&[Accept]);
    send_the_rest(&scratch, &collector);
    record(&tracer, 100..110);
    send_the_rest(&scratch, &collector);
    assert_each_arrived_once(&collector, 110);
}

#[test]
fn a_second_server_stands_by_and_takes_over_live_and_ended_rings() {
    let scratch = Scratch::new();
    ended_rings(&scratch, ["ended".into()].into_iter());
    let tracer = live_ring(&scratch, 2..100);
    let first = serve(&scratch, &Collector::start(&[Unavailable]));
    first.wait_for("ringtap_spans_queued", 100.0);
    let collector = Collector::start(&[Accept]);
    let second = Serve::start_with(command(&scratch, &collector).arg("--linger=0s"));
    second.process.wait_for_stderr("another server is forwarding its spans");
    second.wait_for("ringtap_rings", 1.0);
    assert_eq!(counts(&second), Counts { forwarded: 0, lost: 0, waiting: 0 });
    first.process.kill();
    record(&tracer, 100..110);
    second.wait_for("ringtap_spans_forwarded_total", 110.0);
    assert_each_arrived_once(&collector, 110);
}

#[test]
fn loss_is_counted_while_the_queue_is_full_and_only_by_one_server() {
    let scratch = Scratch::new();
    let tracer = tracer(&scratch.path("ring"), 64 << 10);
    let down = Collector::start(&[Unavailable]);
    let first = serve(&scratch, &down);
    let mut finished = 0;
    let mut finish = |count| {
        record(&tracer, finished..finished + count);
        finished += count;
        let counts = counts(&first);
        assert_eq!(counts.lost + counts.waiting, finished);
        counts
    };
    finish(500);
    wait_until("a request fails", || down.turned_away() > 0);
    // The server reads at least a batch before each scrape, so this fills its queue.
    while first.page().at("ringtap_spans_queued") < 16_384.0 - 512.0 {
        assert_eq!(finish(500).lost, 0);
    }
    let full = (0..3).map(|_| finish(4000)).last().unwrap();
    let later = finish(4000);
    let more = later.lost - full.lost;
    assert!((3990..=4010).contains(&more), "{full:?} and then {later:?}");
    first.process.kill();

    let up = Collector::start(&[Accept]);
    let lost_with_the_queue = send_the_rest(&scratch, &up);
    let mut arrived = up.span_numbers();
    assert_eq!(arrived.len() as u64 + later.lost + lost_with_the_queue, finished);
    arrived.dedup();
    assert_eq!(arrived, up.span_numbers());
}

#[test]
fn the_spans_of_a_truncated_ring_count_as_lost_unless_they_were_queued() {
    let scratch = Scratch::new();
    record(&tracer(&scratch.path("ring"), 1 << 20), 0..18_000);
    let collector = Collector::start(&[Unavailable]);
    let serve = serve(&scratch, &collector);
    let queued = 16_384 + 512;
    serve.wait_for("ringtap_spans_queued", queued as f64);
    std::fs::write(scratch.path("ring"), "").unwrap();
    collector.answer(&[Accept]);
    wait_until("nothing waits", || counts(&serve).waiting == 0);
    assert_eq!(counts(&serve), Counts { forwarded: queued, lost: 18_000 - queued, waiting: 0 });
}

#[test]
fn ended_rings_wait_through_an_outage_and_are_cleaned_only_afterwards() {
    let scratch = Scratch::new();
    ended_rings(&scratch, (0..80).map(|number| number.to_string()));
    let cleaning = |collector| {
        Serve::start_with(command(&scratch, collector).args(["--linger=0s", "--clean", "--force"]))
    };
    let down = Collector::start(&[Unavailable]);
    let first = cleaning(&down);
    first.wait_for("ringtap_rings", 0.0);
    assert_eq!(counts(&first), Counts { forwarded: 0, lost: 0, waiting: 160 });
    let kept = run(ringtap().arg("clean").arg(scratch.dir()));
    assert!(kept.stderr.contains("it has 2 spans waiting to be forwarded"), "{kept:?}");
    first.process.kill();
    assert_eq!(scratch.names().len(), 80);

    let collector = Collector::start(&[Unavailable]);
    let second = cleaning(&collector);
    second.wait_for("ringtap_rings", 0.0);
    collector.answer(&[Accept]);
    wait_until("they are removed", || scratch.names().is_empty());
    assert_each_arrived_once(&collector, 160);
}

#[test]
fn a_ring_that_is_evicted_during_an_outage_is_let_go_and_its_spans_arrive() {
    let scratch = Scratch::new();
    let collector = Collector::start(&[Unavailable]);
    let serve = serve(&scratch, &collector);
    let first_run = live_ring(&scratch, 0..10);
    serve.wait_for("ringtap_spans_queued", 10.0);
    drop(first_run);
    let _second_run = live_ring(&scratch, 10..20);
    assert_eq!(evictions(scratch.dir()).unwrap().unwrap().spans, 10);
    let maps = || std::fs::read_to_string(format!("/proc/{}/maps", serve.process.id())).unwrap();
    wait_until("the removed file is closed", || !maps().contains("(deleted)"));
    collector.answer(&[Accept]);
    serve.wait_for("ringtap_spans_forwarded_total", 20.0);
    assert_eq!(counts(&serve), Counts { forwarded: 20, lost: 0, waiting: 0 });
    assert_each_arrived_once(&collector, 20);
}

#[test]
fn ended_rings_past_the_limit_on_descriptors_count_as_lost() {
    let scratch = Scratch::new();
    let down = Collector::start(&[Unavailable]);
    // A full batch in flight keeps the ended rings' spans out of it.
    let _tracer = live_ring(&scratch, 100..700);
    let limited = &mut in_shell("ulimit -n 80 && exec \"$@\"", &command(&scratch, &down));
    let first = Serve::start_with(limited);
    wait_until("a request fails", || down.turned_away() > 0);
    ended_rings(&scratch, (0..25).map(|number| number.to_string()));
    first.wait_for("ringtap_spans_lost_total", 10.0);
    assert_eq!(counts(&first), Counts { forwarded: 0, lost: 10, waiting: 640 });
    first.process.kill();

    let up = Collector::start(&[Accept]);
    assert_eq!(send_the_rest(&scratch, &up), 0);
    assert_eq!(up.span_numbers().len(), 640);
}

#[test]
fn a_burst_of_ended_rings_past_that_limit_is_sent_to_a_collector_that_is_up() {
    let scratch = Scratch::new();
    ended_rings(&scratch, (0..40).map(|number| number.to_string()));
    // The one retry lets every ring end before its spans are settled.
    let collector = Collector::start(&[Unavailable, Accept]);
    let limited = &mut in_shell("ulimit -n 80 && exec \"$@\"", &command(&scratch, &collector));
    let serve = Serve::start_with(limited);
    serve.wait_for("ringtap_spans_finished_total", 80.0);
    wait_until("nothing waits", || counts(&serve).waiting == 0);
    assert_eq!(counts(&serve), Counts { forwarded: 80, lost: 0, waiting: 0 });
    assert_each_arrived_once(&collector, 80);
}

#[test]
fn a_server_that_stops_counts_the_waiting_spans_of_removed_files_as_lost() {
    let scratch = Scratch::new();
    ended_rings(&scratch, ["kept".into(), "removed".into()].into_iter());
    let _tracer = live_ring(&scratch, 4..14);
    let down = Collector::start(&[Unavailable]);
    let serve = Serve::start_with(command(&scratch, &down).arg("--otlp-timeout=200ms"));
    serve.wait_for("ringtap_spans_queued", 14.0);
    for name in ["removed", "ring"] {
        std::fs::remove_file(scratch.path(name)).unwrap();
    }
    let stopped = serve.process.terminate();
    assert!(stopped.stderr.contains(" 2 spans were not forwarded"), "{stopped:?}");
    assert!(stopped.stderr.contains(" 12 spans were lost in all"), "{stopped:?}");
}

#[test]
fn a_ring_that_cannot_be_written_is_forwarded_with_a_warning() {
    let scratch = Scratch::new();
    let _tracer = live_ring(&scratch, 0..10);
    std::fs::set_permissions(scratch.path("ring"), Permissions::from_mode(0o400)).unwrap();
    let collector = Collector::start(&[Accept]);
    let Some(mut command) = unprivileged(&command(&scratch, &collector)) else { return };
    let serve = Serve::start_with(&mut command);
    serve.wait_for("ringtap_spans_forwarded_total", 10.0);
    serve.process.wait_for_stderr("the next server will forward its spans again");
    assert_each_arrived_once(&collector, 10);
}

#[test]
fn every_page_adds_up_while_threads_lap_their_logs() {
    let scratch = Scratch::new();
    let tracer = tracer(&scratch.path("ring"), 64 << 10);
    let collector = Collector::start(&[Accept]);
    let serve = serve(&scratch, &collector);
    std::thread::scope(|scope| {
        let tracer = &tracer;
        let threads =
            [0..10_000, 10_000..20_000].map(|numbers| scope.spawn(move || record(tracer, numbers)));
        record(tracer, 20_000..24_000);
        while !threads.iter().all(|thread| thread.is_finished()) {
            counts(&serve);
        }
    });
    wait_until("nothing waits", || counts(&serve).waiting == 0);
    let Counts { forwarded, lost, .. } = counts(&serve);
    let mut arrived = collector.span_numbers();
    arrived.dedup();
    assert_eq!((arrived.len() as u64, forwarded + lost), (forwarded, 24_000));
}
