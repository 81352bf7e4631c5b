//! What rows of one category and name have in common, as a key that is quick to look up.

use std::hash::{Hash, Hasher};

use ringtap_reader::Event;

/// The first five words of an event.
#[derive(Clone, Copy, Eq)]
pub struct Kind([u64; 5]);

impl Kind {
    #[inline(always)]
    pub fn of(event: &Event) -> Self {
        let [kind @ .., _value]: [u64; 6] = bytemuck::cast(*event);
        Self(kind)
    }
}

impl PartialEq for Kind {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).fold(0, |differs, (one, other)| differs | (one ^ other)) == 0
    }
}

impl Hash for Kind {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().for_each(|&word| state.write_u64(word));
    }
}
