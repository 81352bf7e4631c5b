//! Short forms of names that are too long for a row.

use ringtap_model::text::stable_hash;

const DIGITS: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const HASH_DIGITS: u32 = 6;

/// Returns a prefix of `text`, then `~`, then a hash of the whole text. The result has at most
/// `max_len` bytes.
pub(crate) fn shortened(text: &str, max_len: usize, salt: u64) -> String {
    let start = &text[..text.floor_char_boundary(max_len - 1 - HASH_DIGITS as usize)];
    let hash = (stable_hash(text.as_bytes()) as u64).wrapping_add(salt);
    let digit = |place| char::from(DIGITS[(hash / 36u64.pow(place) % 36) as usize]);
    start.replace('\0', "_").chars().chain(['~']).chain((0..HASH_DIGITS).map(digit)).collect()
}
