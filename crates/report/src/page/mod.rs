//! The page, with one module for each section.

mod diagnosis;
mod faults;
mod header;
mod left_out;
mod moments;
mod parts;
mod processes;
mod ranks;
mod tables;
mod trends;
mod values;

use self::faults::Fault;
use self::parts::nothing;
use self::ranks::Ranks;
use crate::chart::{Episode, Frame};
use crate::figures::plots::Plots;
use crate::gather::Content;
use crate::html::{Html, html};

/// No request is allowed. The icon is given as data, or a browser would ask for one.
const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
"#;

struct Section {
    id: &'static str,
    title: &'static str,
    /// The most bytes that it may have. Its parts come in the order of their importance, and those that
    /// don't fit are left out.
    budget: usize,
    parts: fn(&Page) -> Vec<Html>,
}

const SECTIONS: [Section; 8] = [
    Section { id: "diagnosis", title: "Diagnosis", budget: 400_000, parts: diagnosis::parts },
    Section {
        id: "latency",
        title: "Latency and throughput",
        budget: 2_400_000,
        parts: trends::parts,
    },
    Section { id: "ranks", title: "Ranks side by side", budget: 2_500_000, parts: ranks::parts },
    Section { id: "values", title: "Values", budget: 900_000, parts: values::parts },
    Section {
        id: "kernels",
        title: "Top kernels and events",
        budget: 100_000,
        parts: tables::parts,
    },
    Section {
        id: "processes",
        title: "How processes ended",
        budget: 1_000_000,
        parts: processes::parts,
    },
    Section { id: "moments", title: "Last moments", budget: 1_800_000, parts: moments::parts },
    Section { id: "left-out", title: "What was left out", budget: 600_000, parts: left_out::parts },
];

/// The header has a fixed number of names, and the style sheet is a few kilobytes.
const FRAMEWORK_BYTES: usize = 100_000;

const _: () = {
    let mut bytes = FRAMEWORK_BYTES;
    let mut place = 0;
    while place < SECTIONS.len() {
        bytes += SECTIONS[place].budget;
        place += 1;
    }
    assert!(bytes < 10_000_000);
};

struct Page<'a> {
    content: &'a Content,
    faults: Vec<Fault<'a>>,
    episodes: Vec<Episode>,
    ranks: Option<Ranks<'a>>,
}

impl Page<'_> {
    /// Returns `None` if nothing has a time.
    fn plots(&self) -> Option<(&Plots, Frame<'_>)> {
        let it = self.content.over_time.as_ref()?;
        let episodes = &self.episodes;
        Some((&it.plots, Frame { period: it.period, episodes, gaps: &it.gaps, loss: &it.loss }))
    }
}

pub fn render(content: &Content) -> String {
    let faults = Fault::all_of(content);
    let period = content.over_time.as_ref().map(|it| it.period).unwrap_or_default();
    let episodes = faults.iter().map(|fault| fault.episode(period)).collect();
    let page = Page { content, ranks: Ranks::of(content, &faults), faults, episodes };
    let (links, main) = if content.is_empty() {
        let empty = Section {
            id: "nothing",
            title: "There is nothing to show",
            parts: left_out::of_nothing,
            ..SECTIONS[7]
        };
        (Html::default(), empty.render(&page))
    } else {
        let links = SECTIONS.iter().map(|it| html!("<a href=\"#{}\">{}</a>", it.id, it.title));
        (links.collect(), SECTIONS.iter().map(|section| section.render(&page)).collect())
    };
    let [head, style] = [HEAD, include_str!("style.css")].map(|text| Html::trusted(text.into()));
    html!(
        "{}<title>{}</title>\n<style>\n{}</style>\n<header>{}<nav>{}</nav></header>\n<main>\n{}</main>\n</html>\n",
        head,
        header::title(content),
        style,
        header::render(content),
        links,
        main,
    )
    .into_string()
}

impl Section {
    fn render(&self, page: &Page) -> Html {
        let parts = (self.parts)(page);
        let count = parts.len();
        let (body, kept) = Html::within(self.budget, parts);
        let cut = (kept < count)
            .then(|| nothing("The rest of this section was left out, to keep the page small."));
        html!("<section id={}><h2>{}</h2>\n{}{}</section>\n", self.id, self.title, body, cut)
    }
}
