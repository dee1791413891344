//! The RDMA data plane for object-storage gateways.

pub mod base;
pub mod blocks;
pub mod client;
#[allow(unsafe_code)]
pub mod device;
pub mod engine;
#[allow(unsafe_code)]
pub mod ffi;
pub mod link;
#[allow(unsafe_code)]
pub mod memory;
pub mod server;
pub mod session;
pub mod wire;
