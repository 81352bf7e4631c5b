//! Whether each process is running, or how it ended.

use std::collections::BTreeMap;

use ringtap_analysis::diagnosis::{Diagnosis, ProcessReport};
use ringtap_analysis::signal_name;

use super::parts::{self, Column, about, bad};
use super::{Page, diagnosis};
use crate::html::{self, Html, ToHtml, html, shortened};
use crate::words::{self, counted};

/// How many processes are in view, and how many more are folded away.
const MOST_IN_VIEW: usize = 12;
const MOST_FOLDED: usize = 244;
const MOST_EXCEPTIONS: usize = 3;
const MOST_EXCEPTION_LINES: usize = 30;

pub fn parts(page: &Page) -> Vec<Html> {
    let Some(run) = page.content.runs.last() else {
        return vec![diagnosis::why_none(page)];
    };
    let mut fates = BTreeMap::<_, usize>::new();
    run.processes.iter().for_each(|process| *fates.entry(fate(process)).or_default() += 1);
    let fates = fates.iter().map(|(fate, &count)| {
        html!(" {}{}: {}.", fate[..1].to_uppercase(), fate[1..], counted(count, "process"))
    });
    let attempt = (run.attempt > 0).then(|| format!("This is attempt {}.", run.attempt));
    let mut parts = vec![html!("<p>{}{}</p>\n", attempt, Html::from_iter(fates))];

    let mut processes = Vec::from_iter(&run.processes);
    processes.sort_by_key(|it| (it.part != Some("culprit"), !has_failed(it)));
    let (in_view, rest) = processes.split_at(MOST_IN_VIEW.min(processes.len()));
    parts.push(table(run, in_view));
    for process in processes.iter().filter(|it| it.exception.is_some()).take(MOST_EXCEPTIONS) {
        let lines =
            process.exception.iter().flat_map(|text| text.lines()).take(MOST_EXCEPTION_LINES);
        let lines = Html::from_iter(lines.map(|line| html!("{}\n", shortened(line, 300))));
        parts.push(html!(
            "<details open><summary>What {} raised</summary><pre>{}</pre></details>\n",
            who(process),
            lines
        ));
    }
    let (folded, left_out) = rest.split_at(MOST_FOLDED.min(rest.len()));
    if !folded.is_empty() {
        let count = counted(folded.len(), "more process");
        parts.push(html!(
            "<details><summary>{}</summary>{}</details>\n",
            count,
            table(run, folded)
        ));
    }
    if !left_out.is_empty() {
        parts.push(about(format!(
            "The other {} are not listed; ringtap diagnose --json has them.",
            words::count(left_out.len())
        )));
    }
    parts
}

fn has_failed(process: &ProcessReport) -> bool {
    matches!(process.state, "killed" | "crashed") || process.exit_code.is_some_and(|code| code != 0)
}

fn fate(process: &ProcessReport) -> String {
    match (process.signal, process.exit_code) {
        (Some(signal), _) => format!("killed by {}", signal_name(signal)),
        (None, Some(code)) => format!("exited with code {code}"),
        (None, None) if process.state == "unknown" => "in an unknown state".into(),
        (None, None) => process.state.into(),
    }
}

fn rank(process: &ProcessReport) -> Option<String> {
    let child = || Some(format!("child of rank {}", process.child_of_rank?));
    process.rank.map(|rank| format!("rank {rank}")).or_else(child)
}

fn who(process: &ProcessReport) -> Html {
    html::name(&rank(process).unwrap_or(process.ring.clone()))
}

pub fn table(run: &Diagnosis, processes: &[&ProcessReport]) -> Html {
    let part = |process: &&ProcessReport| match process.part {
        Some("culprit") => bad(if run.certain { "culprit" } else { "suspect" }),
        part => part.to_html(),
    };
    let state = |process: &&ProcessReport| {
        if has_failed(process) { bad(fate(process)) } else { fate(process).to_html() }
    };
    let has_hosts = run.processes.iter().any(|it| it.host != run.processes[0].host);
    let host = |process: &&ProcessReport| {
        has_hosts.then(|| html::name(&shortened(&process.host, 24))).to_html()
    };
    let ring = |process: &&ProcessReport| html::name(&shortened(&process.ring, 32));
    // For a process that just ended, the evidence only repeats the state.
    let evidence = |it: &&ProcessReport| {
        (it.evidence != fate(it)).then(|| shortened(&it.evidence, 400)).to_html()
    };
    let columns = [
        Column {
            title: "Rank",
            class: "word",
            cell: &|process: &&ProcessReport| rank(process).to_html(),
        },
        Column { title: "Part", class: "word", cell: &part },
        Column { title: "State", class: "word", cell: &state },
        Column { title: "Host", class: "word", cell: &host },
        Column { title: "Ring", class: "word", cell: &ring },
        Column { title: "Evidence", class: "text", cell: &evidence },
    ];
    parts::table(&columns, processes)
}
