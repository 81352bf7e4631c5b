//! What one of NVTX's calls says about its event, in whichever form it came.

use ringtap_writer::kernel::Execution;

use super::abi::{AnyText, Attributes, DomainHandle, Message, PayloadData};
use super::names::{Domain, Name};
use super::payloads::{self, Event};
use super::{started, thread};

#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    domain: &'static Domain,
    message: Message,
    payload: Payload<'a>,
}

#[derive(Clone, Copy)]
enum Payload<'a> {
    None,
    InAttributes(&'a Attributes),
    Structures(&'a [PayloadData]),
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(super) fn of_text(text: impl AnyText) -> Self {
        let domain = Domain::or_default(None);
        Self { domain, message: text.message(domain), payload: Payload::None }
    }

    #[inline(always)]
    pub(super) fn of_attributes(domain: DomainHandle, attributes: Option<&'a Attributes>) -> Self {
        let domain = Domain::or_default(domain);
        let message = attributes.and_then(|it| it.message(domain)).unwrap_or_else(|| {
            let structures = attributes.map_or(&[][..], Attributes::structured_payloads);
            Message::Known(payloads::name_in(domain, structures))
        });
        let payload = attributes.filter(|it| it.has_payload());
        Self { domain, message, payload: payload.map_or(Payload::None, Payload::InAttributes) }
    }

    pub(super) fn of_payloads(domain: DomainHandle, structures: &'a [PayloadData]) -> Self {
        let domain = Domain::or_default(domain);
        let message = Message::Known(payloads::name_in(domain, structures));
        Self { domain, message, payload: Payload::Structures(structures) }
    }

    #[inline(always)]
    fn record_payload(self, name: &Name, execution: Option<&Execution<'static>>) {
        let event = Event { domain: self.domain, name, execution };
        match self.payload {
            Payload::None => {}
            Payload::InAttributes(attributes) => event.record_attributes(attributes),
            Payload::Structures(structures) => event.record_structures(structures),
        }
    }

    pub(super) fn mark(self) {
        let name = self.message.name(self.domain);
        thread::ring_for_this_thread().kernels.mark(name.id());
        self.record_payload(name, None);
    }

    pub(super) fn start(self) -> u64 {
        let name = self.message.name(self.domain);
        started::add(|| {
            let execution = name.kernel_in(thread::ring_for_this_thread()).start();
            self.record_payload(name, Some(&execution));
            (name, execution)
        })
    }

    #[inline(always)]
    pub(super) fn push(self) {
        thread::push(self.domain, self.message, |name, execution| {
            self.record_payload(name, Some(execution));
        });
    }
}
