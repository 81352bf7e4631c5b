//! The lanes under loom.
