//! The layout of a version 2 slot, and how a copy of one becomes an [`Event`].

use ringtap_model::{Category, Event, Name};
use static_assertions::const_assert;

use crate::machine;

// Bytes 36 to 39 are padding. They hold a stamp in ringtap's rings, and garbage in NIXL's.
pin_layout!(Event, size 48, align 8, { category: 0, name: 4, value: 40 });
const_assert!(size_of::<Name>() == 32 && align_of::<Name>() == 1);
const_assert!(size_of::<Category>() == 4 && align_of::<Category>() == 4);
const_assert!(Category::MEMORY.number() == 0 && Category::TRANSFER.number() == 1);
const_assert!(Category::CONNECTION.number() == 2 && Category::BACKEND.number() == 3);
const_assert!(Category::ERROR.number() == 4 && Category::PERFORMANCE.number() == 5);
const_assert!(Category::SYSTEM.number() == 6 && Category::CUSTOM.number() == 7);

/// Returns the event in a copy of a slot, without its padding or any bytes after its name's NUL.
#[inline(always)]
pub(crate) fn from_slot(words: &[u64; 6]) -> Event {
    let mut event = without_padding(words);
    clean_name(&mut event);
    event
}

/// Returns the event in a copy of a slot, with its padding cleared and its name as it is.
#[inline(always)]
pub(crate) fn without_padding(&[a, b, c, d, stamped, value]: &[u64; 6]) -> Event {
    bytemuck::cast([a, b, c, d, u64::from(stamped as u32), value])
}

/// Clears the bytes after the name's NUL, so that equal names compare equal.
#[inline(always)]
pub(crate) fn clean_name(event: &mut Event) {
    #[cold]
    fn clean(name: &mut Name) {
        *name = Name::from_field(bytemuck::cast(*name));
    }
    if !is_clean(bytemuck::cast_ref(&event.name)) {
        clean(&mut event.name);
    }
}

/// Returns whether the name in a copy of a slot has only zeroes after its first NUL. It looks only at
/// whole words, and may return `false` for a clean name of more than 27 bytes.
#[inline(always)]
pub(crate) fn has_short_clean_name(&[a, b, c, d, stamped, _]: &[u64; 6]) -> bool {
    // The category's four bytes are shifted out.
    let zeroes = machine::zero_bytes(&bytemuck::cast([a, b, c, d])) >> 4;
    (zeroes | zeroes.wrapping_sub(1) == u32::MAX >> 4) & (stamped as u32 == 0)
}

/// Returns whether only zeroes follow the first NUL.
#[inline(always)]
fn is_clean(field: &[u8; 32]) -> bool {
    let zeroes = machine::zero_bytes(field);
    // Subtracting 1 sets the bits below the first NUL. Every bit above it must be set already.
    zeroes | zeroes.wrapping_sub(1) == u32::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn garbage_after_the_nul_is_cleared_at_every_length() {
        for garbage in [0x01, 0x80, 0xff] {
            for len in 0..32 {
                let mut field = [garbage; 32];
                field[len] = 0;
                let mut expected = [0; 32];
                expected[..len].fill(garbage);
                assert_eq!(bytemuck::bytes_of(&Name::from_field(field)), expected);
                assert!(is_clean(&expected) && is_clean(&field) == (len == 31));
                let is_certain = |field| {
                    let mut words = [0; 6];
                    bytemuck::cast_slice_mut(&mut words)[4..36].copy_from_slice(field);
                    has_short_clean_name(&words)
                };
                assert_eq!((is_certain(&expected), is_certain(&field)), (len < 28, false));
            }
            assert_eq!(Name::from_field([garbage; 32]).as_bytes(), [garbage; 32]);
        }
    }
}
