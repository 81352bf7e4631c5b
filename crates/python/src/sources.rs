//! What the libraries find in rings, directories, recordings, copies and archives. Most results cross as the JSON
//! that the command prints, so the two can't disagree.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use pyo3::prelude::*;
use ringtap_analysis::diagnosis::{Options, Selection, diagnose};
use ringtap_analysis::{
    DeviceSummary, DirectoryEvictions, EventSummary, KernelJson, LatestValue, Loss, MetricsJson,
    OpenExecution, PeriodJson, RankJson, RingInfo, Summary, parse_end, parse_time, refuse_untimed,
    summarize_recordings, window_between,
};
use ringtap_reader::{Notice, Observer, ReadOptions, Remark, Ring, Rows, Window, WriterState};
use serde::Serialize;

use crate::traces::Trace;
use crate::{failed, invalid, log};

/// Returns whether there is a ring at `path`, and its writer is alive.
#[pyfunction]
pub fn is_alive(path: PathBuf) -> bool {
    let state = Ring::open(path, &ReadOptions::new()).and_then(|ring| ring.writer_state());
    matches!(state, Ok(WriterState::Alive))
}

pub(crate) fn read_options(
    expect_version: Option<u32>,
    layout: Option<&str>,
) -> PyResult<ReadOptions> {
    let layout = layout.map(str::parse).transpose().map_err(invalid)?;
    Ok(ReadOptions::new().expect_version(expect_version).layout(layout))
}

pub(crate) fn window(since: Option<&str>, until: Option<&str>) -> PyResult<Window> {
    let now = SystemTime::now();
    let parse = |text: Option<&str>, parser: fn(&str, SystemTime) -> Result<SystemTime, String>| {
        let explain = |text, problem| invalid(format!("invalid time {text:?}: {problem}"));
        text.map(|text| parser(text, now).map_err(|problem| explain(text.to_owned(), problem)))
            .transpose()
    };
    window_between(parse(since, parse_time)?, parse(until, parse_end)?).map_err(invalid)
}

pub(crate) fn rows(history: bool) -> Rows {
    if history { Rows::History } else { Rows::Unread }
}

#[pyclass(frozen, module = "ringtap._native")]
pub struct Sources(ringtap_reader::Sources);

#[pymethods]
impl Sources {
    #[new]
    #[pyo3(signature = (paths, expect_version, layout, since = None, until = None))]
    fn new(
        paths: Vec<PathBuf>,
        expect_version: Option<u32>,
        layout: Option<&str>,
        since: Option<&str>,
        until: Option<&str>,
    ) -> PyResult<Self> {
        let sources = ringtap_reader::Sources::new(paths, &read_options(expect_version, layout)?);
        Ok(Self(sources.within(window(since, until)?)))
    }

    fn status_json(&self, py: Python) -> PyResult<String> {
        without_gil(py, |observer| {
            let evictions = DirectoryEvictions::read(&self.0, observer);
            for (path, evicted) in evictions.iter() {
                observer.notice(Notice::Remark(path.into(), Remark::EvictedEarlier(evicted)));
            }
            let infos = self.0.read_rings(observer, |ring, _| RingInfo::of(&ring, &evictions));
            to_json(&collect(infos)?)
        })
    }

    /// Returns each ring's name and rank, with its kernels.
    fn kernels_json(&self, py: Python) -> PyResult<String> {
        without_gil(py, |observer| {
            if let Some(error) = refuse_untimed(&self.0).first() {
                return Err(failed(error));
            }
            let recorded = collect(summarize_recordings(&self.0, observer).into_iter())?;
            let of_summary = |summary: Summary| (summary.source, summary.role, summary.kernels);
            let mut tables = Vec::from_iter(recorded.into_iter().flatten().map(of_summary));
            tables.extend(collect(self.0.without_recordings().read_rings(observer, |ring, _| {
                let role =
                    ring.identity().map(|identity| identity.role.clone()).unwrap_or_default();
                let table = ring.kernels()?.unwrap_or_default();
                Ok((self.0.label(ring.path()), role.into(), table.kernels))
            }))?);
            let by_source = tables.iter().map(|(source, role, kernels)| {
                (source, RankJson(role), Vec::from_iter(kernels.iter().map(KernelJson)))
            });
            to_json(&Vec::from_iter(by_source))
        })
    }

    fn summaries_json(&self, py: Python, history: bool, merge: bool) -> PyResult<String> {
        without_gil(py, |observer| {
            let summaries = if merge {
                vec![self.merged(history, observer)?]
            } else {
                self.summaries(history, observer)?
            };
            to_json(&Vec::from_iter(summaries.iter().map(SummaryJson::of)))
        })
    }

    fn changes_json(&self, py: Python, after: &Self, history: bool) -> PyResult<String> {
        without_gil(py, |observer| {
            let before = self.merged(history, observer)?;
            let after = after.merged(history, observer)?;
            to_json(&ringtap_analysis::compare(&before, &after, |_| true))
        })
    }

