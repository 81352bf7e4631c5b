//! The one place that chooses which sections a ring's file has.

use ringtap_core::clock::Epoch;
use ringtap_core::extension::Section;
use ringtap_core::{kernels, spans};

use crate::file::{NewSection, RingFile};
use crate::{Error, Kernels, MpscWriter, Options, Tracer, uninterrupted};

/// Chooses what a ring holds besides its events, and creates it.
///
/// [`MpscWriter::create`], [`Kernels::create`] and [`Tracer::create`] are shortcuts for this. Use
/// the builder when the choice is made at run time.
///
/// ```no_run
/// use ringtap_writer::{Options, RingBuilder};
///
/// let wants_spans = std::env::args().any(|argument| argument == "--trace");
/// let ring = RingBuilder::new().kernels(true).spans(wants_spans).create(&Options::from_env()?)?;
/// // Without a span section the tracer is disabled, and this records nothing.
/// let _request = ring.tracer.span("request", "", None);
/// # Ok::<(), ringtap_writer::Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct RingBuilder {
    kernels: bool,
    spans: bool,
}

/// The writers of one ring, from [`RingBuilder::create`]. Clones share the ring.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Writers {
    /// Writes events.
    pub events: MpscWriter,
    /// Records kernel totals. It is disabled if the ring has no kernel table.
    pub kernels: Kernels,
    /// Records spans. It is disabled if the ring has no span section.
    pub tracer: Tracer,
}

impl Writers {
    /// Returns writers that discard everything.
    pub const fn disabled() -> Self {
        Self {
            events: MpscWriter::disabled(),
            kernels: Kernels::disabled(),
            tracer: Tracer::disabled(),
        }
    }
}

impl RingBuilder {
    /// Describes a ring that holds only events.
    pub const fn new() -> Self {
        Self { kernels: false, spans: false }
    }

    /// Sets whether the ring has a table of kernel totals.
    pub const fn kernels(self, kernels: bool) -> Self {
        Self { kernels, ..self }
    }

    /// Sets whether the ring has a span section. A ring with spans always has kernel totals too,
    /// because a span can record a kernel's execution.
    pub const fn spans(self, spans: bool) -> Self {
        Self { spans, ..self }
    }

    /// Creates the ring. If `options` are disabled, returns disabled writers and creates no file.
    pub fn create(self, options: &Options) -> Result<Writers, Error> {
        if !options.enabled {
            return Ok(Writers::disabled());
        }
        options.validate()?;
        uninterrupted(|| {
            let file = RingFile::create(options, true, &self.plan_sections(options))?;
            let events = MpscWriter::with_file(file);
            let kernels = Kernels::attach(&events, options);
            let tracer = Tracer::attach(&kernels, &options.tracing);
            Ok(Writers { events, kernels, tracer })
        })
    }

    fn plan_sections(self, options: &Options) -> Vec<NewSection> {
        let mut sections = Vec::new();
        if self.kernels || self.spans {
            // The extra entry is `(other)`, which sums the kernels beyond the limit.
            let (len, start) = kernels::plan(u64::from(options.max_kernels) + 1);
            sections.push(NewSection { kind: Section::KERNELS, len, start });
        }
        if self.spans {
            let tracing = &options.tracing;
            let open_slots = tracing.max_open_spans.into();
            let (len, start) =
                spans::plan(open_slots, tracing.log_bytes, Epoch::current(), &tracing.service);
            sections.push(NewSection { kind: Section::SPANS, len, start });
        }
        sections
    }
}

impl MpscWriter {
    /// Creates a ring that holds only events.
    pub fn create(options: &Options) -> Result<Self, Error> {
        Ok(RingBuilder::new().create(options)?.events)
    }
}

impl Kernels {
    /// Creates a ring with a kernel table.
    pub fn create(options: &Options) -> Result<Self, Error> {
        Ok(RingBuilder::new().kernels(true).create(options)?.kernels)
    }
}

impl Tracer {
    /// Creates a ring with a kernel table and a span section.
    pub fn create(options: &Options) -> Result<Self, Error> {
        Ok(RingBuilder::new().spans(true).create(options)?.tracer)
    }
}
