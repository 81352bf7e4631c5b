//! `ringtap report`. What a browser makes of its pages is checked in `tools/interop/test_report.py`.

mod synthetic;

use std::path::Path;

use ringtap_reader::Layout;
use ringtap_tests::{
    NixlRing, Running, Scratch, data, hung_workload, ring_with, ringtap, run, run_with_input,
    wait_until, workload,
};
use ringtap_writer::{Kernels, Options};

use self::synthetic::Job;

const MOST_BYTES: usize = 10_000_000;

fn report(path: &Path, flags: &[&str]) -> String {
    run(ringtap().args(["report", "-o", "-"]).arg(path).args(flags)).success()
}

fn report_of(job: &Job) -> String {
    let scratch = Scratch::new();
    job.save(scratch.dir());
    report(scratch.dir(), &[])
}

fn section<'a>(page: &'a str, id: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("<section id={id}>")).expect(id);
    rest.split_once("</section>").unwrap().0
}

/// Returns the words without their markup.
fn text(html: &str) -> String {
    let parts = html.replace("<td", " <td").replace("<small", " <small").replace("<dd", " <dd");
    let parts = parts.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text));
    Vec::from_iter(String::from_iter(parts).split_whitespace()).join(" ")
}

#[track_caller]
fn assert_says(html: &str, phrases: &[&str]) {
    let text = text(html);
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in {text}");
    }
}

#[test]
fn a_recording_shows_the_slow_rank_and_when_it_began() {
    let delay = |rank, time| if rank == 2 && (300..320).contains(&time) { 150 } else { 0 };
    let scratch = Scratch::new();
    Job { delay, ranks_per_host: 2, ..Job::default() }.save(scratch.dir());
    let page = report(scratch.dir(), &[]);
    assert_says(
        &page,
        &["2027-01-31 00:00:00 to 00:10:00 UTC (10 min)", "night", "node0, node1", "Ranks 4"],
    );
    assert_says(section(&page, "diagnosis"), &["SLOW", "Rank 2"]);
    assert_says(
        section(&page, "ranks"),
        &["was rank 2, from 00:05:00 to 00:05:20 UTC, when it cost up to 60% of the time"],
    );
    let charts = page.split("<svg").skip(1);
    assert!(
        charts.clone().count() >= 7
            && charts.clone().all(|it| it.contains("rank 2 slow from 00:05:00"))
    );
    // Each rank takes 50 steps in each of 116 intervals, and 20 in each of 4.
    assert_says(section(&page, "kernels"), &["load_batch 35.5 min", "23,520"]);
    assert_says(section(&page, "latency"), &["100 ms", "40/s"]);
    assert_says(section(&page, "processes"), &["Exited with code 0: 4 processes"]);
    assert_says(section(&page, "left-out"), &["has removed rows, spans and timeline records"]);

    let before = report(
        scratch.dir(),
        &["--since", "2027-01-31T00:01:00Z", "--until", "2027-01-31T00:04:30Z"],
    );
    assert_says(
        &before,
        &["00:01:00 to 00:04:30 UTC", "No rank was as much as 10% behind", "8,400"],
    );
    let after = report(scratch.dir(), &["--since", "2027-02-01T00:00:00Z"]);
    assert_says(&after, &["There is nothing to show", "the recording covers 2027-01-31"]);
}

#[test]
fn an_outage_breaks_the_lines_and_loss_and_nan_are_marked() {
    let page = report_of(&Job { outage: 101..200, trouble_at: Some(400), ..Job::default() });
    let throughput = section(&page, "latency").split("<svg").nth(2).unwrap();
    let lines = throughput.lines().filter(|line| line.contains("stroke-width=\"2\""));
    let heights = lines.map(|line| {
        let points = line.split_once("points=\"").unwrap().1.split_whitespace();
        let mut heights = Vec::from_iter(points.filter_map(|point| Some(point.split_once(',')?.1)));
        heights.dedup();
        heights
    });
    let heights = Vec::from_iter(heights);
    assert!(
        matches!(&heights[..], [before, after] if before.len() == 1 && before == after),
        "{heights:?}"
    );
    assert_eq!(throughput.matches("fill=\"#E89C0C\"").count(), 1);
    assert_says(
        section(&page, "latency"),
        &["not recorded", "records were lost", "24,000 executions"],
    );
    assert_says(
        section(&page, "values"),
        &["NaN or infinite in 1 reading, first by 00:06:45 in rank 1"],
    );
    assert_says(section(&page, "left-out"), &["Lost: 1,234 events", "1 min 40 s from 00:01:40"]);
}

