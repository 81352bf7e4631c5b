//! Arranges any set of spans as a forest, and notes their defects.

use std::cmp::Reverse;

use ringtap_model::spans::SpanKind;
use serde::Serialize;

use crate::{SpanId, SpanRecord, SpanStatus, Trace};

/// A defect in a trace's spans.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The kind of defect.
    pub kind: ProblemKind,
    /// The number of spans that have this defect. For a defect of the whole trace, it is the number
    /// of roots.
    pub count: usize,
    /// The id of one of those spans.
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
    MayHaveLostSpans,
    MixesRuns,
}

impl ProblemKind {
    /// Returns a description of the defect, and of how the analysis treated it.
    pub fn describe(self) -> &'static str {
        match self {
            Self::RepeatedId => "spans that repeat an id; each id counts once",
            Self::Orphan => "spans whose parent is missing; each is taken for a root",
            Self::Cycle => "cycles of parents; each is cut above its earliest span",
            Self::SeveralRoots => "roots; the critical path runs through them in the order of time",
            Self::Unfinished => "spans that are open or unfinished; their true ends are not known",
            Self::EndsBeforeStart => "spans that end before they start; each counts as no time",
            Self::Cut => "spans from which a limit cut attributes or events",
            Self::MayHaveLostSpans => {
                "this trace may have lost spans, because spans from its time were overwritten or not read"
            }
            Self::MixesRuns => {
                "separate runs used this correlation id, so this trace mixes their spans; the critical path is that of the longest root"
            }
        }
    }

    /// Returns whether the defect is one of the whole trace, and not of certain spans.
    pub fn is_of_whole_trace(self) -> bool {
        matches!(self, Self::MayHaveLostSpans | Self::MixesRuns)
    }
}

/// A trace's spans, arranged under their parents.
#[derive(Debug)]
pub struct Tree<'a> {
    /// The spans, sorted by id, with one span for each id. The other fields hold indices into this.
    pub(crate) spans: Vec<&'a SpanRecord>,
    /// Each span's children, sorted by their start times.
    pub(crate) children: Vec<Vec<usize>>,
    /// The spans that have no parent in the tree. The main root comes first.
    pub(crate) roots: Vec<usize>,
    /// The roots that the critical path may run through, sorted by their start times.
    pub(crate) path_roots: Vec<usize>,
    /// Every span, in depth-first order.
    pub(crate) order: Vec<usize>,
    parents: Vec<Option<usize>>,
    pub(crate) problems: Vec<Problem>,
}

pub(crate) fn is_unfinished(span: &SpanRecord) -> bool {
    matches!(span.status, SpanStatus::Open | SpanStatus::Unfinished)
}

impl<'a> Tree<'a> {
    /// Arranges a trace's spans under their parents.
    pub fn of(trace: &'a Trace) -> Self {
        let mut tree = Self {
            spans: Vec::new(),
            children: Vec::new(),
            roots: Vec::new(),
            path_roots: Vec::new(),
            order: Vec::new(),
            parents: Vec::new(),
            problems: Vec::new(),
        };
        tree.deduplicate_spans(trace);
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
            match parents[index] {
                Some(parent) => tree.children[parent].push(index),
                None => tree.roots.push(index),
            }
        }
        tree.parents = parents;
        // Beside a true root, an orphan is work under a span that was lost.
        let is_true_root = |&root: &usize| spans[root].parent_id.is_none();
        tree.path_roots = tree.roots.clone();
        if tree.roots.iter().any(is_true_root) {
            tree.path_roots.retain(is_true_root);
        }
        // Move the main root to the front. A true root ranks before an orphan, and a longer span
        // before a shorter one.
        let rank = |&index: &usize| {
            (spans[index].parent_id.is_some(), Reverse(spans[index].duration_ns()))
        };
        if let Some(main) = (0..tree.roots.len()).min_by_key(|&at| rank(&tree.roots[at])) {
            tree.roots[..=main].rotate_right(1);
        }
        tree.order = tree.depth_first().map(|(index, _)| index).collect();
        let roots = Vec::from_iter(tree.roots());
        if trace.may_have_lost_spans {
            tree.report(ProblemKind::MayHaveLostSpans, roots.iter().copied());
        }
        if trace.mixes_runs {
            tree.report(ProblemKind::MixesRuns, roots);
            tree.path_roots = tree.roots.iter().copied().take(1).collect();
        }

