//! One request through two processes, with one slow stage for the analysis to find.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringtap_writer::trace::{KernelPerformance, Span, SpanContext, SpanKind};
use ringtap_writer::{Options, Tracer};

use crate::commands::trace::{Attributes, Selection, render_analysis, render_waterfall};
use crate::{output, own_command};

const ABOUT_THE_TRACE: &str = "\
This trace follows one request through two processes, each with its own ring.
Each line is a span, or timed operation, and its bar shows when it ran. A *
marks the critical path, the chain of spans that the request had to wait for.
ringtap analyzes that path, and recommends what to speed up.

";

fn tracer(directory: &Path, service: &str) -> Result<Tracer> {
    let options = Options::new().directory(directory).name(service).capacity(64).max_kernels(4);
    Ok(Tracer::create(&options.tracing(|tracing| tracing.service = service.into()))?)
}

/// Sums a vector repeatedly for `milliseconds`, and records that as a child span of `parent`.
fn stage(tracer: &Tracer, parent: &Span, name: &str, device: &str, milliseconds: u64) {
    let mut span = parent.child(name, device);
    let started = Instant::now();
    let vector = vec![1f32; 1 << 14];
    let mut bytes = 0;
    while started.elapsed() < Duration::from_millis(milliseconds) {
        black_box(black_box(&vector).iter().sum::<f32>());
        bytes += size_of_val(&vector[..]);
    }
    let took = started.elapsed();
    let performance = KernelPerformance {
        memory_bandwidth: Some(bytes as f64 / took.as_secs_f64()),
        ..Default::default()
    };
    span.record_kernel_execution(
        &tracer.kernels().kernel("reduce"),
        took,
        size_of_val(&vector[..]) as u64,
        &performance,
    );
}

/// Runs the first process. Then prints the trace from both rings, and the analysis's advice.
pub fn run(directory: &Path) -> Result<()> {
    let tracer = tracer(directory, "front")?;
    let request = tracer.span_for("request-1", "request", "");
    stage(&tracer, &request, "tokenize", "", 10);
    let mut call = request.child("call", "");
    call.set_kind(SpanKind::Client);
    let mut back = own_command()?;
    back.args(["demo", "--back-end"])
        .arg(directory)
        .env("TRACEPARENT", call.context().traceparent());
    ensure!(back.status().context("can't start the back end")?.success(), "the back end failed");
    drop(call);
    stage(&tracer, &request, "detokenize", "", 10);
    drop(request);
    output::write(ABOUT_THE_TRACE)?;
    Selection::all_in(directory).with_traces(Attributes::Unused, |traces| {
        let trace = traces.first().context("the trace is missing")?;
        let analysis = render_analysis(trace);
        let advice: String = analysis
            .split_inclusive('\n')
            .filter(|line| line.starts_with("recommendation"))
            .collect();
        output::write(render_waterfall(trace) + &advice + "\n")
    })
}

/// Runs the second process.
pub fn back_end(directory: &Path) -> Result<()> {
    let tracer = tracer(directory, "back")?;
    let mut generate =
        tracer.span("generate", "", SpanContext::from_traceparent(&std::env::var("TRACEPARENT")?));
    generate.set_kind(SpanKind::Server);
    stage(&tracer, &generate, "prefill", "cpu0", 400);
    stage(&tracer, &generate, "decode", "cpu0", 40);
    Ok(())
}
