//! Adapters for code that is already instrumented with the `tracing` or `metrics` crate. Each
//! adapter needs the feature that is named after its crate.
//!
//! A row's name may have 31 bytes. A longer name is shortened to a prefix, `~` and a hash of the
//! whole name.

#[cfg(feature = "tracing")]
mod layer;
#[cfg(feature = "metrics")]
mod recorder;

#[cfg(feature = "tracing")]
pub use layer::Layer;
#[cfg(feature = "metrics")]
pub use recorder::Recorder;

use crate::shorten::shortened;
use crate::{Name, name};

fn row_name(text: &str) -> Name {
    Name::new(text)
        .or_else(|_| Name::new(&shortened(text, Name::MAX_LEN, 0)))
        .unwrap_or(name!("(other)"))
}
