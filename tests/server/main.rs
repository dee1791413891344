//! The server and the client, on whichever back end TEST_SERVER_DEVICE and TEST_CLIENT_DEVICE name.

#[path = "../support/mod.rs"]
mod support;

mod addresses;
mod client;
mod device_memory;
mod endings;
mod event_loop;
mod fairness;
mod isolation;
mod log;
mod pools;
mod ports;
mod regions;
mod retired;
mod rogue;
mod settings;
mod streams;
mod transfers;
mod warm;

/// What nearly every test here names.
mod prelude {
    pub use std::sync::{Arc, mpsc};
    pub use std::thread;

    pub use rcgate::base::{Op, Op::*, Principal, Status};
    pub use rcgate::device::{Driver, Kind};
    pub use rcgate::server::*;

    pub use crate::support::faulty::{Faults, Verb};
    pub use crate::support::rig::*;
    pub use crate::support::*;
}
