//! Words for a shell.

use std::borrow::Cow;

/// Returns `word`, in quotes if a shell would otherwise change it.
pub fn quote(word: Cow<str>) -> Cow<str> {
    if word.chars().all(|character| character.is_alphanumeric() || "/._-:,".contains(character)) {
        word
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_word_that_a_shell_would_change_is_quoted() {
        assert_eq!(quote("target/release/ringtap".into()), "target/release/ringtap");
        assert_eq!(quote("/it's here/$x".into()), r"'/it'\''s here/$x'");
    }
}
