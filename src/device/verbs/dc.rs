//! DC through libmlx5, which is loaded only when DC is first asked for.

use std::ffi::c_int;
use std::io;

use super::failure::{Explain, check, made, no_room};
use super::library::entry_points;
use super::sys::*;
use super::{Nic, pointer, transition};
use crate::base::{Qpn, Result, bail};
use crate::device::{DcBackend, DcSetup, DcTargetId, Path, Payload, Raw, SendOp, SendWork};

const DV_MASK_DC: u64 = 2;
const DC_TYPE_TARGET: u32 = 1;
const DC_TYPE_INITIATOR: u32 = 2;
const INIT_ATTR_PD: u32 = 1;
const INIT_ATTR_SEND_OPS: u32 = 1 << 6;
const WITH_WRITE_AND_READ: u64 = 1 | 1 << 4;

/// `mlx5dv_qp_init_attr`.
#[repr(C)]
#[derive(Default)]
pub(super) struct DvInitAttr {
    comp_mask: u64,
    create_flags: u32,
    _padding: u32,
    dc_type: u32,
    target_key: u64,
    send_ops_flags: u64,
}

const _: () = assert!(size_of::<DvInitAttr>() == 40);

/// The start of `mlx5dv_qp_ex`.
#[repr(C)]
pub(super) struct DvQp {
    comp_mask: u64,
    wr_set_dc_addr: Option<unsafe extern "C" fn(*mut DvQp, *mut ibv_ah, u32, u64)>,
}

entry_points! {
    Mlx5 from "libmlx5.so.1", "install rdma-core's mlx5 provider" {
        mlx5dv_is_supported(*mut ibv_device) -> bool;
        mlx5dv_create_qp(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut DvInitAttr) -> *mut ibv_qp;
        mlx5dv_qp_ex_from_ibv_qp_ex(*mut ibv_qp_ex) -> *mut DvQp;
    }
}

impl Nic {
    fn mlx5(&self) -> Result<&'static Mlx5> {
        let mlx5 = Mlx5::load()?;
        // SAFETY: the context is open, and so its device is valid.
        if !unsafe { (mlx5.mlx5dv_is_supported)((*self.context.raw).device) } {
            bail!(Internal, "libmlx5 does not drive {}", self.info.name);
        }
        Ok(mlx5)
    }

    /// # Safety
    ///
    /// `pd`, `cq` and any SRQ in `wanted` are live.
    unsafe fn create_dc(
        &self,
        (pd, cq): (Raw, Raw),
        mut wanted: ibv_qp_init_attr_ex,
        mut kind: DvInitAttr,
    ) -> Result<*mut ibv_qp> {
        (wanted.qp_type, wanted.pd) = (ibv_qp_type::IBV_QPT_DRIVER, pointer(pd));
        (wanted.send_cq, wanted.recv_cq) = (pointer(cq), pointer(cq));
        wanted.comp_mask |= INIT_ATTR_PD;
        kind.comp_mask = DV_MASK_DC;
        // SAFETY: the caller vouches for the parents.
        made(unsafe { (self.mlx5()?.mlx5dv_create_qp)(self.context.raw, &mut wanted, &mut kind) })
            .explain("mlx5dv_create_qp for DC", &self.info.name)
    }

    /// # Safety
    ///
    /// `qp` is live.
    unsafe fn run_steps(&self, qp: Raw, steps: &mut [(&str, ibv_qp_attr, c_int)]) -> Result<()> {
        for (state, attributes, mask) in steps {
            // SAFETY: the caller vouches for `qp`.
            check(unsafe { (self.context.verbs.ibv_modify_qp)(pointer(qp), attributes, *mask) })
                .explain(format_args!("ibv_modify_qp of a DC QP to {state}"), &self.info.name)?;
        }
        Ok(())
    }
}

impl DcBackend for Nic {
    unsafe fn create_initiator(&self, pd: Raw, cq: Raw, depth: u32) -> Result<(Raw, Qpn)> {
        let mut wanted = ibv_qp_init_attr_ex::blank();
        (wanted.cap.max_send_wr, wanted.cap.max_send_sge) = (depth, 1);
        (wanted.comp_mask, wanted.send_ops_flags) = (INIT_ATTR_SEND_OPS, WITH_WRITE_AND_READ);
        let kind = DvInitAttr { dc_type: DC_TYPE_INITIATOR, ..DvInitAttr::default() };
        // SAFETY: the caller vouches for the parents, and the QP was just made.
        unsafe {
            let qp = self.create_dc((pd, cq), wanted, kind)?;
            Ok((Raw(qp as usize), Qpn::new((*qp).qp_num)?))
        }
    }

