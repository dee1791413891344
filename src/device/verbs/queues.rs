//! The data path: posting work and polling for completions.

use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use arrayvec::ArrayVec;

use super::failure::{check, no_room};
use super::sys::*;
use crate::device::work::POLL_BATCH;
use crate::device::{
    Completion, Completions, Opcode, Payload, RecvWork, SendOp, SendWork, Sge, WorkStatus,
};

/// Requests chained into one call, and so one doorbell.
const CHAIN: usize = 64;

/// `Sge` is `repr(C)` with `ibv_sge`'s fields, so lists are passed without a copy.
const _: () = assert!(size_of::<Sge>() == size_of::<ibv_sge>());

/// Null when empty: some providers read the first entry whatever the count.
fn list(pieces: &[Sge]) -> (*mut ibv_sge, i32) {
    let first = if pieces.is_empty() { null_mut() } else { pieces.as_ptr().cast_mut().cast() };
    (first, pieces.len() as i32)
}

/// # Safety
///
/// `qp` is live.
pub(super) unsafe fn post_send(qp: *mut ibv_qp, work: &[SendWork<'_>]) -> io::Result<()> {
    for chain in work.chunks(CHAIN) {
        let mut inline = ArrayVec::<ibv_sge, CHAIN>::new();
        for work in chain {
            if let Payload::Inline(bytes) = work.payload {
                let (addr, length) = (bytes.as_ptr() as u64, bytes.len() as u32);
                inline.push(ibv_sge { addr, length, lkey: 0 });
            }
        }
        let mut inline = inline.iter_mut();
        let mut requests = ArrayVec::<ibv_send_wr, CHAIN>::new();
        for work in chain {
            let mut request = send_request(work);
            match work.payload {
                Payload::Gather(pieces) => (request.sg_list, request.num_sge) = list(pieces),
                Payload::Inline(_) => {
                    if let Some(piece) = inline.next().filter(|piece| piece.length > 0) {
                        (request.sg_list, request.num_sge) = (piece, 1);
                        request.send_flags |= ibv_send_flags::IBV_SEND_INLINE.0;
                    }
                }
            }
            requests.push(request);
        }
        let first = requests.iter_mut().rfold(null_mut(), |next, request| {
            request.next = next;
            &raw mut *request
        });
        // SAFETY: the chain and its lists outlive the call, which keeps no pointer to them.
        check(unsafe { ibv_post_send(qp, first, &mut null_mut()) }).map_err(no_room)?;
    }
    Ok(())
}

fn send_request(work: &SendWork<'_>) -> ibv_send_wr {
    use ibv_wr_opcode::*;
    let (opcode, remote, immediate) = match work.op {
        SendOp::Send { immediate: None } => (IBV_WR_SEND, None, None),
        SendOp::Send { immediate } => (IBV_WR_SEND_WITH_IMM, None, immediate),
        SendOp::Write { to, immediate: None } => (IBV_WR_RDMA_WRITE, Some(to), None),
        SendOp::Write { to, immediate } => (IBV_WR_RDMA_WRITE_WITH_IMM, Some(to), immediate),
        SendOp::Read { from } => (IBV_WR_RDMA_READ, Some(from), None),
    };
    let mut request = ibv_send_wr::blank();
    request.wr_id = work.id;
    request.opcode = opcode;
    request.imm_data_invalidated_rkey_union.imm_data = immediate.unwrap_or(0).to_be();
    if let Some(remote) = remote {
        request.wr.rdma.remote_addr = remote.addr;
        request.wr.rdma.rkey = remote.rkey.0;
    }
    if work.signalled {
        request.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
    }
    request
}

/// # Safety
///
/// `qp` is live.
pub(super) unsafe fn post_recv(qp: *mut ibv_qp, work: &[RecvWork<'_>]) -> io::Result<()> {
    for chain in work.chunks(CHAIN) {
        let mut requests = ArrayVec::<ibv_recv_wr, CHAIN>::new();
        for work in chain {
            let (sg_list, num_sge) = list(work.scatter);
            requests.push(ibv_recv_wr { wr_id: work.id, next: null_mut(), sg_list, num_sge });
        }
        let first = requests.iter_mut().rfold(null_mut(), |next, request| {
            request.next = next;
            &raw mut *request
        });
        // SAFETY: the chain and its lists outlive the call, which keeps no pointer to them.
        check(unsafe { ibv_post_recv(qp, first, &mut null_mut()) }).map_err(no_room)?;
    }
    Ok(())
}

/// # Safety
///
/// `cq` is live.
pub(super) unsafe fn poll(cq: *mut ibv_cq, out: &mut Completions) -> io::Result<()> {
    let mut entries = [const { MaybeUninit::<ibv_wc>::uninit() }; POLL_BATCH];
    let room = out.remaining_capacity() as i32;
    // SAFETY: `entries` has room for that many.
    let count = unsafe { ibv_poll_cq(cq, room, entries.as_mut_ptr().cast()) };
    let count = usize::try_from(count).map_err(|_| io::Error::other(format!("it gave {count}")))?;
    // SAFETY: the provider wrote the first `count` entries.
    out.extend(entries[..count].iter().map(|entry| unsafe { completion(entry.as_ptr()) }));
    Ok(())
}

/// # Safety
///
/// A provider wrote `entry`. It is read field by field, since a provider fills only the fields
/// that apply: for a failure, none but the id, the status, the QP and the vendor's code.
unsafe fn completion(entry: *const ibv_wc) -> Completion {
    // SAFETY: each field is read only in the cases in which ibv_poll_cq(3) says it is valid.
    unsafe {
        let (id, status) = ((*entry).wr_id, WorkStatus((*entry).status));
        let mut done = Completion::new((*entry).qp_num, id, status);
        if status != WorkStatus::SUCCESS {
            return Completion { vendor_error: (*entry).vendor_err, ..done };
        }
        done.opcode = match (*entry).opcode {
            ibv_wc_opcode::IBV_WC_SEND => Opcode::Send,
            ibv_wc_opcode::IBV_WC_RDMA_WRITE => Opcode::Write,
            ibv_wc_opcode::IBV_WC_RDMA_READ => Opcode::Read,
            ibv_wc_opcode::IBV_WC_RECV => Opcode::Recv,
            ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM => Opcode::RecvWrite,
            _ => Opcode::Other,
        };
        if matches!(done.opcode, Opcode::Read | Opcode::Recv | Opcode::RecvWrite) {
            done.len = (*entry).byte_len;
        }
        let received = matches!(done.opcode, Opcode::Recv | Opcode::RecvWrite);
        if received && (*entry).wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0 {
            done.immediate = Some(u32::from_be((*entry).imm_data_invalidated_rkey_union.imm_data));
        }
        done
    }
}
