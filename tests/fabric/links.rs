//! Links on a real fabric.

use crate::link_rig::*;

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn sixteen_peers_in_a_group_make_one_registration() {
    sixteen_peers_share_one_registration(&Host::client(), &Host::server());
}
