//! NVTX's domains and messages, and the kernel that each message stands for.
//!
//! A program may put a step number or a request id in its messages. Those that differ only in their
//! numbers share a *pattern*, such as `step #`. Only the first few of each pattern get their own names.

use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU32, Ordering};

use ringtap_writer::Writers;
use ringtap_writer::global::{CallSite, GlobalKernel};

use super::abi::Text;
use crate::table::{Keyed, Table};

const MAX_DOMAIN_LEN: usize = 128;
const MAX_MESSAGE_LEN: usize = 512;
/// How many messages of one pattern get names of their own, and how many do in all. The first of each
/// pattern always does, because its digits may be no counter, as in `conv2d`.
const MAX_OF_ONE_PATTERN: u32 = 64;
const MAX_NUMBERED: u32 = 256;
/// The writer's name for whatever has no room.
const OTHER: &str = "(other)";

static DOMAINS: Table<Domain, 512> = Table::new();
/// With 2,048 names, half of a ring's kernels stay for collectives and optimizer steps.
static NAMES: Table<Name, 4096> = Table::new();
/// The counts here guard no other data.
static NUMBERED: AtomicU32 = AtomicU32::new(0);

static DEFAULT_DOMAIN: Domain = Domain { name: Vec::new() };
static OTHER_DOMAIN: Domain = Domain { name: Vec::new() };
static OTHER_NAME: Name = Name {
    domain: &OTHER_DOMAIN,
    message: Cow::Borrowed(c""),
    id: String::new(),
    site: CallSite::new(),
    variants: AtomicU32::new(0),
};

/// A domain. There is one for each name, whichever library creates it.
pub(super) struct Domain {
    name: Vec<u8>,
}

/// A message in a domain.
pub(super) struct Name {
    domain: &'static Domain,
    message: Cow<'static, CStr>,
    id: String,
    site: CallSite,
    /// For a pattern, how many of its messages have their own names.
    variants: AtomicU32,
}

impl Keyed for Domain {
    type Key<'a> = &'a [u8];

    fn has_key(&self, name: &[u8]) -> bool {
        self.name == name
    }
}

impl Keyed for Name {
    type Key<'a> = (usize, &'a [u8]);

    #[inline(always)]
    fn has_key(&self, (domain, message): Self::Key<'_>) -> bool {
        self.domain.key() == domain && self.message() == message
    }
}

impl Domain {
    #[inline(always)]
    pub(super) fn or_default(domain: Option<&'static Self>) -> &'static Self {
        domain.unwrap_or(&DEFAULT_DOMAIN)
    }

    pub(super) fn named(name: &[u8]) -> &'static Self {
        let name = &name[..name.len().min(MAX_DOMAIN_LEN)];
        DOMAINS.find_or_add(name, || Self { name: name.into() }).unwrap_or(&OTHER_DOMAIN)
    }

    /// Returns a number that no other domain has.
    #[inline(always)]
    pub(super) fn key(&'static self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Returns the name under which a message of this domain is recorded.
    #[inline(always)]
    pub(super) fn name(&'static self, message: &[u8]) -> &'static Name {
        let message = &message[..message.len().min(MAX_MESSAGE_LEN)];
        NAMES.find((self.key(), message)).unwrap_or_else(|| self.unknown_name(message))
    }

    #[inline(never)]
    fn unknown_name(&'static self, message: &[u8]) -> &'static Name {
        let mut buffer = [0; MAX_MESSAGE_LEN];
        let pattern = pattern_of(message, &mut buffer);
        let Some(shared) = self.add(pattern) else { return &OTHER_NAME };
        if pattern == message {
            return shared;
        }
        let has_room = |variants: u32| {
            let is_allowed = variants == 0 || NUMBERED.load(Ordering::Relaxed) < MAX_NUMBERED;
            (is_allowed && variants < MAX_OF_ONE_PATTERN).then_some(variants + 1)
        };
        match shared.variants.fetch_update(Ordering::Relaxed, Ordering::Relaxed, has_room) {
            Ok(earlier) => NUMBERED.fetch_add(earlier.min(1), Ordering::Relaxed),
            Err(_) => return shared,
        };
        self.add(message).unwrap_or(shared)
    }

    fn add(&'static self, message: &[u8]) -> Option<&'static Name> {
        let make = || {
            let text = if message.is_empty() { b"(unnamed)" } else { message };
            let text = String::from_utf8_lossy(text);
            let id = match self.key() {
                key if key == DEFAULT_DOMAIN.key() => text.into(),
                key if key == OTHER_DOMAIN.key() => format!("{OTHER}:{text}"),
                _ => format!("{}:{text}", String::from_utf8_lossy(&self.name)),
            };
            let site = CallSite::new();
            // A message ends at its first NUL, so it has none.
            let message = CString::new(message).unwrap_or_default().into();
            Name { domain: self, message, id, site, variants: AtomicU32::new(0) }
        };
        NAMES.find_or_add((self.key(), message), make)
    }
}

impl Name {
    /// Returns the id of the kernel, or the name of the mark.
    pub(super) fn id(&self) -> &str {
        if self.id.is_empty() { OTHER } else { &self.id }
    }

    pub(super) fn kernel_in(&self, ring: &'static Writers) -> GlobalKernel {
        self.site.kernel_in(ring, || self.id())
    }

    pub(super) fn message(&self) -> &[u8] {
        self.message.to_bytes()
    }

    /// Returns whether this is the name of exactly this message.
    #[inline(always)]
    pub(super) fn is(&self, domain: &'static Domain, message: Text) -> bool {
        self.domain.key() == domain.key() && message.equals(&self.message)
    }
}

/// Returns `message` with `#` in place of each number. A word of hexadecimal digits counts as a number
/// if it has a decimal digit.
fn pattern_of<'a>(message: &[u8], buffer: &'a mut [u8; MAX_MESSAGE_LEN]) -> &'a [u8] {
    let mut len = 0;
    let mut push = |byte: u8| {
        let previous = &buffer[..len];
        // A fraction or the dashes of a UUID don't make a new pattern.
        if byte == b'#' && (previous.ends_with(b"#-") || previous.ends_with(b"#.")) {
            len -= 1;
        } else if byte != b'#' || !previous.ends_with(b"#") {
            buffer[len] = byte;
            len += 1;
        }
    };
    let is_hexadecimal = |word: &[u8]| {
        let digits = word.strip_prefix(b"0x").unwrap_or(word);
        digits.iter().all(u8::is_ascii_hexdigit) && word.iter().any(u8::is_ascii_digit)
    };
    for word in message.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric()) {
        if is_hexadecimal(word) {
            push(b'#');
        } else {
            for &byte in word {
                push(if byte.is_ascii_digit() { b'#' } else { byte });
            }
        }
    }
    &buffer[..len]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_ids_leave_one_pattern() {
        for (message, pattern) in [
            ("step 1024", "step #"),
            ("layer12.attn3", "layer#.attn#"),
            ("loss=0.125 at 0x7ffe", "loss=# at #"),
            ("req-3f2a9c1e-77b0-4c1d-9e2f-0a1b2c3d4e5f done", "req-# done"),
            ("add face", "add face"),
        ] {
            let mut buffer = [0; MAX_MESSAGE_LEN];
            assert_eq!(pattern_of(message.as_bytes(), &mut buffer), pattern.as_bytes());
        }
    }
}
