//! The one place that chooses which sections a ring's file has.

use ringtap_core::clock::Epoch;
use ringtap_core::extension::Section;
use ringtap_core::spans;

use crate::file::{NewHeap, NewSection, RingFile};
use crate::lanes::Shape;
use crate::{Error, Kernels, MpscWriter, Options, Tracer, uninterrupted};

/// How many rings of one process can be named after one name.
const MOST_OF_ONE_NAME: u32 = 16;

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
    /// The least length of the file to reserve at once. Anything beyond the sections goes to lanes.
    reserved_len: u64,
    /// The least number of kernels that lanes must leave room for.
    reserved_kernels: u64,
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
        Self { kernels: false, spans: false, reserved_len: 0, reserved_kernels: 0 }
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

    pub(crate) const fn reserving(self, reserved_len: u64, reserved_kernels: u64) -> Self {
        Self { reserved_len, reserved_kernels, ..self }
    }

    /// Creates the ring. If `options` are disabled, returns disabled writers and creates no file.
    pub fn create(self, options: &Options) -> Result<Writers, Error> {
        if !options.enabled {
            return Ok(Writers::disabled());
        }
        options.validate()?;
        uninterrupted(|| {
            let epoch = Epoch::current();
            let mut shape = Shape::of(options, self.kernels || self.spans, self.spans);
            shape.reserved_kernels =
                shape.reserved_kernels.max(self.reserved_kernels).min(shape.max_kernels);
            let heap = NewHeap { shape, epoch, reserved_file_len: self.reserved_len };
            let sections = Vec::from_iter(self.spans.then(|| span_section(options, epoch)));
            let file =
                RingFile::create(options, true, &sections, shape.needs_heap().then_some(heap))?;
            Ok(writers_of(file, options))
        })
    }

    /// Creates the ring as `NAME-PID`, where `NAME` is the name in `options`. If this process already
    /// has a ring of that name, it goes on to `NAME-PID.2`, and so on up to `NAME-PID.16`.
    pub fn create_for_this_process(self, options: &Options) -> Result<Writers, Error> {
        let mut created = self.create(&changed(options, Options::for_this_process));
        let Err(Error::InUse { path: taken }) = &created else { return created };
        let taken = taken.clone();
        for number in 2..=MOST_OF_ONE_NAME {
            let path = taken.with_added_extension(number.to_string());
            created = self.create(&changed(options, |options| options.path(path)));
            if !matches!(created, Err(Error::InUse { .. })) {
                break;
            }
        }
        created
    }
}

/// The box keeps the copy out of the caller's frame.
#[inline(never)]
fn changed(options: &Options, change: impl FnOnce(Options) -> Options) -> Box<Options> {
    Box::new(change(options.clone()))
}

/// It is not inlined, so that its frame is not on the stack while the file is created.
#[inline(never)]
fn writers_of(file: RingFile, options: &Options) -> Writers {
    let events = MpscWriter::with_file(file);
    let kernels = Kernels::attach(&events, options);
    let tracer = Tracer::attach(&kernels, &options.tracing);
    Writers { events, kernels, tracer }
}

fn span_section(options: &Options, epoch: Epoch) -> NewSection {
    let tracing = &options.tracing;
    let open_slots = tracing.max_open_spans.into();
    let (len, start) = spans::plan(open_slots, tracing.log_bytes, epoch, &tracing.service);
    NewSection { kind: Section::SPANS, len, start }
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
