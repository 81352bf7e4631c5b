//! What got slower from one run to another.

use std::collections::BTreeMap;

use ringtap_model::time::Window;
use ringtap_model::{Category, Histogram};

use crate::{EventSummary, Loss, Summary, Unit};

/// A mean that moved by less than this share is called the same.
const NOTABLE_CHANGE: f64 = 0.05;

/// One kernel or event in two runs. It serializes as `ringtap stats --compare --json` prints it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Change<'a> {
    /// The kernel's id, or the event's name.
    pub name: String,
    /// The event's category. It is `None` for a kernel.
    pub category: Option<Category>,
    /// The unit of the values.
    pub unit: Unit,
    /// The earlier run's figures, if that run has this kernel or event.
    pub before: Option<Side<'a>>,
    /// The later run's figures, if that run has it.
    pub after: Option<Side<'a>>,
}

/// One run's part of a [`Change`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Side<'a> {
    /// The event's values, or the kernel's durations.
    pub values: &'a Histogram,
    /// The rows that the whole run lost.
    pub loss: Loss,
    /// The time that the run's figures cover, if they come from a recording.
    pub period: Option<Window>,
}

/// How a mean has moved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Only the later run has it.
    New,
    /// Only the earlier run has it.
    Gone,
    /// It moved by less than 5%.
    Same,
    /// It is a time, and it rose.
    Slower,
    /// It is a time, and it fell.
    Faster,
    /// It is not a time, and it rose.
    Higher,
    /// It is not a time, and it fell.
    Lower,
}

impl Verdict {
    /// Returns the word for it in tables and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Gone => "gone",
            Self::Same => "same",
            Self::Slower => "slower",
            Self::Faster => "faster",
            Self::Higher => "higher",
            Self::Lower => "lower",
        }
    }
}

impl Change<'_> {
    /// Returns the later mean divided by the earlier one, or `None` unless both runs have one.
    pub fn ratio(&self) -> Option<f64> {
        let before = self.before?.values.mean();
        let after = self.after?.values.mean();
        // Two means of zero are equal too.
        Some(if after == before { 1.0 } else { after / before })
    }

    /// Returns how the mean has moved.
    pub fn verdict(&self) -> Verdict {
        match self.ratio() {
            None if self.before.is_none() => Verdict::New,
            None => Verdict::Gone,
            Some(ratio) if (ratio - 1.0).abs() < NOTABLE_CHANGE => Verdict::Same,
            Some(1.0..) if self.is_time() => Verdict::Slower,
            Some(1.0..) => Verdict::Higher,
            Some(_) if self.is_time() => Verdict::Faster,
            Some(_) => Verdict::Lower,
        }
    }

    fn is_time(&self) -> bool {
        self.unit.nanoseconds().is_some()
    }
}

/// Pairs the kernels of two runs, and the events for which `keep` returns true.
///
/// Times come first. Within times and within the rest, the greatest rise comes first.
pub fn compare<'a>(
    before: &'a Summary,
    after: &'a Summary,
    keep: impl Fn(&EventSummary) -> bool,
) -> Vec<Change<'a>> {
    // The output of `tail` has no kernel table, so beside it a kernel's rows are compared instead.
    let by_table = !before.kernels.is_empty() && !after.kernels.is_empty();
    let mut found = BTreeMap::new();
    for (run, is_earlier) in [(before, true), (after, false)] {
        let mut add = |name: String, category, unit, values| {
            let key = (name.clone(), category);
            let new = Change { name, category, unit, before: None, after: None };
            let change = found.entry(key).or_insert(new);
            let side = if is_earlier { &mut change.before } else { &mut change.after };
            *side = Some(Side { values, loss: run.loss, period: run.period });
        };
        let is_kernel_row = run.kernel_row_test();
        for event in run.events() {
            if keep(event) && !(by_table && is_kernel_row(event)) {
                add(event.name.to_text().into(), Some(event.category), event.unit(), &event.values);
            }
        }
        for (kernel, name) in run.kernels.iter().zip(comparable_names(run)) {
            if by_table && kernel.metrics.executions > 0 {
                add(name, None, Unit::Nanoseconds, &kernel.metrics.latency);
            }
        }
    }
    let mut changes: Vec<_> = found.into_values().collect();
    let rise = |change: &Change| change.ratio().unwrap_or(-1.0);
    changes.sort_by(|one, other| {
        other.is_time().cmp(&one.is_time()).then(rise(other).total_cmp(&rise(one)))
    });
    changes
}

/// Returns the id of each kernel. PyTorch's profiler names a built-in method with its object's address,
/// which differs from run to run. That is left out, unless it tells two kernels apart.
fn comparable_names(run: &Summary) -> Vec<String> {
    let without_address = |id: &str| match id.rsplit_once(" at 0x") {
        Some((start, _)) if run.spans.is_some() && id.ends_with('>') => format!("{start}>"),
        _ => id.to_owned(),
    };
    let mut uses = BTreeMap::<_, usize>::new();
    for kernel in &run.kernels {
        *uses.entry(without_address(&kernel.id)).or_default() += 1;
    }
    let name =
        |id: &String| Some(without_address(id)).filter(|it| uses[it] == 1).unwrap_or(id.clone());
    run.kernels.iter().map(|kernel| name(&kernel.id)).collect()
}
