//! Reading the Parquet recordings among a list of sources.

mod coverage;
mod periods;
pub(crate) mod replay;
mod rounding;
mod rows;
mod totals;

use ringtap_reader::{Cause, Error};

pub(crate) use self::coverage::{damaged, is_of_recording, removed_until, times_of_file};
pub use self::coverage::{recorded_label, refuse_untimed, report_empty_window, report_removed};
pub use self::periods::visit_recorded_periods;
pub use self::rounding::RoundedWindow;
pub(crate) use self::rounding::next_interval_end;
pub use self::rows::{RecordedRows, RowChoice, visit_recorded_rows};
pub use self::totals::summarize_recordings;

/// Returns the error that the other sources' readers would return.
#[doc(hidden)]
pub fn read_error(error: ringtap_recording::Error) -> Error {
    let cause = match error.cause {
        ringtap_recording::Cause::Io(cause) => Cause::Io(cause),
        other => Cause::Refused(other.to_string()),
    };
    Error::new(error.path, cause)
}
