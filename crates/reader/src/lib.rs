//! Reads ringtap's and NIXL's telemetry rings, from another process or from a copy.
//!
//! A *ring* is a file that holds a circular buffer of events, which are also called *rows*. One
//! process writes it. One reader at a time can *consume* it, which records that reader's progress
//! in the file. Any number of readers can *watch* it, which changes nothing.
//!
//! # Where to start
//!
//! - To inspect one file, open a [`Ring`]. It returns its [`Status`], stored rows, kernel totals,
//!   spans and [`Timeline`], and never changes the file.
//! - To read a list of files, directories and archives once, use [`Sources`]. It can also open each
//!   file as a [`Source`], which is either a ring or text such as a CSV recording.
//! - To pack a directory of rings into one archive, use [`Rings`].
//! - To stream one live ring, open a [`Reader`], as the consumer or as a watcher.
//! - To stream many live rings as their writers start, end and restart, create a [`Follower`].
//!   Then call [`Follower::run`] with a [`Sink`] that receives the events.
//!
//! This example prints a ring's unread events without consuming them:
//!
//! ```no_run
//! use ringtap_reader::{ReadOptions, Ring, Rows};
//!
//! let ring = Ring::open("/dev/shm/ringtap-1000/rank0", &ReadOptions::new())?;
//! let mut stored = ring.stored(Rows::Unread)?;
//! while let Some(events) = stored.next_events()? {
//!     for event in events {
//!         println!("{} {} {}", event.category, event.name, event.value);
//!     }
//! }
//! # Ok::<(), ringtap_reader::Error>(())
//! ```
//!
//! # Untrusted files and SIGBUS
//!
//! This crate trusts no byte of a file. Another process can also truncate a file while it is
//! mapped, and a load from the lost part then raises SIGBUS. To survive that, the first read
//! installs a SIGBUS handler, which passes on any fault that this crate did not cause. If the
//! program later installs its own handler, this crate's handler replaces it only during each read.

mod batch;
mod bookmark;
pub mod clean;
mod detect;
pub mod directory;
mod error;
mod event_map;
mod evictions;
mod follow;
mod foreign;
mod guard;
mod members;
mod native;
mod nixl;
mod notice;
mod observer;
mod options;
mod pack;
mod reader;
mod ring;
mod save;
mod sections;
mod source;
mod sources;
mod span_feed;
mod status;
mod stored;
mod timeline;
mod timeline_feed;
mod witness;

pub use batch::{Batch, Gap};
#[doc(hidden)]
pub use bookmark::Bookmark;
pub use error::{Cause, Error};
#[doc(hidden)]
pub use event_map::EventMap;
pub use follow::{Delivery, Followed, Follower, Sink, Until, Update};
pub use guard::SigbusHandler;
#[doc(hidden)]
pub use native::{LaneCursors, NativeCursor};
pub use notice::{Notice, Remark};
pub use observer::{Observer, Progress};
pub use options::ReadOptions;
pub use pack::{Opened, Rings};
pub use reader::{Access, Reader};
pub use ring::Ring;
pub use ringtap_core::Layout;
pub use ringtap_core::clock::{Alignment, Epoch};
pub use ringtap_core::ending::{Ending, SnapshotInfo};
pub use ringtap_core::evictions::Evictions;
pub use ringtap_core::kernels::KernelTable;
pub use ringtap_core::liveness::WriterState;
pub use ringtap_core::spans::StoredSpans;
pub use ringtap_model::collectives::{Collective, Group, Parties};
pub use ringtap_model::devices::{
    Device, DeviceExecution, DeviceKernel, Direction, LaunchState, Operation,
};
pub use ringtap_model::identity::Identity;
pub use ringtap_model::kernels::{KernelEntry, KernelMetrics, LifetimeTotals};
pub use ringtap_model::spans::SpanRecord;
pub use ringtap_model::time::Window;
pub use ringtap_model::timeline::{
    Activity, ActivityKind, LaneUsage, Reading, Thread, ThreadTimeline, Timeline,
};
pub use ringtap_model::{Category, Event, Histogram, Mode, Name, Role, name};
pub use save::SaveError;
pub use source::{Source, Text, is_archive};
pub use sources::{Sources, TextFiles};
pub use span_feed::SpanFeed;
#[doc(hidden)]
pub use span_feed::{SpanOutbox, SpanPosition, SpanWatcher};
pub use status::Status;
pub use stored::{Rows, Stored};
#[doc(hidden)]
pub use timeline_feed::{Ended, SlotPosition, TimelineFeed, TimelineLosses, TimelinePosition};
pub use witness::Witness;
