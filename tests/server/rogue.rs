//! A client on raw verbs, which can write what and where the protocol says it should not.

use rcgate::base::{Psn, Rkey};
use rcgate::device::*;
use rcgate::engine::{Address, Route};
use rcgate::memory::Area;

use crate::prelude::*;

pub const COOKIE: u32 = 0xc00c1e;
/// The byte that it writes.
pub const INK: u8 = 0xee;

pub struct Rogue {
    qp: Qp,
    cq: Arc<Cq>,
    ink: Mr,
    route: Route,
    who: Principal,
    pub reply: Prepared,
}

impl Rogue {
    /// Publishes a session, and connects to it.
    pub fn publish(rig: &Rig, who: Principal, op: Op, size: usize, psn: u32) -> Self {
        let mut route = rig.client_engine.route(None).unwrap();
        let (rail, area) = (route.rail.clone(), Area::map(1 << 16, None, None).unwrap());
        area.write(0, &[INK; 1 << 16]).unwrap();
        let pd = Pd::new(&rail.adapter.device).unwrap();
        let cq = Cq::new(&rail.adapter.device, 8, u64::MAX).unwrap();
        let shape =
            QpShape { send_depth: 2, recv_depth: 1, send_sges: 1, recv_sges: 1, inline_bytes: 0 };
        let mut qp = Qp::new(&pd, &cq, shape).unwrap();
        let token = route.token(qp.number()).encode();
        let request = Prepare { psn, cookie: COOKIE, token: &token, ..unaddressed(who, op, size) };
        let reply = rig.server.prepare(&request, PrepareOptions::default()).unwrap();
        if op == Put {
            rig.server.finish_prepare(Some(reply.id), true).unwrap();
        }
        route.aim(Address::of(&reply.token).unwrap()).unwrap();
        qp.modify(&rail.init(Access::NONE).unwrap()).unwrap();
        qp.modify(&route.ready_to_receive(reply.qpn, reply.psn, 0)).unwrap();
        qp.modify(&rail.ready_to_send(Psn::wrapping(psn), 0, None)).unwrap();
        Self { qp, cq, ink: Mr::new(&pd, &area, Access::NONE).unwrap(), route, who, reply }
    }

    pub fn staging(&self, offset: u64) -> Remote {
        let staging = self.reply.staging.unwrap();
        Remote { addr: staging.addr + offset, ..staging }
    }

    pub fn write(&mut self, to: Remote, len: u32, immediate: Option<u32>) -> WorkStatus {
        let (op, pieces) = (SendOp::Write { to, immediate }, [self.ink.sge(0, len)]);
        let work = SendWork { id: 0, op, payload: Payload::Gather(&pieces), signalled: true };
        self.qp.post_send(&[work]).unwrap();
        let mut done = Completions::new();
        eventually("the write completes", || self.cq.poll(&mut done).is_ok() && !done.is_empty());
        done[0].status
    }

    pub fn ready(&self) -> Ready {
        let (id, buffer) = (Some(self.reply.id), Remote { addr: 0, rkey: Rkey(0) });
        Ready { principal: self.who, id, cookie: COOKIE, qpn: self.qp.number().get(), buffer }
    }

    /// Writes `len` bytes with the cookie at `offset`, and takes the view.
    pub fn put(&mut self, rig: &Rig, offset: u64, len: u32) -> PinnedBuffer {
        assert_eq!(self.write(self.staging(offset), len, Some(COOKIE)), WorkStatus::SUCCESS);
        rig.server.ready(&self.ready()).unwrap();
        rig.server.put_data(Some(self.reply.id)).unwrap()
    }

    /// Starts again from `psn`, at the same queue pair of the server's.
    pub fn rewind(&mut self, psn: u32) {
        let (rail, reply) = (&self.route.rail, self.reply);
        self.qp.modify(&Transition::Reset).unwrap();
        self.qp.modify(&rail.init(Access::NONE).unwrap()).unwrap();
        self.qp.modify(&self.route.ready_to_receive(reply.qpn, reply.psn, 0)).unwrap();
        self.qp.modify(&rail.ready_to_send(Psn::wrapping(psn), 0, None)).unwrap();
    }
}
