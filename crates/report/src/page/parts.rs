//! The pieces of markup that several sections use.

use plotters::style::RGBColor;
use ringtap_export::display_name;

use crate::chart::{AMBER, Frame, GAP, PALE_RED};
use crate::html::{self, Html, ToHtml, html};

pub fn about(text: impl ToHtml) -> Html {
    html!("<p class=about>{}</p>\n", text)
}

/// Says why a section is empty.
pub fn nothing(text: &str) -> Html {
    html!("<p class=nothing>{}</p>\n", text)
}

pub fn bad(text: impl ToHtml) -> Html {
    html!("<strong class=bad>{}</strong>", text)
}

/// Shows a kernel's name, demangled.
pub fn kernel(id: &str) -> Html {
    let whole = display_name(id);
    html::name(&if whole.len() > 100 { ringtap_export::short_name(id) } else { whole })
}

pub fn list(items: impl IntoIterator<Item = Html>) -> Html {
    let items = Html::from_iter(items.into_iter().map(|item| html!("<li>{}</li>\n", item)));
    if items.is_empty() { items } else { html!("<ul>{}</ul>\n", items) }
}

pub fn figure(caption: impl ToHtml, chart: Html) -> Html {
    html!("<figure><figcaption>{}</figcaption>{}</figure>\n", caption, chart)
}

/// One column of a table. Its class is `number`, `word` for what must not wrap, `share`, or `text`.
pub struct Column<'a, T> {
    pub title: &'static str,
    pub class: &'static str,
    pub cell: &'a dyn Fn(&T) -> Html,
}

/// Leaves out each column in which every cell is empty.
pub fn table<T>(columns: &[Column<T>], rows: &[T]) -> Html {
    let columns = Vec::from_iter(
        columns.iter().filter(|it| rows.iter().any(|row| !(it.cell)(row).is_empty())),
    );
    let titles = columns.iter().map(|it| html!("<th class={}>{}</th>", it.class, it.title));
    let row = |row: &T| {
        let cells =
            columns.iter().map(|it| html!("<td class={}>{}</td>", it.class, (it.cell)(row)));
        html!("<tr>{}</tr>\n", Html::from_iter(cells))
    };
    let body = Html::from_iter(rows.iter().map(row));
    html!("<div class=table><table><tr>{}</tr>\n{}</table></div>\n", Html::from_iter(titles), body)
}

#[derive(Default)]
pub struct Legend(Html);

impl Legend {
    pub fn line(self, color: RGBColor, text: impl ToHtml) -> Self {
        self.with("line", color, text)
    }

    pub fn area(self, color: RGBColor, text: impl ToHtml) -> Self {
        self.with("area", color, text)
    }

    fn with(
        mut self,
        class: &str,
        RGBColor(red, green, blue): RGBColor,
        text: impl ToHtml,
    ) -> Self {
        let color = format!("#{red:02x}{green:02x}{blue:02x}");
        self.0.push(html!(
            "<span><i class={} style=\"background:{}\"></i>{}</span>",
            class,
            color,
            text
        ));
        self
    }

    /// Adds the marks that charts in this frame have.
    pub fn finish(mut self, frame: Frame) -> Html {
        let marks = [
            (frame.shown_episodes().next().is_some(), PALE_RED, "what the diagnosis found"),
            (!frame.loss.is_empty(), AMBER, "records were lost"),
            (!frame.gaps.is_empty(), GAP, "not recorded"),
        ];
        for (_, color, text) in marks.into_iter().filter(|&(is_shown, ..)| is_shown) {
            self = self.area(color, text);
        }
        html!("<p class=legend>{}</p>\n", self.0)
    }
}
