//! A queue pair's transitions as the attributes and masks that `ibv_modify_qp` takes.

use std::ffi::c_int;
use std::fmt;

use super::sys::*;
use crate::device::{Access, Path, Transition};

pub fn access_flags(access: Access) -> u32 {
    let flag = |wanted: bool, flag: ibv_access_flags| if wanted { flag.0 } else { 0 };
    flag(access.local_write, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE)
        | flag(access.remote_write, ibv_access_flags::IBV_ACCESS_REMOTE_WRITE)
        | flag(access.remote_read, ibv_access_flags::IBV_ACCESS_REMOTE_READ)
}

/// Local access is a property of regions, not of queue pairs.
fn qp_access_flags(access: Access) -> u32 {
    access_flags(Access { local_write: false, ..access })
}

/// Exactly the attributes that ibv_modify_qp(3) lists for each change: a NIC refuses others.
pub fn encode(transition: &Transition) -> (ibv_qp_attr, c_int) {
    use ibv_qp_attr_mask as Mask;
    let mut to = ibv_qp_attr::blank();
    let mut mask = Mask::IBV_QP_STATE;
    match *transition {
        Transition::Reset => to.qp_state = ibv_qp_state::IBV_QPS_RESET,
        Transition::Error => to.qp_state = ibv_qp_state::IBV_QPS_ERR,
        Transition::Init { port, pkey_index, access } => {
            to.qp_state = ibv_qp_state::IBV_QPS_INIT;
            to.port_num = port;
            to.pkey_index = pkey_index;
            to.qp_access_flags = qp_access_flags(access);
            mask |= Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_ACCESS_FLAGS;
        }
        Transition::ReadyToReceive { path, peer, psn, reads_in, rnr_timer } => {
            to.qp_state = ibv_qp_state::IBV_QPS_RTR;
            encode_path(&path, &mut to);
            to.dest_qp_num = peer.get();
            to.rq_psn = psn.get();
            to.max_dest_rd_atomic = reads_in;
            to.min_rnr_timer = rnr_timer;
            mask |= Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
            mask |= Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC;
            mask |= Mask::IBV_QP_MIN_RNR_TIMER;
        }
        Transition::ReadyToSend { psn, retries, reads_out, access } => {
            to.qp_state = ibv_qp_state::IBV_QPS_RTS;
            to.sq_psn = psn.get();
            to.timeout = retries.ack_timeout;
            to.retry_cnt = retries.count;
            to.rnr_retry = retries.rnr_count;
            to.max_rd_atomic = reads_out;
            mask |= Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT;
            mask |= Mask::IBV_QP_RNR_RETRY | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
            if let Some(access) = access {
                to.qp_access_flags = qp_access_flags(access);
                mask |= Mask::IBV_QP_ACCESS_FLAGS;
            }
        }
    }
    (to, mask.0 as c_int)
}

fn encode_path(path: &Path, to: &mut ibv_qp_attr) {
    to.path_mtu = path.mtu.bytes().ilog2() - 7;
    let address = &mut to.ah_attr;
    address.port_num = path.port;
    address.dlid = path.peer_lid;
    address.sl = path.service_level;
    if path.global {
        address.is_global = 1;
        address.grh.dgid.raw = path.peer_gid.0;
        address.grh.sgid_index = path.gid_index;
        address.grh.hop_limit = path.hop_limit;
        address.grh.traffic_class = path.traffic_class;
    }
}

/// Names a transition in an error.
pub struct Described<'a>(pub &'a Transition);

impl fmt::Display for Described<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Transition::Reset => write!(out, "ibv_modify_qp to RESET"),
            Transition::Error => write!(out, "ibv_modify_qp to ERR"),
            Transition::Init { .. } => write!(out, "ibv_modify_qp from RESET to INIT"),
            Transition::ReadyToSend { .. } => write!(out, "ibv_modify_qp from RTR to RTS"),
            Transition::ReadyToReceive { path, .. } => write!(
                out,
                "ibv_modify_qp from INIT to RTR (port {}, GID index {}, peer {})",
                path.port, path.gid_index, path.peer_gid
            ),
        }
    }
}
