use std::fmt;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};

/// What an event is about.
///
/// A category is a number and not an enum, because a file can hold any number. A category without a
/// name prints as `UNKNOWN_<n>`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Category(u32);

const NAMES: [&str; 8] =
    ["MEMORY", "TRANSFER", "CONNECTION", "BACKEND", "ERROR", "PERFORMANCE", "SYSTEM", "CUSTOM"];
const UNKNOWN_PREFIX: &str = "UNKNOWN_";

impl Category {
    /// Allocation and registration.
    pub const MEMORY: Self = Self(0);
    /// Data moved.
    pub const TRANSFER: Self = Self(1);
    /// Peers coming and going.
    pub const CONNECTION: Self = Self(2);
    /// A back end's own events.
    pub const BACKEND: Self = Self(3);
    /// Failures.
    pub const ERROR: Self = Self(4);
    /// Durations and rates.
    pub const PERFORMANCE: Self = Self(5);
    /// The process, the host or the telemetry itself.
    pub const SYSTEM: Self = Self(6);
    /// Anything else.
    pub const CUSTOM: Self = Self(7);

    /// Returns the category that a file stores as `number`.
    pub const fn from_number(number: u32) -> Self {
        Self(number)
    }

    /// Returns the number that a file stores for this category.
    pub const fn number(self) -> u32 {
        self.0
    }

    /// Returns the category's name in capitals, or `None` if its number has no name.
    pub fn name(self) -> Option<&'static str> {
        NAMES.get(self.0 as usize).copied()
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.pad(name),
            None => f.pad(&format!("{UNKNOWN_PREFIX}{}", self.0)),
        }
    }
}

impl fmt::Debug for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The error for text that names no [`Category`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unknown category {0:?}: expected one of {names}", names = NAMES.join(", "))]
pub struct UnknownCategory(String);

impl FromStr for Category {
    type Err = UnknownCategory;

    /// Parses what [`Display`](fmt::Display) prints, in any letter case.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(index) = NAMES.iter().position(|name| name.eq_ignore_ascii_case(text)) {
            return Ok(Self(index as u32));
        }
        let upper_case = text.to_ascii_uppercase();
        let number = upper_case.strip_prefix(UNKNOWN_PREFIX).and_then(|digits| digits.parse().ok());
        number.map(Self).ok_or_else(|| UnknownCategory(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips_in_any_case() {
        for number in [0, 1, 7, 8, u32::MAX] {
            let category = Category::from_number(number);
            assert_eq!(category.to_string().to_lowercase().parse(), Ok(category));
        }
        assert_eq!(Category::from_number(9).to_string(), "UNKNOWN_9");
    }

    #[test]
    fn an_unknown_name_lists_the_known_ones() {
        let message = "gpu".parse::<Category>().unwrap_err().to_string();
        assert!(message.starts_with("unknown category \"gpu\": expected one of MEMORY, TRANSFER"));
    }
}