#[test]
fn the_latest_run_is_the_default_and_the_others_are_named() {
    let scratch = Scratch::new();
    Job { run: "first", time: 0..60, ..Job::default() }.save(scratch.dir());
    Job { run: "second", time: 600..720, ..Job::default() }.save(scratch.dir());
    let latest = report(scratch.dir(), &[]);
    assert_says(&latest, &["00:10:00 to 00:12:00", "4,800 executions", "1 other run", "Run first"]);
    assert_says(
        &report(scratch.dir(), &["--run", "first"]),
        &["00:00:00 to 00:01:00", "2,400 executions"],
    );
    assert_says(&report(scratch.dir(), &["--all"]), &["7,200 executions", "9 min from 00:01:00"]);
    let unknown = run(ringtap().args(["report", "-o", "-", "--run", "third"]).arg(scratch.dir()));
    assert!(unknown.failure(1).contains("no run or job has the id \"third\""));
}

#[test]
fn a_day_of_64_ranks_that_never_keep_pace_fits_with_nothing_cut() {
    // Neighbouring cells differ, so that none can be drawn as one, and each quote takes six bytes.
    let delay = |rank, time| if (u64::from(rank) + time / 300) % 3 == 0 { 200 } else { 0 };
    let job = Job {
        ranks: 64,
        time: 0..86_400,
        interval: 300,
        delay,
        suffix: "\"".repeat(250),
        ..Job::default()
    };
    let page = report_of(&job);
    assert!(page.len() < MOST_BYTES && !page.contains("to keep the page small"), "{}", page.len());
    assert!(section(&page, "ranks").matches("<rect").count() > 64 * 288 / 2);
    assert_says(&page, &["(24 h)", "Ranks 64", "and 4 more", "Each column is 5 min"]);
}

#[test]
fn thousands_of_ranks_and_kernels_are_summed_up() {
    let delay = |rank, _| if rank == 3001 { 100 } else { 0 };
    let job = Job {
        ranks: 4096,
        ranks_per_host: 4096,
        time: 0..10,
        delay,
        more_kernels: 4094,
        ..Job::default()
    };
    let page = report_of(&job);
    assert!(page.len() < MOST_BYTES / 10, "{}", page.len());
    assert_says(section(&page, "ranks"), &["was rank 3001", "the worst of 64 ranks", "ranks 0-63"]);
    assert_says(section(&page, "kernels"), &["the top 25 of 4,096 kernels", "kernel4093"]);
    assert_says(section(&page, "processes"), &["4,096 processes", "The other 3,840"]);
}

#[test]
fn a_ring_shows_its_values_and_what_each_thread_is_in() {
    let scratch = Scratch::new();
    let _writer = hung_workload(&scratch.path("ring"), &[]);
    let page = report(scratch.dir(), &[]);
    assert_says(
        section(&page, "latency"),
        &["from the rings&#39; timelines", "forward 100 executions"],
    );
    assert_says(section(&page, "values"), &["loss last NaN", "norm last Infinity"]);
    assert_says(section(&page, "kernels"), &["trainerCUSTOM 4,950 100"]);
    assert_says(
        section(&page, "moments"),
        &["trainer (thread", "execution open", "all_reduce", r"\x1b[2J\n&quot;é"],
    );
    assert_says(section(&page, "ranks"), &["only one process"]);
    assert!(!page.contains(|it: char| it.is_control() && it != '\n'));
}

#[test]
fn a_process_that_raised_is_shown_with_its_exception() {
    let scratch = Scratch::new();
    let writer = Running::start(workload("faults", &scratch.path("ring")).arg("load raise"));
    writer.wait_for_stdout("waiting\n");
    writer.kill();
    let page = report(scratch.dir(), &[]);
    assert_says(section(&page, "diagnosis"), &["FAILED", "culprit"]);
    assert_says(
        section(&page, "processes"),
        &["Crashed: 1 process", "is corrupt File &quot;train.py"],
    );
}

