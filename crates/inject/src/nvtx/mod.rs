//! The functions that NVTX calls. Each library that uses NVTX has its own tables of them, and asks this
//! library to fill those once.
#![allow(unsafe_code)]

mod abi;
mod call;
mod names;
mod payloads;
mod schemas;
mod started;
mod thread;

use std::ffi::c_int;
use std::ptr::null;

use self::abi::{
    AnyText, Attributes, DomainHandle, Extension, Function, GetExportTable, PayloadArray,
    SchemaAttributes, Text, WideText,
};
use self::call::Call;
use self::names::{Domain, Name};
use self::payloads::Event;
use crate::guarded;

const CALLBACKS_TABLE: u32 = 1;
const CORE_MODULE: c_int = 1;
const DOMAINS_MODULE: c_int = 5;
const PAYLOAD_EXTENSION: u16 = 2;
/// What a push and a pop return without any tool, so the program sees no difference.
const DEPTH_IS_NOT_TRACKED: c_int = -2;

/// Fills one library's tables. A result of 0 would make NVTX unload this library.
#[cfg_attr(ringtap_library, unsafe(export_name = "InitializeInjectionNvtx2"))]
pub extern "C" fn initialize(get_export_table: GetExportTable) -> c_int {
    let Some(callbacks) = get_export_table.and_then(|get| get(CALLBACKS_TABLE)) else { return 1 };
    let core = [
        mark_default as Function,
        mark_text::<Text> as Function,
        mark_text::<WideText> as Function,
        start_default as Function,
        start_text::<Text> as Function,
        start_text::<WideText> as Function,
        end_default as Function,
        push_default as Function,
        push_text::<Text> as Function,
        push_text::<WideText> as Function,
        pop_default as Function,
        null(), // The next two name a category.
        null(),
        name_thread::<Text> as Function,
        name_thread::<WideText> as Function,
    ];
    let domains = [
        mark as Function,
        start as Function,
        end as Function,
        push as Function,
        pop as Function,
        null(), // The next four are for resources and categories.
        null(),
        null(),
        null(),
        register_string::<Text> as Function,
        register_string::<WideText> as Function,
        create_domain::<Text> as Function,
        create_domain::<WideText> as Function,
    ];
    callbacks.install(CORE_MODULE, &core);
    callbacks.install(DOMAINS_MODULE, &domains);
    1
}

/// Fills one library's table for an extension. NIXL pops its ranges only through the one for payloads.
#[cfg_attr(ringtap_library, unsafe(export_name = "InitializeInjectionNvtxExtension"))]
pub extern "C" fn initialize_extension(extension: Option<&Extension>) -> c_int {
    if let Some(extension) = extension.filter(|it| it.module == PAYLOAD_EXTENSION) {
        extension.install(&[
            register_schema as Function,
            null(), // It registers an enumeration.
            mark_with_payloads as Function,
            push_with_payloads as Function,
            pop_with_payloads as Function,
            start_with_payloads as Function,
            end_with_payloads as Function,
            is_domain_enabled as Function,
        ]);
    }
    1
}

extern "C" fn mark(domain: DomainHandle, attributes: Option<&Attributes>) {
    guarded(|| Call::of_attributes(domain, attributes).mark());
}

extern "C" fn mark_default(attributes: Option<&Attributes>) {
    mark(None, attributes);
}

extern "C" fn mark_text<T: AnyText>(text: T) {
    guarded(|| Call::of_text(text).mark());
}

extern "C" fn mark_with_payloads(domain: DomainHandle, payloads: PayloadArray, count: usize) {
    // SAFETY: NVTX passes the array's length with it.
    guarded(|| Call::of_payloads(domain, unsafe { payloads.get(count) }).mark());
}

extern "C" fn start(domain: DomainHandle, attributes: Option<&Attributes>) -> u64 {
    guarded(|| Call::of_attributes(domain, attributes).start())
}

extern "C" fn start_default(attributes: Option<&Attributes>) -> u64 {
    start(None, attributes)
}

extern "C" fn start_text<T: AnyText>(text: T) -> u64 {
    guarded(|| Call::of_text(text).start())
}

extern "C" fn start_with_payloads(
    domain: DomainHandle,
    payloads: PayloadArray,
    count: usize,
) -> u64 {
    // SAFETY: NVTX passes the array's length with it.
    guarded(|| Call::of_payloads(domain, unsafe { payloads.get(count) }).start())
}

extern "C" fn end(_: DomainHandle, id: u64) {
    end_default(id);
}

extern "C" fn end_default(id: u64) {
    guarded(|| drop(started::take(id)));
}

extern "C" fn end_with_payloads(
    domain: DomainHandle,
    id: u64,
    payloads: PayloadArray,
    count: usize,
) {
    guarded(|| {
        if let Some((name, execution)) = started::take(id).as_deref() {
            let event =
                Event { domain: Domain::or_default(domain), name, execution: Some(execution) };
            // SAFETY: NVTX passes the array's length with it.
            event.record_structures(unsafe { payloads.get(count) });
        }
    });
}

extern "C" fn push(domain: DomainHandle, attributes: Option<&Attributes>) -> c_int {
    guarded(|| Call::of_attributes(domain, attributes).push());
    DEPTH_IS_NOT_TRACKED
}

extern "C" fn push_default(attributes: Option<&Attributes>) -> c_int {
    push(None, attributes)
}

extern "C" fn push_text<T: AnyText>(text: T) -> c_int {
    guarded(|| Call::of_text(text).push());
    DEPTH_IS_NOT_TRACKED
}

extern "C" fn push_with_payloads(
    domain: DomainHandle,
    payloads: PayloadArray,
    count: usize,
) -> c_int {
    // SAFETY: NVTX passes the array's length with it.
    guarded(|| Call::of_payloads(domain, unsafe { payloads.get(count) }).push());
    DEPTH_IS_NOT_TRACKED
}

extern "C" fn pop(domain: DomainHandle) -> c_int {
    guarded(|| thread::pop(Domain::or_default(domain), |_, _| {}));
    DEPTH_IS_NOT_TRACKED
}

extern "C" fn pop_default() -> c_int {
    pop(None)
}

extern "C" fn pop_with_payloads(
    domain: DomainHandle,
    payloads: PayloadArray,
    count: usize,
) -> c_int {
    let domain = Domain::or_default(domain);
    // SAFETY: NVTX passes the array's length with it.
    let payloads = unsafe { payloads.get(count) };
    guarded(|| {
        thread::pop(domain, |name, execution| {
            Event { domain, name, execution: Some(execution) }.record_structures(payloads);
        });
    });
    DEPTH_IS_NOT_TRACKED
}

extern "C" fn name_thread<T: AnyText>(thread_id: u32, name: T) {
    guarded(|| thread::give_name(thread_id, &name.bytes()));
}

extern "C" fn register_string<T: AnyText>(domain: DomainHandle, text: T) -> Option<&'static Name> {
    guarded(|| Some(Domain::or_default(domain).name(&text.bytes())))
}

extern "C" fn create_domain<T: AnyText>(name: T) -> DomainHandle {
    guarded(|| Some(Domain::named(&name.bytes())))
}

extern "C" fn register_schema(domain: DomainHandle, attributes: Option<&SchemaAttributes>) -> u64 {
    guarded(|| attributes.map_or(0, |it| schemas::register(Domain::or_default(domain), it)))
}

extern "C" fn is_domain_enabled(_: DomainHandle) -> u8 {
    1
}
