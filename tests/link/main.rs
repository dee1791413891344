//! Links, from both ends, on either back end.

#[path = "../support/mod.rs"]
mod support;

mod device_memory;
mod endings;
mod faults;
mod groups;
mod listener;
mod messages;
mod ports;
mod process;
mod queue;
mod rig;
mod transfers;
mod wire;
