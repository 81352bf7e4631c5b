//! The times that the diagnosis is about, which every chart marks.

use ringtap_analysis::diagnosis::{Diagnosis, ProcessReport, Verdict};
use ringtap_reader::Window;

use crate::chart::Episode;
use crate::gather::Content;
use crate::words;

const MOST_FAULTS: usize = 16;

pub struct Fault<'a> {
    pub verdict: Verdict,
    pub span: Window,
    pub culprits: &'a [ProcessReport],
}

impl<'a> Fault<'a> {
    /// Returns those of the run's attempts. That of the verdict is first.
    pub fn all_of(content: &'a Content) -> Vec<Self> {
        let attempts = content.runs.last().into_iter();
        let attempts =
            attempts.flat_map(|run| [run].into_iter().chain(run.earlier_attempts.iter().rev()));
        attempts.flat_map(Self::of_attempt).take(MOST_FAULTS).collect()
    }

    fn of_attempt(attempt: &'a Diagnosis) -> impl Iterator<Item = Self> {
        let lasting = |since: u64, ns| Window::new(since, since.saturating_add(ns));
        let is_an_episode = attempt.episodes.iter().any(|it| it.conclusion == attempt.conclusion);
        let culprit = attempt.culprits.first().filter(|_| !is_an_episode);
        let at_the_end =
            culprit.and_then(|it| Some(lasting(it.since_unix_ns?, it.duration_ns.unwrap_or(0))));
        let at_the_end = at_the_end.map(|span| Self {
            verdict: attempt.verdict,
            span: if attempt.verdict == Verdict::Failed {
                lasting(span.until_unix_ns, 0)
            } else {
                span
            },
            culprits: &attempt.culprits,
        });
        at_the_end.into_iter().chain(attempt.episodes.iter().map(move |episode| Self {
            verdict: episode.verdict,
            span: lasting(episode.since_unix_ns, episode.duration_ns),
            culprits: &episode.culprits,
        }))
    }

    pub fn is_a_hang(&self) -> bool {
        matches!(self.verdict, Verdict::Hung | Verdict::Mismatch)
    }

    pub fn episode(&self, period: Window) -> Episode {
        let rank = self.culprits.first().and_then(|culprit| culprit.rank);
        let who = rank.map(|rank| format!("rank {rank} ")).unwrap_or_default();
        let what = match self.verdict {
            Verdict::Slow => "slow from",
            _ if self.is_a_hang() => "stuck from",
            _ => "last seen at",
        };
        let time = words::time_in(period, self.span.since_unix_ns);
        Episode { span: self.span, label: format!("{who}{what} {time}") }
    }
}
