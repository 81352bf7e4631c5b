//! The structures that NVTX passes to a tool, and safe views of what they point to.
//!
//! Only a program makes these values. NVTX requires that their pointers are valid during the call, and
//! that a handle is one that this library returned. Each `unsafe` block here relies on that.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use super::names::{Domain, Name};

pub(super) type DomainHandle = Option<&'static Domain>;

/// A string of bytes that ends with a NUL, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Text(*const c_char);

/// A string of 32-bit characters that ends with a NUL, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct WideText(*const u32);

/// Either kind of string.
pub(super) trait AnyText: Copy {
    fn bytes(&self) -> Cow<'_, [u8]>;

    fn message(self, domain: &'static Domain) -> Message {
        Message::Known(domain.name(&self.bytes()))
    }
}

/// An event's message. A text has not been looked up yet, because a thread may know it already.
#[derive(Clone, Copy)]
pub(super) enum Message {
    Text(Text),
    Known(&'static Name),
}

impl Message {
    pub(super) fn name(self, domain: &'static Domain) -> &'static Name {
        match self {
            Self::Text(text) => domain.name(&text.bytes()),
            Self::Known(name) => name,
        }
    }

    /// Returns the same address whenever one place in a program gives the same message.
    #[inline(always)]
    pub(super) fn address(self) -> usize {
        match self {
            Self::Text(text) => text.0.addr(),
            Self::Known(name) => std::ptr::from_ref(name).addr(),
        }
    }
}

impl Text {
    #[inline(always)]
    pub(super) fn equals(self, other: &CStr) -> bool {
        // SAFETY: see the module's comment.
        !self.0.is_null() && unsafe { libc::strcmp(self.0, other.as_ptr()) } == 0
    }
}

impl AnyText for Text {
    #[inline(always)]
    fn message(self, _: &'static Domain) -> Message {
        Message::Text(self)
    }

    #[inline(always)]
    fn bytes(&self) -> Cow<'_, [u8]> {
        if self.0.is_null() {
            return Cow::Borrowed(&[]);
        }
        // SAFETY: see the module's comment.
        Cow::Borrowed(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

impl AnyText for WideText {
    fn bytes(&self) -> Cow<'_, [u8]> {
        // SAFETY: see the module's comment.
        let units = unsafe {
            array(self.0, if self.0.is_null() { 0 } else { libc::wcslen(self.0.cast()) })
        };
        let decode = |&unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER);
        String::from_iter(units.iter().map(decode)).into_bytes().into()
    }
}

/// # Safety
///
/// Unless it is null, `items` must point to `count` values that outlive `'a`.
unsafe fn array<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller promises that.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}

/// `nvtxEventAttributes_t`. Programs leave unused fields uninitialized, but never the two types.
#[repr(C)]
pub(super) struct Attributes {
    _version_size_category_color: [u32; 4],
    payload_type: u32,
    payload_count: i32,
    payload: Payload,
    message_type: i32,
    message: MessageValue,
}

#[repr(C)]
union Payload {
    unsigned: u64,
    signed: i64,
    double: f64,
    unsigned_32: u32,
    signed_32: i32,
    float: f32,
    structured: *const PayloadData,
}

#[repr(C)]
union MessageValue {
    text: Text,
    wide: WideText,
    registered: Option<&'static Name>,
}

const _: () = assert!(size_of::<Attributes>() == 48);

/// A number in a payload.
#[derive(Debug, Clone, Copy)]
pub(super) enum Number {
    Whole(i128),
    Real(f64),
}

impl Attributes {
    const STRUCTURED_PAYLOAD: u32 = 0xdfbd_0009;

    /// Returns `None` if the event has no message.
    #[inline(always)]
    pub(super) fn message(&self, domain: &'static Domain) -> Option<Message> {
        // SAFETY: the type says which field of the union the program has set.
        unsafe {
            match self.message_type {
                3 => self.message.registered.map(Message::Known),
                1 => Some(self.message.text.message(domain)),
                2 => Some(self.message.wide.message(domain)),
                _ => None,
            }
        }
    }

    #[inline(always)]
    pub(super) fn has_payload(&self) -> bool {
        self.payload_type != 0
    }

    pub(super) fn number(&self) -> Option<Number> {
        // SAFETY: the type says which field of the union the program has set.
        unsafe {
            Some(match self.payload_type {
                1 => Number::Whole(self.payload.unsigned.into()),
                2 => Number::Whole(self.payload.signed.into()),
                3 => Number::Real(self.payload.double),
                4 => Number::Whole(self.payload.unsigned_32.into()),
                5 => Number::Whole(self.payload.signed_32.into()),
                6 => Number::Real(self.payload.float.into()),
                _ => return None,
            })
        }
    }

    pub(super) fn structured_payloads(&self) -> &[PayloadData] {
        if self.payload_type != Self::STRUCTURED_PAYLOAD {
            return &[];
        }
        // SAFETY: with this type, the payload points to an array whose length is `payload_count`.
        unsafe { array(self.payload.structured, self.payload_count.try_into().unwrap_or(0)) }
    }
}

/// A pointer to an array of [`PayloadData`], whose length is the next argument.
#[repr(transparent)]
pub(super) struct PayloadArray(*const PayloadData);

impl PayloadArray {
    /// # Safety
    ///
    /// `count` must be the length that came with the array.
    pub(super) unsafe fn get(&self, count: usize) -> &[PayloadData] {
        // SAFETY: the caller promises that.
        unsafe { array(self.0, count) }
    }
}

/// `nvtxPayloadData_t`: the bytes of one structure, and the id of its schema.
#[repr(C)]
pub(super) struct PayloadData {
    pub(super) schema_id: u64,
    /// It is `usize::MAX` if the program leaves the size to the schema.
    size: usize,
    bytes: *const u8,
}

impl PayloadData {
    /// Returns a field's bytes, or `None` if the payload is too short for it. The field must be one that
    /// the payload's schema has, because the size may be unknown.
    pub(super) fn field(&self, offset: usize, len: usize) -> Option<&[u8]> {
        let is_within = !self.bytes.is_null() && offset.checked_add(len)? <= self.size;
        // SAFETY: see the module's comment. Only the field is viewed, because padding is uninitialized.
        is_within.then(|| unsafe { array(self.bytes.add(offset), len) })
    }

