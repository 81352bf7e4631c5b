//! Records one request on two devices, for `ringtap trace show` to display.
//!
//! If `TRACEPARENT` is set, the request continues that trace. The program prints the `traceparent`
//! header that another process would need to continue the trace.

use std::time::Duration;

use ringtap_writer::trace::{KernelPerformance, SpanContext, SpanKind, SpanStatus};
use ringtap_writer::{Error, Options, Tracer};

fn main() -> Result<(), Error> {
    let options = Options::from_env()?.tracing(|tracing| tracing.service = "inference".into());
    let tracer = Tracer::create(&options)?;
    let traceparent = std::env::var("TRACEPARENT").ok();
    let parent = traceparent.and_then(|header| SpanContext::from_traceparent(&header));

    let mut request = tracer.span("request", "", parent);
    request.set_kind(SpanKind::Server);
    request.set_attribute("model", "7b");
    request.set_attribute("tokens", 512);
    request.set_attribute("temperature", 0.5);
    request.set_attribute("cached", false);
    let pause = || std::thread::sleep(Duration::from_millis(2));

    // The spans `copy` and `prefill` overlap on one device.
    let mut copy = request.child("copy", "gpu0");
    copy.record_event("pinned", &[("pages", 16.into())]);
    pause();
    let mut prefill = request.child("prefill", "gpu0");
    pause();
    drop(copy);
    let performance = KernelPerformance { occupancy: Some(0.8), ..Default::default() };
    let matmul = tracer.kernels().kernel("matmul");
    prefill.record_kernel_execution(&matmul, Duration::from_millis(2), 1 << 20, &performance);
    pause();
    drop(prefill);

    let decode = request.child("decode", "gpu1");
    pause();
    decode.finish(SpanStatus::Timeout, Some("no token in time"));
    println!("{}", request.context().traceparent());
    Ok(())
}
