//! Figures for a whole job, from its rings, copies of them, and recordings.
//!
//! | to find out | use | the command that prints it |
//! | --- | --- | --- |
//! | which rank hung, died or is slow | [`diagnosis::diagnose`] | `ringtap diagnose` |
//! | the state of a ring and of its writer | [`RingInfo`] | `ringtap info` |
//! | the figures of each event, kernel and device | [`summarize`] | `ringtap stats` |
//! | the same for each interval, live | [`Intervals`] | `ringtap stats --every` |
//! | what got slower between two runs | [`compare`] | `ringtap stats --compare` |
//! | which rank lags behind its peers | [`find_stragglers`], [`RollingWindow`] | `ringtap top` |
//! | what each thread is doing, and what it did last | [`read_timelines`] | `ringtap timeline` |
//! | the traces that cross several processes | [`read_traces`] | `ringtap trace` |
//!
//! A kernel is any named, timed piece of work, on a CPU or a device.
//!
//! ```no_run
//! use ringtap_analysis::{find_stragglers, summarize};
//! use ringtap_reader::{Notice, ReadOptions, Rows, Sources};
//!
//! let sources = Sources::new(["/dev/shm/job7"], &ReadOptions::new());
//! let mut observer = |notice: Notice| eprintln!("{notice}");
//! let summaries: Vec<_> = summarize(&sources, Rows::Unread, &mut observer).collect::<Result<_, _>>()?;
//! for straggler in find_stragglers(&summaries) {
//!     println!("{} is {:.1}x slower in {}", straggler.source, straggler.ratio, straggler.name);
//! }
//! # Ok::<(), ringtap_analysis::Error>(())
//! ```

mod compare;
mod device_window;
mod devices;
pub mod diagnosis;
mod error;
mod host_ranges;
mod info;
mod intervals;
mod json;
mod lanes;
mod latest;
mod load;
mod loss;
mod moment;
mod recorded;
mod signal;
mod span_totals;
mod stragglers;
mod summary;
mod timeline;
mod timeline_json;
mod timeline_recorded;
mod timeline_window;
mod traces;
mod unit;
mod window;

pub use compare::{Change, Side, Verdict, compare};
pub use device_window::DeviceActivity;
pub use devices::DeviceSummary;
pub use error::Error;
pub use host_ranges::HostRanges;
pub use info::{DirectoryEvictions, RingInfo};
pub use intervals::Intervals;
pub use json::{KernelJson, MetricsJson, PeriodJson, RankJson};
pub use latest::{LatestValue, OpenExecution};
pub use load::summarize;
pub use loss::Loss;
pub use moment::parse_time;
#[doc(hidden)]
pub use moment::{parse_end, window_between};
#[doc(hidden)]
pub use recorded::{
    RecordedRows, RoundedWindow, RowChoice, read_error, recorded_label, refuse_untimed,
    report_empty_window, report_removed, summarize_recordings, visit_recorded_periods,
    visit_recorded_rows,
};
pub use signal::signal_name;
pub use stragglers::{STRAGGLER_RATIO, Straggler, find_stragglers, find_stragglers_with};
pub use summary::{EventSummary, Summary};
pub use timeline::{NoTimeline, RingTimeline, read_timelines};
pub use timeline_json::TimelineLine;
pub use traces::{JoinedTraces, read_traces, read_traces_without_attributes, select_traces};
pub use unit::Unit;
pub use window::{Overview, RingActivity, RollingWindow, SeriesActivity};
