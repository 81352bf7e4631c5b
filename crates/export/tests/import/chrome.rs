//! Chrome trace JSON. The samples of PyTorch's profiler imitate its output on a GPU.

use std::collections::HashSet;

use ringtap_model::spans::{SpanRecord, SpanStatus};

use crate::{family, named, read, read_with_report, sample};

fn on_devices(spans: &[SpanRecord]) -> Vec<(&str, &str, u64)> {
    let busy = spans.iter().filter(|span| !span.device_id.is_empty());
    busy.map(|span| (&*span.device_id, &*span.name, span.duration_ns())).collect()
}

#[test]
fn only_kernels_copies_and_fills_are_on_a_gpu_and_each_is_under_its_launch() {
    let spans = read(sample("pytorch-nvidia.json"));
    assert_eq!(
        on_devices(&spans),
        [
            ("gpu0", "reduce<float>", 100_003),
            ("gpu0", "Memcpy DtoH (Device -> Pinned)", 100_000),
            ("gpu0", "Memset (Device)", 7),
            ("gpu1", "reduce<float>", 20_000),
        ]
    );
    assert_eq!(
        family(&spans)[..8],
        [
            " > PyTorch Profiler (0)",
            "PyTorch Profiler (0) > ProfilerStep#2",
            "ProfilerStep#2 > aten::sum",
            "aten::sum > aten::sum",
            "aten::sum > cudaLaunchKernel",
            "ProfilerStep#2 > ProfilerStep#2 (on gpu0)",
            "cudaLaunchKernel > reduce<float>",
            "PyTorch Profiler (0) > Memcpy DtoH (Device -> Pinned)",
        ]
    );
    let step = named(&spans, "ProfilerStep#2");
    assert_eq!((step.start_unix_ns, step.thread_id), (1_800_000_000_000_100_001, Some(50)));
    assert!(spans.iter().all(|it| it.resource.process_name() == "python (rank 3)"));
    assert_eq!(spans[1].attributes[1], ("Input Dims".into(), "[[8,64],[]]".into()));
    assert_eq!(
        (&*spans[2].events[0].name, spans[2].events[0].unix_ns),
        ("[memory]", 1_800_000_000_000_115_000)
    );
}

#[test]
fn on_amd_a_barrier_is_not_work_and_times_since_1970_keep_their_nanoseconds() {
    let spans = read(sample("pytorch-amd.json"));
    assert_eq!(
        on_devices(&spans),
        [("gpu2", "Cijk_gemm", 70_000), ("gpu2", "CopyDeviceToHost", 9000)]
    );
    assert_eq!(named(&spans, "Cijk_gemm").start_unix_ns, 1_800_000_000_000_050_001);
    assert_eq!(family(&spans)[2], "aten::mm > Cijk_gemm");
}

#[test]
fn each_file_is_one_trace_with_the_same_id_each_time() {
    let ids = |text: String| HashSet::<_>::from_iter(read(text).iter().map(|span| span.trace_id));
    let text = sample("pytorch-nvidia.json");
    assert_eq!(ids(text.clone()).len(), 1);
    assert_eq!(ids(text.clone()), ids(text.replace('\n', " ")));
    assert_eq!(ids(text.clone()), ids(text.replace(r#""pid": 50,"#, r#""pid": 50.0,"#)));
    assert_ne!(ids(text.clone()), ids(text.replace(r#""rank": 3"#, r#""rank": 4"#)));
}

#[test]
fn the_gpus_of_two_processes_in_one_file_stay_apart() {
    let spans = read(sample("pytorch-nvidia.json").replace(r#""device": 1"#, r#""device": 0"#));
    let devices = on_devices(&spans);
    assert_eq!((devices[0].0, devices[3].0), ("gpu0 of process 0", "gpu0 of process 1"));
}

#[test]
fn beginnings_and_ends_pair_up_in_an_array_that_was_never_closed() {
    let spans = read(sample("chrome.json"));
    assert_eq!(family(&spans), [" > build", "build > parse", " > fetch", "build > link"]);
    let times = Vec::from_iter(spans.iter().map(|span| (span.start_unix_ns, span.duration_ns())));
    assert_eq!(times, [(0, 30_000), (5000, 10_500), (6000, 19_000), (20_000, 10_000)]);
    assert_eq!((spans[0].status, spans[1].status), (SpanStatus::Unfinished, SpanStatus::Ok));
    assert_eq!(spans[1].attributes.last(), Some(&("lines".into(), 40.into())));
    assert_eq!((&*spans[0].events[0].name, &*spans[0].resource.service), ("queue", "compiler"));
    // Here `kernel` is only a category.
    assert_eq!(on_devices(&spans), []);
}

#[test]
fn an_event_that_is_not_valid_json_costs_only_itself() {
    let text = sample("pytorch-nvidia.json");
    let whole = read(&text).len();
    let line = text.lines().find(|line| line.contains("Memset")).unwrap();
    for bad in [
        // PyTorch's profiler does not escape the quotes in a name.
        line.replace("(Device)", r#""x""#),
        line.replace("(Device)", r#"5" disk"#),
        line.replace("0.007", "nan"),
        line.replace("0.007", "soon"),
        line.replace("0.007", "-3"),
        line.replace(r#""X""#, r#""x""#),
        line[..30].into(),
        line[..13].into(),
    ] {
        let (spans, report) = read_with_report(text.replace(line, &bad));
        assert_eq!((spans.len(), report.skipped.spans), (whole - 1, 1), "{bad}: {report:?}");
        assert!(
            report.error.is_none() && report.skipped.first.starts_with("at line 12:"),
            "{report:?}"
        );
    }
}

#[test]
fn a_bad_line_beside_the_events_costs_only_itself() {
    let text = sample("pytorch-nvidia.json");
    // PyTorch's `add_metadata` does not escape quotes either.
    for bad in [r#""note": "say "hi"","#, r#""note": "5" disk","#, r#""note": so on,"#] {
        let (spans, report) =
            read_with_report(text.replace("\n\"traceEvents", &format!("\n{bad}\n\"traceEvents")));
        assert_eq!(spans, read(&text), "{bad}: {report:?}");
        assert!(report.error.is_none() && report.skipped.lines == 1, "{report:?}");
        assert!(report.skipped.first.starts_with("at line 2:"), "{report:?}");
    }
}

#[test]
fn nan_and_the_infinities_may_be_bare_words() {
    let arguments =
        r#"{"a": NaN, "b":[-Infinity,inf], "c": "\\", "d": "\", NaN, \"", "e":null, "f": nan}"#;
    let spans = read(format!(r#"[{{"ph":"X","ts":1,"dur":1,"args":{arguments}}}]"#));
    let values = Vec::from_iter(spans[0].attributes.iter().map(|(_, value)| value.to_string()));
    assert_eq!(values, ["NaN", r#"["-Infinity","inf"]"#, "\\", "\", NaN, \"", "", "nan"]);
}
