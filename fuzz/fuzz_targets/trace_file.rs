//! Any bytes as a trace file, through the analysis and back through one of the exports. The format
//! that it explores is that of its seeds.
#![no_main]

use std::sync::Arc;

use ringtap_export::{Export, Format, TraceReader};
use ringtap_trace::{Trace, analyze};

const FORMATS: [Format; 5] =
    [Format::Otlp, Format::OtlpJson, Format::Zipkin, Format::Jaeger, Format::Perfetto];
/// Chrome's format is read only if its times and durations are below this.
const LONGEST_NS: u64 = 1 << 62;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut reader = TraceReader::new(16 << 20);
    let report = reader.read(data);
    let _ = (report.skipped.to_string(), report.error.map(|error| error.to_string()));
    let spans = reader.into_spans();
    let count = spans.len();
    let events = spans.iter().flat_map(|span| &span.events).map(|event| event.unix_ns);
    let times = spans.iter().flat_map(|span| [span.start_unix_ns, span.end_unix_ns]);
    let is_in_range = times.chain(events).all(|ns| ns < LONGEST_NS);
    let traces = Vec::from_iter(Trace::group(spans).into_iter().map(Arc::new));
    for trace in &traces {
        assert!(trace.trace_id.0 != 0 && trace.spans.iter().all(|span| span.span_id.0 != 0));
        let analysis = analyze(trace);
        assert!(analysis.root_ns <= analysis.total_ns);
    }
    let format = FORMATS[data.len() % FORMATS.len()];
    let mut again = TraceReader::new(usize::MAX);
    let report = again.read(&Export::new(format, traces).to_bytes()[..]);
    if is_in_range || format != Format::Perfetto {
        assert!(report.error.is_none() && report.skipped.is_empty(), "{format:?}: {report:?}");
        assert_eq!(again.into_spans().len(), count, "{format:?}");
    }
});
