//! Spans from several rings and OTLP/JSON files, joined into traces.

mod losses;
mod origin;
mod reuse;

use std::io::BufReader;

use ringtap_export::otlp::read_json;
use ringtap_model::spans::{Cuts, SpanRecord, Trace, TraceId};
use ringtap_reader::{Alignment, Notice, Observer, Remark, Ring, Source, Sources, TextFiles};

use self::origin::{Origin, Origins};
use crate::Error;

/// An id selects the traces whose ids start with it only if it has this many digits.
const SHORTEST_ID_PREFIX: usize = 4;

/// What [`read_traces`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct JoinedTraces {
    /// The traces, oldest first.
    pub traces: Vec<Trace>,
    /// One error for each named path that could not be read. If there are any, traces may lack spans.
    pub errors: Vec<ringtap_reader::Error>,
}

/// Reads the finished and the open spans of every ring and OTLP/JSON file, and joins them by trace
/// id. It changes nothing.
///
/// The spans of processes on one host are put on one clock, even if the wall clock was stepped
/// between the processes' starts. Each trace says whether it [may have lost
/// spans](Trace::may_have_lost_spans), and whether it [mixes runs](Trace::mixes_runs).
pub fn read_traces(sources: &Sources, observer: &mut dyn Observer) -> JoinedTraces {
    let mut spans = Vec::new();
    let mut origins = Vec::new();
    let mut alignment = Alignment::now();
    let read = |source, observer: &mut dyn Observer| match source {
        Source::Ring(ring) => {
            origins.extend(read_ring(&ring, &mut alignment, &mut spans, observer)?);
            Ok(())
        }
        Source::Text(mut text) => {
            read_json(BufReader::new(&mut text), &mut spans).map_err(|error| text.refuse(error))
        }
        other => Err(other.refuse("it has no spans")),
    };
    let errors =
        sources.read_each(TextFiles::All, observer, read).filter_map(Result::err).collect();
    let mut traces = Trace::group(spans);
    let origins = Origins::new(origins);
    losses::mark(&mut traces, &origins);
    for trace in &mut traces {
        trace.mixes_runs = reuse::mixes_runs(trace, &origins);
    }
    JoinedTraces { traces, errors }
}

fn read_ring(
    ring: &Ring,
    alignment: &mut Alignment,
    spans: &mut Vec<SpanRecord>,
    observer: &mut dyn Observer,
) -> Result<Option<Origin>, ringtap_reader::Error> {
    let Some(stored) = ring.spans()? else { return Ok(None) };
    let mut tell = |remark| observer.notice(Notice::Remark(ring.path().into(), remark));
    if stored.lost > 0 {
        tell(Remark::SpansOverwritten(stored.lost));
    }
    if stored.cuts != Cuts::default() {
        tell(Remark::SpansCut(stored.cuts));
    }
    let shift = alignment.shift_ns(stored.epoch);
    let origin = Origin::of(ring, &stored, shift)?;
    for mut span in stored.spans {
        span.shift(shift);
        spans.push(span);
    }
    Ok(origin)
}

/// Keeps the traces that match any of `ids`, or all if there are no ids, and then the `last` few.
///
/// An id is a correlation id, or at least the first four digits of a trace id. An id that matches
/// no trace is an error.
pub fn select_traces(
    mut traces: Vec<Trace>,
    ids: &[String],
    last: Option<usize>,
) -> Result<Vec<Trace>, Error> {
    if let Some(id) = ids.iter().find(|id| !traces.iter().any(|trace| matches(trace, id))) {
        return Err(Error::UnknownTrace(id.clone()));
    }
    traces.retain(|trace| ids.is_empty() || ids.iter().any(|id| matches(trace, id)));
    if let Some(last) = last {
        traces.drain(..traces.len().saturating_sub(last));
    }
    Ok(traces)
}

fn matches(trace: &Trace, id: &str) -> bool {
    let is_prefix = || trace.trace_id.to_string().starts_with(&id.to_ascii_lowercase());
    trace.trace_id == TraceId::of_correlation(id)
        || trace.spans.iter().any(|span| !id.is_empty() && span.correlation_id == id)
        || (id.len() >= SHORTEST_ID_PREFIX && is_prefix())
}
