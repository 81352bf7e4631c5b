//! The names of C++ kernels, as people read them.

mod scan;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// The most bytes in a demangled name. Back-references can make one grow exponentially.
const MAX_DEMANGLED_LEN: usize = 2048;
/// A timeline names the same few kernels thousands of times.
const MAX_REMEMBERED: usize = 1024;
/// A short name that would have more characters than this loses its namespaces.
const MAX_QUALIFIED_CHARS: usize = 32;
const MAX_SHORT_CHARS: usize = 72;

thread_local! {
    static REMEMBERED: RefCell<HashMap<Box<str>, Option<String>>> = RefCell::default();
}

/// Returns a kernel's id for display. A mangled C++ name is demangled, without its return type and its
/// parameters. Any other id is returned as it is.
///
/// A demangled name is cut at 2,048 bytes. Template arguments that are incomplete, unusual or too deeply
/// nested are shown as `<…>`.
pub fn display_name(id: &str) -> Cow<'_, str> {
    demangled(id).map_or(id.into(), Cow::Owned)
}

/// Returns a [`display_name`] that fits in a table. A long demangled name loses its namespaces, and is
/// then cut to 72 characters. Any other id is returned as it is.
pub fn short_name(id: &str) -> Cow<'_, str> {
    let Some(mut name) = demangled(id) else { return id.into() };
    if name.len() > MAX_QUALIFIED_CHARS {
        name = without_namespaces(&name);
    }
    if name.len() > MAX_SHORT_CHARS {
        name.truncate(name.floor_char_boundary(MAX_SHORT_CHARS - 1));
        name.push('…');
    }
    name.into()
}

/// Returns the [`display_name`] of a mangled C++ name, or `None` for any other id.
#[doc(hidden)]
pub fn demangled(id: &str) -> Option<String> {
    let is_in_symbol = |byte: u8| byte.is_ascii_alphanumeric() || b"_.$~".contains(&byte);
    if !id.starts_with("_Z") || !id.bytes().all(is_in_symbol) {
        return None;
    }
    REMEMBERED.with_borrow_mut(|names| {
        if let Some(name) = names.get(id) {
            return name.clone();
        }
        if names.len() == MAX_REMEMBERED {
            names.clear();
        }
        let name = in_full(id).or_else(|| in_outline(id));
        names.insert(id.into(), name.clone());
        name
    })
}

fn in_full(id: &str) -> Option<String> {
    demangle(scan::simple_name(id)?)
}

fn in_outline(id: &str) -> Option<String> {
    Some(demangle(&scan::template_name(id)?)? + "<…>")
}

fn demangle(mangled: &str) -> Option<String> {
    let options = DemangleOptions::new().no_params().no_return_type();
    let mut name = Bounded::default();
    match Symbol::new(mangled).ok()?.structured_demangle(&mut name, &options) {
        _ if name.is_cut => Some(name.text + "…"),
        outcome => outcome.ok().map(|()| name.text),
    }
}

/// Text that refuses to grow past [`MAX_DEMANGLED_LEN`].
#[derive(Default)]
struct Bounded {
    text: String,
    is_cut: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.is_cut |= self.text.len() + more.len() > MAX_DEMANGLED_LEN;
        if self.is_cut { Err(fmt::Error) } else { self.text.write_str(more) }
    }
}

/// Turns `at::native::add<std::array<char*, 2> >` into `add<array<char*, 2> >`.
fn without_namespaces(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let mut short = String::new();
    for part in name.split_inclusive("::") {
        let scope = part.strip_suffix("::").unwrap_or_default();
        let before = scope.trim_end_matches(|it: char| it.is_ascii_alphanumeric() || it == '_');
        let is_namespace = before.len() < scope.len() && !scope.ends_with(" const");
        short += if is_namespace { before } else { part };
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADD: &str = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_";

    #[test]
    fn a_mangled_name_is_demangled_and_any_other_is_kept() {
        assert_eq!(display_name("_Z6matmulPfS_i"), "matmul");
        assert_eq!(display_name("_ZN4blas4gemmIfEEvPT_"), "blas::gemm<float>");
        assert_eq!(
            display_name(ADD),
            "at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, \
             std::array<char*, (unsigned long)3> >"
        );
        for id in ["matmul", "_Z", "_Zebra", "_Z3foo is odd", "_Z2é", "_Z99short", ""] {
            assert_eq!((display_name(id), short_name(id)), (id.into(), id.into()));
        }
    }

    #[test]
    fn a_short_name_keeps_what_tells_kernels_apart() {
        assert_eq!(short_name("_ZN4blas4gemmIfEEvPT_"), "blas::gemm<float>");
        assert_eq!(
            short_name(ADD),
            "vectorized_elementwise_kernel<4, CUDAFunctor_add<float>, array<char*, (…"
        );
    }

    #[test]
    fn an_id_that_was_cut_keeps_the_name_of_its_template() {
        let cut = format!("{}~0a1b2c", &ADD[..60]);
        assert_eq!(display_name(&cut), "at::native::vectorized_elementwise_kernel<…>");
    }

    /// Unbounded, each of these would take years, or fill the memory.
    #[test]
    fn hostile_names_take_bounded_time_and_space() {
        let conversions = format!("_Z1fIN1acv{}i", "T_I".repeat(28));
        assert_eq!(display_name(&conversions), "f<…>");
        let retried = format!("_Z1fI{}S9Z_{}", "S_IiiS_Ii".repeat(9), "E".repeat(19));
        assert_eq!(display_name(&retried), "f<…>");
        let doublings = ('0'..='9').chain('A'..='Z').map(|last| format!("S_IS{last}_S{last}_E"));
        let name = display_name(&format!("_Z1fI1a{}E", String::from_iter(doublings))).into_owned();
        assert!(name.starts_with("f<a, f<a, a>, ") && name.ends_with('…'), "{name}");
        assert!(name.len() <= MAX_DEMANGLED_LEN + '…'.len_utf8());
    }
}
