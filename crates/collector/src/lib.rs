//! The long-running consumers behind `ringtap serve` and `ringtap record`.
//!
//! A [`Server`] drains rings on one thread, which owns their totals. The threads that answer
//! Prometheus and push over OTLP ask that thread for snapshots, so a slow client never holds up
//! the draining. A [`Recorder`] adds rings to a Parquet recording, by itself or within a server.
//!
//! This crate's API is not promised. The metric names and the routes are.

mod age;
mod cleaner;
mod config;
mod devices;
mod forwarder;
mod http;
mod info;
mod jobs;
mod kernels;
mod labels;
mod lanes;
mod last_drain;
mod log;
mod names;
mod nixl;
mod push;
mod recorder;
mod registry;
mod series;
mod server;
mod shared;
mod values;
mod witnesses;

pub use config::{Config, Limits};
pub use log::Message;
pub use recorder::{RecordError, Recorded, Recorder, RecorderConfig, Stop};
pub use server::{Error, Server};

fn own_hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
