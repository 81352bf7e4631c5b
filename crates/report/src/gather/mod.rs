//! Reading the sources into what the page shows.
//!
//! The diagnosis chooses the run, and so the rings. One pass adds up their totals, which choose the few
//! kernels, events and values that get a plot. Another pass fills those plots.

mod intervals;
pub mod losses;
pub mod moments;
pub mod over_time;
pub mod problems;
mod recorded;
mod rings;
pub mod scope;

use ringtap_analysis::diagnosis::{self, Diagnosis, Selection, diagnose};
use ringtap_analysis::{read_error, report_empty_window, report_removed};
use ringtap_reader::{Observer, Sources, Window};

use ringtap_recording::{Recording, Table};

use self::losses::Losses;
use self::moments::Moments;
use self::over_time::OverTime;
use self::problems::{Listener, Problems};
use self::recorded::Tables;
use self::rings::History;
use self::scope::Scope;
use crate::Options;
use crate::figures::totals::{Choice, Key, Totals};

pub struct Content {
    /// The window that was asked for.
    pub window: Window,
    /// The runs that the page is about, with the latest last, and those that it is not about.
    pub runs: Vec<Diagnosis>,
    pub other_runs: Vec<Diagnosis>,
    pub scope: Scope,
    pub totals: Totals,
    pub choice: Choice,
    /// The kernel in which the diagnosis says that the culprit is, or loses its time.
    pub blamed: Option<Key>,
    pub over_time: Option<OverTime>,
    pub losses: Losses,
    pub moments: Moments,
    pub problems: Problems,
}

impl Content {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.scope.members().next().is_none()
    }
}

pub fn gather(
    sources: &Sources,
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Content, ringtap_analysis::Error> {
    let mut listener = Listener { problems: Problems::default(), observer };
    let (runs, other_runs) = choose_runs(sources, options, &mut listener)?;
    let opened =
        sources.recordings().into_iter().map(|path| Recording::open(path).map_err(read_error));
    let recordings = Vec::from_iter(opened.filter_map(|it| listener.problems.check(it)));
    let scope = Scope::of(sources, &recordings, &runs, !other_runs.is_empty(), &mut listener);
    let files = sources.without_recordings();

    let mut totals = Totals::default();
    let mut losses = Losses::default();
    Tables { recordings: &recordings, scope: &scope, problems: &mut listener.problems }
        .add_totals(&mut totals);
    if !scope.files.is_empty() {
        rings::add_totals(&files, &scope, &mut totals, &mut losses, &mut listener);
    }
    let blamed = runs.last().and_then(|run| blamed_kernel(run, &totals));
    let choice = totals.choose(blamed.as_ref());

    let history = History::read(&files, &scope, &choice, &mut listener);
    let mut tables =
        Tables { recordings: &recordings, scope: &scope, problems: &mut listener.problems };
    let over_time = OverTime::read(&mut tables, &history, &choice, &mut totals, &mut losses);
    drop(history);
    let moments = Moments::read(sources, &scope, runs.last(), &mut listener);

    let mut tell = |notice| listener.tell(notice);
    for (place, recording) in recordings.iter().enumerate() {
        for table in [Table::Kernels, Table::Timeline] {
            report_removed(recording, table, sources.window(), &mut tell);
        }
        if other_runs.is_empty() && scope.recorded.values().all(|ring| ring.recording != place) {
            report_empty_window(recording, "whole intervals", sources.window(), &mut tell);
        }
    }
    Ok(Content {
        window: sources.window(),
        runs,
        other_runs,
        scope,
        totals,
        choice,
        blamed,
        over_time,
        losses,
        moments,

        problems: listener.problems,
    })
}

/// Returns the selected runs, and the others.
fn choose_runs(
    sources: &Sources,
    options: &Options,
    listener: &mut Listener,
) -> Result<(Vec<Diagnosis>, Vec<Diagnosis>), ringtap_analysis::Error> {
    let how = diagnosis::Options::new().hang_after(options.hang_after);
    let mut found = diagnose(sources, &how, listener);
    listener.keep(std::mem::take(&mut found.errors));
    if found.runs.is_empty() && (options.run.is_none() || !listener.problems.errors.is_empty()) {
        return Ok(Default::default());
    }
    let mut selection = Selection::default();
    selection.all = options.all;
    selection.run = options.run.clone();
    let selected = found.select(&selection)?;
    let is_selected =
        |run: &Diagnosis| options.all && options.run.is_none() || selected.contains(run);
    Ok(found.runs.into_iter().partition(is_selected))
}

fn blamed_kernel(run: &Diagnosis, totals: &Totals) -> Option<Key> {
    let name = run.culprits.first()?.place.as_deref()?.strip_prefix("in ")?;
    Some(Key::kernel(&name.into())).filter(|key| totals.kernels.known.contains_key(key))
}