        let spans_where =
            |test: fn(&SpanRecord) -> bool| spans.iter().copied().filter(move |span| test(span));
        if spans_where(|span| span.parent_id.is_none()).nth(1).is_some() {
            tree.report(ProblemKind::SeveralRoots, spans_where(|span| span.parent_id.is_none()));
        }
        tree.report(ProblemKind::Unfinished, spans_where(is_unfinished));
        tree.report(
            ProblemKind::EndsBeforeStart,
            spans_where(|span| span.end_unix_ns < span.start_unix_ns),
        );
        tree.report(
            ProblemKind::Cut,
            spans_where(|span| span.dropped_attributes > 0 || span.dropped_events > 0),
        );
        tree
    }

    /// Returns the span that represents the trace. That is the longest span with no parent, or else
    /// the longest orphan. Returns `None` if the trace has no spans.
    pub fn main_root(&self) -> Option<&'a SpanRecord> {
        self.roots.first().map(|&root| self.spans[root])
    }

    /// Returns the spans that have no parent in the trace.
    pub(crate) fn roots(&self) -> impl Iterator<Item = &'a SpanRecord> {
        self.roots.iter().map(|&root| self.spans[root])
    }

    /// Returns the root with which the trace began.
    pub(crate) fn first_root(&self) -> Option<&'a SpanRecord> {
        self.path_roots.first().map(|&root| self.spans[root])
    }

    /// Returns the span's parent, unless the span handles a message that the parent did not wait for.
    pub(crate) fn waiting_parent(&self, index: usize) -> Option<usize> {
        let span = self.spans[index];
        self.parents[index].filter(|&parent| {
            let parent = self.spans[parent];
            let outlives_parent = !is_unfinished(parent) && span.end_unix_ns > parent.end_unix_ns;
            span.kind != SpanKind::Consumer
                || (parent.kind != SpanKind::Producer && !outlives_parent)
        })
    }

    /// Returns the children that the span may have waited for.
    pub(crate) fn awaited(&self, index: usize) -> impl Iterator<Item = usize> {
        self.children[index].iter().copied().filter(|&child| self.waiting_parent(child).is_some())
    }

    pub(crate) fn is_leaf(&self, index: usize) -> bool {
        self.awaited(index).next().is_none()
    }

    /// Returns each span with its depth, in depth-first order. A parent comes before its children.
    pub fn walk(&self) -> impl Iterator<Item = (&'a SpanRecord, usize)> {
        self.depth_first().map(|(index, depth)| (self.spans[index], depth))
    }

    fn depth_first(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut waiting: Vec<_> = self.roots.iter().rev().map(|&root| (root, 0)).collect();
        std::iter::from_fn(move || {
            let (index, depth) = waiting.pop()?;
            waiting.extend(self.children[index].iter().rev().map(|&child| (child, depth + 1)));
            Some((index, depth))
        })
    }

    /// Keeps one span for each id. It prefers a finished span, and then the longest.
    fn deduplicate_spans(&mut self, trace: &'a Trace) {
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

    /// Adds a problem of this kind, unless `spans` is empty.
    fn report(&mut self, kind: ProblemKind, spans: impl IntoIterator<Item = &'a SpanRecord>) {
        let mut spans = spans.into_iter();
        if let Some(first) = spans.next() {
            self.problems.push(Problem { kind, count: 1 + spans.count(), span_id: first.span_id });
        }
    }
}

/// Breaks each cycle of parents by making its earliest span a root. Returns those spans.
fn cut_cycles<'a>(spans: &[&'a SpanRecord], parents: &mut [Option<usize>]) -> Vec<&'a SpanRecord> {
    // For each span, the start of the walk towards the root that first reached it.
    let mut reached_from = vec![None; spans.len()];
    let mut cut = Vec::new();
    for start in 0..spans.len() {
        let mut at = Some(start);
        while let Some(index) = at
            && reached_from[index].is_none()
        {
            reached_from[index] = Some(start);
            at = parents[index];
        }
        // A walk that meets a span which it reached itself has gone round a cycle.
        if let Some(met) = at
            && reached_from[met] == Some(start)
        {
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
