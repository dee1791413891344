//! The statuses of a work completion, with the values of `ibv_wc_status`.
#![allow(missing_docs, reason = "ibv_poll_cq(3) describes them")]

use std::ffi::c_char;

use crate::device::WorkStatus;

/// This and the other `RC_WC_*` values are those of `ibv_wc_status`.
pub const RC_WC_SUCCESS: u32 = 0;
pub const RC_WC_LOC_LEN_ERR: u32 = 1;
pub const RC_WC_LOC_QP_OP_ERR: u32 = 2;
pub const RC_WC_LOC_EEC_OP_ERR: u32 = 3;
pub const RC_WC_LOC_PROT_ERR: u32 = 4;
pub const RC_WC_WR_FLUSH_ERR: u32 = 5;
pub const RC_WC_MW_BIND_ERR: u32 = 6;
pub const RC_WC_BAD_RESP_ERR: u32 = 7;
pub const RC_WC_LOC_ACCESS_ERR: u32 = 8;
pub const RC_WC_REM_INV_REQ_ERR: u32 = 9;
pub const RC_WC_REM_ACCESS_ERR: u32 = 10;
pub const RC_WC_REM_OP_ERR: u32 = 11;
pub const RC_WC_RETRY_EXC_ERR: u32 = 12;
pub const RC_WC_RNR_RETRY_EXC_ERR: u32 = 13;
pub const RC_WC_LOC_RDD_VIOL_ERR: u32 = 14;
pub const RC_WC_REM_INV_RD_REQ_ERR: u32 = 15;
pub const RC_WC_REM_ABORT_ERR: u32 = 16;
pub const RC_WC_INV_EECN_ERR: u32 = 17;
pub const RC_WC_INV_EEC_STATE_ERR: u32 = 18;
pub const RC_WC_FATAL_ERR: u32 = 19;
pub const RC_WC_RESP_TIMEOUT_ERR: u32 = 20;
pub const RC_WC_GENERAL_ERR: u32 = 21;
pub const RC_WC_TM_ERR: u32 = 22;
pub const RC_WC_TM_RNDV_INCOMPLETE: u32 = 23;

/// The name that libibverbs gives an `RC_WC_*` value, or "unknown status". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn rc_work_status_name(work_status: u32) -> *const c_char {
    WorkStatus(work_status).name().as_ptr()
}
