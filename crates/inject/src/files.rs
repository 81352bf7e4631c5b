//! The files that a recorded program loads.

/// The shared library's name.
pub const LIBRARY_NAME: &str = "libringtap_inject.so";

/// The subdirectory that goes on `PYTHONPATH`.
pub const PYTHON_DIRECTORY: &str = "python";

/// Why the library could not be built, or an empty text if it was.
pub const BUILD_PROBLEM: &str = include_str!(concat!(env!("OUT_DIR"), "/problem.txt"));

macro_rules! python_file {
    ($path:literal) => {
        (concat!("python/", $path), include_bytes!(concat!("../python/", $path)))
    };
}

/// Each file's path in the directory of hooks, and its bytes. `sitecustomize.py` is last, so that the
/// others are in place by the time a Python finds it.
pub static FILES: &[(&str, &[u8])] = &[
    (LIBRARY_NAME, include_bytes!(concat!(env!("OUT_DIR"), "/library.so"))),
    python_file!("_ringtap_hooks/__init__.py"),
    python_file!("_ringtap_hooks/collectives.py"),
    python_file!("_ringtap_hooks/completion.py"),
    python_file!("_ringtap_hooks/cupti.py"),
    python_file!("_ringtap_hooks/endings.py"),
    python_file!("_ringtap_hooks/exceptions.py"),
    python_file!("_ringtap_hooks/imports.py"),
    python_file!("_ringtap_hooks/library.py"),
    python_file!("_ringtap_hooks/nixl.py"),
    python_file!("_ringtap_hooks/optimizer.py"),
    python_file!("_ringtap_hooks/pins.py"),
    python_file!("_ringtap_hooks/pytorch.py"),
    python_file!("sitecustomize.py"),
];
