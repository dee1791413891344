//! Blocks by key and copies by id, from both ends, on either back end.

#[path = "../link/rig.rs"]
mod link_rig;
#[path = "../support/mod.rs"]
mod support;

mod batches;
mod copies;
mod endings;
mod rig;
mod wire;
