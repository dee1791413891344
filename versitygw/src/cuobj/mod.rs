//! `cuobj_server_*`, in place of versitygw's wrapper and NVIDIA's server library.

mod server;
mod telemetry;
mod tunables;

#[allow(unsafe_code)]
mod abi;
