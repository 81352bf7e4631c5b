//! Conversions between the tables' rows and ringtap's own types, in both directions.

mod figures;
mod process;
mod spans;
mod timeline;

pub use self::spans::Resources;
pub use self::timeline::DEVICE_EXECUTION;
