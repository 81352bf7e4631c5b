//! A map whose key is an event's category and name. A lookup takes a few nanoseconds.

use foldhash::HashMap;
use ringtap_model::Event;

/// The first five words of an event, which hold its category and its name.
type EventKey = [u64; 5];

const GUESS_BITS: u32 = 8;

/// A value for each category and name. Entries are in the order in which they were inserted.
#[derive(Debug, Clone)]
pub struct EventMap<T> {
    entries: Vec<(EventKey, T)>,
    /// Each key's index in `entries`.
    indexes: HashMap<EventKey, u32>,
    /// A cache of the index that was last found for each value of a fast, weak hash. A wrong guess
    /// costs one lookup in `indexes`.
    guesses: Box<[u32; 1 << GUESS_BITS]>,
}

impl<T> Default for EventMap<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            indexes: HashMap::default(),
            guesses: Box::new([0; 1 << GUESS_BITS]),
        }
    }
}

#[inline(always)]
fn key_of(event: &Event) -> EventKey {
    let [key @ .., _value]: [u64; 6] = bytemuck::cast(*event);
    key
}

impl<T> EventMap<T> {
    /// Returns the value for `event`'s key, or `None` if there is none.
    #[inline(always)]
    pub fn get_mut(&mut self, event: &Event) -> Option<&mut T> {
        let key = key_of(event);
        let mixed = (0..5).fold(0, |mixed, at| mixed ^ key[at].rotate_left(13 * at as u32));
        let guess =
            (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - GUESS_BITS)) as usize;
        let has_key = |(known, _): &(EventKey, T)| {
            (0..5).fold(0, |differs, at| differs | (known[at] ^ key[at])) == 0
        };
        if !self.entries.get(self.guesses[guess] as usize).is_some_and(has_key) {
            self.guesses[guess] = self.look_up(event)?;
        }
        self.entries.get_mut(self.guesses[guess] as usize).map(|(_, entry)| entry)
    }

    #[inline(never)]
    fn look_up(&self, event: &Event) -> Option<u32> {
        self.indexes.get(&key_of(event)).copied()
    }

    /// Returns the value for `event`'s key, which `new` creates if there is none.
    pub fn get_or_insert(&mut self, event: &Event, new: impl FnOnce() -> T) -> &mut T {
        let index = *self.indexes.entry(key_of(event)).or_insert_with(|| {
            self.entries.push((key_of(event), new()));
            self.entries.len() as u32 - 1
        });
        &mut self.entries[index as usize].1
    }

    /// Returns the number of keys.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns the values in the order in which they were inserted.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, entry)| entry)
    }
}

#[cfg(test)]
mod tests {
    use ringtap_model::{Category, Name};

    use super::*;

    #[test]
    fn keys_that_share_a_guess_stay_apart() {
        let event = |index: u32| {
            let name = Name::new(&format!("{:031}", index / 2)).unwrap();
            Event::new(Category::from_number(index % 2), name, index.into())
        };
        let mut map = EventMap::default();
        for index in 0..2000 {
            assert_eq!(map.get_mut(&event(index)), None);
            map.get_or_insert(&event(index), || index);
        }
        assert!((0..2000).all(|index| map.get_mut(&event(index)).copied() == Some(index)));
    }
}
