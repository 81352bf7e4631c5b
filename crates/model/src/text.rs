//! Turning untrusted bytes into text that is safe to print.

use std::borrow::Cow;
use std::fmt::Write;
use std::path::Path;

/// Returns `bytes` as text, with `\xNN` for each byte that is not UTF-8.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text.into()
}

/// Returns `text` with an escape in place of each character that would control a terminal, break a
/// line or reorder it.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(steers_terminal) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        let _ = match character {
            '\n' | '\r' | '\t' => write!(escaped, "{}", character.escape_default()),
            _ if !steers_terminal(character) => escaped.write_char(character),
            '\0'..='\x7f' => write!(escaped, "\\x{:02x}", u32::from(character)),
            _ => write!(escaped, "{}", character.escape_unicode()),
        };
    }
    escaped.into()
}

/// Returns a path as one line of printable text, whatever bytes it holds.
pub fn printable_path(path: &Path) -> String {
    printable(&decode(path.as_os_str().as_encoded_bytes())).into_owned()
}

/// Returns whether `character` is a control character, a line separator or a change of text
/// direction.
pub fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns the string that stands in JSON for NaN or an infinity, or `None` for a finite number.
pub fn non_finite_name(number: f64) -> Option<&'static str> {
    match number {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => number.is_nan().then_some("NaN"),
    }
}

/// Parses a number of bytes with an optional unit. Every unit is a power of 1,024.
#[doc(hidden)]
pub fn parse_size(text: &str) -> Result<u64, String> {
    let unit_start = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (digits, unit) = text.split_at(unit_start);
    let unit = unit.trim().to_ascii_uppercase();
    let prefix = unit.trim_end_matches('B').trim_end_matches('I');
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == prefix);
    power
        .and_then(|power| digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power)))
        .ok_or_else(|| format!("{text:?} is not a size such as 65536, 512M or 2GiB"))
}

/// Returns the 128-bit FNV-1a hash, for names and ids that must be the same in every process and
/// release.
pub fn stable_hash(bytes: &[u8]) -> u128 {
    const OFFSET_BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    bytes.iter().fold(OFFSET_BASIS, |hash, &byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_bytes_become_plain_text() {
        assert_eq!(decode(b"caf\xe9 \xc3\xa9"), "caf\\xe9 é");
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), "a\\x1b[2J\\n\\u{9b}\\u{202e}é");
    }
}
