//! Spans from rings and OTLP/JSON files, joined into traces.

use std::io::BufReader;
use std::path::Path;

use anyhow::{Result, bail};
use ringtap_core::clock::Alignment;
use ringtap_export::otlp::read_json;
use ringtap_model::text::printable_path;
use ringtap_reader::Source;
use ringtap_reader::{Ring, SpanRecord};
use ringtap_trace::{Trace, TraceId};

use crate::exit::{Failures, Refused};
use crate::output::{notice, units};
use crate::sources::{Expectations, Paths};

#[derive(clap::Args)]
#[command(after_help = "A PATH may also be an OTLP/JSON file: one document, or one a line.")]
pub struct Selection {
    #[command(flatten)]
    paths: Paths,

    /// Only the trace with this correlation id, or whose id starts so; repeat it for several
    #[arg(long = "trace", value_name = "ID")]
    ids: Vec<String>,

    /// Only the newest N traces
    #[arg(long, value_name = "N")]
    last: Option<usize>,

    #[command(flatten)]
    expect: Expectations,
}

impl Selection {
    pub fn all_in(path: &Path) -> Self {
        Self {
            paths: Paths::one(path),
            ids: Vec::new(),
            last: None,
            expect: Expectations::default(),
        }
    }

    /// Hands on what could be read, and then fails if a named path could not.
    pub fn with_traces(&self, take: impl FnOnce(Vec<Trace>) -> Result<()>) -> Result<()> {
        let (mut spans, mut failures) = (Vec::new(), Failures::default());
        self.read(&mut spans, &mut failures).unwrap_or_else(|error| failures.report(error));
        let mut traces = Trace::group(spans);
        if traces.is_empty() && failures.is_failure() {
            return failures.into_result();
        }
        if let Some(id) = self.ids.iter().find(|id| !traces.iter().any(|trace| matches(trace, id)))
        {
            bail!("no trace has the id {id:?}; `ringtap trace list` shows those that there are");
        }
        traces.retain(|trace| self.ids.is_empty() || self.ids.iter().any(|id| matches(trace, id)));
        traces.drain(..traces.len().saturating_sub(self.last.unwrap_or(usize::MAX)));
        if traces.is_empty() {
            notice("no traces found");
        }
        take(traces)?;
        failures.into_result()
    }

    fn read(&self, spans: &mut Vec<SpanRecord>, failures: &mut Failures) -> Result<()> {
        let (named, mut alignment) = (self.paths.to_vec(), Alignment::now());
        self.paths.for_each_file(|path| {
            let text = match crate::sources::open_any(path, &self.expect.options())? {
                Source::Ring(ring) => return read_ring(&ring, &mut alignment, spans),
                Source::Text(text) => text,
            };
            match read_json(BufReader::new(text), spans)
                .map_err(|error| format!("{}: {error}", printable_path(path)))
            {
                Err(problem) if named.iter().any(|named| named == path) => {
                    failures.report(Refused(problem))
                }
                Err(problem) => notice(format_args!("skipping {problem}")),
                Ok(()) => {}
            }
            Ok(())
        })
    }
}

fn read_ring(ring: &Ring, alignment: &mut Alignment, spans: &mut Vec<SpanRecord>) -> Result<()> {
    let Some(mut stored) = ring.spans()? else { return Ok(()) };
    let path = printable_path(ring.path());
    if stored.lost > 0 {
        notice(format_args!(
            "{path}: {} older spans have been overwritten; RINGTAP_SPAN_LOG keeps more",
            units::count(stored.lost)
        ));
    }
    if stored.cuts != Default::default() {
        notice(format_args!("{path}: the tracer's limits cut: {}", stored.cuts));
    }
    let shift = alignment.shift_ns(stored.epoch);
    stored.spans.iter_mut().for_each(|span| span.shift(shift));
    spans.append(&mut stored.spans);
    Ok(())
}

fn matches(trace: &Trace, id: &str) -> bool {
    trace.trace_id == TraceId::of_correlation(id)
        || trace.spans.iter().any(|span| !id.is_empty() && span.correlation_id == id)
        || (id.len() >= 4 && trace.trace_id.to_string().starts_with(&id.to_ascii_lowercase()))
}
