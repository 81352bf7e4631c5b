//! Works out each slice's parent, and the slice that each instant belongs to.

use std::cmp::Reverse;
use std::collections::HashMap;

use ringtap_model::spans::{SpanKind, SpanRecord};

use super::{Chrome, Role, Slice};

impl Chrome {
    pub(super) fn assign_parents(&mut self, spans: &mut [SpanRecord]) {
        let windows = self.slices.iter().filter(|slice| slice.role == Role::Window);
        let root = windows.map(|slice| slice.span).max_by_key(|&span| spans[span].duration_ns());
        self.nest(root, spans);
        self.link_launches(spans);
        let Some(root) = root else { return };
        let root_id = spans[root].span_id;
        for slice in self.slices.iter().filter(|it| it.role != Role::Exported && it.span != root) {
            spans[slice.span].parent_id.get_or_insert(root_id);
        }
    }

    /// Puts each slice and each instant under the innermost slice of its thread that holds all of it.
    /// An instant that no slice holds goes to `root`, or else to the first span.
    fn nest(&mut self, root: Option<usize>, spans: &mut [SpanRecord]) {
        let Some(fallback) = root.or(self.slices.first().map(|slice| slice.span)) else { return };
        let mut nested = Vec::from_iter(self.slices.iter().filter(|it| it.role == Role::Nested));
        nested.sort_by_key(|slice| {
            let span = &spans[slice.span];
            (slice.track, span.start_unix_ns, Reverse(span.end_unix_ns))
        });
        let mut moments = std::mem::take(&mut self.moments);
        moments.sort_by_key(|(track, moment)| (*track, moment.unix_ns));
        let mut moments = moments.into_iter().peekable();
        // The slices that are under way, the innermost last.
        let mut enclosing = Vec::<&Slice>::new();
        for next in nested.into_iter().map(Some).chain([None]) {
            let next_start = next.map(|slice| (slice.track, spans[slice.span].start_unix_ns));
            while let Some((track, moment)) = moments
                .next_if(|(track, it)| next_start.is_none_or(|start| (*track, it.unix_ns) < start))
            {
                let holder =
                    innermost(&mut enclosing, spans, track, moment.unix_ns, moment.unix_ns);
                spans[holder.unwrap_or(fallback)].events.push(moment);
            }
            let Some(slice) = next else { break };
            let SpanRecord { start_unix_ns: start, end_unix_ns: end, .. } = spans[slice.span];
            let parent = innermost(&mut enclosing, spans, slice.track, start, end);
            spans[slice.span].parent_id = parent.map(|parent| spans[parent].span_id);
            enclosing.push(slice);
        }
        for slice in &self.slices {
            spans[slice.span].events.shrink_to_fit();
        }
    }

    /// Puts a device's slices under the runtime calls that launched them, or else under their operators.
    fn link_launches(&self, spans: &mut [SpanRecord]) {
        let is_on_device =
            |slice: &&Slice| matches!(slice.role, Role::DeviceWork | Role::DeviceNote);
        if !self.slices.iter().any(|slice| is_on_device(&slice)) {
            return;
        }
        // A number that several slices have, as in files that were merged, leads to `None`.
        let mut calls = HashMap::new();
        let mut operators = HashMap::new();
        for slice in self.slices.iter().filter(|slice| slice.role == Role::Nested) {
            let (numbers, number) = match slice.call {
                0 => (&mut operators, slice.operator),
                call => (&mut calls, call),
            };
            if number != 0 {
                numbers.entry(number).and_modify(|span| *span = None).or_insert(Some(slice.span));
            }
        }
        for slice in self.slices.iter().filter(is_on_device) {
            let call = calls.get(&slice.call).copied().flatten();
            if let Some(call) = call {
                spans[call].kind = SpanKind::Producer;
            }
            let parent = call.or(operators.get(&slice.operator).copied().flatten());
            spans[slice.span].parent_id = parent.map(|parent| spans[parent].span_id);
        }
    }
}

/// Drops the slices that don't hold the time from `start` to `end`, and returns the span of the next.
fn innermost(
    enclosing: &mut Vec<&Slice>,
    spans: &[SpanRecord],
    track: u32,
    start: u64,
    end: u64,
) -> Option<usize> {
    let is_outside = |outer: &mut &Slice| {
        let outer_end = spans[outer.span].end_unix_ns;
        outer.track != track || outer_end <= start || outer_end < end
    };
    while enclosing.pop_if(is_outside).is_some() {}
    enclosing.last().map(|slice| slice.span)
}
