//! The verbs rules, on whichever devices TEST_SERVER_DEVICE and TEST_CLIENT_DEVICE name.
//!
//! The `soft` module tests what only the software device has, whatever those say.

#![allow(unsafe_code, reason = "the tests look at memory that a device writes")]

mod access;
mod delivery;
mod queues;
mod rig;
mod soft;
mod transfers;
