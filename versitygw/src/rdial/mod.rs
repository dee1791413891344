//! `rdial_*`, in place of versitygw's module for hipObject v3.

mod buffers;
mod dialer;
mod sources;

#[allow(unsafe_code)]
mod abi;
