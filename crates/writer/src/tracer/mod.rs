//! Spans, recorded into the ring's file with no formatting and no network.

mod by_id;
mod sink;
mod span;
mod store;

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

pub use by_id::TraceContext;
use ringtap_core::extension::Section;
use ringtap_core::spans::SpanLayout;
use ringtap_model::time::unix_ns;
pub use span::{MirroredSpan, Span};

use self::sink::Sink;
use self::span::Parentage;
use self::store::Store;
use crate::process::Generation;
use crate::trace::{Cuts, SpanContext, SpanRecord, SpanStatus};
use crate::{Error, Kernels, Options, TraceOptions, env};

/// A ring with kernel totals and spans, or the disabled tracer. Clones share the ring.
///
/// [`span`](Self::span) returns a guard, which takes no lock and writes only to the file.
/// [`start_trace`](Self::start_trace) and the related methods look traces up by correlation id
/// instead. They also keep completed traces in the process, where `ringtap-trace` analyses them and
/// `ringtap-export` exports them.
///
/// ```no_run
/// let tracer = ringtap_writer::Tracer::from_env_or_disabled();
/// let request = tracer.span("request", "", None);
/// let mut prefill = request.child("prefill", "gpu0");
/// prefill.set_attribute("tokens", 512);
/// ```
#[derive(Debug, Clone)]
pub struct Tracer(Option<Arc<Shared>>);

#[derive(Debug)]
struct Shared {
    sink: Arc<Sink>,
    store: Mutex<Store>,
    generation: Generation,
}

impl Tracer {
    /// Returns a tracer that records into the span section of `kernels`' ring. The tracer is
    /// disabled if the ring has no such section.
    pub(crate) fn attach(kernels: &Kernels, options: &TraceOptions) -> Self {
        Self(Shared::new(kernels, options).map(Arc::new))
    }

    /// Creates a ring as [`Options::from_env`] describes it.
    pub fn from_env() -> Result<Self, Error> {
        Self::create(&Options::from_env()?)
    }

    /// Like [`from_env`](Self::from_env), but on failure it logs one warning and returns a disabled
    /// tracer.
    pub fn from_env_or_disabled() -> Self {
        env::or_disabled(Self::from_env(), Self::disabled)
    }

    /// Returns a tracer that records nothing. Its spans still pass on their parent's context. A
    /// span with no parent has [`SpanContext::INVALID`].
    pub const fn disabled() -> Self {
        Self(None)
    }

    /// Returns the ring's kernel provider, which also gives access to the ring's writer.
    pub fn kernels(&self) -> &Kernels {
        static DISABLED: Kernels = Kernels::disabled();
        self.0.as_ref().map_or(&DISABLED, |shared| &shared.sink.kernels)
    }

