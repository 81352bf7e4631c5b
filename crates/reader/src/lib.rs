//! Reads ringtap's and NIXL's telemetry rings, from another process or from a copy.
//!
//! - A [`Ring`] is one validated file. It gives its [`Status`] and its stored rows, and changes nothing.
//! - A [`Reader`] streams one live ring, as its consumer or as a watcher.
//! - A [`Follower`] streams paths and directories, as rings come, go and restart.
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
//! Every byte of a file is untrusted. To outlive a file that is cut short under its mapping, the
//! first read installs a SIGBUS handler, which passes on any fault that is not ours. If the program
//! replaces that handler, ours stands in for the program's during each read.

mod batch;
pub mod clean;
mod detect;
pub mod directory;
mod error;
mod event_map;
mod evictions;
mod follow;
mod guard;
mod native;
mod nixl;
mod notice;
mod observer;
mod options;
mod reader;
mod ring;
mod save;
mod sections;
mod source;
mod sources;
mod status;
mod stored;

pub use batch::{Batch, Gap};
pub use error::{Cause, Error};
#[doc(hidden)]
pub use event_map::EventMap;
pub use follow::{Delivery, Followed, Follower, Sink, Until, Update};
pub use guard::SigbusHandler;
#[doc(hidden)]
pub use native::NativeCursor;
pub use notice::{Notice, Remark};
pub use observer::{Observer, Progress};
pub use options::ReadOptions;
pub use reader::{Access, Reader};
pub use ring::Ring;
pub use ringtap_core::Layout;
pub use ringtap_core::clock::{Alignment, Epoch};
pub use ringtap_core::ending::{Ending, SnapshotInfo};
pub use ringtap_core::evictions::Evictions;
pub use ringtap_core::kernels::KernelTable;
pub use ringtap_core::liveness::WriterState;
pub use ringtap_core::spans::StoredSpans;
pub use ringtap_model::identity::Identity;
pub use ringtap_model::kernels::{KernelEntry, KernelMetrics, LifetimeTotals};
pub use ringtap_model::spans::SpanRecord;
pub use ringtap_model::{Category, Event, Histogram, Mode, Name, name};
pub use save::SaveError;
pub use sections::SpanFeed;
pub use source::{Source, Text};
pub use sources::{Sources, TextFiles};
pub use status::Status;
pub use stored::{Rows, Stored};
