//! Rebuilds, from a recording's tables, what its rings showed at some moment.
//!
//! [`roster`] lists the rings, [`sight`] finds each one's process at the moment, and [`replay`] reads its
//! timeline backwards from there.

mod host;
mod roster;
mod sighting;
mod timelines;

pub(crate) use self::host::{Backwards, Host};
pub(crate) use self::roster::{RecordedRing, by_host, roster};
pub(crate) use self::sighting::{Sighting, sight};
pub(crate) use self::timelines::{Depth, MOST_HELD, Replayed, groups_of, replay};

const SECOND: u64 = 1_000_000_000;
