//! The C ABI. It only converts arguments and results, and has no logic of its own.
//!
//! A C pointer to a single value is declared here as an `Option` of a reference or a box, which has
//! the same ABI. The comment at the top of `ringtap.h` is the contract that makes each function
//! sound.
#![allow(unsafe_code, missing_docs, non_camel_case_types, clippy::missing_safety_doc)]

pub mod boundary;
pub mod collectives;
pub mod devices;
pub mod events;
pub mod global;
pub mod kernels;
pub mod spans;
pub mod timeline;
pub mod traces;
