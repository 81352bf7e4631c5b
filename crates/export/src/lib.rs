//! Converts ringtap's metrics, traces and timelines to other systems' formats, and sends them over HTTP.
//! [`TraceReader`] reads traces back from those formats.
//!
//! ```no_run
//! use ringtap_export::{Cancellation, Endpoint, Error, ExportTraces, Format};
//!
//! fn send_recent(tracer: &impl ExportTraces) -> Result<(), Error> {
//!     let cancellation = Cancellation::new();
//!     let export = tracer.export_traces(Format::Otlp, None, &cancellation)?;
//!     export.send(&Endpoint::new("http://127.0.0.1:4318/v1/traces")?, &cancellation)
//! }
//! ```

mod cancel;
mod error;
mod file;
mod http;
mod import;
pub mod metrics;
pub mod otlp;
pub mod prometheus;
pub mod rows;
mod span_fields;
mod streams;
mod symbols;
mod timeline;
mod traces;

pub use cancel::Cancellation;
pub use error::Error;
#[doc(hidden)]
pub use file::replace as replace_file;
pub use http::Endpoint;
pub use import::{FileReport, ImportError, Skipped, TraceReader, may_hold_traces};
pub use symbols::{demangled, display_name, short_name};
pub use timeline::TimelineExport;
pub use traces::{Export, ExportTraces, Format};
