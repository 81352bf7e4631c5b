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
        Cause::UnexpectedLayout { .. } => " as --layout says",
        Cause::Packed(_) => "; `dump` and `info` read compressed copies",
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
        Kept::Unproven => "; --force removes it if its cursors stand still",
        _ => "; --force removes it",
    }
}

/// Returns the whole text of a notice, with any advice.
pub fn describe(notice: &Notice) -> String {
    match notice {
        Notice::Skipped(error) => format!("{notice}{}", for_cause(error.cause())),
        Notice::Remark(path, Remark::SpansOverwritten(spans)) => format!(
            "{}: {} older spans have been overwritten; raise RINGTAP_SPAN_LOG to keep more",
            printable_path(path),
            units::count(*spans)
        ),
        _ => notice.to_string(),
    }
}
