//! How a reader gets a whole copy out of a ring or a log whose writer keeps lapping it.

/// How far from the oldest entry each retry of a copy starts. A fast writer could lap a copy of the
/// oldest entries every time.
///
/// The lead doubles from 1/64 of the capacity to a half. What is left to copy then halves, down to 1/64,
/// so even a reader that is much slower than the writer gets the newest entries. The last copy is empty.
#[derive(Debug)]
pub struct Leads {
    capacity: u64,
    next: u64,
}

impl Leads {
    /// In a small ring the first lead is 0, because even one entry would be much to give up.
    pub fn new(capacity: u64) -> Self {
        Self { capacity, next: capacity / 64 }
    }

    /// Returns the lead of the next retry.
    pub fn advance(&mut self) -> u64 {
        let Self { capacity, next: lead } = *self;
        let doubled = lead.saturating_mul(2) | 1;
        let left = (capacity - lead) / 2;
        self.next = if left < capacity / 64 { capacity } else { doubled.min(capacity - left) };
        lead
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reader_tries_ever_shorter_copies_and_then_an_empty_one() {
        let lengths = |capacity: u64, retries| {
            let mut leads = Leads::new(capacity);
            Vec::from_iter((0..retries).map(|_| capacity - leads.advance()))
        };
        assert_eq!(lengths(256, 12), [252, 247, 237, 217, 177, 97, 48, 24, 12, 6, 0, 0]);
        assert_eq!(lengths(1, 3), [1, 0, 0]);
    }
}
