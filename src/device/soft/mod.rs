//! The software device: the verbs rules, over TCP.

use std::net::IpAddr;

use super::Backend;
use crate::base::{Result, bail};

pub(super) fn open(address: IpAddr) -> Result<Box<dyn Backend>> {
    bail!(Internal, "this build has no software device to put on {address}")
}
