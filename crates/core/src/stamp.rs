//! The stamp, which fills an event's four padding bytes in ringtap's rings.

/// Says which position a slot was written for, and so whether it is complete.
///
/// ```text
/// bits 31..2   position + 1, so that a slot of zeroes was never written
/// bit  1       CONT: a later slot of a batch, which counts only once the batch's first does
/// bit  0       LEFT: its writer could not move `write_pos`, and left that to a helper
/// ```
///
/// Stamps wrap within seconds, so only a 64-bit position can prove that a slot was not lapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp(pub(crate) u32);

const LEFT: u32 = 1;
const CONT: u32 = 2;

impl Stamp {
    /// Returns the stamp that commits a single event, or a batch, that starts at `position`.
    #[inline]
    pub const fn first(position: u64) -> Self {
        Self((position.wrapping_add(1) as u32) << 2)
    }

    /// Returns the same stamp as [`first`](Self::first), for a writer that leaves it to a helper to
    /// advance `write_pos`.
    #[inline]
    pub const fn left(position: u64) -> Self {
        Self(Self::first(position).0 | LEFT)
    }

    /// Returns the stamp for a slot of a batch other than its first.
    #[inline]
    pub const fn continuation(position: u64) -> Self {
        Self(Self::first(position).0 | CONT)
    }

    /// Returns the stamp in a copy of a slot.
    #[inline]
    pub const fn of_slot(words: &[u64; 6]) -> Self {
        Self((words[4] >> 32) as u32)
    }

    /// Returns whether the slot was completely written for `position`.
    #[inline]
    pub const fn is_for(self, position: u64) -> bool {
        self.0 & !(LEFT | CONT) == Self::first(position).0
    }

    /// Returns whether this stamp commits an event or a batch at `position`.
    #[inline]
    pub const fn commits(self, position: u64) -> bool {
        self.0 & !LEFT == Self::first(position).0
    }

    /// Returns whether this stamp belongs in slot `index`, on any lap of a ring with this `mask`.
    pub const fn fits_slot(self, index: u64, mask: u64) -> bool {
        self.0 != 0 && ((self.0 >> 2) as u64).wrapping_sub(1) & mask == index
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::header::MAX_CAPACITY;

    #[test]
    fn zeroes_and_the_lap_before_never_match() {
        for position in [0, 1, MAX_CAPACITY - 1] {
            assert!(!Stamp(0).is_for(position));
        }
        for position in [0, (1 << 30) - 1, u64::MAX] {
            assert!(Stamp::left(position).commits(position));
            assert!(Stamp::continuation(position).is_for(position));
            assert!(!Stamp::continuation(position).commits(position));
            assert!(!Stamp::first(position).is_for(position.wrapping_add(MAX_CAPACITY)));
        }
    }
}
