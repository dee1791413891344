//! The RDMA data plane for object-storage gateways.

pub mod base;
#[allow(unsafe_code)]
pub mod device;
#[allow(unsafe_code)]
pub mod ffi;
pub mod session;
pub mod wire;
