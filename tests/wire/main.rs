//! The protocol's text: every form that is read, and the one that is written. The `clients`
//! module moves bytes, on the devices that TEST_SERVER_DEVICE and TEST_CLIENT_DEVICE name.

#![allow(unsafe_code, reason = "the tests call the C API")]

mod clients;
mod gateway;
mod memory_tokens;
mod message;
mod replies;
mod requests;
#[allow(dead_code, reason = "the device's own tests use the rest")]
#[path = "../device/rig.rs"]
mod rig;
mod values;
