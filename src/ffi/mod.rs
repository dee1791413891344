//! The C boundary: pointers, panics and status codes. No logic.
//!
//! # Safety
//!
//! Every exported function relies on the calling rules at the top of `include/rcgate.h`: a pointer
//! is null or points to what its type says, for as long as the function's comment says. Each
//! pointer reaches Rust through a helper in `pointers`, which checks it for null. As that one
//! argument covers them all, the calls are not wrapped in blocks that would each repeat it.

#![allow(non_camel_case_types, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

pub mod status;

pub mod contract;
pub mod pointers;

pub mod blocks;
pub mod client;
pub mod client_token;
pub mod config;
pub mod device;
pub mod event;
pub mod link;
pub mod ports;
pub mod queue;
pub mod region;
pub mod ring;
pub mod server;
pub mod table;
pub mod token;
pub mod version;
pub mod wire;
