//! Any words as span records, and any text as OTLP/JSON, through the analysis and every export.
#![no_main]

use std::sync::Arc;

use ringtap_core::spans::record;
use ringtap_export::{Export, Format, otlp};
use ringtap_trace::{SpanRecord, Trace, analyze};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut spans = Vec::new();
    if otlp::read_json(data, &mut spans).is_err() {
        let words: Vec<_> =
            data.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect();
        let records = words.split(|&word| word == u64::from_le_bytes(*b"NEXTSPAN"));
        spans.extend(records.filter_map(|words| record::decode(words, &Arc::default())));
    }
    let trace = Trace::new(Default::default(), spans);
    let analysis = analyze(&trace);
    assert!(analysis.root_ns <= analysis.total_ns);
    let has_ids = |span: &SpanRecord| span.trace_id.0 != 0 && span.span_id.0 != 0;
    let (count, can_be_read_back) = (trace.spans.len(), trace.spans.iter().all(has_ids));
    let traces = vec![Arc::new(trace)];
    for format in [Format::Otlp, Format::Zipkin, Format::Jaeger, Format::Perfetto, Format::OtlpJson]
    {
        let bytes = Export::new(format, traces.clone()).to_bytes();
        if format == Format::OtlpJson && can_be_read_back {
            let mut again = Vec::new();
            otlp::read_json(&bytes[..], &mut again).unwrap();
            assert_eq!(again.len(), count);
        }
    }
});
