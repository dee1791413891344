//! Token transfers, on each wire that TEST_SERVER_DEVICE has: v3 on Soft-RoCE, DC on the simulated
//! ConnectX, and both on soft.

#[path = "../support/mod.rs"]
mod support;

mod connections;
mod endings;
mod faults;
mod policy;
mod rig;
mod transfers;

/// What nearly every test here names.
mod prelude {
    pub use std::sync::{Arc, mpsc};

    pub use rcgate::base::{Op, Op::*, Result, Status};
    pub use rcgate::device::Kind;
    pub use rcgate::token::*;
    pub use rcgate::wire::{MemoryToken, TokenEndpoint, TokenWire};

    pub use crate::rig::*;
    pub use crate::support::faulty::{Faults, Verb};
    pub use crate::support::rig::*;
    pub use crate::support::*;
}
