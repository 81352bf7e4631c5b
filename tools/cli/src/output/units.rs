//! Numbers for people.

/// `1234567` as `1,234,567`.
pub fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}
