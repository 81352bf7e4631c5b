//! Records the numbers that come with an event. A count of bytes goes to the kernel's totals, and any
//! other number is a reading of a value.

use std::borrow::Cow;

use ringtap_writer::global;
use ringtap_writer::kernel::Execution;

use super::abi::{AnyText, Attributes, Number, PayloadData};
use super::names::{Domain, Name};
use super::schemas::{self, Field, Kind};

/// What a payload belongs to. A mark has no execution.
#[derive(Clone, Copy)]
pub(super) struct Event<'a> {
    pub(super) domain: &'static Domain,
    pub(super) name: &'a Name,
    pub(super) execution: Option<&'a Execution<'static>>,
}

impl Event<'_> {
    #[inline(never)]
    pub(super) fn record_attributes(self, attributes: &Attributes) {
        if let Some(number) = attributes.number() {
            self.record_number("", number);
        }
        self.record_structures(attributes.structured_payloads());
    }

    #[inline(never)]
    pub(super) fn record_structures(self, payloads: &[PayloadData]) {
        for payload in payloads {
            let Some(fields) = schemas::fields(self.domain, payload.schema_id) else {
                // A predefined type stands for a schema of that one field.
                let number = Kind::of(payload.schema_id).and_then(|it| number_at(payload, 0, it));
                if let Some(number) = number {
                    self.record_number("", number);
                }
                continue;
            };
            // NIXL's payloads are pairs, in which the first field holds the name of the second.
            let key = match fields {
                [key, value] if key.name == "key" && value.name == "value" => text_of(payload, key),
                _ => None,
            };
            let key = key.as_deref().map(String::from_utf8_lossy);
            for field in fields {
                if let Some(number) = number_at(payload, field.offset, field.kind) {
                    self.record_number(key.as_deref().unwrap_or(&field.name), number);
                }
            }
        }
    }

    fn record_number(self, field: &str, number: Number) {
        let reading = match (number, self.execution) {
            (Number::Whole(bytes @ 0..), Some(execution)) if counts_bytes(field) => {
                return execution.record_message(bytes as u64);
            }
            // A rounded id would be a wrong one.
            (Number::Whole(whole), _) if whole as f64 as i128 != whole => return,
            (Number::Whole(whole), _) => whole as f64,
            (Number::Real(real), _) => real,
        };
        // A forked child can pop its parent's range before it has a ring.
        let Some(ring) = global::existing_ring() else { return };
        let id = self.name.id();
        let name = if field.is_empty() { Cow::from(id) } else { [id, field].join(".").into() };
        ring.kernels.record_value(&name, reading);
    }
}

/// NIXL calls the field `bytes`, and NCCL calls it `Message size [bytes]`.
fn counts_bytes(field: &str) -> bool {
    matches!(field, "bytes" | "nbytes") || field.ends_with("[bytes]")
}

/// Returns the name for the message that one of `payloads` holds, or else for no message.
#[inline(never)]
pub(super) fn name_in(domain: &'static Domain, payloads: &[PayloadData]) -> &'static Name {
    let found = payloads.iter().find_map(|payload| {
        let fields = schemas::fields(domain, payload.schema_id)?;
        let field = fields.iter().find(|field| field.is_message)?;
        match field.kind {
            Kind::RegisteredText => payload.registered(field.offset),
            _ => Some(domain.name(&text_of(payload, field)?)),
        }
    });
    found.unwrap_or_else(|| domain.name(b""))
}

fn text_of(payload: &PayloadData, field: &Field) -> Option<Vec<u8>> {
    match field.kind {
        Kind::TextPointer => Some(payload.text(field.offset)?.bytes().into()),
        Kind::TextInPlace(len) => {
            let bytes =
                (0..len).map_while(|index| payload.field(field.offset.checked_add(index)?, 1));
            Some(bytes.map(|byte| byte[0]).take_while(|&byte| byte != 0).collect())
        }
        Kind::RegisteredText => Some(payload.registered(field.offset)?.message().into()),
        _ => None,
    }
}

fn number_at(payload: &PayloadData, offset: usize, kind: Kind) -> Option<Number> {
    let (Kind::Signed(len) | Kind::Unsigned(len) | Kind::Real(len)) = kind else { return None };
    let mut bytes = [0; 8];
    bytes[..len].copy_from_slice(payload.field(offset, len)?);
    let bits = u64::from_le_bytes(bytes);
    let unused_bits = 64 - 8 * len;
    Some(match kind {
        Kind::Signed(_) => Number::Whole((((bits << unused_bits) as i64) >> unused_bits).into()),
        Kind::Real(4) => Number::Real(f32::from_bits(bits as u32).into()),
        Kind::Real(_) => Number::Real(f64::from_bits(bits)),
        _ => Number::Whole(bits.into()),
    })
}
