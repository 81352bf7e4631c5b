//! The names of C++ kernels, as people read them.

use std::borrow::Cow;

use cpp_demangle::{DemangleOptions, Symbol};

/// Returns a kernel's id for display. A mangled C++ name is demangled, without its return type and its
/// parameters. Any other id is returned as it is.
pub fn display_name(id: &str) -> Cow<'_, str> {
    let options = DemangleOptions::new().no_params().no_return_type();
    let symbol = id.starts_with("_Z").then(|| Symbol::new(id).ok()).flatten();
    symbol.and_then(|it| it.demangle_with_options(&options).ok()).map_or(id.into(), Cow::Owned)
}

/// Returns the [`display_name`] of a mangled C++ name, or `None` for any other id.
pub fn demangled(id: &str) -> Option<String> {
    match display_name(id) {
        Cow::Owned(name) => Some(name),
        Cow::Borrowed(_) => None,
    }
}
