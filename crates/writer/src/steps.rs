//! Hooks for tests that kill a writer partway through a record. A release build never calls them.

use std::cell::Cell;

/// A step of the writing protocol that has just been completed.
#[allow(missing_docs)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Claimed,
    Evicted,
    WroteLaterSlots,
    Filled,
    Committed,
    TookBusyBit,
    StoredWritePos,
    Published,
    OwnedLane,
    BuiltLane,
    ClearedOwner,
    ClaimedRows,
    StoredRows,
    TookName,
    FilledShare,
    AddedTime,
    CountedExecution,
    ResetSharedTotals,
    FilledBank,
    SwitchedBank,
    ClearedBuckets,
    StoredStart,
    ShowedOpen,
    StoredHalfRecord,
    LoggedRecord,
    FilledSpanSlot,
    ClaimedSpanEntry,
    StoredSpanEntry,
    LoggedSpan,
}

thread_local! {
    static HOOK: Cell<Option<fn(Step)>> = const { Cell::new(None) };
}

/// Makes this thread call `hook` after each step.
pub fn set_hook(hook: fn(Step)) {
    HOOK.set(Some(hook));
}

#[cfg(debug_assertions)]
pub(crate) fn reached(step: Step) {
    if let Some(hook) = HOOK.get() {
        hook(step);
    }
}
