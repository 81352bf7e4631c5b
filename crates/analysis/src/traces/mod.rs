//! Spans from several rings, recordings and trace files, joined into traces.

pub(crate) mod limit;
mod losses;
mod origin;
mod recorded;
mod reuse;

use std::cell::RefCell;

use ringtap_export::{ImportError, TraceReader};
use ringtap_model::spans::{Cuts, SpanRecord, Trace, TraceId};
use ringtap_reader::{
    Alignment, Cause, Notice, Observer, Remark, Ring, Source, Sources, TextFiles, Window,
};

use self::origin::{Origin, Origins};
use crate::Error;
use crate::recorded::is_of_recording;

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

/// Reads the finished and the open spans of every ring, recording and trace file, and joins them by
/// trace id. It changes nothing. [`TraceReader::read`] lists the formats.
///
/// With a [window](Sources::within), it returns the traces that have a span which ran in the window. They
/// have their other spans too.
///
/// If the spans need more memory than `RINGTAP_TRACE_MEMORY` allows, it stops at once, and returns that
/// error and no traces.
///
/// The spans of processes on one host are put on one clock, even if the wall clock was stepped
/// between the processes' starts. Each trace says whether it [may have lost
/// spans](Trace::may_have_lost_spans), and whether it [mixes runs](Trace::mixes_runs).
pub fn read_traces(sources: &Sources, observer: &mut dyn Observer) -> JoinedTraces {
    read_with(true, sources, observer)
}

/// Does what [`read_traces`] does, but leaves out the spans' attributes. A list or an analysis does not
/// need them, and they often take most of the memory.
pub fn read_traces_without_attributes(
    sources: &Sources,
    observer: &mut dyn Observer,
) -> JoinedTraces {
    read_with(false, sources, observer)
}

fn read_with(
    with_attributes: bool,
    sources: &Sources,
    observer: &mut dyn Observer,
) -> JoinedTraces {
    let configure =
        |reader: TraceReader| if with_attributes { reader } else { reader.only_attributes(&[]) };
    let mut reader = limit::new_reader().map(configure);
    let mut origins = Vec::new();
    let mut alignment = Alignment::now();
    // Traces that lack the spans of some files would be wrong, so this error ends the reading.
    let fatal = RefCell::new(None);
    let read = |mut source: Source, observer: &mut dyn Observer| {
        let outcome = match (&mut reader, &mut source) {
            (Err(problem), _) => {
                fatal.replace(Some(source.refuse(problem)));
                return Ok(());
            }
            (Ok(reader), Source::Ring(ring)) => {
                let (origin, spans) = read_ring(ring, &mut alignment, observer)?;
                origins.extend(origin);
                reader.add(spans)
            }
            (Ok(reader), Source::Text(text)) => {
                limit::settle(reader.read(&mut *text), text.path(), observer)
            }
            _ => return Err(source.refuse("it has no spans")),
        };
        let Err(error) = outcome else { return Ok(()) };
        let refusal = source.refuse(limit::explain(&error));
        match error {
            ImportError::OverLimit { .. } => {
                fatal.replace(Some(refusal));
                Ok(())
            }
            _ => Err(refusal),
        }
    };
    let outcomes = sources.read_each(TextFiles::All, observer, read);
    let mut errors: Vec<_> =
        outcomes.take_while(|_| fatal.borrow().is_none()).filter_map(Result::err).collect();
    errors.retain(|error| !is_of_recording(error));
    let outcome = match (reader, fatal.into_inner()) {
        (_, Some(fatal)) => Err(Some(fatal)),
        (Err(problem), None) => {
            let refuse = |path| ringtap_reader::Error::new(path, Cause::Refused(problem));
            Err(sources.recordings().into_iter().next().map(refuse))
        }
        (Ok(mut reader), None) => recorded::read(sources, &mut reader, with_attributes, observer)
            .map(|findings| (reader, findings))
            .map_err(Some),
    };
    let (reader, mut findings) = match outcome {
        Ok(read) => read,
        Err(fatal) => {
            errors.extend(fatal);
            return JoinedTraces { traces: Vec::new(), errors };
        }
    };
    errors.append(&mut findings.errors);
    origins.append(&mut findings.origins);
    let mut traces = Trace::group(reader.into_spans());
    let origins = Origins::new(origins);
    losses::mark(&mut traces, &origins);
    traces.retain(|trace| trace.spans.iter().any(|span| touches(span, sources.window())));
    for trace in &mut traces {
        trace.may_have_lost_spans |= findings.may_lack_spans_of(trace);
        trace.mixes_runs = reuse::mixes_runs(trace, &origins);
    }
    JoinedTraces { traces, errors }
}

/// Returns whether the span ran at any moment of the window.
fn touches(span: &SpanRecord, window: Window) -> bool {
    window.overlaps(Window::new(span.start_unix_ns, span.start_unix_ns.max(span.end_unix_ns)))
}

fn read_ring(
    ring: &Ring,
    alignment: &mut Alignment,
    observer: &mut dyn Observer,
) -> Result<(Option<Origin>, Vec<SpanRecord>), ringtap_reader::Error> {
    let Some(mut stored) = ring.spans()? else { return Ok((None, Vec::new())) };
    let mut tell = |remark| observer.notice(Notice::Remark(ring.path().into(), remark));
    if stored.lost > 0 {
        tell(Remark::SpansOverwritten(stored.lost));
    }
    if stored.cuts != Cuts::default() {
        tell(Remark::SpansCut(stored.cuts));
    }
    let shift = alignment.shift_ns(stored.epoch);
    let origin = Origin::of(ring, &stored, shift)?;
    for span in &mut stored.spans {
        span.shift(shift);
    }
    Ok((origin, stored.spans))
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
