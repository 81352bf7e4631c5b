//! Any spans as a forest.

use std::cmp::Reverse;

use serde::Serialize;

use crate::{SpanId, SpanRecord, SpanStatus, Trace};

/// Something wrong with a trace's spans.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// What.
    pub kind: ProblemKind,
    /// How many spans have it.
    pub count: usize,
    /// One of them.
    #[serde(serialize_with = "crate::as_text")]
    pub span_id: SpanId,
}

/// The kinds of [`Problem`].
#[allow(missing_docs, reason = "`describe` says what each means")]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    RepeatedId,
    Orphan,
    Cycle,
    SeveralRoots,
    Unfinished,
    EndsBeforeStart,
    Cut,
}

impl ProblemKind {
    /// What it is, and what the analysis made of it.
    pub fn describe(self) -> &'static str {
        match self {
            Self::RepeatedId => "spans that repeat an id; each id counts once",
            Self::Orphan => "spans whose parent is missing; each is taken for a root",
            Self::Cycle => "cycles of parents; each is cut above its earliest span",
            Self::SeveralRoots => "roots; the critical path is that of the longest",
            Self::Unfinished => "spans that are open or unfinished; their true ends are not known",
            Self::EndsBeforeStart => "spans that end before they start; each counts as no time",
            Self::Cut => "spans from which a limit cut attributes or events",
        }
    }
}

/// A trace's spans under their parents.
#[derive(Debug)]
pub struct Tree<'a> {
    /// By id, and each id once.
    pub(crate) spans: Vec<&'a SpanRecord>,
    /// Each span's, by their start.
    pub(crate) children: Vec<Vec<usize>>,
    /// The main one first.
    pub(crate) roots: Vec<usize>,
    pub(crate) problems: Vec<Problem>,
}

fn is_unfinished(span: &SpanRecord) -> bool {
    matches!(span.status, SpanStatus::Open | SpanStatus::Unfinished)
}

impl<'a> Tree<'a> {
    /// Arranges the spans.
    pub fn of(trace: &'a Trace) -> Self {
        let mut tree = Self {
            spans: Vec::new(),
            children: Vec::new(),
            roots: Vec::new(),
            problems: Vec::new(),
        };
        tree.take_each_id_once(trace);
        let spans = tree.spans.clone();
        let find = |id| spans.binary_search_by_key(&id, |span| span.span_id).ok();
        let mut parents: Vec<_> = spans.iter().map(|span| span.parent_id.and_then(find)).collect();
        let orphans = spans
            .iter()
            .zip(&parents)
            .filter(|(span, parent)| span.parent_id.is_some() && parent.is_none());
        tree.report(ProblemKind::Orphan, orphans.map(|(span, _)| *span));
        let cycles = cut_cycles(&spans, &mut parents);
        tree.report(ProblemKind::Cycle, cycles);

        let mut by_start: Vec<_> = (0..spans.len()).collect();
        by_start.sort_by_key(|&index| spans[index].start_unix_ns);
        tree.children = vec![Vec::new(); spans.len()];
        for index in by_start {
            parents[index].map_or(&mut tree.roots, |parent| &mut tree.children[parent]).push(index);
        }
        let rank = |&index: &usize| {
            (spans[index].parent_id.is_some(), Reverse(spans[index].duration_ns()))
        };
        if let Some(main) = (0..tree.roots.len()).min_by_key(|&at| rank(&tree.roots[at])) {
            tree.roots[..=main].rotate_right(1);
        }

        let those =
            |test: fn(&SpanRecord) -> bool| spans.iter().copied().filter(move |span| test(span));
        if those(|span| span.parent_id.is_none()).nth(1).is_some() {
            tree.report(ProblemKind::SeveralRoots, those(|span| span.parent_id.is_none()));
        }
        tree.report(ProblemKind::Unfinished, those(is_unfinished));
        tree.report(
            ProblemKind::EndsBeforeStart,
            those(|span| span.end_unix_ns < span.start_unix_ns),
        );
        tree.report(
            ProblemKind::Cut,
            those(|span| span.dropped_attributes > 0 || span.dropped_events > 0),
        );
        tree
    }

    /// The span that stands for the trace: the longest with no parent, or else the longest orphan.
    pub fn main_root(&self) -> Option<&'a SpanRecord> {
        self.roots.first().map(|&root| self.spans[root])
    }

    /// Each span and its depth, a parent before its children.
    pub fn walk(&self) -> impl Iterator<Item = (&'a SpanRecord, usize)> {
        let mut waiting: Vec<_> = self.roots.iter().rev().map(|&root| (root, 0)).collect();
        std::iter::from_fn(move || {
            let (index, depth) = waiting.pop()?;
            waiting.extend(self.children[index].iter().rev().map(|&child| (child, depth + 1)));
            Some((self.spans[index], depth))
        })
    }

    /// Of spans with one id, it keeps a finished one, and the longest.
    fn take_each_id_once(&mut self, trace: &'a Trace) {
        let mut spans: Vec<_> = trace.spans.iter().collect();
        spans.sort_by_key(|span| {
            let preference = (is_unfinished(span), Reverse(span.duration_ns()), span.start_unix_ns);
            (
                span.span_id,
                preference,
                span.parent_id,
                &span.name,
                &span.device_id,
                span.end_unix_ns,
            )
        });
        let repeats = spans.windows(2).filter(|pair| pair[0].span_id == pair[1].span_id);
        self.report(ProblemKind::RepeatedId, repeats.map(|pair| pair[1]));
        spans.dedup_by_key(|span| span.span_id);
        self.spans = spans;
    }

    fn report(&mut self, kind: ProblemKind, spans: impl IntoIterator<Item = &'a SpanRecord>) {
        let mut spans = spans.into_iter();
        if let Some(first) = spans.next() {
            self.problems.push(Problem { kind, count: 1 + spans.count(), span_id: first.span_id });
        }
    }
}

/// Gives the span of each cycle that it made a root.
fn cut_cycles<'a>(spans: &[&'a SpanRecord], parents: &mut [Option<usize>]) -> Vec<&'a SpanRecord> {
    let (mut reached_from, mut cut) = (vec![None; spans.len()], Vec::new());
    for start in 0..spans.len() {
        let mut at = Some(start);
        while let Some(index) = at.filter(|&index| reached_from[index].is_none()) {
            (reached_from[index], at) = (Some(start), parents[index]);
        }
        if let Some(met) = at.filter(|&index| reached_from[index] == Some(start)) {
            let cycle = std::iter::successors(Some(met), |&index| {
                parents[index].filter(|&next| next != met)
            });
            let earliest =
                cycle.min_by_key(|&index| (spans[index].start_unix_ns, index)).unwrap_or(met);
            parents[earliest] = None;
            cut.push(spans[earliest]);
        }
    }
    cut
}
