//! Something for each kind of row, found in a few nanoseconds. A kind is a category and a name.

use foldhash::HashMap;
use ringtap_reader::Event;

/// The first five words of an event.
type Kind = [u64; 5];

const GUESS_BITS: u32 = 8;

/// Its entries are in the order in which their kinds were first seen.
pub struct KindMap<T> {
    entries: Vec<(Kind, T)>,
    places: HashMap<Kind, u32>,
    /// The place last found for each quick, weak hash. A wrong guess costs one proper lookup.
    guesses: Box<[u32; 1 << GUESS_BITS]>,
}

impl<T> Default for KindMap<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            places: HashMap::default(),
            guesses: Box::new([0; 1 << GUESS_BITS]),
        }
    }
}

#[inline(always)]
fn kind_of(event: &Event) -> Kind {
    let [kind @ .., _value]: [u64; 6] = bytemuck::cast(*event);
    kind
}

impl<T> KindMap<T> {
    #[inline(always)]
    pub fn get_mut(&mut self, event: &Event) -> Option<&mut T> {
        let kind = kind_of(event);
        let mixed = (0..5).fold(0, |mixed, at| mixed ^ kind[at].rotate_left(13 * at as u32));
        let guess =
            (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - GUESS_BITS)) as usize;
        let is_right = |(known, _): &(Kind, T)| {
            (0..5).fold(0, |differs, at| differs | (known[at] ^ kind[at])) == 0
        };
        if !self.entries.get(self.guesses[guess] as usize).is_some_and(is_right) {
            self.guesses[guess] = self.look_up(event)?;
        }
        self.entries.get_mut(self.guesses[guess] as usize).map(|(_, entry)| entry)
    }

    #[inline(never)]
    fn look_up(&self, event: &Event) -> Option<u32> {
        self.places.get(&kind_of(event)).copied()
    }

    pub fn get_or_insert(&mut self, event: &Event, new: impl FnOnce() -> T) -> &mut T {
        let place = *self.places.entry(kind_of(event)).or_insert_with(|| {
            self.entries.push((kind_of(event), new()));
            self.entries.len() as u32 - 1
        });
        &mut self.entries[place as usize].1
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, entry)| entry)
    }
}

#[cfg(test)]
mod tests {
    use ringtap_reader::{Category, Name};

    use super::*;

    #[test]
    fn kinds_that_share_a_guess_stay_apart() {
        let event = |index: u32| {
            let name = Name::new(&format!("{:031}", index / 2)).unwrap();
            Event::new(Category::from_number(index % 2), name, index.into())
        };
        let mut map = KindMap::default();
        for index in 0..2000 {
            assert_eq!(map.get_mut(&event(index)), None);
            map.get_or_insert(&event(index), || index);
        }
        assert!((0..2000).all(|index| map.get_mut(&event(index)).copied() == Some(index)));
    }
}
