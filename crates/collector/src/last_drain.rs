//! The drain that follows a request to stop.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use ringtap_reader::{Follower, Sink, Until};

use crate::config::LAST_DRAIN;

/// Drains the rings until `has_more` is false after a round, but for at most [`LAST_DRAIN`]. That function
/// gets the pause which the follower would take.
pub(crate) fn drain_last<S: Sink>(
    follower: &mut Follower,
    sink: &mut S,
    mut has_more: impl FnMut(&mut S, Duration) -> bool,
) -> Result<(), S::Error> {
    follower.look_again();
    let deadline = Instant::now() + LAST_DRAIN;
    // One round is not enough, since a ring may wait for an older one of its name.
    let mut is_first_round = true;
    follower.run(sink, Until::new(), |sink, _, pause| {
        let has_more = has_more(sink, pause) && Instant::now() < deadline;
        let goes_on = std::mem::take(&mut is_first_round) || has_more;
        Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })
}
