//! The C ABI. It converts arguments, and has no logic of its own.
//!
//! A pointer to one value arrives as an `Option` of a reference or a box, which has the same ABI.
//! The header's opening comment is the contract that makes each function sound.
#![allow(unsafe_code, missing_docs, non_camel_case_types, clippy::missing_safety_doc)]

pub mod boundary;
pub mod events;
pub mod kernels;
pub mod spans;
