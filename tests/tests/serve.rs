//! `ringtap serve`'s page. `tools/interop` checks it with Prometheus, and checks its pushes.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use flate2::read::GzDecoder;
use ringtap_reader::Layout;
use ringtap_tests::{
    NixlRing, Scratch, Serve, crash, emit, hung_workload, info, ring_with, ringtap, run, tail,
    wait_until,
};
use ringtap_writer::{Category, KernelProvider, Kernels, Name, Options, SpscWriter, name};

const RX: &str = r#"agent_rx_bytes_total{agent_name="ring"}"#;

#[test]
fn an_empty_directory_has_a_page_and_a_taken_port_is_an_error() {
    let scratch = Scratch::new();
    let serve = Serve::start(scratch.dir(), &[]);
    assert_eq!(serve.page().at("ringtap_rings"), 0.0);
    for (path, status) in [("/healthz", "200"), ("/readyz", "200"), ("/other", "404")] {
        assert!(serve.get(path).starts_with(&format!("HTTP/1.1 {status}")));
    }
    let said =
        run(ringtap().args(["serve", "--listen", &serve.address]).arg(scratch.dir())).failure(1);
    assert!(said.contains(&serve.address) && said.contains("already in use"), "{said}");
    std::fs::write(scratch.path("notes"), "short").unwrap();
    serve.wait_for(r#"ringtap_refused_files{cause="not_a_ring"}"#, 1.0);
    serve.process.terminate().success();
}

#[test]
fn the_page_is_gzipped_only_on_request() {
    let scratch = Scratch::new();
    let _writer = ring_with(&scratch.path("ring"), 16, [5]);
    let serve = Serve::start(scratch.dir(), &[]);
    serve.wait_for(RX, 5.0);
    for (path, accepted, is_gzipped) in [
        ("/metrics", "gzip", true),
        ("/metrics", "zstd;q=1.0, GZip ; q=0.5", true),
        ("/metrics", "gzip;q=0", false),
        ("/metrics", "identity, br", false),
        ("/healthz", "gzip", false),
    ] {
        let mut stream = TcpStream::connect(&serve.address).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nAccept-Encoding: {accepted}\r\n\r\n").unwrap();
        let mut response = BufReader::new(stream);
        let lines = response.by_ref().lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        assert_eq!(head.contains(&"content-encoding: gzip".into()), is_gzipped, "{accepted}");
        assert!(head.contains(&"vary: accept-encoding".into()), "{head:?}");
        let body = match is_gzipped {
            true => std::io::read_to_string(GzDecoder::new(response)),
            false => std::io::read_to_string(response),
        };
        assert_eq!(body.unwrap().contains("agent_rx_bytes_total{"), path == "/metrics");
    }
}

#[test]
fn nixls_events_are_treated_alike_in_a_ring_of_ours() {
    let scratch = Scratch::new();
    let mut writer = ring_with(&scratch.path("ring"), 16, [5, 7]);
    for (name, value) in [
        ("NIXL_ERR_NOT_FOUND", 1),
        ("agent_err_not_found", 1),
        ("agent_xfer_time", 10),
        ("agent_xfer_time", 11),
    ] {
        writer.emit(Category::CUSTOM, Name::new(name).unwrap(), value);
    }
    let page = Serve::start(scratch.dir(), &[]).wait_for(RX, 12.0);
    assert_eq!(page.at(r#"agent_rx_last_bytes{agent_name="ring"}"#), 7.0);
    assert_eq!(page.at(r#"agent_errors_total{agent_name="ring",status="not_found"}"#), 2.0);
    assert_eq!(page.at(r#"agent_xfer_time_us_bucket{agent_name="ring",le="10"}"#), 1.0);
    assert_eq!(page.at(r#"agent_tx_bytes_total{agent_name="ring"}"#), 0.0);
}

#[test]
fn loss_and_the_writers_state_are_series() {
    let scratch = Scratch::new();
    let _full = ring_with(&scratch.path("ours"), 4, 0..5);
    NixlRing::create(&scratch.path("nixl"), Layout::V3, 4).push(0..5);
    crash(&scratch.path("dead"), 1);
    let serve = Serve::start(scratch.dir(), &[]);
    serve.wait_for(r#"ringtap_ring_lost_events_total{ring="ours"}"#, 2.0);
    serve.wait_for(r#"ringtap_ring_loss_unknown_total{ring="nixl"}"#, 1.0);
    let page = serve.wait_for(r#"ringtap_ring_writer_crashes_total{ring="dead"}"#, 1.0);
    for (ring, state) in [("ours", "alive"), ("nixl", "unknown"), ("dead", "crashed")] {
        assert_eq!(
            page.at(&format!(r#"ringtap_ring_writer_state{{ring="{ring}",state="{state}"}}"#)),
            1.0
        );
    }
}

#[test]
fn kernel_counters_are_exact_through_drops_a_reset_and_a_restart() {
    let scratch = Scratch::new();
    let serve = Serve::start(scratch.dir(), &[]);
    let series =
        |name: &str| format!(r#"ringtap_kernel_{name}{{ring="ring",rank="3",kernel="k"}}"#);
    for run in [1.0, 2.0] {
        let options = Options::new().path(scratch.path("ring")).capacity(2).label("rank", "3");
        let kernels = Kernels::create(&options).unwrap();
        let record = || {
            (0..500)
                .for_each(|round| kernels.kernel("k").record(Duration::from_micros(2), round != 0))
        };
        record();
        serve.wait_for(&series("executions_total"), 1000.0 * run - 500.0);
        kernels.reset_all_metrics();
        record();
        kernels.record_memory_allocation("k", 64);
        let page = serve.wait_for(&series("allocated_bytes_total"), 64.0 * run);
        let found = ["executions_total", "failures_total", "duration_seconds_sum"]
            .map(|name| page.at(&series(name)));
        assert_eq!(
            (found, page.at(&series("memory_in_use_bytes"))),
            ([1000.0 * run, 2.0 * run, 0.002 * run], 64.0)
        );
        let bucket = |le| {
            page.at(&series("duration_seconds_bucket").replace('}', &format!(r#",le="{le}"}}"#)))
        };
        assert_eq!([bucket("0.000001023"), bucket("0.000002047")], [0.0, 1000.0 * run]);
    }
}

#[test]
fn a_ring_lingers_and_leaves_and_its_file_goes_only_by_cleans_rules() {
    let scratch = Scratch::new();
    let writer = ring_with(&scratch.path("ring"), 4, [5]);
    crash(&scratch.path("crashed"), 1);
    let serve = Serve::start(scratch.dir(), &["--linger=2s", "--clean"]);
    serve.wait_for(RX, 5.0);
    drop(writer);
    serve.process.wait_for_stderr("removed ");
    assert_eq!(serve.wait_for("ringtap_rings", 0.0).at("ringtap_series"), 0.0);
    assert_eq!(scratch.names(), ["crashed"]);
}

#[test]
fn one_of_nixls_rings_that_stands_still_costs_nothing_until_it_moves() {
    let scratch = Scratch::new();
    let ring = NixlRing::create(&scratch.path("ring"), Layout::V4, 16);
    let serve = Serve::start(scratch.dir(), &["--idle=3s"]);
    ring.push([5]);
    serve.wait_for(RX, 5.0);
    serve.wait_for(RX, None);
    let maps = || std::fs::read_to_string(format!("/proc/{}/maps", serve.process.id())).unwrap();
    wait_until("it is let go", || !maps().contains(scratch.dir().to_str().unwrap()));
    ring.push([7]);
    serve.wait_for(RX, 7.0);
    drop(serve);
    let _cleaning = Serve::start(scratch.dir(), &["--linger=0s", "--clean", "--force"]);
    wait_until("it is removed", || scratch.names().is_empty());
}

#[test]
fn different_names_never_become_one_series() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let labels = ["a.b", "a_b", "ring", "9"]
        .iter()
        .fold(Options::new(), |options, key| options.label(*key, *key));
    let mut writer = SpscWriter::create(&labels.path(scratch.path("r"))).unwrap();
    let mut not_utf8 = [0; 32];
    not_utf8[0] = 0xff;
    for (name, value) in [(name!("\\xff"), 1), (Name::from_field(not_utf8), 2), (name!("q\"\n"), 3)]
    {
        writer.emit(Category::CUSTOM, name, value);
    }
    let twins = [
        other.path("r"),
        scratch.path("\\xfe"),
        scratch.path(OsStr::from_bytes(b"\xfe")),
        scratch.path("(other)"),
    ];
    let _twins = twins.map(|path| ring_with(&path, 4, []));
    let serve = Serve::start(scratch.dir(), &[other.dir().to_str().unwrap()]);
    let page = serve.wait_for("ringtap_rings", 5.0);
    for (event, value) in [(r"\\xff", 1.0), (r"\\xff #2", 2.0), (r#"q\"\n"#, 3.0)] {
        let labels =
            r#"ring="r",a_b="a_b",label_9="9",a_b_2="a.b",label_ring="ring",category="CUSTOM""#;
        assert_eq!(
            page.at(&format!(r#"ringtap_event_values_total{{{labels},event="{event}"}}"#)),
            value
        );
    }
    assert_eq!(
        page.0.keys().filter(|series| series.starts_with("ringtap_ring_events_total")).count(),
        5
    );
}

#[test]
fn past_the_cap_the_rest_are_summed_in_the_overflow() {
    let scratch = Scratch::new();
    let mut first = ring_with(&scratch.path("a"), 64, []);
    for index in 0..10 {
        first.emit(Category::CUSTOM, Name::new(&format!("e{index}")).unwrap(), 10);
    }
    let serve = Serve::start(scratch.dir(), &["--max-series=21"]);
    let page = serve.wait_for(
        r#"ringtap_event_values_total{ring="(other)",category="CUSTOM",event="(other)"}"#,
        70.0,
    );
    assert_eq!(page.at("ringtap_series"), 21.0);
    let late = Kernels::create(&Options::new().path(scratch.path("b"))).unwrap();
    late.kernel("k").record(Duration::ZERO, true);
    NixlRing::create(&scratch.path("c"), Layout::V4, 4).push([9]);
    serve.wait_for(r#"ringtap_kernel_executions_total{ring="(other)",kernel="(other)"}"#, 1.0);
    serve.wait_for(r#"agent_rx_bytes_total{agent_name="(other)"}"#, 9.0);
}

#[test]
fn it_watches_beside_another_consumer_and_takes_over() {
    let scratch = Scratch::new();
    let (path, consuming) = (scratch.path("ring"), r#"ringtap_ring_consuming{ring="ring"}"#);
    let mut writer = ring_with(&path, 16, []);
    let first = tail(&path, &[]);
    wait_until("tail consumes", || info(&path)["consumer"] == true);
    let serve = Serve::start(scratch.dir(), &[]);
    serve.wait_for(consuming, 0.0);
    emit(&mut writer, [1]);
    serve.wait_for(RX, 1.0);
    first.terminate().success();
    serve.wait_for(consuming, 1.0);
    let beside = tail(&path, &["-n1"]);
    beside.wait_for_stderr("watching");
    emit(&mut writer, [2]);
    assert!(beside.finish().success().ends_with(",2\n"));
    serve.wait_for(RX, 3.0);
}

#[test]
fn stuck_clients_hold_up_neither_draining_nor_scrapes_and_are_cut_off() {
    let scratch = Scratch::new();
    let mut writer = ring_with(&scratch.path("ring"), 4, []);
    let serve = Serve::start(scratch.dir(), &[]);
    let connect = |_| {
        let mut stream = TcpStream::connect(&serve.address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.1\r\nX: ").map(|()| stream).unwrap()
    };
    let stuck: Vec<_> = (0..100).map(connect).collect();
    for _ in 0..20 {
        wait_until("there is room", || writer.room() > 0);
        emit(&mut writer, [1]);
    }
    serve.wait_for(RX, 20.0);
    let huge =
        serve.request(&format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(100_000)));
    assert!(huge.is_empty() || huge.starts_with("HTTP/1.1 431"), "{huge}");
    for mut stream in stuck {
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let end = stream.read_to_end(&mut Vec::new());
        assert!(!end.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
    }
    emit(&mut writer, [1]);
    serve.process.terminate().success();
    assert_eq!(info(&scratch.path("ring"))["unread"], 0);
}

#[test]
fn a_values_latest_reading_outlasts_a_crash_but_not_a_restart() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let value =
        |name: &str| format!(r#"ringtap_value{{ring="ring",label_name="x",name="{name}"}}"#);
    let writer = hung_workload(&ring, &[("RINGTAP_LABELS", "name=x")]);
    let serve = Serve::start(scratch.dir(), &[]);
    serve.wait_for(&value("\x1b[2J\\n\\\"é\\\\行"), -1.5);
    assert!(serve.get("/metrics").contains("name=\"norm\"} +Inf\n"));
    writer.kill();
    // The writer's own label keeps its name in every other metric.
    let page = serve.wait_for(r#"ringtap_ring_writer_crashes_total{ring="ring",name="x"}"#, 1.0);
    assert!(page.at(&value("loss")).is_nan());

    let kernels = Kernels::create(&Options::new().path(&ring).label("name", "x")).unwrap();
    kernels.record_value("loss", 0.5);
    let after = serve.wait_for(&value("loss"), 0.5);
    assert!(!after.0.contains_key(&value("norm")));
    assert_eq!(after.at("ringtap_series"), page.at("ringtap_series") - 2.0);
}

#[test]
fn values_past_the_cap_are_counted_and_the_others_stay_current() {
    let scratch = Scratch::new();
    let kernels = Kernels::create(&Options::new().path(scratch.path("ring"))).unwrap();
    for index in 0..12 {
        kernels.record_value(&format!("v{index}"), 1.0);
    }
    let serve = Serve::start(scratch.dir(), &["--max-series=22"]);
    assert_eq!(serve.wait_for("ringtap_values_omitted", 3.0).at("ringtap_series"), 22.0);
    kernels.record_value("v0", 2.0);
    serve.wait_for(r#"ringtap_value{ring="ring",name="v0"}"#, 2.0);
}

#[test]
fn what_the_lanes_had_no_room_for_is_counted_through_a_restart() {
    let scratch = Scratch::new();
    let serve = Serve::start(scratch.dir(), &[]);
    let series = |name: &str| format!(r#"ringtap_ring_{name}{{ring="ring"}}"#);
    for run in [1.0, 2.0] {
        let writer = hung_workload(&scratch.path("ring"), &[("RINGTAP_MAX_LANES", "1")]);
        // The second thread ends two executions, and records a mark and a value.
        serve.wait_for(&series("missed_records_total"), 4.0 * run);
        let page = serve.wait_for(&series("shared_executions"), 2.0);
        let found = ["threads_without_lane_total", "lanes", "lanes_limit"];
        assert_eq!(found.map(|name| page.at(&series(name))), [run, 1.0, 1.0]);
        writer.kill();
    }
}

#[test]
fn thousands_of_kernels_leave_series_for_a_later_ring() {
    let scratch = Scratch::new();
    let options = Options::new().path(scratch.path("many")).kernel_rows(false);
    let kernels = Kernels::create(&options).unwrap();
    for index in 0..4096 {
        kernels.kernel(&format!("k{index}")).record(Duration::from_micros(3), true);
    }
    // The ring's own 20 series and 50 kernels would fill this exactly.
    let serve = Serve::start(scratch.dir(), &["--max-series=2220"]);
    let overflow = r#"ringtap_kernel_executions_total{ring="(other)",kernel="(other)"}"#;
    serve.wait_for(overflow, 4096.0 - 44.0);
    crash(&scratch.path("late"), 1);
    serve.wait_for(r#"ringtap_ring_writer_crashes_total{ring="late"}"#, 1.0);
}