#[test]
fn a_wrapped_ring_says_so_and_a_second_copy_of_it_is_not_counted() {
    let scratch = Scratch::new();
    let kernels = Kernels::create(&Options::new().path(scratch.path("ring"))).unwrap();
    (0..20_000).for_each(|_| drop(kernels.time("_Z6matmulIfEvPT_")));
    run(ringtap().arg("snapshot").arg(scratch.path("ring")).arg(scratch.path("copy"))).success();
    let page = report(scratch.dir(), &[]);
    assert_says(
        section(&page, "latency"),
        &["overwritten older records", "matmul&lt;float&gt; 20,000 executions"],
    );
    assert_says(section(&page, "left-out"), &["further copies of 1 ring"]);
}

#[test]
fn archives_and_nixl_rings_are_read_and_each_empty_section_says_why() {
    assert_says(section(&report(&data("job.tar.gz"), &[]), "processes"), &["rank 0", "rank 1"]);
    let scratch = Scratch::new();
    assert_says(&report(scratch.dir(), &[]), &["There is nothing to show", "No ring was found"]);
    NixlRing::create(&scratch.path("agent"), Layout::V2, 16).push([1024, 3072]);
    let page = report(scratch.dir(), &[]);
    assert_says(section(&page, "kernels"), &["agent_rx_bytesTRANSFER 4 KiB 2 2 KiB"]);
    for id in ["diagnosis", "latency", "ranks", "values", "processes", "moments"] {
        assert!(section(&page, id).contains("<p class=nothing>"), "{id}");
    }
}

#[test]
fn a_recorded_nixl_ring_has_its_bytes_over_time_apart_from_those_that_were_there_before() {
    let [rings, recording] = [(); 2].map(|()| Scratch::new());
    let ring = NixlRing::create(&rings.path("agent"), Layout::V2, 64);
    ring.push([1 << 30; 8]);
    let mut record = ringtap();
    record.arg("record").arg(rings.dir()).arg("-o").arg(recording.dir()).args(["-n", "12"]);
    let recorder = Running::start(&mut record);
    wait_until("the recorder has read the ring", || ring.read_pos() == 8);
    ring.push([1024; 4]);
    recorder.finish().success();
    let page = report(recording.dir(), &[]);
    let latency = text(section(&page, "latency"));
    assert_says(&latency, &["agent_rx_bytes 12 events, 8 GiB in all", "Bytes a second", "B/s"]);
    assert!(!page.contains("no processes"));
    assert_eq!(latency.matches("GiB").count(), 1, "{latency}");
}

#[test]
fn a_damaged_file_is_named_and_the_rest_is_shown() {
    let scratch = Scratch::new();
    Job::default().save(scratch.dir());
    let day = scratch.path("groups/host=node0/date=2027-01-31");
    std::fs::write(day.read_dir().unwrap().next().unwrap().unwrap().path(), "PAR1").unwrap();
    let output = scratch.path("page.html");
    let finished = run(ringtap().arg("report").arg(scratch.dir()).arg("-o").arg(&output));
    assert_eq!(finished.failure(3).matches("groups/host=node0").count(), 1);
    let page = std::fs::read_to_string(output).unwrap();
    assert_says(&page, &["24,000 executions", "Could not be read", "groups/host=node0"]);
}

#[test]
fn a_mistake_replaces_neither_a_ring_nor_an_earlier_report() {
    let scratch = Scratch::new();
    let [ring, page] = ["ring", "page.html"].map(|name| scratch.path(name));
    let _writer = ring_with(&ring, 16, [1]);
    let command = |path: &Path, output: &Path| {
        let mut command = ringtap();
        command.arg("report").arg(path).arg("--output").arg(output);
        command
    };
    assert_eq!(run(&mut command(&ring, &page)).success(), "");
    let first = std::fs::read_to_string(&page).unwrap();
    assert!(run(&mut command(&ring, &ring)).failure(2).contains("--output is a ring"));
    assert!(run(&mut command(&scratch.path("typo"), &page)).failure(1).contains("typo"));
    assert!(
        run(command(&ring, &page).args(["--since", "5m"])).failure(3).contains("not a recording")
    );
    assert!(
        run_with_input(&mut command("-".as_ref(), &page), "")
            .failure(2)
            .contains("can't read a pipe")
    );
    assert_eq!(std::fs::read_to_string(&page).unwrap(), first);
    assert_eq!(scratch.names(), ["page.html", "ring"]);

    run(command(&ring, &page).arg(scratch.path("typo"))).failure(1);
    let partial = std::fs::read_to_string(&page).unwrap();
    assert_says(section(&partial, "left-out"), &["Could not be read", "typo"]);
}