    unsafe fn start_initiator(&self, qp: Raw, setup: &DcSetup) -> Result<()> {
        // SAFETY: the caller vouches for `qp`.
        unsafe { self.run_steps(qp, &mut transition::dc_initiator(setup)) }
    }

    unsafe fn create_srq(&self, pd: Raw) -> Result<Raw> {
        let mut wanted = ibv_srq_init_attr::blank();
        (wanted.attr.max_wr, wanted.attr.max_sge) = (1, 1);
        // SAFETY: the caller vouches for `pd`.
        let srq = made(unsafe { (self.context.verbs.ibv_create_srq)(pointer(pd), &mut wanted) });
        Ok(Raw(srq.explain("ibv_create_srq", &self.info.name)? as usize))
    }

    unsafe fn create_target(&self, pd: Raw, cq: Raw, srq: Raw, key: u64) -> Result<Raw> {
        let mut wanted = ibv_qp_init_attr_ex::blank();
        wanted.srq = pointer(srq);
        let kind = DvInitAttr { dc_type: DC_TYPE_TARGET, target_key: key, ..DvInitAttr::default() };
        // SAFETY: the caller vouches for the parents.
        Ok(Raw(unsafe { self.create_dc((pd, cq), wanted, kind) }? as usize))
    }

    unsafe fn start_target(&self, qp: Raw, setup: &DcSetup) -> Result<Qpn> {
        // SAFETY: the caller vouches for `qp`.
        unsafe {
            self.run_steps(qp, &mut transition::dc_target(setup))?;
            Qpn::new((*pointer::<ibv_qp>(qp)).qp_num)
        }
    }

    unsafe fn create_ah(&self, pd: Raw, path: &Path) -> Result<Raw> {
        let mut address = transition::address(path);
        // SAFETY: the caller vouches for `pd`.
        let ah = made(unsafe { (self.context.verbs.ibv_create_ah)(pointer(pd), &mut address) });
        let verb = format_args!("ibv_create_ah for {}", path.peer_gid);
        Ok(Raw(ah.explain(verb, &self.info.name)? as usize))
    }

    unsafe fn post(&self, qp: Raw, ah: Raw, to: DcTargetId, work: &[SendWork<'_>]) -> Result<()> {
        // SAFETY: the caller vouches for `qp` and `ah`, and an initiator is an extended QP.
        unsafe {
            let qp = (self.context.verbs.ibv_qp_to_qp_ex)(pointer(qp));
            let dv = (Mlx5::load()?.mlx5dv_qp_ex_from_ibv_qp_ex)(qp);
            post(qp, dv, pointer(ah), to, work).explain("ibv_wr_complete", &self.info.name)
        }
    }
}

/// # Safety
///
/// `qp` and `dv` are one live initiator, and `ah` is live.
unsafe fn post(
    qp: *mut ibv_qp_ex,
    dv: *mut DvQp,
    ah: *mut ibv_ah,
    to: DcTargetId,
    work: &[SendWork<'_>],
) -> io::Result<()> {
    // SAFETY: the caller vouches for the pointers, and the calls follow ibv_wr_post(3).
    unsafe {
        // Each pointer is read when it is called, as the header's inline functions do.
        macro_rules! call {
            ($object:ident.$name:ident($($argument:expr),*)) => {
                (*$object).$name.ok_or(io::ErrorKind::Unsupported)?($object, $($argument),*)
            };
        }
        call!(qp.wr_start());
        for request in work {
            (*qp).wr_id = request.id;
            (*qp).wr_flags =
                if request.signalled { ibv_send_flags::IBV_SEND_SIGNALED.0 } else { 0 };
            let piece = match (request.op, request.payload) {
                (SendOp::Write { to, immediate: None }, Payload::Gather([piece])) => {
                    call!(qp.wr_rdma_write(to.rkey.0, to.addr));
                    piece
                }
                (SendOp::Read { from }, Payload::Gather([piece])) => {
                    call!(qp.wr_rdma_read(from.rkey.0, from.addr));
                    piece
                }
                _ => {
                    call!(qp.wr_abort());
                    return Err(io::ErrorKind::InvalidInput.into());
                }
            };
            call!(dv.wr_set_dc_addr(ah, to.number.get(), to.key));
            call!(qp.wr_set_sge(piece.lkey.0, piece.addr, piece.len));
        }
        check(call!(qp.wr_complete())).map_err(no_room)
    }
}
