//! A ring for code that is already instrumented. Each is behind the feature of its crate's name.
//!
//! A row's name holds 31 bytes, so a longer one becomes its start, `~` and a hash of all of it.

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
