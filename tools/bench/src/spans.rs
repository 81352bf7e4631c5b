//! A child span with a name and nothing else, a hundred to a root. Each peer hands its spans to an
//! exporter that only counts them, on its own thread.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use fastrace::collector::{Config, Reporter, SpanContext};
use fastrace::local::LocalSpan;
use opentelemetry::Context;
use opentelemetry::trace::{TraceContextExt, Tracer as _, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, SpanData, SpanExporter,
};
use ringtap_trace::{SpanId, SpanRecord, Trace};
use ringtap_writer::Tracer;
use rustix::time::{ClockId, clock_gettime};

use crate::harness::{Race, time};
use crate::probe::slowest_on_cores;
use crate::support::Scratch;

/// Few enough for the queue that fastrace gives a thread, which drops what does not fit.
const ROOTS: u64 = 80;
const CHILDREN: u64 = 100;
const SPANS: u64 = ROOTS * (CHILDREN + 1);

static EXPORTED: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
struct Count;

impl SpanExporter for Count {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        EXPORTED.fetch_add(spans.len() as u64, Relaxed);
        Ok(())
    }
}

impl Reporter for Count {
    fn report(&mut self, spans: Vec<fastrace::collector::SpanRecord>) {
        EXPORTED.fetch_add(spans.len() as u64, Relaxed);
    }
}

/// The caller's nanoseconds for each span, and the whole process's CPU once all are exported.
fn measure(trace: &dyn Fn(), flush: &dyn Fn()) -> [f64; 2] {
    let cpu_ns = || {
        let time = clock_gettime(ClockId::ProcessCPUTime);
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    };
    let before = cpu_ns();
    let caller = time(SPANS, || (0..ROOTS).for_each(|_| trace()));
    flush();
    [caller, (cpu_ns() - before) / SPANS as f64]
}

pub fn record() -> Result<()> {
    let scratch = Scratch::new()?;
    let tracer = Tracer::create(&scratch.options("ring"))?;
    let batches = BatchConfigBuilder::default().with_max_queue_size(1 << 16).build();
    let processor = BatchSpanProcessor::builder(Count).with_batch_config(batches).build();
    let provider = SdkTracerProvider::builder().with_span_processor(processor).build();
    let sdk = provider.tracer("bench");
    fastrace::set_reporter(Count, Config::default());
    let all_arrived = |threads| assert_eq!(EXPORTED.swap(0, Relaxed), threads * SPANS);
    let flush_fastrace = |threads| {
        fastrace::flush();
        all_arrived(threads);
    };

    let ours = || {
        let root = tracer.span("request", "", None);
        for _ in 0..CHILDREN {
            let _child = root.child(black_box("prefill"), black_box("gpu0"));
        }
    };
    let through_sdk = || {
        let root = Context::new().with_span(sdk.start("request"));
        (0..CHILDREN).for_each(|_| drop(sdk.start_with_context(black_box("prefill"), &root)));
    };
    let through_fastrace = || {
        let root = fastrace::Span::root("request", SpanContext::random());
        let _parent = root.set_local_parent();
        for _ in 0..CHILDREN {
            let _child = LocalSpan::enter_with_local_parent(black_box("prefill"));
        }
    };
    for (figure, title, target) in
        [(0, "its caller's time", 1.25), (1, "the whole process's CPU", 1.0)]
    {
        Race::new(format!("a child span: {title}"))
            .enter("ringtap", || measure(&ours, &|| ())[figure])
            .enter("OpenTelemetry SDK", || {
                measure(&through_sdk, &|| {
                    provider.force_flush().map(|()| all_arrived(1)).expect("a flush")
                })[figure]
            })
            .enter("fastrace LocalSpan", || {
                measure(&through_fastrace, &|| flush_fastrace(1))[figure]
            })
            .run(101)
            .ratio("ringtap", "fastrace LocalSpan", Some(target))
            .ratio("ringtap", "OpenTelemetry SDK", None);
    }
    for (threads, title, target) in
        [(2, "two threads", Some(1.25)), (8, "eight threads on two cores", None)]
    {
        // Each thread first records and flushes one sample off the clock. Both libraries have then
        // done their set-up, and fastrace has its memory back.
        let from_threads = |trace: &(dyn Fn() + Sync), flush: fn()| {
            let sample = || time(SPANS, || (0..ROOTS).for_each(|_| trace()));
            slowest_on_cores(threads, || (sample(), flush()), sample)
        };
        Race::new(format!("a child span: its caller's time, {title}"))
            .enter("ringtap", || from_threads(&ours, || ()))
            .enter("fastrace LocalSpan", || {
                let ns = from_threads(&through_fastrace, fastrace::flush);
                flush_fastrace(2 * threads);
                ns
            })
            .run(101)
            .ratio("ringtap", "fastrace LocalSpan", target);
    }
    Ok(())
}

pub fn analyze() -> Result<()> {
    const COUNT: u64 = 100_000;
    let trace = |place: fn(u64) -> (u64, u64, u64)| {
        let span = |id: u64| {
            let (mut span, (parent, start, end)) = (SpanRecord::default(), place(id));
            // Scattered, as real ids are.
            let [id, parent] =
                [id, parent].map(|id| SpanId(id.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
            (span.span_id, span.parent_id) = (id, (parent.0 != 0).then_some(parent));
            (span.name, span.device_id) =
                (format!("stage {}", id.0 % 1000), format!("gpu{}", id.0 % 8));
            (span.start_unix_ns, span.end_unix_ns) = (start, end);
            span
        };
        Trace::new(Default::default(), (1..=COUNT).map(span).collect())
    };
    let wide = trace(|id| if id == 1 { (0, 0, 2 * COUNT) } else { (1, id, id + 1) });
    let nested = trace(|id| (id - 1, id, 3 * COUNT - id));
    let sample = |trace| {
        time(COUNT, || assert_eq!(ringtap_trace::analyze(trace).critical_path.len() as u64, COUNT))
    };
    Race::new("analysing 100,000 spans, for each (10,000 ns would be a second)")
        .enter("wide", || sample(&wide))
        .enter("nested", || sample(&nested))
        .run(5);
    Ok(())
}
