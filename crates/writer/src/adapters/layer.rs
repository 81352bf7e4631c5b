use std::fmt;

use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Level, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::row_name;
use crate::trace::{Attribute, Span, SpanContext, SpanStatus, Value};
use crate::{Category, Tracer};

/// Records the `tracing` crate's spans and events.
///
/// ```no_run
/// use ringtap_writer::{Tracer, adapters::Layer};
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(Layer::new(Tracer::from_env_or_disabled())).init();
/// ```
///
/// - A `tracing` span becomes a ringtap span, and its fields become attributes. The field
///   `device_id` names the span's device. On a root span, the field `traceparent` or
///   `correlation_id` chooses the trace.
/// - A `tracing` event becomes an event of its span. Outside any span, it becomes a span of its
///   own. An event at the `ERROR` level gives its span the status `error`.
/// - Each field of an event that is an integer from 0 to 2^64 - 1 also becomes a row, which is
///   named after the field.
/// - Nothing is rounded. Other values emit no row, and keep their types as attributes.
#[derive(Debug)]
pub struct Layer(Tracer);

impl Layer {
    /// Returns a layer that records through `tracer`.
    pub fn new(tracer: Tracer) -> Self {
        Self(tracer)
    }
}

/// The ringtap span that is stored in a `tracing` span's extensions.
struct Recording {
    span: Span<'static>,
    /// The message of the first error event in the span.
    error: Option<String>,
}

/// The fields of a `tracing` span or event.
#[derive(Default)]
struct Fields {
    attributes: Vec<Attribute<'static>>,
    /// The fields that fit in a row's value. They are in `attributes` too.
    whole_numbers: Vec<(&'static str, u64)>,
}

impl Fields {
    fn of(record: impl FnOnce(&mut Self)) -> Self {
        let mut fields = Self::default();
        record(&mut fields);
        fields
    }

    /// Removes an attribute, and returns its value as text.
    fn take(&mut self, key: &str) -> Option<String> {
        let index = self.attributes.iter().position(|(known, _)| *known == key)?;
        let (_, value) = self.attributes.remove(index);
        Some(value.to_string())
    }

    fn set_on(self, span: &mut Span) {
        for (key, value) in self.attributes {
            span.set_attribute(key, value);
        }
    }

    fn add(&mut self, field: &Field, value: impl Into<Value<'static>>, whole: Option<u64>) {
        self.attributes.push((field.name(), value.into()));
        if let Some(whole) = whole {
            self.whole_numbers.push((field.name(), whole));
        }
    }
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value, Some(value));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value, value.try_into().ok());
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        match value.try_into() {
            Ok(value) => self.record_u64(field, value),
            Err(_) => self.record_debug(field, &value),
        }
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field, value, None);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value, None);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value.to_owned(), None);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, format!("{value:?}"), None);
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        let Some(new) = context.span(id) else { return };
        let mut fields = Fields::of(|fields| attributes.record(fields));
        let local_parent = new
            .parent()
            .and_then(|parent| Some(parent.extensions().get::<Recording>()?.span.context()));
        let parent =
            local_parent.or_else(|| SpanContext::from_traceparent(&fields.take("traceparent")?));
        let name = new.name();
        let device = fields.take("device_id").unwrap_or_default();
        let correlation_id = if parent.is_none() { fields.take("correlation_id") } else { None };
        let mut span = match correlation_id {
            Some(correlation_id) => self.0.span_for(&correlation_id, name, &device),
            None => self.0.span(name, &device, parent),
        };
        fields.set_on(&mut span);
        new.extensions_mut().replace(Recording { span: span.into_owned(), error: None });
    }

    fn on_record(&self, id: &Id, values: &Record, context: Context<S>) {
        let fields = Fields::of(|fields| values.record(fields));
        if let Some(span) = context.span(id)
            && let Some(recording) = span.extensions_mut().get_mut::<Recording>()
        {
            fields.set_on(&mut recording.span);
        }
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let mut fields = Fields::of(|fields| event.record(fields));
        let is_error = *event.metadata().level() == Level::ERROR;
        let category = if is_error { Category::ERROR } else { Category::CUSTOM };
        for &(name, value) in &fields.whole_numbers {
            self.0.kernels().writer().emit(category, row_name(name), value);
        }
        let name = fields.take("message").unwrap_or_else(|| event.metadata().name().into());
        if let Some(span) = context.event_span(event)
            && let Some(recording) = span.extensions_mut().get_mut::<Recording>()
        {
            recording.span.record_event(&name, &fields.attributes);
            if is_error && recording.error.is_none() {
                recording.error = Some(name);
            }
        } else {
            let mut span = self.0.span(&name, "", None);
            fields.set_on(&mut span);
            span.finish(if is_error { SpanStatus::Error } else { SpanStatus::Ok }, None);
        }
    }

    fn on_close(&self, id: Id, context: Context<S>) {
        let recording = context.span(&id).and_then(|span| span.extensions_mut().remove());
        if let Some(Recording { span, error: Some(message) }) = recording {
            span.finish(SpanStatus::Error, Some(&message));
        }
    }
}
