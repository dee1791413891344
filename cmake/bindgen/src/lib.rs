//! `rdma-sys` asks for bindgen 0.59, which fails with libclang 16 and later. This hands it a
//! current one under the old version number.

pub use current::*;
