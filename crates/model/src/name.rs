use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};

use crate::text;

/// An event's name: 1 to 31 bytes of UTF-8, checked once and then copied for free.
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
    /// It would look like a slot that was never written.
    #[error("an event name can't be empty")]
    Empty,
    /// It has this many bytes.
    #[error("an event name holds at most 31 bytes, and this one has {0}")]
    TooLong(usize),
    /// Readers would cut it there.
    #[error("an event name can't contain a NUL byte")]
    ContainsNul,
}

impl Name {
    /// The most bytes that a name holds.
    pub const MAX_LEN: usize = 31;

    /// Checks `text`, and never cuts it.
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

    /// The name in a slot's field. What follows its NUL is cleared, so equal names compare equal.
    pub fn from_field(mut field: [u8; 32]) -> Self {
        let len = Self(field).as_bytes().len();
        field[len..].fill(0);
        Self(field)
    }

    /// The bytes before the NUL.
    pub fn as_bytes(&self) -> &[u8] {
        let len = self.0.iter().position(|&byte| byte == 0).unwrap_or(self.0.len());
        &self.0[..len]
    }

    /// The name as text, with `\xNN` for each byte that is not UTF-8.
    pub fn to_text(&self) -> Cow<'_, str> {
        text::decode(self.as_bytes())
    }
}

/// A [`Name`] from a literal, checked at compile time.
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

/// Safe for a terminal: control characters are escaped.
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
