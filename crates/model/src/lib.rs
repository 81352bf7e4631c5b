//! The types that ringtap's crates share: events, spans, ids, histograms and kernel metrics.
//!
//! They are plain values. Nothing here opens a file or depends on Linux. Programs get these types
//! from `ringtap-writer`, `ringtap-reader` or `ringtap-trace`, which re-export them.

mod category;
pub mod collectives;
pub mod devices;
mod event;
pub mod histogram;
pub mod identity;
pub mod kernels;
mod name;
pub mod nixl;
mod role;
pub mod spans;
pub mod text;
pub mod time;
pub mod timeline;

pub use category::{Category, UnknownCategory};
pub use event::Event;
pub use histogram::Histogram;
pub use identity::Mode;
pub use name::{Name, NameError};
pub use role::Role;
