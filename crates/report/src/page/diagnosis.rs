//! The diagnosis.

use ringtap_analysis::diagnosis::{Diagnosis, Verdict};

use super::parts::{about, list, nothing};
use super::{Page, header, processes};

use crate::html::{self, Html, html};
use crate::words::counted;

const MOST_EARLIER: usize = 5;
const MOST_EPISODES: usize = 16;
const MOST_INVOLVED: usize = 6;

pub fn parts(page: &Page) -> Vec<Html> {
    let Some((run, others)) = page.content.runs.split_last() else {
        return vec![why_none(page)];
    };
    let mut parts = vec![verdict(run)];
    let slow = page.ranks.as_ref().filter(|_| run.verdict == Verdict::Slow);
    if let Some(chart) = slow.and_then(|ranks| ranks.against_peers(page)) {
        parts.push(chart);
    } else if run.verdict.is_fault() {
        let others =
            run.processes.iter().filter(|it| it.part.is_some_and(|part| part != "culprit"));
        let involved = Vec::from_iter(run.culprits.iter().chain(others).take(MOST_INVOLVED));
        parts.extend((!involved.is_empty()).then(|| processes::table(run, &involved)));
    }
    let attempts = run.earlier_attempts.iter().rev().take(MOST_EARLIER);
    let attempts = attempts
        .map(|it| html!("Earlier, in attempt {}: {}", it.attempt.to_string(), it.conclusion));
    let runs = worst_first(others).into_iter().take(MOST_EARLIER).map(summary);
    let episodes = run.episodes.iter().filter(|it| it.conclusion != run.conclusion);
    let episodes = episodes.map(|it| html!("Also: {} {}", it.conclusion, it.explanation));
    parts.push(list(episodes.take(MOST_EPISODES).chain(attempts).chain(runs)));
    for (count, noun) in [(run.earlier_attempts.len(), "older attempt"), (others.len(), "more run")]
    {
        if count > MOST_EARLIER {
            parts.push(about(format!(
                "The plots also have {}.",
                counted(count - MOST_EARLIER, noun)
            )));
        }
    }
    parts.extend(run.notes.iter().map(about));
    parts
}

pub fn why_none(page: &Page) -> Html {
    nothing(match page.content.scope.members().all(|member| member.is_nixl) {
        true => "There is nothing to say here, because NIXL's rings hold only events.",
        false => {
            "There is nothing to say here, because the diagnosis could not read what it needs."
        }
    })
}

fn verdict(run: &Diagnosis) -> Html {
    let tone = match run.verdict {
        Verdict::Healthy => "healthy",
        verdict if verdict.is_fault() => "fault",
        _ => "unknown",
    };
    let (word, rest) = run.conclusion.split_once(' ').unwrap_or((&run.conclusion, ""));
    let explanation = (!run.explanation.is_empty()).then(|| html!("<p>{}</p>", run.explanation));
    html!(
        "<div class=\"verdict {}\"><p class=conclusion><b>{}</b> {}</p>{}</div>\n",
        tone,
        word,
        rest,
        explanation
    )
}

/// Returns the runs that have a fault and then the others, each with the latest first.
pub fn worst_first(runs: &[Diagnosis]) -> Vec<&Diagnosis> {
    let mut runs = Vec::from_iter(runs.iter().rev());
    runs.sort_by_key(|run| !run.verdict.is_fault());
    runs
}

/// Returns one line about a run.
pub fn summary(run: &Diagnosis) -> Html {
    let id = html::name(run.run.as_deref().unwrap_or(header::subject(run)));
    let started = run.started_at.as_ref().map(|time| format!(", started at {time}"));
    html!("Run <code>{}</code>{}: {}", id, started, run.conclusion)
}
