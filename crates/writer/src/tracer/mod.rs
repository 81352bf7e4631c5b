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
pub use span::Span;

use self::sink::Sink;
use self::span::Parentage;
use self::store::Store;
use crate::process::Generation;
use crate::trace::{Cuts, SpanContext, SpanStatus};
use crate::{Error, Kernels, Options, TraceOptions, env};

/// A ring with kernel totals and spans, or the disabled tracer. Clones share the ring.
///
/// [`span`](Self::span) gives guards, which take no lock and write only to the file.
/// [`start_trace`](Self::start_trace) and its kin go by correlation id, and also keep completed
/// traces in the process, where `ringtap-trace` analyses them and `ringtap-export` exports them.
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
    /// Records into the span section of `kernels`' ring. It is disabled if the ring has none.
    pub(crate) fn attach(kernels: &Kernels, options: &TraceOptions) -> Self {
        Self(Shared::over(kernels, options).map(Arc::new))
    }

    /// Creates a ring as [`Options::from_env`] describes it.
    pub fn from_env() -> Result<Self, Error> {
        Self::create(&Options::from_env()?)
    }

    /// As [`from_env`](Self::from_env), but a failure gives a disabled tracer and one warning.
    pub fn from_env_or_disabled() -> Self {
        env::or_disabled(Self::from_env(), Self::disabled)
    }

    /// A tracer that records nothing. It still hands a parent's context on, and a span with no
    /// parent has [`SpanContext::INVALID`].
    pub const fn disabled() -> Self {
        Self(None)
    }

    /// The ring's kernel provider, and through that its writer.
    pub fn kernels(&self) -> &Kernels {
        static DISABLED: Kernels = Kernels::disabled();
        self.0.as_ref().map_or(&DISABLED, |shared| &shared.sink.kernels)
    }

    /// Starts a span under `parent`, or a new trace. `device_id` is empty for work on no device.
    #[inline]
    pub fn span(&self, name: &str, device_id: &str, parent: Option<SpanContext>) -> Span<'_> {
        Span::start(self.sink(), Parentage::of(parent, None), name, device_id)
    }

    /// Starts a span in the trace of every process that has this correlation id. See
    /// [`TraceId::of_correlation`](crate::trace::TraceId::of_correlation).
    pub fn span_for(&self, correlation_id: &str, name: &str, device_id: &str) -> Span<'_> {
        self.correlated_span(None, correlation_id, name, device_id)
    }

    /// As [`span_for`](Self::span_for), but a valid `parent` chooses the trace. The span has the
    /// correlation id either way.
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

    /// Its clock: Unix time as it stood when the ring was made, moved by no later step.
    pub fn now_unix_ns(&self) -> u64 {
        self.0
            .as_ref()
            .map_or_else(|| unix_ns(SystemTime::now()), |shared| shared.sink.now_unix_ns())
    }

    /// What its limits have cut so far.
    pub fn cuts(&self) -> Cuts {
        self.0
            .as_ref()
            .and_then(|shared| shared.sink.spans())
            .map(|spans| spans.cuts())
            .unwrap_or_default()
    }

    /// Finishes the live traces as unfinished, and starts no more. Completed ones can still be
    /// exported. Dropping the last clone does this too, and doing it twice is harmless.
    pub fn close(&self) {
        self.0.as_ref().inspect(|shared| shared.close());
    }

    #[inline(always)]
    fn sink(&self) -> Option<Cow<'_, Arc<Sink>>> {
        self.0.as_ref().map(|shared| Cow::Borrowed(&shared.sink))
    }
}

impl Shared {
    fn over(kernels: &Kernels, options: &TraceOptions) -> Option<Self> {
        let file = kernels.writer().file()?;
        let section = file.section(Section::SPANS)?;
        let layout = SpanLayout::of(section.words()).ok()?;
        let spans = layout.view(section.words())?;
        let sink = Sink {
            kernels: kernels.clone(),
            options: options.clone(),
            resource: spans.resource(file.identity()),
            epoch_offset_ns: spans.epoch().offset_ns,
            section,
            layout,
        };
        Some(Self {
            sink: Arc::new(sink),
            store: Mutex::default(),
            generation: Generation::current(),
        })
    }

    /// Nothing in a forked child, where another thread may have held the lock.
    fn store(&self) -> Option<MutexGuard<'_, Store>> {
        (!self.generation.is_inherited())
            .then(|| self.store.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn close(&self) {
        let Some(mut store) = self.store().filter(|store| !store.is_closed) else { return };
        store.is_closed = true;
        while let Some(oldest) = store.oldest() {
            store.finish_trace(oldest, SpanStatus::Unfinished, &self.sink.options);
            self.sink.kernels.writer().count_abandoned();
        }
        drop(store);
        if let Some(cuts) =
            self.sink.spans().map(|spans| spans.cuts()).filter(|cuts| *cuts != Cuts::default())
        {
            log::warn!(target: "ringtap", "the tracer's limits cut: {cuts}");
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
        if self.generation.is_inherited() {
            // The fork may have caught another thread in the middle of changing it.
            std::mem::forget(std::mem::take(&mut self.store));
        }
    }
}