    /// Returns the field at `offset`, which the schema must give as a pointer to a string.
    pub(super) fn text(&self, offset: usize) -> Option<Text> {
        // SAFETY: the field has a pointer's size, and any bits are a valid raw pointer.
        Some(unsafe {
            self.field(offset, size_of::<Text>())?.as_ptr().cast::<Text>().read_unaligned()
        })
    }

    /// Returns the field at `offset`, which the schema must give as a registered string.
    pub(super) fn registered(&self, offset: usize) -> Option<&'static Name> {
        let field = self.field(offset, size_of::<usize>())?;
        // SAFETY: see the module's comment.
        unsafe { field.as_ptr().cast::<Option<&'static Name>>().read_unaligned() }
    }
}

/// `nvtxPayloadSchemaAttr_t`. Only the fields that `mask` names are initialized.
#[repr(C)]
pub(super) struct SchemaAttributes {
    mask: u64,
    _name: Text,
    kind: u64,
    _flags: u64,
    entries: *const SchemaEntry,
    entry_count: usize,
    _static_size: usize,
    pack_alignment: usize,
    schema_id: u64,
}

/// `nvtxPayloadSchemaEntry_t`: one field of a structure.
#[repr(C)]
pub(super) struct SchemaEntry {
    pub(super) flags: u64,
    pub(super) kind: u64,
    pub(super) name: Text,
    _description: Text,
    /// The length of an array, or of a string that is stored in place.
    pub(super) len: u64,
    /// It is 0 if the field follows the previous one.
    pub(super) offset: u64,
    _semantics_reserved: [u64; 2],
}

#[allow(clippy::unnecessary_lazy_evaluations, reason = "an uninitialized field must not be read")]
impl SchemaAttributes {
    fn has(&self, bit: u32) -> bool {
        self.mask & 1 << bit != 0
    }

    /// Without a count, the entries end at one whose type is 0.
    pub(super) fn entries(&self) -> impl Iterator<Item = &SchemaEntry> {
        let count = if self.has(5) && self.entry_count > 0 { self.entry_count } else { usize::MAX };
        let count = if self.has(4) && !self.entries.is_null() { count } else { 0 };
        // SAFETY: see the module's comment. No entry is read after the last.
        (0..count).map(|index| unsafe { &*self.entries.add(index) }).take_while(|it| it.kind != 0)
    }

    pub(super) fn is_union(&self) -> bool {
        self.has(2) && matches!(self.kind, 3 | 4)
    }

    pub(super) fn pack_alignment(&self) -> Option<usize> {
        self.has(7).then(|| self.pack_alignment).filter(|&alignment| alignment > 0)
    }

    /// Returns the id that the program has chosen, if it has.
    pub(super) fn schema_id(&self) -> Option<u64> {
        self.has(8).then(|| self.schema_id).filter(|&id| id > 0)
    }
}

/// A place in one library's table of NVTX functions.
pub(super) type Function = *const c_void;

/// The function with which a library offers its tables.
pub type GetExportTable = Option<extern "C" fn(id: u32) -> Option<&'static Callbacks>>;

/// `NvtxExportTableCallbacks`.
#[repr(C)]
pub struct Callbacks {
    _size: usize,
    get_table: extern "C" fn(module: c_int, &mut *const *mut Function, &mut c_uint) -> c_int,
}

impl Callbacks {
    /// Puts `functions` in a module's table, from place 1 on. A null function is left out.
    pub(super) fn install(&self, module: c_int, functions: &[Function]) {
        let mut table = std::ptr::null();
        let mut len = 0;
        if (self.get_table)(module, &mut table, &mut len) == 0 {
            return;
        }
        // SAFETY: NVTX has returned a table of `len` pointers to its function pointers.
        let places = unsafe { array(table, len as usize) };
        for (&place, &function) in places.iter().skip(1).zip(functions) {
            if !place.is_null() && !function.is_null() {
                // SAFETY: NVTX expects a tool to store here during its initialization.
                unsafe { place.write_volatile(function) };
            }
        }
    }
}

/// `nvtxExtModuleInfo_t`: an extension of NVTX, and its table of functions.
#[repr(C)]
pub struct Extension {
    _version_size: [u16; 2],
    pub(super) module: u16,
    _compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

#[repr(C)]
struct Segment {
    _id: usize,
    len: usize,
    functions: *mut Function,
}

impl Extension {
    /// Puts `functions` in the table, from place 0 on. A null function is left out.
    pub(super) fn install(&self, functions: &[Function]) {
        // SAFETY: see the module's comment.
        let Some(segment) = (unsafe { array(self.segments, self.segment_count) }).first() else {
            return;
        };
        for (index, &function) in functions.iter().enumerate().take(segment.len) {
            if !function.is_null() {
                // SAFETY: the place is within the table, which NVTX expects a tool to fill now.
                unsafe { segment.functions.add(index).write_volatile(function) };
            }
        }
    }
}
