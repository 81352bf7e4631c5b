use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};

use crate::text;

/// An event's name: 1 to 31 bytes of UTF-8. It is checked once, when it is made, and is cheap to
/// copy.
///
/// Write a literal as [`name!`](crate::name), which checks it at compile time. A name read from a
/// file may be any bytes, so it becomes text only through [`Name::to_text`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Name([u8; 32]);

/// Why text can't be a [`Name`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// The text is empty, so its event would look like a slot that was never written.
    #[error("an event name can't be empty")]
    Empty,
    /// The text is too long, and has this many bytes.
    #[error("an event name holds at most 31 bytes, and this one has {0}")]
    TooLong(usize),
    /// The text contains a NUL byte, at which readers would cut the name.
    #[error("an event name can't contain a NUL byte")]
    ContainsNul,
}

impl Name {
    /// The most bytes that a name holds.
    pub const MAX_LEN: usize = 31;

    /// Creates a name from `text`. Text that is too long is an error, and is never truncated.
    pub const fn new(text: &str) -> Result<Self, NameError> {
        let text = text.as_bytes();
        if text.is_empty() {
            return Err(NameError::Empty);
        }
        if text.len() > Self::MAX_LEN {
            return Err(NameError::TooLong(text.len()));
        }
        let mut field = [0; 32];
        let mut index = 0;
        while index < text.len() {
            if text[index] == 0 {
                return Err(NameError::ContainsNul);
            }
            field[index] = text[index];
            index += 1;
        }
        Ok(Self(field))
    }

    /// Returns the name in a slot's name field. The bytes after the NUL are cleared, so that equal
    /// names compare equal.
    pub fn from_field(mut field: [u8; 32]) -> Self {
        let len = Self(field).as_bytes().len();
        field[len..].fill(0);
        Self(field)
    }

    /// Returns the name's bytes, up to its NUL.
    pub fn as_bytes(&self) -> &[u8] {
        let len = self.0.iter().position(|&byte| byte == 0).unwrap_or(self.0.len());
        &self.0[..len]
    }

    /// Returns the name as text, with `\xNN` for each byte that is not UTF-8.
    pub fn to_text(&self) -> Cow<'_, str> {
        text::decode(self.as_bytes())
    }

    /// Returns a name whose [`to_text`](Self::to_text) is `text`, or `None` if there is none.
    #[doc(hidden)]
    pub fn from_text(text: &str) -> Option<Self> {
        let mut field = [0; 32];
        if let Some(start) = field.get_mut(..text.len()) {
            start.copy_from_slice(text.as_bytes());
            return Some(Self::from_field(field));
        }
        // Only escapes can make a name's text longer than its field.
        let mut bytes = Vec::new();
        let mut rest = text.as_bytes();
        while let [first, after_first @ ..] = rest {
            let digits = rest.strip_prefix(b"\\x").and_then(|digits| digits.get(..2));
            let escaped =
                digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 16).ok());
            let escaped = escaped.filter(|byte| !byte.is_ascii());
            bytes.push(escaped.unwrap_or(*first));
            rest = if escaped.is_some() { &rest[4..] } else { after_first };
        }
        field.get_mut(..bytes.len())?.copy_from_slice(&bytes);
        Some(Self::from_field(field))
    }
}

/// Makes a [`Name`] from a literal, and checks it at compile time.
///
/// ```
/// # use ringtap_model::name;
/// assert_eq!(name!("matmul.time_ns").as_bytes(), b"matmul.time_ns");
/// ```
///
/// ```compile_fail,E0080
/// # use ringtap_model::name;
/// let _ = name!("thirty-two bytes is one too many");
/// ```
#[macro_export]
macro_rules! name {
    ($text:expr) => {
        const {
            match $crate::Name::new($text) {
                Ok(name) => name,
                Err(_) => panic!("an event name is 1 to 31 bytes, without NUL"),
            }
        }
    };
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        Self::new(text)
    }
}

/// Escapes control characters, so the output is safe for a terminal.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::printable(&self.to_text()))
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_in_bytes() {
        assert_eq!(Name::new(&"a".repeat(31)).unwrap().as_bytes().len(), 31);
        assert_eq!(Name::new(&"é".repeat(16)), Err(NameError::TooLong(32)));
        assert_eq!(Name::new(""), Err(NameError::Empty));
        assert_eq!(Name::new("a\0b"), Err(NameError::ContainsNul));
    }
}
