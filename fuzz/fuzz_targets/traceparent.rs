//! Any text as a `traceparent` header and as a correlation id.
#![no_main]

use ringtap_model::spans::{SpanContext, TraceId};

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert_ne!(TraceId::of_correlation(text).0, 0);
    if let Some(context) = SpanContext::from_traceparent(text) {
        assert!(text.contains(&context.traceparent()[2..53]));
        assert_eq!(SpanContext::from_traceparent(&context.traceparent()), Some(context));
    }
});
