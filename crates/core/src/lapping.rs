//! How a reader gets a whole copy out of a ring or a log whose writer keeps lapping it.

/// Returns how far from the oldest entry to start the next copy, after the writer has lapped a copy
/// that started `lead` from it. A fast writer could lap a copy of the oldest entries every time.
///
/// The lead doubles from 1/64 of `capacity` to a half. What is left to copy then halves, down to 1/64,
/// so even a reader that is much slower than the writer gets the newest entries. The last copy is empty.
pub fn next_lead(lead: u64, capacity: u64) -> u64 {
    let step = capacity / 64;
    let doubled = (lead.saturating_mul(2) | 1).max(step);
    let left = capacity.saturating_sub(lead) / 2;
    if left < step { capacity } else { doubled.min(capacity - left) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reader_tries_ever_shorter_copies_and_then_an_empty_one() {
        let leads = std::iter::successors(Some(0), |&lead| Some(next_lead(lead, 256)));
        let lengths = Vec::from_iter(leads.take(12).map(|lead| 256 - lead));
        assert_eq!(lengths, [256, 252, 247, 237, 217, 177, 97, 48, 24, 12, 6, 0]);
    }
}
