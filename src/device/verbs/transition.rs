//! A queue pair's transitions as the attributes and masks that `ibv_modify_qp` takes.

use std::ffi::c_int;
use std::fmt;

use super::sys::*;
use crate::base::{Gid, Result, error};
use crate::device::{Access, DcSetup, Mtu, Path, Transition};

pub(crate) fn access_flags(access: Access) -> u32 {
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
pub(super) fn encode(transition: &Transition) -> (ibv_qp_attr, c_int) {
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

/// One change of a DC QP's state. The driver refuses any other bit in the mask.
type DcStep = (&'static str, ibv_qp_attr, c_int);

fn dc_step(state: ibv_qp_state::Type, setup: &DcSetup, mask: ibv_qp_attr_mask) -> DcStep {
    let mut to = ibv_qp_attr::blank();
    (to.qp_state, to.port_num, to.pkey_index) = (state, setup.path.port, setup.pkey_index);
    to.qp_access_flags = qp_access_flags(Access { remote_read: true, ..Access::REMOTE_WRITE });
    encode_path(&setup.path, &mut to);
    (to.timeout, to.retry_cnt) = (setup.retries.ack_timeout, setup.retries.count);
    (to.rnr_retry, to.min_rnr_timer, to.max_rd_atomic) =
        (setup.retries.rnr_count, 12, setup.reads_out);
    let name = ["RESET", "INIT", "RTR", "RTS"][state as usize];
    (name, to, (mask | ibv_qp_attr_mask::IBV_QP_STATE).0 as c_int)
}

pub(crate) fn dc_initiator(setup: &DcSetup) -> [DcStep; 3] {
    use {ibv_qp_attr_mask as Mask, ibv_qp_state::*};
    let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
    [
        dc_step(IBV_QPS_INIT, setup, Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX),
        dc_step(IBV_QPS_RTR, setup, Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU),
        dc_step(IBV_QPS_RTS, setup, retries | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC),
    ]
}

pub(crate) fn dc_target(setup: &DcSetup) -> [DcStep; 2] {
    use {ibv_qp_attr_mask as Mask, ibv_qp_state::*};
    let (place, path) =
        (Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX, Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU);
    [
        dc_step(IBV_QPS_INIT, setup, place | Mask::IBV_QP_ACCESS_FLAGS),
        dc_step(IBV_QPS_RTR, setup, path | Mask::IBV_QP_MIN_RNR_TIMER),
    ]
}

/// The path in the attributes that RDMA CM gives for RTR.
pub(crate) fn decode_path(from: &ibv_qp_attr) -> Result<Path> {
    let address = &from.ah_attr;
    let mtu = 128u32.checked_shl(from.path_mtu).and_then(Mtu::new);
    Ok(Path {
        port: address.port_num,
        gid_index: address.grh.sgid_index,
        // SAFETY: every view of the union is plain bytes.
        peer_gid: Gid(unsafe { address.grh.dgid.raw }),
        peer_lid: address.dlid,
        global: address.is_global != 0,
        mtu: mtu.ok_or_else(|| error!(Wire, "RDMA CM gave no valid MTU"))?,
        hop_limit: address.grh.hop_limit,
        traffic_class: address.grh.traffic_class,
        service_level: address.sl,
    })
}

fn encode_path(path: &Path, to: &mut ibv_qp_attr) {
    to.path_mtu = path.mtu.bytes().ilog2() - 7;
    to.ah_attr = address(path);
}

pub(super) fn address(path: &Path) -> ibv_ah_attr {
    let mut address = ibv_ah_attr::blank();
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
    address
}

/// Names a transition in an error.
pub(crate) struct Described<'a>(pub &'a Transition);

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
