//! What only the software device has, or only it can show.

mod limits;
mod midway;
mod mock;
mod peers;
mod process;
mod shards;

use std::sync::Arc;

use rcgate::device::*;

use crate::rig::*;

fn soft_end() -> Endpoint {
    Endpoint::new(&open(SOFT))
}

/// Shows that `device` still serves a new peer.
fn assert_serves(device: &Arc<Device>) {
    let (mut client, server) = join((soft_end(), DEFAULTS), (Endpoint::new(device), DEFAULTS));
    let from = Buffer::patterned(&client.pd, 5000, Access::NONE);
    let to = Buffer::blank(&server.pd, 5000, ALL);
    assert_eq!(client.run(to.write(0), &from.whole()), WorkStatus::SUCCESS);
    assert!(to.pages.bytes() == from.pages.bytes());
}
