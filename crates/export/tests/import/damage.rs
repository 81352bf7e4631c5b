//! Files with faults, and files that hold no traces.

use std::io::{self, Read};
use std::sync::Arc;

use ringtap_export::{Export, Format, ImportError, TraceReader};
use ringtap_model::spans::Trace;

use crate::{framed, read, read_with_report, sample};

#[test]
fn one_bad_span_is_skipped_and_reported_in_each_format() {
    for (name, good, bad, message) in [
        (
            "otlp.jsonl",
            r#""0000000000000004""#,
            r#""""#,
            r#"line 3: the span "décode" has no valid spanId"#,
        ),
        ("otlp.jsonl", r#""1800000000070000000""#, r#""soon""#, "has no valid endTimeUnixNano"),
        ("otlp.jsonl", r#""kind":1"#, r#""kind":?"#, "line 3: the span is not valid JSON"),
        ("jaeger.json", "50000", "-1", r#"line 7: the span "décode" has no valid duration"#),
        ("zipkin.json", r#""timestamp": 1800000000020000, "d"#, r#""d"#, "has no valid timestamp"),
        ("zipkin.json", "50000", "5 0", "line 2: the span is not valid JSON"),
    ] {
        let (spans, report) = read_with_report(sample(name).replace(good, bad));
        assert_eq!(
            (spans.len(), report.skipped.spans, report.skipped.lines),
            (3, 1, 0),
            "{report:?}"
        );
        assert!(
            report.error.is_none() && report.skipped.to_string().contains(message),
            "{report:?}"
        );
    }
}

#[test]
fn a_line_that_is_cut_anywhere_is_reported_and_costs_no_other_line() {
    let text = sample("otlp.jsonl");
    let [first, logs, last] = Vec::from_iter(text.lines())[..] else { panic!() };
    for line in [first, logs] {
        for len in 1..line.len() {
            for file in [format!("{}\n{last}\n", &line[..len]), format!("{last}\n{}", &line[..len])]
            {
                let (spans, report) = read_with_report(&file);
                let from_last = spans.iter().filter(|span| span.resource.service == "model");
                assert_eq!(from_last.count(), 2, "{file}: {report:?}");
                assert!(report.error.is_none() && report.skipped.lines == 1, "{file}: {report:?}");
            }
        }
    }
    let (spans, report) =
        read_with_report(format!("starting\n{first}\n{{\"level\":1}}\n\0\0\0\n{last}"));
    assert_eq!((spans.len(), report.skipped.lines), (4, 3));
}

#[test]
fn a_file_that_is_cut_anywhere_is_an_error() {
    let traces = Vec::from_iter(
        Trace::group(read(sample("otlp.jsonl").lines().next().unwrap())).into_iter().map(Arc::new),
    );
    let export = |format| Export::new(format, traces.clone()).to_bytes();
    let files = [
        sample("jaeger.json").into_bytes(),
        sample("zipkin.json").into(),
        sample("pytorch-amd.json").into(),
        export(Format::OtlpJson),
        export(Format::Otlp),
        framed(&[export(Format::Otlp)]),
    ];
    for file in files {
        for len in 8..file.trim_ascii_end().len() {
            let (_, report) = read_with_report(&file[..len]);
            assert!(report.error.is_some(), "{}", String::from_utf8_lossy(&file[..len]));
        }
    }
    let zipkin = sample("zipkin.json");
    let (spans, report) = read_with_report(&zipkin[..zipkin.len() - 20]);
    assert_eq!(spans.len(), 3);
    assert_eq!(
        report.error.unwrap().to_string(),
        "damaged or cut short: at line 5, the JSON ends too early"
    );
}

#[test]
fn a_damaged_record_is_an_error_and_the_next_is_still_read() {
    let good = sample("otlp.jsonl").into_bytes();
    let (spans, report) = read_with_report(framed(&[vec![0x28, 0xb5, 0x2f, 0xfd, 0xff], good]));
    assert_eq!(spans.len(), 4);
    assert!(report.error.unwrap().to_string().contains("record 1"));
}

#[test]
fn a_refusal_says_what_the_file_seems_to_be() {
    for (file, seems) in [
        (&b"category,event_name,value\nCUSTOM,x,1\n"[..], "a recording of rows"),
        (br#"{"category":"CUSTOM","event_name":"x","value":1}"#, "a recording of rows"),
        (b"<!DOCTYPE html>", "HTML"),
        (br#"{"result":{"rows":1}}"#, r#"the keys "rows""#),
        (b"[tool]\nname = 1\n", r#"text that starts with "[tool]""#),
        (br#"{"name":"a","version":2}"#, r#"the keys "name", "version""#),
        (br#"[{"traceId":"a","id":"b","binaryAnnotations":[]}]"#, "Zipkin v1"),
        (br#"{"name":"a","context":{"trace_id":"0x1"}}"#, "console exporter"),
        (br#"{"data":null,"errors":[{"code":404,"msg":"trace not found"}]}"#, "trace not found"),
        (b"\x0a\x04\x40\x01\x50\x02", "Perfetto"),
    ] {
        let (spans, report) = read_with_report(file);
        let error = report.error.unwrap().to_string();
        assert!(
            spans.is_empty() && error.starts_with("not a trace file") && error.contains(seems),
            "{error}"
        );
    }
}

#[test]
fn the_limit_may_fall_on_any_span() {
    let mut jaeger: serde_json::Value = serde_json::from_str(&sample("jaeger.json")).unwrap();
    let spans = jaeger["data"][0].as_object_mut().unwrap().shift_remove("spans").unwrap();
    jaeger["data"][0]["spans"] = spans;
    for file in [jaeger.to_string().repeat(2), sample("zipkin.json"), sample("chrome.json")] {
        let whole = read(&file).len();
        for limit in (0..9000).step_by(100) {
            let mut reader = TraceReader::new(limit);
            let is_over = reader.read(file.as_bytes()).error.is_some();
            assert!(reader.into_spans().len() == whole || is_over);
        }
    }
}

/// An endless file.
struct Repeated(String, usize);

impl Read for Repeated {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (&self.0.as_bytes()[self.1 % self.0.len()..]).read(buffer)?;
        self.1 += len;
        Ok(len)
    }
}

#[test]
fn reading_stops_at_the_limit_and_at_text_that_is_no_trace() {
    for (start, part) in [
        ("", sample("otlp.jsonl")),
        ("", sample("jaeger.json")),
        ("[", r#"{"traceId":"a","id":"b","timestamp":1},"#.into()),
        ("[", r#"{"ph":"i","name":"tick","ts":1},"#.into()),
    ] {
        let mut endless = Repeated(part, 0);
        let error = TraceReader::new(1 << 18).read(start.as_bytes().chain(&mut endless)).error;
        assert!(
            matches!(error, Some(ImportError::OverLimit { .. })) && endless.1 < 1 << 20,
            "{error:?}"
        );
    }
    for (start, part) in [("", "text\n"), ("", "{\"a\":1}\n"), ("[", "1,\n"), ("", "[")] {
        let endless = Repeated(part.into(), 0).take(1 << 20);
        let mut file = start.as_bytes().chain(endless);
        let error = TraceReader::new(1 << 18).read(&mut file).error;
        assert!(matches!(error, Some(ImportError::NotTraces(_))), "{error:?}");
        assert!(file.get_ref().1.limit() > 0 || part == "[", "{part}");
    }
}
