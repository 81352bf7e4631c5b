//! Finds the critical path, by moving a cursor backwards from the end of the trace.
//!
//! The cursor is always in one span, or between the roots. It goes down into the child that ended last,
//! up at a span's start, and across from a rank that waited to the rank that it waited for. It never
//! moves forwards, so each child is considered only once.

use std::cmp::Reverse;

use crate::path::{IndexedStep, Path};
use crate::tree::is_unfinished;
use crate::waits::Waits;
use crate::{SpanStatus, Tree};

/// The part of a span that its parent could have waited for.
#[derive(Debug, Clone, Copy, Default)]
struct Window {
    start: u64,
    end: u64,
}

struct Walk<'a> {
    tree: &'a Tree<'a>,
    waits: &'a Waits,
    windows: Vec<Window>,
    /// Each span's children that have not been considered. The next one is last.
    children_left: Vec<Vec<usize>>,
    /// For each span, the latest time at which a wait in it or under it was released.
    released_at: Vec<Option<u64>>,
    /// The earliest release that the cursor has followed to a late rank.
    followed_release: Option<u64>,
    cursor: u64,
    /// Where the path begins. The cursor stops there.
    floor: u64,
    own_ns: Vec<u64>,
    /// When each span is first on the path, if it is on it.
    first_at: Vec<Option<u64>>,
    /// Each gap, with its start.
    gaps: Vec<(u64, IndexedStep)>,
    late_spans: Vec<usize>,
}

pub(crate) fn critical_path(tree: &Tree, waits: &Waits) -> Path {
    let windows = windows(tree);
    let roots = in_order_of_choice(tree, &windows, tree.path_roots.iter().copied());
    let Some(&last_root) = roots.last() else { return Path::default() };
    let count = tree.spans.len();
    let mut walk = Walk {
        tree,
        waits,
        children_left: (0..count)
            .map(|index| in_order_of_choice(tree, &windows, tree.awaited(index)))
            .collect(),
        released_at: vec![None; count],
        followed_release: None,
        cursor: windows[last_root].end,
        floor: roots.iter().map(|&root| windows[root].start).min().unwrap_or(0),
        windows,
        own_ns: vec![0; count],
        first_at: vec![None; count],
        gaps: Vec::new(),
        late_spans: Vec::new(),
    };
    for &index in tree.order.iter().rev() {
        let own = waits.waited_for.get(&index).map(|&late| walk.release_by(late));
        let below = tree.awaited(index).map(|child| walk.released_at[child]);
        walk.released_at[index] = below.fold(own, Option::max);
    }
    walk.through_roots(roots);
    walk.finish()
}

/// Clips each span to its parent. The true end of an unfinished span is not known, so such a span is
/// first extended over its children.
fn windows(tree: &Tree) -> Vec<Window> {
    let mut windows = vec![Window::default(); tree.spans.len()];
    for &index in tree.order.iter().rev() {
        let span = tree.spans[index];
        let start = span.start_unix_ns;
        let mut end = span.end_unix_ns.max(start);
        if is_unfinished(span) {
            end = tree.awaited(index).map(|child| windows[child].end).fold(end, u64::max);
        }
        windows[index] = Window { start, end };
    }
    for &index in &tree.order {
        if let Some(parent) = tree.waiting_parent(index) {
            let Window { start, end } = windows[parent];
            let window = &mut windows[index];
            window.start = window.start.clamp(start, end);
            window.end = window.end.clamp(start, end);
        }
    }
    windows
}

/// Sorts siblings so that the one that ends last comes last. Of those that end together, an unfinished
/// span really ends later.
fn in_order_of_choice(
    tree: &Tree,
    windows: &[Window],
    siblings: impl Iterator<Item = usize>,
) -> Vec<usize> {
    let mut siblings = Vec::from_iter(siblings);
    siblings.sort_by_key(|&index| {
        let Window { start, end } = windows[index];
        (end, is_unfinished(tree.spans[index]), Reverse(start), Reverse(index))
    });
    siblings
}

