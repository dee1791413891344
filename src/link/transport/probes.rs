//! A path's probes. They go from its responder to the peer's requester, a direction that nothing
//! else uses, so they never wait behind its work.

use super::{Slots, Transport};
use crate::base::Result;
use crate::device::{Payload, RecvWork, SendOp, SendWork};
use crate::link::multipath::PROBE_SLOTS;
use crate::link::proto::{PAD_BYTES, SLOTS, WorkId};
use crate::link::wire::Probe;

/// Bytes after the responder's slots, for the probe that is sent, and after the requester's pad, for
/// those that are received.
pub(crate) const ROOM: (usize, usize) = (Probe::MAX_BYTES, PROBE_SLOTS as usize * Probe::MAX_BYTES);

fn slot_offset(slot: u8) -> usize {
    Slots::offset(SLOTS) + usize::from(PAD_BYTES) + usize::from(slot) * Probe::MAX_BYTES
}

impl Transport {
    pub(super) fn post_probe_slot(&mut self, slot: u8) -> Result<()> {
        let scatter = &[self.outgoing.mr.sge(slot_offset(slot) as u64, Probe::MAX_BYTES as u32)];
        self.queues
            .requester_qp
            .post_recv(&[RecvWork { id: WorkId::ProbeSlot(slot).get(), scatter }])
    }

    pub(super) fn read_probe(&self, slot: u8, len: u32, read: impl FnOnce(&[u8])) -> Result<()> {
        self.outgoing.area.with_copy(slot_offset(slot), Probe::MAX_BYTES.min(len as usize), read)
    }

    pub(super) fn send_probe(&mut self, bytes: &[u8]) -> Result<()> {
        self.incoming.area.write(Slots::offset(SLOTS), bytes)?;
        let (id, op) = (WorkId::ProbeSend.get(), SendOp::Send { immediate: None });
        let payload = Payload::Gather(&[self.incoming.sge(SLOTS, bytes.len())]);
        self.queues.responder_qp.post_send(&[SendWork { id, op, payload, signalled: true }])
    }
}
