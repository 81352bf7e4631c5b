//! Markup, which can be made only in ways that escape other people's text.

use std::fmt;

use ringtap_model::text::printable;

/// The most characters that are shown of a sentence, and of a name.
const LONGEST_TEXT: usize = 1500;
const LONGEST_NAME: usize = 120;

/// Formats like `format!`, but escapes each argument that is not [`Html`] already.
macro_rules! html {
    ($template:literal $(, $argument:expr)* $(,)?) => {
        // `concat!` keeps the template from capturing a variable, which would not be escaped.
        $crate::html::Html::trusted(format!(
            concat!($template) $(, $crate::html::ToHtml::to_html(&$argument))*
        ))
    };
}

pub(crate) use html;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Html(String);

impl Html {
    /// `markup` must hold no text from a file, unless that has been escaped.
    pub fn trusted(markup: String) -> Self {
        Self(markup)
    }

    pub fn push(&mut self, other: Self) {
        self.0 += &other.0;
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn into_string(self) -> String {
        self.0
    }

    /// Joins as many of the first `parts` as fit in `bytes`, and returns how many those are.
    pub fn within(bytes: usize, parts: impl IntoIterator<Item = Self>) -> (Self, usize) {
        let mut joined = Self::default();
        let mut count = 0;
        for part in parts {
            if joined.len() + part.len() > bytes {
                break;
            }
            joined.push(part);
            count += 1;
        }
        (joined, count)
    }
}

impl fmt::Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

pub trait ToHtml {
    fn to_html(&self) -> Html;
}

impl ToHtml for Html {
    fn to_html(&self) -> Html {
        self.clone()
    }
}

impl ToHtml for str {
    fn to_html(&self) -> Html {
        let mut escaped = String::new();
        for character in shortened(self, LONGEST_TEXT).chars() {
            match character {
                '&' => escaped += "&amp;",
                '<' => escaped += "&lt;",
                '>' => escaped += "&gt;",
                '"' => escaped += "&quot;",
                '\'' => escaped += "&#39;",
                _ => escaped.push(character),
            }
        }
        Html(escaped)
    }
}

impl ToHtml for String {
    fn to_html(&self) -> Html {
        self.as_str().to_html()
    }
}

impl<T: ToHtml> ToHtml for Option<T> {
    fn to_html(&self) -> Html {
        self.as_ref().map(T::to_html).unwrap_or_default()
    }
}

impl<T: ToHtml + ?Sized> ToHtml for &T {
    fn to_html(&self) -> Html {
        T::to_html(self)
    }
}

/// Shows a name. `bdi` keeps a name that is written from right to left from moving its neighbours.
pub fn name(name: &str) -> Html {
    html!("<bdi>{}</bdi>", shortened(name, LONGEST_NAME))
}

/// Returns `text` with its control characters spelled out, and cut to `most` characters.
pub fn shortened(text: &str, most: usize) -> String {
    let start = String::from_iter(text.chars().take(most + 1));
    let shown = printable(&start);
    match shown.chars().nth(most) {
        Some(_) => shown.chars().take(most - 1).chain(['…']).collect(),
        None => shown.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text() {
        let hostile = "</svg><script a=\"'&\">\0\n\u{202e}";
        let escaped = r"&lt;/svg&gt;&lt;script a=&quot;&#39;&amp;&quot;&gt;\x00\n\u{202e}";
        assert_eq!(html!("<p>{}</p>", name(hostile)).0, format!("<p><bdi>{escaped}</bdi></p>"));
    }

    #[test]
    fn text_is_cut_after_its_control_characters_are_spelled_out() {
        assert_eq!(shortened("行行行行", 4), "行行行行");
        assert_eq!(shortened("行行行行行", 4), "行行行…");
        assert_eq!(shortened("\0\0", 6), r"\x00\…");
    }

    #[test]
    fn parts_past_the_budget_are_left_out() {
        let parts = ["ab", "cd", "efg", "h"].map(str::to_html);
        assert_eq!(Html::within(6, parts), ("abcd".to_html(), 2));
    }
}