impl Walk<'_> {
    /// Returns when the ranks that waited for `late` could go on.
    fn release_by(&self, late: usize) -> u64 {
        if self.waits.late[&late].has_arrived { self.windows[late].start } else { u64::MAX }
    }

    /// Returns whether the span holds a wait whose time the path has already given to a late rank.
    fn is_explained(&self, index: usize) -> bool {
        self.followed_release.is_some() && self.released_at[index] >= self.followed_release
    }

    /// Nothing shows that one root waited for another, but no other span covers the time before a root.
    /// So a root that is still running at the cursor is taken too.
    fn through_roots(&mut self, mut roots: Vec<usize>) {
        let Some(last) = roots.pop() else { return };
        if self.cursor == self.floor {
            self.mark(last);
        }
        let mut later = self.through_tree(last);
        while let Some(root) = roots.pop() {
            let Window { start, end } = self.windows[root];
            if start < self.cursor && !self.is_explained(root) {
                self.spend_in_gap(later, end);
                later = self.through_tree(root);
            }
        }
        self.spend_in_gap(later, self.floor);
    }

    /// Moves the cursor through `root`, and returns the root at whose start it comes out.
    fn through_tree(&mut self, root: usize) -> usize {
        let mut at = self.enter(root);
        loop {
            if let Some(child) = self.next_child(at) {
                self.spend(at, self.windows[child].end);
                at = self.enter(child);
                continue;
            }
            self.spend(at, self.windows[at].start);
            match self.tree.waiting_parent(at) {
                Some(parent) => at = parent,
                None => return at,
            }
        }
    }

    fn next_child(&mut self, parent: usize) -> Option<usize> {
        let parent_ns = self.windows[parent].end - self.windows[parent].start;
        while let Some(child) = self.children_left[parent].pop() {
            let Window { start, end } = self.windows[child];
            // A child may end after the cursor by less than 1% of the parent's duration. That is
            // treated as clock skew.
            let overrun_ns = end.saturating_sub(self.cursor);
            let ends_in_time =
                overrun_ns == 0 || u128::from(overrun_ns) * 100 < u128::from(parent_ns);
            let span = self.tree.spans[child];
            let has_just_begun = is_unfinished(span)
                && span.start_unix_ns == start
                && start == end
                && start <= self.cursor;
            let takes_time = start < end.min(self.cursor) || has_just_begun;
            if ends_in_time && takes_time && !self.is_explained(child) {
                return Some(child);
            }
        }
        None
    }

    /// Returns the span in which the cursor goes on. For a wait, that is the late rank's span.
    fn enter(&mut self, index: usize) -> usize {
        let entered = self.waits.waited_for.get(&index).copied().unwrap_or(index);
        if let Some(lateness) = self.waits.late.get(&entered) {
            let release = self.release_by(entered);
            if self.followed_release.is_none_or(|followed| release < followed) {
                self.followed_release = Some(release);
                self.late_spans.push(entered);
            }
            if lateness.has_arrived {
                self.spend(index, self.windows[entered].end);
            }
        }
        if is_unfinished(self.tree.spans[entered]) && !self.holds_wait(entered) {
            self.mark(entered);
        }
        entered
    }

    fn holds_wait(&self, index: usize) -> bool {
        self.released_at[index].is_some()
    }

    fn mark(&mut self, index: usize) {
        self.first_at[index] = Some(self.cursor);
    }

    /// Moves the cursor back to `time`, and returns how far it moved.
    fn move_to(&mut self, time: u64) -> u64 {
        let ns = self.cursor.saturating_sub(time.max(self.floor));
        self.cursor -= ns;
        ns
    }

    fn spend(&mut self, index: usize, back_to: u64) {
        let ns = self.move_to(back_to);
        if ns > 0 {
            self.own_ns[index] += ns;
            self.mark(index);
        }
    }

    fn spend_in_gap(&mut self, later_root: usize, back_to: u64) {
        let exclusive_ns = self.move_to(back_to);
        if exclusive_ns > 0 {
            self.gaps
                .push((self.cursor, IndexedStep { index: later_root, exclusive_ns, is_gap: true }));
        }
    }

    /// An open span is still waiting for an open child, even if that child's process has given no sign
    /// of life since another child ended.
    fn mark_open_children(&mut self) {
        let tree = self.tree;
        let is_open = |index: usize| tree.spans[index].status == SpanStatus::Open;
        for &index in &tree.order {
            if !is_open(index) || self.first_at[index].is_none() {
                continue;
            }
            let open =
                tree.awaited(index).filter(|&child| is_open(child) && !self.holds_wait(child));
            let best = open.max_by_key(|&child| (self.first_at[child], self.windows[child].end));
            if let Some(child) = best {
                self.first_at[child].get_or_insert(self.windows[child].start);
            }
        }
    }

    fn mark_parents(&mut self) {
        for &index in self.tree.order.iter().rev() {
            if let Some((parent, time)) = self.tree.waiting_parent(index).zip(self.first_at[index])
            {
                self.first_at[parent] =
                    Some(self.first_at[parent].map_or(time, |own| own.min(time)));
            }
        }
    }

    fn finish(mut self) -> Path {
        self.mark_parents();
        self.mark_open_children();
        let mut steps = self.gaps;
        for &index in &self.tree.order {
            let step = IndexedStep { index, exclusive_ns: self.own_ns[index], is_gap: false };
            steps.extend(self.first_at[index].map(|time| (time, step)));
        }
        // The sort is stable, so a parent stays before a child that starts with it.
        steps.sort_by_key(|(time, _)| *time);
        Path {
            steps: steps.into_iter().map(|(_, step)| step).collect(),
            late_spans: self.late_spans,
        }
    }
}
