//! The types and constants of `verbs.h` and `rdma_cma.h`: the one place that names `rdma-sys`.

use std::ffi::c_int;

pub(crate) use rdma_sys::{
    ibv_access_flags, ibv_ah, ibv_ah_attr, ibv_comp_channel, ibv_context, ibv_cq, ibv_device,
    ibv_device_attr, ibv_gid_entry, ibv_mr, ibv_pd, ibv_poll_cq, ibv_port_attr, ibv_port_state,
    ibv_post_recv, ibv_post_send, ibv_qp, ibv_qp_attr, ibv_qp_attr_mask, ibv_qp_ex,
    ibv_qp_init_attr, ibv_qp_init_attr_ex, ibv_qp_state, ibv_qp_type, ibv_recv_wr,
    ibv_req_notify_cq, ibv_send_flags, ibv_send_wr, ibv_sge, ibv_srq, ibv_srq_init_attr, ibv_wc,
    ibv_wc_flags, ibv_wc_opcode, ibv_wr_opcode, rdma_cm_event, rdma_cm_event_type, rdma_cm_id,
    rdma_conn_param, rdma_event_channel, rdma_port_space,
};

pub(crate) const LINK_LAYER_ETHERNET: u8 = 2;
pub(crate) const PORT_FLAG_GRH_REQUIRED: u8 = 1;
/// In the optional range, which libibverbs and the kernel drop where it is not supported.
pub(crate) const ACCESS_RELAXED_ORDERING: u32 = 1 << 20;
pub(crate) const GID_TYPE_ROCE_V1: u32 = 1;
pub(crate) const GID_TYPE_ROCE_V2: u32 = 2;

pub(crate) const TRANSPORT_IB: c_int = 0;
pub(crate) const TRANSPORT_IWARP: c_int = 1;

pub(crate) const EVENT_QP_FATAL: u32 = 1;
pub(crate) const EVENT_QP_REQ_ERR: u32 = 2;
pub(crate) const EVENT_QP_ACCESS_ERR: u32 = 3;
pub(crate) const EVENT_DEVICE_FATAL: u32 = 8;
/// Port active, port error, LID change, pkey change, SM change, client reregister, GID change.
pub(crate) const PORT_EVENTS: [u32; 7] = [9, 10, 11, 12, 13, 17, 18];

/// `ibv_async_event` with its type as an integer: the enum in `rdma-sys` lacks newer values.
#[repr(C)]
pub(crate) struct AsyncEvent {
    pub element: EventElement,
    pub kind: u32,
}

/// What an event is about. Its kind says which.
#[repr(C)]
pub(super) union EventElement {
    pub qp: *mut ibv_qp,
    pub port: c_int,
}

/// The C structs for which all zeros is the starting value.
pub(crate) trait Blank: Sized {
    fn blank() -> Self;
}

macro_rules! blank {
    ($($plain:ty),*) => {$(
        impl Blank for $plain {
            #[inline]
            fn blank() -> Self {
                // SAFETY: it holds only integers and raw pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

blank!(
    ibv_device_attr,
    ibv_port_attr,
    ibv_gid_entry,
    ibv_qp_init_attr,
    ibv_qp_attr,
    ibv_send_wr,
    AsyncEvent
);
blank!(ibv_ah_attr, ibv_qp_init_attr_ex, ibv_srq_init_attr, rdma_conn_param);