    /// Starts a span under `parent`, or in a new trace if there is no valid parent. `device_id` is
    /// empty for work on no device.
    #[inline]
    pub fn span(&self, name: &str, device_id: &str, parent: Option<SpanContext>) -> Span<'_> {
        Span::start(self.sink(), Parentage::of(parent, None), name, device_id)
    }

    /// Starts a span like [`span`](Self::span), and times it as an execution of the kernel with the
    /// same name.
    ///
    /// The kernel's totals count the execution even if the span is not sampled. The execution
    /// succeeds if the span ends with the status `ok`. If [`Span::set_times`] is called, the totals
    /// count that duration.
    pub fn kernel_span(
        &self,
        name: &str,
        device_id: &str,
        parent: Option<SpanContext>,
    ) -> Span<'_> {
        self.span(name, device_id, parent).with_execution(self.kernels(), name)
    }

    /// Starts a span in the trace that a correlation id stands for. Every process that uses the
    /// same id joins the same trace. See
    /// [`TraceId::of_correlation`](crate::trace::TraceId::of_correlation).
    pub fn span_for(&self, correlation_id: &str, name: &str, device_id: &str) -> Span<'_> {
        self.correlated_span(None, correlation_id, name, device_id)
    }

    /// Like [`span_for`](Self::span_for), but if `parent` is valid, the span joins the parent's
    /// trace. The span has the correlation id either way.
    pub fn correlated_span(
        &self,
        parent: Option<SpanContext>,
        correlation_id: &str,
        name: &str,
        device_id: &str,
    ) -> Span<'_> {
        let parentage = Parentage::of(parent, Some(correlation_id));
        let mut span = Span::start(self.sink(), parentage, name, device_id);
        span.set_correlation_id(correlation_id);
        span
    }

    /// Starts a copy of a span that another tracing library has started, with the same ids.
    ///
    /// The times in `original` are those of the wall clock. Its `resource` and `thread_id` are
    /// ignored. The sample ratio does not apply, because the other library has made that decision. A
    /// span whose trace id or span id is zero is not recorded.
    ///
    /// ```no_run
    /// use ringtap_writer::trace::{SpanId, SpanRecord, TraceId};
    ///
    /// let tracer = ringtap_writer::Tracer::from_env_or_disabled();
    /// let mut original = SpanRecord::default();
    /// original.trace_id = TraceId(7);
    /// original.span_id = SpanId(8);
    /// original.name = "GET".into();
    /// original.start_unix_ns = 1_800_000_000_000_000_000;
    /// let mirror = tracer.mirror_span(&original);
    ///
    /// original.name = "GET /generate".into();
    /// original.end_unix_ns = original.start_unix_ns + 5_000;
    /// mirror.finish(&original);
    /// ```
    pub fn mirror_span(&self, original: &SpanRecord) -> MirroredSpan {
        MirroredSpan::start(self.0.as_ref().map(|shared| &shared.sink), original)
    }

    /// Returns the time on the tracer's clock. That clock matched Unix time when the ring was made,
    /// and setting the wall clock later does not move it.
    pub fn now_unix_ns(&self) -> u64 {
        match &self.0 {
            Some(shared) => shared.sink.now_unix_ns(),
            None => unix_ns(SystemTime::now()),
        }
    }

    /// Returns the counts of what the tracer's limits have cut so far.
    pub fn cuts(&self) -> Cuts {
        self.0
            .as_ref()
            .and_then(|shared| shared.sink.spans())
            .map(|spans| spans.cuts())
            .unwrap_or_default()
    }

    /// Ends the live traces as unfinished, and starts no more of them. Completed traces can still
    /// be exported. Dropping the last clone also closes the tracer, and closing it twice is
    /// harmless.
    pub fn close(&self) {
        if let Some(shared) = &self.0 {
            shared.close();
        }
    }

    #[inline(always)]
    fn sink(&self) -> Option<Cow<'_, Arc<Sink>>> {
        self.0.as_ref().map(|shared| Cow::Borrowed(&shared.sink))
    }
}

impl Shared {
    fn new(kernels: &Kernels, options: &TraceOptions) -> Option<Self> {
        let file = kernels.writer().file()?;
        let section = file.section(Section::SPANS)?;
        let layout = SpanLayout::of(section.words()).ok()?;
        let spans = layout.view(section.words())?;
        let sink = Sink {
            lanes: file.lanes()?.clone(),
            kernels: kernels.clone(),
            options: options.clone(),
            resource: spans.resource(file.identity()),
            epoch_offset_ns: spans.epoch().offset_ns,
            section,
            layout,
            full_groups: layout.full_groups(),
        };
        Some(Self {
            sink: Arc::new(sink),
            store: Mutex::default(),
            generation: Generation::current(),
        })
    }

    /// Locks the store. Returns `None` in a forked child, because another thread may have held the
    /// lock at the fork.
    fn lock_store(&self) -> Option<MutexGuard<'_, Store>> {
        if self.generation.is_inherited() {
            return None;
        }
        Some(self.store.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn close(&self) {
        let Some(mut store) = self.lock_store().filter(|store| !store.is_closed) else { return };
        store.is_closed = true;
        while let Some(oldest) = store.oldest_live_trace() {
            store.finish_trace(oldest, SpanStatus::Unfinished, &self.sink.options);
            self.sink.kernels.writer().count_abandoned();
        }
        drop(store);
        let cuts = self.sink.spans().map(|spans| spans.cuts()).unwrap_or_default();
        if cuts != Cuts::default() {
            log::warn!(target: "ringtap", "the tracer's limits cut: {cuts}");
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
        if self.generation.is_inherited() {
            // The fork may have caught another thread in the middle of changing the store, so
            // dropping the store is not safe.
            std::mem::forget(std::mem::take(&mut self.store));
        }
    }
}