    fn stragglers_json(&self, py: Python, history: bool) -> PyResult<String> {
        without_gil(py, |observer| {
            let summaries = self.summaries(history, observer)?;
            // Only a rank has a diagnosis that could change the answer.
            let has_ranks = summaries.iter().any(|summary| summary.role.rank.is_some());
            let found = has_ranks.then(|| diagnose(&self.0, &Options::new(), &mut |_: Notice| {}));
            let runs = found.map(|found| found.runs).unwrap_or_default();
            to_json(&ringtap_analysis::find_stragglers_with(&summaries, &runs))
        })
    }

    fn diagnoses_json(
        &self,
        py: Python,
        all: bool,
        run: Option<String>,
        attempt: Option<u32>,
        hang_after: Option<f64>,
    ) -> PyResult<String> {
        let is_positive =
            |seconds: f64| Duration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_zero());
        let refuse = || invalid("hang_after must be a positive number of seconds");
        let hang_after = hang_after.map(|it| is_positive(it).ok_or_else(refuse)).transpose()?;
        let mut selection = Selection::default();
        selection.all = all;
        selection.run = run;
        selection.attempt = attempt;
        without_gil(py, |observer| {
            let found = diagnose(&self.0, &Options::new().hang_after(hang_after), observer);
            if let Some(error) = found.errors.first() {
                return Err(failed(error));
            }
            to_json(&found.select(&selection).map_err(failed)?)
        })
    }

    /// Returns the lines of each ring.
    fn timelines_json(&self, py: Python, last: Option<usize>) -> PyResult<String> {
        without_gil(py, |observer| {
            let rings = collect(ringtap_analysis::read_timelines(&self.0, last, observer))?;
            to_json(&Vec::from_iter(rings.iter().map(|ring| Vec::from_iter(ring.lines()))))
        })
    }

    fn traces(&self, py: Python, ids: Vec<String>, last: Option<usize>) -> PyResult<Vec<Trace>> {
        without_gil(py, |observer| {
            let joined = ringtap_analysis::read_traces(&self.0, observer);
            if let Some(error) = joined.errors.first() {
                return Err(failed(error));
            }
            let traces =
                ringtap_analysis::select_traces(joined.traces, &ids, last).map_err(failed)?;
            Ok(traces.into_iter().map(|trace| Trace(Arc::new(trace))).collect())
        })
    }
}

impl Sources {
    fn summaries(&self, history: bool, observer: &mut dyn Observer) -> PyResult<Vec<Summary>> {
        collect(ringtap_analysis::summarize(&self.0, rows(history), observer))
    }

    fn merged(&self, history: bool, observer: &mut dyn Observer) -> PyResult<Summary> {
        let mut all = Summary::of_all();
        for summary in ringtap_analysis::summarize(&self.0, rows(history), observer) {
            all.merge(checked(summary)?);
        }
        Ok(all)
    }
}

#[derive(Serialize)]
struct SummaryJson<'a> {
    source: &'a str,
    rows: u64,
    #[serde(flatten)]
    loss: Loss,
    events: Vec<&'a EventSummary>,
    kernels: Vec<KernelJson<'a>>,
    all_kernels: MetricsJson<'a>,
    open_executions: &'a [OpenExecution],
    values: &'a [LatestValue],
    devices: &'a [DeviceSummary],
    #[serde(flatten)]
    rank: RankJson<'a>,
    #[serde(flatten)]
    period: PeriodJson,
}

impl<'a> SummaryJson<'a> {
    fn of(summary: &'a Summary) -> Self {
        Self {
            source: &summary.source,
            rows: summary.rows(),
            loss: summary.loss,
            events: summary.events().collect(),
            kernels: summary.kernels.iter().map(KernelJson).collect(),
            all_kernels: MetricsJson(&summary.all_kernels),
            open_executions: &summary.open_executions,
            values: &summary.values,
            devices: &summary.devices,
            rank: RankJson(&summary.role),
            period: PeriodJson(summary.period),
        }
    }
}

/// Runs `read` with the GIL released, and then logs its notices, whether or not it succeeded.
pub(crate) fn without_gil<T: Send>(
    py: Python,
    read: impl FnOnce(&mut dyn Observer) -> PyResult<T> + Send,
) -> PyResult<T> {
    let mut notices = Vec::new();
    let outcome = py.detach(|| read(&mut |notice| notices.push(notice)));
    for notice in &notices {
        log(py, "warning", notice)?;
    }
    outcome
}

/// Raises a file's error, or a Ctrl-C that arrived while the file was read.
fn checked<T>(outcome: Result<T, impl ToString>) -> PyResult<T> {
    Python::attach(|py| py.check_signals())?;
    outcome.map_err(failed)
}

fn collect<T>(outcomes: impl Iterator<Item = Result<T, impl ToString>>) -> PyResult<Vec<T>> {
    outcomes.map(checked).collect()
}

fn to_json(value: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(failed)
}
