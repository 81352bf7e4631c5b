//! The 40 bytes that every ring starts with, in ringtap and in every NIXL release.

use bytemuck::{Pod, Zeroable};
use static_assertions::const_assert_eq;

/// The version that ringtap writes: NIXL 1.1.0's layout, byte for byte.
pub const TELEMETRY_VERSION: u32 = 2;
const_assert_eq!(TELEMETRY_VERSION, 2);

/// The header's length, which is also where the slots start.
pub const HEADER_LEN: u64 = 40;

/// The most slots in a ring. A stamp's 30 bits must tell one lap from the next.
pub const MAX_CAPACITY: u64 = 1 << 28;

/// A copy of a header. The live cursors are [`Cursors`](crate::shared::Cursors).
///
/// A ring is empty when `read_pos == write_pos`, so it holds `capacity - 1` events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The next slot to write, already masked.
    pub write_pos: u64,
    /// The next slot to read, already masked.
    pub read_pos: u64,
    /// The format's version. It is zero until the header is ready.
    pub version: u32,
    /// The same as `version`. NIXL writes it just after `version`.
    pub expected_version: u32,
    /// The number of slots, a power of two.
    pub capacity: u64,
    /// `capacity - 1`.
    pub mask: u64,
}

pin_layout!(Header, size HEADER_LEN as usize, align 8, {
    write_pos: 0, read_pos: 8, version: 16, expected_version: 20, capacity: 24, mask: 32,
});

/// The error for a header that no writer produces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("impossible header: {field} is {found}, expected {expected} {bound}")]
pub struct ImpossibleHeader {
    field: &'static str,
    found: u64,
    expected: &'static str,
    bound: u64,
}

impl Header {
    /// Returns the header of an empty ringtap ring.
    pub const fn new(capacity: u64) -> Self {
        Self {
            write_pos: 0,
            read_pos: 0,
            version: TELEMETRY_VERSION,
            expected_version: TELEMETRY_VERSION,
            capacity,
            mask: capacity.wrapping_sub(1),
        }
    }

    /// Checks the fields against each other. Check `version` first, because a later version may
    /// move the fields.
    pub fn validate(&self) -> Result<(), ImpossibleHeader> {
        let require = |holds: bool, field, found, expected, bound| {
            if holds { Ok(()) } else { Err(ImpossibleHeader { field, found, expected, bound }) }
        };
        let Self { write_pos, read_pos, capacity, mask, .. } = *self;
        let version = u64::from(self.version);
        let repeated = u64::from(self.expected_version);
        require(repeated == version, "expected_version", repeated, "the version,", version)?;
        let in_range = capacity.is_power_of_two() && capacity <= MAX_CAPACITY;
        require(in_range, "capacity", capacity, "a power of two up to", MAX_CAPACITY)?;
        require(mask == capacity - 1, "mask", mask, "capacity - 1 =", capacity - 1)?;
        require(write_pos < capacity, "write_pos", write_pos, "less than the capacity,", capacity)?;
        require(read_pos < capacity, "read_pos", read_pos, "less than the capacity,", capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_says_what_was_found_and_expected() {
        let good = Header::new(8);
        assert_eq!(good.validate(), Ok(()));
        for (header, message) in [
            (
                Header { capacity: 0, ..good },
                "capacity is 0, expected a power of two up to 268435456",
            ),
            (Header { mask: 3, ..good }, "mask is 3, expected capacity - 1 = 7"),
            (Header { write_pos: 8, ..good }, "write_pos is 8, expected less than the capacity, 8"),
            (Header { read_pos: 9, ..good }, "read_pos is 9, expected less than the capacity, 8"),
            (
                Header { expected_version: 3, ..good },
                "expected_version is 3, expected the version, 2",
            ),
        ] {
            assert_eq!(
                header.validate().unwrap_err().to_string(),
                format!("impossible header: {message}")
            );
        }
    }
}
