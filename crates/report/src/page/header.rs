//! What the page covers: its period, its run and its hosts.

use ringtap_analysis::diagnosis::Diagnosis;

use crate::figures::grid::length;
use crate::gather::Content;
use crate::gather::scope::Peer;
use crate::html::{self, Html, ToHtml, html, shortened};
use crate::words::{self, counted};

const MOST_NAMED: usize = 4;

pub fn title(content: &Content) -> String {
    match content.runs.last() {
        Some(run) => {
            format!("ringtap report: {}, {}", shortened(subject(run), 60), run.verdict.name())
        }
        None => "ringtap report".into(),
    }
}

pub fn subject(run: &Diagnosis) -> &str {
    run.job.as_deref().or(run.run.as_deref()).unwrap_or("unnamed run")
}

pub fn render(content: &Content) -> Html {
    let Content { runs, scope, .. } = content;
    let plotted = content.over_time.as_ref().map(|it| it.period);
    let period =
        scope.recorded_period().into_iter().chain(plotted).reduce(|one, other| one.union(other));
    let period = period.map(|it| html!("{} ({})", words::period(it), words::duration(length(it))));
    let ids = Vec::from_iter(
        runs.iter().rev().flat_map(|it| it.run.iter().chain(&it.joined_runs)).map(|id| &**id),
    );
    let hosts = Vec::from_iter(scope.hosts());
    let ranks = scope.peers.iter().filter(|peer| matches!(peer, Peer::Rank(_))).count();
    let recorded = (!scope.recorded.is_empty())
        .then(|| format!("a recording of {}", counted(scope.recorded.len(), "ring")));
    let files = (!scope.files.is_empty()).then(|| counted(scope.files.len(), "ring"));
    let sources = Vec::from_iter(recorded.into_iter().chain(files)).join(", and ");
    let facts = [
        ("Period", period.unwrap_or_default()),
        (if ids.len() > 1 { "Runs" } else { "Run" }, names(&ids)),
        (if hosts.len() > 1 { "Hosts" } else { "Host" }, names(&hosts)),
        ("Ranks", (ranks > 0).then(|| words::count(ranks)).to_html()),
        ("Made from", sources.to_html()),
    ];
    let facts = facts.into_iter().filter(|(_, fact)| !fact.is_empty());
    let facts = facts.map(|(term, fact)| html!("<div><dt>{}</dt><dd>{}</dd></div>", term, fact));
    let job = runs
        .last()
        .and_then(|run| run.job.as_deref())
        .map(|job| html!(" <span>{}</span>", html::name(job)));
    html!("<h1>ringtap report{}</h1>\n<dl>{}</dl>\n", job, Html::from_iter(facts))
}

fn names(names: &[&str]) -> Html {
    let mut joined = Html::default();
    for name in names.iter().take(MOST_NAMED) {
        joined.push(html!("{}{}", (!joined.is_empty()).then_some(", "), html::name(name)));
    }
    if let more @ 1.. = names.len().saturating_sub(MOST_NAMED) {
        joined.push(html!(" and {} more", words::count(more)));
    }
    joined
}
