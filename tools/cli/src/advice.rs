//! What to try next. The libraries say what is wrong, and only the command knows its own flags.

use ringtap_model::text::printable_path;
use ringtap_reader::clean::Kept;
use ringtap_reader::{Cause, Notice, Remark};

use crate::output::units;

/// Returns the advice to append to the message about a file that could not be read.
pub fn for_cause(cause: &Cause) -> &'static str {
    match cause {
        Cause::Cut { .. } | Cause::Damaged(_) | Cause::BadPacking { .. } => {
            "; `dump --salvage` prints the events that are intact"
        }
        Cause::Ambiguous { .. } => "; choose one with --layout",
        Cause::UnexpectedLayout { .. } => ", which --layout asked for",
        Cause::Packed(_) => "; use `dump` or `info` to read a compressed copy",
        Cause::ArchiveNotLive => "; use `dump`, `info` or `stats` without --every to read it",
        Cause::Recording => {
            "; `dump`, `stats`, `timeline`, `trace`, `diagnose` and `report` read recordings"
        }
        Cause::TooManyFiles { .. } => "; `ringtap clean` removes old rings",
        Cause::TooManyRings { .. } => {
            "; raise `ulimit -n`, or remove old rings with `ringtap clean`"
        }
        _ => "",
    }
}

/// Returns the advice to append to the message about a file that `clean` keeps.
pub fn for_kept(kept: Kept) -> &'static str {
    match kept {
        Kept::Alive | Kept::Recent | Kept::InUse => "",
        Kept::Unproven => "; --force removes it if it does not change for one second",
        _ => "; --force removes it",
    }
}

/// Returns the whole text of a notice, with any advice.
pub fn describe(notice: &Notice) -> String {
    match notice {
        Notice::Skipped(error) => format!("{notice}{}", for_cause(error.cause())),
        Notice::Remark(path, Remark::SpansOverwritten(spans)) => format!(
            "{}: {} been overwritten; raise RINGTAP_SPAN_LOG to keep more",
            printable_path(path),
            units::counted(*spans, "older span has", "older spans have")
        ),
        _ => notice.to_string(),
    }
}
